"""Prototypes that would label the pool well."""

from typing import Any

import jax
import jax.numpy as jnp

from .._calls import Paths, choose
from .._constraints import Constraints
from .._core.inputs import Importance
from .._core.operators import Stored, reserve_square, squared_distances
from .._core.results import Selection
from .._optim import Coverage, GreedyInfo, check_gains
from ..extend import Operator, Picks, Pool, greedy, selector
from ..kernels import Gaussian
from ._constants import ANGLE_SHARE, EXACT_ROWS, EXACT_WORK
from ._diffusion import diffused
from ._geometry import separations
from ._on_graph import select_on_given_graph, select_on_graph
from ._prototypes import Votes, improve, in_order
from ._serving import serve


def select(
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
    """Choose k items worth labelling, with no labels and no tuning.

    Each item would take the label of its nearest pick. The picks are those that make it likeliest
    that the two share a label, as judged by their similarity and by whether the graph of nearest
    neighbours puts them in one cluster.

    A few picks from up to 5,000 rows take the exact path, in O(n²) time and memory. Any other k and
    n take a sparse graph, in time and memory linear in n.

    `info.gains` holds what each pick adds to those before it. The picks are chosen as a set, so the
    first j are not the answer for k = j. On the exact path they are close to it.

    The picks are typical, so a mean over them is biased. To measure something, use `survey`.

    Args:
        data: Features, which get `kernels.Gaussian(features)`; or a kernel, a `Graph` included.
            Columns should be on comparable scales, so standardise a table first.
        k: How many items to choose.
        key: Optional. It seeds the paths that are not exact.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        importance: A non-negative weight for each item: how much its label matters.
        exact: True demands the exact path. False chooses up to 1,024 picks from a working set, and
            more on the graph.
        rank: Chooses from a working set with this many landmarks, and 16 rows for each.
        target: Rows to serve in place of the pool, with its columns. They are never picked, and
            `importance` then has an entry for each of them.
        constraints: A `constraints.Quota` or `Budget`, or a list of them.

    >>> import jaxsel
    >>> jaxsel.select([[0], [1], [2], [10], [11], [12], [11.5], [10.5]], 2).indices.tolist()
    [4, 1]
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


def _exact_is_quick(size: int, k: int) -> bool:
    return size <= EXACT_ROWS and size * k * (k + size / 64) <= EXACT_WORK


@selector(slots=True, importance=Importance(), constraints=Constraints())
def _select(kernel: Operator, pool: Pool, k: int, *, importance: jax.Array | None) -> Picks:
    reserve_square(4, kernel, "select")
    # Empty rows are left out, or each would be a near neighbour of everything.
    active = pool.active
    mass = active * pool.mass(kernel.dtype)
    weights = mass if importance is None else mass * importance
    distances_from, cosines, squares = separations(kernel, mass)
    clusters = diffused(cosines, active)
    # By angles alone, a large cluster around the mean would look diverse, and starve small ones.
    unlike = (1 - ANGLE_SHARE) * distances_from(...) / 2 - ANGLE_SHARE * cosines.shifted
    apart = squared_distances(jnp.full((), 2, kernel.dtype), clusters @ clusters.T) / 2
    # From −1 to 0, and not from 0 to 1, so that the agreements of near rows keep their digits.
    agreement = -(unlike + apart) / 4

    def votes(items: jax.Array) -> Votes:
        # Nearness by angle and by distance at once, since classifiers go by either.
        return Votes(cosines.shifted[items] - distances_from(items), agreement[items])

    coverage = Coverage(weights, -squares, floor=-1 - squares.max() / 4)
    start = greedy(coverage, Stored(agreement), pool, k).indices
    indices, gains = in_order(votes, weights, pool, improve(votes, weights, pool, start))
    # The first pick lifts every row from −1, which stands for no agreement.
    gains = gains.at[0].add(
        jnp.where(pool.labeled.any() | (indices[0] >= kernel.size), 0, weights.sum())
    )
    return Picks(indices, GreedyInfo(gains), check_gains(gains), informative=gains != 0)


_PATHS = Paths(
    _select.method,
    Gaussian,
    _exact_is_quick,
    graph=select_on_graph,
    given_graph=select_on_given_graph,
    targeted=serve,
)
