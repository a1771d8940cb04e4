"""Facility location."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from .._calls import Paths, choose
from .._constraints import Constraints
from .._core.inputs import Importance
from .._core.operators import Stored, reserve_square
from .._core.results import Selection
from .._optim import Coverage, GreedyInfo
from ..extend import Operator, Picks, Pool, greedy, selector
from ..kernels import Gaussian
from ._sparse_location import on_given_graph, on_most_similar, on_nearest
from ._target import EXACT_PAIRS, cover_target


def facility_location(
    data: Any,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: Any = None,
    valid: Any = None,
    importance: Any = None,
    exact: bool | None = None,
    rank: int | None = None,
    target: Any = None,
    constraints: Any = None,
) -> Selection[GreedyInfo]:
    """Greedily choose items so that every item has a similar one among them.

    Maximises Σ_i importance_i max_{j ∈ S ∪ labeled} L_ij, and `info.gains` holds its increments.
    With a Gaussian kernel this is MaxHerding (Bae et al. 2024). Once nothing more can be gained,
    the items most similar to the whole pool fill the remaining slots.

    Beyond 10,000 rows it makes many picks a round on a sparse graph, and any k is allowed.

    Args:
        data: A kernel L, a `Graph` included; or features, which get `kernels.Gaussian(features)`.
        k: How many items to choose.
        key: Optional. It seeds the paths that are not exact.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        importance: A non-negative weight for each item. The default is 1.
        exact: True demands the exact path. False chooses up to 1,024 picks from a working set, and
            more on the graph.
        rank: Chooses from a working set with this many landmarks, and 16 rows for each.
        target: Rows to serve in place of the pool, with its columns. They are never picked, and
            `importance` then has an entry for each of them.
        constraints: A `constraints.Quota` or `Budget`, or a list of them.

    >>> import jaxsel
    >>> jaxsel.facility_location([[0], [1], [2], [9]], 2).indices.tolist()
    [1, 3]
    """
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
    kernel: Operator, pool: Pool, k: int, *, importance: jax.Array | None
) -> Picks:
    reserve_square(2, kernel, "Facility location")
    weights = pool.mass(kernel.dtype) * (1 if importance is None else importance)
    similarity, shift = kernel.shifted_matrix()
    # Starting below every similarity counts the negative ones too.
    floor = jnp.minimum(similarity.min(), -shift)
    picks = greedy(Coverage(weights, similarity @ weights, floor), Stored(similarity), pool, k)
    gains = picks.info.gains.at[0].add(
        jnp.where(pool.labeled.any(), 0, (floor + shift) * weights.sum())
    )
    return replace(picks, info=GreedyInfo(gains))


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
