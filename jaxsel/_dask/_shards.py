"""Features in partitions, which are read anew whenever they are needed and so never pile up."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import dask
import numpy as np

from .._core.inputs import (
    as_array,
    as_real,
    as_valid,
    is_dask,
    is_instance,
    is_sparse,
    partitions_of,
)
from .._core.operators import Kernel
from .._core.status import SelectionError
from .._neighbors import table_of
from ._tasks import evenly, part_rows, task

_NULL, _NOT_FINITE = -1, -2  # in place of a vector's length


@dataclass(frozen=True)
class Shards:
    """Features whose valid rows are known to be finite, and of one length.

    Attributes:
        partitions: Delayed arrays, frames or columns of vectors.
        starts: The number of each one's first row, and then n.
        valid: A mask. Only these rows may be taken.
    """

    partitions: list[Any]
    starts: np.ndarray
    valid: np.ndarray
    width: int
    dtype: np.dtype

    @property
    def size(self) -> int:
        return len(self.valid)

    @property
    def part_rows(self) -> int:
        return part_rows(self.width)

    def take(self, rows: np.ndarray) -> Any:
        """A delayed table of some rows, whose numbers ascend."""
        runs = np.split(rows, np.searchsorted(rows, self.starts[1:-1]))
        pieces = [
            task(_read, partition, _compact(run - start), self.dtype)
            for partition, start, run in zip(self.partitions, self.starts, runs, strict=False)
            if len(run)
        ]
        return pieces[0] if len(pieces) == 1 else task(np.concatenate, pieces)

    def blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        """Ascending rows, in runs that fit a task."""
        return evenly(rows, self.part_rows)


def _compact(rows: np.ndarray) -> slice | np.ndarray:
    """Consecutive rows as a slice, which adds nothing to Dask's graph."""
    first, last = int(rows[0]), int(rows[-1])
    return slice(first, last + 1) if last - first + 1 == len(rows) else rows.astype(np.int32)


def read_shards(data: Any, name: str, valid: Any = None) -> Shards:
    """Count and validate the rows, in one pass. `data` may be in memory too."""
    partitions = _partitions(data, name)
    reports = dask.compute(*(task(_inspect, partition, name) for partition in partitions))
    starts = np.cumsum([0, *(len(report.lengths) for report in reports)])
    if not 0 < (size := int(starts[-1])) < np.iinfo(np.int32).max:
        raise SelectionError(f"{name} has {size} rows, but must have from 1 to 2³¹ − 2.")
    valid = np.ones(size, bool) if valid is None else np.asarray(as_valid(valid, size))
    lengths = np.concatenate([report.lengths for report in reports])
    # The commonest length, so that the odd row is blamed even if it comes first.
    width = int(np.bincount(lengths[valid & (lengths > 0)], minlength=2)[1:].argmax()) + 1
    if (faulty := valid & (lengths != width)).any():
        row = int(faulty.argmax())
        partition = np.searchsorted(starts, row, side="right") - 1
        faults = {_NULL: "is null, or is no vector", _NOT_FINITE: "holds NaN, infinity or a null"}
        fault = faults.get(lengths[row], f"has length {lengths[row]}, where most have {width}")
        raise SelectionError(
            f"In {name}, row {row - starts[partition]} of partition {partition} (row {row} of the "
            f"whole) {fault}. Repair it, or leave it out."
        )
    dtype = np.result_type(bool, *(report.dtype for report in reports))
    return Shards(partitions, starts, valid, width, dtype)


def _partitions(data: Any, name: str) -> list[Any]:
    if is_instance(data, "dask.array", "Array"):
        if data.ndim == 2:
            return list(data.rechunk({1: -1}).to_delayed()[:, 0])
        raise SelectionError(f"{name} must be 2-D, with one row per item, not {data.shape}.")
    if is_dask(data):
        return partitions_of(data)
    if isinstance(data, Kernel) or is_sparse(data):
        raise SelectionError(f"Beside a Dask collection, {name} must be dense features.")
    table = np.asarray(table_of(data, name).features)
    return evenly(table, part_rows(table.shape[1]))


class _Report(NamedTuple):
    lengths: np.ndarray  # of each row's vector, or its fault
    dtype: np.dtype


def _inspect(partition: Any, name: str) -> _Report:
    if is_sparse(partition):
        raise SelectionError(f"{name} has sparse partitions, but on Dask they must be dense.")
    if len(partition) == 0:
        return _Report(np.zeros(0, np.int32), np.dtype(bool))
    if partition.ndim == 2:
        table = _numbers(partition, name)
        finite = np.isfinite(table).all(axis=1)
        return _Report(np.where(finite, table.shape[1], _NOT_FINITE).astype(np.int32), table.dtype)
    cells = partition.to_numpy()
    if text := next((cell for cell in cells[:1] if isinstance(cell, str)), None):
        raise SelectionError(
            f"{name} must hold vectors, but has text: {text[:40]!r}. If Dask made that of your "
            "vectors, build the frame under dask.config.set({'dataframe.convert-string': False})."
        )
    vector = np.ndarray, list, tuple
    lengths = np.array([len(x) if isinstance(x, vector) else _NULL for x in cells], np.int32)
    if not len(rows := np.flatnonzero(lengths > 0)):
        return _Report(lengths, np.dtype(bool))
    entries = _numbers(np.concatenate(cells[rows]), name)
    if entries.ndim != 1:
        raise SelectionError(f"{name} must hold vectors, but has lists of lists. Flatten them.")
    ends = np.cumsum(lengths[rows])
    faulty = np.searchsorted(ends, np.flatnonzero(~np.isfinite(entries)), side="right")
    lengths[rows[faulty]] = _NOT_FINITE
    return _Report(lengths, entries.dtype)


def _numbers(values: Any, name: str) -> np.ndarray:
    """Narrow types stay narrow, since they are yet to be shuffled."""
    if isinstance(values, np.ndarray) and (values := as_array(values)).dtype.kind in "biuf":
        return values
    return np.asarray(as_real(values, name))


def _read(partition: Any, rows: slice | np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A copy, since a view would keep the whole partition alive."""
    taken = getattr(partition, "iloc", partition)[rows]
    if taken.ndim == 1:
        taken = np.concatenate(taken.to_numpy()).reshape(len(taken), -1)
    return _numbers(taken, "features").astype(dtype, order="C")
