"""Linking the near-copies of a pool that is too large for one task, without meeting every pair.

1. List each row in its few nearest cells (`_overlap.py`), and count each cell's rows.
2. Pack whole cells into parts that fit a task, and shuffle each row to all of its cells.
3. Within each cell, find the connected components of the pairs that reach the threshold. Link each
   row to the first of its component, so that even a crowd of copies needs only one link a row.

A cell that is too large for a task is mostly one crowd of copies. All its rows are linked, without
being compared. That is safe, since a link only says which rows must be searched together.
"""

import dask
import numpy as np

from .._duplicates import find_groups
from .._neighbors import Table
from ._overlap import Cells, cells_of
from ._shards import Shards
from ._shuffle import Parcels, deliver, pack
from ._tasks import evenly, runs_of_groups, task


def find_links(shards: Shards, rows: np.ndarray, cells: Cells, threshold: float) -> np.ndarray:
    """Links among these ascending `rows`, as row numbers of shape (2, links)."""
    blocks = evenly(rows, max(shards.part_rows // cells.probes, 1))  # whose copies fit a task
    shared, count = dask.delayed(cells, traverse=False), len(cells.centers)
    listed = dask.compute(*(task(cells_of, shards.take(block), shared) for block in blocks))
    sizes = np.sum([np.bincount(x.ravel(), minlength=count + 1) for x in listed], axis=0)
    sizes[count] = 0  # the rows of zeros

    links = [np.zeros((2, 0), np.int32)]
    for cell in np.flatnonzero(sizes > shards.part_rows):
        crowd = rows[np.concatenate([(x == cell).any(axis=1) for x in listed])]
        links.append(np.stack([crowd[:-1], crowd[1:]]))
        sizes[cell] = 0

    ends = np.cumsum(sizes)
    if stops := [run.stop for run in runs_of_groups(ends, shards.part_rows)]:
        owners = dask.delayed(np.where(sizes > 0, np.searchsorted(stops, ends), -1))
        entry = np.dtype([("place", "i4"), ("cell", "i4"), ("row", shards.dtype, (shards.width,))])
        starts = np.cumsum([0, *map(len, blocks)])
        parcels = [
            task(_send, shards.take(block), listed[number], starts[number], owners, entry, number)
            for number, block in enumerate(blocks)
        ]
        parts = deliver(parcels, len(stops), entry)
        tasks = [task(_link, part, shards.part_rows, threshold) for part in parts]
        links += [rows[places].astype(np.int32) for places in dask.compute(*tasks)]
    return np.hstack(links)


def _send(
    features: np.ndarray,
    listed: np.ndarray,
    start: int,
    owners: np.ndarray,
    entry: np.dtype,
    block: int,
) -> Parcels:
    """The task that packs one block, with an `entry` for each row in each of its `listed` cells.

    An entry has the row's place among all the rows searched, which is `start` for the block's
    first. `owners` has each cell's part, or −1 if the cell is not searched.
    """
    places, ranks = np.nonzero(owners[listed] >= 0)
    entries = np.empty(len(places), entry)
    entries["place"], entries["cell"] = start + places, listed[places, ranks]
    entries["row"] = features[places]
    return pack(entries, owners[entries["cell"]], block)


def _link(entries: np.ndarray, length: int, threshold: float) -> np.ndarray:
    """The task for step 3 in one part. Its links are places, of shape (2, links).

    Every part is padded to one `length`, so that all share their compiled programs. The padding is
    rows of zeros, each in a group of its own.
    """
    spare = length - len(entries)
    table = Table(np.pad(entries["row"], ((0, spare), (0, 0))))
    groups = np.append(entries["cell"], entries["cell"].max() + 1 + np.arange(spare))
    firsts = np.asarray(find_groups(table, threshold, groups=groups))
    later = np.flatnonzero(firsts != np.arange(length))
    return entries["place"][np.stack([firsts[later], later])]
