"""Soft clusters, from diffusion on the graph of nearest neighbours."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import stage, top_along_rows
from .._core.inputs import Pool
from .._core.numerics import in_blocks, safe_divisor, unit_rows
from .._core.operators import Stored, standardized
from .._graph import Merged
from .._neighbors import Neighbors, by_products, repeat, spread
from .._optim import eigenpairs, leading_eigenpairs
from ..extend import Operator
from ._constants import (
    COMPONENTS,
    DIFFUSION_STEPS,
    HUB_DISCOUNT,
    LANDMARKS,
    NEIGHBORS,
    ROWS_PER_STEP,
    SHORTLIST,
    STEPS_ON_GRAPH,
    WHITENING_FLOOR,
    WHITENING_POWER,
)

_NULL = 1e-3  # a singular value below this share of the largest may be rounding


def diffused(cosines: Operator, active: jax.Array) -> jax.Array:
    """A unit vector for each item, nearly the same for items that the graph binds together.

    The kernel's principal components are averaged over neighbours again and again, which leaves
    what varies between clusters and wipes out what varies within them.
    """
    neighbors, shares = _graph(cosines, active)
    width = min(COMPONENTS, len(active))
    basis, singular = leading_eigenpairs(cosines.matmul, active, width, 2, cosines.dtype)
    start = _half_whitened(basis * singular, singular)

    def step(_: int, signals: jax.Array) -> jax.Array:
        """Over so many steps the signals must be centred, and kept from vanishing."""
        signals = _averaged(signals, neighbors, shares)
        signals = active[:, None] * (signals - signals.sum(axis=0) / safe_divisor(active.sum()))
        return signals / safe_divisor(jnp.abs(signals).max())

    return unit_rows(jax.lax.fori_loop(0, DIFFUSION_STEPS, step, start))


class _Diffusion(NamedTuple):
    signals: jax.Array
    steps: jax.Array


def diffused_on_graph(points: jax.Array, pool: Pool, merged: Merged) -> jax.Array:
    """`diffused`, along known neighbours, for as far as a pick serves."""
    steps, *landmarks = _landmarks(points, pool, merged.left)
    start = _Diffusion(_components(points, *landmarks), steps)
    links = _links_of(merged.local, merged.left)
    return _directions(repeat(_diffuse, lambda x: x.steps, start, *links, title=None).signals)


@stage(work="light")
def _landmarks(points: jax.Array, pool: Pool, left: jax.Array) -> tuple[jax.Array, ...]:
    """How many steps the rows that are `left` take; then a Gaussian's principal directions.

    It has the default bandwidth. With a narrow one, most rows would see no landmark.
    """
    steps = left.sum() // (ROWS_PER_STEP * (pool.k + pool.labeled.sum()))
    rows, used = spread(left, LANDMARKS, min(LANDMARKS, len(left)))
    landmarks, shares = points[rows], used.astype(points.dtype) / safe_divisor(used.sum())
    rate = 0.5 / safe_divisor(shares @ jnp.sum((landmarks - shares @ landmarks) ** 2, axis=1))
    gram = _gaussian(landmarks, landmarks, rate)
    vectors, singular = eigenpairs(standardized(Stored(gram), shares)[0])
    vectors, singular = vectors[:, :COMPONENTS], singular[:COMPONENTS]
    directions = jnp.where(singular > _NULL * singular[0], vectors / safe_divisor(singular), 0)
    steps = steps.clip(*STEPS_ON_GRAPH).astype(int)
    return steps, landmarks, rate, shares @ gram, directions, singular


def _gaussian(block: jax.Array, landmarks: jax.Array, rate: jax.Array) -> jax.Array:
    return jnp.exp(-rate * by_products(block, landmarks).clip(0))


@stage(work="heavy")
def _components(
    points: jax.Array,
    landmarks: jax.Array,
    rate: jax.Array,
    mean: jax.Array,
    directions: jax.Array,
    singular: jax.Array,
) -> jax.Array:
    def signals(block: jax.Array) -> jax.Array:
        coordinates = (_gaussian(points[block], landmarks, rate) - mean) @ directions
        return _half_whitened(unit_rows(coordinates), singular)

    return in_blocks(signals, len(points), 8 * len(landmarks))


@stage()
def _links_of(local: Neighbors, left: jax.Array) -> tuple[jax.Array, jax.Array]:
    return _links(-local.distances, local.indices, left[:, None] & jnp.isfinite(local.distances))


@stage(donates=True)
def _diffuse(state: _Diffusion, neighbors: jax.Array, shares: jax.Array) -> _Diffusion:
    return _Diffusion(_averaged(state.signals, neighbors, shares), state.steps - 1)


@stage(donates=True)
def _directions(signals: jax.Array) -> jax.Array:
    return unit_rows(signals)


def _half_whitened(components: jax.Array, singular: jax.Array) -> jax.Array:
    """Principal components, with the strong ones turned down."""
    floored = safe_divisor(singular + WHITENING_FLOOR * singular[0])
    return components * singular / floored**WHITENING_POWER


def _averaged(signals: jax.Array, neighbors: jax.Array, shares: jax.Array) -> jax.Array:
    """One step of diffusion. Rows with no shares become zero."""
    terms = (shares[:, j, None] * signals[neighbors[:, j]] for j in range(shares.shape[1]))
    return sum(terms, jnp.zeros_like(signals))


def _graph(cosines: Operator, active: jax.Array) -> tuple[jax.Array, jax.Array]:
    size = len(active)

    def nearest(items: jax.Array) -> tuple[jax.Array, jax.Array]:
        rows = jnp.where(active, cosines.shifted_matrix()[0][items], -3)
        return top_along_rows(rows, min(SHORTLIST + 1, size))

    near, shortlist = in_blocks(nearest, size, 16 * size)
    return _links(near, shortlist, active[:, None] & active[shortlist])


def _links(near: jax.Array, shortlist: jax.Array, real: jax.Array) -> tuple[jax.Array, jax.Array]:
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
