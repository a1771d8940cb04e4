"""Dask's collections: knowing one, showing how to make one, and taking rows of one.

A collection means that Dask is loaded, and only then is it imported here.
"""

import contextlib
import os
from typing import Any

import numpy as np

from ..status import SelectionError
from ._frames import is_instance

_TURN = "__jaxsel_turn__"  # a column, while rows are put in the order of the picks
_ON_DASK = "select, deduplicate, nearest and explain take that without joining it (docs/cluster.md)"


def is_dask(value: Any) -> bool:
    """Whether this is an array, a frame or a column of Dask's."""
    return is_instance(value, "dask.array", "Array") or _is_frame(value)


def _is_frame(value: Any) -> bool:
    return is_instance(value, "dask.dataframe", "DataFrame", "Series")


def refuse_shards(value: Any, name: str) -> None:
    """If features were given as a path, or as a list of paths or tables, show the Dask call."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    if isinstance(first, os.PathLike) or (
        isinstance(first, str) and (first is value or first.endswith((".parquet", ".pq")))
    ):
        raise SelectionError(
            f"{name} must hold real numbers, but has text or a path: {first!r}. For Parquet files, "
            f'pass dask.dataframe.read_parquet(path)["embedding"]: {_ON_DASK}.'
        )
    if first is not value and len(shape := getattr(first, "shape", ())) == 2:
        raise SelectionError(
            f"{name} must be 2-D, with one row per item, but is a list of tables, the first of "
            f"shape {shape}. If each is one item, flatten it. If they are shards, pass "
            f"dask.array.concatenate(shards): {_ON_DASK}."
        )


def partitions_of(frame: Any) -> list[Any]:
    """A frame's partitions, delayed. Only the columns in use are read.

    Dask's full optimisation would also join partitions, as if all columns were equally wide.
    """
    return frame.simplify().to_delayed(optimize_graph=False)


def lazy_rows(table: Any, positions: np.ndarray) -> tuple[Any, int]:
    """A collection's rows at some positions, in that order; and how many rows it has in all."""
    if not _is_frame(table):
        table = table.copy().compute_chunk_sizes() if np.isnan(table.shape[0]) else table
        return table[positions[positions < len(table)]], len(table)
    if table.ndim == 1:
        rows, size = lazy_rows(table.to_frame(name="values"), positions)
        return rows["values"].rename(table.name), size
    import dask.dataframe

    partitions = partitions_of(table)
    sizes, types = zip(*dask.compute(*map(dask.delayed(_describe), partitions)), strict=True)
    starts, turns = np.cumsum([0, *sizes]), np.argsort(positions, kind="stable")
    runs = np.split(turns, np.searchsorted(positions[turns], starts[1:]))
    pieces = [
        dask.delayed(_take)(partition, positions[run] - start, run)
        for partition, start, run in zip(partitions, starts, runs, strict=False)
        if len(run)
    ]
    blank = _take(table._meta, turns[:0], turns[:0])
    with dask.config.set({"dataframe.convert-string": False}):  # or vectors would become text
        rows = dask.dataframe.from_delayed(pieces or dask.delayed(blank), blank, verify_meta=False)
    rows = rows.sort_values(_TURN) if np.any(np.diff(positions) < 0) else rows
    declared = _declared(table._meta, types)
    return rows.map_partitions(_finish, meta=declared, enforce_metadata=False), int(starts[-1])


def _describe(partition: Any) -> tuple[int, dict[Any, Any]]:
    """Its length, and Arrow's types for those of its columns of objects that have one."""
    import pyarrow as pa

    types = {}
    for label, column in partition.items():
        if column.dtype == object:
            with contextlib.suppress(pa.ArrowException):
                types[label] = pa.infer_type(column.to_numpy(), from_pandas=True)
    return len(partition), types


def _declared(blank: Any, types: tuple[dict[Any, Any], ...]) -> Any:
    """An empty frame from which `to_parquet` infers the right schema. It takes objects for text.

    The partitions keep their objects, since pandas cannot read the lists that it writes of Arrow's.
    """
    import pandas as pd
    import pyarrow as pa

    blank = blank.copy()
    for label in set(types[0]).intersection(*types):
        with contextlib.suppress(pa.ArrowException):
            schemas = [pa.schema({"column": each[label]}) for each in types]
            common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
            blank[label] = pd.array([], pd.ArrowDtype(common))
    return blank


def _take(partition: Any, rows: np.ndarray, turns: np.ndarray) -> Any:
    return partition.iloc[rows].assign(**{_TURN: turns})


def _finish(partition: Any) -> Any:
    return partition.drop(columns=_TURN)
