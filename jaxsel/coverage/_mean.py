"""Distances from the pool's mean, in time linear in n for any kernel."""

import jax
import jax.numpy as jnp

from .._core.numerics import safe_divisor
from .._core.operators import SparseProducts
from ..extend import Operator, Pool

# For a kernel with no features to average, the exact mean takes time n². So with more valid rows
# than `_MOST_AVERAGED`, it is the mean of about `_SAMPLE` of them.
_MOST_AVERAGED = 4096
_SAMPLE = 512
_BLOCK = 64  # columns of the kernel at once


def from_mean(kernel: Operator, pool: Pool) -> jax.Array:
    """Each row's squared distance from the pool's mean, shape (n,). It is 0 for padding."""
    mass = pool.mass(kernel.dtype)
    linear = isinstance(kernel, SparseProducts) or kernel.factor() is not None
    if linear or kernel.size <= _MOST_AVERAGED:
        squares = kernel.distances_to_means((mass / safe_divisor(mass.sum()))[:, None])[:, 0]
    else:
        squares = _from_sample_mean(kernel, mass)
    return jnp.where(pool.valid, squares, 0)


def _from_sample_mean(kernel: Operator, mass: jax.Array) -> jax.Array:
    """Each row's squared distance from the mean of a sample of the rows, weighted by `mass`.

    With a_i the mean squared distance from row i to the sample, that is a_i less half of the
    sample's own mean of a. The sample is evenly spaced among the rows with mass, so padding does
    not change it.
    """
    count, ranks = jnp.sum(mass > 0), jnp.cumsum(mass > 0) - 1
    stride = jnp.where(count > _MOST_AVERAGED, count // _SAMPLE, 1)
    mass = jnp.where(ranks % stride == 0, mass, 0)
    shares, sampled = mass / safe_divisor(mass.sum()), jnp.sum(mass > 0)
    sample = jnp.flatnonzero(mass, size=_MOST_AVERAGED)

    def add(block: jax.Array, average: jax.Array) -> jax.Array:
        places = block * _BLOCK + jnp.arange(_BLOCK)
        rows = sample[places]
        return average + kernel.distances(rows) @ jnp.where(places < sampled, shares[rows], 0)

    average = jax.lax.fori_loop(0, -(-sampled // _BLOCK), add, jnp.zeros_like(mass))
    return jnp.maximum(average - shares @ average / 2, 0)
