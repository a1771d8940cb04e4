"""Rounding sizes up, so that eager calls of similar sizes share a compiled program.

JAX compiles anew for each shape. So an eager call pads its n rows with invalid ones, and rounds its
k picks up to a number of *slots*, of which those after the k-th stay empty. The result is cut back
to the caller's sizes.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ..records import Mark, map_marked
from ..tracing import aligned_zeros, is_traced

T = TypeVar("T")

_FEWEST_ROWS = 64
# For a method whose time grows as n, n² or n³: the least step between padded sizes, and how many
# sizes there are per doubling. Beyond a few hundred rows, padding adds at most 13%, 27% and 20% to
# the time. The entry 0 is for a method that never reads its padding.
_ROW_STEPS = {0: (1024, 4), 1: (64, 8), 2: (32, 8), 3: (16, 16)}
# Larger pools are not copied. They take longer to run than to compile.
_MOST_PADDED_ROWS = 2**19
_MOST_PADDED_BYTES = 2**28


def round_up(count: int, least_step: int, steps_per_octave: int) -> int:
    """`count`, rounded up to one of `steps_per_octave` even steps between two powers of two.

    No step is less than `least_step`. With 4 steps, the sizes after 64 are 80, 96, 112, 128, 160.
    """
    step = max(least_step, 2 ** max(count - 1, 1).bit_length() // (2 * steps_per_octave))
    return -(-count // step) * step


def padded_size(size: int, cost: int, tree: Any) -> int:
    """How many rows the `size` rows of `tree` are padded to, if time grows as n ** `cost`."""
    held = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(tree))
    if size >= _MOST_PADDED_ROWS or held > _MOST_PADDED_BYTES:
        return size
    return max(round_up(size, *_ROW_STEPS[cost]), _FEWEST_ROWS)


def coarse_slots(k: int) -> int:
    """k rounded up to 16, 32, 64, 80, 96 and so on, for when an empty slot costs little."""
    return 2 ** max(k - 1, 15).bit_length() if k <= 64 else round_up(k, 1, 4)


def fine_slots(k: int) -> int:
    """k rounded up to 8, 10, 12 and so on, for when an empty slot costs as much as a pick."""
    return max(round_up(k, 1, 4), 8)


def pad_array(array: Any, axes: tuple[int, ...], size: int, rows: int) -> Any:
    """An array with zeros added, so that those of `axes` that were `size` long are `rows` long."""
    if rows == size:
        return array
    lengths = enumerate(array.shape)
    shape = tuple(rows if axis in axes and length == size else length for axis, length in lengths)
    if hasattr(array, "nse"):
        return _pad_sparse(array, shape)
    if is_traced(array):
        return jnp.pad(array, [(0, new - old) for new, old in zip(shape, array.shape, strict=True)])
    padded = aligned_zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return placed_like(padded, array) if getattr(array, "committed", False) else padded


def _pad_sparse(matrix: Any, shape: tuple[int, ...]) -> Any:
    """A `BCOO` with a larger shape. Its blank entries lie past the last row and column."""
    blanks = round_up(matrix.nse, 64, 8) - matrix.nse
    values = np.pad(np.asarray(matrix.data), (0, blanks))
    positions = np.pad(np.asarray(matrix.indices), ((0, blanks), (0, 0)))
    positions[matrix.nse :] = shape
    positions[np.any(positions >= matrix.shape, axis=1)] = shape
    return type(matrix)(
        placed_like((values, positions), matrix.data), shape=shape, unique_indices=True
    )


def pad_rows(tree: T, size: int, rows: int) -> T:
    """Records whose per-row fields are padded from `size` rows to `rows`."""
    return _map_rows(lambda array, axes: pad_array(array, axes, size, rows), tree, size, rows)


def trim_rows(tree: T, rows: int, size: int) -> T:
    """Records whose per-row fields are cut back from `rows` rows to `size`."""

    def trim(array: Any, axes: tuple[int, ...]) -> Any:
        return array[tuple(slice(size if axis in axes else None) for axis in range(array.ndim))]

    return _map_rows(trim, tree, rows, size)


def _map_rows(resize: Callable[[Any, tuple[int, ...]], Any], tree: T, old: int, new: int) -> T:
    def visit(array: Any, mark: Mark) -> Any:
        return resize(array, mark.row_axes) if mark.row_axes else array

    return tree if old == new else map_marked(visit, tree)


def has_unmarked(tree: Any, size: int) -> bool:
    """Whether an array in `tree` has an axis of length `size`, but no mark such as `per_row`.

    It may then have an entry for each row, and padding would miss it.
    """
    found: list[bool] = []
    map_marked(lambda array, mark: found.append(mark == Mark() and size in np.shape(array)), tree)
    return any(found)


def placed_like(tree: Any, array: Any) -> Any:
    """Host arrays as JAX's, on the device that `array` is committed to, if any."""
    return jax.device_put(tree, array.sharding if getattr(array, "committed", False) else None)
