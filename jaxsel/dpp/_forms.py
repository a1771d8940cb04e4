"""A DPP from its marginal kernel K, or from known eigenpairs of its kernel L.

L gives the probability of drawing exactly the subset S: P(S) ∝ det L_S. K gives the probability
that a draw contains S: det K_S. They are related by L = K (I − K)⁻¹, so they share their
eigenvectors, and an eigenvalue μ of K is μ / (1 − μ) in L.
"""

from __future__ import annotations

from dataclasses import replace

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._calls import Adapter
from .._core.compilation import behind_barrier, compiled, with_derivative
from .._core.inputs import Features, as_matrix, as_real, on_device
from .._core.operators import Kernel
from .._core.status import SelectionError, Status, reported, require
from ..kernels import Gram
from ._process import Process, prepare
from ._spectrum import Spectrum, decompose, factor_noise
from ._tangents import Parts

# Faults up to these sizes pass as rounding. They allow for input that was computed in float32.
_EIGENVALUE_SLACK = 1e-4
_OVERLAP_SLACK = 1e-3
# An eigenvalue of K counts as exactly 1 within this many eps of 1, and as exactly 0 below this many
# eps times the largest.
_ROUNDING = 64


def from_eigenpairs(eigenvalues: ArrayLike, eigenvectors: ArrayLike) -> Spectrum:
    """The spectrum of L = U diag(λ) Uᵀ, with no second decomposition.

    Pass it to `prepare`. If the pairs are those of a marginal kernel, pass it to `from_marginal`.
    It is differentiable in λ, and in U along changes that keep U orthonormal.

    Args:
        eigenvalues: λ ≥ 0, shape (r,), in any order. Negative rounding errors count as zero.
        eigenvectors: U, shape (n, r), with orthonormal columns.

    >>> from jaxsel import dpp
    >>> spectrum = dpp.from_eigenpairs([1, 3], [[1, 0], [0, 1], [0, 0]])
    >>> [f"{p:.2f}" for p in dpp.inclusion_probabilities(dpp.prepare(spectrum, 1))]
    ['0.25', '0.75', '0.00']
    """
    values = on_device(as_real(eigenvalues, "eigenvalues"))
    vectors = on_device(as_matrix(eigenvectors, "eigenvectors"))
    if values.shape != vectors.shape[1:]:
        raise SelectionError(
            f"eigenvectors must have a column for each eigenvalue, but the shapes are "
            f"{values.shape} and {vectors.shape}."
        )
    adapter = Adapter(len(vectors), (values, vectors), cost=3)
    shape, (values, vectors) = vectors.shape, adapter.pad((values, vectors), (0, 1))
    return reported(adapter.restore(_sorted_spectrum(values, vectors, shape)))


@compiled()
def _sorted_spectrum(values: jax.Array, vectors: jax.Array, shape: tuple[int, ...]) -> Spectrum:
    """The eigenpairs as a `Spectrum`: checked, largest first, and with 0 for rounding errors.

    `shape` is that of the eigenvectors before they were padded.
    """
    dtype = jnp.result_type(values, vectors)
    # XLA would take a minute to multiply constant eigenvectors while it compiles.
    values, vectors = values.astype(dtype), behind_barrier(vectors.astype(dtype))
    rows, identity = jnp.ones(len(vectors), bool), jnp.eye(len(values), dtype=dtype)
    # A negative eigenvalue shows how large the rounding in the others is.
    noise = jnp.maximum(factor_noise(values.max(), *shape), -2 * values.min())
    kept = values > noise
    overlaps = jnp.where(kept & kept[:, None], vectors.T @ vectors - identity, 0)
    diagnosis = (
        require(
            jnp.isfinite(values).all() & jnp.isfinite(vectors).all(),
            Status.NOT_FINITE,
            f"The eigenpairs hold NaN, infinity, or a value too large for {dtype}.",
        )
        | require(
            values.min() >= -_EIGENVALUE_SLACK * values.max(),
            Status.INVALID_KERNEL,
            "Eigenvalue {0} is clearly negative. A DPP needs a positive semi-definite kernel.",
            values.argmin(),
        )
        | require(
            jnp.abs(overlaps).max() <= _OVERLAP_SLACK,
            Status.INVALID_KERNEL,
            "The columns of eigenvectors are not orthonormal. If they are rows, transpose them. "
            "For any other factor F of L = F Fᵀ, use kernels.Linear(F).",
        )
    )
    order = jnp.argsort(jnp.where(jnp.arange(len(values)) < shape[1], -values, jnp.inf))
    parts = jnp.where(kept, values, 0)[order], vectors[:, order], jnp.zeros_like(identity)
    return Spectrum(*diagnosis.blank(parts), jax.lax.stop_gradient(noise), rows, diagnosis)


