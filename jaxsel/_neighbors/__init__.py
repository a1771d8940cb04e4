"""Reading rows in blocks, projecting them, and finding their neighbours.

- `_table.py` reads dense features, and `_projection.py` turns any data into narrow points.
- `_nearest.py` searches among points, in the lists of `_cells.py`, by the loop of `_scan.py`.
- `_columns.py` searches under any kernel.
- `_driver.py` has the control flow of staged methods, and `_indexing.py` their orders and sums.
"""

from ._ahead import compiles_ahead
from ._columns import TopRows, columns_at_once, target_weights, top_rows
from ._driver import concurrently, fill_rows, fold_blocks, known, one_call, repeat, when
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
from ._nearest import QUICK, Effort, Neighbors, move_centers, nearest_neighbors, partition, search
from ._projection import Frame, bind_features, bind_points, frame_of, points_of
from ._scan import Tile, by_products, scan
from ._table import Table, as_table, bind_table, table_of
