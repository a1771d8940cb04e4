"""`select` on a Dask collection: near rows are brought together in parts, which share the picks.

1. If the valid rows are more than one task holds, and over 256 for each pick, go on with a weighted
   sample of them. If the rows then fit one task, it makes all the picks.
2. Otherwise cut them into *parts* that each fit a task, with near rows together (`_cells.py`), and
   share the picks out among the parts by their weight (`_budget.py`).
3. Each part runs the in-memory `select` for its share, and the parts' picks are interleaved.

A part with few picks would choose badly near its borders. In that case each part first picks a
*summary*: many rows, each weighted by the rows nearest to it. One last task picks from those.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dask
import jax
import numpy as np

from .. import _select as one_process
from .._core.inputs import (
    Importance,
    Rows,
    as_count,
    as_key,
    as_labeled,
    check_count,
    make_pool,
    refuse_count,
    with_origin,
)
from .._core.results import Selection, conclude
from .._core.status import Status, require
from .._explain import explain
from .._optim import GreedyInfo
from ._budget import share_out, without_crowds
from ._cells import cut_into_parts
from ._shards import read_shards
from ._shuffle import gather_parts
from ._tasks import computed, task

_ROWS_PER_PICK = 256  # a sample with so many serves as well as the pool, as it does in memory
# With fewer picks in a part, its borders cost accuracy. The parts then send weighted summaries to
# one last task, if that holds so many rows for each pick.
_FEWEST_IN_A_PART, _SUMMARY_PER_PICK = 128, 6
_UNINFORMATIVE = (
    "Only {0} of the {1} picks are informative. The others were made by a tie rule, although "
    "distinct rows remain. Look for a wild value, or for an importance that is mostly zero."
)


def select_on_dask(
    data: Any,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: Any = None,
    valid: Any = None,
    importance: Any = None,
) -> Selection[GreedyInfo]:
    """`jaxsel.select`, for features that are a Dask collection."""
    k = as_count(k, "k")
    bits = None if key is None else np.asarray(jax.random.key_data(as_key(key)))
    labeled, valid, importance = computed(labeled, valid, importance)
    shards = read_shards(data, "data", valid, labeled=labeled, importance=importance)
    size, rng = shards.size, np.random.default_rng(0 if bits is None else bits)
    pool, checks = make_pool(size, jax.device_get(as_labeled(labeled, size)), shards.valid)
    refuse_count(k, pool.candidates)
    (checks := checks | check_count(np.int32(k), pool.candidates)).report()
    weights = _as_weights(importance, shards.valid)
    if k == 0:
        none: Any = np.zeros(0, np.float32)
        return jax.device_put(conclude(none, size, GreedyInfo(none), checks))

    rows, labeled = np.flatnonzero(shards.valid), np.asarray(pool.labeled)
    enough = max(shards.part_rows, _ROWS_PER_PICK * k, 4 * labeled.sum())
    if sampled := len(rows) > enough:
        rows, weights = _sample(pool.candidates, labeled, weights, enough, rng)
    room, split = shards.part_rows, len(rows) > shards.part_rows

    def in_parts(function: Callable[..., Any], total: int, rows: np.ndarray, weights: Any) -> Any:
        """Share `total` picks among parts of `rows`. Returns the parts with any, and their results.

        `function` is the task, which gets a part's table and its number of picks.
        """
        parts, counts = [rows], np.array([total])
        if len(rows) > room:
            places, boxes = cut_into_parts(shards, rows, rng)
            mass = np.ones(len(rows)) if weights is None else weights[rows]
            counts = share_out(total, places, mass, labeled[rows], boxes)
            if thinned := without_crowds(total, mass, labeled[rows], boxes):
                weights = np.zeros(size)
                kept, weights[rows] = thinned
                places = [part[kept[part]] for part in places]
            parts, counts = [rows[places[x]] for x in np.flatnonzero(counts)], counts[counts > 0]
        tasks = [
            task(function, table, count, bits, labeled[x], None if weights is None else weights[x])
            for table, x, count in zip(gather_parts(shards, parts), parts, counts, strict=True)
        ]
        return parts, dask.compute(*tasks)

    few = k < _FEWEST_IN_A_PART * len(rows) / room
    if split and few and _SUMMARY_PER_PICK * (k + labeled.sum()) <= room:
        parts, found = in_parts(_summarize, room - labeled.sum(), rows, weights)
        chosen, weights = labeled.copy(), np.zeros(size)
        for part, (places, mass) in zip(parts, found, strict=True):
            chosen[part[places]], weights[part[places]] = True, mass
        rows = np.flatnonzero(chosen)
    parts, found = in_parts(_select_in, k, rows, weights)

    # The parts take turns, so that the first picks are spread over the pool too.
    turns = [np.arange(0.5, len(x.indices)) / len(x.indices) for x in found]
    order = np.argsort(np.concatenate(turns), kind="stable")
    indices = np.concatenate([part[x.indices] for part, x in zip(parts, found, strict=True)])[order]
    gains: Any = np.concatenate([x.info.gains for x in found])[order]
    informative: Any = np.int32(sum(x.informative for x in found))
    checks |= require(informative == k, Status.OK, _UNINFORMATIVE, informative, k)
    approximate = bool(sampled or split or found[0].approximate)
    selection = conclude(indices, size, GreedyInfo(gains), checks, approximate)
    selection = jax.device_put(replace(selection, _informative=informative))
    return with_origin(selection, shards.origin).check()


def _as_weights(importance: Any, valid: np.ndarray) -> np.ndarray | None:
    """`importance`, checked, as a weight for each row; or None if there is none."""
    kind, size = Importance(), len(valid)
    if (weights := jax.device_get(kind.read(importance, "importance", size))) is not None:
        dtype = jax.dtypes.canonicalize_dtype(weights.dtype)
        weights, check = kind.validate(weights, "importance", Rows(size, valid, dtype))
        check.report()
    return weights


def _sample(
    candidates: Any, labeled: np.ndarray, weights: Any, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """The labelled rows and a sample of the others, with weights that make up for the rest.

    This is priority sampling (Duffield, Lund and Thorup 2007), which keeps every heavy row.
    """
    rows, count = np.flatnonzero(candidates), size - labeled.sum()
    if weights is None and labeled.any():  # which stand only for themselves
        weights = np.ones(len(labeled), np.float32)
    uniforms = 1 - rng.random(len(rows))
    priority = (1 if weights is None else weights[rows]) / uniforms
    # Rows of no weight come last, in random order.
    order = np.argpartition(-np.where(priority > 0, priority, -uniforms), count)
    drawn = rows[order[:count]]
    if weights is not None:
        weights = weights.copy()
        weights[drawn] = np.maximum(weights[drawn], priority[order[count]])
    return np.sort(np.concatenate([drawn, np.flatnonzero(labeled)])), weights


def _select_in(
    table: np.ndarray, k: int, bits: Any, labeled: np.ndarray, weights: np.ndarray | None
) -> Selection[GreedyInfo]:
    """The task that picks k rows of one part. `bits` is the key's data, or None."""
    key = None if bits is None else jax.random.wrap_key_data(bits, impl="threefry2x32")
    weights = weights if weights is not None and weights.any() else None
    return jax.device_get(
        one_process.select(table, int(k), key=key, labeled=labeled, importance=weights)
    )


def _summarize(
    table: np.ndarray, k: int, bits: Any, labeled: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The task that summarises a part: k picks and its labelled rows, as positions in the table.

    Also returns the total weight of the rows that are nearest to each of those.
    """
    picks = _select_in(table, k, bits, labeled, weights).indices
    places = np.concatenate([picks, np.flatnonzero(labeled)])
    return places, np.bincount(explain(table, places).nearest, weights)[places]
