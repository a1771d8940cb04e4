"""Precomputed matrices of similarities and of distances."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import reserve
from .._core.inputs import Features, as_features, as_matrix, is_sparse, on_device
from .._core.numerics import safe_divisor
from .._core.operators import (
    Bound,
    Kernel,
    Operator,
    Stored,
    StoredDistances,
    as_kernel,
    check_finite,
    check_scale,
    check_similarities,
    check_symmetric,
)
from .._core.records import per_row, static
from .._core.status import Diagnosis, SelectionError, Status, require

# Items i and j are copies if L_ii + L_jj − 2 L_ij is at most this many eps times L_ii + L_jj.
_COPY_ROUNDING = 8
# How far a distance may be below 0, or a diagonal entry above it, as a share of the largest
# distance. The square root of a squared distance's rounding error is about this large.
_DISTANCE_ROUNDING = 1e-3


class Gram(Kernel):
    """A precomputed, positive semi-definite matrix.

    Asymmetry and negative eigenvalues at the level of rounding are accepted.

    Args:
        matrix: Shape (n, n).

    >>> from jaxsel import kernels
    >>> kernels.Gram([[2, 1], [1, 3]]).diagonal().tolist()
    [2.0, 3.0]
    """

    _matrix: jax.Array = per_row(0, 1)
    _rounding: float = static()

    def __init__(self, matrix: Features) -> None:
        square = _as_square(matrix, "A Gram matrix")
        if is_sparse(square):
            way_out = "Pass a low-rank factor to kernels.Linear."
            reserve(2, square.shape, square.dtype, "A dense Gram matrix", way_out)
            square = square.todense()
        vars(self).update(_matrix=on_device(square), _rounding=_rounding_of(matrix))

    @property
    def size(self) -> int:
        return self._matrix.shape[0]

    def _bind(self, valid: jax.Array) -> Bound[Operator]:
        matrix, diagnosis = _clean_square(self._matrix, valid)
        diagnosis |= check_scale(jnp.abs(matrix).max() ** 0.5)
        diagnosis |= check_similarities(matrix, self._rounding)
        return Bound(Stored((matrix + matrix.T) / 2, self._rounding), None, diagnosis)

    def _fingerprints(self, xp: ModuleType) -> Any:
        """For each item, the number of the first item that is its copy up to rounding."""
        matrix = xp.asarray(self._matrix)
        squares = matrix.diagonal()[:, None] + matrix.diagonal()
        rounding = max(_COPY_ROUNDING * jnp.finfo(matrix.dtype).eps, self._rounding)
        return xp.argmax(squares - 2 * matrix <= rounding * squares, axis=1).astype(np.uint32)


class Distances(Kernel):
    """Precomputed distances of any metric, for `k_center`, `facility_location` and `select`.

    `k_center` uses them as they are. The other two, and methods such as `matrix`, see the
    similarities that `Gaussian` would give with its default bandwidth: exp(−d² / the mean of d²).
    Those need not be definite, so the selectors that need a definite kernel refuse them.

    Args:
        matrix: Shape (n, n), dense, symmetric and non-negative, with zeros on the diagonal.

    >>> import jaxsel
    >>> distances = jaxsel.kernels.Distances([[0, 1, 5], [1, 0, 4], [5, 4, 0]])
    >>> jaxsel.k_center(distances, 2).indices.tolist()
    [1, 2]
    """

    _matrix: jax.Array = per_row(0, 1)
    _rounding: float = static()

    def __init__(self, matrix: Features) -> None:
        if is_sparse(matrix):
            raise SelectionError(
                "Distances must be dense, since a missing entry would mean distance 0. "
                "Turn sparse ones into similarities, and pass those to kernels.Graph."
            )
        square = on_device(_as_square(matrix, "A matrix of distances"))
        vars(self).update(_matrix=square, _rounding=_rounding_of(matrix))

    @property
    def size(self) -> int:
        return self._matrix.shape[0]

    def _bind(self, valid: jax.Array) -> Bound[Operator]:
        matrix, diagnosis = _clean_square(self._matrix, valid)
        peak = jnp.abs(matrix).max()
        slack = max(_DISTANCE_ROUNDING, self._rounding) * peak
        diagnosis |= check_scale(peak) | check_symmetric(
            matrix, "matrix of distances", self._rounding
        )
        diagnosis |= require(
            (matrix.min() >= -slack) & (matrix.diagonal().max() <= slack),
            Status.INVALID_KERNEL,
            "Distances must be non-negative, with zeros on the diagonal. "
            "For similarities, use kernels.Gram.",
        )
        squares = jnp.where(jnp.eye(self.size, dtype=bool), 0, ((matrix + matrix.T) / 2) ** 2)
        shares = valid.astype(peak.dtype) / safe_divisor(valid.sum())
        # The similarities are exp(−rate d²). The mean of d² over all pairs is twice the variance,
        # so this is the rate of the Gaussian kernel's default bandwidth.
        rate = 1 / safe_divisor(shares @ squares @ shares)
        return Bound(StoredDistances(squares, rate, valid), None, diagnosis)

    def _fingerprints(self, xp: ModuleType) -> Any:
        """For each item, the number of the first item at distance 0 from it, itself included."""
        copies = (xp.asarray(self._matrix) <= 0) | xp.eye(self.size, dtype=bool)
        return xp.argmax(copies, axis=1).astype(np.uint32)


def _as_square(matrix: Any, name: str) -> Any:
    matrix = as_features(matrix) if is_sparse(matrix) else as_matrix(matrix, name)
    if matrix.shape[0] != matrix.shape[1]:
        raise SelectionError(
            f"{name} must be square, but this one has shape {matrix.shape}. "
            "For features, use kernels.Linear or kernels.Gaussian."
        )
    return matrix


def _rounding_of(matrix: Any) -> float:
    """The eps of a matrix of type float16 or bfloat16, from NumPy, JAX or PyTorch; and else 0."""
    name = str(getattr(matrix, "dtype", "")).rpartition(".")[2]
    return float(jnp.finfo(name).eps) if name in ("bfloat16", "float16") else 0.0


def _clean_square(matrix: jax.Array, valid: jax.Array) -> tuple[jax.Array, Diagnosis]:
    """The matrix with 0 for padding, NaN and infinity; and a check that valid rows are finite."""
    matrix = jnp.where(valid & valid[:, None], matrix, 0)
    faulty = ~jnp.isfinite(matrix)
    # One bad item spoils an entry of every row, so blame the row with the most faulty entries.
    counts = faulty.sum(axis=1)
    return jnp.where(faulty, 0, matrix), check_finite(counts >= counts.max().clip(1), matrix.dtype)


def feature_kernel(data: Any, default: Callable[[Any], Kernel], selector: str) -> Kernel:
    """`data` as a kernel, which `default` makes of features. `Gram` and `Distances` are refused.

    `selector` is the name of the method that needs features, for the message.
    """
    refuse_matrices(data, selector)
    return as_kernel(data, default)


def refuse_matrices(data: Any, selector: str) -> None:
    if isinstance(data, Gram):
        raise SelectionError(
            f"{selector} needs features, not a Gram matrix. Pass the features themselves, or "
            "kernels.low_rank(gram, rank), which finds some."
        )
    if isinstance(data, Distances):
        raise SelectionError(
            f"{selector} needs features, not distances. Pass the features themselves, or use "
            "k_center, facility_location or select."
        )
