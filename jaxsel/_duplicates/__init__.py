"""Near-copies within a set of rows, and the most similar rows between two sets.

The public calls are in `_deduplicate.py`, `_groups.py` and `_nearest.py`. For a cosine they share:

- `_rows.py`: unit rows, and the cheap upper bound on a cosine that spares most comparisons.
- `_match.py`: the exact search of some queries among some references, with that bound.
- `_sweep.py`: dropping copies in order. `_components.py` links them into families instead.
- `_quick.py`: the approximate searches that a `recall` below 1 allows.

Any other kernel is read by its columns, in `_by_kernel.py` and `_components.py`.
"""

from ._deduplicate import Duplicates, as_recall, deduplicate, find_copies, require_threshold
from ._groups import duplicate_groups, find_groups
from ._nearest import Matches, find_nearest, nearest
from ._quick import has_earlier_copy, most_misses
