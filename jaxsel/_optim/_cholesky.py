"""A pivoted Cholesky factorisation of a kernel L, one pivot at a time.

Read L as a covariance, and a pivot as an item that is observed. Then L = FᵀF + R, where F has a row
for each pivot so far, and R is the covariance given those items. To add the pivot p:

1. Compute column p of R, from column p of L and from F.
2. Divide it by √R_pp, and append it to F as a row.
3. Subtract that row's squares from the diagonal of R, which is all that is kept of R.

An item is *exhausted* once its variance R_ii is no more than its rounding error. The variance is
then set to exactly 0.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import entry
from .._core.numerics import safe_divisor
from .._core.operators import Operator, refuse_distances

# The share of a pivot's rounding error that is passed on to the items that it explains. `noise` is
# a generous bound, and compounding all of it would exhaust items that still have real variance.
_INHERITED_NOISE = 1 / 8


class Cholesky(NamedTuple):
    """L = factorᵀ factor + R, where R is the posterior covariance given the pivots so far."""

    factor: jax.Array  # F, shape (most pivots, n): a row for each pivot, then rows of zeros
    variances: jax.Array  # the diagonal of R, with zero for what is only rounding
    noise: jax.Array  # each item's variance up to which it is exhausted, shape (n,)
    rank: jax.Array  # how many rows of F are in use


def start_cholesky(kernel: Operator, pivots: int) -> Cholesky:
    """The factorisation before any pivot, with room for `pivots` of them."""
    refuse_distances(kernel)
    diagonal = jnp.maximum(kernel.diagonal(), 0)
    factor = jnp.zeros((min(pivots, kernel.rank_bound), kernel.size), kernel.dtype)
    return Cholesky(factor, diagonal, 32 * jnp.finfo(kernel.dtype).eps * diagonal, jnp.int32(0))


def add_pivot(kernel: Operator, state: Cholesky, pivot: jax.Array) -> Cholesky:
    """The factorisation with the item `pivot` observed. An exhausted item changes nothing."""
    factor, variances, noise, rank = state
    deviation = jnp.sqrt(entry(variances, pivot))
    explained = factor[:, pivot[None]][:, 0] @ factor
    row = (kernel.column(pivot) - explained) / safe_divisor(deviation)
    # By the Cauchy-Schwarz inequality, entry i of the row is at most √R_ii in size. Clipping to
    # that keeps a small pivot from magnifying rounding errors.
    bound = jnp.where(deviation > 0, jnp.sqrt(variances + noise), 0)
    row = jnp.clip(row, -bound, bound).at[pivot].set(deviation)
    # The pivot's own rounding passes on to every item that it explains.
    noise += _INHERITED_NOISE * row**2 * entry(noise, pivot) / safe_divisor(deviation**2)
    factor, variances, rank = factor.at[rank].set(row), variances - row**2, rank + (deviation > 0)
    exhausted = (variances <= noise) | (rank == kernel.rank_bound)
    return Cholesky(factor, jnp.where(exhausted, 0, variances), noise, rank)
