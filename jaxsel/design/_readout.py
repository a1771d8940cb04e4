"""Rounding a design's solution, which gives each item a weight and a direction, to k items.

An item's direction says which items it helps to reconstruct. The papers take the k largest weights.
But near-copies share their weight while outliers keep theirs, so that is often no better than
chance. By default we instead choose a set S that greedily maximises

    Σ_i max_{j ∈ S} exp(cos(direction i, direction j) − 1),

where S starts from the labelled items. Every item then has a pick of similar direction.
"""

import jax
import jax.numpy as jnp

from .._core.compilation import reserve
from .._core.numerics import unit_rows
from .._core.operators import Stored
from .._optim import Coverage, top_k
from ..extend import Pool, greedy


def read_out(
    weights: jax.Array,
    marginal_gains: jax.Array,
    directions: jax.Array,
    pool: Pool,
    slots: int,
    refine: bool,
) -> jax.Array:
    """The picks: the top k by weight or, with `refine`, k items that cover the directions.

    `weights` and `marginal_gains` have shape (n,), and `directions` has a row for each item. Items
    without weight rank below the others, by their `marginal_gains`: how much the objective would
    gain from giving them some. With `refine`, that ranking only breaks ties.
    """
    ranking = jnp.where(weights > 0, weights, marginal_gains - marginal_gains.max())
    if not refine:
        return top_k(ranking, pool.candidates, pool.k, slots)
    size = len(weights)
    way_out = "Pass exact=False for the low-rank path, or refine=False."
    reserve(2, (size, size), weights.dtype, "Rounding by coverage", way_out)
    directions = unit_rows(directions)
    nonzero_rows = directions.any(axis=1)
    similarity = jnp.where(
        nonzero_rows & nonzero_rows[:, None], jnp.exp(directions @ directions.T - 1), 0
    )
    coverage = Coverage(nonzero_rows * pool.mass(weights.dtype), ranking)
    return greedy(coverage, Stored(similarity), pool, slots).indices


def shortened(wide: jax.Array) -> jax.Array:
    """A square matrix whose rows have the inner products of the rows of `wide`."""
    return jnp.linalg.qr(wide.T, mode="r").T
