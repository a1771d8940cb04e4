"""The search in NumPy. A query takes less time than padding it and handing it to XLA would."""

from typing import Any

import numpy as np

from .._constraints import in_float64, nearest_feasible
from .._optim import ties
from ..extend import Pool
from ._ranking import Ranking

_EXHAUSTED = 4e-6  # a variance that is only rounding
_SAFE_SQUARES = 1e-30, 1e30
_FIRST_SHORTLIST = 3  # rows for each pick
_MARGIN = 1e-3  # wider than a tie


def search_on_host(ranking: Ranking, rows: np.ndarray, pool: Pool) -> np.ndarray | None:
    """The picks of `greedy`. None if rows need rescaling or checking, or a quota has `at_least`."""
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
    """What is left of the caps and budgets, for picks among some rows."""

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
    """Picks and the least of their gains. The unit rows are those shown, then the rest by score."""
    variances = embedded.astype(units.dtype)
    factor = np.zeros((min(shown + k, units.shape[1]), len(units)), units.dtype)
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
