"""Which pick stands for each row, and what each pick adds.

Go through the picks in order, and keep each row's squared distance from its nearest pick so far.
After each pick, the sum of the distances gives one entry of the curve. A pick's *slot* is its
position in that order. The picks are taken a *tile* at a time: several slots, whose distances to
the rows come from one matrix product.

A kernel is handled with all its rows at once. Dense features are read a block of rows at a time,
with distances from ‖x‖² + ‖y‖² − 2 x · y. That cancels for a row that is very near its pick, so a
block that has such a row is done again, with exact distances.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ._calls import Method, compute_with
from ._core.compilation import stage
from ._core.inputs import Pool, Subset, as_indices
from ._core.operators import FEW_FEATURES, Operator, pairwise_distances
from ._core.records import per_pick, per_row, record, row_per_row, static
from ._core.results import Selection
from ._core.status import Diagnosis, SelectionError, Status, require
from ._neighbors import (
    Frame,
    Table,
    Tile,
    as_table,
    bind_table,
    by_products,
    fold_blocks,
    frame_of,
    members_of,
    repeat,
    scan,
    when,
)
from .kernels import Linear

# The rows in a block of dense features.
_ROWS_AT_ONCE = 1024
# A tile has about this many distances, and at least this many picks.
_TILE_ENTRIES, _FEWEST_PICKS = 2**17, 16
# The distances in one compiled call. Between calls, Ctrl-C can stop the work.
_STAGE_ENTRIES = 2**28
# Once there are many picks, a tile seldom brings more than 1 row in 16 nearer. If it brings no
# more, only those rows are followed through its picks one by one.
_FEW = 16
# A squared distance from products has three correct digits if it is above this share of ‖x‖².
_RESOLVED = 2.0**-12


@record
class Explanation:
    """How well some picks stand for a pool.

    Attributes:
        nearest: For each row, the row number of its nearest pick, shape (n,). It is n for padding.
        distances: Each row's distance from that pick, shape (n,). It is 0 for padding.
        counts: How many rows each pick stands for, itself included, shape (k,).
        curve: Entry j is the mean distance to the nearest of the first j + 1 picks, shape (k,).
    """

    nearest: jax.Array = row_per_row()
    distances: jax.Array = per_row()
    counts: jax.Array = per_pick()
    curve: jax.Array = per_pick()


def explain(data: Any, picks: Any, *, valid: Any = None) -> Explanation:
    """Assign each row to its nearest pick, in O(n k d) time.

    Where `curve` levels off, more picks add little. A pick with a count of 1 stands for itself.
    The `counts` are no sampling weights: for an honest mean, use `survey` and `estimate`.

    Args:
        data: Features, for Euclidean distances; or a kernel, for those in its feature space.
        picks: A `Selection`, or indices in which n is an empty slot.
        valid: A mask whose False rows are padding.

    >>> import jaxsel
    >>> explained = jaxsel.explain([[0], [1], [2], [9]], [1, 3])
    >>> explained.nearest.tolist(), explained.counts.tolist(), explained.curve.round(2).tolist()
    ([1, 1, 1, 3], [3, 1], [2.5, 0.5])
    """
    source = as_table(data, partial(Linear, center=True))
    picks = as_picks(picks, source.size)
    method = _OF_TABLE if isinstance(source, Table) else _OF_KERNEL
    return compute_with(method, source, picks=picks, valid=valid, slots=len(picks))


def as_picks(picks: Any, size: int) -> jax.Array:
    """The argument `picks` as an array of indices into `size` rows, checked not to be empty."""
    if isinstance(picks, Selection):
        if picks._size != size:
            raise SelectionError(
                f"This selection is from {picks._size} rows, but the data has {size}."
            )
        picks = picks.indices
    picks = as_indices(picks, size, "picks")
    if len(picks) == 0:
        raise SelectionError("There are no picks to explain.")
    return picks


class _Assignment(NamedTuple):
    squares: jax.Array  # each row's squared distance from its nearest pick so far
    owners: jax.Array  # that pick's slot
    totals: jax.Array  # the sum of the rows' distances after each slot, shape (k,)
    done: jax.Array  # how many slots have been gone through


@record
class _ByKernel:
    """A function from m slots to their picks' squared distances to all rows, shape (m, n)."""

    kernel: Operator
    picks: jax.Array

    def __call__(self, slots: jax.Array) -> jax.Array:
        return self.kernel.distances(jnp.minimum(self.picks[slots], self.kernel.size - 1)).T


