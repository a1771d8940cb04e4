"""From RPE's relaxed solution to a batch of k items that leaves little divergence.

RPE estimates a density ratio r = K θ, for the kernel K, by minimising a quadratic J in θ. For an
empty batch J = ½ θᵀAθ − bᵀθ, where A = K diag(w) K + λI for fixed weights w, and b = K p for the
distribution p to match. Each item i in the batch adds c₀ r_i² / 2 to J.

The *bordered* matrix [K b]ᵀ A⁻¹ [K b], of shape (n + 1, n + 1), holds C = K A⁻¹ K. Its last row
holds the best ratios r₀ = K A⁻¹ b, and then the *energy* B = bᵀ A⁻¹ b = −2 min J. Adding item i to
the batch takes a Schur complement of that matrix, with the pivot 1 / c₀ + C_ii, and so lowers B by
r_i² / (1 / c₀ + C_ii). The estimated divergence is ½ (B − λ ∂B/∂λ − 1), so one forward derivative
turns energies into divergences.

The paper takes the k largest φ_i = r_i² at the relaxed solution θ. By default we:

1. make two more batches: one by adding the item that lowers B most, k times, and one from the k
   largest of the relaxed weights β that θ implies;
2. improve each of those two by up to 10 k swaps, for as long as a swap lowers the divergence;
3. keep the best of the three, and order its items greedily.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular

from .._core.numerics import safe_divisor
from .._optim import best_exchange, greedy_steps, top_k
from ..extend import Pool
from ._problem import Problem
from ._whitening import cholesky

# The ridge with which `_implied_weights` solves for β, as a share of C's diagonal. A smaller one
# gives no better batches, and lets rounding change which items come out on top.
_RECOVERY_RIDGE = 0.1


def round_batch(problem: Problem, bordered: jax.Array, theta: jax.Array, refine: bool) -> jax.Array:
    """The batch's indices for the solution θ, in a problem whose coordinates are not whitened.

    Without `refine` they are the k largest φ. With it, they come from steps 1 to 3 above.
    """
    candidates, k, slots = problem.candidates, problem.k, problem.slots
    ratios = problem.features @ (theta * problem.unit)
    if not refine:
        return problem.top(ratios)
    # −λ times the derivative of the bordered matrix by λ. That is λ [K b]ᵀ A⁻² [K b], which needs
    # no solve, since λI = A − K diag(w) K.
    slope = bordered - bordered[:, :-1] * problem.fixed @ bordered[:-1]
    noise = _noise(problem, bordered)

    def divergences(batch: jax.Array) -> tuple[jax.Array, jax.Array]:
        energies = jax.jvp(lambda m: _energies(m, noise, batch), (bordered,), (slope,))
        return jax.tree.map(lambda energy, change: (energy + change - 1) / 2, *energies)

    starts = [
        _greedy(bordered, noise, candidates, k, slots),
        top_k(_implied_weights(bordered, ratios, candidates), candidates, k, slots),
        problem.top(ratios),
    ]
    # Rounding decides among the tied φ, so exchanges from there would not be reproducible.
    batch = best_exchange(divergences, starts, candidates, [10 * k, 10 * k, 0])
    return _greedy(bordered, noise, batch, k, slots)


def _implied_weights(bordered: jax.Array, ratios: jax.Array, candidates: jax.Array) -> jax.Array:
    """Roughly a multiple of the β for which the θ with these `ratios` minimises J.

    Weights β lower the ratios from r₀, those of the empty batch, to r = r₀ − c₀ C (β ∘ r). That is
    solved for β with a ridge, since C is nearly singular.
    """
    scales = candidates * jax.lax.rsqrt(safe_divisor(bordered.diagonal()[:-1]))
    root = cholesky(scales[:, None] * bordered[:-1, :-1] * scales, shift=_RECOVERY_RIDGE)
    return scales * cho_solve((root, True), scales * (bordered[-1, :-1] - ratios)) / ratios


def batch_objective(problem: Problem, bordered: jax.Array, batch: jax.Array) -> jax.Array:
    """min over θ of J with these items in the batch, which is −B / 2."""
    return -_energies(bordered, _noise(problem, bordered), batch)[0] / 2


def _noise(problem: Problem, bordered: jax.Array) -> jax.Array:
    """1 / c₀ for each item, shape (n,), plus a floor at the level of the rounding in C_ii.

    It is added to C_ii in each pivot, as the variance of an observation's noise would be.
    """
    return 1 / problem.share + 16 * jnp.finfo(bordered.dtype).eps * bordered.diagonal()[:-1]


def _energies(
    bordered: jax.Array, noise: jax.Array, batch: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """B with the batch added; and a table, shape (slots, n), of B with item i put in slot j.

    An index equal to n is an empty slot.
    """
    filled = batch < len(noise)
    rows = jnp.where(filled[:, None], bordered[batch], 0)
    block = jnp.where(filled, rows[:, batch], 0) + jnp.diag(jnp.where(filled, noise[batch], 1))
    root = jnp.linalg.cholesky(block)
    inverse_root = solve_triangular(root, jnp.eye(len(batch), dtype=root.dtype), lower=True)
    explained = inverse_root @ rows
    diagonal = bordered.diagonal() - jnp.sum(explained**2, axis=0)
    ratios = bordered[-1] - explained[:, -1] @ explained
    # Row j is what the Schur complement regains when the batch's j-th item leaves.
    regained = inverse_root.T @ explained / jnp.linalg.norm(inverse_root, axis=0)[:, None]
    diagonals, ratios = diagonal + regained**2, ratios + regained * regained[:, -1:]
    return diagonal[-1], diagonals[:, -1:] - ratios[:, :-1] ** 2 / (noise + diagonals[:, :-1])


class _Factorization(NamedTuple):
    picked: jax.Array  # how many items have been added
    rows: jax.Array  # the Cholesky factor's row for each of them
    diagonal: jax.Array  # of the bordered matrix, given those items
    ratios: jax.Array  # its last row, given those items


def _greedy(
    bordered: jax.Array, noise: jax.Array, candidates: jax.Array, k: jax.Array, slots: int
) -> jax.Array:
    """Add the item that lowers B most, k times, by a pivoted Cholesky factorisation."""

    def gains(state: _Factorization) -> jax.Array:
        return state.ratios[:-1] ** 2 / (noise + jnp.maximum(state.diagonal[:-1], 0))

    def add(state: _Factorization, pick: jax.Array) -> _Factorization:
        count, rows, diagonal, ratios = state
        row = bordered[pick] - rows[:, pick] @ rows
        row *= jax.lax.rsqrt(noise[pick] + jnp.maximum(diagonal[pick], 0))
        rows = rows.at[count].set(row)
        return _Factorization(count + 1, rows, diagonal - row**2, ratios - row * row[-1])

    rows = jnp.zeros((slots, len(bordered)), bordered.dtype)
    start = _Factorization(jnp.int32(0), rows, bordered.diagonal(), bordered[-1])
    pool = Pool(candidates, jnp.zeros_like(candidates), candidates, k)
    return greedy_steps(gains, add, start, pool, slots)[0]
