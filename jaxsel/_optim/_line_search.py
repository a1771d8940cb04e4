"""A backtracking line search, along any path that the caller defines, such as a projected one."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from .._core.numerics import tree_where
from ._loops import QUICK_LOOP, Loop, quotient

T = TypeVar("T")

_MAX_TRIALS = 20


class _Search(NamedTuple, Generic[T]):
    point: T
    passed: jax.Array
    step: jax.Array  # the length to try next
    trials: jax.Array


def backtrack(
    trial: Callable[[jax.Array], tuple[T, jax.Array, jax.Array]],
    start: T,
    step: jax.Array,
    loop: Loop = QUICK_LOOP,
) -> tuple[T, jax.Array]:
    """The first trial point that passes Armijo's test, or else `start`; and whether one did.

    `trial(step)` gives a point, the change in the objective, and the change that the gradient
    predicts. A point passes if the objective falls, by at least a tenth of the prediction. The
    first trial has the length `step`, and each next is 0.1 to 0.5 times as long, for up to 20.

    Callers work out the change directly, since near a solution float32 cannot tell two objectives
    apart.
    """

    def attempt(search: _Search[T]) -> _Search[T]:
        point, change, predicted = trial(search.step)
        # Aim for the minimum of the parabola with the predicted slope and the observed change.
        shrink = jnp.clip(quotient(-predicted, 2 * (change - predicted)), 0.1, 0.5)
        passed = (change < 0) & (change <= 0.1 * predicted)
        return _Search(point, passed, search.step * loop.estimated(shrink), search.trials + 1)

    end = loop.run(
        lambda search: ~search.passed & (search.trials < _MAX_TRIALS),
        attempt,
        _Search(start, jnp.bool_(False), step, jnp.int32(0)),
        _MAX_TRIALS,
    )
    return tree_where(end.passed, end.point, start), end.passed
