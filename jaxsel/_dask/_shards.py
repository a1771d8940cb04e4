"""Features in partitions, which are read anew whenever they are needed and so never pile up.

The first reading takes a digest, a hash of the rows and their order, of each partition. Every later
reading is checked against it, since a result names rows by their positions.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import dask
import numpy as np

from .._calls import warn_of_large_column
from .._core.inputs import (
    NULL,
    Digest,
    Origin,
    Reading,
    Vectors,
    as_array,
    as_real,
    as_valid,
    commonest_length,
    digest_features,
    digest_index,
    is_dask,
    is_instance,
    is_sparse,
    joined,
    origin_of,
    partitions_of,
    read_vectors,
    refuse_change,
)
from .._core.operators import Kernel
from .._core.status import SelectionError
from .._neighbors import Table, table_of
from ._tasks import evenly, part_rows, task

_NOT_FINITE = NULL - 1  # stands in for the length of a vector that is not finite
_JUDGED_ROWS = 1024  # how many rows `warn_of_units` looks at
_FAULTS = {NULL: "is null, or is no vector", _NOT_FINITE: "holds NaN, infinity or a null"}


@dataclass(frozen=True)
class Shards:
    """Features whose valid rows are known to be finite, and of one length.

    Attributes:
        partitions: Delayed tables, each of which raises if it has changed since the first reading.
        starts: The number of each partition's first row, and then n.
        valid: A mask of shape (n,). Only these rows may be taken.
        width: d, the length of a row.
        dtype: The type of the tables that `take` gives.
        origin: What a result keeps, so that its `rows` can recognise these features.
    """

    partitions: list[Any]
    starts: np.ndarray
    valid: np.ndarray
    width: int
    dtype: np.dtype
    origin: Origin

    @property
    def size(self) -> int:
        return len(self.valid)

    @property
    def part_rows(self) -> int:
        return part_rows(self.width)

    def take(self, rows: np.ndarray) -> Any:
        """A delayed array of these rows, shape (len(rows), d). Their numbers must ascend."""
        runs = np.split(rows, np.searchsorted(rows, self.starts[1:-1]))
        pieces = [
            task(_take, partition, _compact(run - start), self.dtype)
            for partition, start, run in zip(self.partitions, self.starts, runs, strict=False)
            if len(run)
        ]
        return pieces[0] if len(pieces) == 1 else task(np.concatenate, pieces)

    def blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        """Row numbers, cut into runs of nearly equal length that each fit a task."""
        return evenly(rows, self.part_rows)


def _compact(rows: np.ndarray) -> slice | np.ndarray:
    """Consecutive rows as a slice, which adds nothing to Dask's graph."""
    first, last = int(rows[0]), int(rows[-1])
    return slice(first, last + 1) if last - first + 1 == len(rows) else rows.astype(np.int32)


def read_shards(data: Any, name: str, valid: Any = None, **keywords: Any) -> Shards:
    """The features as `Shards`, after one pass that counts and checks the rows.

    `data` is a Dask collection, or dense features in memory, and `name` is for messages. `valid`
    and the `keywords` are per-row arguments in memory. A pandas column among them is refused if its
    index shows that it has the features' rows in another order.
    """
    partitions = _partitions(data, name)
    reports = dask.compute(*(task(_inspect, partition, name) for partition in partitions))
    starts = np.cumsum([0, *(len(report.lengths) for report in reports)])
    if not 0 < (size := int(starts[-1])) < np.iinfo(np.int32).max:
        raise SelectionError(f"{name} has {size} rows, but must have from 1 to 2³¹ − 2.")
    mask = np.ones(size, bool) if valid is None else np.asarray(as_valid(valid, size))
    lengths = np.concatenate([report.lengths for report in reports])
    # The commonest length, so that the odd row is blamed even if it comes first.
    width = commonest_length(lengths[mask])
    origin = origin_of(data, width, joined(report.reading for report in reports))
    for keyword, value in {"valid": valid, **keywords}.items():
        if is_instance(value, "pandas", "Series"):
            origin.check(value, keyword)
    if (faulty := mask & (lengths != width)).any():
        row = int(faulty.argmax())
        partition = np.searchsorted(starts, row, side="right") - 1
        fault = _FAULTS.get(lengths[row], f"has length {lengths[row]}, where most have {width}")
        raise SelectionError(
            f"In {name}, row {row - starts[partition]} of partition {partition} (row {row} of the "
            f"whole) {fault}. Repair it, or leave it out."
        )
    dtype = np.result_type(bool, *(report.dtype for report in reports))
    tables = [
        task(_read_again, partition, name, width, report.reading.features)
        for partition, report in zip(partitions, reports, strict=True)
    ]
    return Shards(tables, starts, mask, width, dtype, origin)


