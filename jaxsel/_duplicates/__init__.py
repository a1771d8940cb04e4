"""Copies within a set of rows, and the most similar rows between two."""

from ._deduplicate import Duplicates, as_recall, deduplicate
from ._nearest import Matches, nearest
