"""Graphs of nearest neighbours, and selection on them, in time and memory linear in n."""

from ._cover import CAREFUL, HASTY, SEQUENTIAL, Edges, cover, random_priority, with_gains
from ._duplicates import FEW_ROWS, UNSETTLED, match_points, match_table, settle_in_cells, sweep
from ._neighborhoods import NARROWEST, PICKS_IN_REACH, WIDTH, at_least_typical, neighborhoods
from ._operator import SparseSimilarities
from ._paths import MOST_WORKING_SET_PICKS, rows_in, takes_graph
from ._points import has_length, narrowed, points_of, random_projection, similarity_at
from ._search import (
    THOROUGH,
    Effort,
    Neighbors,
    most_similar,
    move_centers,
    nearest,
    spread_over,
    take,
)
from ._slices import Array, fetch, fill_rows, numpy_for, one_call, repeat
from ._tables import is_table, unit_rows_of
from ._thinning import Sample, thin
