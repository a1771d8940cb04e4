"""Pruning a training set whose labels are known."""

from ._prune import PruneInfo, prune
