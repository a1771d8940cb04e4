"""Other libraries' tables and tensors: reading them as arrays, and taking rows of them.

None of those libraries is imported.
"""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from ..records import with_fields
from ..status import SelectionError
from ._frames import columns_of, is_instance, is_matrix, read_series, without_views


def is_sparse(value: Any) -> bool:
    return is_scipy(value) or is_jax_sparse(value)


def is_scipy(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and scipy.sparse.issparse(value)


def is_jax_sparse(value: Any) -> bool:
    module = sys.modules.get("jax.experimental.sparse")
    return module is not None and isinstance(value, module.BCOO | module.BCSR)


def is_bcoo(value: Any) -> bool:
    return is_jax_sparse(value) and not hasattr(value, "to_bcoo")


def as_bcoo(matrix: Any) -> Any:
    """Any sparse array of JAX's, as a list of entries with indices that can hold its shape."""
    entries = matrix if is_bcoo(matrix) else matrix.to_bcoo()
    if entries.indices.dtype != np.int32:
        entries = with_fields(entries, indices=entries.indices.astype(np.int32))
    return entries.update_layout(n_batch=0, n_dense=0)


def as_csr(matrix: Any) -> Any:
    """Any concrete sparse matrix, in SciPy's compressed rows."""
    if is_jax_sparse(matrix):
        entries = as_bcoo(matrix)
        positions = np.asarray(entries.indices)
        stored = np.all(positions < entries.shape, axis=1)
        parts = np.asarray(entries.data)[stored], tuple(positions[stored].T)
        matrix = scipy.sparse.coo_array(parts, shape=entries.shape)
    return scipy.sparse.csr_array(matrix)


def is_missing(cell: Any) -> bool:
    """None, or pandas' NA."""
    return cell is None or cell is getattr(sys.modules.get("pandas"), "NA", None)


def to_numpy(value: Any) -> np.ndarray:
    """A dense container as an array, with NaN in its gaps. A column of vectors becomes a table."""
    if isinstance(value, np.ma.MaskedArray):
        if np.ma.is_masked(value):
            return _unpacked(_with_gaps(value.compressed(), np.ma.getmaskarray(value)))
        value = value.data
    elif _is_tensor(type(value)):  # NumPy lacks PyTorch's bfloat16
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    elif isinstance(value, list | tuple):
        value = _from_items(value)
    elif (column := read_series(value)) is not None:
        value = _with_gaps(column.values, column.missing)
    elif not is_matrix(value) and (columns := columns_of(value)) is not None:
        return side_by_side([to_numpy(column) for _, column in columns])
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise SelectionError(f"Expected an array whose rows have one length: {error}") from None
    if array.dtype == object and array.ndim == 2 and any(map(_holds_vectors, array.T)):
        return side_by_side([_unpacked(column) for column in array.T])
    return _unpacked(array)


def _is_tensor(kind: type) -> bool:
    return hasattr(kind, "detach")


def _from_items(items: list[Any] | tuple[Any, ...]) -> Any:
    """NumPy would drop the items' masks, and cannot read every tensor, or a row that is None."""
    kinds = set(map(type, items))
    if type(None) in kinds:
        return np.fromiter(items, object, len(items))
    if any(issubclass(kind, np.ma.MaskedArray) or _is_tensor(kind) for kind in kinds):
        return [to_numpy(item) for item in items]
    return items


def _with_gaps(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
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


def side_by_side(columns: list[np.ndarray]) -> np.ndarray:
    """Columns and tables as one table, of objects unless all hold numbers."""
    # A date keeps its type only as a scalar in a list, and a refusal has to see it.
    parts = [np.array(list(x), object) if x.dtype.kind in "mM" else x for x in columns]
    parts = [x if x.dtype.kind in "biuf" else x.astype(object) for x in parts]
    return np.column_stack(parts) if parts else np.empty((0, 0))


def _holds_vectors(column: np.ndarray) -> bool:
    if column.dtype != object or column.ndim != 1:
        return False
    first: Any = next((cell for cell in column if not _is_blank(cell)), None)
    return np.ndim(first) > 0


def _is_blank(cell: Any) -> bool:
    return is_missing(cell) or (isinstance(cell, float) and np.isnan(cell))


def _unpacked(column: np.ndarray) -> np.ndarray:
    """A column of vectors as a table, with NaN where a vector is missing."""
    if not _holds_vectors(column):
        return column
    missing = np.array([_is_blank(cell) for cell in column])
    rows = np.flatnonzero(~missing)
    vectors = [to_numpy(cell) for cell in column[rows]]
    for row, vector in zip(rows, vectors, strict=True):
        if vector.shape != vectors[0].shape:
            raise SelectionError(
                f"The vectors in a column must have one length, but row {rows[0]} has shape "
                f"{vectors[0].shape} and row {row} has {vector.shape}."
            )
    return _with_gaps(np.stack(vectors), missing)


def count_rows_of(table: Any) -> int:
    """The length of the first axis of any table."""
    shape = getattr(table, "shape", None)
    if shape is None and hasattr(table, "__len__"):
        return len(table)
    if not shape:
        raise SelectionError(f"Expected a table with a row for each item, not {table!r}.")
    return shape[0]


def rows_of(table: Any, rows: np.ndarray) -> Any:
    """The rows at some positions, in the table's own container."""
    if isinstance(table, list | tuple | range):
        return (tuple if isinstance(table, tuple) else list)(table[row] for row in rows.tolist())
    if hasattr(table, "iloc"):
        return table.iloc[rows]
    if is_scipy(table):
        return table.tocsr()[rows].asformat(table.format)
    if is_jax_sparse(table):
        return type(table).from_scipy_sparse(as_csr(table)[rows])
    if is_instance(table, "pyarrow", "Array", "ChunkedArray"):
        return table.cast(without_views(table.type)).take(rows).cast(table.type)
    if is_instance(table, "pyarrow", "Table", "RecordBatch"):
        return table.from_arrays([rows_of(x, rows) for x in table.columns], schema=table.schema)
    if is_instance(table, "datasets", "Dataset"):
        return table.select(rows)
    if is_instance(table, "datasets", "Column"):
        return table[rows.tolist()]
    if isinstance(table, Mapping) or not hasattr(table, "__getitem__"):
        raise SelectionError(f"A {type(table).__name__} has no rows to take by position.")
    return table[rows]
