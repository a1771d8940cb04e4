"""Derivatives of RPE's solution, by the implicit function theorem.

The solution is the saddle point of J(θ, β). J is quadratic in the coefficients θ of the density
ratio r = K θ, and linear in the batch's weights β, with ∂J/∂β_i = c₀ r_i² / 2. K is the
kernel, and c₀ a constant. When the kernel or a keyword changes:

1. For a fixed β, θ moves by −(J's Hessian in θ)⁻¹ times the change in J's gradient (`_moved`).
2. β minimises −min over θ of J. Its entries that are strictly between 0 and 1 move so as to keep
   that stationary and Σ β = k. θ then moves with them.
3. The objective changes as J does at the fixed saddle point.

The derivatives are taken of the problem as it was given. The linear systems are solved in a
*whitened* copy of it, whose coordinates make them well conditioned, and which is held constant.
"""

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
    """`info` with its derivatives in `problem`, which is not whitened. `count` rows are valid."""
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
    """The θ that minimises J at β = 0, with its derivatives in `problem`, which is not whitened."""
    white = whitened(jax.lax.stop_gradient(problem), count)
    theta = white.untransformed(Hessians.of(white).start()) / white.unit
    return with_derivative(_start_model, theta, problem, (theta, white))


def _start_model(problem: Problem, constants: tuple[jax.Array, Problem]) -> jax.Array:
    """A function of `problem` whose derivative is that of θ at β = 0. Its value is not used."""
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
    """`point`, which minimises J for β = `weights`, with the derivative of that minimiser.

    `point` is θ times `problem.unit`. `solve` applies the inverse of the Hessian of `white`.
    """
    pull = white.untransformed(tangent(problem.gradient(point, weights)))
    return point - white.untransformed(solve(pull))


def _model(problem: Problem, constants: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
    """A function of `problem` whose derivatives are those of β, θ and the objective."""
    weights, theta, count = constants
    point = theta * jax.lax.stop_gradient(problem.unit)
    white = whitened(jax.lax.stop_gradient(problem), count)
    solve = Hessians.of(white).solver(white.mixture(weights))
    minimizer = partial(_moved, problem, white, solve, point)

    # The gradient of −min over θ of J in β is −c₀ r² / 2. Its Hessian is diag(c₀ r) K H⁻¹ K diag(c₀
    # r), where H is J's Hessian in θ.
    ratios = problem.features @ minimizer(weights)
    coupling = problem.share * ratios
    hessian = coupling[:, None] * (white.features @ solve(white.features)) * coupling
    shift = subset_shift(weights, -coupling * ratios / 2, hessian, problem.candidates, problem.k)
    moved = weights + shift
    return moved, minimizer(moved) / problem.unit, problem.value(point, weights)
