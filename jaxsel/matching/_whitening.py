"""Coordinates in which RPE's linear systems can be solved in float32.

RPE minimises J = ½ Σ_i w_i r_i² − pᵀr + ½ λ ‖θ‖² over θ, where r = K θ for the kernel K. The
weights w are the *mixture*: α p, plus c₀ on each labelled row, plus c₀ β for the batch's weights β.
The Hessian K diag(w) K + λI has about the square of K's condition number.

*Whitening* substitutes θ = T u, with T = (K + sI)⁻¹ and s = √(nλ). Then r = F u for F = I − sT, and
the Hessian in u is F diag(w) F + λ T². For the even mixture w = 1 / n, an eigenvalue κ of K gives
it the eigenvalue (κ² + s²) / (n (κ + s)²), which lies between 1 / (2n) and 1 / n.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import cho_solve, solve_triangular

from .._core.numerics import safe_divisor
from ._problem import Problem

T = TypeVar("T")


def whitened(problem: Problem, count: jax.Array) -> Problem:
    """The same problem in the coordinates u, with `transform` T and `features` F.

    `count` is n, the number of valid rows. s is kept above the rounding in K, and below K's norm.
    The price is one Cholesky factorisation and an inverse.
    """
    matrix = problem.features
    identity, size = jnp.eye(len(matrix), dtype=matrix.dtype), safe_divisor(jnp.linalg.norm(matrix))
    rounding = 8 * jnp.finfo(matrix.dtype).eps * size
    shift = jnp.clip(jnp.sqrt(count * problem.ridge), rounding, size)
    transform = in_turn_on_cpu(_inverse)(matrix + shift * identity)
    return replace(problem, features=identity - shift * transform, transform=transform)


def _inverse(matrix: jax.Array) -> jax.Array:
    root = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    inverse_root = solve_triangular(root, jnp.eye(len(root), dtype=root.dtype), lower=True)
    return inverse_root.T @ inverse_root


def in_turn_on_cpu(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, made to run one problem after another under `vmap` on a CPU.

    A CPU factorises a batch of matrices no sooner than in turn. In a batch, every problem would
    also run both sides of each branch, and as many steps as the slowest. Work outside the function
    is still shared among the problems that have it in common.
    """
    return sequential_vmap(function) if jax.default_backend() == "cpu" else function


class Hessians(NamedTuple):
    """The Hessian F diag(w) F + λ T² of a whitened problem, and solves with it, for any w."""

    problem: Problem
    penalty: jax.Array  # λ T², the Hessian of ½ λ ‖θ‖² in u

    @classmethod
    def of(cls, problem: Problem) -> "Hessians":
        assert problem.transform is not None
        return cls(problem, problem.ridge * (problem.transform @ problem.transform))

    def moments(self, mixture: jax.Array) -> jax.Array:
        """F diag(w) F for w = `mixture`, shape (n, n)."""
        features = self.problem.features
        return features @ (mixture[:, None] * features)

    def root(self, mixture: jax.Array) -> jax.Array:
        """The lower Cholesky factor of the Hessian for this mixture."""
        return cholesky(self.moments(mixture) + self.penalty)

    def solver(self, mixture: jax.Array) -> Callable[[jax.Array], jax.Array]:
        return partial(cho_solve, (self.root(mixture), True))

    def minimizer(self, weights: jax.Array, guess: jax.Array) -> jax.Array:
        """The u that minimises J for this β."""
        return refined(self.problem, self.solver(self.problem.mixture(weights)), weights, guess)

    def start(self) -> jax.Array:
        """The u that minimises J for β = 0, which is the paper's eq. 26."""
        zeros = jnp.zeros_like(self.problem.target)
        return self.minimizer(zeros, zeros)

    def fixed_moments(self) -> tuple[jax.Array, jax.Array]:
        """F diag(p) F and F diag(labeled) F, which are the same for every α of a sweep."""
        labeled, zeros = self.problem.labeled, jnp.zeros_like(self.penalty)
        known = jax.lax.cond(labeled.any(), self.moments, lambda _: zeros, labeled)
        return self.moments(self.problem.target), known

    def baseline(self, moments: tuple[jax.Array, jax.Array]) -> "Baseline":
        """The problem at β = 0, from the result of `fixed_moments`."""
        problem, features = self.problem, self.problem.features
        root = cholesky(problem.alpha * moments[0] + problem.share * moments[1] + self.penalty)
        rows = jnp.vstack([features, features @ problem.target])
        half = solve_triangular(root, rows.T, lower=True).T
        return Baseline(root, half @ half.T)


class Baseline(NamedTuple):
    """The problem at β = 0, which the solver and the rounding share.

    There J = ½ θᵀAθ − bᵀθ, with A = K diag(w) K + λI and b = K p.
    """

    root: jax.Array  # the lower Cholesky factor of the Hessian in u, which is T A T
    bordered: jax.Array  # [K b]ᵀ A⁻¹ [K b], shape (n + 1, n + 1)


def cholesky(matrix: jax.Array, shift: float = 0) -> jax.Array:
    """The lower Cholesky factor of matrix + shift I, which is positive definite but for rounding.

    The diagonal is first raised by 8 eps of itself, so that rounding does not make it fail.
    """
    jitter = 1 + 8 * jnp.finfo(matrix.dtype).eps
    matrix = jnp.where(jnp.eye(len(matrix), dtype=bool), jitter * matrix + shift, matrix)
    # The transpose is the same matrix, already in the order that LAPACK reads.
    return jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)


def refined(
    problem: Problem, solve: Callable[[jax.Array], jax.Array], weights: jax.Array, guess: jax.Array
) -> jax.Array:
    """The u that minimises J for β = `weights`, by two Newton steps from `guess`.

    `solve` applies the inverse Hessian. J is quadratic, so the second step only mends rounding.
    """
    return jax.lax.fori_loop(
        0, 2, lambda _, point: point - solve(problem.gradient(point, weights)), guess
    )
