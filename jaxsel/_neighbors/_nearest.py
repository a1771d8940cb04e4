"""Approximate nearest neighbours of points, by an inverted file: a search within k-means cells.

Each *query* wants its `count` nearest *references* by squared Euclidean distance. Masks say which
queries are `asking`, and which references are `listed`. An `Effort` trades time for recall:
`longest` is the most references that a query meets, and `probes` how many cells list each one.

1. `partition` makes the cells. If at most `longest` references are listed, they all share one.
   Otherwise there is a centre for every 256, started from an even sample and moved by two rounds of
   Lloyd's method on an eighth of the references. Points find their nearest centres by this same
   search, called recursively.
2. Each reference is put on the lists of its `probes` nearest cells, and each query goes to its one
   nearest cell. A usual inverted file does the opposite. This way all the queries of a cell share
   one list, and their distances are one matrix product.
3. `search` takes a cell's queries in batches of a fixed length, *tiles*. It compares each tile with
   the first `longest` references of the cell's list. That starts with the references whose nearest
   cell it is, then has those for which it is the second nearest, and so on.
   - The quick way (`_roughly`) computes ‖x‖² + ‖y‖² − 2 x · y from an origin within the tile. It
     deals the references into 128 buckets, keeps each bucket's two nearest, and takes the `count`
     nearest of those.
   - The exact way (`_exactly`) computes distances that keep their digits, and a true top k.
4. A query is *blurred* if even its farthest neighbour is 128 times nearer to it than the tile's
   origin is, so that rounding may have spoilt the quick way. It is searched again exactly.

So a neighbour is missed if it is not on the part of the list that is read, or if two nearer ones
fall into its bucket. The quick way therefore suits a `count` far below 256. It also rounds squared
distances down, by up to `longest` × 2⁻²³ of their size, so near-ties may swap. Each query meets at
most `longest` references, so the time is linear in n.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import stage, top_along_rows
from .._core.numerics import safe_divisor
from .._core.operators import pairwise_distances
from ._cells import Cells, Lists, lists_of, map_tiles
from ._driver import fill_rows, when
from ._indexing import exact_units, hashed, members_of, spread
from ._scan import Tile, by_products, scan

_CELL = 256  # references to a cell, on average
_MOST_CELLS = 2**16 - 1
_LLOYD_ROUNDS = 2
_LLOYD_STRIDE = 8  # one reference in so many takes part in Lloyd's rounds
_BUCKETS = 128
_EXACT_CHUNK = 1024  # references that the exact way reads at once
# Distances are clipped to this range, where they stay normal floats whatever their low bits are.
_LEAST, _MOST = 2.0**-120, 2.0**127
_BITS = np.array([_LEAST, _MOST], np.float32).view(np.int32)
# With x measured from the tile's origin, a squared distance by products has two correct digits
# above `_RESOLVED` ‖x‖², and none below `_ROUNDINGS` ε ‖x‖².
_RESOLVED = 2.0**-14
_ROUNDINGS = 16


class Effort(NamedTuple):
    """The settings of a search, which trade its time against the neighbours that it misses."""

    longest: int  # the most references that one query is compared with; a power of two
    probes: int  # how many cells list each reference
    exact: bool = False  # whether step 3 takes the exact way for every query


QUICK = Effort(2**12, 5)


class Neighbors(NamedTuple):
    """For each query its nearest references, nearest first. Both have shape (queries, count)."""

    indices: jax.Array  # their row numbers, or the number of references where there is none
    distances: jax.Array  # squared; infinite where there is none

    def farthest(self) -> jax.Array:
        """Each query's squared distance from the last of its neighbours, or 0 if it has none."""
        return jnp.where(jnp.isfinite(self.distances), self.distances, 0).max(axis=1)


def nearest_neighbors(
    queries: jax.Array,
    references: jax.Array,
    count: int,
    asking: jax.Array,
    listed: jax.Array,
    effort: Effort = QUICK,
) -> Neighbors:
    """The `count` nearest of the `listed` references, for the queries that are `asking`.

    `queries` has shape (m, d) and `references` (n, d), with masks of shapes (m,) and (n,). Rows
    outside the masks must be finite, and change nothing. A query that is not asking finds none.
    """
    cells = partition(queries, references, asking, listed, effort)
    return search(queries, references, count, asking, listed, cells, None, effort)


