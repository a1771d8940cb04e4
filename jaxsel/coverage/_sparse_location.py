"""Facility location on a sparse graph: the caller's, or one of nearest neighbours."""

from typing import Any

import jax
import jax.numpy as jnp

from .._calls import staged
from .._constraints import Constraints, as_mask
from .._core.compilation import stage
from .._core.inputs import Importance, Switch
from .._graph import (
    FINE,
    NARROWEST,
    ONE_RADIUS,
    PICKS_IN_REACH,
    SEQUENTIAL,
    WIDTH,
    Edges,
    Neighborhoods,
    SparseSimilarities,
    at_least_typical,
    cover,
    cover_given,
    merge_copies,
    neighborhoods,
    random_priority,
    with_gains,
)
from .._neighbors import Neighbors, TopRows, bind_points, nearest, points_of, top_rows
from ..extend import Operator, Picks, Pool

_WIDEST = 256  # of the graph of a kernel without distances


@staged(importance=Importance(), exact=Switch(), constraints=Constraints())
def on_given_graph(
    kernel: SparseSimilarities,
    pool: Pool,
    k: int,
    *,
    key: Any = None,
    importance: jax.Array | None,
    exact: bool,
) -> Picks:
    edges = kernel.edges.weighted(importance)
    return cover_given(edges, pool, key, k, SEQUENTIAL if exact else FINE)


@staged(bind_points, importance=Importance(), constraints=Constraints())
def on_nearest(
    kernel: Operator, pool: Pool, k: int, *, key: Any = None, importance: jax.Array | None
) -> Picks:
    """For a Gaussian or a cosine kernel, whose similarities fall with distance."""
    points, rate = points_of(kernel)
    merged = merge_copies(points, pool, importance, ONE_RADIUS, ONE_RADIUS)
    graph = neighborhoods(points, pool, merged, key)
    del merged
    picks = cover(_beyond_reach(graph, rate), pool, graph.priority, k, FINE)
    on_merit = graph.on_merit
    del graph
    # Gains come from each row's nearest picks, in reach or not, so they sum to the objective.
    served = nearest(points, points, WIDTH, *_active_and_chosen(pool, picks))
    edges = _whole(served, pool, importance, rate)
    return with_gains(edges, pool, picks, on_merit)


def _similarity(distances: jax.Array, rate: jax.Array | None) -> jax.Array:
    """From squared distances: a Gaussian kernel with that rate, or else the cosine of unit rows."""
    return 1 - distances / 2 if rate is None else jnp.exp(-rate * distances)


@stage()
def _beyond_reach(graph: Neighborhoods, rate: jax.Array | None) -> Edges:
    """Each row is taken to have a pick at the edge of its reach already."""
    candidates, distances = graph.serving
    nearer = jnp.maximum(at_least_typical(graph.reach, graph.weights > 0)[:, None] - distances, 0)
    # The difference of two similarities, which under a wide kernel would cancel.
    if rate is None:
        values = nearer / 2
    else:
        values = -_similarity(distances, rate) * jnp.expm1(-rate * nearer)
    return Edges(candidates, graph.weights[:, None] * values)


@stage()
def _active_and_chosen(pool: Pool, picks: jax.Array) -> tuple[jax.Array, jax.Array]:
    return pool.active, pool.labeled | as_mask(picks, len(pool.valid))


@stage()
def _whole(
    served: Neighbors, pool: Pool, importance: jax.Array | None, rate: jax.Array | None
) -> Edges:
    weights = pool.mass(served.distances.dtype) * (1 if importance is None else importance)
    values = weights[:, None] * jnp.maximum(_similarity(served.distances, rate), 0)
    return Edges(served.indices, values)


@staged(importance=Importance(), constraints=Constraints())
def on_most_similar(
    kernel: Operator, pool: Pool, k: int, *, key: Any = None, importance: jax.Array | None
) -> Picks:
    """For any kernel, all of which it reads once."""
    similar = top_rows(kernel, jnp.arange(kernel.size), pool.active, _WIDEST)
    above, whole = _above_least(similar, pool)
    picks = cover(above.weighted(importance), pool, random_priority(pool, key), k, FINE)
    return with_gains(whole.weighted(importance), pool, picks)


@stage()
def _above_least(similar: TopRows, pool: Pool) -> tuple[Edges, Edges]:
    """The similarities above the least in each row's reach, and the similarities themselves."""
    rows, values = similar.rows, jnp.where(pool.active[:, None], similar.scores, -jnp.inf)
    width = jnp.maximum(PICKS_IN_REACH * (pool.active.sum() / pool.k), NARROWEST)
    used = (jnp.arange(values.shape[1]) < width) & (values > -jnp.inf)
    floor = jnp.where(used, values, jnp.inf).min(axis=1, keepdims=True)
    return Edges(rows, jnp.where(used, values - floor, 0)), Edges(rows, values.clip(0))
