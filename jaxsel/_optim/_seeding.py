"""k-means++ seeding, in a kernel's feature space."""

from functools import partial

import jax
import jax.numpy as jnp

from .._core.inputs import Pool
from .._core.numerics import draw_index
from .._core.operators import Operator
from ._greedy import absorb, ties


def add_center(kernel: Operator, nearest: jax.Array, item: jax.Array) -> jax.Array:
    """Each row's squared distance from its nearest centre, once `item` is one too."""
    return jnp.minimum(nearest, kernel.distances(item[None])[:, 0])


def distances_to(kernel: Operator, items: jax.Array) -> jax.Array:
    """Each row's squared distance from the nearest of a mask of items; infinite if it is empty."""
    return absorb(partial(add_center, kernel), jnp.full(kernel.size, jnp.inf, kernel.dtype), items)


def seed_centers(
    kernel: Operator,
    pool: Pool,
    to_labeled: jax.Array,
    weights: jax.Array,
    opening: jax.Array,
    quantiles: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Draw `pool.k` candidates as centres. Returns them, and their squared distances when drawn.

    A candidate is drawn with probability ∝ its weight × its squared distance from the nearest
    labelled row or earlier pick. Once that is 0 for all candidates, they are equally likely.

    Args:
        kernel: The kernel, in whose feature space the distances are taken.
        pool: The candidates, and k.
        to_labeled: Each row's squared distance from the nearest labelled row, or infinity.
        weights: Each row's weight, shape (n,).
        opening: Each row's odds for the first pick, if nothing is labelled, shape (n,).
        quantiles: Uniform numbers, shape (slots, trials), where slots is the length of the results.
            Each pick is the best of that many draws: the one that leaves the least inertia, which
            is Σ weight × squared distance from the nearest centre.
    """
    State = tuple[jax.Array, jax.Array, jax.Array, jax.Array]

    def step(slot: jax.Array, state: State) -> State:
        nearest, left, picks, distances = state
        odds = left * jnp.where(jnp.isinf(nearest), opening, weights * nearest)
        odds = jnp.where(odds.any(), odds, left)
        drawn = jax.vmap(draw_index, (None, 0))(odds, quantiles[slot]).astype(jnp.int32)
        outcomes = jnp.minimum(nearest[:, None], kernel.distances(drawn))
        best = jnp.argmax(ties(-weights @ outcomes))
        pick = drawn[best]
        picks, distances = picks.at[slot].set(pick), distances.at[slot].set(nearest[pick])
        return outcomes[:, best], left.at[pick].set(False), picks, distances

    empty = (
        jnp.full(len(quantiles), kernel.size, jnp.int32),
        jnp.zeros(len(quantiles), kernel.dtype),
    )
    return jax.lax.fori_loop(0, pool.k, step, (to_labeled, pool.candidates, *empty))[2:]
