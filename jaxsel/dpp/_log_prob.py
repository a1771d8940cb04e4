"""The probability of a subset S under a DPP with kernel L, whose eigenvalues are λ.

    k-DPP:          log P(S) = log det L_S − log e_k(λ),  with k = |S|
    variable size:  log P(S) = log det L_S − Σ_j log(1 + λ_j)

e_k is the elementary symmetric polynomial: the sum of all products of k of the λ.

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

# L_S, scaled to a unit diagonal, counts as singular if an eigenvalue is at most this many eps. An
# eigenvalue of that size is known to about a tenth of itself.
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
    for the DPP of variable size. L_S is the kernel among the items of S, λ holds the eigenvalues of
    L, and e_k is the sum of all products of k of them.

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
    """log P(S) for S = `indices`, and the checks. `most_labeled` bounds the number labelled."""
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
    # Make the gradient NaN where the value is −inf. It would otherwise be that of the normaliser
    # alone, which points the wrong way.
    slope = jnp.where(jnp.isfinite(value), 1, jnp.nan).astype(value.dtype)
    return with_derivative(jnp.multiply, value, value, slope), diagnosis


_LOG_PROB = Method(
    _log_prob, {"indices": Subset(), "fixed_size": Switch(True), "most_labeled": Count()}, cost=3
)


def _unbiased_cut(needed: jax.Array | int, values: jax.Array) -> jax.Array:
    """The level up to which a dense kernel's eigenvalues count as zero, in the normaliser.

    Eigenvalues below `usual_cut` are each lost in rounding, but they add to the normaliser through
    their sum, which rounding leaves intact. Dropping them all would bias it. So this drops only the
    lowest, as far as their negative and positive values cancel.

    If fewer than `needed` eigenvalues are above the usual cut, that cut is returned, so that the
    caller finds the rank too low.
    """
    usual, rising = usual_cut(values), jnp.sort(values)
    least = jnp.finfo(values.dtype).eps * values.mean() / 4
    balanced = jnp.max(rising, where=rising.cumsum() <= 0, initial=0)
    lowered = jnp.clip(balanced, least, usual)
    return jnp.where(jnp.sum(values > usual) >= needed, lowered, usual)


def _block_cut(values: jax.Array) -> jax.Array:
    """The level up to which an eigenvalue of L_S, scaled to a unit diagonal, counts as zero."""
    return jnp.maximum(_LEAST_EIGENVALUE * jnp.finfo(values.dtype).eps, -2 * values.min())


def _log_det(kernel: Operator, indices: jax.Array, given: jax.Array) -> jax.Array:
    """log det (L_SS − L_SA L_AA⁺ L_AS) for S = `indices` and A = `given`, or −inf if singular.

    In both arrays, an index equal to the kernel's size is an empty slot.
    """
    if len(indices) == 0:
        return jnp.zeros((), kernel.dtype)
    rows = jnp.append(indices, given)
    present = rows < kernel.size
    chosen = present & (jnp.arange(len(rows)) < len(indices))
    rows = jnp.minimum(rows, kernel.size - 1)
    # Scale the block to a unit diagonal, so that an item with a small L_ii is not mistaken for
    # rounding. The logs of the diagonal are added back below.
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
