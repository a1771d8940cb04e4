"""Lloyd's method for k-means, and its form for many centres, in time and memory linear in n.

The *inertia* is Σ_i weight_i × the squared distance from row i to its nearest centre. Each round of
Lloyd's method moves every centre to the weighted mean of its rows, and assigns the rows again.
Labelled rows are centres that never move. `lloyd` and `conclude` serve both forms of `kmeans`.

The form for many centres, `kmeans_in_cells`, has no n × k table of distances:

1. Merge rows that are near-copies, and link each row to its nearest candidates.
2. Seed the centres by greedy facility location on that graph, where a link is worth the inertia
   that a centre on the candidate would save.
3. Run Lloyd's rounds. Each row finds its centre by an approximate search, which looks only in
   nearby cells of a partition of the space.
4. Pick each cluster's row that is nearest its centre.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._calls import staged
from .._core.compilation import stage
from .._core.inputs import Count, Importance
from .._core.records import slot_per_row
from .._core.status import check_solver
from .._graph import (
    ONE_RADIUS,
    ROUGH,
    WIDTH,
    Edges,
    Neighborhoods,
    at_least_typical,
    cover,
    merge_copies,
    neighborhoods,
)
from .._neighbors import bind_features, move_centers, nearest_neighbors, points_of, repeat
from ..extend import Operator, Picks, Pool, Real, record

TOL, MAX_STEPS = 1e-4, 300
KEYWORDS: dict[str, Any] = {
    "importance": Importance(),
    "tol": Real(TOL, at_least=0),
    "max_steps": Count(MAX_STEPS),
}


@record
class KmeansInfo:
    """The clustering behind `kmeans`.

    Attributes:
        clusters: For each item, the position in `indices` of its cluster's pick, shape (n,). It is
            k for padding, and for an item whose nearest centre is a labelled item.
        objective: The inertia, Σ_i importance_i ‖x_i − its centre‖².
        steps: The rounds of Lloyd's algorithm.
    """

    clusters: jax.Array = slot_per_row()
    objective: jax.Array
    steps: jax.Array


class Clustering(NamedTuple):
    """The state between Lloyd's rounds.

    Attributes:
        centers: The centres as weights on the rows, shape (n, k); or in the form for many centres,
            as points, shape (k, d).
        clusters: The number of each row's centre, or k if it has none that moves, shape (n,).
        distances: Squared distances from each row to every centre, shape (n, k); or in the form for
            many centres, to its own, shape (n,).
        inertia: The inertia of this assignment.
        progress: How far the last round lowered the inertia.
        steps: The rounds so far.
    """

    centers: jax.Array
    clusters: jax.Array
    distances: jax.Array
    inertia: jax.Array
    progress: jax.Array
    steps: jax.Array


def lloyd(
    step: Callable[[Clustering], Clustering], start: Clustering, tol: jax.Array, max_steps: int
) -> Clustering:
    """Take steps for as long as each removes over `tol` of the inertia."""

    def left(state: Clustering) -> jax.Array:
        return (state.progress > tol * state.inertia) * (max_steps - state.steps)

    return repeat(step, left, start, title="Lloyd's rounds")


def conclude(
    end: Clustering,
    pick: Callable[[jax.Array], jax.Array],
    pool: Pool,
    weights: jax.Array,
    slots: int,
    tol: jax.Array,
    max_steps: int,
) -> Picks:
    """The selector's result from the last clustering, with the heaviest cluster's pick first.

    `pick(order)` takes the clusters' numbers in that order, and gives a row for each.
    """
    masses = jax.ops.segment_sum(weights, end.clusters, slots)
    order = jnp.argsort(-masses)
    slot_of = jnp.append(jnp.argsort(order), pool.k).astype(jnp.int32)
    converged = ~(end.progress > tol * end.inertia)
    outcome = check_solver(end.inertia, converged, end.steps, max_steps, "Rescale the data")
    info = KmeansInfo(slot_of[end.clusters], end.inertia, end.steps)
    return Picks(pick(order), info, outcome, informative=masses[order] > 0)


@staged(bind_features, **KEYWORDS)
def kmeans_in_cells(
    kernel: Operator,
    pool: Pool,
    slots: int,
    *,
    key: jax.Array,
    importance: jax.Array | None,
    tol: jax.Array,
    max_steps: int,
) -> Picks:
    """`kmeans` for many centres, by steps 1 to 4 above."""
    points, active, used = points_of(kernel)[0], pool.active, jnp.arange(slots) < pool.k
    merged = merge_copies(points, pool, importance, ONE_RADIUS, ONE_RADIUS)
    graph = neighborhoods(points, pool, merged, key)
    del merged
    seeds = cover(_savings(graph), pool, graph.priority, slots, ROUGH)
    del graph
    weights = active.astype(points.dtype) * (1 if importance is None else importance)
    asking = active & pool.labeled.any()
    to_labeled = nearest_neighbors(points, points, WIDTH, asking, pool.labeled).distances[:, 0]

    def assign(centers: jax.Array, before: Clustering) -> Clustering:
        found = nearest_neighbors(points, centers, 1, pool.candidates, used).indices
        return _assign(points, weights, centers, found, to_labeled, before)

    def step(state: Clustering) -> Clustering:
        return assign(move_centers(points, weights, state.clusters[:, None], state.centers), state)

    unknown, none = jnp.array(jnp.inf, points.dtype), jnp.full(len(points), slots, jnp.int32)
    start = Clustering(points[seeds], none, weights, unknown, unknown, jnp.int32(-1))
    end = lloyd(step, assign(start.centers, start), tol, max_steps)
    return _conclude(end, pool, weights, tol, max_steps)


@stage()
def _savings(graph: Neighborhoods) -> Edges:
    """For each link from a row to a candidate, the inertia that a centre there would save.

    Without it, the row is taken to have a centre at its *reach*: the squared distance of the last
    of its nearest candidates, or a typical row's reach if that is larger.
    """
    saved = at_least_typical(graph.reach, graph.weights > 0)[:, None] - graph.serving.distances
    return Edges(graph.serving.indices, graph.weights[:, None] * saved.clip(0))


@stage()
def _assign(
    points: jax.Array,
    weights: jax.Array,
    centers: jax.Array,
    found: jax.Array,
    to_labeled: jax.Array,
    before: Clustering,
) -> Clustering:
    """The clustering for new `centers`, where `found` is the one that the search gave each row.

    The search may miss a row's present centre, so a row moves only if the found one is nearer.
    `to_labeled` holds each row's squared distance from the nearest labelled row.
    """
    slots, found = len(centers), found[:, 0]
    old, new = (
        jnp.where(homes < slots, jnp.sum((points - centers[homes]) ** 2, axis=1), jnp.inf)
        for homes in (before.clusters, found)
    )
    distances = jnp.minimum(jnp.minimum(old, new), to_labeled)
    clusters = jnp.where(
        distances < to_labeled, jnp.where(new < old, found, before.clusters), slots
    )
    inertia = weights @ jnp.where(weights > 0, distances, 0)
    progress = before.inertia - inertia
    return Clustering(centers, clusters, distances, inertia, progress, before.steps + 1)


@stage("max_steps")
def _conclude(
    end: Clustering, pool: Pool, weights: jax.Array, tol: jax.Array, max_steps: int
) -> Picks:
    """Step 4: pick each cluster's row that is nearest its centre, the earliest of equals."""
    slots, size = len(end.centers), len(weights)
    least = jax.ops.segment_min(end.distances, end.clusters, slots)
    rows = jnp.where(end.distances == least[end.clusters], jnp.arange(size), size)
    picks = jax.ops.segment_min(rows, end.clusters, slots).clip(max=size)
    # A cluster with no rows takes the unpicked candidate that is farthest from its own centre.
    spare = pool.candidates.at[picks].set(False, mode="drop")
    worst = jnp.argsort(jnp.where(spare, -end.distances, jnp.inf))
    empty = (picks == size) & (jnp.arange(slots) < pool.k)
    picks = jnp.where(empty, worst[jnp.cumsum(empty) - 1], picks)
    return conclude(end, lambda order: picks[order], pool, weights, slots, tol, max_steps)
