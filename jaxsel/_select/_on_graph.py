"""`select` on a sparse graph, for large pools and large k."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._calls import staged
from .._constraints import Constraints
from .._core.compilation import stage
from .._core.inputs import Importance, Switch
from .._core.numerics import in_blocks, safe_divisor, unit_rows
from .._core.operators import Stored, standardized
from .._graph import (
    ROUGH,
    SEQUENTIAL,
    Edges,
    Neighborhoods,
    SparseSimilarities,
    at_least_typical,
    cover,
    cover_given,
    neighborhoods,
    swap,
    with_gains,
)
from .._neighbors import Neighbors, bind_points, by_products, points_of, repeat, spread, when
from .._optim import eigenpairs
from ..extend import Operator, Picks, Pool
from . import _constants as C
from ._diffusion import averaged, half_whitened, links

_LEAST_WORTH = 1e-6  # of an edge, since 0 means that there is none
_NULL = 1e-3  # a singular value below this share of the largest may be rounding


@staged(bind_points, importance=Importance(), constraints=Constraints())
def select_on_graph(
    kernel: Operator, pool: Pool, k: int, *, key: Any = None, importance: jax.Array | None
) -> Picks:
    """Greedy coverage, and then swaps if the picks are few."""
    points, rate = points_of(kernel)
    graph = neighborhoods(points, pool, importance, key)
    start, *neighbors = _start_diffusion(points, pool, graph.local, graph.copies)
    graph = graph._replace(local=None)  # type: ignore[arg-type]
    clusters = repeat(_diffuse, lambda x: x.steps, start, *neighbors, title="Clusters").signals
    del start, neighbors
    edges = _agreement(graph, clusters, rate)
    del clusters
    greedy = cover(edges, pool, graph.priority, k, ROUGH)
    picks = when(
        graph.shortlisted, lambda: swap(edges, pool, greedy, C.SWAP_ROUNDS), lambda: greedy
    )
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


@stage()
def _agreement(graph: Neighborhoods, signals: jax.Array, rate: jax.Array | None) -> Edges:
    """What each candidate is worth to a row, beyond the least of those in its reach."""
    candidates, distances = graph.serving
    reach = at_least_typical(graph.reach, graph.weights, C.LEAST_REACH)[:, None]
    inside, clusters = distances <= reach, unit_rows(signals)

    def cosines(rows: jax.Array) -> jax.Array:
        others = clusters.at[candidates[rows]].get(mode="clip", wrap_negative_indices=False)
        # XLA fuses a product with ones into the gather, but not a sum.
        return (others * clusters[rows, None]) @ jnp.ones(clusters.shape[1], clusters.dtype)

    alike = in_blocks(cosines, len(candidates), 16 * candidates.shape[1] * clusters.shape[1])
    alike -= jnp.where(inside, alike, 1).min(axis=1, keepdims=True)
    # The kernel's similarity, from 1 at no distance to 0 at the edge of the reach.
    lost = distances / reach
    if rate is not None:
        steepness = jnp.maximum(rate * reach, jnp.finfo(reach.dtype).eps)
        lost = jnp.expm1(-steepness * lost) / jnp.expm1(-steepness)
    worth = 1 - lost + C.CLUSTER_WORTH * alike + _LEAST_WORTH
    return Edges(candidates, jnp.where(inside, graph.weights[:, None] * worth, 0))


class _Diffusion(NamedTuple):
    signals: jax.Array
    steps: jax.Array


@stage()
def _start_diffusion(
    points: jax.Array, pool: Pool, local: Neighbors, copies: jax.Array
) -> tuple[_Diffusion, jax.Array, jax.Array]:
    """The start of `diffused` on the sparse graph, and the links that it runs along."""
    left = pool.active & ~copies
    steps = left.sum() // (C.ROWS_PER_STEP * (pool.k + pool.labeled.sum()))
    start = _Diffusion(_components(points, left), steps.clip(*C.STEPS_ON_GRAPH).astype(int))
    real = left[:, None] & jnp.isfinite(local.distances)
    return start, *links(-local.distances, local.indices, real)


def _components(points: jax.Array, rows: jax.Array) -> jax.Array:
    """Principal components of a Gaussian kernel, from its values at some landmarks.

    It has the default bandwidth. With a narrow one, most rows would see no landmark.
    """
    landmarks, used = spread(rows, C.LANDMARKS, min(C.LANDMARKS, len(rows)))
    landmarks, shares = points[landmarks], used.astype(points.dtype) / safe_divisor(used.sum())
    rate = 0.5 / safe_divisor(shares @ jnp.sum((landmarks - shares @ landmarks) ** 2, axis=1))

    def gaussian(block: jax.Array) -> jax.Array:
        return jnp.exp(-rate * by_products(block, landmarks)[0].clip(0))

    gram = gaussian(landmarks)
    vectors, singular = eigenpairs(standardized(Stored(gram), shares)[0])
    vectors, singular = vectors[:, : C.COMPONENTS], singular[: C.COMPONENTS]
    directions = jnp.where(singular > _NULL * singular[0], vectors / safe_divisor(singular), 0)

    def signals(block: jax.Array) -> jax.Array:
        coordinates = (gaussian(points[block]) - shares @ gram) @ directions
        return half_whitened(unit_rows(coordinates), singular)

    return in_blocks(signals, len(points), 8 * len(landmarks))


@stage()
def _diffuse(state: _Diffusion, neighbors: jax.Array, shares: jax.Array) -> _Diffusion:
    return _Diffusion(averaged(state.signals, neighbors, shares), state.steps - 1)
