"""Telling whether a table has the rows that a result was computed from, in the same order.

A result names rows by position, but readers order the same shards differently: Dask puts part.10
after part.9, and pandas before part.2. So a result keeps a digest of its features. With h_i a
64-bit hash of row i, that is (n, Σ h_i, Σ i · h_i), modulo 2⁶⁴. The first sum ignores the order, so
it tells the same rows in another order, which are refused, from other values under the same name,
such as features before they were standardised, which are taken by position.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from ..records import with_fields
from ..status import SelectionError
from ..tracing import is_traced
from ._arrays import as_matrix, as_real
from ._containers import read_vectors
from ._frames import (
    as_series,
    columns_of,
    is_frame_or_column,
    is_instance,
    names_of,
    select_columns,
)
from ._partitioned import PERSIST, in_memory, is_dask, is_dask_frame

P = ParamSpec("P")
T = TypeVar("T")

_MODULUS = 2**64
_BLOCK_ENTRIES = 2**16  # that are hashed at once, within the cache


class Digest(NamedTuple):
    """A summary of some rows and of their order, from their hashes h_i. Sums are modulo 2⁶⁴."""

    size: int
    total: int  # Σ h_i
    moment: int  # Σ i · h_i

    def reorders(self, other: "Digest | None") -> bool:
        """Whether these are the other's rows in another order."""
        return other is not None and self != other and self[:2] == other[:2]


class Reading(NamedTuple):
    """The number of rows and the digests that one reading of a table, or of a partition, gave."""

    size: int
    features: Digest | None  # None if the table lacks the features
    index_labels: Digest | None  # None unless the table is pandas' or Dask's


class Origin(NamedTuple):
    """The features that a result was computed from.

    Attributes:
        names: Their columns' names, if they have any.
        width: Their number of entries in a row.
        reading: Their digests.
        token: If they were a Dask collection, its name, which stands for the steps that compute it.
    """

    names: list[Any] | None
    width: int
    reading: Reading
    token: str | None

    def read(self, table: Any) -> Reading:
        """The digests of a table in memory, or of a partition."""
        size, features = table.shape[0] if hasattr(table, "shape") else len(table), None
        for candidate in self._candidates(table):
            with contextlib.suppress(SelectionError):  # such as text under the features' name
                if (numbers := as_real(candidate, "features")).shape == (size, self.width):
                    features = digest_features(numbers)
                    break
        return Reading(size, features, digest_index(table))

    def _candidates(self, table: Any) -> Iterable[Any]:
        """The parts of a table that may be the features."""
        if (names := names_of(table)) is None:
            if isinstance(table, np.ndarray) and table.shape[1:] == (self.width,):
                return [table]
            return _tables_of_vectors([table])
        if self.names is None or len(names) == 1:
            whole = [table] if len(names) == self.width else []
            return [*whole, *_tables_of_vectors(x for _, x in columns_of(table) or ())]
        if names == self.names:
            return [table]
        return [select_columns(table, self.names)] if set(self.names) <= set(names) else []

    def check(self, table: Any, name: str, reading: Reading | None = None) -> None:
        """Refuse a table that has the features' rows in another order.

        A Dask collection comes with its `reading`. Where Dask read either side, pandas' index
        labels speak for a table that lacks the features.
        """
        own, reading = self.reading, reading or self.read(table)
        if reading.size != own.size or reading.features == own.features:
            return
        if is_dask(table) and self.token == _token_of(table, self.names):
            refuse_change()
        witnesses = [(reading.features, own.features)]
        if is_dask(table) or self.token is not None:
            witnesses.append((reading.index_labels, own.index_labels))
        if any(theirs is not None and theirs.reorders(ours) for theirs, ours in witnesses):
            raise SelectionError(
                f"{name} has the rows of the features in another order, so their positions would "
                "name other rows. Take both from one frame, read once in one way. Dask, pandas "
                "and polars order shards such as part.10 differently, and from_pandas sorts by "
                "the index unless it is given sort=False."
            )


def _tables_of_vectors(columns: Iterable[Any]) -> list[np.ndarray]:
    """Each of these columns whose cells are vectors, as a 2-D array."""
    found = []
    for column in columns:
        with contextlib.suppress(SelectionError):
            found += [] if (vectors := read_vectors(column)) is None else [vectors.table()]
    return found


