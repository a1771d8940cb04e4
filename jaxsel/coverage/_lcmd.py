"""Largest cluster, maximum distance (Holzmüller, Zaverkin, Kästner and Steinwart 2023).

The centres are the labelled rows and the picks so far. Each step is:

1. Assign every row i to its nearest centre, at the squared distance d_i.
2. Find the cluster with the largest Σ d_i.
3. Pick its row with the largest d_i, which becomes a centre.

Step 2 sends picks to where many rows are poorly covered, so a lone outlier counts for less than in
`k_center`. While there is no centre, the paper picks the longest row. We pick the row farthest from
the mean, which is the same for centred features and does not depend on the origin.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._constraints import Constraints
from .._core.inputs import Features
from .._core.numerics import safe_divisor
from .._core.operators import Kernel
from .._core.results import Selection
from .._neighbors import exact_units
from .._optim import GreedyInfo
from ..constraints import Budget, Quota
from ..extend import Objective, Operator, Picks, Pool, greedy, per_row, selector
from ..kernels import Linear
from ._mean import from_mean


def lcmd(
    data: Kernel | Features,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    constraints: Quota | Budget | Sequence[Quota | Budget] | None = None,
) -> Selection[GreedyInfo]:
    """Repeatedly choose the farthest item of the largest cluster (Holzmüller et al. 2023, LCMD).

    Each item belongs to its nearest labelled or chosen one, and a cluster's size is the sum of its
    squared distances. `info.gains` holds the size of the cluster that each pick came from. With
    nothing labelled, the first pick is the item farthest from the mean. It takes time n (k + the
    number of labels), and is meant for regression, on `model_based.gradient_features`.

    Args:
        data: A kernel, in whose feature space distances are taken; or features, which get
            `kernels.Linear(features, center=True)` and so Euclidean distances.
        k: How many items to choose.
        key: Unused.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        constraints: A `constraints.Quota` or `Budget`, or a list of them. An item that they rule
            out gives way to the next by its cluster's size × its d² / the cluster's largest d².

    >>> import jaxsel
    >>> points = [[0], [3], [3.5], [4], [100], [105]]
    >>> jaxsel.lcmd(points, 2, labeled=[0, 4]).indices.tolist()
    [3, 5]
    """
    return _lcmd(data, k, key=key, labeled=labeled, valid=valid, constraints=constraints)


class _Clusters(NamedTuple):
    centers: jax.Array  # each row's nearest centre, as a row number
    distances: jax.Array  # squared, to that centre; infinite while there is none


class _LargestCluster(Objective):
    """Steps 2 and 3 as a gain: its cluster's Σ d, times a row's d_i / its cluster's largest d.

    So the highest gain is that of the farthest row of the largest cluster. Only the candidates
    count towards a cluster.
    """

    additive: ClassVar[bool] = False
    from_mean: jax.Array = per_row()  # each row's squared distance from the pool's mean
    candidates: jax.Array = per_row()

    def start(self, kernel: Operator, pool: Pool) -> _Clusters:
        return _Clusters(jnp.zeros(kernel.size, jnp.int32), jnp.full_like(self.from_mean, jnp.inf))

    def gains(self, kernel: Operator, clusters: _Clusters) -> jax.Array:
        centers, distances = clusters
        distances = jnp.where(jnp.isinf(distances), self.from_mean, distances)
        distances = jnp.where(self.candidates, distances, 0)
        # Sum the distances as integers, whose sum does not depend on the order of addition.
        counts, unit = exact_units(distances, distances.sum())
        sizes = jax.ops.segment_sum(counts, centers, kernel.size).astype(unit.dtype) * unit
        farthest = jax.ops.segment_max(distances, centers, kernel.size)
        return sizes[centers] * (distances / safe_divisor(farthest[centers]))

    def add(self, kernel: Operator, clusters: _Clusters, item: jax.Array) -> _Clusters:
        centers, distances = clusters
        to_item = kernel.distances(item[None])[:, 0]
        # Of two equally near centres the earlier row wins, whichever of them came first.
        moves = (to_item < distances) | ((to_item == distances) & (item < centers))
        centers = jnp.where(moves, item.astype(centers.dtype), centers)
        return _Clusters(centers, jnp.minimum(distances, to_item))

    def priority(self, kernel: Operator, pool: Pool) -> jax.Array:
        return -self.from_mean


@selector(partial(Linear, center=True), cost=1, slots=True, constraints=Constraints())
def _lcmd(kernel: Operator, pool: Pool, slots: int) -> Picks:
    return greedy(_LargestCluster(from_mean(kernel, pool), pool.candidates), kernel, pool, slots)
