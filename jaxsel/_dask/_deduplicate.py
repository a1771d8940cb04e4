"""`deduplicate` on a Dask collection, which keeps the same rows as the exact call in memory.

Rows are taken in *turn*: labelled ones first, then by falling importance, then in their order. Only
rows of one group are compared, and without `groups` all rows are one group. To *settle* a row is to
keep it, or to name the earlier kept row that it copies.

Groups that fit a task are packed together, brought to one task by a shuffle, and settled whole. A
larger group goes in rounds:

1. Take the unsettled rows whose turn is next, as many as fit a task, and settle them among
   themselves.
2. Compare all the later rows with those just kept, in parallel, and drop the copies.

Reading the later rows again in each round costs little beside comparing them.
"""

from typing import Any

import dask
import jax
import numpy as np

from .._core.inputs import (
    PerRow,
    Rows,
    as_labeled,
    as_ranks,
    check_classes,
    make_pool,
    read_classes,
    with_origin,
)
from .._core.status import SelectionError
from .._duplicates import Duplicates, as_recall, find_copies, require_threshold
from .._neighbors import Table
from ._nearest import as_threshold, match
from ._shards import Shards, read_shards, warn_of_units
from ._shuffle import gather_parts
from ._tasks import computed, task

# How far the threshold is lowered to screen for copies, so that rounding there loses none.
_ROUNDING = 1e-5
# For each row, its original's position in the table searched, and their cosine: −inf for none.
_Found = tuple[np.ndarray, np.ndarray]


def deduplicate_on_dask(
    data: Any,
    similarity: Any,
    *,
    labeled: Any = None,
    valid: Any = None,
    importance: Any = None,
    groups: Any = None,
    recall: float = 1.0,
) -> Duplicates:
    """`jaxsel.deduplicate`, for features that are a Dask collection."""
    require_threshold(similarity)
    similarity = as_threshold(similarity, "similarity", above=0)
    recall = as_recall(recall)
    labeled, valid, importance, groups = computed(labeled, valid, importance, groups)
    shards = read_shards(data, "data", valid, labeled=labeled, importance=importance, groups=groups)
    pool, checks = make_pool(
        shards.size, jax.device_get(as_labeled(labeled, shards.size)), shards.valid
    )
    checks.report()
    warn_of_units(data, shards)
    labeled, codes = np.asarray(pool.labeled), _as_codes(groups, shards.valid)
    later = np.where(labeled, 0, -_as_priority(importance, shards.valid))
    order = np.lexsort((later, ~labeled, codes))
    order = order[shards.valid[order]]

    search = _Search(shards, labeled, codes, similarity, recall)
    packs, large = _packed(order, codes, shards.part_rows)
    search.settle(packs)
    for rows in large:
        search.in_rounds(rows)
    keep = search.original == np.arange(shards.size)
    original, keep, cosines = jax.device_put((search.original, keep, search.cosines))
    return with_origin(Duplicates(original, keep, cosines, approximate=recall < 1), shards.origin)


def _as_codes(groups: Any, valid: np.ndarray) -> np.ndarray:
    """Each row's group as an integer, or 0 for all rows if there are no groups."""
    codes = (
        np.zeros(len(valid), np.int32) if groups is None else read_classes(groups, "groups").codes
    )
    if codes.shape != valid.shape:
        raise SelectionError(f"groups must have shape {valid.shape}, not {codes.shape}.")
    check_classes(codes >= 0, valid, "groups").report()  # type: ignore[arg-type]
    return codes


def _as_priority(importance: Any, valid: np.ndarray) -> np.ndarray:
    """Each row's rank by importance, or 0 for all rows if there is none."""
    if importance is None:
        return np.zeros(len(valid), np.int8)
    ranks = PerRow().read(as_ranks(importance, "importance"), "importance", len(valid))
    ranks, check = PerRow().validate(ranks, "importance", Rows(len(valid), valid, ranks.dtype))
    check.report()
    return ranks


