"""One kernel over several samples."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.inputs import as_csr, as_matrix, is_sparse, stack_samples
from .._core.operators import Kernel
from .._core.status import SelectionError
from .._core.tracing import is_traced
from ..kernels import Gaussian, default_bandwidth

_NAMES = "the first sample", "the second sample", "points"


def joint_kernel(samples: list[Any], bandwidth: Any) -> tuple[Kernel, list[int]]:
    """A Gaussian kernel on the samples' rows, one sample after another; and each one's row count.

    The default bandwidth is the one that `Gaussian` would give the first sample alone.
    """
    for name, sample in zip(_NAMES, samples, strict=False):
        _refuse_faulty_rows(name, sample)
    rows, sizes = stack_samples(samples)
    if bandwidth is None:
        bandwidth = default_bandwidth(Gaussian(rows), jnp.arange(sum(sizes)) < sizes[0])
    return Gaussian(rows, bandwidth), sizes


def _refuse_faulty_rows(name: str, sample: Any) -> None:
    """Before the samples are stacked, after which a row would have another number."""
    if is_traced(sample):
        return
    table = as_csr(sample).tocoo() if is_sparse(sample) else as_matrix(sample, name.capitalize())
    values = np.asarray(table.data if is_sparse(table) else table)
    dtype = jax.dtypes.canonicalize_dtype(np.result_type(values.dtype, np.float32))
    faulty = ~(np.abs(values) <= np.finfo(dtype).max)
    rows = table.row[faulty] if is_sparse(table) else np.flatnonzero(faulty.any(axis=1))
    if len(rows):
        raise SelectionError(
            f"Row {rows.min()} of {name} holds NaN or infinity, or a number too large for {dtype}. "
            "Repair it, or leave it out."
        )
