"""Eigenpairs of a positive semi-definite matrix, and singular pairs of its factor."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from .._core.numerics import safe_divisor
from .._core.status import Diagnosis, Status, require

# With fewer rows than this, or than 4 for each column, `thin_svd` is a plain SVD.
_TALL = 256


def check_decomposed(*parts: jax.Array) -> Diagnosis:
    """A check that the results of a decomposition are finite.

    LAPACK and its kin report a failure as NaN, which would otherwise pass for rank 0.
    """
    return require(
        jnp.isfinite(sum(part.sum() for part in parts)),
        Status.OUT_OF_PRECISION,
        "The decomposition of the kernel failed, and gave NaN. Try kernels.low_rank, or turn on "
        "jax_enable_x64 and pass float64 data.",
    )


def eigenpairs(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Eigenvectors and the square roots of their eigenvalues, largest first."""
    values, vectors = jnp.linalg.eigh(matrix)
    return vectors[:, ::-1], jnp.sqrt(jnp.maximum(values[::-1], 0))


def thin_svd(factor: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Left singular vectors and singular values, largest first.

    A tall factor F gets an orthonormal basis Q by products alone (Stathopoulos and Wu 2002), which
    split by rows over devices. Starting from F, a pass multiplies Q by V Λ^−½, for the eigenpairs
    of QᵀQ. One pass is inaccurate, since QᵀQ has the square of F's condition number, and two more
    mend that. The SVD of the small matrix QᵀF then gives that of F.
    """
    if len(factor) < max(_TALL, 4 * factor.shape[1]):
        basis, singular, _ = jnp.linalg.svd(factor, full_matrices=False)
        return basis, singular

    def whiten(_: int, basis: jax.Array) -> jax.Array:
        values, vectors = jnp.linalg.eigh(basis.T @ basis)
        floor = safe_divisor(64 * jnp.finfo(values.dtype).eps * values[-1])
        return basis @ (vectors * jax.lax.rsqrt(jnp.maximum(values, floor)))

    basis = jax.lax.fori_loop(0, 3, whiten, factor / safe_divisor(jnp.abs(factor).max()))
    rotation, singular, _ = jnp.linalg.svd(basis.T @ factor)
    return basis @ rotation, singular


def leading_eigenpairs(
    matmul: Callable[[jax.Array], jax.Array],
    valid: jax.Array,
    width: int,
    iterations: int,
    dtype: np.dtype,
) -> tuple[jax.Array, jax.Array]:
    """The leading eigenvectors, shape (n, width), and the square roots of their eigenvalues.

    `matmul` multiplies by the matrix, whose rows outside the mask `valid` are padding. The method
    is subspace iteration: from a fixed random start, multiply and orthonormalise `iterations`
    times, and then decompose the matrix within that subspace.
    """
    # Counting only valid rows keeps the start the same with and without padding.
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), jnp.cumsum(valid))
    start = jax.vmap(lambda key: jax.random.normal(key, (width,), jnp.float32))(keys).astype(dtype)

    def iterate(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        _previous, image = state
        subspace = jnp.linalg.qr(image).Q
        return subspace, matmul(subspace)

    subspace, image = jax.lax.fori_loop(0, iterations, iterate, (start, matmul(start)))
    rotation, singular = eigenpairs(subspace.T @ image)
    return subspace @ rotation, singular
