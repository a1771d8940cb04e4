"""Training data: any pytree of tables with one row per item."""

from typing import Any

import jax
import numpy as np

from .._core.compilation import compiled
from .._core.inputs import as_array, as_real, fits_jax, is_sparse, on_device
from .._core.status import SelectionError
from ._rows import SparseRows, by_rows


def as_data(data: Any, size: int) -> Any:
    """`data` with each table as a JAX array or as `SparseRows`, checked to have `size` rows."""

    def convert(path: jax.tree_util.KeyPath, table: Any) -> jax.Array | SparseRows:
        name = f"data{jax.tree_util.keystr(path)}"
        rows = by_rows(table) if is_sparse(table) else _as_dense(table, name)
        if rows.shape[:1] != (size,):
            raise SelectionError(
                f"{name} must have a row for each of the process's {size} items, "
                f"but has shape {rows.shape}."
            )
        return rows

    return jax.tree.map_with_path(convert, data, is_leaf=lambda node: _is_table(node, size))


def _is_table(node: Any, size: int) -> bool:
    """Whether a node of the pytree is one table, and not a container of tables.

    A sparse matrix is a table. So is a list of `size` rows, or of bare numbers. Any other list
    holds tables, as [X, y] does.
    """
    if isinstance(node, list):
        return len(node) == size or all(map(np.isscalar, node))
    return is_sparse(node)


def _as_dense(table: Any, name: str) -> jax.Array:
    """A table as a JAX array. Integers stay integers, since they may be labels or tokens."""
    array = as_array(table)
    if isinstance(array, jax.Array):
        return array
    if array.dtype.kind in "iu" and not fits_jax(array):
        raise SelectionError(
            f"{name} has integers beyond {jax.dtypes.canonicalize_dtype(array.dtype)}. Renumber "
            "ids with numpy.unique(ids, return_inverse=True), and cast quantities to float."
        )
    return on_device(array if array.dtype.kind in "biufc" else as_real(array, name))


@compiled()
def take(data: Any, indices: jax.Array) -> Any:
    """The given rows of each table, dense."""
    return jax.tree.map(lambda rows: rows[indices], data, is_leaf=lambda x: type(x) is SparseRows)
