"""Derivatives of a spectrum that stay finite where eigenvalues repeat.

Eigenvectors of equal eigenvalues have no derivative. They are held from turning into each other,
and the change in L that would turn them goes to the off-diagonal entries of Uᵀ L U instead.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from .._core.compilation import tangent
from .._core.numerics import safe_divisor
from ._pairs import polynomial_slopes

Parts = tuple[jax.Array, jax.Array, jax.Array]  # λ, U, and Uᵀ L U less its diagonal


def perturbed(
    matmul: Callable[[jax.Array], jax.Array], parts: Parts, rows: jax.Array, noise: jax.Array
) -> Parts:
    """First-order perturbation theory, for the matrix behind `matmul` restricted to `rows`."""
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
    """The product with Eᵀ L E, where E regresses the other items on the labelled ones.

    E minimises that form, so its own derivative does not count. `noise` is that of a factor
    whose rows are divided by `scales`.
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
    """Has the derivative of Σ_j U_ij² shares_j, where a share is an eigenvector's probability."""
    values, vectors, coupling = parts
    fixed = jax.lax.stop_gradient(values)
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
