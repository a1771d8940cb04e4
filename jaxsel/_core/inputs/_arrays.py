"""Turning whatever the caller has into arrays. Only shapes and types are judged here."""

import contextlib
import numbers
import operator
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from ..compilation import as_threefry
from ..records import with_fields
from ..status import SelectionError
from ..tracing import aligned_zeros, is_traced
from ._containers import (
    as_bcoo,
    as_csr,
    column_stack,
    count_rows_of,
    is_jax_sparse,
    is_missing,
    is_sparse,
    read_vectors,
    to_numpy,
)
from ._frames import RECIPE, aligned, columns_of, is_matrix
from ._partitioned import in_memory, refuse_shards
from ._vectors import NULL, commonest_length

# A `jax.Array` or a `BCOO`. Sparse modules are slow to import, so they load only for sparse data.
Features = Any

_ENCODE = f"Encode text and dates as numbers first, or leave their columns out. {RECIPE}"


def as_array(value: Any) -> Any:
    """A JAX array as it is, and anything else as a NumPy array, which keeps its precision."""
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, list | tuple) and is_traced(value):
        return jnp.asarray(value)
    return to_numpy(value)


def as_real(value: Any, name: str) -> Any:
    """Real numbers as an array of floats, from any container. `name` is for messages.

    float32 and types of under 4 bytes become float32. All others become float64, or for a JAX
    array, JAX's default float. Missing cells become NaN, and text and dates are refused.
    """
    value = in_memory(value)
    if not is_matrix(value) and (columns := columns_of(value)) is not None:
        return column_stack([as_real(x, f"Column {label!r} of {name}") for label, x in columns])
    array = as_array(value)
    if array.dtype == object:
        array = _cells_as_real(array, name)
    real = any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, bool))
    if not real or np.issubdtype(array.dtype, np.timedelta64):
        found = "text" if np.issubdtype(array.dtype, np.character) else "type"
        advice = f" {_ENCODE}" if array.ndim and array.dtype.kind in "SUTmM" else ""
        raise SelectionError(
            f"{name} must hold real numbers, but has {found} {array.dtype}.{advice}"
        )
    narrow = array.dtype.itemsize < 4 or array.dtype == np.float32
    wide = jnp.result_type(float) if isinstance(array, jax.Array) else np.float64
    return array.astype(np.float32 if narrow else wide, copy=False)


def _cells_as_real(cells: np.ndarray, name: str) -> np.ndarray:
    """Python objects as float64, with NaN for the missing ones."""
    examples = dict(zip(map(type, cells.flat), cells.flat, strict=True))
    for kind, cell in examples.items():
        real = issubclass(kind, numbers.Real | Decimal | np.bool_) and kind is not np.timedelta64
        if not (real or is_missing(cell)):
            raise SelectionError(
                f"{name} must hold real numbers, but has {cell!r} of type {kind.__name__}. "
                + _ENCODE
            )
    if any(map(is_missing, examples.values())):
        cells = np.where(np.vectorize(is_missing)(cells), np.nan, cells)
    return cells.astype(np.float64)


@contextlib.contextmanager
def naming_gaps(tables: Mapping[str, Any], valid: Any = None) -> Iterator[None]:
    """If a call in here is refused, and one of these named tables shows a cause, give that cause.

    It is a vector of an odd length, or a gap in a frame's column, in a row of the mask `valid`.
    Both were read as NaN, since only the call knows whether their row counts.
    """
    try:
        yield
    except SelectionError:
        if is_traced(valid):
            raise
        for name, table in tables.items():
            _refuse_gaps(table, True if valid is None else np.asarray(valid), f" of {name}")
        raise


def _refuse_odd_vectors(table: Any, counted: np.ndarray | bool) -> None:
    """Raise if a `counted` row has a vector whose length is not that of most in its column."""
    for label, column in columns_of(table) or [(None, table)]:
        if (vectors := read_vectors(column)) is not None:
            lengths, usual = vectors.lengths, commonest_length(vectors.lengths)
            odd = np.flatnonzero((lengths != usual) & (lengths != NULL) & counted)
            if len(odd):
                raise SelectionError(
                    f"The vectors in {'a column' if label is None else f'column {label!r}'} must "
                    f"have one length, but most have shape ({usual},) and row {odd[0]} has "
                    f"({lengths[odd[0]]},). Repair it, or leave it out."
                ) from None


def refuse_gap(table: Any, row: int) -> None:
    """Raise an error that says why a `row` was read as NaN or infinity, if the table shows why.

    The cause is a vector of an odd length, or a gap in a named column. Otherwise nothing is raised.
    """
    _refuse_gaps(table, np.arange(count_rows_of(table)) == row, "")


def _refuse_gaps(table: Any, counted: np.ndarray | bool, whose: str) -> None:
    """Raise if a `counted` row has an odd vector, or a gap in a column. `whose` names the table."""
    _refuse_odd_vectors(table, counted)
    for label, column in columns_of(table) or ():
        values = as_real(column, f"Column {label!r}{whose}")
        gaps = np.flatnonzero(~np.isfinite(values).reshape(len(values), -1).all(axis=1) & counted)
        if len(gaps):
            raise SelectionError(
                f"Row {gaps[0]}{whose} holds NaN or infinity, or has no value, in column "
                f"{label!r}. Fill the gaps, or leave their rows out"
                f"{'' if whose else ' with valid='}. {RECIPE}"
            ) from None


def fits_jax(array: np.ndarray) -> bool:
    """Whether a NumPy array keeps its integers, and its floats' whole parts, in JAX's type for it.

    That type has only 32 bits, unless `jax_enable_x64` is on.
    """
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype or array.dtype.kind not in "iuf":
        return True
    if array.dtype.kind == "f":
        array = array[np.abs(array) > 2 ** (np.finfo(dtype).nmant + 1)]
    with np.errstate(over="ignore"):
        return np.array_equal(array.astype(dtype), array)


