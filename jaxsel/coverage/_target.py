"""Facility location over the rows of a target: picks from the pool that resemble those rows.

The objective is Σ_t w_t max_{j ∈ S} L_tj, where t runs over the target's rows, with the weights w,
and S holds the labelled rows and the picks. The kernel L is on the pool and the target together.

1. For each target row, list its most similar candidates: all of them on the exact path.
2. Start each target row at its similarity to the best labelled row, or at the last similarity in
   its list if that is higher.
3. Pick greedily, with gains from the lists alone.

Once nothing is left to gain, the target's rows *take turns*: first come the candidates that are
first in some list, then those that are second, and so on.
"""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from .._calls import staged
from .._constraints import Constraints
from .._core.compilation import coarse_slots, compiled, fine_slots, reserve
from .._core.inputs import Importance, Switch
from .._neighbors import TopRows, target_weights, top_rows
from .._optim import GreedyInfo
from ..extend import Objective, Operator, Picks, Pool, greedy

# Up to this many pairs of a candidate and a target row, every pair is listed by default.
EXACT_PAIRS = 2**21
# Beyond that, a list still has at least 32 candidates, and all lists together 4 for each pick.
_FEWEST_LISTED = 32
_LISTED_FOR_EACH_PICK = 4


class _TargetCoverage(Objective):
    """The objective. Its state is each target row's similarity to its best chosen row.

    Attributes:
        lists: Each target row's most similar candidates, best first, and their similarities.
        weights: Each target row's weight.
        floor: The state before any pick, from step 2. It allows for the labelled rows already.
    """

    lists: TopRows
    weights: jax.Array
    floor: jax.Array

    def start(self, kernel: Operator, pool: Pool) -> jax.Array:
        return self.floor

    def gains(self, kernel: Operator, covered: jax.Array) -> jax.Array:
        gains = jnp.maximum(self.lists.scores - covered[:, None], 0)
        return self.lists.totals(self.weights[:, None] * gains, kernel.size)

    def add(self, kernel: Operator, covered: jax.Array, item: jax.Array) -> jax.Array:
        scores = jnp.where(self.lists.rows == item, self.lists.scores, -jnp.inf)
        return jnp.maximum(covered, scores.max(axis=1))

    def add_labeled(self, kernel: Operator, covered: jax.Array, labeled: jax.Array) -> jax.Array:
        return covered

    def priority(self, kernel: Operator, pool: Pool) -> jax.Array:
        return self.lists.turns(self.weights > 0, kernel.size)


@staged(importance=Importance(), constraints=Constraints(), exact=Switch())
def cover_target(
    kernel: Operator, pool: Pool, slots: int, *, importance: jax.Array | None, exact: bool
) -> Picks:
    targets = fine_slots(len(pool.targets))
    shared = math.ceil(_LISTED_FOR_EACH_PICK * coarse_slots(slots) / targets)
    listed = kernel.size if exact else max(EXACT_PAIRS // targets, shared, _FEWEST_LISTED)
    way_out = "Pass exact=False, or fewer target rows."
    reserve(6, (len(pool.targets), listed), kernel.dtype, "Covering the target", way_out)
    lists = top_rows(kernel, pool.targets, pool.candidates, listed)
    return _cover(
        kernel, pool, slots, importance, lists, top_rows(kernel, pool.targets, pool.labeled, 1)
    )


@compiled("slots", quick=True)
def _cover(
    kernel: Operator, pool: Pool, slots: int, importance: Any, lists: TopRows, to_labeled: TopRows
) -> Picks:
    """Steps 2 and 3. `to_labeled` lists each target row's most similar labelled row."""
    weights = target_weights(pool, importance, kernel.dtype)
    lowest = jnp.where(lists.scores > -jnp.inf, lists.scores, jnp.inf).min(axis=1)
    lowest = jnp.where(jnp.isfinite(lowest), lowest, 0)
    labeled = to_labeled.scores[:, 0]
    floor = jnp.maximum(labeled, lowest)
    picks = greedy(_TargetCoverage(lists, weights, floor), kernel, pool, slots)
    # The search counted gains from `floor`. Add to the first pick's gain what lies below that and
    # above what the labelled rows gave.
    below = jnp.where(pool.labeled.any(), floor - jnp.maximum(labeled, -1e30), floor)
    gains = picks.info.gains.at[0].add(jnp.sum(weights * below, where=weights > 0))
    # A pick that gains nothing still counts as informative if some target row lists it with a
    # similarity below its best. The kernel then tells that list's rows apart, so the order of the
    # turns is not arbitrary.
    ordered = (
        (weights > 0)[:, None] & (lists.scores > -jnp.inf) & (lists.scores < lists.scores[:, :1])
    )
    in_turn = lists.totals(ordered.astype(jnp.int32), kernel.size)[picks.indices] > 0
    return replace(
        picks,
        info=GreedyInfo(gains),
        informative=(picks.info.gains > 0) | in_turn,
    )