def warn_of_units(data: Any, shards: Shards) -> None:
    """Warn of a column that decides every cosine. It judges by the first valid rows."""
    if len(rows := np.flatnonzero(shards.valid)[:_JUDGED_ROWS]):
        warn_of_large_column(data, Table(shards.take(rows).compute()), None, by_angle=True)


def _partitions(data: Any, name: str) -> list[Any]:
    """The data's partitions, each with all its columns: delayed, or arrays if it is in memory."""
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
    """A partition at its first reading."""

    lengths: np.ndarray  # each row's length, or `NULL` or `_NOT_FINITE` if it is faulty
    dtype: np.dtype
    reading: Reading


def _inspect(partition: Any, name: str) -> _Report:
    vectors = _as_vectors(partition, name)
    lengths = vectors.lengths.astype(np.int32)
    ends = np.cumsum(vectors.lengths.clip(0))
    faulty = np.searchsorted(ends, np.flatnonzero(~np.isfinite(vectors.entries)), side="right")
    lengths[faulty] = _NOT_FINITE
    reading = Reading(len(lengths), digest_features(vectors.table()), digest_index(partition))
    return _Report(lengths, vectors.entries.dtype, reading)


def _read_again(partition: Any, name: str, width: int, first: Digest) -> np.ndarray:
    """A partition as an array of shape (rows, width), refused if its digest is not the `first`."""
    vectors = _as_vectors(partition, name)
    if digest_features(table := vectors.table()) != first:
        refuse_change()
    return table if table.shape[1] == width else vectors.table(width)


def _as_vectors(partition: Any, name: str) -> Vectors:
    """A partition's rows as real numbers, be it an array, a frame or a column of vectors."""
    if is_sparse(partition):
        raise SelectionError(f"{name} has sparse partitions, but on Dask they must be dense.")
    size = len(partition)
    if is_instance(partition, "pandas", "DataFrame") and partition.shape[1] == 1:
        vectors = read_vectors(partition.iloc[:, 0])
    else:
        vectors = read_vectors(partition)
    if vectors is None and partition.ndim == 2 and size:
        table = _numbers(partition, name)
        return Vectors(table.ravel(), np.full(size, table.shape[1]))
    if vectors is None and size and isinstance(text := partition.iloc[0], str):
        raise SelectionError(
            f"{name} must hold vectors, but has text: {text[:40]!r}. If Dask made that of your "
            "vectors, build the frame under dask.config.set({'dataframe.convert-string': False})."
        )
    lengths = np.full(size, NULL) if vectors is None else vectors.lengths
    if vectors is None or not len(vectors.entries):
        return Vectors(np.zeros(0, bool), lengths)
    if vectors.entries.ndim != 1:
        raise SelectionError(f"{name} must hold vectors, but has lists of lists. Flatten them.")
    return Vectors(_numbers(vectors.entries, name), lengths)


def _numbers(values: Any, name: str) -> np.ndarray:
    """The values as an array of numbers. Narrow types stay narrow, so that a shuffle moves less."""
    if isinstance(values, np.ndarray) and (values := as_array(values)).dtype.kind in "biuf":
        return values
    return np.asarray(as_real(values, name))


def _take(table: np.ndarray, rows: slice | np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`table[rows]` as a copy, since a view would keep the whole partition in memory."""
    return table[rows].astype(dtype, order="C")
