"""Operators whose every entry is held: given similarities, and given distances."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..numerics import safe_divisor
from ..records import record, static
from ..status import Diagnosis, SelectionError, Status, healthy, require
from ._operator import Operator

# Faults smaller than these shares of the matrix's size pass as rounding.
_ASYMMETRY = 1e-3
_NEGATIVITY = 1e-4

_INDEFINITE = (
    "The Gram matrix is indefinite: it has a clearly negative eigenvalue. Pass a positive "
    "semi-definite matrix of similarities, not of distances. For those, use kernels.Distances."
)


def check_symmetric(matrix: jax.Array, name: str, rounding: float = 0.0) -> Diagnosis:
    """Check that a matrix is symmetric, to a thousandth of its largest entry or its `rounding`."""
    return require(
        jnp.abs(matrix - matrix.T).max() <= max(_ASYMMETRY, 2 * rounding) * jnp.abs(matrix).max(),
        Status.INVALID_KERNEL,
        f"The {name} is asymmetric. Pass a symmetric one, such as (M + M.T) / 2.",
    )


def check_similarities(matrix: jax.Array, rounding: float = 0.0) -> Diagnosis:
    """The cheap checks on a Gram matrix: it is symmetric, and its diagonal is not all near 0."""
    return check_symmetric(matrix, "Gram matrix", rounding) | require(
        matrix.diagonal().max() >= _ASYMMETRY * matrix.max(), Status.INVALID_KERNEL, _INDEFINITE
    )


@record
class Stored(Operator):
    """A matrix of shape (n, n), held whole. `columns` reads the rows of `entries`."""

    entries: jax.Array
    rounding: float = static(default=0.0)  # the precision of their type, if it had 16 bits

    @property
    def size(self) -> int:
        return len(self.entries)

    def diagonal(self) -> jax.Array:
        return self.entries.diagonal()

    def columns(self, indices: jax.Array) -> jax.Array:
        return self.entries[indices].T

    def take(self, rows: jax.Array) -> Operator:
        return Stored(self.entries[rows[:, None], rows], self.rounding)

    def matmul(self, vectors: jax.Array) -> jax.Array:
        return self.entries @ vectors

    def matrix(self) -> jax.Array:
        return self.entries

    def check_definite(self) -> Diagnosis:
        unit = jax.lax.stop_gradient(self.entries / safe_divisor(jnp.abs(self.entries).max()))
        shift = max(_NEGATIVITY, self.rounding) * safe_divisor(jnp.linalg.norm(unit))
        root = jnp.linalg.cholesky(unit + shift * jnp.eye(self.size, dtype=self.dtype))
        return require(jnp.isfinite(root.diagonal()).all(), Status.INVALID_KERNEL, _INDEFINITE)


@record
class StoredDistances(Operator):
    """Given squared distances, `squares`, of shape (n, n).

    Where similarities are wanted, they are those of the default Gaussian, exp(−rate · squares).
    """

    squares: jax.Array
    rate: jax.Array
    valid: jax.Array

    @property
    def size(self) -> int:
        return len(self.valid)

    def diagonal(self) -> jax.Array:
        return self.valid.astype(self.rate.dtype)

    def columns(self, indices: jax.Array) -> jax.Array:
        return jnp.exp(self._exponents(indices))

    def take(self, rows: jax.Array) -> Operator:
        return StoredDistances(self.squares[rows[:, None], rows], self.rate, self.valid[rows])

    def shifted_matrix(self) -> tuple[jax.Array, float]:
        return jnp.expm1(self._exponents(np.s_[:])), 1.0

    def distances(self, indices: jax.Array) -> jax.Array:
        return self.squares[indices].T

    def distances_to_means(self, shares: jax.Array) -> jax.Array:
        """A stand-in for the squared distances to means, which bare distances do not define.

        It is each row's weighted mean of `squares`, which keeps the order, raised by a constant
        where need be so that the farthest row is at least half the diameter away.
        """
        average = self.squares @ shares
        return average + jnp.maximum(self.squares.max() / 4 - average.max(axis=0), 0)

    def check_definite(self) -> Diagnosis:
        refuse_distances(self)
        return healthy()

    def _exponents(self, indices: Any) -> jax.Array:
        both_valid = self.valid[:, None] & self.valid[indices]
        return jnp.where(both_valid, -self.rate * self.squares[indices].T, -jnp.inf)


def refuse_distances(kernel: Operator) -> None:
    """Raise if the kernel is made from given distances, which are seldom a definite kernel."""
    parts = jax.tree.leaves(kernel, is_leaf=lambda node: isinstance(node, StoredDistances))
    if any(isinstance(part, StoredDistances) for part in parts):
        raise SelectionError(
            "This method needs features or a positive semi-definite kernel, not distances. "
            "k_center, facility_location and select need no more than kernels.Distances."
        )
