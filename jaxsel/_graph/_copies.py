"""Each row's nearest neighbours, once near-copies have been merged into one row.

A crowd of copies would otherwise fill its members' lists, so that no pick could serve them all.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import stage
from .._core.inputs import Pool
from .._core.numerics import safe_divisor
from .._neighbors import Neighbors, partition, repeat, rounded, search

WIDTH = 30  # neighbours searched for
_COPY = 0.1  # of the typical distance to the last of those, within which rows are copies
_HOPS = 2  # each doubles how far a row follows the links to earlier copies
# A length of this many times the mean is a wild row's, and the mean is taken again without it.
_WILD, _TRIMMINGS = 100, 3


class Merged(NamedTuple):
    local: Neighbors  # among the rows that are left, and none for the others
    left: jax.Array  # the rows that stand for themselves and their copies
    weights: jax.Array  # with those of their copies, and zero for the others
    radius: jax.Array  # squared, within which rows are copies; negative until it is known
    stale: jax.Array  # the rows whose lists hold merged ones
    work: jax.Array  # how many those are


def merge_copies(points: jax.Array, pool: Pool, importance: jax.Array | None) -> Merged:
    """Search and merge in turn, until no list holds a copy. Without copies, that is one search."""
    active, weights, radius = _start(points, pool, importance)
    cells = partition(points, points, active, active)

    def step(state: Any) -> Merged:
        local, left, weights, radius, stale = state[:5]
        local = search(points, points, WIDTH, stale, left, cells, local)
        return Merged(local, *_merge(local, left, weights, radius, pool.labeled))

    first = step((None, active, weights, radius, active))
    return repeat(step, lambda state: state.work, first, title=None)


@stage(work="light")
def _start(points: jax.Array, pool: Pool, importance: jax.Array | None) -> tuple[jax.Array, ...]:
    weights = pool.active * pool.mass(points.dtype) * (1 if importance is None else importance)
    return pool.active, weights, jnp.array(-1, points.dtype)


@stage(work="light")
def _merge(
    local: Neighbors, left: jax.Array, weights: jax.Array, radius: jax.Array, labeled: jax.Array
) -> tuple[jax.Array, ...]:
    """A row joins the first of its copies, or else a labelled one."""
    size, rows = len(left), jnp.arange(len(left), dtype=jnp.int32)
    reach = jnp.where(local.indices < size, local.distances, 0).max(axis=1)
    radius = jnp.where(radius < 0, (_COPY * typical_length(reach, left)) ** 2, radius)
    turns = jnp.where(labeled, rows - size, rows)
    copies = jnp.where(left[:, None] & (local.distances <= radius), turns[local.indices], size)
    firsts = jnp.minimum(copies.min(axis=1), turns) % size
    for _ in range(_HOPS):
        firsts = firsts[firsts]
    # A row that others join stays, even if it would join another. The next round merges it.
    stays = jnp.zeros_like(left).at[jnp.where(left, firsts, size)].set(True, mode="drop")
    weights = jax.ops.segment_sum(weights, jnp.where(stays, rows, firsts), size)
    stale = stays & jnp.any((local.indices < size) & ~stays[local.indices], axis=1)
    return stays, weights, radius, stale, stale.sum()


def typical_length(squares: jax.Array, counted: jax.Array) -> jax.Array:
    """The mean of some distances, given their squares, without the wild ones."""

    def trim(typical: jax.Array, _: None) -> tuple[jax.Array, None]:
        tame = counted & (jnp.sqrt(squares) <= _WILD * typical)
        return jnp.sum(jnp.sqrt(squares), where=tame) / safe_divisor(tame.sum()), None

    typical = jax.lax.scan(trim, jnp.array(jnp.inf, squares.dtype), length=_TRIMMINGS)[0]
    return rounded(typical)
