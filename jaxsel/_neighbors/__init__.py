"""Reading rows in blocks, projecting them, and finding their neighbours."""

from ._columns import TopRows, columns_at_once, target_weights, top_rows
from ._driver import fill_rows, fold_blocks, known, one_call, repeat, side_by_side, when
from ._indexing import (
    exact_units,
    hashed,
    members_of,
    order_by,
    rounded,
    seed_of,
    spread,
    uniforms_for,
)
from ._nearest import QUICK, Effort, Neighbors, move_centers, nearest, partition, search
from ._projection import Frame, bind_features, bind_points, frame_of, points_of
from ._scan import Tile, by_products, scan
from ._table import Table, as_table, bind_table, table_of
