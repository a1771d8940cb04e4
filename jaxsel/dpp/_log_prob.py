"""The probability of a subset S under a DPP with kernel L, whose eigenvalues are λ.

    k-DPP:          log P(S) = log det L_S − log e_k(λ),  with k = |S|
    variable size:  log P(S) = log det L_S − Σ_j log(1 + λ_j)

Given labelled items A, L is replaced by its Schur complement, L − L_:A L_AA⁺ L_A:.
"""

from __future__ import annotations

from functools import partial

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._calls import Method, compute_with
from .._core.compilation import with_derivative
from .._core.inputs import Count, Features, Subset, Switch, bound_on_labeled
from .._core.operators import DenseProducts, Kernel, Stored, dense_factor
from .._core.status import Diagnosis
from ..extend import Operator, Pool
from ._polynomials import log_polynomial
from ._process import check_rank
from ._spectrum import read_kernel, spectrum_of, usual_cut

# In a matrix with a unit diagonal, an eigenvalue of this many eps is known to about a tenth.
_LEAST_EIGENVALUE = 8


def log_prob(
    kernel: Kernel | Features,
    indices: ArrayLike,
    *,
    fixed_size: bool = True,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
) -> jax.Array:
    """log P(S), differentiable in the kernel.

    That is log det L_S − log e_k(λ) for the k-DPP with k = |S|, and log det L_S − log det(I + L)
    for the DPP of variable size.

    If L_S is singular to within rounding, the value is −inf and the gradient NaN. Under a wide
    Gaussian kernel in float32, that happens to possible subsets too. To train on them, use
    float64, or add a ridge: `kernel + 1e-4 * kernels.Gram(jnp.eye(n))`.

    Args:
        kernel: A kernel, or features, which get `kernels.Gaussian(features)`.
        indices: The subset S. Entries equal to n are ignored.
        fixed_size: Whether the process is the k-DPP.
        labeled: Items known to be in the draw, as a mask or as indices. The result is then the
            probability that the others are S, as `prepare(kernel, k, labeled=labeled)` draws them.
        valid: A mask whose False rows are padding.

    >>> import jax.numpy as jnp
    >>> from jaxsel import kernels
    >>> print(f"{jnp.exp(log_prob(kernels.Gram([[1, 0], [0, 3]]), [1])):.2f}")
    0.75
    """
    kernel = read_kernel(kernel)
    return compute_with(
        _LOG_PROB,
        kernel,
        labeled=labeled,
        valid=valid,
        indices=indices,
        fixed_size=fixed_size,
        most_labeled=bound_on_labeled(labeled, kernel.size),
    )


def _log_prob(
    kernel: Operator, pool: Pool, *, indices: jax.Array, fixed_size: bool, most_labeled: int
) -> tuple[jax.Array, Diagnosis]:
    size, count = kernel.size, jnp.sum(indices < kernel.size)
    cut = partial(_unbiased_cut, count + pool.labeled.sum() if fixed_size else 0)
    spectrum, diagnosis = spectrum_of(kernel, pool, conditioned=most_labeled > 0, cut=cut)
    if fixed_size:
        diagnosis |= check_rank(count, spectrum.eigenvalues)
        normalizer = log_polynomial(spectrum.eigenvalues, count, len(indices))
    else:
        normalizer = jnp.log1p(spectrum.eigenvalues).sum()
    given = jnp.flatnonzero(pool.labeled, size=min(most_labeled, size), fill_value=size)
    value = _log_det(kernel, indices, given) - normalizer
    # Without this, −inf would have the normaliser's gradient, which points the wrong way.
    slope = jnp.where(jnp.isfinite(value), 1, jnp.nan).astype(value.dtype)
    return with_derivative(jnp.multiply, value, value, slope), diagnosis


_LOG_PROB = Method(
    _log_prob, {"indices": Subset(), "fixed_size": Switch(True), "most_labeled": Count()}, cost=3
)


def _unbiased_cut(needed: jax.Array | int, values: jax.Array) -> jax.Array:
    """A cut for the normaliser, which the eigenvalues below the usual cut add to by their sum.

    Rounding leaves that sum intact. So only the lowest are cut, as far as they cancel each other.
    With fewer than `needed` above the usual cut, it stays, and the rank is then found too low.
    """
    usual, rising = usual_cut(values), jnp.sort(values)
    least = jnp.finfo(values.dtype).eps * values.mean() / 4
    balanced = jnp.max(rising, where=rising.cumsum() <= 0, initial=0)
    lowered = jnp.clip(balanced, least, usual)
    return jnp.where(jnp.sum(values > usual) >= needed, lowered, usual)


def _block_cut(values: jax.Array) -> jax.Array:
    return jnp.maximum(_LEAST_EIGENVALUE * jnp.finfo(values.dtype).eps, -2 * values.min())


def _log_det(kernel: Operator, indices: jax.Array, given: jax.Array) -> jax.Array:
    """log det of the rows `indices`, in the Schur complement of the rows `given`; or −inf."""
    if len(indices) == 0:
        return jnp.zeros((), kernel.dtype)
    rows = jnp.append(indices, given)
    present = rows < kernel.size
    chosen = present & (jnp.arange(len(rows)) < len(indices))
    rows = jnp.minimum(rows, kernel.size - 1)
    # With a unit diagonal, a light item is not mistaken for rounding.
    diagonal = kernel.diagonal()[rows]
    diagonal = jnp.where(present & (diagonal > 0), diagonal, 1)
    scales = jax.lax.rsqrt(diagonal)[:, None]
    factor = dense_factor(kernel, 2)
    if factor is None:
        part: Operator = Stored(scales * kernel.columns(rows)[rows] * scales.T)
    else:
        part = DenseProducts(scales * factor[rows])
    pool = Pool(present, present & ~chosen, chosen)
    values = spectrum_of(part, pool, conditioned=len(given) > 0, cut=_block_cut)[0].eigenvalues
    logs = jnp.log(jnp.where(values > 0, values, 1)).sum() + jnp.log(diagonal).sum(where=chosen)
    return jnp.where(jnp.sum(values > 0) == chosen.sum(), logs, -jnp.inf)
