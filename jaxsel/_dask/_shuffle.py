"""Bringing scattered rows together, by Dask's shuffle, which spills to disk as it goes.

A *part* is a set of rows that one task needs, and a *block* a run of rows that are read together.
Each block packs its rows of each part into one *parcel* of bytes. The shuffle then moves those few
parcels, and not single rows.
"""

from typing import Any, TypeAlias

import dask.dataframe
import numpy as np
import pandas as pd
import pyarrow as pa

from .._core.inputs import shuffled_partitions
from ._shards import Shards
from ._tasks import task

# A row for each parcel of one block: its part, the block, and its bytes.
Parcels: TypeAlias = pd.DataFrame


def gather_parts(shards: Shards, parts: list[np.ndarray]) -> list[Any]:
    """A delayed table for each of the `parts`: disjoint arrays of ascending row numbers."""
    if len(parts) < 2:
        return [shards.take(rows) for rows in parts]
    owners = np.full(shards.size, -1, np.min_scalar_type(-len(parts)))
    for number, rows in enumerate(parts):
        owners[rows] = number
    parcels = [
        task(pack, shards.take(rows), owners[rows], number)
        for number, rows in enumerate(shards.blocks(np.flatnonzero(owners >= 0)))
    ]
    return deliver(parcels, len(parts), np.dtype((shards.dtype, (shards.width,))))


def pack(rows: np.ndarray, owners: np.ndarray, block: int) -> Parcels:
    """The parcels of one block, whose `rows` belong to the parts `owners`."""
    order = np.argsort(owners, kind="stable")
    parts, starts = np.unique(owners[order], return_index=True)
    return _parcels(parts, block, [rows[x].tobytes() for x in np.split(order, starts)[1:]])


def deliver(parcels: list[Any], parts: int, row: np.dtype) -> list[Any]:
    """A delayed array for each part, from each block's delayed `pack`. `row` is one row's type."""
    frame = dask.dataframe.from_delayed(parcels, _parcels([], 0, []), verify_meta=False)
    frame = frame.set_index("part", divisions=list(range(parts + 1)))
    return [task(_unpack, part, row) for part in shuffled_partitions(frame)]


def _parcels(parts: Any, block: int, contents: list[bytes]) -> Parcels:
    features = pd.array(contents, pd.ArrowDtype(pa.large_binary()))
    return pd.DataFrame({"part": np.array(parts, np.int64), "block": block, "features": features})


def _unpack(parcels: Parcels, row: np.dtype) -> np.ndarray:
    """One part's rows. Its parcels arrive in any order, so they are sorted by block."""
    return np.frombuffer(b"".join(parcels.sort_values("block")["features"]), row)
