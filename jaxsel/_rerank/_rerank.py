"""`rerank`: reading its arguments, and choosing where its greedy search runs.

An eager call on dense embeddings searches in NumPy (`_host.py`). Any other eager call on one device
checks its arguments in NumPy, and runs a padded, compiled search. A traced or sharded call is one
compiled program. `_ranking.py` has the objective.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._calls import Adapter
from .._constraints import ConstraintsUpToK
from .._core.compilation import behind_barrier, coarse_slots, compiled
from .._core.inputs import (
    Features,
    Rows,
    as_count,
    as_labeled,
    as_matrix,
    as_real,
    as_valid,
    bound_on_labeled,
    count_rows_of,
    is_sparse,
    make_pool,
)
from .._core.numerics import safe_divisor
from .._core.operators import Kernel, Scaled, bind, name_gap
from .._core.results import Selection, conclude
from .._core.status import Diagnosis, Status, healthy, require
from .._core.tracing import namespace
from ..constraints import Budget, Quota
from ..extend import PerRow, Picks, Pool, Real, greedy
from ..kernels import cosine
from ._host import search_on_host
from ._ranking import Ranking
from ._scores import standardize

_DIVERSITY, _CONSTRAINTS = Real(0.5, at_least=0, at_most=1), ConstraintsUpToK()


def rerank(
    data: Kernel | Features,
    scores: ArrayLike,
    k: int,
    *,
    diversity: float | jax.Array = 0.5,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    constraints: Quota | Budget | Sequence[Quota | Budget] | None = None,
) -> Selection[None]:
    """Order results so that each is relevant and unlike those before it.

    The best result comes first. Each later one maximises (1 − diversity) z + diversity · log v, for
    its standardised score z and the share v of its embedding that the earlier ones do not span.
    That is greedy inference in a DPP (Chen et al. 2018), in logarithms, so that nothing overflows.
    Once the results span every direction, v is judged by the closest one alone. With any
    diversity, no copy of a result comes while a distinct one is left.

    Args:
        data: Embeddings, compared by their cosine; or a kernel. A row of zeros has no embedding,
            and keeps the place that its score gives it.
        scores: Any real numbers, higher for better results, in any unit and from any origin. A wild
            one, such as FAISS's filler, takes no part in standardising the others.
        k: The most results to return. With fewer candidates, or quotas that have no room for k, the
            last slots are unfilled.
        diversity: From 0, for the order of the scores, to 1.
        labeled: Results already shown, as a mask or as indices. They steer the order, and are not
            returned.
        valid: A mask whose False rows are padding.
        constraints: A `constraints.Quota` or `Budget`, or a list of them.

    >>> import jaxsel
    >>> car, car_again, cat = [1, 0], [1, 0.1], [0, 1]
    >>> jaxsel.rerank([car, car_again, cat], [8.1, 9.3, 2.5], 2).indices.tolist()
    [1, 2]
    """
    k, scores = as_count(k, "k"), as_real(scores, "scores")
    if scores.shape == (0,) and not isinstance(data, Kernel) and count_rows_of(data) == 0:
        # A query that found nothing.
        return _as_selection(np.zeros(0, np.int32), k, Adapter(0, scores))
    given = data
    if not isinstance(data, Kernel):
        data = cosine(data) if is_sparse(data) else as_matrix(data, "features")
    size = data.size if isinstance(data, Kernel) else len(data)
    others = (
        PerRow().convert(scores, "scores", size),
        _DIVERSITY.read(diversity, "diversity"),
        as_labeled(labeled, size),
        as_valid(valid, size),
        _CONSTRAINTS.read(constraints, "constraints", size),
    )
    shown = bound_on_labeled(others[2], size)
    adapter = Adapter(size, (data, others), cost=1)
    if not adapter.on_host:
        selection = _rerank_compiled(_as_cosine(data), *others, k, shown)
        return selection.check() if adapter.eager else selection

    ranking, pool, checks = _ranking_and_pool(k, *jax.tree.map(np.asarray, others))
    checks.report()
    indices = None
    if isinstance(data, np.ndarray):
        indices = search_on_host(ranking, data, pool)
    if indices is None:
        kernel, ranking, pool = adapter.pad((_as_cosine(data), ranking, pool))
        picks = _search(kernel, ranking, pool, coarse_slots(k), shown)
        name_gap(given, picks.diagnosis)
        picks.diagnosis.report()
        indices = np.asarray(picks.indices)[:k]
    return _as_selection(indices, k, adapter)


def _as_cosine(data: Any) -> Kernel:
    return data if isinstance(data, Kernel) else cosine(data)


def _as_selection(picks: np.ndarray, k: int, adapter: Adapter) -> Selection[None]:
    """The result of an eager call: the `picks`, followed by empty slots up to k."""
    size, indices = adapter.size, np.full(k, adapter.size, np.int32)
    indices[: len(picks)] = np.minimum(picks, size)
    chosen, filled, status = adapter.place((indices, indices < size, np.int32(Status.OK)))
    return Selection(chosen, filled, status, None, False, size, healthy())


def _ranking_and_pool(
    k: int, scores: Any, diversity: Any, labeled: Any, valid: Any, constraints: Any
) -> tuple[Ranking, Pool, Diagnosis]:
    """Check the arguments' values, and build the objective and the pool, in NumPy or in JAX.

    The scores are standardised at their own precision, which in an eager call may be float64.
    """
    xp, size = namespace(scores), len(scores)
    pool, checks = make_pool(size, labeled, xp.ones(size, bool) if valid is None else valid)
    count = pool.candidates.sum(dtype=np.int32)
    pool, faulty = replace(pool, k=xp.minimum(count, k)), pool.valid & ~xp.isfinite(scores)
    message = "The score of row {0} is NaN or infinite. Repair it, or leave it out with valid=."
    checks |= require(~faulty.any(), Status.NOT_FINITE, message, faulty.argmax())
    diversity, check = _DIVERSITY.validate(
        diversity, "diversity", Rows(size, pool.valid, np.dtype("f"))
    )
    checks |= check
    if constraints is not None:
        pool, check = _CONSTRAINTS.restrict(constraints, pool)
        checks |= check
    return Ranking(*standardize(scores, pool.valid & ~faulty), diversity), pool, checks


@compiled("k", "shown")
def _rerank_compiled(
    data: Any,
    scores: jax.Array,
    diversity: Any,
    labeled: Any,
    valid: Any,
    constraints: Any,
    k: int,
    shown: int,
) -> Selection[None]:
    """The whole call as one program. `shown` is a static bound on the number of labelled rows."""
    data, scores, diversity, constraints = jax.lax.stop_gradient(
        (data, scores, diversity, constraints)
    )
    ranking, pool, checks = _ranking_and_pool(k, scores, diversity, labeled, valid, constraints)
    picks = _search(data, ranking, pool, max(k, 1), shown)
    return conclude(picks.indices[:k], len(scores), None, checks | picks.diagnosis)


@compiled("slots", "shown", quick=True)
def _search(data: Kernel, ranking: Ranking, pool: Pool, slots: int, shown: int) -> Picks:
    """The greedy search, on the kernel scaled to a diagonal of 1, so that its entries are cosines.

    `slots` is the length of the result, at least `pool.k`. `shown` is a static bound on the number
    of labelled rows.
    """
    operator, _, checks = bind(behind_barrier(data), pool.valid)
    diagonal = operator.diagonal()
    kernel = Scaled(operator, jnp.where(diagonal > 0, jax.lax.rsqrt(safe_divisor(diagonal)), 0))
    picks = greedy(replace(ranking, slots=min(slots + shown, kernel.size)), kernel, pool, slots)
    if pool.limits is None:
        return Picks(picks.indices, None, checks | picks.diagnosis)
    found = replace(pool, k=jnp.sum(picks.indices < kernel.size))  # a short list is no fault
    return Picks(picks.indices, None, checks | pool.limits.check(picks.indices, found))
