"""Pruning with labels."""