@record
class _ByFeatures:
    """A function from some slots to their picks' squared distances to a block of rows.

    The result has shape (slots, rows in the block). `picked` holds the features of all the picks.
    Unless `exact`, the distances come from products, and those that are only rounding become 0.
    """

    block: jax.Array
    picked: jax.Array
    exact: bool = static()

    def __call__(self, slots: jax.Array) -> jax.Array:
        if self.exact:
            return pairwise_distances(self.block, self.picked[slots]).T
        picked = self.picked[slots]
        distances = by_products(picked, self.block)
        squares = jnp.sum(picked**2, axis=1)[:, None] + jnp.sum(self.block**2, axis=1)
        return jnp.where(distances > 8 * jnp.finfo(squares.dtype).eps * squares, distances, 0)


def _assign(measure: Any, valid: jax.Array, filled: jax.Array, dtype: Any) -> _Assignment:
    """Go through all the picks. `measure(slots)` gives their squared distances to the rows.

    `valid` masks the rows that count, and `filled` the slots that hold a pick.
    """
    start = _start(valid, len(filled), dtype)
    return repeat(_add_picks, lambda x: len(filled) - x.done, start, measure, filled, title=None)


@stage("slots", "dtype")
def _start(valid: jax.Array, slots: int, dtype: Any) -> _Assignment:
    squares, owners = jnp.where(valid, jnp.inf, 0).astype(dtype), jnp.zeros(len(valid), jnp.int32)
    return _Assignment(squares, owners, jnp.zeros(slots, dtype), jnp.int32(0))


