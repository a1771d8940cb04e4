"""Some rows of a Dask collection, as a collection.

A first reading counts and checks the rows, and learns the columns' types. The result is lazy, and
reads again only the partitions that it has rows of.
"""

import contextlib
import functools
from typing import Any, NamedTuple

import numpy as np

from ._origin import Origin, Reading, digest_index, joined, refuse_change
from ._partitioned import (
    EXACT_IN_FLOAT64,
    configured,
    is_dask_frame,
    partitions_of,
    refuse_rounded,
    removing_spills,
    with_checked_integers,
)

_NAME = "The table"


def lazy_rows(table: Any, positions: np.ndarray, origin: Origin | None) -> tuple[Any, int]:
    """A collection's rows at some positions, in that order; and how many rows it has in all."""
    if not is_dask_frame(table):
        return _of_array(table, positions, origin)
    import dask

    frame = table.to_frame(name="values") if table.ndim == 1 else table
    with removing_spills():
        describe = dask.delayed(functools.partial(_describe, origin))
        descriptions = dask.compute(*map(describe, partitions_of(frame)))
    reading = joined(x.reading for x in descriptions)
    if origin is not None:
        origin.check(table, _NAME, reading)
    rows = _of_frame(frame, positions[positions < reading.size], origin, descriptions)
    return rows["values"].rename(table.name) if table.ndim == 1 else rows, reading.size


def _of_array(array: Any, positions: np.ndarray, origin: Origin | None) -> tuple[Any, int]:
    """`lazy_rows` for a Dask array. Its order is checked only if it is as wide as the features."""
    import dask

    whole = array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array
    if origin is not None and array.shape[1:] == (origin.width,):
        blocks = whole.rechunk({1: -1}).to_delayed()[:, 0]
        readings = dask.compute(*map(dask.delayed(origin.read), blocks))
        origin.check(array, _NAME, joined(readings))
        block_of = functools.partial(_checked_block, origin, readings)
        whole = whole.rechunk({1: -1}).map_blocks(block_of, meta=array._meta)
    return with_checked_integers(whole)[positions[positions < len(whole)]], len(whole)


def _checked_block(
    origin: Origin, readings: list[Reading], block: np.ndarray, block_id: tuple[int, ...] = ()
) -> np.ndarray:
    """The block itself, unless its digest differs from the one at its first reading."""
    if origin.read(block) != readings[block_id[0]]:
        refuse_change()
    return block


class _Description(NamedTuple):
    """A partition at its first reading."""

    reading: Reading
    dtypes: dict[Any, Any]  # pandas' type for each column
    contents: dict[Any, Any]  # Arrow's type for each column of objects that has one


def _read(origin: Origin | None, partition: Any) -> Reading:
    """A partition's size and digests: of its index, and given an `origin`, of its features."""
    if origin is None:
        return Reading(len(partition), None, digest_index(partition))
    return origin.read(partition)


def _describe(origin: Origin | None, partition: Any) -> _Description:
    """Read a partition for the first time. Nested integers that were rounded are refused."""
    import pyarrow as pa

    contents = {}
    for label, column in partition.items():
        if column.dtype == object:
            with contextlib.suppress(pa.ArrowException):
                contents[label] = kind = _arrow_type(column.to_numpy())
                if "double" in str(kind) and _was_rounded(pa.array(column, kind)):
                    refuse_rounded(f"Column {label!r}", "pyarrow")
    return _Description(_read(origin, partition), dict(partition.dtypes), contents)


def _arrow_type(cells: np.ndarray) -> Any:
    """Arrow's type for a column of objects.

    pandas reads a map as a list of pairs, which Arrow would take for a list of lists.
    """
    import pyarrow as pa

    first = next((x[0] for x in cells if isinstance(x, list) and x), None)
    if not (isinstance(first, tuple) and len(first) == 2):
        return pa.infer_type(cells, from_pandas=True)
    pairs = [pair for cell in cells if isinstance(cell, list) for pair in cell]
    keys, values = ([pair[i] for pair in pairs] for i in (0, -1))
    return pa.map_(pa.infer_type(keys), pa.infer_type(values, from_pandas=True))


def _was_rounded(array: Any) -> bool:
    """Whether nested floats look like 64-bit integers that pandas converted for a null's sake."""
    import pyarrow as pa

    if pa.types.is_struct(array.type):
        return any(map(_was_rounded, array.flatten()))
    if pa.types.is_nested(array.type):
        return _was_rounded(array.values)
    if array.type != pa.float64() or not array.null_count:
        return False
    sizes = np.abs(array.drop_null().to_numpy())
    return bool(np.any((sizes >= EXACT_IN_FLOAT64) & (sizes <= 2.0**64)))


