"""The operator of a Gaussian kernel."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from ..records import record, static
from ._distances import FEW_FEATURES, distance_matrix, squared_distances
from ._operator import Operator, distances_to_means_in_blocks
from ._products import DenseProducts


@record
class Radial(Operator):
    """exp(−rate ‖x − y‖²) between valid rows, and 0 elsewhere.

    Attributes:
        points: The inner products of the points x, from which their distances come.
        rate: 1 / (2σ²), for the bandwidth σ.
        valid: The mask of the valid rows.
        may_be_narrow: False at the default bandwidth. A narrower one needs accurate distances
            between near rows, which cost more.
    """

    points: Operator
    rate: jax.Array
    valid: jax.Array
    may_be_narrow: bool = static(default=False)

    @property
    def size(self) -> int:
        return len(self.valid)

    def diagonal(self) -> jax.Array:
        return self.valid.astype(self.rate.dtype)

    def columns(self, indices: jax.Array) -> jax.Array:
        return self._of_distances(jnp.exp, indices, self._rough_distances(indices))

    def radial(self) -> tuple[Operator, jax.Array]:
        return self.points, self.rate

    def take(self, rows: jax.Array) -> Operator:
        return Radial(self.points.take(rows), self.rate, self.valid[rows], self.may_be_narrow)

    def matrix(self) -> jax.Array:
        rows = jnp.arange(self.size)
        return self._of_distances(jnp.exp, rows, self._rough_distances(None))

    def shifted_matrix(self) -> tuple[jax.Array, float]:
        rows = jnp.arange(self.size)
        return self._of_distances(jnp.expm1, rows, self.point_distances(None)), 1.0

    def distances(self, indices: jax.Array) -> jax.Array:
        shifted = self._of_distances(jnp.expm1, indices, self.point_distances(indices))
        both = self.valid[:, None] & self.valid[indices]
        return jnp.where(both, -2 * shifted, self.valid[:, None] | self.valid[indices])

    def distances_to_means(self, shares: jax.Array) -> jax.Array:
        return distances_to_means_in_blocks(self, shares)

    def _of_distances(
        self, function: Callable[[jax.Array], jax.Array], indices: jax.Array, distances: jax.Array
    ) -> jax.Array:
        """`function`, exp or expm1, of −rate · distances; and of −inf where a row is not valid."""
        both_valid = self.valid[:, None] & self.valid[indices]
        return function(jnp.where(both_valid, -self.rate * distances, -jnp.inf))

    def point_distances(self, indices: jax.Array | None) -> jax.Array:
        """‖x − y‖² from every point to those with these `indices`, or with None, to all."""
        if indices is not None:
            return self.points.distances(indices)
        if isinstance(self.points, DenseProducts):
            return distance_matrix(self.points.points)
        return self.points.distances(jnp.arange(self.size))

    def _rough_distances(self, indices: jax.Array | None) -> jax.Array:
        """`point_distances`, but by plain products if the bandwidth is the default.

        Their rounding is then no more than that of the kernel's entries.
        """
        dense = isinstance(self.points, DenseProducts)
        if self.may_be_narrow or (dense and self.points.rank_bound <= FEW_FEATURES):
            return self.point_distances(indices)
        rows, squares = jnp.arange(self.size), self.points.diagonal()
        crossed = self.points.matrix() if indices is None else self.points.columns(indices)
        indices = rows if indices is None else indices
        distances = squared_distances(squares[:, None] + squares[indices], crossed)
        return jnp.where(rows[:, None] == indices, 0, distances)
