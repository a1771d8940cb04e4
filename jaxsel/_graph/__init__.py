"""Selection on a graph of nearest neighbours, in time and memory linear in n."""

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
from ._scales import CROWD, at_least_typical, is_remote, is_wild, typical_square
from ._swaps import Replacements, replacements, swap