def _packed(
    order: np.ndarray, codes: np.ndarray, most: int
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Cut `order`, which is sorted by group, into work for tasks of at most `most` rows.

    Returns the *packs*, each a run of whole groups that fits a task; and the groups that are too
    large for one. Each is an array of row numbers in turn.
    """
    ends = np.append(np.flatnonzero(np.diff(codes[order])) + 1, len(order))
    packs: list[np.ndarray] = []
    large: list[np.ndarray] = []
    start = 0
    while start < len(order):
        own, fitting = np.searchsorted(ends, [start, start + most], side="right")
        stop = ends[max(own, fitting - 1)]
        (packs if fitting > own else large).append(order[start:stop])
        start = stop
    return packs, large


class _Search:
    """The rows settled so far. Its methods take arrays of row numbers that are in turn.

    `original` has the kept row that stands for each row, or n until it is settled, and `cosines`
    their similarity. `least` is the threshold.
    """

    def __init__(
        self, shards: Shards, labeled: np.ndarray, codes: np.ndarray, least: float, recall: float
    ) -> None:
        self.shards, self.labeled, self.codes, self.settings = (
            shards,
            labeled,
            codes,
            (least, recall),
        )
        self.original = np.full(shards.size, shards.size, np.int32)
        wide = shards.dtype.itemsize >= 4 and shards.dtype != np.float32
        self.cosines = np.zeros(shards.size, np.float64 if wide else np.float32)

    def settle(self, packs: list[np.ndarray]) -> None:
        """Settle the rows of each pack among themselves, in one task for each."""
        tables = gather_parts(self.shards, [np.sort(rows) for rows in packs])
        tasks = [
            task(
                _settle, _in_turn(table, rows), self.labeled[rows], self.codes[rows], *self.settings
            )
            for table, rows in zip(tables, packs, strict=True)
        ]
        for rows, found in zip(packs, dask.compute(*tasks), strict=True):
            self._record(rows, rows, found)

    def in_rounds(self, waiting: np.ndarray) -> None:
        """Settle one group that is too large for a task, by steps 1 and 2."""
        shards = self.shards
        while len(waiting):
            first, waiting = np.split(waiting, [shards.part_rows])
            self.settle([first])
            kept = first[self.original[first] == first]
            table = _in_turn(shards.take(np.sort(kept)), kept)
            # Computed first, on its own. In one graph, every partition would wait in memory for it.
            table = table.persist() if len(waiting) else table
            blocks = shards.blocks(np.sort(waiting[~self.labeled[waiting]]))
            tasks = [task(_copies_of, table, shards.take(rows), *self.settings) for rows in blocks]
            for rows, found in zip(blocks, dask.compute(*tasks), strict=True):
                self._record(rows, kept, found)
            waiting = waiting[self.original[waiting] == shards.size]

    def _record(self, rows: np.ndarray, originals: np.ndarray, found: _Found) -> None:
        """Store what a task `found` for its `rows`, whose positions refer to `originals`."""
        places, cosines = found
        known = cosines > -np.inf
        self.original[rows[known]] = originals[places[known]]
        self.cosines[rows[known]] = cosines[known]


def _in_turn(table: Any, rows: np.ndarray) -> Any:
    """Reorder a delayed table, which holds the rows `sort(rows)`, into the order of `rows`."""
    return table[np.argsort(np.argsort(rows)).astype(np.int32)]


def _settle(
    table: np.ndarray, labeled: np.ndarray, codes: np.ndarray, least: float, recall: float
) -> _Found:
    """The task that de-duplicates one table, whose rows are sorted by group and then by turn."""
    groups = codes if codes[0] != codes[-1] else None
    found = find_copies(Table(table), least, labeled=labeled, groups=groups, recall=recall)
    return np.asarray(found.original), np.asarray(found.similarity)


def _copies_of(kept: np.ndarray, table: np.ndarray, least: float, recall: float) -> _Found:
    """The task that finds, for each row of `table`, a row of `kept` that it is a copy of.

    If the search is exact, that must be the earliest, and not the most similar. So a search for the
    most similar only screens for suspects, and those are de-duplicated behind the kept rows.
    """
    if recall < 1:
        return match(table, kept, least, recall)
    places, cosines = map(np.array, match(table, kept, least - _ROUNDING, recall))
    if (suspects := cosines > -np.inf).any():
        both = np.vstack([kept, table[suspects]])
        found = find_copies(Table(both), least, labeled=np.arange(len(both)) < len(kept))
        originals, values = (np.asarray(x)[len(kept) :] for x in (found.original, found.similarity))
        places[suspects] = originals
        cosines[suspects] = np.where(originals < len(kept), values, -np.inf)
    return places, cosines
