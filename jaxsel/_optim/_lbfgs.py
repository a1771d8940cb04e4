"""Limited-memory BFGS over x ≥ 0, by two-metric projection. Optax's L-BFGS has no bounds.

Each step:

1. splits the entries in two. One is *free* unless a scaled gradient step would take it to zero or
   below;
2. gives the free entries the L-BFGS direction, from the last 8 changes in x and in the gradient,
   restricted to those entries. The others head straight for zero;
3. backtracks along that direction, clipping x at zero, until the objective falls enough.

If the line search fails, the memory is wiped, so that the next step follows the scaled gradient.
Two failures in a row end the descent.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp

from ._line_search import backtrack
from ._loops import QUICK_LOOP, Loop, quotient

_MEMORY = 8


class Point(Protocol):
    """What the solver reads of the caller's record of a point. Each array has shape (n,)."""

    @property
    def x(self) -> jax.Array: ...

    @property
    def gradient(self) -> jax.Array:
        """The objective's gradient. It must be ≥ 0 at an entry of x that is to stay at 0."""

    @property
    def curvature(self) -> jax.Array:
        """A positive estimate of the Hessian's diagonal."""


P = TypeVar("P", bound=Point)


class _State(NamedTuple, Generic[P]):
    point: P
    moves: jax.Array  # recent changes in x, newest first
    turns: jax.Array  # the changes in the gradient that they caused
    length: jax.Array  # the factor on the scaled gradient, in the first guess at a step
    steps: jax.Array
    failures: jax.Array  # line searches that failed in a row


def minimize_nonnegative(
    evaluate: Callable[[jax.Array], P],
    change: Callable[[P, P], jax.Array],
    unfinished: Callable[[P], jax.Array],
    start: jax.Array,
    max_steps: int,
    loop: Loop = QUICK_LOOP,
) -> tuple[P, jax.Array]:
    """Descend from `start` while `unfinished(point)`. Returns the last point and the steps taken.

    It also stops after `max_steps`, or when it can make no progress. `evaluate(x)` gives a `Point`.
    `change(old, new)` is the objective at `new` less that at `old`, which the caller can compute
    more accurately than by subtraction. `loop` says whether the steps are to be differentiable.
    """

    def step(state: _State[P]) -> _State[P]:
        old = state.point
        direction, length = _direction(state)

        def trial(size: jax.Array) -> tuple[P, jax.Array, jax.Array]:
            new = evaluate(jnp.maximum(old.x + size * direction, 0))
            return new, change(old, new), old.gradient @ (new.x - old.x)

        new, passed = backtrack(trial, old, jnp.ones((), start.dtype), loop)

        def remember(history: jax.Array, latest: jax.Array) -> jax.Array:
            # A failure wipes the memory, so the next step follows the gradient.
            return jnp.where(passed, jnp.vstack([loop.estimated(latest), history[:-1]]), 0)

        return _State(
            new,
            remember(state.moves, new.x - old.x),
            remember(state.turns, new.gradient - old.gradient),
            length,
            state.steps + 1,
            jnp.where(passed, 0, state.failures + 1),
        )

    blank = jnp.zeros((_MEMORY, len(start)), start.dtype)
    end = loop.run(
        lambda state: unfinished(state.point) & (state.steps < max_steps) & (state.failures < 2),
        step,
        _State(evaluate(start), blank, blank, jnp.ones((), start.dtype), *jnp.zeros(2, jnp.int32)),
        max_steps,
    )
    return end.point, end.steps


def _direction(state: _State[P]) -> tuple[jax.Array, jax.Array]:
    """Steps 1 and 2: the direction to search along, shape (n,), and the next `length`."""
    x, gradient = state.point.x, state.point.gradient
    # `metric` is the diagonal first guess at the inverse Hessian. Small entries of x are many and
    # alike, so they would overshoot together. They get as little as a tenth of their own step.
    metric = (0.1 + quotient(x, x.max())) / state.point.curvature
    free = x > state.length * metric * gradient
    moves, turns = jnp.where(free, state.moves, 0), jnp.where(free, state.turns, 0)
    # Each pair's curvature, Δx · Δgradient. A pair for which it is not clearly positive is skipped.
    bends = jnp.sum(moves * turns, axis=1)
    convex = bends > 1e-3 * jnp.linalg.norm(moves, axis=1) * jnp.linalg.norm(turns, axis=1)
    bends = jnp.where(convex, bends, 0)
    length = jnp.where(convex[0], quotient(bends[0], metric @ turns[0] ** 2), state.length)

    def strip(step: jax.Array, pair: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        move, turn, bend = pair
        share = quotient(move @ step, bend)
        return step - share * turn, share

    def restore(step: jax.Array, pair: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        move, turn, bend, share = pair
        return step + (share - quotient(turn @ step, bend)) * move, None

    # The two-loop recursion of L-BFGS: from the newest pair to the oldest, and then back.
    step, shares = jax.lax.scan(strip, jnp.where(free, gradient, 0), (moves, turns, bends))
    pairs = (moves, turns, bends, shares)
    step, _ = jax.lax.scan(restore, length * metric * step, pairs, reverse=True)
    return -jnp.where(free, step, x), length
