"""`deduplicate` on a Dask collection, whose exact search keeps the same rows as one in memory.

Rows are taken in *turn*: labelled ones first, then by falling importance, then in their order. Only
rows of one group are compared, and without `groups` all rows are one group. To *settle* a row is to
keep it, or to name the earlier kept row that it copies.

Groups that fit a task are packed together, brought to one task by a shuffle, and settled whole. A
larger group goes in rounds:

1. Take the unsettled rows whose turn is next, as many as fit a task, and settle them among
   themselves.
2. Compare all the later rows with those just kept, in parallel, and drop the copies.

That is exact, and every pair of blocks meets. With a `recall` below 1, a large group is first
broken into small ones:

A. Link the copies that share a cell, where each row is in its few nearest cells (`_links.py`).
B. Take the connected components of those links as groups, and settle them as above. A row with no
   link is kept. So a row is dropped only for a true copy, which is earlier and is kept.
C. Search exactly for a sample of the kept rows, and count the *misses*: those that copy an earlier
   kept row. If they are too many, go back to A for the kept rows, with twice as many cells for
   each. Once that would save no work, settle the group in rounds.
"""

import math
from typing import Any

import dask
import jax
import numpy as np
from scipy import sparse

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
from .._duplicates import (
    Duplicates,
    as_recall,
    find_copies,
    has_earlier_copy,
    most_misses,
    require_threshold,
)
from .._neighbors import Table
from ._links import find_links
from ._nearest import as_threshold, match
from ._overlap import fit_cells
from ._shards import Shards, read_shards, warn_of_units
from ._shuffle import gather_parts
from ._tasks import computed, runs_of_groups, task

# How far the threshold is lowered to screen for copies, so that rounding there loses none.
_ROUNDING = 1e-5
# A sample of step C would hold so many misses if the recall were just reached.
_EXPECTED_MISSES = 16
_LARGE_SAMPLE, _MOST_SAMPLES = 2**13, 8  # the most rows in one sample, and samples in one check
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

    search = _Search(shards, labeled, similarity)
    search.in_groups(order, codes, recall)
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


