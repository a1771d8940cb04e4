"""Coordinates in which RPE's linear systems can be solved in float32."""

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
    """The same problem, with the transform (K + s I)⁻¹ for s = √(n λ).

    The Hessian K diag(w) K + λ I is hopeless in float32. In these coordinates its condition
    number is at most 2 for an even mixture, for the price of a Cholesky factorisation.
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
    """Under `vmap`, take one problem after another, since a CPU factorises a batch no sooner.

    In a batch, every problem would also run both sides of each branch, and as many steps as the
    slowest. Work outside the function is still shared among the problems that have it in common.
    """
    return sequential_vmap(function) if jax.default_backend() == "cpu" else function


class Hessians(NamedTuple):
    """Solves with the Hessian of a whitened problem, for any mixture."""

    problem: Problem
    penalty: jax.Array  # the Hessian of ½ λ ‖θ‖²

    @classmethod
    def of(cls, problem: Problem) -> "Hessians":
        assert problem.transform is not None
        return cls(problem, problem.ridge * (problem.transform @ problem.transform))

    def moments(self, mixture: jax.Array) -> jax.Array:
        features = self.problem.features
        return features @ (mixture[:, None] * features)

    def root(self, mixture: jax.Array) -> jax.Array:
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
        """Those of the target and of the labelled rows. Apart, they serve every α of a sweep."""
        labeled, zeros = self.problem.labeled, jnp.zeros_like(self.penalty)
        known = jax.lax.cond(labeled.any(), self.moments, lambda _: zeros, labeled)
        return self.moments(self.problem.target), known

    def baseline(self, moments: tuple[jax.Array, jax.Array]) -> "Baseline":
        problem, features = self.problem, self.problem.features
        root = cholesky(problem.alpha * moments[0] + problem.share * moments[1] + self.penalty)
        rows = jnp.vstack([features, features @ problem.target])
        half = solve_triangular(root, rows.T, lower=True).T
        return Baseline(root, half @ half.T)


class Baseline(NamedTuple):
    """The problem at β = 0, whose Hessian is A = H₀ + λ I. The solver and the rounding share it."""

    root: jax.Array  # of A, whitened
    bordered: jax.Array  # [K b]ᵀ A⁻¹ [K b]


def cholesky(matrix: jax.Array, shift: float = 0) -> jax.Array:
    """The lower factor of matrix + shift I, which is positive definite but for rounding."""
    jitter = 1 + 8 * jnp.finfo(matrix.dtype).eps
    matrix = jnp.where(jnp.eye(len(matrix), dtype=bool), jitter * matrix + shift, matrix)
    # The transpose is the same matrix, already in the order that LAPACK reads.
    return jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)


def refined(
    problem: Problem, solve: Callable[[jax.Array], jax.Array], weights: jax.Array, guess: jax.Array
) -> jax.Array:
    """Two Newton steps on J at this β. The second mends the first's rounding."""
    return jax.lax.fori_loop(
        0, 2, lambda _, point: point - solve(problem.gradient(point, weights)), guess
    )
