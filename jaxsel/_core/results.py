"""`Selection`, the result of every selector; and `Picks`, from which it is made."""

from dataclasses import field, fields
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from .compilation import compiled, placed_like
from .inputs import (
    Origin,
    as_array,
    as_csr,
    as_features,
    as_real,
    count_rows_of,
    fits_jax,
    in_memory,
    is_dask,
    is_sparse,
    lazy_rows,
    rows_of,
)
from .records import record, static
from .status import Checkable, Diagnosis, SelectionError, healthy
from .tracing import is_sharded, is_traced, namespace

Info = TypeVar("Info")
_PRINTED = 20  # entries, beyond which an array in a Selection prints only its ends
_TRACED_ROWS = "rows cannot be traced. Under jit or vmap, use take."


@record
class Selection(Checkable, Generic[Info]):
    """The items a selector chose.

    Attributes:
        indices: int32, shape (k,). Distinct row positions, best first where the method ranks.
            An empty slot holds n.
        filled: bool, shape (k,). Which slots hold an item.
        status: An integer that compares equal to a member of `Status`.
        info: The method's own record, or None.
        approximate: Whether a low-rank or sampled path ran.
    """

    indices: jax.Array
    filled: jax.Array
    status: jax.Array
    info: Info
    approximate: bool = static()
    _size: int = static(repr=False)
    _diagnosis: Diagnosis = field(repr=False)
    _informative: jax.Array | None = field(default=None, repr=False)

    def __repr__(self) -> str:
        with np.printoptions(threshold=_PRINTED):
            shown = (f"{x.name}={getattr(self, x.name)!r}" for x in fields(self) if x.repr)
            return f"Selection({', '.join(shown)})"

    @property
    def informative(self) -> jax.Array:
        """How many picks were made on merit.

        It is below `filled.sum()` only if a tie rule made the others although distinct rows
        remained. An eager call then warns, and the status stays as it is.
        """
        if self._informative is None:
            return self.filled.sum(axis=-1, dtype=jnp.int32)
        return self._informative

    def take(self, data: Any, fill_value: Any = None) -> Any:
        """The chosen rows of an array of numbers, dense, with `fill_value` or zero in empty slots.

        It works under `jit`. In an eager call, 64-bit numbers that JAX's 32 bits would change, such
        as ids and timestamps, come back as a NumPy array.
        """
        data, sparse = in_memory(data), is_sparse(data) and not is_traced(data)
        array = as_csr(data) if sparse else data if is_sparse(data) else as_array(data)
        _check_length(count_rows_of(array), self._size)
        if (origin := getattr(self, "_origin", None)) is not None:
            origin.check(data, "The table")
        if isinstance(array, np.ndarray) and array.dtype.kind in "OSUTMm":
            array = _as_numbers(array)
        parts = self.indices, array, fill_value
        if is_traced(parts) or is_sharded(parts):
            if isinstance(array, np.ndarray) and array.dtype.kind in "iu" and not fits_jax(array):
                raise SelectionError(
                    "These integers need 64 bits, and JAX would change them. Take them outside "
                    "jit, with rows(table); or turn on jax_enable_x64."
                )
            array = as_features(array) if is_sparse(array) else array
            return _gather(array, self.indices, self.filled, fill_value)
        indices, filled = np.asarray(self.indices), np.asarray(self.filled)
        rows = (array if sparse else np.asarray(array))[indices[filled]]
        rows = rows.toarray() if sparse else rows
        fill = np.asarray(0 if fill_value is None else fill_value)
        with np.errstate(all="ignore"):
            holds_fill = jnp.issubdtype(rows.dtype, jnp.inexact) or np.all(
                fill.astype(rows.dtype) == fill
            )
        dtype = rows.dtype if holds_fill else np.result_type(rows, fill)
        taken = np.full((*indices.shape, *rows.shape[1:]), fill, dtype)
        taken[filled] = rows
        return placed_like(taken, self.indices) if fits_jax(taken) else taken

    def rows(self, table: Any) -> Any:
        """The chosen rows in the table's own container and types, without the empty slots.

        It takes NumPy and JAX arrays, lists, pandas, polars, Arrow, Dask, Hugging Face datasets,
        sparse matrices and PyTorch tensors. Under `jit`, use `take`.

        If the features were a frame or a column, a table that holds them in another order is
        refused. A Dask frame is read once, at the call, and the rows that come back are lazy.

        >>> import jaxsel
        >>> jaxsel.k_center([[0], [1], [9]], 2).rows(["cat", "kitten", "car"])
        ['kitten', 'car']
        """
        if is_traced(self.indices):
            raise SelectionError(_TRACED_ROWS)
        if self.indices.ndim != 1:
            raise SelectionError(
                "This is a stack of selections. Use take, or pick one out with "
                "jax.tree.map(lambda leaf: leaf[i], selections)."
            )
        positions = np.asarray(self.indices)[np.asarray(self.filled)]
        return rows_at(table, positions, self._size, getattr(self, "_origin", None))


