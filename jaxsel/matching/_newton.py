"""Two forms of the linear system in a Newton step of RPE's interior-point method.

RPE's objective J(θ, β) is quadratic in the density ratio r = K θ, for the kernel K. It has the
weight w₀_i + c₀ β_i on r_i² / 2, where β says which items are in the batch, and w₀ and c₀ are
fixed. Those weights are the *mixture*, and with the ridge λ, J's Hessian in θ is
K diag(mixture) K + λI. A step moves θ and β together. The equations for β are diagonal: with h_i
the curvature of the barrier that keeps β_i in (0, 1), and f_i the *force* on it,

    Δβ_i = (f_i + c₀ r_i Δr_i) / h_i.

Eliminating Δβ leaves a system in θ alone. Its matrix is J's own Hessian, with (c₀ r_i)² / h_i added
to the mixture. `whitened_system` factors that matrix afresh. `diagonal_system` treats it as an
update of the Hessian at β = 0, which is cheaper but less accurate.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from ._problem import Problem
from ._whitening import Baseline, Hessians, cholesky, refined


class Linearization(NamedTuple):
    """Where a Newton step starts."""

    point: jax.Array  # θ, in the system's own variable
    weights: jax.Array  # β
    coupling: jax.Array  # ∂²J / ∂β_i ∂r_i = c₀ r_i
    inverse_curvature: jax.Array  # 1 / h_i, and 0 outside the candidates

    def added(self, problem: Problem) -> jax.Array:
        """c₀ β_i + (c₀ r_i)² / h_i, which the step's system adds to the mixture w₀, shape (n,)."""
        return problem.share * self.weights + self.inverse_curvature * self.coupling**2


class System(NamedTuple):
    """The linear algebra of a step, as four functions. Each form has its own variable for θ.

    Attributes:
        ratios: `ratios(point)` gives r from the system's variable.
        factor: `factor(at)` gives the Cholesky factor of the system at a `Linearization`. It is
            flattened, in LAPACK's order, because XLA copies a matrix that a branch returns.
        respond: `respond(at, factor, force, cancel)` gives the moves in the variable and in β, for
            a force f on β. With `cancel` = 1 the move also cancels J's gradient in θ, and with 0 it
            does not.
        minimizer: `minimizer(weights, guess)` gives the θ that minimises J for β = `weights`, in
            the problem's whitened coordinates u. `guess` is in the system's variable.
    """

    ratios: Callable[[jax.Array], jax.Array]
    factor: Callable[[Linearization], jax.Array]
    respond: Callable[..., tuple[jax.Array, jax.Array]]
    minimizer: Callable[[jax.Array, jax.Array], jax.Array]


def either(first: jax.Array, one: System, other: System) -> System:
    """`one` if `first`, else `other`. The steps around them are then compiled only once."""
    return jax.tree.map(lambda *pair: partial(jax.lax.cond, first, *pair), one, other)


def whitened_system(hessians: Hessians) -> System:
    """The system in the problem's own whitened coordinates u, in which r = features u.

    A step costs one product of n × n matrices, and one Cholesky factorisation.
    """
    problem, features = hessians.problem, hessians.problem.features

    def factor(at: Linearization) -> jax.Array:
        return hessians.root(problem.fixed + at.added(problem)).ravel("F")

    def respond(
        at: Linearization, root: jax.Array, force: jax.Array, cancel: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        pull = (at.coupling * at.inverse_curvature * force) @ features
        move = -_solve(root, cancel * problem.gradient(at.point, at.weights) + pull)
        return move, at.inverse_curvature * (force + at.coupling * (move @ features))

    return System(lambda point: features @ point, factor, respond, hessians.minimizer)


def diagonal_system(problem: Problem, baseline: Baseline) -> System:
    """The system in a variable z with r = r₀ − C z. J is stationary in θ where z = c₀ β r.

    A is J's Hessian at β = 0, C = K A⁻¹ K, and r₀ holds the ratios that minimise J there.
    `baseline` has all three. The system's matrix is C + D⁻¹, for the diagonal D of
    `Linearization.added`, so a step changes only that diagonal and needs no product of matrices.
    But it is only as well conditioned as A.
    """
    features, size = problem.features, len(problem.features)

    def ratios(point: jax.Array) -> jax.Array:
        return (baseline.bordered @ jnp.append(-point, 1))[:size]

    def factor(added: jax.Array) -> jax.Array:
        """The Cholesky factor of I + √D C √D. Unlike C + D⁻¹, that allows zeros in D."""
        scales = jnp.sqrt(added)
        return cholesky(scales[:, None] * baseline.bordered[:size, :size] * scales, shift=1)

    def respond(
        at: Linearization, root: jax.Array, force: jax.Array, cancel: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        added = jnp.maximum(at.added(problem), jnp.finfo(root.dtype).tiny)
        scales, residual = jnp.sqrt(added), cancel * (at.point - at.coupling * at.weights)
        pull = at.coupling * at.inverse_curvature * force - residual
        move = scales * _solve(root, pull / scales)
        # Δβ is computed from the move in z, and not from that in r, so that nothing cancels as
        # 1 / h grows large.
        pull = problem.share * at.weights * force + at.coupling * (move + residual)
        return move, at.inverse_curvature / added * pull

    def minimizer(weights: jax.Array, _: jax.Array) -> jax.Array:
        root, scales = factor(problem.share * weights), jnp.sqrt(problem.share * weights)

        def woodbury(gradient: jax.Array) -> jax.Array:
            move = cho_solve((baseline.root, True), gradient)
            excess = scales * cho_solve((root, True), scales * (features @ move))
            return move - cho_solve((baseline.root, True), features @ excess)

        return refined(problem, woodbury, weights, jnp.zeros_like(weights))

    return System(ratios, lambda at: factor(at.added(problem)).ravel("F"), respond, minimizer)


def _solve(flat_root: jax.Array, vector: jax.Array) -> jax.Array:
    """Solve a system, given its lower Cholesky factor flattened in column order."""
    return cho_solve((flat_root.reshape(len(vector), -1, order="F"), True), vector)
