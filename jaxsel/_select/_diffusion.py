"""Soft clusters, from diffusion on the graph of nearest neighbours."""

import jax
import jax.numpy as jnp

from .._core.compilation import top_along_rows
from .._core.numerics import in_blocks, safe_divisor, unit_rows
from .._optim import leading_eigenpairs
from ..extend import Operator
from ._constants import (
    COMPONENTS,
    DIFFUSION_STEPS,
    HUB_DISCOUNT,
    NEIGHBORS,
    SHORTLIST,
    WHITENING_FLOOR,
    WHITENING_POWER,
)


def diffused(cosines: Operator, active: jax.Array) -> jax.Array:
    """A unit vector for each item, nearly the same for items that the graph binds together.

    The kernel's principal components are averaged over neighbours again and again, which leaves
    what varies between clusters and wipes out what varies within them.
    """
    neighbors, shares = _graph(cosines, active)
    width = min(COMPONENTS, len(active))
    basis, singular = leading_eigenpairs(cosines.matmul, active, width, 2, cosines.dtype)
    start = half_whitened(basis * singular, singular)

    def step(_: int, signals: jax.Array) -> jax.Array:
        """Over so many steps the signals must be centred, and kept from vanishing."""
        signals = averaged(signals, neighbors, shares)
        signals = active[:, None] * (signals - signals.sum(axis=0) / safe_divisor(active.sum()))
        return signals / safe_divisor(jnp.abs(signals).max())

    return unit_rows(jax.lax.fori_loop(0, DIFFUSION_STEPS, step, start))


def half_whitened(components: jax.Array, singular: jax.Array) -> jax.Array:
    """Principal components, with the strong ones turned down."""
    floored = safe_divisor(singular + WHITENING_FLOOR * singular[0])
    return components * singular / floored**WHITENING_POWER


def averaged(signals: jax.Array, neighbors: jax.Array, shares: jax.Array) -> jax.Array:
    """One step of diffusion. Rows with no shares become zero."""
    terms = (shares[:, j, None] * signals[neighbors[:, j]] for j in range(shares.shape[1]))
    return sum(terms, jnp.zeros_like(signals))


def _graph(cosines: Operator, active: jax.Array) -> tuple[jax.Array, jax.Array]:
    size = len(active)

    def nearest(items: jax.Array) -> tuple[jax.Array, jax.Array]:
        rows = jnp.where(active, cosines.shifted_matrix()[0][items], -3)
        return top_along_rows(rows, min(SHORTLIST + 1, size))

    near, shortlist = in_blocks(nearest, size, 16 * size)
    return links(near, shortlist, active[:, None] & active[shortlist])


def links(near: jax.Array, shortlist: jax.Array, real: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each item and its nearest neighbours, with shares that fall as 1 / rank and sum to one.

    They come from the `real` entries of its `shortlist`, whose similarities are `near`.
    """
    size = len(shortlist)
    # In high dimensions a few hubs are near everything, and would tie all clusters together.
    closest = real & (jnp.arange(near.shape[1]) > 0) & (jnp.arange(near.shape[1]) <= NEIGHBORS)
    hubness = jnp.sum(near, axis=1, where=closest) / safe_divisor(closest.sum(axis=1))
    scores = jnp.where(real, near - HUB_DISCOUNT * hubness[shortlist], -jnp.inf)
    scores = jnp.where(shortlist == jnp.arange(size)[:, None], jnp.inf, scores)
    order = top_along_rows(scores, min(NEIGHBORS + 1, scores.shape[1]))[1]
    neighbors = jnp.take_along_axis(shortlist, order, axis=1)
    ranks = jnp.arange(order.shape[1], dtype=near.dtype).clip(1)
    shares = jnp.take_along_axis(real, order, axis=1) / ranks
    return neighbors, shares / safe_divisor(shares.sum(axis=1, keepdims=True))