def rows_at(table: Any, positions: np.ndarray, size: int, origin: Origin | None = None) -> Any:
    """The rows of a table at some `positions`, in its own container and types.

    The table must have `size` rows. If an `origin` is given, which is a digest of the features that
    the positions came from, a table that has those rows in another order is refused.
    """
    positions = positions.astype(np.int64)
    if is_dask(table):
        rows, count = lazy_rows(table, positions, origin)
        _check_length(count, size)
        return rows
    _check_length(count_rows_of(table), size)
    if origin is not None:
        origin.check(table, "The table")
    if not isinstance(table, jax.Array):
        return rows_of(table, positions)
    if is_traced(table):
        raise SelectionError(_TRACED_ROWS)
    if is_sharded(table):
        return _gather(table, positions, np.ones(len(positions), bool), None)
    return placed_like(np.asarray(table)[positions], table)


def _check_length(count: int, size: int) -> None:
    if count != size:
        raise SelectionError(
            f"This result is from {size} rows, but the array has {count}. "
            "Pass the whole array, with a row for each row of the data."
        )


def _as_numbers(array: Any) -> Any:
    """The cells of a frame of mixed types, as numbers."""
    try:
        return as_real(array, "The array")
    except SelectionError:
        raise SelectionError(
            f"take needs numbers, but this holds {array.dtype}, such as text or dates. "
            "Use rows(table), which keeps a table's own container and types."
        ) from None


@compiled()
def _gather(array: Any, indices: Any, filled: Any, fill_value: Any) -> jax.Array:
    """`array[indices]` as a dense array, with `fill_value` or zero in the slots not `filled`."""
    rows = array[jnp.where(filled, indices, 0).ravel()]
    rows = rows.todense() if is_sparse(rows) else rows
    rows = rows.reshape(*indices.shape, *rows.shape[1:])
    filled = jnp.expand_dims(filled, range(indices.ndim, rows.ndim))
    return jnp.where(filled, rows, jnp.zeros_like(rows) if fill_value is None else fill_value)


def conclude(
    indices: Any, size: int, info: Info, diagnosis: Diagnosis, approximate: bool = False
) -> Selection[Info]:
    """Wrap picks from a pool of `size` rows, emptying them if a check failed."""
    xp = namespace(indices, diagnosis)
    indices = xp.where(diagnosis.usable, xp.minimum(indices, size), size).astype(np.int32)
    info = diagnosis.blank(info)
    return Selection(indices, indices < size, diagnosis.status, info, approximate, size, diagnosis)


@record
class Picks:
    """What a selector's function returns.

    Attributes:
        indices: The chosen rows, shape (k,). A slot left empty holds `kernel.size`.
        info: A `record`, which becomes `Selection.info`. Mark its fields with `per_row` and
            `per_pick`, so that they follow the caller's rows and the order of the picks.
        diagnosis: The checks that a built-in solver makes of its own outcome.
        approximate: Becomes `Selection.approximate`.
        informative: A mask of the slots whose pick gained something, as `greedy` gives it.
    """

    indices: jax.Array
    info: Any = None
    diagnosis: Diagnosis = field(default_factory=healthy)
    approximate: bool = static(default=False)
    informative: jax.Array | None = None