def _of_frame(
    frame: Any, positions: np.ndarray, origin: Origin | None, descriptions: list[_Description]
) -> Any:
    """The lazy frame of the rows at `positions`, given each partition's first reading.

    If the positions ascend, the rows keep their partitions. Otherwise they are regrouped in the
    order asked for, into partitions as long as the frame's longest.
    """
    import dask.dataframe

    sizes = [x.reading.size for x in descriptions]
    starts, turns = np.cumsum([0, *sizes]), np.argsort(positions, kind="stable")
    runs = np.split(turns, np.searchsorted(positions[turns], starts[1:-1]))
    dtypes = _common_dtypes(frame._meta, descriptions)
    take = dask.delayed(functools.partial(_take, origin, dtypes))
    pieces = [
        (take(partition, positions[run] - start, dask.delayed(first.reading, traverse=False)), run)
        for partition, start, run, first in zip(
            partitions_of(frame), starts, runs, descriptions, strict=False
        )
        if len(run)
    ]
    ascending = np.all(np.diff(positions) >= 0)
    partitions = [x for x, _ in pieces] if ascending else _in_turn(pieces, max(sizes))
    blank = frame._meta.astype(dtypes)
    with configured({"dataframe.convert-string": False}):  # or vectors would become text
        return dask.dataframe.from_delayed(
            partitions or dask.delayed(blank), _declared(blank, descriptions), verify_meta=False
        )


def _take(
    origin: Origin | None, dtypes: dict[Any, Any], partition: Any, rows: np.ndarray, first: Reading
) -> Any:
    """Some `rows` of a partition, which is refused if it has changed since its `first` reading."""
    if _read(origin, partition) != first:
        refuse_change()
    return partition.iloc[rows].astype(dtypes)


def _in_turn(pieces: list[tuple[Any, np.ndarray]], size: int) -> list[Any]:
    """Regroup delayed pieces of a frame into frames of `size` rows, in the order of the result.

    Each piece comes with its rows' *turns*: their positions in the result. Dask's own sort would
    read the pieces twice, and leave its spill on disk.
    """
    import dask

    sent: dict[int, list[tuple[Any, np.ndarray]]] = {}
    for piece, turns in pieces:
        for number in np.unique(turns // size).tolist():
            rows = np.flatnonzero(turns // size == number)
            sent.setdefault(number, []).append((piece.take(rows), turns[rows]))
    return [dask.delayed(_merge)(sent[number]) for number in sorted(sent)]


def _merge(parcels: list[tuple[Any, np.ndarray]]) -> Any:
    """One frame from some pairs of (rows, their turns), sorted by turn."""
    import pandas as pd

    frames, turns = zip(*parcels, strict=True)
    return pd.concat(frames).iloc[np.argsort(np.concatenate(turns))]


def _common_dtypes(blank: Any, descriptions: list[_Description]) -> dict[Any, Any]:
    """One type for each column of categories or integers whose partitions have several."""
    import pandas as pd

    common = {}
    for label, declared in blank.dtypes.items():
        found = [x.dtypes[label] for x in descriptions if x.reading.size]
        if isinstance(declared, pd.CategoricalDtype):
            if found and all(isinstance(x, pd.CategoricalDtype) for x in found):
                categories = found[0].categories.append([x.categories for x in found[1:]])
                common[label] = pd.CategoricalDtype(categories.unique(), found[0].ordered)
        elif declared.kind in "iu":
            nullable = [x for x in found if isinstance(x, pd.api.extensions.ExtensionDtype)]
            common |= {label: nullable[0]} if nullable else {}
    return common


def _declared(blank: Any, descriptions: list[_Description]) -> Any:
    """The empty frame that declares the result's types to Dask, with Arrow's types for objects.

    `to_parquet` infers its schema from that frame, and would take a column of objects for text. The
    partitions keep their objects, since pandas cannot read back the Arrow lists that it writes.
    """
    import pandas as pd
    import pyarrow as pa

    blank, contents = blank.copy(), [x.contents for x in descriptions if x.reading.size]
    for label in set(contents[0]).intersection(*contents) if contents else ():
        kinds = [each[label] for each in contents]
        kinds = [x for x in kinds if x != pa.list_(pa.null())] or kinds  # as empty maps look
        with contextlib.suppress(pa.ArrowException):
            schemas = [pa.schema({"column": kind}) for kind in kinds]
            common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
            blank[label] = pd.array([], pd.ArrowDtype(common))
    return blank
