"""Minimising a convex quadratic over *relaxed subsets*, also known as the capped simplex.

A relaxed subset is a vector x with 0 ≤ x ≤ 1 on the candidates, 0 elsewhere, and Σ x = k. The
solver is the accelerated projected gradient method, with restarts. Each step:

1. extrapolates from the last two points, with the momentum t / (t + 3) after t steps;
2. takes a gradient step of length 1 / curvature from there, and projects it onto the set;
3. sets t back to 0 if the move from the last point went uphill.

The Frank-Wolfe gap, gradient · x less the sum of the candidates' k smallest entries of the
gradient, bounds how far the objective is above its minimum.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._core.numerics import safe_divisor
from ._greedy import top_k
from ._implicit import solution_shift


def project(point: jax.Array, candidates: jax.Array, k: Any) -> jax.Array:
    """The relaxed subset nearest to `point`, shape (n,).

    On the candidates it is clip(point − level, 0, 1). The level that makes Σ x = k is found by
    bisection.
    """

    def clipped(level: jax.Array) -> jax.Array:
        return jnp.where(candidates, jnp.clip(point - level, 0, 1), 0)

    def halve(_: int, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        lower, upper = ends
        middle = (lower + upper) / 2
        low = clipped(middle).sum() >= k
        return jnp.where(low, middle, lower), jnp.where(low, upper, middle)

    ends = point.min() - 1, point.max()
    lower, _ = jax.lax.fori_loop(0, jnp.finfo(point.dtype).nmant + 12, halve, ends)
    return clipped(lower)


def subset_shift(
    x: jax.Array, gradient: jax.Array, hessian: jax.Array, candidates: jax.Array, k: Any
) -> jax.Array:
    """Zeros of shape (n,), whose derivative is that of the minimiser `x` among relaxed subsets.

    `gradient` is the objective's at `x`, and carries the derivative in the problem's data.
    `hessian` has shape (n, n). Only the entries that are off their bounds move, and their sum stays
    fixed.
    """
    # An interior-point solution never touches a bound exactly. So an entry counts as free if it is
    # still off its bounds after one projected gradient step.
    curvature = safe_divisor(
        jnp.sum(hessian.diagonal(), where=candidates) / safe_divisor(candidates.sum())
    )
    ahead = project(jax.lax.stop_gradient(x - gradient / curvature), candidates, k)
    margin = 16 * jnp.finfo(x.dtype).eps
    free = (ahead > margin) & (ahead < 1 - margin)
    fixed = jax.lax.stop_gradient(hessian)
    return solution_shift(gradient, lambda rows: fixed[rows][:, rows], free, fixed_sum=True)


class Relaxed(NamedTuple):
    """A relaxed subset x, with the gradient, the objective and the Frank-Wolfe gap there."""

    x: jax.Array
    gradient: jax.Array
    objective: jax.Array
    gap: jax.Array


class _State(NamedTuple):
    current: Relaxed
    previous: Relaxed
    age: jax.Array  # steps since the momentum last pointed uphill
    steps: jax.Array


def minimize_on_subsets(
    value_and_gradient: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    curvature: jax.Array,
    unfinished: Callable[[Relaxed], jax.Array],
    guess: jax.Array,
    candidates: jax.Array,
    k: Any,
    slots: int,
    max_steps: int,
) -> tuple[Relaxed, jax.Array]:
    """Descend from the relaxed subset nearest `guess`, while `unfinished` and within `max_steps`.

    `curvature` is at least the Hessian's largest eigenvalue. k may be traced, and `slots` is a
    static number that is at least k. Returns the last point and the number of steps.
    """

    def evaluate(x: jax.Array) -> Relaxed:
        objective, gradient = value_and_gradient(x)
        best = top_k(-gradient, candidates, k, slots)
        # Both x and the best k entries sum to k, so subtracting the k-th smallest entry of the
        # gradient changes nothing. It keeps the two sums small, so that the gap does not cancel.
        shifted = gradient - gradient[best[k - 1]]
        gap = x @ shifted - shifted.at[best].get(mode="fill", fill_value=0).sum()
        return Relaxed(x, gradient, objective, jnp.maximum(gap, 0))

    def step(state: _State) -> _State:
        current, previous = state.current, state.previous
        momentum = state.age / (state.age + 3)
        ahead = current.x + momentum * (current.x - previous.x)
        # A quadratic's gradient extrapolates exactly, which saves a product.
        gradient = current.gradient + momentum * (current.gradient - previous.gradient)
        new = evaluate(project(ahead - gradient / curvature, candidates, k))
        uphill = (ahead - new.x) @ (new.x - current.x) > 0
        return _State(new, current, jnp.where(uphill, 0, state.age + 1), state.steps + 1)

    start = evaluate(project(guess, candidates, k))
    end = jax.lax.while_loop(
        lambda state: unfinished(state.current) & (state.steps < max_steps),
        step,
        _State(start, start, jnp.zeros_like(curvature), jnp.int32(0)),
    )
    return end.current, end.steps
