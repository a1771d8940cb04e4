"""Dask's tasks, and how many rows each is given."""

import uuid
from collections.abc import Callable, Iterator
from typing import Any

import dask
import jax
import numpy as np

from .._core.inputs import as_count, in_memory

_SETTING = "jaxsel.part-rows"
# The most rows, and the most rows × columns, in one task. It then needs about a gigabyte.
_MOST_ROWS, _MOST_ENTRIES = 2**17, 2**26


def part_rows(width: int) -> int:
    """The most rows of `width` columns in one task, unless Dask's `jaxsel.part-rows` sets that.

    It does not depend on the cluster, so that the results do not either.
    """
    default = max(min(_MOST_ROWS, _MOST_ENTRIES // width), 2)
    return as_count(dask.config.get(_SETTING, default), _SETTING, minimum=2)


def task(function: Callable[..., Any], *arguments: Any) -> Any:
    """A delayed call under the caller's `jax_enable_x64`, which no thread or worker inherits."""
    name = f"{function.__name__.strip('_')}-{uuid.uuid4().hex}"  # as the dashboard shows it
    return dask.delayed(_call)(function, jax.enable_x64.value, *arguments, dask_key_name=name)


def _call(function: Callable[..., Any], wide: bool, *arguments: Any) -> Any:
    with jax.enable_x64(wide):
        return function(*arguments)


def evenly(rows: np.ndarray, most: int) -> list[np.ndarray]:
    """Cut `rows` into as few runs of at most `most` as can be.

    Their lengths are equal to within one, so that their tasks share compiled programs.
    """
    return np.array_split(rows, -(-len(rows) // most)) if len(rows) else []


def runs_of_groups(ends: np.ndarray, most: int) -> Iterator[slice]:
    """Cut a list of rows into runs of whole groups, given the position where each group `ends`.

    A run has as many groups as fit in `most` rows, or else one group that is larger.
    """
    start = 0
    while start < ends[-1]:
        own, fitting = np.searchsorted(ends, [start, start + most], side="right")
        stop = int(ends[max(own, fitting - 1)])
        yield slice(start, stop)
        start = stop


def computed(*values: Any) -> tuple[Any, ...]:
    """Arguments with an entry for each row, in memory if they were Dask's.

    Each is read apart: `dask.compute` returns a mix of arrays and columns in another order.
    """
    return tuple(map(in_memory, values))
