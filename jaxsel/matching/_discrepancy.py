"""The maximum mean discrepancy of two samples."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from .._calls import Method, compute_with
from .._core.inputs import Features
from .._core.status import Diagnosis, healthy
from ..extend import Operator, Pool
from ._samples import joint_kernel


def mmd_squared(
    first: Features, second: Features, *, bandwidth: float | jax.Array | None = None
) -> jax.Array:
    """The squared distance between two samples' mean embeddings (Gretton et al. 2006).

    For a Gaussian kernel K, that is mean K(x, x') + mean K(y, y') − 2 mean K(x, y), over all pairs
    of rows x, x' of the first sample and y, y' of the second. This is the biased estimate of the
    squared maximum mean discrepancy (MMD), which is never negative.

    Args:
        first: A sample, with one row per item.
        second: Another sample, with the same columns.
        bandwidth: The kernel's bandwidth. The default is that of `kernels.Gaussian(first)`.

    >>> print(f"{mmd_squared([[0]], [[1]], bandwidth=1):.3f}")    # 2 − 2 exp(−½)
    0.787
    """
    kernel, (size, other) = joint_kernel([first, second], bandwidth)
    return compute_with(_MMD_SQUARED, kernel, jnp.arange(size + other) < size)


def _mmd_squared(kernel: Operator, pool: Pool, first: jax.Array) -> tuple[jax.Array, Diagnosis]:
    """wᵀ K w, where w is 1 / n₁ on the n₁ rows of the mask `first`, and −1 / n₂ on the others."""
    signed = jnp.where(first, 1 / first.sum(), -1 / (~first).sum()).astype(kernel.dtype)
    return jnp.maximum(signed @ kernel.matmul(signed[:, None])[:, 0], 0), healthy()


_MMD_SQUARED = Method(_mmd_squared, {})