def partition(
    queries: jax.Array,
    references: jax.Array,
    asking: jax.Array,
    listed: jax.Array,
    effort: Effort = QUICK,
) -> Cells:
    """Step 1: each query's and each reference's nearest cells.

    Whether there is one cell or many depends on how many references are listed, and not on the
    shape of their array, so that padding changes nothing.
    """
    if len(references) <= effort.longest:
        return _one_cell(len(queries), len(references), 1, 1)
    start, used, sample, either, many = _start(references, asking, listed, effort.longest)

    def by_centers() -> Cells:
        def cells_of(points: jax.Array, rows: jax.Array) -> jax.Array:
            return nearest_neighbors(points, centers, effort.probes, rows, used).indices

        centers = start
        for _ in range(_LLOYD_ROUNDS):
            centers = _moved(references, sample, cells_of(references, sample), centers)
        if queries is references:
            probes = homes = cells_of(references, either)
        else:
            probes, homes = cells_of(references, listed), cells_of(queries, asking)
        return Cells(homes, probes, len(start))

    single = partial(_one_cell, len(queries), len(references), effort.probes, len(start))
    return when(many, by_centers, single)


@stage("queries", "references", "probes", "count", work="light")
def _one_cell(queries: int, references: int, probes: int, count: int) -> Cells:
    """`Cells` for so many queries and references, which are all in cell 0 and in no other."""
    own = jnp.where(jnp.arange(probes) == 0, jnp.int32(0), count)
    return Cells(jnp.tile(own, (queries, 1)), jnp.tile(own, (references, 1)), count)


class _Start(NamedTuple):
    """What k-means starts from."""

    centers: jax.Array
    used: jax.Array  # a mask of the centres in use
    sample: jax.Array  # a mask of the references that move them
    either: jax.Array  # a mask of the rows that need a cell, if the queries are the references
    many: jax.Array  # whether one cell is too few


