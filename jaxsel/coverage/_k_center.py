"""The greedy k-centre method, or farthest-first traversal.

The source is Sener and Savarese 2018 (https://arxiv.org/abs/1708.00489). Keep each row's distance
from the nearest labelled or picked row. Each step picks the candidate for which that is largest,
and lowers the distances by one column of the kernel. `_farthest_batches.py` makes the same picks
for large k, with fewer passes over the pool.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._calls import Paths, choose
from .._constraints import Constraints
from .._core.inputs import Features
from .._core.operators import Kernel
from .._core.results import Selection
from .._optim import GreedyInfo, add_center
from ..constraints import Budget, Quota
from ..extend import Objective, Operator, Picks, Pool, greedy, per_row, selector
from ..kernels import Linear
from ._farthest_batches import in_batches
from ._mean import from_mean


def k_center(
    data: Kernel | Features,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    exact: bool | None = None,
    rank: int | None = None,
    constraints: Quota | Budget | Sequence[Quota | Budget] | None = None,
) -> Selection[GreedyInfo]:
    """Repeatedly choose the item farthest from all chosen ones (Sener and Savarese 2018, Core-Set).

    The largest distance from any item to its nearest chosen one ends at most twice the least
    possible. `info.gains` holds each pick's distance from the nearest earlier one. With nothing
    labelled, the first pick is the item nearest the mean, and its gain is a bound on the pool's
    diameter. Ties go to the item nearer the mean as well. Beyond 4,096 rows, for a kernel that is
    not linear, that mean is estimated from a sample.

    Args:
        data: A kernel, in whose feature space distances are taken; or features, which get
            `kernels.Linear(features, center=True)` and so Euclidean distances.
        k: How many items to choose.
        key: Optional. It seeds the working set, a weighted sample that stands in for a large pool.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        exact: False chooses up to 1,024 picks from a working set, which is quicker but voids the
            bound on the radius. The default is the exact path, which takes time n k.
        rank: The landmarks of the working set, which has 16 rows for each. The default is 256.
        constraints: A `constraints.Quota` or `Budget`, or a list of them.

    >>> import jaxsel
    >>> jaxsel.k_center([[0], [1], [3], [9]], 3).indices.tolist()
    [2, 3, 0]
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
        constraints=constraints,
    )


class _Farthest(Objective):
    """A row's gain is its distance from the nearest chosen row. The state holds the squares.

    While nothing is chosen, all rows have the same bound on the pool's diameter. That tie, like any
    other, goes to the row nearest the mean.
    """

    additive: ClassVar[bool] = False
    from_mean: jax.Array = per_row()  # each row's squared distance from the pool's mean

    def start(self, kernel: Operator, pool: Pool) -> jax.Array:
        return jnp.full_like(self.from_mean, 4 * self.from_mean.max())

    def gains(self, kernel: Operator, nearest: jax.Array) -> jax.Array:
        return jnp.sqrt(nearest)

    def add(self, kernel: Operator, nearest: jax.Array, item: jax.Array) -> jax.Array:
        return add_center(kernel, nearest, item)

    def priority(self, kernel: Operator, pool: Pool) -> jax.Array:
        return -self.from_mean


@selector(cost=1, slots=True, constraints=Constraints())
def _k_center(kernel: Operator, pool: Pool, slots: int) -> Picks:
    return greedy(_Farthest(from_mean(kernel, pool)), kernel, pool, slots)


_PATHS = Paths(
    _k_center.method,
    partial(Linear, center=True),
    lambda size, k: True,
    many=in_batches,
    many_is_exact=True,
)
