"""Each row's nearest neighbours, once near-copies have been merged into one row.

A crowd of copies would otherwise fill its members' lists, so that no pick could serve them all.

1. Search for each row's 30 nearest. The distance to the last sets the radius within which others
   are its copies: a tenth of it, kept between 0.01 and 0.1 times the pool's typical such distance.
   A tight region thus keeps its rows, unless it is a hundred times tighter than the pool.
2. Choose the rows that stay, as a maximal independent set in a hashed order (Luby 1986). Each other
   row joins a copy that stays, so a chain of near rows is thinned, and does not collapse.
3. Search again for the rows whose lists held merged ones, and go back to 2.
"""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp

from .._core.compilation import running_totals, stage
from .._core.inputs import Pool
from .._neighbors import Neighbors, hashed, partition, repeat, search
from ._scales import CROWD, typical_square

WIDTH = 30  # how many neighbours are searched for, a row itself included
_COPY = 0.1  # a row's radius for copies, as a share of the distance to the last of those
# The radius of all rows, for a method that measures the whole pool with one ruler. As a share of
# the typical distance, it is about a tenth of the mean one.
ONE_RADIUS = 0.07


class Merged(NamedTuple):
    """The result of `merge_copies`. Each field has an entry for each of the n rows."""

    local: Neighbors  # each row's 30 nearest among those `left`; meaningless for a merged row
    left: jax.Array  # a mask of the rows that stay, and stand for themselves and their copies
    weights: jax.Array  # of a row that is left, with its copies' added; zero for the others
    leaders: jax.Array  # for each row, the one that stands for it: itself, unless it was merged


class _Round(NamedTuple):
    """The state between searches. The first three fields, and `local`, are those of `Merged`."""

    left: jax.Array
    weights: jax.Array
    leaders: jax.Array
    radii: jax.Array  # squared, within which each row has its copies; negative until they are known
    stale: jax.Array  # the rows whose lists hold merged ones
    work: jax.Array  # how many those are
    local: Neighbors | None = None  # kept out of the stages' results, which would copy it


def merge_copies(
    points: jax.Array,
    pool: Pool,
    importance: jax.Array | None,
    ratio: float = _COPY,
    least: float = CROWD,
) -> Merged:
    """Search and merge in turn, until no list holds a copy. Without copies, that is one search.

    In step 1, `ratio` takes the place of 0.1 and `least` of 0.01. If they are equal, all rows have
    one radius.
    """
    start = _start(points, pool, importance)
    cells = partition(points, points, start.left, start.left)

    def step(state: _Round) -> _Round:
        local = search(points, points, WIDTH, state.stale, state.left, cells, state.local)
        return _merge(state._replace(local=None), local, pool, ratio, least)._replace(local=local)

    end = repeat(step, lambda state: state.work, step(start), title=None)
    return Merged(cast(Neighbors, end.local), end.left, end.weights, end.leaders)


@stage(work="light")
def _start(points: jax.Array, pool: Pool, importance: jax.Array | None) -> _Round:
    weights = pool.active * pool.mass(points.dtype) * (1 if importance is None else importance)
    rows, radii = jnp.arange(len(points), dtype=jnp.int32), jnp.full(len(points), -1, points.dtype)
    return _Round(pool.active, weights, rows, radii, pool.active, pool.active.sum(dtype=jnp.int32))


@stage(work="light")
def _merge(state: _Round, local: Neighbors, pool: Pool, ratio: float, least: float) -> _Round:
    """Step 2: merge the copies that the lists of neighbours, `local`, show."""
    size, rows = len(state.left), jnp.arange(len(state.left), dtype=jnp.int32)
    typical = typical_square(local.farthest(), state.left)
    radii = jnp.clip(ratio**2 * local.farthest(), least**2 * typical, ratio**2 * typical)
    radii = jnp.where(state.radii < 0, radii, state.radii)
    is_copy = state.left[:, None] & (local.distances <= radii[:, None])
    # Labelled rows come first. Counting only active rows keeps the order the same under padding.
    turns = (hashed(running_totals(pool.active)) >> 2).astype(jnp.int32)
    turns = jnp.where(pool.labeled, turns - 2**30, turns)
    leaders = _leaders(jnp.where(is_copy, local.indices, rows[:, None]), turns)
    stays = state.left & (leaders == rows)
    weights = jax.ops.segment_sum(state.weights, leaders, size)
    stale = stays & jnp.any((local.indices < size) & ~stays[local.indices], axis=1)
    return _Round(stays, weights, leaders[state.leaders], radii, stale, stale.sum(dtype=jnp.int32))


def _leaders(copies: jax.Array, turns: jax.Array) -> jax.Array:
    """For each row, the one that stands for it: itself, or one of its `copies` that stays.

    An undecided row joins a copy that stays, if it has one. Failing that it stays itself, once it
    has the first turn among its undecided copies. Random turns decide all rows in O(log n) steps.
    """
    size = len(copies)
    rows, never = jnp.arange(size, dtype=jnp.int32), jnp.iinfo(jnp.int32).max

    def decide(leaders: jax.Array) -> jax.Array:
        undecided = leaders == size
        first = turns <= jnp.where(undecided, turns, never)[copies].min(axis=1)
        leaders = jnp.where(undecided & first, rows, leaders)
        staying = jnp.where(leaders == rows, turns, never)[copies]
        earliest = staying.min(axis=1, keepdims=True)
        joined = jnp.where((staying == earliest) & (staying < never), copies, size).min(axis=1)
        return jnp.where(leaders == size, joined, leaders)

    return jax.lax.while_loop(lambda x: jnp.any(x == size), decide, jnp.full_like(rows, size))
