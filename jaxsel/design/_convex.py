"""The solver for CTED and for DCTED_f, its variant with a fixed similarity S between the items.

X holds the n items as columns. Row aⁱ of A says how item i helps to reconstruct each item, and
b_i ≥ 0 is that item's weight. The problem, in which CTED has α = 0, is

    minimise  ‖X − XA‖² + Σ_i ‖aⁱ‖² / b_i + γ Σ_i b_i + α bᵀSb.

Write XᵀX = Z Zᵀ, where Z has the rows z_i and ZᵀZ = Σ², for the diagonal r × r matrix Σ of singular
values. For a given b, the best A has a closed form. With M = (I + Zᵀ diag(b) Z)⁻¹, it leaves a
smooth convex problem in b:

    minimise  tr(Σ M Σ) + γ Σ_i b_i + α bᵀSb,    with the gradient  γ − ‖Σ M z_i‖² + 2α (S b)_i.

1. Unless a start is given, take equal weights, and three times multiply each by ‖Σ M z_i‖² / γ.
2. Run L-BFGS over b ≥ 0 until the duality gap is small. An evaluation costs O(n r²).

Alternating between A and b would reach the same optimum, but far more slowly.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from .._core.numerics import safe_divisor
from .._optim import minimize_nonnegative
from ._problem import Problem

TOL = 1e-4
MAX_STEPS = 1000


class Penalty(NamedTuple):
    """The term α bᵀSb: α as `diversity`, the product b ↦ S b, and the diagonal of S."""

    diversity: jax.Array | float
    matvec: Callable[[jax.Array], jax.Array]
    diagonal: jax.Array | float


NO_PENALTY = Penalty(0.0, jnp.zeros_like, 0.0)


class Point(NamedTuple):
    """The weights b, and what is measured there.

    Attributes:
        x: b, shape (n,).
        gradient: The objective's gradient in b, which is each item's γ less its marginal gain.
        curvature: A positive estimate of the Hessian's diagonal.
        correlations: The rows Σ M z_i, shape (n, r): each item's products with the residual X − XA.
            In the basis of the kernel's eigenvectors, row i is also aⁱ / b_i.
        crowding: α S b.
        marginal_gains: ‖Σ M z_i‖² − 2α (S b)_i, which is how fast the terms other than γ Σ b fall
            with b_i.
        objective: The objective at b.
        gap: The duality gap, which bounds how far `objective` is above the optimum.
    """

    x: jax.Array
    gradient: jax.Array
    curvature: jax.Array
    correlations: jax.Array
    crowding: jax.Array
    marginal_gains: jax.Array
    objective: jax.Array
    gap: jax.Array


def solve(
    problem: Problem,
    tol: jax.Array | float = TOL,
    max_steps: int = MAX_STEPS,
    penalty: Penalty = NO_PENALTY,
    start: jax.Array | None = None,
) -> tuple[Point, jax.Array]:
    """Descend until the duality gap is at most `tol` times the objective, or for `max_steps`.

    Returns the last point, and the number of steps.
    """
    factor, singular, penalties = problem.factor, problem.singular_values, problem.penalties
    transposed, diagonal = factor.T, safe_divisor(problem.diagonal)
    identity = jnp.eye(len(singular), dtype=singular.dtype)

    def evaluate(weights: jax.Array) -> Point:
        root = jax.lax.linalg.cholesky(
            identity + transposed @ (weights[:, None] * factor), symmetrize_input=False
        )
        residual = cho_solve((root, True), jnp.diag(singular))
        correlations, crowding = factor @ residual, penalty.diversity * penalty.matvec(weights)
        scores = jnp.sum(correlations**2, axis=1)
        marginal_gains = scores - 2 * crowding
        error, redundancy = residual.diagonal() @ singular, weights @ crowding
        # The gap needs a feasible dual point. That is the residual, scaled down until no item's
        # marginal gain exceeds its γ.
        shrink = 1 / jnp.maximum(1, jnp.max(marginal_gains / penalties))
        gap = (
            error * (1 - jnp.sqrt(shrink)) ** 2
            + weights @ (penalties - shrink * marginal_gains)
            + redundancy * (1 - shrink) ** 2
        )
        curvature = 2 * (
            diagonal * jnp.maximum(scores, penalties) + penalty.diversity * penalty.diagonal
        )
        objective = error + penalties @ weights + redundancy
        return Point(
            weights,
            penalties - marginal_gains,
            curvature,
            correlations,
            crowding,
            marginal_gains,
            objective,
            gap,
        )

    def change(old: Point, new: Point) -> jax.Array:
        # The change in the objective, without subtracting two nearly equal values. It is exact,
        # because M' − M = −M Zᵀ diag(b' − b) Z M'.
        shared = jnp.sum(old.correlations * new.correlations, axis=1)
        slopes = penalties + old.crowding + new.crowding - shared
        return slopes @ (new.x - old.x)

    if start is None:
        # Multiplicative updates find the scale of b, which quasi-Newton steps are slow to do.
        start = problem.nonzero_rows / safe_divisor(problem.nonzero_rows.sum()).astype(
            penalties.dtype
        )
        start = jax.lax.fori_loop(
            0, 3, lambda _, b: b * evaluate(b).marginal_gains / penalties, start
        )
        # The problem is scaled so that b = 0 is the solution once every item's γ is 1 or more.
        start = jnp.where(jnp.all(penalties >= 1 - 1e-5), 0, start)
    return minimize_nonnegative(
        evaluate, change, lambda point: point.gap > tol * point.objective, start, max_steps
    )
