"""Farthest-first traversal for large k, with one pass over the pool for many picks.

The traversal repeatedly picks the row that is farthest from all labelled and picked rows. Done one
pick at a time, that reads the whole pool for each. Instead, each round:

1. takes the 64 candidates that are now farthest, and computes their distances to all rows;
2. runs the traversal among those 64 alone, for as long as its next pick is at least as far as the
   64th was at the start. Distances only fall, so no other row could be farther;
3. lowers every row's distance by the picks that were made.

The picks are those of the plain traversal, apart from ties.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._calls import staged
from .._core.compilation import entry, largest, stage
from .._neighbors import repeat
from .._optim import GreedyInfo, check_gains
from ..extend import Operator, Picks, Pool
from ._mean import from_mean

_BATCH = 64  # columns of the kernel in one pass


class _Traversal(NamedTuple):
    nearest: jax.Array  # each row's squared distance from the chosen ones
    available: jax.Array  # the mask of the candidates that are not picked yet
    picks: jax.Array  # row numbers, with n in the slots that are still empty
    gains: jax.Array  # each pick's distance from the rows chosen before it
    wanted: jax.Array  # how many picks are still to make


@staged()
def in_batches(kernel: Operator, pool: Pool, slots: int) -> Picks:
    """`k_center`'s picks, by rounds of the three steps above."""
    start, centers = _start(kernel, pool, slots)
    state = start.nearest, centers
    nearest, _ = repeat(_absorb, lambda x: x[1].sum(), state, kernel, title="Labelled rows")
    end = repeat(_round, lambda x: x.wanted, start._replace(nearest=nearest), kernel, title="Picks")
    return _as_picks(end.picks, end.gains)


@stage(work="light")
def _as_picks(picks: jax.Array, gains: jax.Array) -> Picks:
    return Picks(picks, GreedyInfo(gains), check_gains(gains), informative=gains > 0)


@stage("slots")
def _start(kernel: Operator, pool: Pool, slots: int) -> tuple[_Traversal, jax.Array]:
    """The first state, and a mask of the rows whose distances `_absorb` must still take in.

    Those are the labelled rows. If there are none, the candidate nearest the pool's mean is the
    first pick, and takes their place. Every squared distance starts at a bound on the pool's
    squared diameter.
    """
    squares, cold = from_mean(kernel, pool), ~pool.labeled.any()
    size, bound = len(squares), 4 * squares.max()
    first = jnp.where(cold, jnp.argmin(jnp.where(pool.candidates, squares, jnp.inf)), size)
    chosen = pool.labeled | (jnp.arange(size) == first)
    picks = jnp.full(slots, size, jnp.int32).at[0].set(first.astype(jnp.int32))
    gains = jnp.zeros(slots, squares.dtype).at[0].set(jnp.sqrt(bound))
    wanted = (jnp.minimum(pool.k, pool.candidates.sum()) - cold).astype(jnp.int32)
    return _Traversal(
        jnp.full_like(squares, bound), pool.candidates & ~chosen, picks, gains, wanted
    ), chosen


@stage(work="heavy")
def _absorb(state: tuple[jax.Array, jax.Array], kernel: Operator) -> tuple[jax.Array, jax.Array]:
    """Take up to 64 rows out of the mask `left`, and lower `nearest` by the distances to them."""
    nearest, left = state
    rows = largest(left.astype(jnp.float32), min(_BATCH, len(left)))
    distances = jnp.where(left[rows], kernel.distances(rows), jnp.inf)
    return jnp.minimum(nearest, distances.min(axis=1)), left.at[rows].set(False)


@stage(work="heavy")
def _round(state: _Traversal, kernel: Operator) -> _Traversal:
    """One round of steps 1 to 3, which makes at least one pick."""
    size, scores = len(state.nearest), jnp.where(state.available, state.nearest, -1)
    rows = largest(scores, batch := min(_BATCH, size))
    distances = kernel.distances(rows)
    among, bound = distances[rows], jnp.maximum(entry(scores, rows[-1]), 0)

    def step(scores: jax.Array, turn: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        best = jnp.argmax(scores)
        made = ((scores[best] >= bound) | (turn == 0)) & (turn < state.wanted)
        return jnp.minimum(scores, among[:, best]).at[best].set(-1), (best, scores[best], made)

    order, gains, made = jax.lax.scan(step, scores[rows], jnp.arange(batch))[1]
    places = jnp.where(made, jnp.sum(state.picks < size) + jnp.arange(batch), len(state.picks))
    taken = jnp.zeros(batch, bool).at[order].max(made)
    return _Traversal(
        jnp.minimum(state.nearest, jnp.where(taken, distances, jnp.inf).min(axis=1)),
        state.available.at[rows].min(~taken),
        state.picks.at[places].set(rows[order], mode="drop"),
        state.gains.at[places].set(jnp.sqrt(gains), mode="drop"),
        state.wanted - made.sum(dtype=jnp.int32),
    )
