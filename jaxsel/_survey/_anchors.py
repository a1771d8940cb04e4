"""Anchors: the candidates of a survey that are put in order, and their nearest neighbours.

Every candidate is an anchor, up to `MOST_ANCHORS`. Beyond that the anchors are an even sample, and
each other candidate takes the place in the order of an anchor near it, its *home*.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import stage
from .._core.numerics import bits_at, safe_divisor
from .._core.records import record
from .._neighbors import Effort, nearest_neighbors

MOST_ANCHORS = 2**15
_NEIGHBORS = 10  # a row itself included
# The search for homes is the cheapest: each anchor is listed in one k-means cell, and a row meets
# at most 2¹⁰ anchors. Any near one will do, and there can be millions of rows.
_ONE_CELL = Effort(longest=2**10, probes=1)


@record
class Anchors:
    """The anchors, in arrays of length m = min(n, `MOST_ANCHORS`), of which `count` are real.

    Attributes:
        count: How many anchors there are. The entries after them are padding.
        rows: Shape (m,). Each anchor's row in the pool.
        points: Shape (m, d). Its coordinates, or zero in the padding.
        neighbors: Shape (m, 10). Its nearest anchors, nearest first, or m where there is none.
        closest: Shape (n, 1). A near anchor for each candidate that is not one. None if n is at
            most `MOST_ANCHORS`, so that there are no such candidates.
    """

    count: jax.Array
    rows: jax.Array
    points: jax.Array
    neighbors: jax.Array
    closest: jax.Array | None

    def homes(self, size: int) -> jax.Array:
        """For each of the pool's `size` rows, the number of the anchor that stands for it."""
        homes = jnp.zeros(size, jnp.int32) if self.closest is None else self.closest[:, 0]
        homes = homes.at[self.rows].set(jnp.arange(len(self.rows), dtype=jnp.int32), mode="drop")
        return homes.clip(max=self.count - 1)

    def averaged(self, values: jax.Array, steps: int, width: jax.Array) -> jax.Array:
        """`values`, shape (m, c), replaced `steps` times by their mean over each one's neighbours.

        Only the `width` nearest of an anchor's neighbours count.
        """
        linked = (self.neighbors < self.count) & (jnp.arange(_NEIGHBORS) < width)
        shares = linked.astype(values.dtype) / safe_divisor(linked.sum(axis=1, keepdims=True))

        def step(_: jax.Array, values: jax.Array) -> jax.Array:
            columns = zip(shares.T, self.neighbors.T, strict=True)
            return sum((x[:, None] * values[rows] for x, rows in columns), jnp.zeros_like(values))

        return jax.lax.fori_loop(0, steps, step, values)


def anchors_of(points: jax.Array, candidates: jax.Array) -> Anchors:
    """The anchors among the mask `candidates`. No key is used, so `vmap` over keys does it once."""
    chosen = _choose(points, candidates)
    anchors, real = chosen.points, chosen.real
    neighbors, closest = nearest_neighbors(anchors, anchors, _NEIGHBORS, real, real).indices, None
    if len(points) > MOST_ANCHORS:
        closest = nearest_neighbors(points, anchors, 1, chosen.others, real, _ONE_CELL).indices
    return Anchors(chosen.total, chosen.rows, anchors, neighbors, closest)


class _Chosen(NamedTuple):
    """The anchors, before their neighbours are known."""

    total: jax.Array  # how many they are
    rows: jax.Array  # shape (m,)
    points: jax.Array  # shape (m, d)
    real: jax.Array  # a mask of the anchors that are not padding, shape (m,)
    others: jax.Array  # a mask of the candidates that are not anchors, shape (n,)


@stage(work="light")
def _choose(points: jax.Array, candidates: jax.Array) -> _Chosen:
    """Cut the candidates into equal runs, and take one anchor from each.

    Its place in the run varies, in case the rows repeat in a cycle.
    """
    ranks = jnp.cumsum(candidates, dtype=jnp.int32)
    count = ranks[-1].clip(1, MOST_ANCHORS)
    runs = jnp.arange(min(len(points), MOST_ANCHORS) + 1, dtype=jnp.int32)
    places = runs[:-1]
    if len(points) > MOST_ANCHORS:  # otherwise each run is one row
        starts = runs * (ranks[-1] // count) + runs * (ranks[-1] % count) // count
        offsets = (bits_at(jax.random.key(0), runs[1:])[0] >> 1).astype(jnp.int32)
        places = starts[:-1] + offsets % safe_divisor(jnp.diff(starts))
    rows = jnp.searchsorted(ranks, places + 1)
    real = runs[1:] <= count
    others = candidates.at[rows].set(False, mode="drop")
    return _Chosen(count, rows, jnp.where(real[:, None], points[rows], 0), real, others)
