"""`select` on all pairs of rows, for a few picks from a small pool.

Row i's loss, if j is its nearest pick, is min(d_ij / r_i, 2) + 2 (1 − z_i · z_j), as in
`_select.py`: d is the squared distance, r the row's *reach*, and z its soft cluster. The
*agreement* of a pair is minus that loss.

1. Form the n × n distances, each row's reach and soft cluster, and from those the agreements.
2. Pick greedily, as if each row could turn to the pick that it agrees with most.
3. Swap picks to raise the true objective, in which it must take the nearest (`_prototypes.py`).
4. Move picks that are together too typical (`_balance.py`), and put them in greedy order.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from .._constraints import Constraints
from .._core.compilation import top_along_rows
from .._core.inputs import Importance
from .._core.numerics import in_blocks, safe_divisor
from .._core.operators import Radial, Stored, reserve_square, squared_distances
from .._graph import CROWD, NARROWEST, PICKS_IN_REACH, WIDTH, is_wild, typical_square
from .._neighbors import Neighbors
from .._optim import Coverage, GreedyInfo, check_gains
from ..extend import Operator, Picks, Pool, greedy, selector
from ._balance import balance
from ._constants import CLUSTER_WORTH, FARTHEST, WILD_WEIGHT
from ._diffusion import landmarks_of, principal_components, soft_clusters
from ._far_groups import Groups, far_group_factors, groups_within
from ._prototypes import Votes, improve, in_order, replacements

_WORST = FARTHEST + 2 * CLUSTER_WORTH  # the loss of a row that has no pick
_TINY = 1e-36  # the least squared radius of near-copies; its inverse is still a float32
_HUGE = 1e30  # the largest exponent of a Gaussian kernel; multiples of it stay finite
_CLEARLY_DISTINCT = 1e3  # times a crowd's squared radius; the cube of more could overflow
_DIGITS = 16  # bits of a reach that are found: the 8 of a float32's exponent, and 8 more


@selector(slots=True, importance=Importance(), constraints=Constraints())
def select_exactly(
    kernel: Operator, pool: Pool, slots: int, *, importance: jax.Array | None
) -> Picks:
    """Steps 1 to 4. The result has length `slots`, and its first `pool.k` entries are picks."""
    reserve_square(4, kernel, "select")
    # Empty rows are left out, or each would be a near neighbour of everything.
    active = pool.active
    mass = active * pool.mass(kernel.dtype)
    weights = mass * (1 if importance is None else importance)
    squares, by_kernel = _squares(kernel, active)
    local, reach, groups = _neighborhoods(squares, pool, weights)
    wild = is_wild(local, active)
    weights *= jnp.where(wild, WILD_WEIGHT, far_group_factors(groups, reach, mass, wild, pool))
    distances, reach = by_kernel(squares), by_kernel(reach)
    local = local._replace(distances=by_kernel(local.distances))
    # In a pool of 30 rows, the last neighbour of each is the wildest, so the reach is nearer.
    typical = typical_square(jnp.minimum(local.farthest(), reach), active)
    crowd = jnp.maximum(CROWD**2 * typical, _TINY)
    landmarks = landmarks_of(_look_up, distances, local, active)
    components = principal_components(_look_up, distances, landmarks)
    clusters = soft_clusters(components, landmarks, pool, local, active)
    apart = squared_distances(jnp.full((), 2, kernel.dtype), clusters @ clusters.T) / 2
    far = jnp.minimum(distances * (1 / jnp.maximum(reach, crowd)), FARTHEST)
    # Entry (j, i) is minus row i's loss if j is its pick. The loss fades between near-copies, which
    # the graph would merge, so that one pick serves a crowd.
    distinct = jnp.minimum(distances * (1 / crowd), _CLEARLY_DISTINCT) ** 3
    agreement = -(far + CLUSTER_WORTH * apart) * (distinct / (1 + distinct))

    def votes(items: jax.Array) -> Votes:
        return Votes(-distances[items], agreement[items])

    coverage = Coverage(weights, -reach, floor=-_WORST)
    start = greedy(coverage, Stored(agreement), pool, slots).indices
    picks = improve(votes, weights, pool, start)
    picks = balance(picks, replacements(votes, weights, pool, picks), components, weights)
    indices, gains = in_order(votes, weights, pool, picks)
    first = ~pool.labeled.any() & (indices[0] < kernel.size)
    gains = gains.at[0].add(jnp.where(first, _WORST * weights.sum(), 0))
    return Picks(indices, GreedyInfo(gains), check_gains(gains), informative=gains != 0)


def _squares(
    kernel: Operator, active: jax.Array
) -> tuple[jax.Array, Callable[[jax.Array], jax.Array]]:
    """Squared distances between all rows; and the increasing function that turns them into d.

    A Gaussian kernel's own d levels off, and so cannot tell a far row from a very far one. For that
    kernel these are therefore the distances between its points. The largest d is 1.
    """
    both = active & active[:, None]
    if not isinstance(kernel, Radial):
        matrix = kernel.shifted_matrix()[0]
        squares = squared_distances(matrix.diagonal()[:, None] + matrix.diagonal(), matrix)
        squares = jnp.where(both, squares, 0)
        return squares * (1 / safe_divisor(squares.max())), lambda x: x
    squares = jnp.where(both, jnp.minimum(kernel.rate * kernel.point_distances(None), _HUGE), 0)
    factor = -1 / safe_divisor(-jnp.expm1(-squares.max()))
    return squares, lambda x: jnp.where(x < jnp.inf, jnp.expm1(-x) * factor, x)


def _look_up(distances: jax.Array, rows: jax.Array, others: jax.Array) -> jax.Array:
    """The squared distances between two lists of rows, shape (rows, others), from the matrix."""
    return distances[others].T[rows]


def _neighborhoods(
    distances: jax.Array, pool: Pool, weights: jax.Array
) -> tuple[Neighbors, jax.Array, Groups]:
    """Each row's 30 nearest active rows; its reach, to about three digits; and its group.

    The reach is the squared distance within which it has 3 / k of the pool's weight, with labelled
    rows counted in k. That share is raised to the weight of 16 average rows, but never above 1 / 2.
    """
    size, active = len(distances), pool.active
    rank = PICKS_IN_REACH * active.sum() // (pool.k + pool.labeled.sum())
    rank = jnp.minimum(jnp.maximum(rank, NARROWEST), active.sum() // 2)
    counts = weights * (active.sum() / safe_divisor(weights.sum())).astype(weights.dtype)

    def of_block(rows: jax.Array) -> tuple[Neighbors, jax.Array, Groups]:
        block = jnp.where(active, distances[rows], jnp.inf)
        nearness, indices = top_along_rows(-block, min(WIDTH, size))
        indices = jnp.where(nearness > -jnp.inf, indices, size)
        reach = _nth_smallest(block, counts, rank)
        groups = groups_within(block, pool.mass(block.dtype), reach)
        return Neighbors(indices, -nearness), reach, groups

    return in_blocks(of_block, size, 16 * size)


def _nth_smallest(values: jax.Array, counts: jax.Array, rank: jax.Array) -> jax.Array:
    """Entry `rank` of each row of non-negative values if it were sorted, rounded down.

    Each column stands for as many entries as `counts` says. The result is found a bit at a time, by
    counting, which on a CPU is many times quicker than a sort.
    """

    def try_bit(place: jax.Array, bits: jax.Array) -> jax.Array:
        trial = bits | jnp.int32(2**30) >> place
        below = jnp.where(values < trial.view(jnp.float32)[:, None], counts, 0).sum(axis=1)
        return jnp.where(below < rank + 0.5, trial, bits)

    bits = jax.lax.fori_loop(jnp.int32(0), _DIGITS, try_bit, jnp.zeros(len(values), jnp.int32))
    return bits.view(jnp.float32).astype(values.dtype)
