"""`rerank`'s greedy search in NumPy, for an eager call on dense embeddings.

One query takes less time here than padding it and handing it to XLA would. Each pick has the
highest gain (1 − diversity) z + diversity · log v, for its standardised score z and the share v of
its unit embedding that the results shown do not span (see `_ranking.py`).

Since v ≤ 1, no row gains more than (1 − diversity) z, and so low scores need not be looked at:

1. Take the 3 k best-scored candidates, and a few more if some rows are shown already.
2. Pick greedily among them, updating every v by one step of a Cholesky factorisation for each pick.
3. If a row that was left out has a bound near or above the least gain of those picks, start again
   with at least twice as many rows.
"""

from typing import Any

import numpy as np

from .._constraints import in_float64, nearest_feasible
from .._optim import ties
from ..extend import Pool
from ._ranking import Ranking

_EXHAUSTED = 4e-6  # a v up to this is only rounding, and adds no direction
_SAFE_SQUARES = 1e-30, 1e30  # the range of ‖x‖² in which a row needs no rescaling
_FIRST_SHORTLIST = 3  # rows in step 1, for each pick
_MARGIN = 1e-3  # how near a bound must come in step 3: wider than any tie between gains


def search_on_host(ranking: Ranking, rows: np.ndarray, pool: Pool) -> np.ndarray | None:
    """The row numbers that `greedy` would pick from the embeddings `rows`, shape (n, d).

    It returns None, and leaves the call to the compiled search, if a valid row is not finite or is
    too large or small to square, or if a quota has a lower bound.
    """
    with np.errstate(all="ignore"):
        squares = np.vecdot(rows, rows)
    embedded = (squares > _SAFE_SQUARES[0]) & (squares < _SAFE_SQUARES[1])
    if not embedded.all() and rows[pool.valid & ~embedded].any():
        return None
    limits, lengths = pool.limits, np.sqrt(np.where(embedded, squares, 0))
    if limits is not None and any(quota.lower.any() for quota in limits.quotas):
        return None
    candidates = np.asarray(pool.candidates)
    picks = _search(ranking, rows, lengths, pool, candidates)
    if len(picks) < pool.k and not limits.budgets:  # several quotas, at a dead end
        near = np.isin(np.arange(len(rows)), picks)
        subset = nearest_feasible(near, candidates, pool.k, limits)
        return _search(ranking, rows, lengths, pool, subset)
    return picks


def _search(
    ranking: Ranking, rows: np.ndarray, lengths: np.ndarray, pool: Pool, candidates: np.ndarray
) -> np.ndarray:
    """Steps 1 to 3, among the mask `candidates`. `lengths` has each row's norm, or 0."""
    k, order, shown = int(pool.k), np.empty_like(ranking.places), np.flatnonzero(pool.labeled)
    order[ranking.places] = np.arange(len(order))
    order = order[candidates[order]]
    if k == 0 or (ranking.diversity == 0 and pool.limits is None):
        return order[:k]
    # No row gains more than its score allows, so the search stops short of the low scores.
    bounds = (1 - ranking.diversity) * ranking.standardized[order]
    count = _FIRST_SHORTLIST * k + len(shown)
    while True:
        best = np.concatenate([shown, order[:count]])
        embedded = lengths[best] > 0
        units = rows[best] / np.where(embedded, lengths[best], 1)[:, None]
        leading = Ranking(ranking.standardized[best], ranking.places[best], ranking.diversity)
        room = None if pool.limits is None else _Room(pool.limits, best)
        picks, least = _search_in_order(leading, units, embedded, len(shown), k, room)
        rivals = np.count_nonzero(bounds >= least - _MARGIN)
        if rivals <= count:
            return best[picks]
        count = max(int(rivals), 2 * count)


class _Room:
    """What is left of the quotas' upper bounds and of the budgets, for picks among some `rows`."""

    def __init__(self, limits: Any, rows: np.ndarray) -> None:
        self.codes = [quota.codes[rows] for quota in limits.quotas]
        self.slots = [quota.upper.copy() for quota in limits.quotas]
        self.costs = [in_float64(budget.costs[rows]) for budget in limits.budgets]
        self.unspent = [in_float64(budget.total) for budget in limits.budgets]

    def take(self, row: int) -> None:
        for slots, codes in zip(self.slots, self.codes, strict=True):
            slots[codes[row]] -= 1
        self.unspent = [x - costs[row] for x, costs in zip(self.unspent, self.costs, strict=True)]

    def barred(self) -> np.ndarray:
        """The mask of the rows whose group is full, or whose cost is more than is left."""
        full = [slots[codes] <= 0 for slots, codes in zip(self.slots, self.codes, strict=True)]
        dear = [costs > x for costs, x in zip(self.costs, self.unspent, strict=True)]
        return np.any(full + dear, axis=0)


def _search_in_order(
    ranking: Ranking,
    units: np.ndarray,
    embedded: np.ndarray,
    shown: int,
    k: int,
    room: _Room | None,
) -> tuple[list[Any], float]:
    """Step 2: up to k picks, as positions in `units`; and the least gain that decided one.

    `units` has unit embeddings: the first `shown` are those shown already, and the rest come by
    falling score. `embedded` is False for rows of zeros. If the constraints leave no row to pick,
    the least gain is −inf, so that the caller widens the search.
    """
    variances = embedded.astype(units.dtype)
    factor = np.zeros((min(shown + k, units.shape[1]), len(units)), units.dtype)
    # `closed` is −inf for the rows that cannot be picked, and 0 for the others.
    known, closed = None if embedded.all() else embedded, np.zeros_like(variances)
    closest = np.zeros_like(variances)
    picks: list[Any] = []
    least, rank = np.inf, 0
    for count in range(shown + k):
        pick: Any = count
        if count >= shown:
            if room is not None:
                closed[room.barred()] = -np.inf
                if closed.all():
                    return picks, -np.inf
            if count == 0 or ranking.diversity == 0:
                pick = closed.argmax()
            else:
                offers = ranking.offers(np, variances, closest, known, count) + closed
                pick = ties(offers).argmax()
                least = min(least, offers[pick])
            picks.append(pick)
            if room is not None:
                room.take(pick)
        closed[pick] = -np.inf
        if len(picks) == k or ranking.diversity == 0:
            continue
        cosines = units @ units[pick]
        np.maximum(closest, cosines, out=closest)
        if variances[pick] > _EXHAUSTED and rank < len(factor):
            row = (cosines - factor[:, pick] @ factor) / variances[pick] ** 0.5
            factor[rank], rank = row, rank + 1
            variances -= row * row
    return picks, least