def on_device(array: Any) -> jax.Array:
    """A JAX array. Values too large for float32 become infinite, and are refused later."""
    if isinstance(array, jax.Array):
        return array
    # `jnp.array` would compile a program for each shape.
    copy = aligned_zeros(array.shape, jax.dtypes.canonicalize_dtype(array.dtype))
    with np.errstate(over="ignore"):
        copy[...] = array
    return jax.device_put(copy)


def as_matrix(value: Any, name: str) -> Any:
    """`as_real`, for a table with one row per item."""
    refuse_shards(value, name)
    matrix = as_real(value, name)
    _check_table(matrix.shape, name)
    return matrix


def sparse_features(values: Any, positions: Any, shape: tuple[int, ...]) -> Features:
    """A `BCOO` from `values` and their `positions`, shape (entries, 2), which must not repeat."""
    from jax.experimental.sparse import BCOO

    return BCOO((values, positions), shape=shape, unique_indices=True)


def as_features(value: Any, room: int | None = None) -> Features:
    """Features of shape (n, d) as a JAX array; or if sparse, as a `BCOO` with no entry twice.

    The entries of a SciPy matrix are padded with blanks: to `room` if that is given, and otherwise
    to a round number.
    """
    if not is_sparse(value):
        return on_device(as_matrix(value, "features"))
    _check_table(value.shape, "features")
    if max(value.shape) > np.iinfo(np.int32).max:
        raise SelectionError(
            f"A sparse matrix of shape {value.shape} is beyond 32-bit indices. Renumber the "
            "columns that are in use, with numpy.unique(X.indices, return_inverse=True)."
        )
    if is_jax_sparse(value):
        entries = as_bcoo(value)
        entries = with_fields(entries, data=as_real(entries.data, "features"))
        entries = entries if entries.unique_indices else entries.sum_duplicates(entries.nse)
        values, positions = entries.data, entries.indices
    else:
        entries = scipy.sparse.coo_array(value, copy=True)
        entries.data = as_real(entries.data, "features")
        entries.sum_duplicates()
        # Blank entries round the count up, or nearly every matrix would compile anew.
        blanks = -entries.nnz % 2 ** max(entries.nnz.bit_length() - 4, 0)
        blanks = blanks if room is None else room - entries.nnz
        values = on_device(np.pad(entries.data, (0, blanks)))
        positions = on_device(
            np.vstack([np.transpose(entries.coords), np.tile(value.shape, (blanks, 1))])
        )
    return sparse_features(values, positions, value.shape)


def stack_samples(samples: Sequence[Any], names: Sequence[str]) -> tuple[Any, list[int]]:
    """Several tables as one, still at their own precision; and their numbers of rows."""
    samples = [aligned(x, samples[0], "a sample") for x in samples]
    tables: list[Any] = [
        as_features(x) if is_sparse(x) else as_matrix(x, name.capitalize())
        for x, name in zip(samples, names, strict=False)
    ]
    widths = [table.shape[1] for table in tables]
    if len(set(widths)) > 1:
        raise SelectionError(f"The samples must have the same columns, but have {widths}.")
    sizes = [table.shape[0] for table in tables]
    if any(map(is_sparse, tables)) and not is_traced(tables):
        parts = (as_csr(x) if is_sparse(x) else scipy.sparse.csr_array(x) for x in tables)
        return scipy.sparse.vstack(list(parts)), sizes
    if any(map(is_sparse, tables)):
        from jax.experimental.sparse import BCOO, bcoo_concatenate

        sparse = [x if is_sparse(x) else BCOO.fromdense(x, nse=x.size) for x in tables]
        return bcoo_concatenate(sparse, dimension=0), sizes
    return (jnp if is_traced(tables) else np).concatenate(tables), sizes


def _check_table(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2:
        raise SelectionError(
            f"{name} must be 2-D, with one row per item, but has shape {shape}. "
            "Use reshape(len(X), -1) for one table, or jax.vmap over several."
        )
    if 0 in shape:
        raise SelectionError(f"{name} has no rows or no columns: its shape is {shape}.")


def as_count(value: Any, name: str, minimum: int | None = 0) -> int:
    """`value` as a Python int of at least `minimum`. A traced one is refused."""
    if is_traced(value):
        raise SelectionError(
            f"{name} is traced, but must be a static Python int. Close over it, or pass "
            f"static_argnames={name!r} to jax.jit."
        )
    try:
        count = operator.index(value)
    except TypeError:
        raise SelectionError(f"{name} must be a Python int, not {value!r}.") from None
    if minimum is not None and count < minimum:
        raise SelectionError(f"{name} must be at least {minimum}, not {count}.")
    return count


def as_switch(value: Any, name: str) -> bool:
    """A static True or False."""
    if is_traced(value) or not isinstance(value, bool | np.bool_):
        raise SelectionError(f"{name} must be a static True or False, not {value!r}.")
    return bool(value)


def as_key(key: Any) -> jax.Array:
    """One typed key, from a typed key or a legacy `PRNGKey`."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key):
        if key.ndim == 0:
            return as_threefry(key)
    elif dtype == np.uint32 and key.ndim == 1:
        return as_threefry(jax.random.wrap_key_data(key))
    found = f"an array of shape {key.shape} and type {dtype}" if dtype is not None else repr(key)
    raise SelectionError(
        f"key must be one JAX key, not {found}. Pass key=jax.random.key(seed), "
        "and use jax.vmap for several keys."
    )
