"""Inverted lists: each query has one cell, and each reference is listed in several.

A cell is a k-means cluster, and a query is compared only with the references on its cell's list.
The queries of each cell are cut into *tiles* of a fixed length, so that every shape is static. A
*block* is the run of tiles that one compiled call handles.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from .._core.compilation import stage
from .._core.records import record, static
from ._indexing import order_by

# Queries to a tile. Fewer would not repay gathering the references, and more would pad small cells.
_TILE, _TILE_OF_ONE_CELL = 128, 256
_TILES_IN_A_BLOCK = 16


@record
class Cells:
    """The cells of the queries and of the references.

    Attributes:
        homes: Shape (queries, p). Each query's nearest cells, of which only the first is searched.
        probes: Shape (references, p). The cells that list each reference, nearest first.
        count: The number of cells. As an entry of those arrays it means no cell.
    """

    homes: jax.Array
    probes: jax.Array
    count: int = static()


class Lists(NamedTuple):
    """Row numbers sorted by cell. Cell c has the entries from `starts[c]` up to `starts[c + 1]`.

    That holds for `queries` with `query_starts`, and for `references` with `reference_starts`. The
    tiles are numbered through all cells, and `tile_starts` has each cell's first.
    """

    queries: jax.Array
    query_starts: jax.Array
    references: jax.Array
    reference_starts: jax.Array
    tile_starts: jax.Array
    blocks: jax.Array  # how many calls of `map_tiles` cover the queries


@stage(work="light")
def lists_of(cells: Cells, asking: jax.Array, listed: jax.Array) -> Lists:
    """Sort the mask of `asking` queries, and that of `listed` references, into their cells."""

    def by_cell(numbers: jax.Array) -> tuple[jax.Array, jax.Array]:
        order = order_by(numbers, cells.count)
        starts = jnp.searchsorted(numbers[order], jnp.arange(cells.count + 1, dtype=jnp.int32))
        return order, starts.astype(jnp.int32)

    queries, query_starts = by_cell(jnp.where(asking, cells.homes[:, 0], cells.count))
    # A list then starts with the cell's own rows, so cutting it short loses the farthest.
    pairs, reference_starts = by_cell(jnp.where(listed, cells.probes.T, cells.count).ravel())
    tiles = jnp.pad(
        jnp.cumsum(-(-jnp.diff(query_starts) // _tile(cells.count)), dtype=jnp.int32), (1, 0)
    )
    blocks = -(-tiles[-1] // _block_length())
    return Lists(queries, query_starts, pairs % len(listed), reference_starts, tiles, blocks)


def map_tiles(function: Callable[..., Any], number: jax.Array, lists: Lists, *shared: Any) -> Any:
    """Apply `function(rows, stretch, *shared)` to each tile of block `number`.

    `rows` are a tile's queries, and `stretch` is the (start, stop) of their cell's list in
    `lists.references`. Returns all those rows and the results, joined along the first axis. In a
    tile's unused places, the row number is past the end. On a mesh, the devices share the tiles.
    """

    def on_tile(tile: jax.Array, lists: Lists, shared: Any) -> Any:
        cell, length = jnp.sum(lists.tile_starts[1:-1] <= tile), _tile(len(lists.tile_starts) - 1)
        places = lists.query_starts[cell] + length * (tile - lists.tile_starts[cell])
        places += jnp.arange(length, dtype=jnp.int32)
        asking = places < lists.query_starts[cell + 1]
        rows = lists.queries[jnp.where(asking, places, places[0])]
        start = lists.reference_starts[cell]
        stretch = start, jnp.where(asking[0], lists.reference_starts[cell + 1], start)
        return jnp.where(asking, rows, len(lists.queries)), function(rows, stretch, *shared)

    def on_device(tiles: jax.Array, *others: Any) -> Any:
        return jax.lax.map(lambda x: on_tile(x, *others), tiles, batch_size=_tiles_at_once())

    run: Callable[..., Any] = on_device
    if (mesh := jax.sharding.get_abstract_mesh()).size > 1 and not mesh.manual_axes:
        split, whole = PartitionSpec(mesh.axis_names), PartitionSpec()
        run = jax.shard_map(run, in_specs=(split, whole, whole), out_specs=split, check_vma=False)
    tiles = number * _block_length() + jnp.arange(_block_length(), dtype=jnp.int32)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), run(tiles, lists, shared))


def _tile(cells: int) -> int:
    """How many queries a tile holds, if there are so many cells."""
    return _TILE if cells > 1 else _TILE_OF_ONE_CELL


def _tiles_at_once() -> int | None:
    """How many tiles are vectorised together, or None for one at a time.

    A CPU does best on one tile, which stays in its cache. An accelerator needs many.
    """
    return None if jax.default_backend() == "cpu" else 256


def _block_length() -> int:
    """How many tiles a block holds."""
    return (_tiles_at_once() or _TILES_IN_A_BLOCK) * max(jax.sharding.get_abstract_mesh().size, 1)
