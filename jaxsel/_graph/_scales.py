"""The pool's typical scale, by which near-copies and wild rows are told from the others.

Each row measures by a distance of its own, to some neighbour. The typical one is the 85th
percentile of those above zero. Wild rows cannot set it while they are under 15% of the pool, nor
can near-copies while they are under 85%, nor equal rows at all.
"""

import jax
import jax.numpy as jnp

from .._core.numerics import safe_divisor
from .._neighbors import Neighbors

CROWD = 0.01  # of the typical distance, under which rows are near-copies
_WILD = 10  # times the typical distance, beyond which a row has no neighbour
_REMOTE = 5  # times the typical distance and a cluster's own, beyond which that is far off
_FEWEST_IN_A_CLUSTER = 5
_QUANTILE = 0.85


def typical_square(squares: jax.Array, counted: jax.Array) -> jax.Array:
    """The typical one of the `counted` squared distances, or 0 if none is above 0."""
    counted &= squares > 0
    # Positive floats sort as their bits do, and far sooner.
    bits = jnp.where(counted, squares, 0).view(f"int{jnp.finfo(squares.dtype).bits}")
    above = ((1 - _QUANTILE) * counted.sum()).astype(int)
    return jnp.sort(bits, stable=False)[len(bits) - 1 - above].view(squares.dtype)


def at_least_typical(squares: jax.Array, counted: jax.Array, share: float = 1) -> jax.Array:
    """Squared distances, raised to that of `share` times the typical distance. None is then 0."""
    return safe_divisor(jnp.maximum(squares, share**2 * typical_square(squares, counted)))


def is_wild(local: Neighbors, rows: jax.Array) -> jax.Array:
    """Which of a mask of rows are far from all others, as a wrong unit or a sentinel makes them."""
    nearest = local.distances[:, :2].max(axis=1)  # a row is the first on its own list
    return rows & (nearest > _WILD**2 * typical_square(local.farthest(), rows))


def is_remote(local: Neighbors, rows: jax.Array) -> jax.Array:
    """Which of a mask of rows are in a cluster of 5 to 29 that is far from all other rows."""
    within = local.distances[:, :_FEWEST_IN_A_CLUSTER].max(axis=1)
    scales = jnp.maximum(within, typical_square(local.farthest(), rows))
    return rows & (local.farthest() > _REMOTE**2 * scales)
