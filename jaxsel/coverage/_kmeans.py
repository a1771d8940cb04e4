"""The items nearest the centres of k-means, in a kernel's feature space.

The *inertia* is Σ_i weight_i × the squared distance from row i to its nearest centre. Labelled rows
are centres that never move.

1. Seed k centres by greedy k-means++: draw 2 + ln k candidates with probability ∝ weight × squared
   distance from the nearest centre, and keep the one that leaves the least inertia.
2. Run Lloyd's method (Lloyd 1982; https://doi.org/10.1109/TIT.1982.1056489): assign each row to its
   nearest centre, and move each centre to the weighted mean of its rows, until the inertia hardly
   falls. A centre is held as a weight for each row, so no features are needed.
3. From the heaviest cluster to the lightest, pick the nearest candidate that is not picked yet.

This holds n × k arrays. `_lloyd.py` has the form for many centres, which does not.
"""

from __future__ import annotations

import math
from functools import partial

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._calls import Paths, choose
from .._core.compilation import fine_slots, reserve
from .._core.inputs import Features
from .._core.numerics import safe_divisor, uniforms_at
from .._core.operators import Kernel
from .._core.results import Selection
from .._optim import distances_to, greedy_steps, seed_centers
from ..extend import Operator, Picks, Pool, selector
from ..kernels import Linear, refuse_matrices
from ._lloyd import (
    KEYWORDS,
    MAX_STEPS,
    TOL,
    Clustering,
    KmeansInfo,
    conclude,
    kmeans_in_cells,
    lloyd,
)

_MOST_TRIALS = 32
# Beyond both of these, rows find their centres by a search in cells, not by an n × k table.
_MOST_DENSE_CENTERS, _MOST_DENSE_ENTRIES = 256, 2**26


def kmeans(
    data: Kernel | Features,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    importance: ArrayLike | None = None,
    tol: float | jax.Array = TOL,
    max_steps: int = MAX_STEPS,
) -> Selection[KmeansInfo]:
    """Cluster by k-means, then choose the item nearest each centre, without repeats.

    The heaviest cluster chooses first. The centres start from greedy k-means++. If k > 256 and
    n k > 2²⁶, they start instead from greedy facility location on a graph of neighbours, and rows
    find their centres by an approximate search, in time linear in n.

    Args:
        data: Features, which get `kernels.Linear(features, center=True)`; or a kernel other than
            `Gram`, in whose feature space the clusters are formed.
        k: How many items to choose.
        key: A JAX key for the start. The default is a fixed one.
        labeled: Items already chosen, as a mask or as indices. Each is a centre that never moves.
        valid: A mask whose False rows are padding.
        importance: A non-negative weight for each item. The default is 1.
        tol: Stop once a round lowers the inertia, the weighted sum of squared distances to the
            centres, by at most this share of it.
        max_steps: The most rounds.

    >>> import jaxsel
    >>> jaxsel.kmeans([[0], [1], [2], [9]], 2).indices.tolist()
    [1, 3]
    """
    refuse_matrices(data, "kmeans")
    key = jax.random.key(0) if key is None else key
    options = {"importance": importance, "tol": tol, "max_steps": max_steps}
    return choose(_PATHS, data, k, key=key, labeled=labeled, valid=valid, **options)


def _is_quick(size: int, k: int) -> bool:
    """Whether the method in this file, with its n × k arrays, is the one to use."""
    return k <= _MOST_DENSE_CENTERS or size * k <= _MOST_DENSE_ENTRIES


@selector(cost=1, slots=fine_slots, **KEYWORDS)
def _kmeans(
    kernel: Operator,
    pool: Pool,
    slots: int,
    *,
    key: jax.Array,
    importance: jax.Array | None,
    tol: jax.Array,
    max_steps: int,
) -> Picks:
    reserve(4, (kernel.size, slots), kernel.dtype, "k-means", "Choose in rounds, with a smaller k.")
    weights = pool.valid.astype(kernel.dtype) if importance is None else importance
    to_labeled = distances_to(kernel, pool.labeled)
    seeds, _ = seed_centers(
        kernel, pool, to_labeled, weights, weights, _quantiles(key, pool.k, slots)
    )
    used = jnp.arange(slots) < pool.k

    def assign(members: jax.Array, before: jax.Array, steps: jax.Array) -> Clustering:
        distances = jnp.where(used, kernel.distances_to_means(members), jnp.inf)
        nearest = distances.min(axis=1)
        clusters = jnp.where(pool.valid & (nearest < to_labeled), distances.argmin(axis=1), slots)
        inertia = weights @ jnp.minimum(nearest, to_labeled)
        return Clustering(members, clusters, distances, inertia, before - inertia, steps)

    def step(state: Clustering) -> Clustering:
        """Move each centre to its rows' mean, as weights of shape (n, slots), and assign again."""
        members = weights[:, None] * (state.clusters[:, None] == jnp.arange(slots))
        masses = members.sum(axis=0)
        members = jnp.where(masses > 0, members / safe_divisor(masses), state.centers)
        return assign(members, state.inertia, state.steps + 1)

    start = jax.nn.one_hot(seeds, kernel.size, dtype=kernel.dtype, axis=0)
    end = lloyd(step, assign(start, jnp.full_like(tol, jnp.inf), jnp.int32(0)), tol, max_steps)

    def nearest_items(order: jax.Array) -> jax.Array:
        # The two items of a cluster of two are equally near its centre, but for rounding. Ties are
        # judged relative to the best score, so adding an offset makes them count as tied.
        distances = end.distances.T[order]
        offset = jnp.minimum(kernel.diagonal()[seeds[order]] / 10, 10 * distances.min(axis=1))
        closeness = -(distances + offset[:, None])
        picks, _ = greedy_steps(
            lambda slot: closeness[slot], lambda slot, _: slot + 1, 0, pool, slots
        )
        return picks

    return conclude(end, nearest_items, pool, weights, slots, tol, max_steps)


def _quantiles(key: jax.Array, k: jax.Array, slots: int) -> jax.Array:
    """Uniform numbers for the 2 + ln k trials of each seed, shape (slots, 2 + ln slots).

    The columns beyond those that the true k needs repeat the first, and so change nothing.
    """
    trials = jnp.arange(2 + int(math.log(slots)))
    trials = jnp.where(trials <= 1 + jnp.log(k), trials, 0)
    # In float32 always, so that x64 does not change the start.
    return uniforms_at(key, _MOST_TRIALS * jnp.arange(slots)[:, None] + trials)


# Every row must get a cluster, so the method never runs on a sample of them: its `rank` is 0.
_PATHS = Paths(_kmeans.method, partial(Linear, center=True), _is_quick, 0, graph=kmeans_in_cells)
