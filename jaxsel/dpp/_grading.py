"""The eigenpairs of a *graded* kernel D K D, whose diagonal D of qualities spans a wide range.

An eigendecomposition resolves only eigenvalues above eps λ_max, so one great quality would hide all
other items. Instead:

1. Take the qualities out (`without_grading`). The caller decomposes K, which settles the rank.
2. Put them back by an SVD of D F, for the factor F = U √λ of K (`regraded`). With the rows of D F
   sorted longest first, that is accurate in every row.
"""

import jax
import jax.numpy as jnp

from .._core.compilation import shard_size
from .._core.numerics import safe_divisor
from .._core.operators import Scaled
from ..extend import Operator

_MILD = 30  # up to this ratio of qualities, one decomposition serves
_GAP = 30  # the ratio that is left between singular values on either side of a wide gap


def without_grading(kernel: Operator, rows: jax.Array) -> tuple[Operator, jax.Array | None]:
    """Split an operator D K D, on the mask `rows`, into K and the diagonal of D, shape (n,).

    If the qualities are within a factor of `_MILD`, they stay in K, and D is all 1. If the operator
    has no qualities, or is sharded, it is returned as it is, with None for D.
    """
    # Sorting the rows of a sharded pool would gather it.
    if not isinstance(kernel, Scaled) or shard_size(kernel.size) < kernel.size:
        return kernel, None
    qualities = jnp.where(rows, 1, 0).astype(kernel.dtype)
    while isinstance(kernel, Scaled):
        qualities *= kernel.scales
        kernel = kernel.base
    top, eps = qualities.max(), jnp.finfo(kernel.dtype).eps
    graded = jnp.any((qualities > 0) & (_MILD * qualities < top))
    # D spans at most a factor of 1 / eps², which is all that the SVD can resolve. The rest of a
    # smaller quality stays in K.
    scales = jnp.where(graded, jnp.maximum(qualities, eps**2 * top), 1)
    return Scaled(kernel, qualities / safe_divisor(scales)), scales


def regraded(
    values: jax.Array, vectors: jax.Array, scales: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The eigenvalues and eigenvectors of D K D, from those of K and the diagonal `scales` of D."""

    def decompose() -> tuple[jax.Array, jax.Array]:
        factor = scales[:, None] * vectors * jnp.sqrt(values)
        order = jnp.argsort(-jnp.abs(factor).max(axis=1))
        left, singular = _graded_svd(factor[order])
        left = jnp.where(factor.any(axis=1, keepdims=True), left[jnp.argsort(order)], 0)
        return jnp.where(values > 0, singular**2, 0), left

    # Rows that were padded after the first decomposition have the scale 0.
    return jax.lax.cond(
        jnp.all((scales == 1) | (scales == 0)), lambda: (values, vectors), decompose
    )


def _graded_svd(factor: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The left singular vectors and the singular values of a factor whose rows fall in length.

    An SVD resolves only values above eps σ_max, so the wide gaps between them are closed first.
    Three QR steps leave a triangle whose rows are all but orthogonal across such a gap. Scaling up
    the rows after the gap, by `lifts`, then changes nothing but their singular values, which are
    scaled back afterwards.
    """
    first, triangle = jnp.linalg.qr(factor)
    second, triangle = jnp.linalg.qr(jnp.linalg.qr(triangle.T, mode="r").T)
    sizes = jnp.abs(triangle).max(axis=1)
    before, after = jax.lax.cummin(sizes)[:-1], jax.lax.cummax(sizes, reverse=True)[1:]
    excess = jnp.where(after > 0, before / (_GAP * safe_divisor(after)), 1)
    lifts = jnp.append(1, jnp.maximum(excess, 1).cumprod())
    left, singular, _ = jnp.linalg.svd(lifts[:, None] * triangle)
    resolved = singular > jnp.finfo(factor.dtype).eps * singular[0]
    return first @ (second @ left), jnp.where(resolved, singular / lifts, 0)