@stage(work="heavy")
def _add_picks(state: _Assignment, measure: Any, filled: jax.Array) -> _Assignment:
    """The assignment after the next slots, as many as make about `_STAGE_ENTRIES` distances."""
    size, slots = len(state.squares), len(filled)
    width = min(max(_TILE_ENTRIES // size, _FEWEST_PICKS), slots)
    stop = jnp.minimum(state.done + max(_STAGE_ENTRIES // size, width), slots)

    def add_tile(state: _Assignment, tile: Tile) -> _Assignment:
        offered = jnp.where(filled[tile.rows, None], tile.values, jnp.inf)
        squares = jnp.minimum(state.squares, offered.min(axis=0))
        nearer = squares < state.squares

        def follow(rows: Any) -> _Assignment:
            """The state after this tile, from following `rows` through its picks one by one.

            `rows` must include every row that the tile brings nearer. The others add the same
            distance to each of its totals.
            """
            so_far = _running_minimum(state.squares[rows], offered[:, rows])
            first = jnp.where(so_far > squares[rows], 1.0, 0.0).sum(axis=0).astype(jnp.int32)
            owners = jnp.where(nearer[rows], tile.rows[first], state.owners[rows])
            totals = jnp.sqrt(so_far).sum(axis=1) + jnp.sqrt(squares).at[rows].set(0).sum()
            totals = state.totals.at[tile.rows].set(totals)
            return _Assignment(squares, state.owners.at[rows].set(owners), totals, stop)

        few = -(-size // _FEW)
        return jax.lax.cond(
            nearer.sum() <= few,
            lambda: follow(members_of(nearer)[:few]),
            lambda: follow(slice(None)),
        )

    return scan(
        measure, add_tile, state, jnp.arange(slots, dtype=jnp.int32), (state.done, stop), width
    )


def _running_minimum(start: jax.Array, rows: jax.Array) -> jax.Array:
    """The minimum of `start` and of the `rows` up to each one. On CPU, `cummin` is far slower."""
    return jax.lax.scan(lambda x, y: (jnp.minimum(x, y),) * 2, start, rows)[1]


def _of_kernel(kernel: Operator, pool: Pool, *, picks: jax.Array) -> tuple[Explanation, Diagnosis]:
    found = _assign(_ByKernel(kernel, picks), pool.valid, picks < kernel.size, kernel.dtype)
    return _conclude(found, pool, picks, jnp.ones((), kernel.dtype))


def _of_table(table: Table, pool: Pool, *, picks: jax.Array) -> tuple[Explanation, Diagnosis]:
    """`explain` for dense features, a block of rows at a time.

    The rows are first moved to an origin among them, and divided by a typical length, `frame.unit`.
    """
    (table, frame), size = frame_of(table, pool.valid), len(pool.valid)
    picked, filled = _placed(table.take(picks), frame, picks, pool.valid)
    length = min(_ROWS_AT_ONCE, size)

    def step(number: Any) -> Any:
        rows = number * length + np.arange(length, dtype=np.int32)
        block, valid = _placed(table.take(rows), frame, rows, pool.valid)

        def assign(exact: bool) -> tuple[_Assignment, jax.Array]:
            found = _assign(_ByFeatures(block, picked, exact), valid, filled, block.dtype)
            return _with_differences(found, block, picked, valid)

        found, blurred = assign(table.width <= FEW_FEATURES)
        return rows, when(blurred, lambda: assign(True)[0], lambda: found)

    start = _start(pool.valid, len(picks), table.dtype)
    found = fold_blocks(step, _add_block, -(-size // length), start, title="Explaining")
    return _conclude(found, pool, picks, frame.unit)


@stage()
def _placed(block: jax.Array, frame: Frame, rows: jax.Array, valid: jax.Array) -> Any:
    """The features of some `rows` in the frame, with 0 for padding; and which rows are valid."""
    valid = valid.at[rows].get(mode="fill", fill_value=False)
    return valid[:, None] * frame.place(block), valid


@stage()
def _with_differences(
    found: _Assignment, block: jax.Array, picked: jax.Array, valid: jax.Array
) -> tuple[_Assignment, jax.Array]:
    """The assignment with each row's squared distance recomputed as ‖x − its pick‖², and a flag.

    The flag says whether any of those is too small for products to have resolved it, so that the
    nearest pick may be wrong.
    """
    squares = valid * jnp.sum((block - picked[found.owners]) ** 2, axis=1)
    blurred = (squares > 0) & (squares < _RESOLVED * jnp.sum(block**2, axis=1))
    return found._replace(squares=squares), blurred.any()


@stage()
def _add_block(whole: _Assignment, block: tuple[jax.Array, _Assignment]) -> _Assignment:
    """`whole` with one block's rows filled in, and its totals added."""
    rows, part = block
    squares, owners = (
        x.at[rows].set(new, mode="drop") for x, new in zip(whole[:2], part[:2], strict=True)
    )
    return _Assignment(squares, owners, whole.totals + part.totals, whole.done)


@stage()
def _conclude(
    found: _Assignment, pool: Pool, picks: jax.Array, unit: jax.Array
) -> tuple[Explanation, Diagnosis]:
    """The `Explanation`, with distances multiplied back by `unit`; and the checks on the picks."""
    size, slots = len(pool.valid), len(picks)
    # A pick stands for itself, even if an earlier one is its copy.
    own = jnp.full(size, slots).at[picks].min(jnp.arange(slots), mode="drop")
    owners = jnp.where(own < slots, own, found.owners)
    explanation = Explanation(
        nearest=jnp.where(pool.valid, picks[owners], size),
        distances=unit * jnp.where(own < slots, 0, jnp.sqrt(found.squares)),
        counts=jax.ops.segment_sum(pool.valid.astype(jnp.int32), owners, slots),
        curve=unit * found.totals / pool.valid.sum(),
    )
    outside = (picks < size) & ~pool.valid[picks]
    return explanation, require(
        (picks < size).any(), Status.INVALID_ARGUMENT, "There are no picks to explain."
    ) | require(
        ~outside.any(),
        Status.INVALID_ARGUMENT,
        "Row {0} is a pick, but valid leaves it out.",
        picks[outside.argmax()],
    )


_OF_KERNEL = Method(_of_kernel, {"picks": Subset()}, cost=1, staged=True)
_OF_TABLE = replace(_OF_KERNEL, function=_of_table, bind=bind_table)
