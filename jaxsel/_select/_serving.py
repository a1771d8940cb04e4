"""`select` for a target: candidates near its rows, spread evenly over them, without near-copies.

1. Each row t of the target lists its nearest candidates.
2. A listed candidate j has a *worth* to t of up to 1. It goes as (j's squared distance from the
   labelled rows / its squared distance from t)³, so it is high where t is near and j is new.
3. Pick greedily for Σ_t weight_t log(1 + served_t), where served_t adds up the worths of the picks
   to t. The logarithm lets a target be served again and again, each time for less.
4. After each pick, lower the worth of the candidates that are near it, to 0 for a copy.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._calls import staged
from .._constraints import Constraints, as_mask
from .._core.compilation import coarse_slots, compiled, fine_slots, largest
from .._core.inputs import Importance, is_bcoo
from .._core.numerics import safe_divisor
from .._neighbors import Tile, TopRows, members_of, scan, target_weights, top_rows
from .._optim import add_center
from ..extend import Objective, Operator, Picks, Pool, greedy
from ._constants import (
    CONTRAST_POWER,
    COPY_DISTANCE,
    LISTED_FOR_EACH_PICK,
    NEAR_ENOUGH,
    UNKNOWN_ENOUGH,
)

_FEWEST_LISTED = 64  # candidates on each target's list
_LABELED_AT_ONCE = 64
_MOST_ENTRIES = 2**21  # in all the lists together, unless k needs more


class _State(NamedTuple):
    served: jax.Array  # for each target, the sum of what the picks were worth to it
    nearest: jax.Array  # each listed row's squared distance from the nearest chosen one


class _Service(Objective):
    """Step 3's objective, Σ_t weight_t log(1 + served_t), for `greedy`."""

    lists: TopRows  # each target's nearest candidates, scored by minus their squared distance
    weights: jax.Array  # the weight of each target
    worth: jax.Array  # of each listed row to its target, at most 1
    to_labeled: jax.Array
    listed: Operator  # the kernel among the listed rows, to which distances are kept
    places: jax.Array  # each row's number in `listed`, or the size of that if it is not there

    def start(self, kernel: Operator, pool: Pool) -> _State:
        return _State(jnp.zeros_like(self.weights), self.to_labeled)

    def gains(self, kernel: Operator, state: _State) -> jax.Array:
        gains = jnp.log1p(self._worth(state) / (1 + state.served[:, None]))
        return self.lists.totals(self.weights[:, None] * gains, kernel.size)

    def add(self, kernel: Operator, state: _State, item: jax.Array) -> _State:
        worth = jnp.sum(self._worth(state), axis=1, where=self.lists.rows == item)
        place, count = self.places[item], self.listed.size
        nearest = add_center(self.listed, state.nearest, jnp.minimum(place, count - 1))
        return _State(state.served + worth, jnp.where(place < count, nearest, state.nearest))

    def add_labeled(self, kernel: Operator, state: _State, labeled: jax.Array) -> _State:
        return state

    def priority(self, kernel: Operator, pool: Pool) -> jax.Array:
        return self.lists.turns(self.weights > 0, kernel.size)

    def _worth(self, state: _State) -> jax.Array:
        """Step 4: each listed row's worth now, which is less near a chosen or labelled row."""
        nearest = state.nearest[self.places[self.lists.rows]]
        reach = COPY_DISTANCE * jnp.where(self.worth > 0, -self.lists.scores, 1)
        return self.worth * jnp.where(nearest > reach, 1, nearest / safe_divisor(reach))


def _contrasts(lists: TopRows, to_labeled: jax.Array, targets: jax.Array) -> jax.Array:
    """Step 2: the worths, shape (targets, listed), scaled so that each target's best is 1.

    `to_labeled` has each row's squared distance from the nearest labelled row, or inf with none.
    """
    listed = lists.scores > -jnp.inf
    distances = jnp.where(listed, -lists.scores, 0)
    distances += NEAR_ENOUGH * distances.max(axis=1, keepdims=True)
    unknown = jnp.where(jnp.isinf(to_labeled), 1, to_labeled)
    # A row gains nothing by being much farther from the labelled rows than its target is.
    enough = jnp.maximum(UNKNOWN_ENOUGH * unknown[targets, None], distances[:, :1])
    contrasts = listed * jnp.minimum(unknown[lists.rows], enough) / safe_divisor(distances)
    return (contrasts / safe_divisor(contrasts.max(axis=1, keepdims=True))) ** CONTRAST_POWER


@staged(importance=Importance(), constraints=Constraints())
def serve(kernel: Operator, pool: Pool, slots: int, *, importance: jax.Array | None) -> Picks:
    """Steps 1 to 4. The result has length `slots`, and its first `pool.k` entries are picks."""
    rounded, targets = coarse_slots(slots), fine_slots(len(pool.targets))
    # Enough for each target's share of the picks, or for a pick to be on many targets' lists.
    shared = min(2 ** (kernel.size - 1).bit_length() // rounded, _MOST_ENTRIES // targets)
    shared = shared if targets > rounded else 0
    listed = max(_FEWEST_LISTED, math.ceil(LISTED_FOR_EACH_PICK * rounded / targets), shared)
    lists = top_rows(kernel, pool.targets, pool.candidates, listed, by_distance=True)
    return _serve(kernel, pool, slots, importance, lists)


@compiled("slots", quick=True)
def _serve(
    kernel: Operator, pool: Pool, slots: int, importance: jax.Array | None, lists: TopRows
) -> Picks:
    size, rows, among = kernel.size, jnp.arange(kernel.size), kernel
    # The kernel among some sparse rows is dense, and a pass over all of them is cheap.
    if 2 * lists.rows.size < size and not any(map(is_bcoo, jax.tree.leaves(kernel, is_bcoo))):
        rows = largest(as_mask(lists.rows.ravel(), size).astype(kernel.dtype), lists.rows.size)
        among = kernel.take(rows)
    places = jnp.full(size, len(rows)).at[rows].set(jnp.arange(len(rows)))
    weights, to_labeled = (
        target_weights(pool, importance, kernel.dtype),
        _distances_to(kernel, pool.labeled),
    )
    worth = _contrasts(lists, to_labeled, pool.targets)
    return greedy(
        _Service(lists, weights, worth, to_labeled[rows], among, places), kernel, pool, slots
    )


def _distances_to(kernel: Operator, labeled: jax.Array) -> jax.Array:
    """Each row's squared distance from the nearest labelled one."""

    def nearer(nearest: jax.Array, tile: Tile) -> jax.Array:
        return jnp.minimum(nearest, tile.values.min(axis=0))

    far, stretch = jnp.full(kernel.size, jnp.inf, kernel.dtype), (0, labeled.sum())
    rows = members_of(labeled)
    return scan(lambda x: kernel.distances(x).T, nearer, far, rows, stretch, _LABELED_AT_ONCE)
