"""Derivatives of the solutions of CTED and DCTED_f, by the implicit function theorem.

Both minimise a convex objective over the items' weights b ≥ 0. G is the kernel, γ the `sparsity`, α
the `diversity`, which is 0 for CTED, and S the similarity. With Q = (I + G diag(b))⁻¹ G:

    objective   tr Q + γ Σ_i b_i + α bᵀSb
    gradient    γ − (Q²)_ii + 2α (S b)_i
    Hessian     2 Q ∘ Q² + 2α S,    where ∘ is the elementwise product

At the solution the gradient is zero in the *free* weights, those above 0. When the inputs change,
these move by −Hessian⁻¹ times the change in the gradient, and the others stay at 0.

Written so, the objective needs no eigenvectors, which have no derivative where eigenvalues repeat.
For G = X Yᵀ with r columns, Q = X (I + Yᵀ diag(b) X)⁻¹ Yᵀ costs O(n r²).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from .._core.compilation import reserve, with_derivative
from .._core.numerics import rescale, safe_divisor
from .._optim import solution_shift
from ..extend import Operator
from ._problem import DEFAULT_SPARSITY, Problem


class Inputs(NamedTuple):
    """The caller's arguments, by which the solution is differentiated. None means the default."""

    kernel: Operator
    sparsity: jax.Array | None
    diversity: jax.Array | None = None
    similarity: Operator | None = None


class Optimum(NamedTuple):
    """The solution b, its objective, and the γ and α used, for the rescaled kernel G / unit."""

    weights: jax.Array
    objective: jax.Array
    sparsity: jax.Array
    diversity: jax.Array


def differentiable(
    optimum: Optimum, inputs: Inputs, problem: Problem, start: jax.Array | None
) -> Optimum:
    """`optimum`, with its derivatives in `inputs`. If the rank was truncated, it gets none.

    For DCTED_f, `start` is the solution of CTED, which sets the default α. For CTED it is None.
    """
    if problem.approximate:
        return optimum
    discounts = problem.penalties / problem.sparsity
    constants = optimum.weights, start, discounts, problem.nonzero_rows, problem.unit
    return with_derivative(_model, optimum, inputs, constants)


def _model(inputs: Inputs, constants: tuple[jax.Array, ...]) -> Optimum:
    """A function of `inputs` whose derivative is that of the optimum. Its value is not used.

    A default γ or α is computed again here, since it too depends on the kernel.
    """
    weights, start, discounts, nonzero_rows, unit = constants
    kernel, sparsity, diversity, similarity = inputs
    left, right = _factors(kernel, unit)
    # Room for the Hessian should every weight be free, and for the products with X and Y.
    copies = 4 + 12 * right.shape[1] // len(nonzero_rows)
    reserve(
        copies,
        (len(nonzero_rows), len(nonzero_rows)),
        kernel.dtype,
        "The gradient",
        "Use a smaller pool.",
    )
    inner = right.T @ right
    if sparsity is None:
        sparsity = DEFAULT_SPARSITY * safe_divisor(jnp.sum(left @ inner * left, axis=1).max())
    else:
        sparsity = rescale(sparsity, unit, -2)

    def follow(weights: jax.Array, penalty: _Penalty | None) -> tuple[jax.Array, jax.Array]:
        """The solution `weights` and its objective, each with its derivative.

        Below, Q = posterior Yᵀ and Q² = left_factor posteriorᵀ, with the diagonals `variances` and
        `scores`.
        """
        system = jnp.eye(len(inner), dtype=inner.dtype) + right.T @ (weights[:, None] * left)
        posterior = left @ jnp.linalg.inv(system)
        left_factor = posterior @ inner
        variances = jnp.sum(posterior * right, axis=1)
        scores = jnp.sum(left_factor * posterior, axis=1)
        penalties = sparsity * discounts
        repulsion = 0 if penalty is None else penalty.product(weights)
        gradient = penalties - scores + 2 * repulsion
        curvature = 2 * (variances * scores + (0 if penalty is None else penalty.diagonal))
        fixed = stop_gradient((posterior, right, left_factor))

        def hessian(rows: jax.Array) -> jax.Array:
            posterior, right, left_factor = (part[rows] for part in fixed)
            block = (posterior @ right.T) * (left_factor @ posterior.T)
            return 2 * (block if penalty is None else block + penalty.block(rows))

        # Free, if a Newton step on that weight alone would leave it positive.
        free = nonzero_rows & (weights * curvature > gradient)
        objective = variances.sum() + (penalties + repulsion) @ weights
        return weights + solution_shift(gradient, hessian, free), objective

    if start is None:
        return Optimum(*follow(weights, None), sparsity, jnp.zeros_like(sparsity))
    overlaps = _squared_cosine(left, right) if similarity is None else _given(similarity, unit)
    if diversity is None:
        peak = overlaps.product(follow(start, None)[0]).max()
        diversity = jnp.where(peak > 0, sparsity / safe_divisor(2 * peak), 0)
    else:
        diversity = rescale(diversity, unit, -3)
    return Optimum(*follow(weights, overlaps.times(diversity)), sparsity, diversity)


def _factors(kernel: Operator, unit: jax.Array) -> tuple[jax.Array, jax.Array]:
    """X and Y with G / unit = X Yᵀ, as narrow as the kernel allows."""
    factor = kernel.factor()
    if factor is None or factor.shape[1] > len(factor):
        gram = kernel.matrix() / unit
        return gram, jnp.eye(len(gram), dtype=gram.dtype)
    factor *= jax.lax.rsqrt(unit)
    return factor, factor


class _Penalty(NamedTuple):
    """A matrix S that is never formed whole.

    Attributes:
        product: b ↦ S b, which carries the derivative of S.
        block: The submatrix among some rows, with no derivative.
        diagonal: The diagonal, with no derivative.
    """

    product: Callable[[jax.Array], jax.Array]
    block: Callable[[jax.Array], jax.Array]
    diagonal: jax.Array | float

    def times(self, scale: jax.Array) -> "_Penalty":
        fixed = stop_gradient(scale)
        return _Penalty(
            lambda weights: scale * self.product(weights),
            lambda rows: fixed * self.block(rows),
            fixed * self.diagonal,
        )


def _squared_cosine(left: jax.Array, right: jax.Array) -> _Penalty:
    """The default S_ij = G_ij² / (G_ii G_jj), for G = left rightᵀ."""
    left /= safe_divisor(jnp.sum(left * right, axis=1, keepdims=True))
    fixed_left, fixed_right = stop_gradient((left, right))

    def product(weights: jax.Array) -> jax.Array:
        return jnp.sum(left @ (right.T @ (weights[:, None] * left)) * right, axis=1)

    def block(rows: jax.Array) -> jax.Array:
        halves = fixed_left[rows] @ fixed_right[rows].T
        return halves * halves.T

    return _Penalty(product, block, 1.0)


def _given(similarity: Operator, unit: jax.Array) -> _Penalty:
    """The caller's own S, in the type of `unit`."""
    fixed = stop_gradient(similarity)
    return _Penalty(
        lambda weights: similarity.matmul(weights[:, None])[:, 0].astype(unit.dtype),
        lambda rows: fixed.columns(rows)[rows].astype(unit.dtype),
        fixed.diagonal().astype(unit.dtype),
    )
