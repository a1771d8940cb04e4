"""Reading some rows of a sparse matrix in compiled code, at a cost that follows their entries.

Compiled code needs fixed shapes, and padding every row to the longest would waste most of the work.
So each requested row is cut into *pieces* of `_WIDTH` stored entries, and a loop handles one *tile*
of `_PIECES` pieces at a time. Only the loop's length depends on the rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO

from .._core.compilation import placed_like
from .._core.inputs import as_features
from .._core.records import record, static
from .._core.tracing import is_traced

T = TypeVar("T")

# The entries in a piece, and the pieces in a tile.
_WIDTH = 16
_PIECES = 32


class Tile(NamedTuple):
    """The stored entries that one step of `SparseRows.fold` handles."""

    owners: jax.Array  # (pieces,): which of the requested rows each piece is from
    columns: jax.Array  # (pieces, width)
    values: jax.Array  # (pieces, width), zero past the end of a row


@record
class SparseRows:
    """A matrix in compressed sparse row form.

    Row i has the entries `starts[i]:starts[i + 1]` of `columns` and `values`. Entries past the last
    row's are padding.
    """

    starts: jax.Array
    columns: jax.Array
    values: jax.Array
    shape: tuple[int, int] = static()

    def fold(
        self, add: Callable[[T, Tile], T], total: T, indices: jax.Array, wanted: jax.Array | bool
    ) -> T:
        """Run `total = add(total, tile)` over the tiles of the rows `indices`, and return `total`.

        `wanted` is a mask over `indices`, or True for all. The other rows are skipped at no cost. A
        tile's `owners` are positions in `indices`.
        """
        starts = self.starts[indices]
        stops = jnp.where(wanted, self.starts[indices + 1], starts)
        pieces = -((starts - stops) // _WIDTH)
        ends = pieces.cumsum()

        def add_tile(number: jax.Array, total: T) -> T:
            piece = number * _PIECES + jnp.arange(_PIECES)
            owners = jnp.searchsorted(ends[:-1], piece, "right", method="compare_all")
            first = starts[owners] + (piece - (ends - pieces)[owners]) * _WIDTH
            entries = first[:, None] + jnp.arange(_WIDTH)
            values = jnp.where(entries < stops[owners, None], self.values[entries], 0)
            return add(total, Tile(owners, self.columns[entries], values))

        return jax.lax.fori_loop(0, -(-ends[-1] // _PIECES), add_tile, total)

    def __getitem__(self, indices: jax.Array) -> jax.Array:
        """The given rows, dense."""

        def add(rows: jax.Array, tile: Tile) -> jax.Array:
            return rows.at[tile.owners[:, None], tile.columns].add(tile.values)

        zeros = jnp.zeros((len(indices), self.shape[1]), self.values.dtype)
        return self.fold(add, zeros, indices, True)


def by_rows(table: Any) -> SparseRows:
    """Any sparse matrix as `SparseRows`.

    The number of stored entries is padded to a power of two, at least 1,024, so that similar
    matrices share a compiled program.
    """
    matrix = cast(BCOO, as_features(table))
    (size, width), xp = matrix.shape, jnp if is_traced(matrix) else np
    padding = 0, 2 ** max(matrix.nse.bit_length(), 10) - matrix.nse
    rows, columns = xp.asarray(matrix.indices, np.int32).T
    rows = xp.pad(xp.where(columns < width, rows, size), padding, constant_values=size)
    order = xp.argsort(rows, stable=True)
    starts = xp.searchsorted(rows[order], xp.arange(size + 1)).astype(np.int32)
    columns, values = (xp.pad(xp.asarray(x), padding)[order] for x in (columns, matrix.data))
    compressed = SparseRows(starts, columns, values, (size, width))
    return placed_like(compressed, matrix.data if xp is np else None)
