"""The maximum mean discrepancy of two samples."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from .._calls import Method, compute_with
from .._core.inputs import Features
from .._core.status import Diagnosis, healthy
from ..extend import Operator, Pool
from ._samples import joint_kernel, naming_their_gaps, rows_of_each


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
    with naming_their_gaps([first, second]):
        kernel = joint_kernel([first, second], bandwidth)
        return compute_with(_MMD_SQUARED, kernel, kernel.ends)


def _mmd_squared(kernel: Operator, pool: Pool, ends: jax.Array) -> tuple[jax.Array, Diagnosis]:
    """wᵀ K w, where w is 1 / n₁ on the first sample's n₁ rows, and −1 / n₂ on the second's n₂."""
    first, second = rows_of_each(ends, kernel.size)
    signed = (first / first.sum() - second / second.sum()).astype(kernel.dtype)
    return jnp.maximum(signed @ kernel.matmul(signed[:, None])[:, 0], 0), healthy()


_MMD_SQUARED = Method(_mmd_squared, {}, cost=2)
