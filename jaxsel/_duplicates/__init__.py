"""Copies and their families within a set of rows, and the most similar rows between two."""

from ._deduplicate import Duplicates, as_recall, deduplicate, find_copies, require_threshold
from ._groups import duplicate_groups
from ._nearest import Matches, find_nearest, nearest
