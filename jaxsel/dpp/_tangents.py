"""Derivatives of L = U diag(λ) Uᵀ that stay finite where eigenvalues repeat.

For a change dL, let B = Uᵀ dL U. First-order perturbation theory gives

    dλ_j = B_jj,    du_j = Σ_{i ≠ j} u_i B_ij / (λ_j − λ_i) + (I − U Uᵀ) dL u_j / λ_j.

That is infinite where λ_i = λ_j, since such eigenvectors are free to turn into each other. So we
leave those pairs out of du, and keep their B_ij in a third array, the *coupling* C. Its value is
always zero, and only its derivative counts: L = U (diag(λ) + C) Uᵀ. A function of the spectrum gets
its whole derivative by reading all three `Parts`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from .._core.compilation import tangent
from .._core.numerics import safe_divisor
from ._pairs import polynomial_slopes

Parts = tuple[jax.Array, jax.Array, jax.Array]  # λ, shape (r,); U, (n, r); and C, (r, r)


def perturbed(
    matmul: Callable[[jax.Array], jax.Array], parts: Parts, rows: jax.Array, noise: jax.Array
) -> Parts:
    """Zeros in the shapes of `parts`, whose derivatives are dλ, dU and dC.

    `matmul` multiplies by L, and carries its derivative. Only the mask `rows` of L counts. Two
    eigenvalues count as equal if they differ by at most √eps times the larger, plus `noise`.
    """
    values, vectors, _ = parts
    image = rows[:, None] * tangent(matmul(vectors))
    block = vectors.T @ image
    gaps = values - values[:, None]
    closeness = jnp.finfo(values.dtype).eps ** 0.5 * jnp.maximum(values, values[:, None]) + noise
    apart = jnp.abs(gaps) > closeness
    within = vectors @ jnp.where(apart, block / jnp.where(apart, gaps, 1), 0)
    beyond = jnp.where(values > 0, (image - vectors @ block) / safe_divisor(values), 0)
    coupled = ~apart & ~jnp.eye(len(values), dtype=bool)
    return block.diagonal(), within + beyond, jnp.where(coupled, block, 0)


def schur_complement(
    parts: Parts, labeled: jax.Array, noise: jax.Array, scales: jax.Array | float
) -> Callable[[jax.Array], jax.Array]:
    """A function that multiplies by the Schur complement L − L_:A L_AA⁺ L_A:, for A = `labeled`.

    The complement is written as Eᵀ L E, where E subtracts from each item its regression on the
    labelled ones. E minimises that form, so its own derivative does not count, and it is held
    constant. In the pseudo-inverse, the factor's rows are divided by `scales`, and squared singular
    values up to `noise` count as zero.
    """
    values, vectors, coupling = parts
    factor = jax.lax.stop_gradient(vectors * jnp.sqrt(values))
    left, singular, right = jnp.linalg.svd(labeled[:, None] * factor / scales, full_matrices=False)
    regress = left * jnp.where(singular**2 > noise, 1 / safe_divisor(singular), 0) @ right
    regress = labeled[:, None] * regress / scales

    def matmul(columns: jax.Array) -> jax.Array:
        columns -= regress @ (factor.T @ columns)
        image = vectors @ ((jnp.diag(values) + coupling) @ (vectors.T @ columns))
        return image - factor @ (regress.T @ image)

    return matmul


def inclusion_change(k: int | None, parts: Parts, _: None) -> jax.Array:
    """A function of the spectrum whose derivative is that of the inclusion probabilities.

    Those are π_i = Σ_j U_ij² s_j, shape (n,), where s_j is the probability that a draw chooses
    eigenvector j. That is λ_j / (1 + λ_j) if k is None. Otherwise it is λ_j ∂ log e_k / ∂λ_j, where
    e_k is the sum of all products of k eigenvalues.
    """
    values, vectors, coupling = parts
    fixed = jax.lax.stop_gradient(values)
    # In both cases `slopes` is s_j / λ_j, and `moves` has the derivative of s through λ. The
    # coupling's factor `divided` is (s_i − s_j) / (λ_i − λ_j), in a form that holds where they are
    # equal.
    if k is None:
        slopes = 1 / (1 + fixed)
        divided, moves = jnp.outer(slopes, slopes), slopes**2 * values
    else:
        unit, slopes, seconds, divided = polynomial_slopes(fixed, k)
        values, coupling, fixed = values / unit, coupling / unit, fixed / unit
        moves = slopes * values + fixed * (seconds @ values - slopes * (slopes @ values))
    change = tangent(jnp.diag(moves) + divided * coupling)
    still = jax.lax.stop_gradient(vectors)
    return vectors**2 @ (fixed * slopes) + jnp.sum(still @ change * still, axis=1)
