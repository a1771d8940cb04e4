"""The rows on whose graph of neighbours a pool is arranged: all of them, unless they are many."""

import jax
import jax.numpy as jnp

from .._core.compilation import stage
from .._core.numerics import bits_at, safe_divisor
from .._core.records import record
from .._neighbors import Effort, nearest

MOST_ANCHORS = 2**15
_NEIGHBORS = 10  # a row itself included
# Any near anchor will do for a row that is not one, and such rows can be millions.
_ONE_CELL = Effort(longest=2**10, probes=1)


@record
class Anchors:
    """Some candidates, of which the first `count` are real."""

    count: jax.Array
    rows: jax.Array
    points: jax.Array
    neighbors: jax.Array  # each anchor's nearest anchors, or their number where there is none
    closest: jax.Array | None  # to each other candidate, if the pool is large enough to have any

    def homes(self, size: int) -> jax.Array:
        """For each row of the pool, the anchor that stands for it."""
        homes = jnp.zeros(size, jnp.int32) if self.closest is None else self.closest[:, 0]
        homes = homes.at[self.rows].set(jnp.arange(len(self.rows), dtype=jnp.int32), mode="drop")
        return homes.clip(max=self.count - 1)

    def averaged(self, values: jax.Array, steps: int, width: jax.Array) -> jax.Array:
        """Values at the anchors, replaced `steps` times by their mean over `width` neighbours."""
        linked = (self.neighbors < self.count) & (jnp.arange(_NEIGHBORS) < width)
        shares = linked.astype(values.dtype) / safe_divisor(linked.sum(axis=1, keepdims=True))

        def step(_: jax.Array, values: jax.Array) -> jax.Array:
            columns = zip(shares.T, self.neighbors.T, strict=True)
            return sum((x[:, None] * values[rows] for x, rows in columns), jnp.zeros_like(values))

        return jax.lax.fori_loop(0, steps, step, values)


def anchors_of(points: jax.Array, candidates: jax.Array) -> Anchors:
    """The same for every key, so that `vmap` over keys finds them once."""
    count, rows, chosen, real, others = _choose(points, candidates)
    neighbors = nearest(chosen, chosen, _NEIGHBORS, real, real).indices
    closest = None
    if len(points) > MOST_ANCHORS:
        closest = nearest(points, chosen, 1, others, real, _ONE_CELL).indices
    return Anchors(count, rows, chosen, neighbors, closest)


@stage()
def _choose(points: jax.Array, candidates: jax.Array) -> tuple[jax.Array, ...]:
    """One candidate from each of equal runs, at a varying place in case the rows cycle."""
    ranks = jnp.cumsum(candidates, dtype=jnp.int32)
    count = ranks[-1].clip(1, MOST_ANCHORS)
    runs = jnp.arange(min(len(points), MOST_ANCHORS) + 1, dtype=jnp.int32)
    starts = runs * (ranks[-1] // count) + runs * (ranks[-1] % count) // count
    offsets = (bits_at(jax.random.key(0), runs[1:])[0] >> 1).astype(jnp.int32)
    rows = jnp.searchsorted(ranks, starts[:-1] + offsets % safe_divisor(jnp.diff(starts)) + 1)
    real = runs[1:] <= count
    others = candidates.at[rows].set(False, mode="drop")
    return count, rows, jnp.where(real[:, None], points[rows], 0), real, others
