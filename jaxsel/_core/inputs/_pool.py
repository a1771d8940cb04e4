"""Which rows count, which are labelled, and which may be chosen."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..records import per_row, record, unsized
from ..status import Diagnosis, SelectionError, Status, healthy, require
from ..tracing import is_traced, namespace
from ._arrays import as_array

_TOO_FEW = (
    "k = {0}, but the number of candidates (rows that are valid and not labelled) is {1}. "
    "Choose k between 0 and that number."
)


@record
class Pool:
    """Masks over the rows, and how many to pick.

    Attributes:
        valid: The rows that are not padding.
        labeled: The valid rows that are chosen already.
        candidates: The valid rows that may be chosen. None of them is labelled.
        k: How many to pick, as an array. A method's `slots` is this, perhaps rounded up.
        counts: In a working set, which is a sample of a large pool, how many of the caller's rows
            each row stands for.
        limits: The constraints on the picks, if there are any.
        targets: With a target, the numbers of its rows, which are valid but neither labelled nor
            candidates. Unused entries hold the number of rows.
    """

    valid: jax.Array = per_row()
    labeled: jax.Array = per_row()
    candidates: jax.Array = per_row()
    k: Any = 0
    counts: jax.Array | None = None
    limits: Any = None
    targets: Any = unsized(default=None)

    @property
    def active(self) -> jax.Array:
        """The labelled rows and the candidates. That leaves out rows that have no content."""
        return self.labeled | self.candidates

    def mass(self, dtype: np.dtype) -> jax.Array:
        """Each row's weight in a sum over the pool."""
        return self.valid.astype(dtype) if self.counts is None else self.counts

    def reference(self, dtype: np.dtype) -> jax.Array:
        """Each row's weight in the sample to be served: the target if there is one, or the pool."""
        if self.targets is None:
            return self.mass(dtype)
        return jnp.zeros(len(self.valid), dtype).at[self.targets].set(1, mode="drop")


def _unmasked(rows: Any) -> Any:
    """A NumPy masked array of rows as a plain one: a masked entry becomes False, or is dropped."""
    if not isinstance(rows, np.ma.MaskedArray):
        return rows
    return rows.filled(False) if rows.dtype == bool or rows.ndim != 1 else rows.compressed()


def as_valid(valid: Any, size: int) -> Any:
    """The `valid` argument as a mask."""
    if valid is None:
        return None
    mask = as_array(_unmasked(valid))
    if mask.dtype != bool or mask.shape != (size,):
        raise SelectionError(
            f"valid must be a boolean mask of shape ({size},), "
            f"but has type {mask.dtype} and shape {mask.shape}."
        )
    return mask


def as_indices(indices: Any, size: int, name: str) -> jax.Array:
    """Row positions as int32. Those out of range stay out of range."""
    array = as_array(indices)
    if array.ndim != 1 or not (array.size == 0 or jnp.issubdtype(array.dtype, jnp.integer)):
        raise SelectionError(
            f"{name} must be a 1-D array of integer indices, "
            f"but has type {array.dtype} and shape {array.shape}."
        )
    if array.dtype.itemsize > 4:
        array = array.clip(max=size + 1).astype(np.int64).clip(min=-1)
    return array.astype(np.int32)


def as_labeled(labeled: Any, size: int) -> jax.Array | None:
    """The `labeled` argument as a mask or as indices; None if it names nothing."""
    if labeled is None:
        return None
    array = as_array(
        sorted(labeled) if isinstance(labeled, set | frozenset) else _unmasked(labeled)
    )
    if array.shape == (0,):
        return None
    if array.dtype != bool:
        return as_indices(array, size, "labeled, unless it is a boolean mask,")
    if array.shape != (size,):
        raise SelectionError(
            f"As a mask, labeled must have shape ({size},), one entry for each row, "
            f"not {array.shape}."
        )
    return array


def bound_on_labeled(labeled: Any, size: int) -> int:
    """A static upper bound on the number of labelled rows: 0, or a power of two from 16 on.

    It is rounded up so that successive rounds of labelling share programs.
    """
    array = as_labeled(labeled, size)
    if array is None:
        return 0
    countable = array.dtype == bool and not is_traced(array)
    count = int(np.asarray(array).sum()) if countable else len(array)
    return 2 ** max(count - 1, 15).bit_length()


def check_range(indices: jax.Array, size: int, name: str) -> Diagnosis:
    """Check that each index is from 0 to `size`, where `size` itself means no row."""
    return require(
        ((indices >= 0) & (indices <= size)).all(),
        Status.INVALID_ARGUMENT,
        f"{name} has an index out of range: expected 0 to {size - 1}, or {size} as padding.",
    )


def check_indices(indices: jax.Array, size: int, name: str) -> Diagnosis:
    """Check that row positions are in range, and are not a mask that is stored as integers."""
    like_mask = len(indices) == size > 1 and ((indices == 0) | (indices == 1)).all()
    if len(indices) == size == 2:  # where [0, 1] is also the whole set
        like_mask &= indices[0] == indices[1]
    return check_range(indices, size, name) | require(
        namespace(like_mask).logical_not(like_mask),
        Status.INVALID_ARGUMENT,
        f"{name} holds {size} integers, all 0 or 1, like a mask. Expected indices, "
        "as from numpy.flatnonzero(mask), or where a mask is allowed, a boolean one.",
    )


def make_pool(size: int, labeled: Any, valid: Any, k: Any = 0) -> tuple[Pool, Diagnosis]:
    """The `Pool` of `size` rows, and its checks, given what `as_labeled` and `as_valid` return."""
    xp = namespace(labeled, valid, k)
    valid = xp.ones(size, bool) if valid is None else valid
    mask, diagnosis = xp.zeros(size, bool), healthy()
    if labeled is not None and labeled.dtype == bool:
        mask = labeled
    elif labeled is not None:
        diagnosis = check_indices(labeled, size, "labeled")
        if xp is np:
            mask[labeled[(labeled >= 0) & (labeled < size)]] = True
        else:
            mask = mask.at[labeled].set(True, mode="drop")
    return Pool(valid, valid & mask, valid & ~mask, k), diagnosis


def check_count(k: Any, candidates: jax.Array) -> Diagnosis:
    """Check that the mask `candidates` has at least k rows."""
    count = candidates.sum()
    return require(k <= count, Status.TOO_FEW_CANDIDATES, _TOO_FEW, k, count)


def refuse_count(k: int, candidates: jax.Array) -> None:
    """Refuse, even under `jit`, a k that the shapes alone rule out."""
    size = len(candidates)
    if not 0 <= k <= size:
        count = f"at most {size}" if is_traced(candidates) else np.asarray(candidates).sum()
        raise SelectionError(_TOO_FEW.format(k, count))
