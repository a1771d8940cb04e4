"""Row-wise operations on features, dense or sparse."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..compilation import entry
from ..inputs import (
    Features,
    as_features,
    as_matrix,
    is_bcoo,
    is_sparse,
    on_device,
    sparse_features,
)
from ..status import Diagnosis, Status, require

_ODD = np.uint32(0x9E3779B1)  # 2³² over the golden ratio, whose multiples spread evenly


def with_remainder(value: Any) -> tuple[Features, jax.Array | None]:
    """Features, and what was lost if they were cut from float64 to float32.

    Far from the origin, the lost digits are the ones that tell rows apart. Centring would save
    them, but has to wait until it is known which rows are padding.
    """
    if is_sparse(value):
        return as_features(value), None
    matrix = as_matrix(value, "features")
    features = on_device(matrix)
    if features.dtype == matrix.dtype:
        return features, None
    with np.errstate(over="ignore", invalid="ignore"):
        return features, on_device(matrix - matrix.astype(features.dtype))


def map_entries(function: Callable[[jax.Array, Any], jax.Array], features: Features) -> Features:
    """Features with their stored entries replaced by `function(entries, rows)`.

    For any per-row `vector`, `vector[rows]` broadcasts against the entries, dense or sparse.
    """
    if is_bcoo(features):
        entries = function(features.data, features.indices[:, 0])
        return sparse_features(entries, features.indices, features.shape)
    return function(features, np.s_[:, None])


def row_sums(function: Callable[[jax.Array], jax.Array], features: Features) -> jax.Array:
    """Σ_j function(x_ij) for each row i. The function must map 0 to 0, for sparse rows' sake."""
    if is_bcoo(features):
        terms = function(features.data).astype(features.dtype)
        return jax.ops.segment_sum(terms, features.indices[:, 0], features.shape[0])
    return function(features).sum(axis=1, dtype=features.dtype)


def row_peaks(features: Features) -> jax.Array:
    """Each row's largest absolute value. It serves for rescaling, so it has no gradient."""
    features = jax.lax.stop_gradient(features)
    if is_bcoo(features):
        peaks = jnp.zeros(features.shape[0], features.dtype)
        return peaks.at[features.indices[:, 0]].max(jnp.abs(features.data))
    return jnp.abs(features).max(axis=1)


def hash_rows(features: Features, xp: ModuleType) -> Any:
    """A 32-bit hash of each row, computed by NumPy or by `jax.numpy`."""

    def scrambled(values: Any, columns: Any) -> Any:
        words = xp.asarray(values)[..., None].view(np.uint32).sum(axis=-1, dtype=np.uint32)
        words = words + (columns.astype(np.uint32) + np.uint32(1)) * _ODD
        for _ in range(2):
            words = (words ^ (words >> 15)) * _ODD
        return xp.where(xp.asarray(values) == 0, np.uint32(0), words)

    size, width = features.shape
    if not is_bcoo(features):
        return scrambled(features, xp.arange(width)).sum(axis=1, dtype=np.uint32)
    rows, columns = xp.asarray(features.indices).T
    words = scrambled(features.data, columns)
    if xp is np:
        return np.bincount(rows, words, size + 1)[:size].astype(np.uint64).astype(np.uint32)
    return jax.ops.segment_sum(words, rows, size)


def check_finite(faulty: jax.Array, dtype: np.dtype) -> Diagnosis:
    """The check that fails, naming the first row, if any of the mask `faulty` is set."""
    return require(
        ~faulty.any(),
        Status.NOT_FINITE,
        f"Row {{0}} holds NaN or infinity, or a number too large for {dtype}, or is a vector of "
        "another length. Repair it, or leave it out with valid=.",
        jnp.argmax(faulty),
    )


def check_scale(length: jax.Array) -> Diagnosis:
    """Check that the largest feature `length` is one whose squares neither overflow nor vanish."""
    bound = float(jnp.finfo(length.dtype).max) ** 0.36
    return require(
        (length == 0) | ((length > 1 / bound) & (length < bound)),
        Status.OUT_OF_PRECISION,
        f"The kernel's scale is beyond {length.dtype}: its largest entry must lie between "
        f"{bound**-2:.0e} and {bound**2:.0e}. Rescale the data.",
    )


def clean(features: Features, valid: jax.Array) -> tuple[Features, Diagnosis]:
    """The features with zeros in the padding and in rows that are not finite; and their check.

    No NaN then reaches a solver. The check fails if a valid row is not finite.
    """
    finite = row_sums(lambda x: ~jnp.isfinite(x), features) == 0
    kept = map_entries(lambda x, rows: jnp.where((valid & finite)[rows], x, 0), features)
    return kept, check_finite(valid & ~finite, features.dtype)


def empty_rows(features: Features) -> jax.Array | None:
    """The mask of sparse rows that are all zero; or None for dense ones, where 0 is a point."""
    return row_peaks(features) == 0 if is_bcoo(features) else None


def near_origin(features: jax.Array, remainder: jax.Array | None, rows: jax.Array) -> jax.Array:
    """The features of the mask `rows`, shifted towards the origin, with zeros in the other rows.

    A column that lies far from 0 beside its spread has the first row's entry subtracted. That is
    exact, where subtracting a mean would round. In a very far column, the `remainder` that was lost
    in the cut from float64 is then added back.
    """
    first = jnp.argmax(rows)
    origin = jax.lax.stop_gradient(entry(features, first))
    spread = jnp.where(rows[:, None], jnp.abs(features - origin), 0).max(axis=0)
    shifted = features - jnp.where(jnp.abs(origin) >= 2 * spread, origin, 0)
    if remainder is not None:
        # Near the origin it is mere rounding, left out so that an eager call equals a jitted one.
        lost = remainder - entry(remainder, first)
        shifted += jnp.where((jnp.abs(origin) > 16 * spread) & jnp.isfinite(lost), lost, 0)
    return jnp.where(rows[:, None], shifted, 0)
