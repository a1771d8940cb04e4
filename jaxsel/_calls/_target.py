"""The `target` argument: rows that the picks should serve in place of the pool.

They are appended to the data, so that a method sees one kernel on the pool's rows and then theirs.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import placed_like
from .._core.inputs import (
    Features,
    Pool,
    as_features,
    as_matrix,
    is_bcoo,
    is_sparse,
    on_device,
    sparse_features,
)
from .._core.operators import Kernel, with_remainder
from .._core.records import with_fields
from .._core.status import Diagnosis, SelectionError, Status, require
from .._core.tracing import is_sharded, is_traced, namespace
from .._neighbors import Table


def as_target(target: Any) -> Any:
    if isinstance(target, Kernel):
        raise SelectionError("target must be rows with the pool's columns, not a kernel.")
    return target if is_sparse(target) else as_matrix(target, "target")


def with_target_rows(kernel: Any, target: Any) -> Any:
    """The same kind of kernel or `Table`, on its own rows and then the target's."""
    features = getattr(kernel, "features", None)
    if features is None:
        raise SelectionError(
            f"target needs a kernel that can be evaluated on new rows, which {kernel!r} cannot. "
            "Pass features, or a Gaussian, Linear, cosine, tanimoto or pairwise kernel."
        )
    if target.shape[1] != features.shape[1]:
        raise SelectionError(
            f"target must have the pool's {features.shape[1]} columns, but has {target.shape[1]}."
        )
    if isinstance(kernel, Table):
        return with_fields(
            kernel, target=Table(as_features(target).todense() if is_sparse(target) else target)
        )
    rows, lost = with_remainder(target)
    if is_bcoo(features):
        return with_fields(kernel, features=_below_sparse(features, rows))
    changes = {"features": _below(features, rows.todense() if is_bcoo(rows) else rows)}
    if getattr(kernel, "_remainder", None) is not None:
        below = np.zeros(rows.shape, features.dtype) if lost is None else lost
        changes["_remainder"] = _below(vars(kernel)["_remainder"], below)
    return with_fields(kernel, **changes)


def _below(upper: Any, lower: Any) -> jax.Array:
    """The rows of `lower` stacked below those of `upper`, in the type and place of `upper`."""
    xp = jnp if is_traced(upper, lower) or is_sharded(upper, lower) else np
    both = on_device(xp.concatenate([upper, lower.astype(upper.dtype)]))
    return placed_like(both, upper) if xp is np else both


def _below_sparse(upper: Features, lower: Features) -> Features:
    if not is_bcoo(lower):
        everywhere = np.indices(lower.shape, np.int32).reshape(2, -1).T
        lower = sparse_features(lower.ravel(), everywhere, lower.shape)
    size, shape = upper.shape[0], (upper.shape[0] + lower.shape[0], upper.shape[1])
    # A blank entry lies past the last row, and must stay there.
    first, second = (x if is_traced(x) else np.asarray(x) for x in (upper.indices, lower.indices))
    first = namespace(first).where(first[:, :1] < size, first, np.array(shape, first.dtype))
    positions = _below(first, second + np.array([size, 0], second.dtype))
    return sparse_features(_below(upper.data, lower.data), positions, shape)


def with_targets(pool: Pool, size: int, count: int, slots: int) -> Pool:
    """A padded pool, in which the `count` rows after the first `size` are the target's.

    They become valid, and `pool.targets` lists them in an array of length `slots`.
    """
    xp, rows = namespace(pool), len(pool.valid)
    numbers = size + xp.arange(slots, dtype=np.int32)
    is_target = (xp.arange(rows) >= size) & (xp.arange(rows) < size + count)
    targets = xp.where(numbers < size + count, numbers, rows)
    return replace(pool, valid=pool.valid | is_target, targets=targets)


def check_target(kernel: Any, size: int) -> Diagnosis:
    """Check that the target's rows, after the pool's `size`, are finite. It numbers them from 0."""
    kernel, size = (kernel.target, 0) if isinstance(kernel, Table) else (kernel, size)
    features = kernel.features
    parts = (features.data, features.indices) if is_bcoo(features) else (features,)
    values, *positions = parts if is_traced(parts) or is_sharded(parts) else map(np.asarray, parts)
    xp = namespace(values)
    if positions:
        rows = xp.where(xp.isfinite(values), -1, positions[0][:, 0] - size)
    else:
        rows = xp.where(xp.isfinite(values[size:]).all(axis=1), -1, xp.arange(len(values) - size))
    first = xp.where(rows < 0, len(rows) + kernel.size, rows).min(initial=len(rows) + kernel.size)
    message = (
        "Row {0} of target holds NaN or infinity, or is a vector of another length. "
        "Repair it, or leave it out."
    )
    return require(xp.all(rows < 0), Status.NOT_FINITE, message, first)
