"""Kernels as the arguments of a method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..compilation import behind_barrier, compiled
from ..inputs import Keyword, Rows, as_array, as_real, is_frame_or_column, is_jax_sparse, is_sparse
from ..records import with_fields
from ..status import Diagnosis, SelectionError, warn
from ..tracing import is_traced, namespace
from ._kernel import Bound, Kernel, bind
from ._operator import Operator
from ._products import DenseProducts


def as_kernel(data: Any, default: Callable[[Any], Kernel]) -> Kernel:
    """A kernel as it is, or features with their `default` kernel."""
    if isinstance(data, Kernel):
        return data
    kernel = default(data)
    if _looks_like_gram(data):
        warn(
            UserWarning(
                "This square, symmetric array is read as features, one row per item. "
                "If it holds similarities, wrap it in jaxsel.kernels.Gram; "
                "if distances, in jaxsel.kernels.Distances."
            )
        )
    return with_frame(kernel, data)


def with_frame(kernel: Kernel, data: Any) -> Kernel:
    """The kernel, with the data frame that it was made from attached as `_frame`, if it was.

    That lets a message name the column of a missing value, which is a fault only once `valid` is
    known. `_frame` is not a field of the pytree, so it stays behind at any `jit`.
    """
    return with_fields(kernel, _frame=data) if is_frame_or_column(data) else kernel


def keep_faulty_frame(kernel: Any, data: Any) -> None:
    """`with_frame`, for the constructor of a kernel of `features`, and only if they have a gap.

    The caller may hold the kernel for long, and it should not keep a sound frame in memory.
    """
    readable = is_frame_or_column(data) and not is_traced(kernel.features)
    if readable and not np.isfinite(np.asarray(kernel.features)).all():
        vars(kernel)["_frame"] = data


def _looks_like_gram(data: Any) -> bool:
    """Whether bare data is a square, symmetric matrix, and so probably not features."""
    shape: tuple[int, ...] = getattr(data, "shape", ())
    if isinstance(data, list | tuple) and data and not is_traced(data[0]):
        shape = (len(data), *as_array(data[0]).shape)
    if len(shape) != 2 or not shape[0] == shape[1] > 1 or is_jax_sparse(data) or is_traced(data):
        return False
    matrix = data.tocsr() if is_sparse(data) else np.asarray(as_real(data, "features"))
    if matrix.shape != shape:  # a frame that holds a column of vectors
        return False
    matrix = matrix.astype(np.float64)
    with np.errstate(invalid="ignore"):
        return bool(abs(matrix - matrix.T).max() <= 1e-5 * (matrix.max() - matrix.min()))


@dataclass(frozen=True)
class Companion(Keyword):
    """A second kernel on the same items, which reaches the method as an operator."""

    def convert(self, value: Any, name: str, size: int) -> Kernel:
        if not isinstance(value, Kernel):
            raise SelectionError(
                f"{name} must be a kernel, not a {type(value).__name__}. "
                "Wrap a matrix in kernels.Gram, or features in kernels.Gaussian."
            )
        if value.size != size:
            raise SelectionError(f"{name} has {value.size} items, but the data has {size}.")
        return value

    def validate(self, value: Any, name: str, rows: Rows) -> tuple[Any, Diagnosis]:
        operator, _, diagnosis = bind_compiled(value, rows.valid, True)
        return operator, jax.device_get(diagnosis) if namespace(rows.valid) is np else diagnosis


@compiled("keep", quick=True)
def bind_compiled(kernel: Kernel, valid: jax.Array, keep: bool) -> Bound[Operator]:
    """`bind`, as a program that all methods share.

    Without `keep` it only checks the rows, and the operator is a stand-in of zeros.
    """
    # XLA would fold constants of the caller's `jit` into n × n arrays, for minutes.
    operator, empty, diagnosis = bind(*behind_barrier((kernel, valid)))
    return Bound(
        operator if keep else DenseProducts(jnp.zeros((len(valid), 0), operator.dtype)),
        empty,
        diagnosis,
    )
