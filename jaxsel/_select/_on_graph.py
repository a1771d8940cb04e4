"""`select` on a sparse graph, for large pools and large k.

Row i's loss, if j is its nearest pick, is d_ij / r_i + 2 (1 − z_i · z_j), as in `_select.py`: d is
the squared distance, r the row's *reach*, and z its soft cluster. Here each row lists enough near
candidates to hold about three picks, and has edges only to those. Its reach is the d to the last. A
pick that is farther counts as one at the edge of the reach, in the least alike cluster there. An
edge's *worth* is how much lower the loss is than that.

1. Find each row's neighbours among projected points, and merge near-copies.
2. List each row's candidates, from a shortlist if the picks are few, and find the soft clusters.
3. Pick greedily, as if each row could turn to the pick that is worth most to it.
4. If there was a shortlist, swap picks to raise the true objective, in which each row takes its
   nearest, and move picks that are together too typical (`_balance.py`).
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
    WIDTH,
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
from .._neighbors import bind_points, by_products, compiles_ahead, concurrently, points_of, when
from ..extend import Operator, Picks, Pool
from . import _constants as C
from ._balance import balance
from ._diffusion import Landmarks, landmarks_of, principal_components, soft_clusters
from ._far_groups import far_group_factors, groups_within

_LEAST_WORTH = 1e-6  # added to every edge's worth, since 0 means that there is no edge


@staged(bind_points, importance=Importance(), constraints=Constraints())
@compiles_ahead
def select_on_graph(
    kernel: Operator, pool: Pool, slots: int, *, key: Any = None, importance: jax.Array | None
) -> Picks:
    """Steps 1 to 4. The result has length `slots`, and its first `pool.k` entries are picks."""
    points, rate = points_of(kernel)
    merged = merge_copies(points, pool, importance)
    graph, found = concurrently(partial(neighborhoods, key=key), _clusters, points, pool, merged)
    clusters, landmarks = found
    edges, weights = _agreement(graph, clusters, rate, merged, pool, importance)
    del merged, found, clusters
    greedy = cover(edges, pool, graph.priority, slots, ROUGH)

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
    slots: int,
    *,
    key: Any = None,
    importance: jax.Array | None,
    exact: bool,
) -> Picks:
    """Greedy coverage of the caller's graph, with each row's similarities on one scale."""
    edges = _rescaled(kernel.edges).weighted(importance)
    return cover_given(edges, pool, key, slots, SEQUENTIAL if exact else ROUGH)


@stage()
def _rescaled(edges: Edges) -> Edges:
    """The edges, with each row's values rescaled: its least to nearly 0, its greatest to 1."""
    high = edges.best(edges.values)[:, None]
    low = -edges.best(-jnp.where(edges.values > 0, edges.values, high))[:, None]
    worth = jnp.where(high > low, (edges.values - low) / safe_divisor(high - low), 1)
    return edges._replace(values=jnp.where(edges.values > 0, worth + _LEAST_WORTH, 0))


def _clusters(points: jax.Array, pool: Pool, merged: Merged) -> tuple[jax.Array, Landmarks]:
    """Each row's soft cluster, a unit vector; and the landmarks that they were computed from."""
    landmarks = landmarks_of(_distances, points, merged.local, merged.left)
    components = principal_components(_distances, points, landmarks)
    return soft_clusters(components, landmarks, pool, merged.local, merged.left), landmarks


def _distances(points: jax.Array, rows: jax.Array, others: jax.Array) -> jax.Array:
    """The squared distances between two lists of rows, shape (rows, others)."""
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
    """The edges, each with its worth times its row's weight; and those weights, shape (n,).

    The worth is 1 − d / r + 2 (z_i · z_j − the least such cosine within row i's reach). `rate` is
    that of a Gaussian kernel on the points, or None if their own distances count.
    """
    weights = _weights(graph, merged, pool, importance)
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


def _weights(
    graph: Neighborhoods, merged: Merged, pool: Pool, importance: jax.Array | None
) -> jax.Array:
    """Each row's weight, shape (n,): lowered if the row is wild, and raised in a far group."""
    size, mass = len(graph.reach), pool.active * pool.mass(graph.weights.dtype)
    counts = jax.ops.segment_sum(mass, merged.leaders, size)
    wild = is_wild(merged.local, merged.left)
    # Each listed candidate stands for the rows that have it as their nearest.
    candidates, distances = (x[:, :WIDTH] for x in graph.serving)
    served = jax.ops.segment_sum(counts, candidates[:, 0], size)
    groups = groups_within(distances, served[candidates], graph.reach)
    factors = far_group_factors(groups, graph.reach, counts, wild & (counts == mass), pool)
    # A wild row's copies are far from no other, so they keep their weight.
    own = mass * (1 if importance is None else importance)
    return factors * (graph.weights - (1 - C.WILD_WEIGHT) * own * wild)
