"""Other libraries' tables and tensors: reading them as arrays, and taking rows of them.

None of those libraries is imported.
"""

import itertools
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from ..records import with_fields
from ..status import SelectionError
from ._frames import (
    as_series,
    columns_of,
    is_instance,
    is_matrix,
    refuse_query,
    without_views,
)
from ._partitioned import in_memory
from ._vectors import NULL, Vectors, flattened, with_gaps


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
    """A dense container as an array, with NaN in its gaps.

    A column of vectors becomes a table, in which a vector of an odd length is a gap too.
    """
    if type(value) is np.ndarray and value.dtype != object:
        return value
    value = in_memory(value)
    if isinstance(value, np.ma.MaskedArray):
        masked = np.ma.is_masked(value)
        value = with_gaps(value.compressed(), np.ma.getmaskarray(value)) if masked else value.data
    elif _is_tensor(type(value)):  # NumPy lacks PyTorch's bfloat16
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    elif isinstance(value, list | tuple):
        value = _from_items(value)
    elif (series := as_series(value)) is not None:
        if (vectors := read_vectors(series)) is not None:
            return vectors.table()
        if not series.null_count():
            return series.to_numpy()
        return with_gaps(series.drop_nulls().to_numpy(), series.is_null().to_numpy())
    elif not is_matrix(value) and (columns := columns_of(value)) is not None:
        return column_stack([to_numpy(column) for _, column in columns])
    else:
        refuse_query(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise SelectionError(f"Expected an array whose rows have one length: {error}") from None
    if array.dtype == object and array.ndim == 2 and any(map(_holds_vectors, array.T)):
        return column_stack([to_numpy(column) for column in array.T])
    return array if (vectors := read_vectors(array)) is None else vectors.table()


def read_vectors(column: Any) -> Vectors | None:
    """A column whose cells are vectors, from any library. None for anything else."""
    if (series := as_series(column)) is not None:
        column = series.to_native()
        if (lists := flattened(column)) is not None:
            return Vectors(to_numpy(lists[0]), lists[1])
        column = series.to_numpy() if str(series.dtype) in ("Object", "Unknown") else None
    if not (isinstance(column, np.ndarray) and _holds_vectors(column)):
        return None
    cells, kinds = column.tolist(), set(map(type, column))
    sized = {x for x in kinds if hasattr(x, "__len__") and not issubclass(x, str | bytes | Mapping)}
    try:
        lengths = np.array([len(x) if type(x) in sized else NULL for x in cells])
        vectors = list(itertools.compress(cells, (lengths > 0).tolist()))
        entries = np.concatenate(_from_items(vectors) or [[]])
    except (TypeError, ValueError) as error:
        raise SelectionError(f"The cells of a column must have one shape: {error}") from None
    return Vectors(to_numpy(entries), lengths)


def has_vectors(table: Any) -> bool:
    """Whether this is a column of vectors, or a frame that has one."""
    return any(read_vectors(x) is not None for _, x in columns_of(table) or [(None, table)])


def _is_tensor(kind: type) -> bool:
    return hasattr(kind, "detach")


def _from_items(items: list[Any] | tuple[Any, ...]) -> Any:
    """A list of rows, in a form that `numpy.asarray` reads faithfully.

    As it stands, NumPy would drop the items' masks, and fail on some tensors or a row that is None.
    """
    kinds = set(map(type, items))
    if type(None) in kinds:
        return np.fromiter(items, object, len(items))
    if any(issubclass(kind, np.ma.MaskedArray) or _is_tensor(kind) for kind in kinds):
        return [to_numpy(item) for item in items]
    return items


def column_stack(columns: list[np.ndarray]) -> np.ndarray:
    """Columns and tables as one table, of objects unless all hold numbers."""
    # A date keeps its type only as a scalar in a list, and a refusal has to see it.
    parts = [np.array(list(x), object) if x.dtype.kind in "mM" else x for x in columns]
    parts = [x if x.dtype.kind in "biuf" else x.astype(object) for x in parts]
    return np.column_stack(parts) if parts else np.empty((0, 0))


def _holds_vectors(column: np.ndarray) -> bool:
    """Whether this is a 1-D array of objects whose first cell that is not blank is a vector."""
    if column.dtype != object or column.ndim != 1:
        return False
    first: Any = next((cell for cell in column if not _is_blank(cell)), None)
    return isinstance(first, list | tuple) or getattr(first, "ndim", 0) > 0


def _is_blank(cell: Any) -> bool:
    return is_missing(cell) or (isinstance(cell, float) and np.isnan(cell))


def count_rows_of(table: Any) -> int:
    """The length of the first axis of any table."""
    refuse_query(table)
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
