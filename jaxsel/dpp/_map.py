"""The greedy search for a DPP's most likely subset: the S with the largest det L_S.

The source is Chen et al. 2018 (https://arxiv.org/abs/1709.05135). Adding item i to S multiplies
det L_S by d_i = L_ii − L_iS L_SS⁻¹ L_Si, which is the variance of i given S. A Cholesky
factorisation of L, with the items of S as its pivots, keeps every d_i up to date.

1. Make the labelled items pivots, the one with the largest d_i first.
2. Pick the candidate with the largest d_i, and make it a pivot. Repeat that k times.

Each step reads one column of L. For a kernel q_i L_ij q_j from `with_quality`, we factor L alone
and pick by q_i² d_i, with q kept in logarithms, so that its range does not matter.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._calls import Paths, choose
from .._constraints import Constraints
from .._core.compilation import reserve
from .._core.inputs import Count, Features, as_array, as_count, bound_on_labeled, keeps_origin
from .._core.numerics import safe_divisor
from .._core.operators import Kernel, Scaled, as_kernel
from .._core.results import Selection
from .._core.status import Status, require
from .._core.tracing import is_traced
from .._optim import Cholesky, GreedyInfo, add_pivot, start_cholesky
from ..constraints import Budget, Quota
from ..extend import Objective, Operator, Picks, Pool, greedy, per_row, selector, static
from ..kernels import Gaussian, LogQuality, without_quality

# The most entries in the Cholesky factor for which the exact path is the default.
_EXACT_ENTRIES = 2**28
# The widest range of log q² that the gains hold as they are. Beyond it we take a root of them.
_WIDEST_SPAN = 40.0


@keeps_origin
def dpp_map(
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
    """Greedily maximise det L_{S ∪ labeled}, by pivoted Cholesky (Chen et al. 2018).

    It reads one column of the kernel for each pick and each labelled row.
    With `kernels.with_quality` it ranks by relevance and
    diversity at once. `info.gains` holds the increments of log det. Ties go to the larger L_ii and
    then to the earlier row. That also fills the slots past the kernel's rank, whose gain is the
    log of the smallest positive float.

    Args:
        data: A kernel L, or features, which get `kernels.Gaussian(features)`.
        k: How many items to choose.
        key: Optional. It seeds the working set.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        exact: False chooses from a working set, a weighted sample of the rows. By default that
            happens if n × (k + the number of labelled items) > 2²⁸, which is the size of the exact
            path's Cholesky factor.
        rank: The landmarks of the working set, which has 16 rows for each. The default is 256.
        constraints: A `constraints.Quota` or `Budget`, or a list of them.

    >>> import jaxsel
    >>> car, car_again, cat = [1, 0], [1, 0.1], [0, 1]
    >>> results = jaxsel.kernels.cosine([car, car_again, cat])
    >>> jaxsel.dpp_map(jaxsel.kernels.with_quality(results, [0.8, 0.9, 0.5]), 2).indices.tolist()
    [1, 2]
    """
    kernel, log_quality = without_quality(as_kernel(data, Gaussian))
    size, k = kernel.size, as_count(k, "k", None)
    # `room` is how many of the factor's rows are set aside for labelled items.
    room = bound_on_labeled(labeled, size)
    # Under `jit`, the number of rows in a mask `labeled` is unknown, and its bound is n. So give it
    # the most room with which a call outside `jit` would still take the exact path.
    affordable = _EXACT_ENTRIES // size - k
    hidden = is_traced(labeled) and as_array(labeled).dtype == bool
    if hidden and exact is None and rank is None and affordable >= bound_on_labeled([0], size):
        room = min(room, 2 ** (affordable.bit_length() - 1))
    most = _EXACT_ENTRIES / max(min(room, size) + k, 1)
    return choose(
        Paths(_dpp_map.method, Gaussian, lambda size, k: size <= most),
        kernel,
        k,
        key=key,
        labeled=labeled,
        valid=valid,
        exact=exact,
        rank=rank,
        constraints=constraints,
        room=room,
        log_quality=log_quality,
    )


class _Determinant(Objective):
    """The objective det L_S. The state is a Cholesky factorisation with the items of S as pivots.

    An item's gain is (q_i² d_i)^(1 / root), where d_i is its variance given S.

    Attributes:
        pivots: The most pivots, labelled and picked, that the factor must hold.
        labeled_pivots: The most of those that may be labelled items.
        logs: log q_i², less its largest value, shape (n,); or None if there are no qualities.
        root: At least 1. Taking this root keeps the gains in range, and does not change their
            order.
    """

    additive: ClassVar[bool] = False
    pivots: int = static()
    labeled_pivots: int = static()
    logs: jax.Array | None = per_row()
    root: jax.Array | float

    def start(self, kernel: Operator, pool: Pool) -> Cholesky:
        return start_cholesky(kernel, self.pivots)

    def gains(self, kernel: Operator, state: Cholesky) -> jax.Array:
        if self.logs is None:
            return state.variances
        return state.variances ** (1 / self.root) * jnp.exp(self.logs / self.root)

    def add(self, kernel: Operator, state: Cholesky, item: jax.Array) -> Cholesky:
        return add_pivot(kernel, state, item)

    def add_labeled(self, kernel: Operator, state: Cholesky, labeled: jax.Array) -> Cholesky:
        """Make the labelled rows pivots, largest variance first: an early small one is unstable."""

        def unexplained(state: Cholesky) -> jax.Array:
            return jnp.where(labeled, state.variances, 0)

        return jax.lax.while_loop(
            lambda state: (unexplained(state).max() > 0) & (state.rank < self.labeled_pivots),
            lambda state: add_pivot(kernel, state, jnp.argmax(unexplained(state))),
            state,
        )

    def priority(self, kernel: Operator, pool: Pool) -> jax.Array:
        """Among equal gains, the row with the largest q_i² L_ii wins."""
        variances = jnp.maximum(kernel.diagonal(), 0)
        logs = jnp.log(variances / safe_divisor(variances.max()))
        # Rounded, so that diagonal entries that differ only by rounding, as a cosine's do, tie.
        return jnp.round(logs if self.logs is None else logs + self.logs, 3)


@selector(cost=1, slots=True, room=Count(), log_quality=LogQuality(), constraints=Constraints())
def _dpp_map(
    kernel: Operator, pool: Pool, slots: int, *, room: int, log_quality: jax.Array | None
) -> Picks:
    shape = (min(room + slots, kernel.rank_bound), kernel.size)
    way_out = "Lower k, pass labeled as indices, or pass a low-rank kernel (kernels.low_rank)."
    reserve(2, shape, kernel.dtype, "The Cholesky factor", way_out)
    logs, best, root = None, jnp.zeros((), kernel.dtype), jnp.ones((), kernel.dtype)
    if log_quality is not None:
        # Qualities scale an item's variance and no other's, so they stay out of the factorisation.
        positive = pool.valid & (log_quality > -jnp.inf)
        kernel = Scaled(kernel, positive.astype(kernel.dtype))
        best = jnp.where(
            positive.any(), 2 * jnp.max(log_quality, where=positive, initial=-jnp.inf), 0
        )
        logs = jnp.where(positive, 2 * log_quality - best, -jnp.inf)
        root = jnp.maximum(-jnp.min(logs, where=positive, initial=0) / _WIDEST_SPAN, 1)
    picks = greedy(_Determinant(room + slots, room, logs, root), kernel, pool, slots)
    gains, tiny = picks.info.gains, jnp.finfo(kernel.dtype).tiny
    gains = jnp.where(gains > 0, root * jnp.log(gains) + best, jnp.log(tiny))
    all_absorbed = require(
        (pool.labeled.sum() <= room) | (kernel.rank_bound <= room),
        Status.NOT_CONVERGED,
        f"A traced mask has room for {room} labelled rows, and the picks may ignore the others. "
        "Pass labeled as indices, or exact=True or exact=False.",
    )
    info = GreedyInfo(jnp.where(picks.indices < kernel.size, gains, 0))
    return replace(picks, info=info, diagnosis=picks.diagnosis | all_absorbed)
