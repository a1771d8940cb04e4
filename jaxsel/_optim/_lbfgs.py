"""Limited-memory BFGS over x ≥ 0, by two-metric projection. Optax's has no bounds."""

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp

from ._line_search import backtrack
from ._loops import QUICK_LOOP, Loop, quotient

_MEMORY = 8


class Point(Protocol):
    @property
    def x(self) -> jax.Array: ...

    @property
    def gradient(self) -> jax.Array:
        """Zero, or positive, for an entry that is to stay at zero."""

    @property
    def curvature(self) -> jax.Array:
        """A positive estimate of the Hessian's diagonal."""


P = TypeVar("P", bound=Point)


class _State(NamedTuple, Generic[P]):
    point: P
    moves: jax.Array  # recent changes in x, newest first
    turns: jax.Array  # the changes in the gradient that they caused
    length: jax.Array  # the scale of a plain gradient step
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
    """Descend while `unfinished` and able. Returns the last point and the number of steps.

    `change(old, new)` is the difference in the objective between two points.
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
    """A quasi-Newton step in the free entries, and a step to zero in those about to land there."""
    x, gradient = state.point.x, state.point.gradient
    # Small entries are many and alike, so they overshoot together unless held back.
    metric = (0.1 + quotient(x, x.max())) / state.point.curvature
    free = x > state.length * metric * gradient
    moves, turns = jnp.where(free, state.moves, 0), jnp.where(free, state.turns, 0)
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

    step, shares = jax.lax.scan(strip, jnp.where(free, gradient, 0), (moves, turns, bends))
    pairs = (moves, turns, bends, shares)
    step, _ = jax.lax.scan(restore, length * metric * step, pairs, reverse=True)
    return -jnp.where(free, step, x), length
