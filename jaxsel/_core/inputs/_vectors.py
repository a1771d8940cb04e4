"""A column whose cells are vectors, read as Arrow stores it: all entries, and each one's length."""

import sys
from typing import Any, NamedTuple

import numpy as np

from ._frames import is_instance

NULL = -1  # the length of a cell that is missing, or is no vector


class Vectors(NamedTuple):
    """The cells of a column.

    Attributes:
        entries: The vectors end to end. It has further axes if the cells do.
        lengths: Each cell's number of entries, or `NULL`.
    """

    entries: np.ndarray
    lengths: np.ndarray

    def table(self, width: int | None = None) -> np.ndarray:
        """The vectors as an array of shape (cells, width), with a row of NaN for any other length.

        The default `width` is the commonest length.
        """
        width = commonest_length(self.lengths) if width is None else width
        entries, fits = self.entries, self.lengths == width
        if len(entries) > width * fits.sum():
            entries = entries[np.repeat(fits, self.lengths.clip(0))]
        return with_gaps(entries.reshape(fits.sum(), width, *entries.shape[1:]), ~fits)


def commonest_length(lengths: np.ndarray) -> int:
    """The length that most vectors have, leaving out the empty ones; of equals, the greatest."""
    counts = np.bincount(lengths[lengths > 0], minlength=2)
    return len(counts) - 1 - int(counts[::-1].argmax())


def with_gaps(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """The values in the places that are not `missing`, and NaN or NaT in those that are."""
    if not missing.any():
        return values
    shape, kind = (*missing.shape, *values.shape[1:]), values.dtype.kind
    if kind in "mM":
        whole = np.full(shape, "NaT", values.dtype)
    else:
        whole = np.full(shape, np.nan, object if kind in "OSUT" else np.result_type(values, "f"))
    whole[~missing] = values
    return whole


def flattened(column: Any) -> tuple[Any, np.ndarray] | None:
    """The entries of a typed column of lists, as a column, and the lists' lengths; or None.

    Arrow and polars store just these two, so no cell is visited.
    """
    if is_instance(column, "polars", "Series"):
        polars = sys.modules["polars"]
        if column.dtype not in (polars.List, polars.Array):
            return None
        lengths = (column.list if column.dtype == polars.List else column.arr).len()
        lengths = lengths.cast(polars.Int64).fill_null(NULL).to_numpy()
        return column.filter(lengths > 0).explode(), lengths
    if is_instance(getattr(column, "dtype", None), "pandas", "ArrowDtype"):
        column = column.array.__arrow_array__()
    lists = "ListType", "LargeListType", "FixedSizeListType", "ListViewType", "LargeListViewType"
    if not (
        is_instance(column, "pyarrow", "ChunkedArray")
        and is_instance(column.type, "pyarrow", *lists)
    ):
        return None
    import pyarrow.compute as pc

    return pc.list_flatten(column), pc.list_value_length(column).fill_null(NULL).to_numpy()
