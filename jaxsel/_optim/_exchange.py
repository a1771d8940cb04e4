"""Improving a subset by local search: swap one pick for one other candidate, while that helps.

A subset is an array of indices, in which n, the number of rows, marks an empty slot.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ._greedy import among


class _Search(NamedTuple):
    best: jax.Array  # the cheapest picks so far
    lowest: jax.Array  # their cost
    trial: jax.Array  # the picks to try next
    tries: jax.Array
    goes_on: jax.Array  # whether the last trial was better, and the next is expected to be


def exchange(
    costs: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    picks: jax.Array,
    candidates: jax.Array,
    max_swaps: jax.Array | int,
) -> tuple[jax.Array, jax.Array]:
    """Make the best swap for as long as it lowers the cost. Returns the picks and their cost.

    `costs(picks)` gives their cost, and a table of shape (slots, n) whose entry (j, i) is the cost
    with item i in slot j. It must ignore empty slots, which stay empty. `candidates` masks the
    items that may come in, and at most `max_swaps` swaps are made.
    """

    def step(state: _Search) -> _Search:
        best, lowest, trial, tries, _ = state
        # The table only suggests a swap. A fresh cost confirms it, so rounding cannot cycle.
        cost, table = costs(trial)
        better = cost < lowest
        outside = candidates.at[trial].set(False)
        allowed = outside & (picks < len(candidates))[:, None]
        slot, item = jnp.unravel_index(jnp.argmax(among(allowed, -table)), table.shape)
        return _Search(
            jnp.where(better, trial, best),
            jnp.where(better, cost, lowest),
            trial.at[slot].set(item.astype(trial.dtype)),
            tries + 1,
            better & outside[item] & (table[slot, item] < cost),
        )

    unknown = jnp.full((), jnp.inf, jax.eval_shape(costs, picks)[0].dtype)
    end = jax.lax.while_loop(
        lambda state: state.goes_on & (state.tries <= max_swaps),
        step,
        _Search(picks, unknown, picks, jnp.int32(0), jnp.bool_(True)),
    )
    return end.best, end.lowest


def best_exchange(
    costs: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    starts: list[jax.Array],
    candidates: jax.Array,
    max_swaps: list[Any],
) -> jax.Array:
    """A mask of the cheapest picks that `exchange` reaches from any of several starts.

    `max_swaps` has an entry for each start. With 0, that start is compared as it is.
    """
    batches, values = jax.lax.map(
        lambda start: exchange(costs, candidates=candidates, **start),
        {"picks": jnp.stack(starts), "max_swaps": jnp.array(max_swaps)},
    )
    return jnp.zeros_like(candidates).at[batches[jnp.argmin(values)]].set(True)
