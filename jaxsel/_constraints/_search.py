"""Searching under constraints: several greedy passes, of which the best that meets them is kept.

1. Run one greedy pass, which picks only rows that the constraints allow. If they never ruled out a
   candidate, no other ranking is tried.
2. If the gains add up to the objective and there is a budget, run passes that rank by gain / cost
   and by gain / √cost too (Leskovec et al. 2007; https://doi.org/10.1145/1281192.1281239).
3. If the gains add up and there are few candidates, repeat each pass with every other first pick.
4. If no pass met the constraints, and there are several, find a set of rows that does by an integer
   programme (`_feasible.py`), and run a last pass among those.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._core.inputs import Pool
from .._core.numerics import tree_where
from ._feasible import feasible_near
from ._limits import Limits, as_mask

# A pass ranks by gain / cost^power. Gain alone finds the best single item, and gain per cost many
# cheap ones; the better of the two has a constant guarantee (Leskovec et al. 2007).
_POWERS = (0.0, 1.0, 0.5)
_RESTART_UP_TO = 64  # with this few candidates, each is also tried as the first pick


class Pass(NamedTuple):
    """The outcome of one greedy pass."""

    indices: jax.Array  # the picks, with n in an empty slot
    gains: jax.Array  # what each pick added to the objective
    hindered: jax.Array  # whether the constraints ever ruled a candidate out


# One pass: `search(pool, divisor, barred)`. The pool's limits are prepared, rows are ranked by gain
# / divisor, and those of the mask `barred` may not be the first pick.
Search = Callable[[Pool, Any, jax.Array], Pass]


class _Progress(NamedTuple):
    """The state between passes."""

    number: jax.Array  # how many passes have run
    best: Pass
    met: jax.Array  # whether any pass met the constraints
    tried_first: jax.Array  # a mask of the first picks of the passes with the current power


def constrained(search: Search, pool: Pool, additive: bool, restarts: bool = True) -> Pass:
    """The best of the passes of `search` that meet `pool.limits`; or the first, if none does.

    `additive` says that a pass's gains sum to its objective, so that passes can be compared.
    `restarts` allows step 3.
    """
    limits: Limits = pool.limits.prepared()
    pool, size, count = replace(pool, limits=limits), len(pool.valid), pool.candidates.sum()
    powers = jnp.array(_POWERS if limits.budgets and additive else _POWERS[:1], jnp.float32)
    starts = jnp.where(additive & restarts & (count <= _RESTART_UP_TO), jnp.maximum(count, 1), 1)

    def passes(state: _Progress) -> jax.Array:
        return jnp.where(state.best.hindered, len(powers) * starts, 1)

    def unfinished(state: _Progress) -> jax.Array:
        repair = ~state.met & (not limits.looks_ahead_exactly)
        return state.number < passes(state) + repair

    def run(state: _Progress) -> _Progress:
        power, restart = state.number // starts, state.number % starts > 0
        candidates, repair = pool.candidates, state.number == passes(state)
        if not limits.looks_ahead_exactly:
            near = as_mask(state.best.indices, size)
            candidates = feasible_near(repair, near, candidates, pool.k, limits)
        barred = state.tried_first & restart & ~repair
        new = search(replace(pool, candidates=candidates), limits.shares() ** powers[power], barred)
        met = limits.met(as_mask(new.indices, size), pool.k)
        better = (new.gains.sum() > state.best.gains.sum()) & (new.indices[0] < size)
        keep = (state.number == 0) | (met & (better | ~state.met)) | jnp.isnan(new.gains).any()
        best = tree_where(keep, new, state.best)._replace(
            hindered=state.best.hindered | new.hindered
        )
        return _Progress(
            state.number + 1, best, state.met | met, barred.at[new.indices[0]].set(True)
        )

    nothing = jnp.zeros(size, bool)
    blank = jax.tree.map(
        jnp.zeros_like, jax.eval_shape(search, pool, limits.shares() ** powers[0], nothing)
    )
    return jax.lax.while_loop(
        unfinished, run, _Progress(jnp.int32(0), blank, jnp.bool_(False), nothing)
    ).best


class _Taken(NamedTuple):
    indices: jax.Array  # the picks so far, shape (slots,)
    chosen: jax.Array  # their mask
    offered: jax.Array  # the mask of the rows that the constraints now allow


def first_allowed(order: jax.Array, pool: Pool, slots: int) -> jax.Array:
    """Go through the rows in `order`, and take each that the constraints allow, up to `pool.k`.

    The result has shape (slots,), with n in an empty slot.
    """
    size = len(order)

    def search(pool: Pool, divisor: Any, barred: jax.Array) -> Pass:
        def allowed(chosen: jax.Array) -> jax.Array:
            return pool.limits.allowed(chosen, pool.candidates & ~chosen, pool.k)

        def take(state: _Taken) -> _Taken:
            indices, chosen, offered = state
            rows = order.at[jnp.flatnonzero(offered[order], size=slots, fill_value=size)].get(
                mode="fill", fill_value=size
            )
            taken = pool.limits.accepts(
                chosen, pool.candidates & ~chosen, pool.k, rows, rows < size
            )
            places = jnp.where(taken, chosen.sum() + jnp.cumsum(taken) - 1, slots)
            indices = indices.at[places].set(rows, mode="drop")
            return _Taken(indices, as_mask(indices, size), allowed(as_mask(indices, size)))

        nothing = jnp.zeros(size, bool)
        start = _Taken(jnp.full(slots, size, order.dtype), nothing, allowed(nothing))
        indices = jax.lax.while_loop(lambda state: state.offered.any(), take, start).indices
        return Pass(indices, jnp.zeros(slots), jnp.bool_(False))

    return constrained(search, pool, additive=False).indices
