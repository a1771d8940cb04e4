"""`explain` a block at a time, with the picks' features in every task."""

from typing import Any

import dask
import jax
import numpy as np

from .. import _explain as one_process
from .._core.inputs import check_indices
from .._core.status import SelectionError
from .._explain import Explanation, as_picks
from ._shards import read_shards
from ._tasks import computed, task


def explain_on_dask(data: Any, picks: Any, *, valid: Any = None) -> Explanation:
    """`jaxsel.explain`, for features that are a Dask collection.

    Each task explains the picks' own rows and one block of the others. A further task explains the
    picks alone, so that their share of the counts and of the curve is counted only once.
    """
    picks, valid = computed(picks, valid)
    shards = read_shards(data, "data", valid)
    picks = np.asarray(as_picks(picks, size := shards.size))
    check_indices(picks, size, "picks").report()
    if not len(chosen := np.unique(picks[picks < size])):
        raise SelectionError("There are no picks to explain.")
    if len(outside := chosen[~shards.valid[chosen]]):
        raise SelectionError(f"Row {outside[0]} is a pick, but valid leaves it out.")

    # Computed first, on its own. In one graph, every partition would wait in memory for it.
    picked, slots = shards.take(chosen).persist(), np.searchsorted(chosen, picks)
    others = shards.valid.copy()
    others[chosen] = False
    blocks = shards.blocks(np.flatnonzero(others))
    alone, *found = dask.compute(
        task(_explain_with, picked, slots),
        *(task(_explain_with, picked, slots, shards.take(rows)) for rows in blocks),
    )
    nearest, distances = np.full(size, size, np.int32), np.zeros(size, alone.distances.dtype)
    nearest[chosen], count = chosen, len(chosen)
    counts, totals = alone.counts.copy(), (own := count * alone.curve.astype(float)).copy()
    for rows, part in zip(blocks, found, strict=True):
        nearest[rows], distances[rows] = chosen[part.nearest[count:]], part.distances[count:]
        # Every task counted the picks' own rows again.
        counts += part.counts - alone.counts
        totals += (count + len(rows)) * part.curve.astype(float) - own
    curve = (totals / shards.valid.sum()).astype(distances.dtype)
    return Explanation(*jax.device_put((nearest, distances, counts, curve)))


def _explain_with(picked: np.ndarray, slots: np.ndarray, *block: np.ndarray) -> Explanation:
    """The task that explains the rows `picked`, followed by those of a `block` if there is one.

    `slots` has each pick's position in `picked`, or a position past its end for an empty slot.
    """
    table = np.vstack([picked, *block])
    slots = np.where(slots < len(picked), slots, len(table))
    return jax.device_get(one_process.explain(table, slots))
