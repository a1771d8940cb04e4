"""Dask's collections: knowing one, showing how to make one, and reading one faithfully.

A collection is computed anew at each reading, so a row's position means something only if every
reading gives the same rows in the same order.

A collection means that Dask is loaded, and only then is it imported here.
"""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..status import SelectionError
from ._frames import is_instance

PERSIST = "Call persist() on it first, or write it to Parquet and read that."
EXACT_IN_FLOAT64 = 2**53  # float64 holds every whole number below this exactly
_ON_DASK = "select, deduplicate, nearest and explain take that without joining it (docs/cluster.md)"
# Kinds of step in Dask's plans: those that are planned without reading the data, and shuffles.
_PLANNED_UNREAD = "IO", "Blockwise", "Concat", "Merge", "ShuffleBase", "ApplyConcatApply"
_SHUFFLES = "ShuffleBase", "HashJoinP2P"
_SPILLS: ContextVar[contextlib.ExitStack | None] = ContextVar("spills", default=None)
_configuring = threading.Lock()


def is_dask(value: Any) -> bool:
    """Whether this is an array, a frame or a column of Dask's."""
    return is_instance(value, "dask.array", "Array") or is_dask_frame(value)


def is_dask_frame(value: Any) -> bool:
    """Whether this is a frame or a column of Dask's."""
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


def in_memory(value: Any) -> Any:
    """A Dask collection computed into a pandas frame or a NumPy array; anything else as it is."""
    if not is_dask(value):
        return value
    import dask

    if not is_dask_frame(value):
        return with_checked_integers(value).compute()
    import pandas as pd

    with removing_spills():
        partitions = dask.compute(*partitions_of(value))
    # An empty partition may have other types, which would turn integers into floats.
    return pd.concat([x for x in partitions if len(x)] or partitions[:1])


def partitions_of(frame: Any) -> list[Any]:
    """The delayed partitions of the caller's frame or column.

    A frame whose order of rows may differ between two readings is refused.
    """
    import dask

    # Dask's full optimisation joins partitions as if all columns were equally wide. It is used only
    # where it must be: a step that is planned by reading the data expects the joined partitions.
    simple = frame.expr.simplify()
    joins = not all(_is_a(step, *_PLANNED_UNREAD) for step in simple.walk())
    plan = frame.optimize(fuse=False).expr if joins else simple.lower_completely()
    if _is_unordered(plan, _SHUFFLES if joins else ("DiskShuffle",), {}):
        raise SelectionError(
            "This Dask frame comes from a shuffle, a merge, or a sort or set_index with ties, so "
            f"each reading may give its rows in another order. {PERSIST}"
        )
    declared = dask.delayed(frame._meta, traverse=False)
    return [dask.delayed(_with_integers)(x, declared) for x in _delayed(plan)]


def shuffled_partitions(frame: Any) -> list[Any]:
    """The delayed partitions of a shuffle of our own, whose rows may come in any order."""
    return _delayed(frame.optimize().expr)


def _delayed(plan: Any) -> list[Any]:
    """A plan's partitions. Within `removing_spills`, a shuffle on disk gets a folder of its own."""
    import dask.dataframe

    settings, spills = {}, _SPILLS.get()
    if spills is not None and any(_is_a(step, "DiskShuffle") for step in plan.walk()):
        with _configuring:
            parent = dask.config.get("temporary-directory", None)
        folder = tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True)
        settings["temporary-directory"] = spills.enter_context(folder)
    with configured(settings):
        return dask.dataframe.dask_expr.new_collection(plan).to_delayed(optimize_graph=False)


def _is_a(step: Any, *kinds: str) -> bool:
    """`isinstance` for a step of Dask's plan, whose classes are private."""
    return any(kind.__name__ in kinds for kind in type(step).__mro__)


def _is_unordered(step: Any, shuffles: tuple[str, ...], known: dict[str, bool]) -> bool:
    """Whether two readings of a step's result, perhaps of other columns, may differ in order.

    A shuffle on disk appends rows as they arrive. Other `shuffles`, and the order in which a sort
    leaves ties, depend on how partitions were joined. A sort with no ties settles any order.
    """
    if step._name not in known:
        if _is_a(step, "SortValuesBlockwise", "SortIndexBlockwise"):
            in_parts = any(x.npartitions > 1 or _is_a(x, "FusedIO") for x in step.walk())
            known[step._name] = in_parts and _has_ties(step)
        else:
            inputs = (_is_unordered(x, shuffles, known) for x in step.dependencies())
            known[step._name] = _is_a(step, *shuffles) or any(inputs)
    return known[step._name]


def _has_ties(sort: Any) -> bool:
    """Whether any partition of a sort's result has a key twice. This computes the sort."""
    import dask

    by = getattr(sort, "sort_kwargs", {}).get("by")

    def has_ties(partition: Any) -> bool:
        return (partition.index if by is None else partition[by]).duplicated().any()

    with removing_spills():
        return any(dask.compute(*map(dask.delayed(has_ties), _delayed(sort))))


def _with_integers(partition: Any, declared: Any) -> Any:
    """A partition whose `declared` integer columns are integers again, of a nullable type.

    pandas turns a column of integers into floats if it has a null.
    """
    import pandas as pd

    if partition.ndim == 1:
        if not _lost_its_type(partition, declared.dtype, f"Column {partition.name!r}"):
            return partition
        return partition.astype(pd.array(np.zeros(0, declared.dtype)).dtype)
    partition = partition.copy(deep=False)
    for label, dtype in declared.dtypes.items():
        if dtype.kind in "iu" and label in partition:
            partition[label] = _with_integers(partition[label], declared[label])
    return partition


def with_checked_integers(array: Any) -> Any:
    """A Dask array that refuses to be read if a null has rounded its integers."""

    def checked(block: np.ndarray, dtype: np.dtype) -> np.ndarray:
        _lost_its_type(block, dtype, "A Dask array")
        return block

    if array.dtype.kind not in "iu":
        return array
    return array.map_blocks(checked, array.dtype, meta=array._meta)


def _lost_its_type(values: Any, declared: Any, name: str) -> bool:
    """Whether integers have become floats because of a null. If that rounded any, it refuses."""
    if not (isinstance(declared, np.dtype) and declared.kind in "iu" and values.dtype == float):
        return False
    values = np.asarray(values)
    missing = np.isnan(values)
    if not missing.any() or np.any(values[~missing] % 1):
        return False
    if np.any(np.abs(values) >= EXACT_IN_FLOAT64):
        refuse_rounded(name, "numpy_nullable")
    return True


def refuse_rounded(name: str, backend: str) -> None:
    """Raise the error for integers that were rounded to floats, and advise this `dtype_backend`."""
    raise SelectionError(
        f"{name} holds 64-bit integers and a null, so pandas has read them as floats, which "
        f'changes them. Read the frame with dtype_backend="{backend}".'
    )


@contextlib.contextmanager
def removing_spills() -> Iterator[None]:
    """Shuffles that are planned in here spill to folders that are removed at the end.

    Dask's local scheduler would keep their files until Python ends.
    """
    with contextlib.ExitStack() as spills:
        spills.callback(_SPILLS.reset, _SPILLS.set(spills))
        yield


@contextlib.contextmanager
def configured(settings: dict[str, Any]) -> Iterator[None]:
    """`dask.config.set`, by one thread at a time, since overlapping ones restore wrong values."""
    import dask

    with _configuring, dask.config.set(settings):
        yield
