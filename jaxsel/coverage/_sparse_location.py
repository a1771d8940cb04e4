"""Facility location on a sparse graph: the caller's, or one of nearest neighbours.

The objective is Σ_i w_i max_{j ∈ S} L_ij, for the similarities L and the rows' weights w. On a
graph, each row has `Edges` to only a few candidates, and `cover` chooses S greedily on those, with
many picks a round. There are three sources of edges:

- `on_given_graph` uses the caller's `kernels.Graph` as it is.
- `on_nearest` searches for each row's nearest candidates, if similarities fall with distance.
- `on_most_similar` reads the whole of any other kernel, and keeps each row's most similar rows.

The last two list so many candidates for a row that about three of them will be picked. The end of
that list is the row's *reach*. A candidate outside the list would still give the row almost the
similarity at its reach, so an edge is worth only what it gives above that. Once S is chosen, the
gains that are reported are computed from the similarities themselves.
"""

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
from .._neighbors import (
    Neighbors,
    TopRows,
    bind_points,
    compiles_ahead,
    nearest_neighbors,
    points_of,
    top_rows,
)
from ..extend import Operator, Picks, Pool

_WIDEST = 256  # the most edges of a row in `on_most_similar`


@staged(importance=Importance(), exact=Switch(), constraints=Constraints())
def on_given_graph(
    kernel: SparseSimilarities,
    pool: Pool,
    slots: int,
    *,
    key: Any = None,
    importance: jax.Array | None,
    exact: bool,
) -> Picks:
    """Greedy picks on a `kernels.Graph`. With `exact`, they are those made one at a time."""
    edges = kernel.edges.weighted(importance)
    return cover_given(edges, pool, key, slots, SEQUENTIAL if exact else FINE)


@staged(bind_points, importance=Importance(), constraints=Constraints())
@compiles_ahead
def on_nearest(
    kernel: Operator, pool: Pool, slots: int, *, key: Any = None, importance: jax.Array | None
) -> Picks:
    """Greedy picks on a graph of neighbours, for a Gaussian or a cosine kernel.

    Near-copies are first merged into one row, which carries their weight.
    """
    points, rate = points_of(kernel)
    merged = merge_copies(points, pool, importance, ONE_RADIUS, ONE_RADIUS)
    graph = neighborhoods(points, pool, merged, key)
    del merged
    picks = cover(_beyond_reach(graph, rate), pool, graph.priority, slots, FINE)
    on_merit = graph.on_merit
    del graph
    # Gains come from each row's nearest picks, in reach or not, so they sum to the objective.
    served = nearest_neighbors(points, points, WIDTH, *_active_and_chosen(pool, picks))
    edges = _whole(served, pool, importance, rate)
    return with_gains(edges, pool, picks, on_merit)


def _similarity(distances: jax.Array, rate: jax.Array | None) -> jax.Array:
    """Similarities from squared distances d: exp(−rate d), or with no rate the cosine 1 − d / 2."""
    return 1 - distances / 2 if rate is None else jnp.exp(-rate * distances)


@stage()
def _beyond_reach(graph: Neighborhoods, rate: jax.Array | None) -> Edges:
    """Each row's edges, worth its weight × (the similarity − the similarity at its reach), or 0.

    A reach that is shorter than a typical row's is first raised to that.
    """
    candidates, distances = graph.serving
    nearer = jnp.maximum(at_least_typical(graph.reach, graph.weights > 0)[:, None] - distances, 0)
    # The difference is computed from the distances. Under a wide kernel, subtracting the two
    # similarities would cancel.
    if rate is None:
        values = nearer / 2
    else:
        values = -_similarity(distances, rate) * jnp.expm1(-rate * nearer)
    return Edges(candidates, graph.weights[:, None] * values)


@stage()
def _active_and_chosen(pool: Pool, picks: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Masks of the rows that are labelled or candidates, and of those labelled or picked."""
    return pool.active, pool.labeled | as_mask(picks, len(pool.valid))


@stage()
def _whole(
    served: Neighbors, pool: Pool, importance: jax.Array | None, rate: jax.Array | None
) -> Edges:
    """Edges from each row to its nearest chosen rows, worth its weight × the whole similarity."""
    weights = pool.mass(served.distances.dtype) * (1 if importance is None else importance)
    values = weights[:, None] * jnp.maximum(_similarity(served.distances, rate), 0)
    return Edges(served.indices, values)


@staged(importance=Importance(), constraints=Constraints())
def on_most_similar(
    kernel: Operator, pool: Pool, slots: int, *, key: Any = None, importance: jax.Array | None
) -> Picks:
    """Greedy picks on each row's 256 most similar rows, for any kernel. It takes time n²."""
    similar = top_rows(kernel, jnp.arange(kernel.size), pool.active, _WIDEST)
    above, whole = _above_least(similar, pool)
    picks = cover(above.weighted(importance), pool, random_priority(pool, key), slots, FINE)
    return with_gains(whole.weighted(importance), pool, picks)


@stage()
def _above_least(similar: TopRows, pool: Pool) -> tuple[Edges, Edges]:
    """Two sets of edges from each row to its most similar rows.

    The first keeps the max(3 n / k, 16) most similar, each worth its similarity less the least of
    those. The second keeps them all, each worth its similarity, or 0 if that is negative.
    """
    rows, values = similar.rows, jnp.where(pool.active[:, None], similar.scores, -jnp.inf)
    width = jnp.maximum(PICKS_IN_REACH * (pool.active.sum() / pool.k), NARROWEST)
    used = (jnp.arange(values.shape[1]) < width) & (values > -jnp.inf)
    floor = jnp.where(used, values, jnp.inf).min(axis=1, keepdims=True)
    return Edges(rows, jnp.where(used, values - floor, 0)), Edges(rows, values.clip(0))
