"""The α-relative density ratio and Pearson divergence of two samples.

The source is Yamada et al. 2011 (https://arxiv.org/abs/1106.4729). For samples from the densities p
and q, the ratio is r_α = p / (α p + (1 − α) q). It is modelled as θᵀφ(x), where φ(x) holds a
Gaussian kernel's values between x and each row of the first sample. With means over the samples,

    A = α mean_p φφᵀ + (1 − α) mean_q φφᵀ,    h = mean_p φ,

least squares with the ridge λ gives θ = (A + λI)⁻¹ h. The divergence is then estimated as
hᵀθ − ½ θᵀAθ − ½, which equals ½ (hᵀθ + λ ‖θ‖² − 1).
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from .._calls import Adapter, Method, compute_with
from .._core.compilation import reserve
from .._core.inputs import Count, Features
from .._core.status import Diagnosis, healthy
from ..extend import Operator, Pool, Real
from ._samples import joint_kernel, naming_their_gaps, rows_of_each

_ALPHA, _RIDGE = 0.5, 1e-3
_KEYWORDS = {
    "alpha": Real(_ALPHA, at_least=0, below=1),
    "ridge": Real(_RIDGE, above=0),
    "bases": Count(),
    "fitted": Count(),
}


def pearson_divergence(
    first: Features,
    second: Features,
    *,
    alpha: float | jax.Array = _ALPHA,
    ridge: float | jax.Array = _RIDGE,
    bandwidth: float | jax.Array | None = None,
) -> jax.Array:
    """An estimate of PE_α(P, Q) = ½ E[(r_α − 1)²] under α P + (1 − α) Q.

    This is Definition 1 of Wang et al. (2015), with r_α from `density_ratio`. It is not
    symmetric: `jaxsel.rpe` minimises it with the pool first and the labelled items second.
    The ridge can make it slightly negative.

    Args:
        first: A sample from P, with one row per item. The Gaussian basis functions sit on it.
        second: A sample from Q.
        alpha: α in [0, 1), the share of P in the mixture.
        ridge: λ > 0, the penalty on the squared coefficients of the basis functions.
        bandwidth: That of the basis functions. The default is that of `kernels.Gaussian(first)`.

    >>> import numpy as np
    >>> sample = np.linspace(0, 1, 20)[:, None]
    >>> bool(pearson_divergence(sample, sample[::2]) < pearson_divergence(sample, sample[:10]))
    True
    """
    return _estimate(_DIVERGENCE, [first, second], alpha, ridge, bandwidth)[0]


def density_ratio(
    first: Features,
    second: Features,
    points: Features | None = None,
    *,
    alpha: float | jax.Array = _ALPHA,
    ridge: float | jax.Array = _RIDGE,
    bandwidth: float | jax.Array | None = None,
) -> jax.Array:
    """A least-squares estimate of r_α(x) = p(x) / (α p(x) + (1 − α) q(x)), clipped at zero.

    Args:
        points: Where to evaluate it, one row each. The default is `first`. The other arguments
            are those of `pearson_divergence`.

    >>> import numpy as np
    >>> sample = np.linspace(0, 1, 20)[:, None]
    >>> print(f"{density_ratio(sample, sample, [[0.5]])[0]:.1f}")
    1.0
    """
    samples = [first, second, first if points is None else points]
    ratios, start = _estimate(_RATIOS, samples, alpha, ridge, bandwidth)
    adapter = Adapter(len(ratios), ratios)
    return adapter.place(adapter.fetch(ratios)[start:])


def _estimate(
    method: Method,
    samples: list[Features],
    alpha: float | jax.Array,
    ridge: float | jax.Array,
    bandwidth: float | jax.Array | None,
) -> tuple[jax.Array, int]:
    """The result of `method` on one kernel over all the samples; and the rows of the first two."""
    with naming_their_gaps(samples):
        kernel = joint_kernel(samples, bandwidth)
        ends = kernel.ends[:2].tolist()
        bases, fitted = (Adapter(end, (kernel, alpha, ridge), cost=3).rows for end in ends)
        result = compute_with(
            method, kernel, kernel.ends, alpha=alpha, ridge=ridge, bases=bases, fitted=fitted
        )
    return result, ends[1]


class _Fit(NamedTuple):
    basis: jax.Array  # φ at every row, shape (rows, bases)
    theta: jax.Array  # θ = (A + λI)⁻¹ h
    energy: jax.Array  # hᵀθ


def _fit(
    kernel: Operator,
    ends: jax.Array,
    *,
    alpha: jax.Array,
    ridge: jax.Array,
    bases: int,
    fitted: int,
) -> _Fit:
    """The least-squares model of the ratio, for samples that end at the kernel's rows `ends`.

    `bases` and `fitted` are static bounds on the first two ends. The basis functions beyond the
    first sample are zero, and so are their coefficients.
    """
    bases, fitted = min(bases, kernel.size), min(fitted, kernel.size)
    shape = (kernel.size + bases, bases)
    reserve(4, shape, kernel.dtype, "The density ratio", "Subsample the first sample.")
    first, second = (mask[:fitted] for mask in rows_of_each(ends, kernel.size)[:2])
    basis = kernel.columns(jnp.arange(bases)) * first[:bases]
    # A + λI = RᵀR by a QR decomposition of these stacked rows. Forming A would square their
    # condition number.
    scales = first * jnp.sqrt(alpha / first.sum()) + second * jnp.sqrt((1 - alpha) / second.sum())
    stacked = scales[:, None] * basis[:fitted], jnp.sqrt(ridge) * jnp.eye(bases, dtype=kernel.dtype)
    root = jnp.linalg.qr(jnp.vstack(stacked), mode="r")
    half = solve_triangular(root, basis[:fitted].mean(axis=0, where=first[:, None]), trans="T")
    return _Fit(basis, solve_triangular(root, half), half @ half)


def _divergence(
    kernel: Operator, pool: Pool, ends: jax.Array, **keywords: Any
) -> tuple[jax.Array, Diagnosis]:
    _, theta, energy = _fit(kernel, ends, **keywords)
    return (energy + keywords["ridge"] * theta @ theta - 1) / 2, healthy()


def _ratios(
    kernel: Operator, pool: Pool, ends: jax.Array, **keywords: Any
) -> tuple[jax.Array, Diagnosis]:
    """The estimated ratio at every row of the kernel, clipped at zero."""
    basis, theta, _ = _fit(kernel, ends, **keywords)
    return jnp.maximum(basis @ theta, 0), healthy()


_DIVERGENCE, _RATIOS = Method(_divergence, _KEYWORDS, cost=3), Method(_ratios, _KEYWORDS, cost=3)