def _token_of(collection: Any, names: list[Any] | None = None) -> str:
    """Dask's name for a collection, or for those of its columns that have the `names`."""
    if not is_dask_frame(collection):
        return collection.name
    if names and set(names) <= set(names_of(collection) or ()):
        collection = collection[names[0] if len(names) == 1 else names]
    return collection.expr._name


def refuse_change() -> None:
    """Raise the error for a Dask collection whose second reading differs from its first."""
    raise SelectionError(
        "This Dask collection gave other rows, or another order, when it was read again, as it "
        f"may after a shuffle or a random step, or if its files have changed. {PERSIST}"
    )


def digest_features(table: np.ndarray) -> Digest:
    """The digest of features of shape (n, d).

    They are hashed as float32, so equal numbers of any type agree. All rows that are not finite in
    float32 have the same hash.
    """
    multipliers = _mixed(np.arange(1, table.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    hashes, step = np.zeros(len(table), np.uint64), max(_BLOCK_ENTRIES // len(multipliers), 1)
    for start in range(0, len(table), step):
        with np.errstate(over="ignore"):
            block = np.asarray(table[start : start + step], np.float32)
        sums = block.view(np.uint32).astype(np.uint64) @ multipliers
        hashes[start : start + step] = np.where(np.isfinite(block).all(axis=1), sums, 0)
    return _digest(_mixed(hashes))


def digest_index(table: Any) -> Digest | None:
    """The digest of the index labels of pandas' frame or column. None for any other table."""
    if not is_instance(table, "pandas", "DataFrame", "Series"):
        return None
    import pandas as pd

    return _digest(pd.util.hash_pandas_object(table.index).to_numpy())


def _mixed(words: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64, after which each bit depends on all the others."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        words = (words ^ (words >> shift)) * np.uint64(factor)
    return words ^ (words >> 31)


def _digest(hashes: np.ndarray) -> Digest:
    positions = np.arange(len(hashes), dtype=np.uint64)
    return Digest(len(hashes), int(hashes.sum()), int(hashes @ positions))


def joined(readings: Iterable[Reading]) -> Reading:
    """The reading of a whole table, from those of its partitions."""
    filled = [reading for reading in readings if reading.size]

    def whole(parts: list[Digest | None]) -> Digest | None:
        size = total = moment = 0
        for part in parts:
            if part is None:
                return None
            moment += part.moment + size * part.total
            size, total = size + part.size, total + part.total
        return Digest(size, total % _MODULUS, moment % _MODULUS)

    features, labels = [x.features for x in filled], [x.index_labels for x in filled]
    return Reading(sum(x.size for x in filled), whole(features), whole(labels))


def origin_of(data: Any, width: int, reading: Reading) -> Origin:
    """The origin of features in any container, given their digests."""
    names = names_of(data)
    if names is None:
        column = data if is_dask_frame(data) else as_series(data)
        names = None if column is None or column.name in (None, "") else [column.name]
    return Origin(names, width, reading, _token_of(data, names) if is_dask(data) else None)


def with_origin(result: T, origin: Origin) -> T:
    """The result, with an `_origin` for its `rows` to check.

    That is no field, so it stays behind at any `jit`, and results of other data share programs.
    """
    return with_fields(result, _origin=origin)


def keeps_origin(function: Callable[P, T]) -> Callable[P, T]:
    """Give a function's result the origin of its argument `data`, if that is a frame or a column.

    A Dask collection is read once, into memory. An array's rows have only their positions.
    """
    place = list(inspect.signature(function).parameters).index("data")

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> T:
        data = args[place] if place < len(args) else kwargs.get("data")
        if not (is_dask(data) or is_frame_or_column(data)):
            return function(*args, **kwargs)
        table = in_memory(data)
        if place < len(args):
            result = function(*args[:place], table, *args[place + 1 :], **kwargs)
        else:
            result = function(*args, **kwargs | {"data": table})
        if is_traced(result):
            return result
        try:
            features = as_matrix(table, "features")
        except SelectionError:  # the kernel of a selector of the caller's may read text
            return result
        reading = Reading(len(features), digest_features(features), digest_index(table))
        return with_origin(result, origin_of(data, features.shape[1], reading))

    return call
