"""`select` on a sparse graph, for large pools and large k.

The objective is that of _select.py. A row's reach is its distance from the last of its listed
candidates, which are three picks' worth, and only those have an edge to it. A pick that is farther
counts as one at the edge of the reach, in the least alike cluster there.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from .._calls import staged
from .._constraints import Constraints
from .._core.compilation import stage
from .._core.inputs import Importance, Switch
from .._core.numerics import in_blocks, safe_divisor
from .._graph import (
    CROWD,
    ROUGH,
    SEQUENTIAL,
    Edges,
    Merged,
    Neighborhoods,
    SparseSimilarities,
    at_least_typical,
    cover,
    cover_given,
    is_wild,
    merge_copies,
    neighborhoods,
    replacements,
    swap,
    with_gains,
)
from .._neighbors import bind_points, by_products, points_of, side_by_side, when
from ..extend import Operator, Picks, Pool
from . import _constants as C
from ._balance import balance
from ._diffusion import Landmarks, landmarks_of, principal_components, soft_clusters

_LEAST_WORTH = 1e-6  # of an edge, since 0 means that there is none


@staged(bind_points, importance=Importance(), constraints=Constraints())
def select_on_graph(
    kernel: Operator, pool: Pool, k: int, *, key: Any = None, importance: jax.Array | None
) -> Picks:
    """Greedy coverage, and then swaps and balancing if the picks are few."""
    points, rate = points_of(kernel)
    merged = merge_copies(points, pool, importance)
    graph, found = side_by_side(partial(neighborhoods, key=key), _clusters, points, pool, merged)
    clusters, landmarks = found
    edges, weights = _agreement(graph, clusters, rate, merged, pool, importance)
    del merged, found, clusters
    greedy = cover(edges, pool, graph.priority, k, ROUGH)

    def improved() -> jax.Array:
        picks = swap(edges, pool, greedy, C.SWAP_ROUNDS)
        components = principal_components(_distances, points, landmarks)
        return balance(picks, replacements(edges, pool, picks), components, weights)

    picks = when(graph.shortlisted, improved, lambda: greedy)
    return with_gains(edges, pool, picks, graph.on_merit)


@staged(importance=Importance(), exact=Switch(), constraints=Constraints())
def select_on_given_graph(
    kernel: SparseSimilarities,
    pool: Pool,
    k: int,
    *,
    key: Any = None,
    importance: jax.Array | None,
    exact: bool,
) -> Picks:
    """Greedy coverage of the caller's graph, with each row's similarities on one scale."""
    edges = _rescaled(kernel.edges).weighted(importance)
    return cover_given(edges, pool, key, k, SEQUENTIAL if exact else ROUGH)


@stage()
def _rescaled(edges: Edges) -> Edges:
    """From nearly 0 at a row's farthest neighbour to 1 at its nearest."""
    high = edges.best(edges.values)[:, None]
    low = -edges.best(-jnp.where(edges.values > 0, edges.values, high))[:, None]
    worth = jnp.where(high > low, (edges.values - low) / safe_divisor(high - low), 1)
    return edges._replace(values=jnp.where(edges.values > 0, worth + _LEAST_WORTH, 0))


def _clusters(points: jax.Array, pool: Pool, merged: Merged) -> tuple[jax.Array, Landmarks]:
    landmarks = landmarks_of(_distances, points, merged.local, merged.left)
    components = principal_components(_distances, points, landmarks)
    return soft_clusters(components, landmarks, pool, merged.local, merged.left), landmarks


def _distances(points: jax.Array, rows: jax.Array, others: jax.Array) -> jax.Array:
    return by_products(points[rows], points[others]).clip(0)


@stage()
def _agreement(
    graph: Neighborhoods,
    clusters: jax.Array,
    rate: jax.Array | None,
    merged: Merged,
    pool: Pool,
    importance: jax.Array | None,
) -> tuple[Edges, jax.Array]:
    """What each candidate is worth to a row, beyond the least in its reach; and the weights."""
    # A row with copies is far from no other, so those keep their weight.
    own = pool.mass(clusters.dtype) * (1 if importance is None else importance)
    weights = graph.weights - (1 - C.WILD_WEIGHT) * own * is_wild(merged.local, merged.left)
    candidates, distances = graph.serving
    reach = at_least_typical(graph.reach, graph.weights > 0, CROWD)[:, None]
    inside = distances <= reach

    def cosines(rows: jax.Array) -> jax.Array:
        others = clusters.at[candidates[rows]].get(mode="clip", wrap_negative_indices=False)
        # XLA fuses a product with ones into the gather, but not a sum.
        return (others * clusters[rows, None]) @ jnp.ones(clusters.shape[1], clusters.dtype)

    alike = in_blocks(cosines, len(candidates), 16 * candidates.shape[1] * clusters.shape[1])
    alike -= jnp.where(inside, alike, 1).min(axis=1, keepdims=True)
    # The squared distance in the kernel's feature space, over that at the edge of the reach.
    lost = distances / reach
    if rate is not None:
        steepness = jnp.maximum(rate * reach, jnp.finfo(reach.dtype).eps)
        lost = jnp.expm1(-steepness * lost) / jnp.expm1(-steepness)
    worth = 1 - lost + C.CLUSTER_WORTH * alike + _LEAST_WORTH
    return Edges(candidates, jnp.where(inside, weights[:, None] * worth, 0)), weights
