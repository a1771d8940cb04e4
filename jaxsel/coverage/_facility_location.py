"""Facility location: choosing items so that every item has a similar one among them.

For the kernel L and the items' weights w, the objective of a set S is Σ_i w_i max_{j ∈ S} L_ij. S
starts as the labelled items, and each step adds the candidate that raises the objective most.

This file has the exact path, which stores the n × n matrix L. `_sparse_location.py` has the paths
on a sparse graph, for large pools, and `_target.py` the one that sums over the rows of a target.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._calls import Paths, choose
from .._constraints import Constraints
from .._core.inputs import Count, Features, Importance, bound_on_labeled
from .._core.operators import Kernel, Stored, as_kernel, reserve_square
from .._core.results import Selection
from .._core.status import SelectionError
from .._optim import Coverage, GreedyInfo, smoothed_greedy
from ..constraints import Budget, Quota
from ..extend import Operator, Picks, Pool, Real, greedy, selector
from ..kernels import Gaussian
from ._sparse_location import on_given_graph, on_most_similar, on_nearest
from ._target import EXACT_PAIRS, cover_target


def facility_location(
    data: Kernel | Features,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    importance: ArrayLike | None = None,
    exact: bool | None = None,
    rank: int | None = None,
    target: Features | None = None,
    constraints: Quota | Budget | Sequence[Quota | Budget] | None = None,
    temperature: float | jax.Array | None = None,
) -> Selection[GreedyInfo]:
    """Greedily choose items so that every item has a similar one among them.

    Maximises Σ_i importance_i max_{j ∈ S ∪ labeled} L_ij, and `info.gains` holds its increments.
    With a Gaussian kernel this is MaxHerding (Bae et al. 2024). Once nothing more can be gained,
    the items most similar to the whole pool fill the remaining slots.

    Beyond 10,000 rows it makes many picks a round on a sparse graph, and any k is allowed.

    Args:
        data: A kernel L, a `Graph` included; or features, which get `kernels.Gaussian(features)`.
        k: How many items to choose.
        key: Optional. It seeds the paths that are not exact. Needed with a `temperature`.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        importance: A non-negative weight for each item. The default is 1.
        exact: True demands the exact path. With False, up to 1,024 picks are chosen from a working
            set, which is a weighted sample of the rows, and more than that on the graph.
        rank: Chooses from a working set with this many landmarks, and 16 rows for each.
        target: Rows to serve in place of the pool, with its columns. They are never picked, and
            `importance` then has an entry for each of them.
        constraints: A `constraints.Quota` or `Budget`, or a list of them.
        temperature: Positive, in the unit of the gains. With it, each pick is drawn from
            softmax(gains / temperature) on the exact path, as in `maximize`. `info.log_prob` is the
            log-probability of the picks in their order. It and `info.gains` have a gradient in the
            data, `importance` and the temperature.

    >>> import jaxsel
    >>> jaxsel.facility_location([[0], [1], [2], [9]], 2).indices.tolist()
    [1, 3]
    """
    if temperature is not None:
        if exact is False or any(x is not None for x in (rank, target, constraints)):
            raise SelectionError(
                "Picks are drawn at a temperature only on the exact path, from the whole pool. "
                "Leave out exact=False, rank, target and constraints, or else the temperature."
            )
        kernel = as_kernel(data, Gaussian)
        return _smoothed(
            kernel,
            k,
            key=key,
            labeled=labeled,
            valid=valid,
            importance=importance,
            temperature=temperature,
            most_labeled=bound_on_labeled(labeled, kernel.size),
        )
    return choose(
        _PATHS,
        data,
        k,
        key=key,
        labeled=labeled,
        valid=valid,
        exact=exact,
        rank=rank,
        target=target,
        importance=importance,
        constraints=constraints,
    )


@selector(slots=True, importance=Importance(), constraints=Constraints())
def _facility_location(
    kernel: Operator, pool: Pool, slots: int, *, importance: jax.Array | None
) -> Picks:
    return _cover(greedy, kernel, pool, slots, importance)


@selector(
    differentiable=True, importance=Importance(), temperature=Real(above=0), most_labeled=Count()
)
def _smoothed(
    kernel: Operator,
    pool: Pool,
    slots: int,
    *,
    key: jax.Array,
    importance: jax.Array | None,
    temperature: jax.Array,
    most_labeled: int,
) -> Picks:
    search = partial(smoothed_greedy, key=key, temperature=temperature, most_labeled=most_labeled)
    return _cover(search, kernel, pool, slots, importance)


def _cover(
    search: Callable[[Coverage, Operator, Pool, int], Picks],
    kernel: Operator,
    pool: Pool,
    slots: int,
    importance: jax.Array | None,
) -> Picks:
    """The picks of a greedy `search` on the whole matrix of similarities."""
    reserve_square(2, kernel, "Facility location")
    weights = pool.mass(kernel.dtype) * (1 if importance is None else importance)
    # The matrix is L − shift, in which similarities close to `shift` keep their digits.
    similarity, shift = kernel.shifted_matrix()
    # Each row starts out covered at 0 in terms of L, or at the least similarity if that is
    # negative, so that negative similarities count too. With nothing labelled, that starting value
    # is added to the first gain below, so that the gains sum to the objective.
    floor = jnp.minimum(similarity.min(), -shift)
    picks = search(Coverage(weights, similarity @ weights, floor), Stored(similarity), pool, slots)
    gains = picks.info.gains.at[0].add(
        jnp.where(pool.labeled.any(), 0, (floor + shift) * weights.sum())
    )
    return replace(picks, info=replace(picks.info, gains=gains))


_PATHS = Paths(
    _facility_location.method,
    Gaussian,
    graph=on_nearest,
    needs_metric=True,
    many=on_most_similar,
    given_graph=on_given_graph,
    targeted=cover_target,
    exact_pairs=EXACT_PAIRS,
)
