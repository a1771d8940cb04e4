"""Dense features that stay where they are, on a device, in memory or in a file, until read."""

import mmap
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import stage
from .._core.inputs import as_matrix, is_sparse
from .._core.operators import Bound, Kernel, as_kernel, check_finite
from .._core.records import record
from .._core.status import Diagnosis
from .._core.tracing import aligned_zeros, is_traced
from ._driver import fill_rows

_BLOCK_ENTRIES = 2**21
_SCATTERED_ROWS = 32  # read from a file at once. To reach one, Linux may map megabytes around it.
_FAR = 16  # a column this many times its range away from zero would lose digits in float32


@record
class Table:
    """Rows that are read a block at a time, in the same way from any container.

    Attributes:
        features: A NumPy or JAX array of any real type.
        kept: If only some of its rows count, their numbers.
        offset: What to subtract from 64-bit rows before they are cut to JAX's type.
        target: The rows of the `target` argument, which are numbered after the table's own.
    """

    features: Any
    kept: Any = None
    offset: Any = None
    target: "Table | None" = None

    @property
    def own_size(self) -> int:
        """The number of its rows that count, without the target's."""
        return len(self.features if self.kept is None else self.kept)

    @property
    def size(self) -> int:
        return self.own_size + (0 if self.target is None else self.target.size)

    @property
    def width(self) -> int:
        return self.features.shape[1]

    @property
    def dtype(self) -> np.dtype:
        """The type that it is computed in."""
        return jax.dtypes.canonicalize_dtype(np.float64 if self._is_wide else np.float32)

    @property
    def _is_wide(self) -> bool:
        """Whether its type can hold numbers that float32 cannot."""
        return self.features.dtype.itemsize >= 4 and self.features.dtype != np.float32

    def take(self, rows: Any) -> jax.Array:
        """Some of its own rows, on the device. Numbers past the end give the last."""
        if isinstance(self.features, jax.Array) or is_traced(rows):
            return _gather(self.features, self.kept, rows, self.dtype)
        block = self.read(np.asarray(rows))
        with np.errstate(all="ignore"):
            block = block if self.offset is None else block - self.offset
            if self._is_wide or not block.dtype.isnative:
                block = block.astype(self.dtype)
        block = jax.device_put(block)
        return block if block.dtype == self.dtype else _cast(block, self.dtype)

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Rows of a NumPy array, in its own type. A file's pages do not stay in this process."""
        table, rows = self.features, rows.clip(max=self.own_size - 1)
        rows = rows if self.kept is None else self.kept[rows]
        block = aligned_zeros((len(rows), self.width), table.dtype)
        # Dropping the pages of a copy-on-write map would lose the caller's changes.
        mapped = getattr(table, "mode", None) not in (None, "c") and hasattr(mmap, "MADV_DONTNEED")
        if not mapped and table.flags.c_contiguous:  # `take` would copy any other whole
            return np.take(table, rows, axis=0, out=block, mode="clip")
        spanned = (int(np.ptp(rows)) + 1) * self.width
        pieces = min(-(-spanned // _BLOCK_ENTRIES), -(-len(rows) // _SCATTERED_ROWS))
        for part, out in zip(*(np.array_split(x, pieces) for x in (rows, block)), strict=True):
            out[...] = table[part]
            if mapped:
                table._mmap.madvise(mmap.MADV_DONTNEED)
        return block

    def near_origin(self, rows: Any) -> "Table":
        """The table with an `offset`: the median of these `rows`, in columns far from 0."""
        if isinstance(self.features, jax.Array) or is_traced(rows) or not self._is_wide:
            return self
        sample = self.read(np.asarray(rows)).astype(np.float64)
        with np.errstate(all="ignore"):
            middle = np.median(sample, axis=0)
            offset = np.where(np.abs(middle) > _FAR * np.ptp(sample, axis=0), middle, 0)
        return replace(
            self, offset=offset, target=self.target and replace(self.target, offset=offset)
        )

    def map_rows(self, function: Callable[..., Any], blank: Any, *arguments: Any) -> Any:
        """Fill the per-row arrays of `blank` with `function(block, rows, *arguments)`, by blocks.

        `block` holds the features of the row numbers `rows`. The target's rows follow the table's.
        """
        length = min(max(_BLOCK_ENTRIES // self.width, 1), size := len(jax.tree.leaves(blank)[0]))

        def step(number: Any, table: Table, first: int, *arguments: Any) -> Any:
            own = number * length + np.arange(length, dtype=np.int32)
            rows = own + first + size * (own >= table.own_size)
            return rows, function(table.take(own), rows, *arguments)

        for table, first in (self, 0), (self.target, self.own_size):
            if table is not None:
                count = -(-table.own_size // length)
                blank = fill_rows(step, count, blank, table, first, *arguments, title="Reading")
        return blank


@stage("dtype")
def _gather(features: jax.Array, kept: Any, rows: jax.Array, dtype: np.dtype) -> jax.Array:
    return features[rows if kept is None else kept[rows]].astype(dtype)


@stage("dtype")
def _cast(block: jax.Array, dtype: np.dtype) -> jax.Array:
    return block.astype(dtype)


def table_of(features: Any, name: str = "features") -> Table:
    """Dense features in any container. An array is not copied."""
    plain = isinstance(features, jax.Array) or type(features) in (np.ndarray, np.memmap)
    if not (plain and features.ndim == 2 and features.size and features.dtype.kind in "biuf"):
        features = as_matrix(features, name)
    return Table(features)


def as_table(data: Any, default: Callable[[Any], Kernel]) -> Any:
    """Dense features as a `Table`, sparse ones as their `default` kernel, and a kernel as it is."""
    return as_kernel(data, default if is_sparse(data) else table_of)  # type: ignore[arg-type]


def bind_table(table: Table, valid: jax.Array) -> Bound[Table]:
    """Check that a table's valid rows are finite. The table itself stands as the `operator`."""
    faulty = table.map_rows(_is_faulty, jnp.zeros(len(valid), bool))
    return Bound(table, None, check_rows(faulty, valid, table.dtype))


@stage()
def _is_faulty(block: jax.Array, rows: jax.Array) -> jax.Array:
    return is_faulty(block)


def is_faulty(block: jax.Array) -> jax.Array:
    """Which rows hold NaN or infinity. On CPU, XLA reduces floats far sooner than masks."""
    return jnp.where(jnp.isfinite(block), 0, jnp.ones((), block.dtype)).max(axis=1) > 0


@stage("dtype", work="light")
def check_rows(faulty: jax.Array, valid: jax.Array, dtype: np.dtype) -> Diagnosis:
    return check_finite(faulty & valid, dtype)
