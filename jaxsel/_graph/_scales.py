"""The pool's typical scale, by which near-copies and wild rows are told from the others.

A *wild* row is one far from all others, as a wrong unit or a sentinel value makes it.

Each row has a distance of its own, such as that to its 30th neighbour. The typical one is the 85th
percentile of those above zero. Wild rows cannot set it while they are under 15% of the pool, nor
can near-copies while they are under 85%, nor equal rows at all.
"""

import jax
import jax.numpy as jnp

from .._core.numerics import safe_divisor
from .._neighbors import Neighbors

CROWD = 0.01  # rows within this share of the typical distance are near-copies
FAR = 5  # rows are far from a group if they are this many times farther than is usual
_WILD = 10  # a row is wild if its nearest other is this many typical distances away
_QUANTILE = 0.85


def typical_square(squares: jax.Array, counted: jax.Array) -> jax.Array:
    """The 85th percentile of the `counted` squared distances above 0; or 0 if there are none."""
    counted &= squares > 0
    # Positive floats sort as their bits do, and far sooner.
    bits = jnp.where(counted, squares, 0).view(f"int{jnp.finfo(squares.dtype).bits}")
    above = ((1 - _QUANTILE) * counted.sum()).astype(int)
    return jnp.sort(bits, stable=False)[len(bits) - 1 - above].view(squares.dtype)


def at_least_typical(squares: jax.Array, counted: jax.Array, share: float = 1) -> jax.Array:
    """max(squares, share² × the typical square), with 1 in place of 0 so that it can divide."""
    return safe_divisor(jnp.maximum(squares, share**2 * typical_square(squares, counted)))


def is_wild(local: Neighbors, rows: jax.Array) -> jax.Array:
    """Which of the mask `rows` are wild, given each row's nearest neighbours, `local`."""
    nearest = local.distances[:, :2].max(axis=1)  # a row is the first on its own list
    return rows & (nearest > _WILD**2 * typical_square(local.farthest(), rows))
