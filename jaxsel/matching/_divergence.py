"""The α-relative density ratio and Pearson divergence of two samples.

The source is Yamada et al. 2011 (https://arxiv.org/abs/1106.4729). For samples from the densities p
and q, the ratio is r_α = p / (α p + (1 − α) q). It is modelled as θᵀφ(x), where φ(x) holds a
Gaussian kernel's values between x and each row of the first sample. With means over the samples,

    A = α mean_p φφᵀ + (1 − α) mean_q φφᵀ,    h = mean_p φ,

least squares with the ridge λ gives θ = (A + λI)⁻¹ h. The divergence is then estimated as
hᵀθ − ½ θᵀAθ − ½, which equals ½ (hᵀθ + λ ‖θ‖² − 1).
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from .._calls import Method, compute_with
from .._core.compilation import reserve
from .._core.inputs import Features
from .._core.status import Diagnosis, healthy
from ..extend import Operator, Pool, Real
from ._samples import joint_kernel

_ALPHA, _RIDGE = 0.5, 1e-3
_KEYWORDS = {"alpha": Real(_ALPHA, at_least=0, below=1), "ridge": Real(_RIDGE, above=0)}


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
    return _estimate(_DIVERGENCE, [first, second], alpha, ridge, bandwidth)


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
    return _estimate(_RATIOS, samples, alpha, ridge, bandwidth)


def _estimate(
    method: Method,
    samples: list[Any],
    alpha: Any,
    ridge: Any,
    bandwidth: Any,
) -> jax.Array:
    """Run `method` on one kernel over all the samples, given the row numbers of the first two."""
    kernel, sizes = joint_kernel(samples, bandwidth)
    return compute_with(
        method,
        kernel,
        jnp.arange(sizes[0]),
        jnp.arange(sizes[0], sizes[0] + sizes[1]),
        alpha=alpha,
        ridge=ridge,
    )


def _fit(
    kernel: Operator, first: jax.Array, second: jax.Array, *, alpha: jax.Array, ridge: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """φ at every row, shape (rows, len(first)); θ = (A + λI)⁻¹ h; and hᵀθ.

    `first` and `second` are the row numbers of the two samples in the kernel.
    """
    shape = (kernel.size + len(first), len(first))
    reserve(4, shape, kernel.dtype, "The density ratio", "Subsample the first sample.")
    basis = kernel.columns(first)
    # A + λI = RᵀR by a QR decomposition of these stacked rows. Forming A would square their
    # condition number.
    stacked = [
        jnp.sqrt(alpha / len(first)) * basis[first],
        jnp.sqrt((1 - alpha) / len(second)) * basis[second],
        jnp.sqrt(ridge) * jnp.eye(len(first), dtype=kernel.dtype),
    ]
    root = jnp.linalg.qr(jnp.vstack(stacked), mode="r")
    half = solve_triangular(root, basis[first].mean(axis=0), trans="T")
    return basis, solve_triangular(root, half), half @ half


def _divergence(
    kernel: Operator, pool: Pool, *samples: jax.Array, alpha: jax.Array, ridge: jax.Array
) -> tuple[jax.Array, Diagnosis]:
    _, theta, energy = _fit(kernel, *samples, alpha=alpha, ridge=ridge)
    return (energy + ridge * theta @ theta - 1) / 2, healthy()


def _ratios(
    kernel: Operator, pool: Pool, *samples: jax.Array, alpha: jax.Array, ridge: jax.Array
) -> tuple[jax.Array, Diagnosis]:
    """The estimated ratio, clipped at zero, at the kernel's rows that follow the two samples."""
    basis, theta, _ = _fit(kernel, *samples, alpha=alpha, ridge=ridge)
    return jnp.maximum(basis[sum(map(len, samples)) :] @ theta, 0), healthy()


_DIVERGENCE, _RATIOS = Method(_divergence, _KEYWORDS), Method(_ratios, _KEYWORDS)
