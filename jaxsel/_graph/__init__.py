"""Selection on a graph of nearest neighbours, in time and memory linear in n.

Each row is a *client*, with edges to the *candidates* that could serve it as its pick.

- `_copies.py` finds each row's neighbours, and merges near-copies. `_scales.py` says what is near.
- `_candidates.py` gives each client its candidates, and `_edges.py` holds what they are worth.
- `_cover.py` picks greedily, and `_swaps.py` improves the picks.
"""

from ._candidates import (
    NARROWEST,
    PICKS_IN_REACH,
    Neighborhoods,
    neighborhoods,
    random_priority,
)
from ._copies import ONE_RADIUS, WIDTH, Merged, merge_copies
from ._cover import FINE, ROUGH, SEQUENTIAL, cover, cover_given, with_gains
from ._edges import Edges, Entries, SparseSimilarities
from ._scales import CROWD, FAR, at_least_typical, is_wild, typical_square
from ._swaps import Replacements, replacements, swap