class _Search:
    """The rows settled so far. Its methods take arrays of row numbers that are in turn.

    `original` has the kept row that stands for each row, or n until it is settled, and `cosines`
    their similarity. `least` is the threshold.
    """

    def __init__(self, shards: Shards, labeled: np.ndarray, least: float) -> None:
        self.shards, self.labeled, self.least = shards, labeled, least
        self.original = np.full(shards.size, shards.size, np.int32)
        wide = shards.dtype.itemsize >= 4 and shards.dtype != np.float32
        self.cosines = np.zeros(shards.size, np.float64 if wide else np.float32)

    def in_groups(self, order: np.ndarray, codes: np.ndarray, recall: float = 1.0) -> None:
        """Settle the rows `order` afresh. They are sorted by group, and `codes` has each row's."""
        self.original[order], most = self.shards.size, self.shards.part_rows
        ends = np.append(np.flatnonzero(np.diff(codes[order])) + 1, len(order))
        runs = [order[run] for run in runs_of_groups(ends, most)]
        self.settle([rows for rows in runs if len(rows) <= most], codes, recall)
        for rows in runs:
            if len(rows) > most and not (recall < 1 and self.in_cells(rows, recall)):
                self.in_rounds(rows)

    def settle(
        self, packs: list[np.ndarray], codes: np.ndarray | None = None, recall: float = 1.0
    ) -> None:
        """Settle the rows of each pack among themselves, in one task for each.

        A *pack* is a run of whole groups that fits a task.
        """
        tables, tasks = gather_parts(self.shards, [np.sort(rows) for rows in packs]), []
        for table, rows in zip(tables, packs, strict=True):
            groups = None if codes is None or codes[rows[0]] == codes[rows[-1]] else codes[rows]
            arguments = self.labeled[rows], groups, self.least, recall
            tasks.append(task(_settle, _in_turn(table, rows), *arguments))
        for rows, found in zip(packs, dask.compute(*tasks), strict=True):
            self._record(rows, rows, found)

    def in_cells(self, rows: np.ndarray, recall: float) -> bool:
        """Settle one large group by steps A to C; or leave it unsettled, and return False."""
        shards, kept, links = self.shards, rows, np.zeros((2, 0), np.int32)
        cells = fit_cells(shards, rows, self.least, recall)
        self.original[rows], self.cosines[rows] = rows, 1
        while cells.saves_work:
            links = np.hstack([links, find_links(shards, np.sort(kept), cells, self.least)])
            components = _components(links, shards.size)
            linked = rows[np.bincount(components)[components[rows]] > 1]
            self.in_groups(linked[np.argsort(components[linked], kind="stable")], components)
            kept = rows[self.original[rows] == rows]
            if self._misses_at_most((len(rows) - len(kept)) * (1 - recall) / recall, kept):
                return True
            cells = cells._replace(probes=2 * cells.probes)
        self.original[rows] = shards.size
        return False

    def _misses_at_most(self, allowed: float, kept: np.ndarray) -> bool:
        """Step C: whether samples show that at most `allowed` of the `kept` rows are misses.

        Samples are drawn until an upper bound on the misses is within that, or their estimate is
        beyond it. Where copies are too rare for any bound, a large sample must have no miss. The
        recall then rests on the made-up copies that the cells were tuned on.
        """
        doubted = np.random.default_rng(len(kept)).permutation(kept[~self.labeled[kept]])
        total, misses = len(doubted), 0
        enough = math.ceil(_EXPECTED_MISSES * total / max(allowed, 1))
        size = max(min(enough, _LARGE_SAMPLE, self.shards.part_rows), 1)
        for start in range(0, min(total, _MOST_SAMPLES * size), size):
            misses += self._count_misses(np.sort(doubted[start : start + size]), kept)
            if (checked := start + size) >= total:
                return misses <= allowed
            if misses * total / checked > allowed:
                return False
            if most_misses(misses) * total / checked <= allowed:
                return True
            if misses == 0 and checked >= _LARGE_SAMPLE:
                return True
        return total == 0

    def _count_misses(self, sample: np.ndarray, kept: np.ndarray) -> int:
        """How many rows of an ascending `sample` copy an earlier one of the `kept` rows."""
        shards, turns = self.shards, np.zeros(self.shards.size, np.int32)
        turns[kept] = np.arange(len(kept))
        queries = shards.take(sample).persist()  # first, for the reason given in `in_rounds`
        tasks = [
            task(has_earlier_copy, queries, shards.take(x), (turns[sample], turns[x]), self.least)
            for x in shards.blocks(np.sort(kept))
        ]
        return int(np.any(dask.compute(*tasks), axis=0).sum())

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
            tasks = [task(_copies_of, table, shards.take(rows), self.least) for rows in blocks]
            for rows, found in zip(blocks, dask.compute(*tasks), strict=True):
                self._record(rows, kept, found)
            waiting = waiting[self.original[waiting] == shards.size]

    def _record(self, rows: np.ndarray, originals: np.ndarray, found: _Found) -> None:
        """Store what a task `found` for its `rows`, whose positions refer to `originals`."""
        places, cosines = found
        known = cosines > -np.inf
        self.original[rows[known]] = originals[places[known]]
        self.cosines[rows[known]] = cosines[known]


def _components(links: np.ndarray, size: int) -> np.ndarray:
    """The number of each row's connected component, for `links` of shape (2, links)."""
    graph = sparse.coo_array((np.ones(links.shape[1], bool), tuple(links)), shape=(size, size))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def _in_turn(table: Any, rows: np.ndarray) -> Any:
    """Reorder a delayed table, which holds the rows `sort(rows)`, into the order of `rows`."""
    return table[np.argsort(np.argsort(rows)).astype(np.int32)]


def _settle(
    table: np.ndarray, labeled: np.ndarray, groups: np.ndarray | None, least: float, recall: float
) -> _Found:
    """The task that de-duplicates one table, whose rows are sorted by group and then by turn."""
    found = find_copies(Table(table), least, labeled=labeled, groups=groups, recall=recall)
    return np.asarray(found.original), np.asarray(found.similarity)


def _copies_of(kept: np.ndarray, table: np.ndarray, least: float) -> _Found:
    """The task that finds, for each row of `table`, a row of `kept` that it is a copy of.

    That must be the earliest, and not the most similar. So a search for the most similar only
    screens for suspects, and those are de-duplicated behind the kept rows.
    """
    places, cosines = map(np.array, match(table, kept, least - _ROUNDING, 1.0))
    if (suspects := cosines > -np.inf).any():
        both = np.vstack([kept, table[suspects]])
        found = find_copies(Table(both), least, labeled=np.arange(len(both)) < len(kept))
        originals, values = (np.asarray(x)[len(kept) :] for x in (found.original, found.similarity))
        places[suspects] = originals
        cosines[suspects] = np.where(originals < len(kept), values, -np.inf)
    return places, cosines