@stage(work="light")
def _start(references: jax.Array, asking: jax.Array, listed: jax.Array, longest: int) -> _Start:
    total, numbers = listed.sum(), jnp.arange(len(listed))
    rows, used = spread(listed, total // _CELL, min(len(listed) // _CELL, _MOST_CELLS))
    drawn = (numbers < total) & (hashed(numbers) % _LLOYD_STRIDE == 0)
    sample = jnp.zeros_like(listed).at[members_of(listed)].set(drawn)
    either = asking | listed if asking.shape == listed.shape else listed
    return _Start(references[rows], used, sample, either, total > longest)


@stage(brief=True)
def _moved(points: jax.Array, sample: jax.Array, homes: jax.Array, centers: jax.Array) -> jax.Array:
    """`move_centers` on the mask `sample`, gathered into an array of twice its expected length."""
    rows = members_of(sample)[: 2 * len(points) // _LLOYD_STRIDE]
    return move_centers(points[rows], sample[rows], homes[rows], centers)


@stage()
def move_centers(
    points: jax.Array, weights: jax.Array, homes: jax.Array, centers: jax.Array
) -> jax.Array:
    """One round of Lloyd's method: each centre moves to the weighted mean of its cell's points.

    `homes[:, 0]` is each point's cell. The centre of an empty cell stays where it is.
    """
    homes, weights = homes[:, 0], weights.astype(points.dtype)
    shares = weights / safe_divisor(jax.ops.segment_sum(weights, homes, len(centers)))[homes]
    # Summed as integers, in a unit for each cell, so that every host finds the same centres.
    peaks = jnp.where(weights > 0, jnp.abs(points - centers[homes]).max(axis=1), 0)
    bounds = jnp.zeros(len(centers), points.dtype).at[homes].max(peaks, mode="drop")[:, None]
    moves, _ = exact_units(shares[:, None] * (points - centers[homes]), bounds[homes])
    return (
        centers + jax.ops.segment_sum(moves, homes, len(centers)) * exact_units(bounds, bounds)[1]
    )


def search(
    queries: jax.Array,
    references: jax.Array,
    count: int,
    asking: jax.Array,
    listed: jax.Array,
    cells: Cells,
    found: Neighbors | None = None,
    effort: Effort = QUICK,
) -> Neighbors:
    """Steps 3 and 4: `nearest_neighbors`, in given `cells`.

    Queries that are not asking keep their entries of `found`, an earlier result. Its memory is
    reused, so the caller must not read it again.
    """

    def run(state: tuple[Neighbors, jax.Array], asking: jax.Array, exact: bool) -> Any:
        lists = lists_of(cells, asking, listed)
        block = _block_among_few if len(references) <= _BUCKETS else _block_among_many
        step = partial(block, count=count, longest=effort.longest, exact=exact)
        return fill_rows(step, lists.blocks, state, lists, queries, references, title="Neighbours")

    none, blurred = _blank(queries, len(references), count)
    found, blurred = run((found or none, blurred), asking, effort.exact)
    if effort.exact:
        return found
    again, spare = _any(blurred)
    return when(again, lambda: run((found, spare), blurred, True)[0], lambda: found, usually=False)


@stage(work="light")
def _any(mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Whether any of the mask is set; and a new array of its shape, for a search to overwrite."""
    return mask.any(), ~mask


@stage("count", work="light")
def _blank(queries: jax.Array, references: int, count: int) -> tuple[Neighbors, jax.Array]:
    """A result with no neighbours, and a mask in which no query is blurred."""
    shape = len(queries), count
    none = jnp.full(shape, references, jnp.int32), jnp.full(shape, jnp.inf, queries.dtype)
    return Neighbors(*none), jnp.zeros(len(queries), bool)


def _block(
    number: jax.Array,
    lists: Lists,
    queries: jax.Array,
    references: jax.Array,
    count: int,
    longest: int,
    exact: bool,
) -> Any:
    """Step 3 for one block of tiles: its queries, their neighbours, and which are blurred."""

    def on_tile(rows: jax.Array, stretch: Any, queries: Any, references: Any, entries: Any) -> Any:
        stretch = stretch[0], jnp.minimum(stretch[1], stretch[0] + longest)
        if exact:
            return _exactly(queries[rows], references, entries, stretch, count), rows < 0
        return _roughly(queries[rows], references, entries, stretch, count, longest)

    return map_tiles(on_tile, number, lists, queries, references, lists.references)


_block_among_many = stage("count", "longest", "exact", work="heavy")(_block)
_block_among_few = stage("count", "longest", "exact", work="heavy", brief=True)(_block)


def _exactly(
    queries: jax.Array, references: jax.Array, entries: jax.Array, stretch: Any, count: int
) -> Neighbors:
    """The true `count` nearest of the references `entries[start:stop]`, for that `stretch`.

    `entries` holds the lists of all cells, end to end, as row numbers of the references.
    """

    def merge(best: Neighbors, chunk: Tile) -> Neighbors:
        both = jnp.hstack([best.distances, jnp.where(chunk.real, chunk.values.T, jnp.inf)])
        nearness, places = top_along_rows(-both, count)
        old = jnp.take_along_axis(best.indices, places.clip(max=count - 1), axis=1)
        return Neighbors(jnp.where(places < count, old, chunk.rows[places - count]), -nearness)

    def measure(rows: jax.Array) -> jax.Array:
        return pairwise_distances(queries, references[rows]).T

    none = _blank(queries, len(references), count)[0]
    return scan(measure, merge, none, entries, stretch, min(_EXACT_CHUNK, len(references)))


def _roughly(
    queries: jax.Array,
    references: jax.Array,
    entries: jax.Array,
    stretch: Any,
    count: int,
    longest: int,
) -> tuple[Neighbors, jax.Array]:
    """The quick way for one tile: each query's neighbours, and whether it is blurred.

    On a CPU, `top_k` costs several times the products, so this takes only minima. Positive floats
    order as their bits do. The low bits of each distance are replaced by the reference's position
    in the list, so one integer minimum finds both. The references fall into buckets anew for each
    chunk, so that no order of the rows is unlucky, and a bucket keeps its two nearest.
    """
    origin, low = queries[0], np.int32(longest - 1)
    queries = queries - origin

    def measure(rows: jax.Array) -> jax.Array:
        return by_products(references[rows] - origin, queries).astype(jnp.float32)

    def merge(best: Any, chunk: Tile) -> Any:
        bits = jnp.where(chunk.real[:, None], chunk.values, _MOST).view(jnp.int32).clip(*_BITS)
        first, second = best
        for half in jnp.split(bits & ~low | chunk.positions[:, None], 2):
            first, second = jnp.minimum(first, half), jnp.minimum(second, jnp.maximum(first, half))
        return first, second

    empty = jnp.full((_BUCKETS, len(queries)), _BITS[1])
    both = scan(measure, merge, (empty, empty), entries, stretch, 2 * _BUCKETS, shuffled=True)
    first, second = (bits.view(jnp.float32) for bits in both)

    def following(last: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        """The least of the buckets' entries above the `last` one taken: the next neighbour."""
        least = jnp.where(first > last, first, jnp.where(second > last, second, _MOST)).min(axis=0)
        return least, least

    found = jax.lax.scan(following, jnp.zeros(len(queries), jnp.float32), length=count)[1].T
    real, bits = found < _MOST, found.view(jnp.int32)
    indices = jnp.where(real, entries[stretch[0] + (bits & low)], len(references))
    squares, distances = jnp.sum(queries**2, axis=1), (bits & ~low).view(jnp.float32)
    rounding = _ROUNDINGS * jnp.finfo(queries.dtype).eps * squares[:, None] + _LEAST
    distances = jnp.where(real, jnp.where(distances > rounding, distances, 0), jnp.inf)
    blurred = real[:, 0] & (jnp.where(real, distances, 0).max(axis=1) < _RESOLVED * squares)
    return Neighbors(indices, distances.astype(queries.dtype)), blurred