def from_marginal(matrix: Kernel | Features | Spectrum, *, max_size: int | None = None) -> Process:
    """The DPP with marginal kernel K, under which P(S ⊆ draw) = det K_S.

    The eigenvalues of K lie in [0, 1], ends included. If all are 0 or 1, K is a projection, and
    every draw has as many items as its rank.

    Args:
        matrix: K, as a symmetric matrix, a kernel or a `Spectrum`. For K = V Vᵀ, pass
            `kernels.Linear(V)`, and no n × n array is formed.
        max_size: The length of a draw's `indices`, and so the most items that it can hold, as for
            `prepare`.

    >>> import jax
    >>> from jaxsel import dpp
    >>> process = dpp.from_marginal([[1, 0, 0], [0, 0.5, 0.5], [0, 0.5, 0.5]])
    >>> int(dpp.sample(process, jax.random.key(0)).filled.sum())
    2
    """
    if not isinstance(matrix, Spectrum):
        matrix = decompose(matrix if isinstance(matrix, Kernel) else Gram(matrix))
    adapter = Adapter(len(matrix.eigenvectors), matrix, cost=3)
    spectrum = _likelihood_spectrum(adapter.pad(matrix), matrix.eigenvectors.shape)
    return prepare(adapter.restore(spectrum), max_size=max_size)


@compiled()
def _likelihood_spectrum(marginal: Spectrum, shape: tuple[int, ...]) -> Spectrum:
    """The spectrum of L = K (I − K)⁻¹, from that of the marginal kernel K.

    `shape` is that of the eigenvectors before they were padded.
    """
    shares, vectors, coupling = marginal._parts
    diagnosis = marginal._diagnosis | require(
        shares[0] <= 1 + _EIGENVALUE_SLACK,
        Status.INVALID_KERNEL,
        "A marginal kernel's eigenvalues are at most 1, but this one has {0} above 1. For a "
        "kernel L with P(S) ∝ det L_S, use dpp.prepare.",
        jnp.sum(shares > 1 + _EIGENVALUE_SLACK),
    )
    eps = jnp.finfo(shares.dtype).eps
    # 4 / eps stands for infinity: λ / (1 + λ) rounds to exactly 1, and nothing turns to NaN.
    values = jnp.where(shares < 1 - _ROUNDING * eps, shares / (1 - shares), 4 / eps)
    values = jnp.where(shares > _ROUNDING * eps * shares[0], values, 0)
    parts = with_derivative(_odds, (values, vectors, coupling), marginal._parts, values)
    values, vectors, coupling = diagnosis.blank(parts)
    noise = factor_noise(jax.lax.stop_gradient(values[0]), *shape)
    fields = {"eigenvalues": values, "eigenvectors": vectors, "_coupling": coupling}
    return replace(marginal, **fields, _noise=noise, _diagnosis=diagnosis, _scales=None)


def _odds(marginal: Parts, values: jax.Array) -> Parts:
    """A function of K's spectrum whose derivative is that of L's: dL = (I + L) dK (I + L).

    `values` holds the eigenvalues of L, as constants. The value of the result is not used.
    """
    shares, vectors, coupling = marginal
    return (1 + values) ** 2 * shares, vectors, jnp.outer(1 + values, 1 + values) * coupling
