"""The eigendecomposition L = U diag(λ) Uᵀ of a kernel, conditioned on the labelled items.

1. If L is D K D, for qualities D that lie far apart, take those out (`_grading.py`).
2. If the kernel has a factor F with L = F Fᵀ, take the SVD of F. Otherwise decompose the n × n
   matrix.
3. Set to zero the eigenvalues that are no larger than the *noise*, the level of rounding errors.
   Then put any qualities back.
4. Given labelled items A, the others follow the DPP of the Schur complement L − L_:A L_AA⁺ L_A:. To
   get its factor, project the labelled rows out of the factor U √λ. Then take another SVD.

No derivative passes through these decompositions. `with_derivative` attaches those of
`_tangents.py` instead, which stay finite where eigenvalues repeat.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field, replace

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from numpy.typing import ArrayLike

from .._calls import Method, compute_with
from .._core.compilation import entry, reserve, with_derivative
from .._core.inputs import Features, Switch
from .._core.numerics import safe_divisor, with_fixed_signs
from .._core.operators import Kernel, as_kernel, dense_factor
from .._core.status import Diagnosis, SelectionError, healthy
from .._optim import check_decomposed, thin_svd
from ..extend import Operator, Pool, per_row, record
from ..kernels import Gaussian
from ._grading import regraded, without_grading
from ._tangents import Parts, perturbed, schur_complement

_LOW_RANK = "Use a low-rank kernel (kernels.Linear, kernels.low_rank), or kdpp with exact=False."
_Cut = Callable[[jax.Array], jax.Array]


@record
class Spectrum:
    """The eigendecomposition of a kernel on n items, L = U diag(λ) Uᵀ.

    Attributes:
        eigenvalues: λ, largest first, shape (r,). Those lost in rounding are exactly zero.
        eigenvectors: U, shape (n, r). The rows of labelled items and of padding are zero.
    """

    # The number of eigenvalues is at most n. So their axis is marked `per_row` too, and is cut back
    # to n after a call that padded the rows.
    eigenvalues: jax.Array = per_row()
    eigenvectors: jax.Array = per_row(0, 1)
    # Zeros of shape (r, r). Their derivative is that of Uᵀ L U between equal eigenvalues, which
    # neither λ nor U can carry: see `_tangents.py`.
    _coupling: jax.Array = per_row(0, 1, repr=False)
    _noise: jax.Array = field(repr=False)  # eigenvalues up to this are only rounding
    _candidates: jax.Array = per_row(repr=False)
    _diagnosis: Diagnosis = field(repr=False)
    # The diagonal of D, if the kernel was decomposed as D K D: see `_grading.py`. `_noise` is then
    # on the scale of K.
    _scales: jax.Array | None = per_row(default=None, repr=False)

    @property
    def _parts(self) -> Parts:
        return self.eigenvalues, self.eigenvectors, self._coupling

    @property
    def _resolution(self) -> jax.Array:
        """The least gap between eigenvalues that can be more than rounding."""
        return self._noise if self._scales is None else self._noise * self._scales.min() ** 2


def decompose(
    kernel: Kernel | Features, *, labeled: ArrayLike | None = None, valid: ArrayLike | None = None
) -> Spectrum:
    """The spectrum of a kernel, which `prepare` can reuse for several k.

    A linear or cosine kernel costs O(n d²) and never forms n × n; any other costs O(n³).

    Args:
        kernel: A kernel, or features, which get `kernels.Gaussian(features)`.
        labeled: Items known to be in the draw, as a mask or as indices. The spectrum is that
            of the Schur complement, whose DPP is the law of the other items given these.
        valid: A mask whose False rows are padding.

    >>> from jaxsel import kernels
    >>> decompose(kernels.Gram([[1, 0], [0, 3]])).eigenvalues.tolist()
    [3.0, 1.0]
    """
    kernel, conditioned = read_kernel(kernel), labeled is not None
    return compute_with(_DECOMPOSE, kernel, labeled=labeled, valid=valid, conditioned=conditioned)


def read_kernel(data: Kernel | Features) -> Kernel:
    """A kernel, from a kernel or features. A spectrum, a process or a sampler is refused."""
    if hasattr(data, "_diagnosis"):  # which all of those carry, and no kernel does
        raise SelectionError(
            "This takes a kernel or features, not a spectrum, a prepared process or a sampler of "
            "batches. Pass the kernel that it was made from, with the same labeled and valid."
        )
    return as_kernel(data, Gaussian)


def usual_cut(values: jax.Array) -> jax.Array:
    """The level up to which a dense matrix's computed eigenvalues are only rounding.

    It is 4 eps λ_max, or twice the size of the most negative eigenvalue if that is larger.
    """
    return jnp.maximum(4 * jnp.finfo(values.dtype).eps * values.max(), -2 * values.min())


def spectrum_of(
    kernel: Operator, pool: Pool, *, conditioned: bool, cut: _Cut = usual_cut
) -> tuple[Spectrum, Diagnosis]:
    """The spectrum of the kernel among the labelled rows and the candidates; and the checks.

    If `conditioned`, it is that of the candidates alone, given the labelled rows. If the kernel has
    no factor, its eigenvalues up to `cut(eigenvalues)` count as zero.
    """
    rows = pool.active
    fixed, scales = without_grading(stop_gradient(kernel), rows)
    factor = dense_factor(fixed, 6)
    if factor is None:
        reserve(6, (kernel.size, kernel.size), kernel.dtype, "An eigendecomposition", _LOW_RANK)
        spectrum = _from_matrix(fixed.matrix(), rows, cut)
    else:
        spectrum = _from_factor(factor, rows)
    spectrum = _with_scales(spectrum, scales)
    spectrum = _with_parts(spectrum, with_derivative(_of_kernel, spectrum._parts, kernel, spectrum))
    spectrum = condition(spectrum, pool) if conditioned else spectrum
    return spectrum, kernel.check_definite() | check_decomposed(
        spectrum.eigenvectors, spectrum._noise
    )


_DECOMPOSE = Method(spectrum_of, {"conditioned": Switch()}, cost=3)


def _of_kernel(kernel: Operator, spectrum: Spectrum) -> Parts:
    """A function of the kernel whose derivative is that of its spectrum. Its value is not used."""
    return perturbed(kernel.matmul, spectrum._parts, spectrum._candidates, spectrum._resolution)


def _of_whole(whole: Parts, constants: tuple[Spectrum, jax.Array]) -> Parts:
    """A function of a kernel's spectrum whose derivative is that of the conditioned spectrum.

    `constants` holds the conditioned spectrum, and the mask of the labelled rows.
    """
    rest, labeled = constants
    matmul = schur_complement(whole, labeled, rest._noise, _row_scales(rest))
    return perturbed(matmul, rest._parts, rest._candidates, rest._resolution)


def _with_parts(spectrum: Spectrum, parts: Parts) -> Spectrum:
    return replace(spectrum, eigenvalues=parts[0], eigenvectors=parts[1], _coupling=parts[2])


def _with_scales(spectrum: Spectrum, scales: jax.Array | None) -> Spectrum:
    """The spectrum of D K D, from that of K and the diagonal `scales` of D, if there is one."""
    if scales is None:
        return spectrum
    values, vectors = regraded(spectrum.eigenvalues, spectrum.eigenvectors, scales)
    vectors = with_fixed_signs(vectors)
    return replace(spectrum, eigenvalues=values, eigenvectors=vectors, _scales=scales)


def _row_scales(spectrum: Spectrum) -> jax.Array | float:
    """The diagonal of D as a column, or 1. A factor of D K D, divided by it, is a factor of K."""
    return 1.0 if spectrum._scales is None else safe_divisor(spectrum._scales)[:, None]


def _from_matrix(matrix: jax.Array, rows: jax.Array, cut: _Cut) -> Spectrum:
    """The spectrum of a symmetric matrix, restricted to `rows`."""
    matrix = jnp.where(rows & rows[:, None], matrix, 0)
    # Give the rows outside the mask the eigenvalue −peak, so that their eigenvectors do not mix
    # with those of the kernel's own null space.
    peak = safe_divisor(matrix.diagonal().max())
    values, vectors = jnp.linalg.eigh(matrix - jnp.diag(peak * ~rows), symmetrize_input=False)
    # Use each eigenvector's Rayleigh quotient uᵀ L u as its eigenvalue. With duplicate rows, the
    # eigenvalues from `eigh` that should be 0 reach 20 eps λ_max. The quotients stay below
    # eps λ_max, so the cut can be lower, and takes far fewer real eigenvalues with it.
    sharp = jnp.sum(vectors * (matrix @ vectors), axis=0)
    order = jnp.argsort(jnp.where(values < -peak / 2, jnp.inf, -sharp))
    vectors = jnp.where(matrix.diagonal()[:, None] > 0, vectors, 0)
    return _cut(sharp[order], vectors[:, order], cut(sharp), rows)


def _from_factor(factor: jax.Array, rows: jax.Array, noise: jax.Array | None = None) -> Spectrum:
    """The spectrum of F Fᵀ on the mask `rows`, by an SVD of F.

    Forming F Fᵀ would square the condition number. Eigenvalues up to `noise`, by default that of
    `factor_noise`, count as zero.
    """
    factor = jnp.where(rows[:, None], factor, 0)
    vectors, singular = thin_svd(factor)
    if noise is None:
        noise = factor_noise(singular[0] ** 2, rows.sum(), factor.shape[1])
    vectors = jnp.where(factor.any(axis=1, keepdims=True), vectors, 0)
    return _cut(singular**2, vectors, noise, rows)


def factor_noise(largest: jax.Array, rows: jax.Array | int, columns: int) -> jax.Array:
    """The level up to which an eigenvalue of F Fᵀ is only the rounding in F.

    For F of shape (rows, columns), it is ((16 + √(rows + columns)) eps)² times the `largest`.
    """
    growth = 16 + jnp.sqrt(rows + columns).astype(largest.dtype)
    return (growth * jnp.finfo(largest.dtype).eps) ** 2 * largest


def _cut(values: jax.Array, vectors: jax.Array, noise: jax.Array, rows: jax.Array) -> Spectrum:
    """A spectrum, with zero for the eigenvalues that are only rounding."""
    coupling = jnp.zeros((len(values), len(values)), values.dtype)
    values = jnp.where(values > noise, values, 0)
    return Spectrum(values, with_fixed_signs(vectors), coupling, noise, rows, healthy())


def condition(spectrum: Spectrum, pool: Pool) -> Spectrum:
    """The spectrum of the candidates given the labelled rows: that of the Schur complement.

    The labelled rows are projected out of the factor U √λ one at a time, longest first. A labelled
    row in the span of the others adds nothing, so copies among them do no harm.
    """

    def lengths(factor: jax.Array) -> jax.Array:
        return jnp.where(pool.labeled, jnp.sum(factor**2, axis=1), 0)

    def unfinished(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        step, factor = state
        return (step < factor.shape[1]) & (lengths(factor).max() > spectrum._noise)

    def project(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        step, factor = state
        pivot = entry(factor, jnp.argmax(lengths(factor)))
        direction = pivot / jnp.linalg.norm(pivot)
        return step + 1, factor - jnp.outer(factor @ direction, direction)

    factor = stop_gradient(spectrum.eigenvectors) * jnp.sqrt(stop_gradient(spectrum.eigenvalues))
    factor /= stop_gradient(_row_scales(spectrum))
    _, factor = jax.lax.while_loop(unfinished, project, (jnp.int32(0), factor))
    # The rounding is still that of the whole kernel, however little of it is left.
    rest = _from_factor(factor, spectrum._candidates & pool.candidates, spectrum._noise)
    rest = _with_scales(rest, stop_gradient(spectrum._scales))
    parts = with_derivative(_of_whole, rest._parts, spectrum._parts, (rest, pool.labeled))
    return _with_parts(replace(rest, _diagnosis=spectrum._diagnosis), parts)
