"""Derivatives of RPE's solution, from the conditions for a saddle point."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp

from .._core.compilation import tangent, with_derivative
from .._optim import subset_shift
from ._problem import Problem, RpeInfo
from ._whitening import Hessians, whitened


def differentiable(info: RpeInfo, problem: Problem, count: jax.Array) -> RpeInfo:
    """`info`, with its derivatives in a problem that is not whitened."""
    solution: tuple[jax.Array, ...] = info.weights, info.coefficients, info.objective
    weights, theta, objective = with_derivative(_model, solution, problem, (*solution[:2], count))
    return replace(
        info,
        weights=weights,
        coefficients=theta,
        objective=objective,
        alpha=problem.alpha,
        ridge=problem.given_ridge(),
    )


def differentiable_start(problem: Problem, count: jax.Array) -> jax.Array:
    """θ = (H₀ + λI)⁻¹ b for a problem that is not whitened, with its derivatives."""
    white = whitened(jax.lax.stop_gradient(problem), count)
    theta = white.untransformed(Hessians.of(white).start()) / white.unit
    return with_derivative(_start_model, theta, problem, (theta, white))


def _start_model(problem: Problem, constants: tuple[jax.Array, Problem]) -> jax.Array:
    theta, white = constants
    solve, point = Hessians.of(white).solver(white.fixed), theta * white.unit
    return _moved(problem, white, solve, point, jnp.zeros_like(point)) / problem.unit


def _moved(
    problem: Problem,
    white: Problem,
    solve: Callable[[jax.Array], jax.Array],
    point: jax.Array,
    weights: jax.Array,
) -> jax.Array:
    """`point`, which minimises J for this β, with its derivative: a Newton step on a quadratic."""
    pull = white.untransformed(tangent(problem.gradient(point, weights)))
    return point - white.untransformed(solve(pull))


def _model(problem: Problem, constants: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
    weights, theta, count = constants
    point = theta * jax.lax.stop_gradient(problem.unit)
    white = whitened(jax.lax.stop_gradient(problem), count)
    solve = Hessians.of(white).solver(white.mixture(weights))
    minimizer = partial(_moved, problem, white, solve, point)

    # β minimises −min over θ of J, whose derivatives these are.
    ratios = problem.features @ minimizer(weights)
    coupling = problem.share * ratios
    hessian = coupling[:, None] * (white.features @ solve(white.features)) * coupling
    shift = subset_shift(weights, -coupling * ratios / 2, hessian, problem.candidates, problem.k)
    moved = weights + shift
    return moved, minimizer(moved) / problem.unit, problem.value(point, weights)
