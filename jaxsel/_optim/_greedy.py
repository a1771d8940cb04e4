"""From scores to subsets: the top k at once, or a greedy search that picks one item at a time.

Picks are returned in an array of static length, the *slots*. The number wanted, k, may be traced
and smaller. An empty slot holds n, the number of rows.

Each step of the greedy search (`greedy_steps`):

1. finds the candidates that are not picked yet, and that any constraints still allow;
2. computes their gains. A *lazy* search keeps the earlier gains as upper bounds, and recomputes
   only those that could be the best, which is right if gains never rise;
3. picks the highest gain, with a fixed rule for gains that differ only by rounding, and adds that
   item to the state.

Under constraints, `constrained` may run the whole search several times and keep the best result.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from .._constraints import Pass, constrained
from .._core.compilation import entry, largest
from .._core.inputs import Pool
from .._core.records import per_pick, record
from .._core.status import Diagnosis, SelectionError, Status, require

State = TypeVar("State")

_TIED = 2e-5  # scores this near the best, as a share of it, differ only by rounding
_LAZY_BATCH = 32  # candidates whose gains are brought up to date at once


@record
class GreedyInfo:
    """The steps of a greedy method.

    Attributes:
        gains: What each pick gained when it was made, shape (k,), in the method's own measure.
    """

    gains: jax.Array = per_pick()


def check_gains(gains: jax.Array) -> Diagnosis:
    """A check that every gain is finite."""
    return require(
        jnp.isfinite(gains).all(),
        Status.OUT_OF_PRECISION,
        f"The gains are NaN or beyond {gains.dtype}. Check the kernel, and rescale large values.",
    )


def ties(scores: Any) -> Any:
    """A mask of the scores that are within rounding of the best: `_TIED` times its size."""
    best = scores.max()
    return scores >= best - _TIED * abs(best)


def among(candidates: jax.Array, scores: jax.Array) -> jax.Array:
    """The scores with −inf outside the mask `candidates`, and finite values within it.

    So every candidate, even one that was scored NaN or −inf, outranks every other item.
    """
    lowest = jnp.finfo(scores.dtype).min
    return jnp.where(candidates, jnp.nan_to_num(scores, nan=lowest), -jnp.inf)


def top_k(scores: jax.Array, candidates: jax.Array, k: Any, slots: int) -> jax.Array:
    """The k candidates with the highest scores, best first, shape (slots,). Other slots hold n."""
    return jnp.where(jnp.arange(slots) < k, largest(among(candidates, scores), slots), len(scores))


def absorb(add: Callable[[State, jax.Array], State], start: State, items: jax.Array) -> State:
    """The state after `state = add(state, item)` for each item of a mask, in row order."""

    def step(_: int, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        state, left = carry
        item = jnp.argmax(left)
        return add(state, item), left.at[item].set(False)

    state, _ = jax.lax.fori_loop(0, items.sum(), step, (start, items))
    return state


class _Search(NamedTuple):
    state: Any  # the objective's own, for the picks so far
    left: jax.Array  # the candidates not yet picked
    bounds: jax.Array | None  # in a lazy search, each gain when it was last computed
    indices: jax.Array
    gains: jax.Array
    hindered: jax.Array  # whether the constraints ever ruled a candidate out


def greedy_steps(
    gains: Callable[[State], jax.Array],
    add: Callable[[State, jax.Array], State],
    start: State,
    pool: Pool,
    slots: int,
    priority: jax.Array | None = None,
    gains_of: Callable[[State, jax.Array], jax.Array] | None = None,
    additive: bool = True,
) -> tuple[jax.Array, jax.Array]:
    """Add the candidate with the highest gain, `pool.k` times. Returns the picks and their gains.

    Both have shape (slots,). Gains within rounding of the best count as tied. A gain of NaN counts
    as the highest, so that it is reported and not passed over.

    Args:
        gains: From a state, what adding each row would gain, shape (n,).
        add: From a state and a row's number, the state with that row added.
        start: The state before the first pick.
        pool: The candidates, k, and any constraints, as `limits`.
        slots: The length of the results, which is at least k.
        priority: Among tied gains the highest of these wins. By default the earliest row does.
        gains_of: From a state and some row numbers, their gains. With it, the search is lazy.
        additive: Whether the gains sum to the objective. Only then may a search under a budget
            weigh gains against costs.
    """
    size, offered = len(pool.candidates), jax.eval_shape(gains, start)
    if offered.shape != (size,):
        raise SelectionError(f"The gains must have shape ({size},), not {offered.shape}.")
    dtype = jnp.result_type(offered.dtype, jnp.float32)
    highest = jnp.finfo(dtype).max

    def run(pool: Pool, divisor: Any, barred: Any) -> Pass:
        """One whole search, by gain / `divisor`. The mask `barred` may not give the first pick."""

        def step(slot: jax.Array, search: _Search) -> _Search:
            state, left, bounds = search[:3]
            allowed, hindered = left, search.hindered
            if pool.limits is not None:
                allowed = pool.limits.allowed(pool.candidates & ~left, left, pool.k)
                hindered |= jnp.any(left & ~allowed)
                allowed &= ~barred | (slot > 0)
            if gains_of is None or bounds is None:
                offers = gains(state).astype(dtype)
            else:
                offers = bounds = _refreshed(partial(gains_of, state), bounds, allowed, divisor)
            scores = jnp.where(jnp.isnan(offers), highest, offers / divisor)
            tied = allowed & ties(among(allowed, scores))
            pick = jnp.argmax(tied if priority is None else among(tied, priority)).astype(jnp.int32)
            # With nothing allowed the search ends, and its state no longer matters.
            found = True if pool.limits is None else allowed.any()
            return _Search(
                add(state, pick),
                left & (jnp.arange(size) != pick),
                bounds,
                search.indices.at[slot].set(jnp.where(found, pick, size)),
                search.gains.at[slot].set(jnp.where(found, entry(offers, pick), 0)),
                hindered,
            )

        def unfinished(carry: tuple[jax.Array, _Search]) -> jax.Array:
            slot, search = carry
            stopped = pool.limits is not None and (slot > 0) & (search.indices[slot - 1] == size)
            return (slot < pool.k) & ~jnp.asarray(stopped)

        def advance(carry: tuple[jax.Array, _Search]) -> tuple[jax.Array, _Search]:
            slot, search = carry
            return slot + 1, step(slot, search)

        bounds = None if gains_of is None else jnp.full(size, highest)
        empty = jnp.full(slots, size, jnp.int32), jnp.zeros(slots, dtype), jnp.bool_(False)
        first = jnp.int32(0), _Search(start, pool.candidates, bounds, *empty)
        _, end = jax.lax.while_loop(unfinished, advance, first)
        return Pass(end.indices, end.gains, end.hindered)

    found = run(pool, 1, None) if pool.limits is None else constrained(run, pool, additive)
    return found.indices, found.gains


class _Lazy(NamedTuple):
    bounds: jax.Array  # each row's gain when it was last computed
    stale: jax.Array  # the mask of the rows whose gain may have fallen since


def _refreshed(
    gains_of: Callable[[jax.Array], jax.Array], bounds: jax.Array, allowed: jax.Array, divisor: Any
) -> jax.Array:
    """Upper bounds on the gains, recomputed until all that tie for the best are exact.

    `bounds` holds each row's gain when it was last computed. The `allowed` rows are ranked by
    bound / `divisor`, and the highest stale ones are recomputed, `_LAZY_BATCH` at a time.
    """

    def scores(bounds: jax.Array) -> jax.Array:
        return jnp.where(allowed, jnp.minimum(bounds / divisor, jnp.finfo(bounds.dtype).max), 0)

    def doubtful(state: _Lazy) -> jax.Array:
        return jnp.any(state.stale & ties(scores(state.bounds)))

    def refresh(state: _Lazy) -> _Lazy:
        bounds, stale = state
        rows = largest(jnp.where(stale, scores(bounds), -1), min(_LAZY_BATCH, len(bounds)))
        fresh = jnp.minimum(bounds[rows], gains_of(rows).astype(bounds.dtype))
        return _Lazy(bounds.at[rows].set(fresh), stale.at[rows].set(False))

    return jax.lax.while_loop(doubtful, refresh, _Lazy(bounds, allowed & (bounds > 0))).bounds
