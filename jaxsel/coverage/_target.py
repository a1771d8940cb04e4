"""Facility location over the rows of a target."""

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

EXACT_PAIRS = 2**21  # candidates times targets
_FEWEST_LISTED = 32
_LISTED_FOR_EACH_PICK = 4


class _TargetCoverage(Objective):
    """The state is each target's similarity to its best chosen row."""

    lists: TopRows
    weights: jax.Array
    floor: jax.Array  # where each target starts: from the labelled rows, or below its whole list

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
    kernel: Operator, pool: Pool, k: int, *, importance: jax.Array | None, exact: bool
) -> Picks:
    targets = fine_slots(len(pool.targets))
    shared = math.ceil(_LISTED_FOR_EACH_PICK * coarse_slots(k) / targets)
    listed = kernel.size if exact else max(EXACT_PAIRS // targets, shared, _FEWEST_LISTED)
    way_out = "Pass exact=False, or fewer target rows."
    reserve(6, (len(pool.targets), listed), kernel.dtype, "Covering the target", way_out)
    lists = top_rows(kernel, pool.targets, pool.candidates, listed)
    return _cover(
        kernel, pool, k, importance, lists, top_rows(kernel, pool.targets, pool.labeled, 1)
    )


@compiled("k", quick=True)
def _cover(
    kernel: Operator, pool: Pool, k: int, importance: Any, lists: TopRows, to_labeled: TopRows
) -> Picks:
    weights = target_weights(pool, importance, kernel.dtype)
    lowest = jnp.where(lists.scores > -jnp.inf, lists.scores, jnp.inf).min(axis=1)
    lowest = jnp.where(jnp.isfinite(lowest), lowest, 0)
    labeled = to_labeled.scores[:, 0]
    floor = jnp.maximum(labeled, lowest)
    picks = greedy(_TargetCoverage(lists, weights, floor), kernel, pool, k)
    # The first pick also gains what lies below every candidate.
    below = jnp.where(pool.labeled.any(), floor - jnp.maximum(labeled, -1e30), floor)
    gains = picks.info.gains.at[0].add(jnp.sum(weights * below, where=weights > 0))
    # Taking turns is no tie rule, as long as the kernel can order a target's list.
    ordered = (
        (weights > 0)[:, None] & (lists.scores > -jnp.inf) & (lists.scores < lists.scores[:, :1])
    )
    in_turn = lists.totals(ordered.astype(jnp.int32), kernel.size)[picks.indices] > 0
    return replace(
        picks,
        info=GreedyInfo(gains),
        informative=(picks.info.gains > 0) | in_turn,
    )
