"""Operators made of other operators."""

import jax
import jax.numpy as jnp

from ..inputs import Pool
from ..records import record
from ..status import Diagnosis
from ._distances import scaled_distances
from ._operator import Operator


@record
class Scaled(Operator):
    """diag(scales) L diag(scales), for the operator L = `base`, and `scales` of shape (n,)."""

    base: Operator
    scales: jax.Array

    @property
    def size(self) -> int:
        return self.base.size

    @property
    def rank_bound(self) -> int:
        return self.base.rank_bound

    def factor(self) -> jax.Array | None:
        factor = self.base.factor()
        return None if factor is None else self.scales[:, None] * factor

    def coordinates(self) -> jax.Array | None:
        features = self.base.coordinates()
        return None if features is None else self.scales[:, None] * features

    def diagonal(self) -> jax.Array:
        return self.scales * self.base.diagonal() * self.scales

    def columns(self, indices: jax.Array) -> jax.Array:
        return self.scales[:, None] * self.base.columns(indices) * self.scales[indices]

    def take(self, rows: jax.Array) -> Operator:
        return Scaled(self.base.take(rows), self.scales[rows])

    def matmul(self, vectors: jax.Array) -> jax.Array:
        return self.scales[:, None] * self.base.matmul(self.scales[:, None] * vectors)

    def matrix(self) -> jax.Array:
        return self.scales[:, None] * self.base.matrix() * self.scales

    def distances(self, indices: jax.Array) -> jax.Array:
        distances = self.base.distances(indices)
        return scaled_distances(distances, self.base.diagonal(), self.scales, indices)

    def check_definite(self) -> Diagnosis:
        return self.base.check_definite()


def by_mass(kernel: Operator, pool: Pool) -> Operator:
    """diag(√m) L diag(√m), where row i of a sample stands for m_i = `pool.counts[i]` rows.

    That has about the spectrum of the whole pool's kernel. With no sample, it is L itself.
    """
    return kernel if pool.counts is None else Scaled(kernel, jnp.sqrt(pool.counts))


@record
class Sum(Operator):
    """The sum of two kernels."""

    left: Operator
    right: Operator

    @property
    def size(self) -> int:
        return self.left.size

    @property
    def rank_bound(self) -> int:
        return min(self.left.rank_bound + self.right.rank_bound, self.size)

    def factor(self) -> jax.Array | None:
        return _joined(self.left.factor(), self.right.factor())

    def coordinates(self) -> jax.Array | None:
        return _joined(self.left.coordinates(), self.right.coordinates())

    def diagonal(self) -> jax.Array:
        return self.left.diagonal() + self.right.diagonal()

    def columns(self, indices: jax.Array) -> jax.Array:
        return self.left.columns(indices) + self.right.columns(indices)

    def take(self, rows: jax.Array) -> Operator:
        return Sum(self.left.take(rows), self.right.take(rows))

    def matmul(self, vectors: jax.Array) -> jax.Array:
        return self.left.matmul(vectors) + self.right.matmul(vectors)

    def matrix(self) -> jax.Array:
        return self.left.matrix() + self.right.matrix()

    def shifted_matrix(self) -> tuple[jax.Array, float]:
        (left, first), (right, second) = self.left.shifted_matrix(), self.right.shifted_matrix()
        return left + right, first + second

    def distances(self, indices: jax.Array) -> jax.Array:
        return self.left.distances(indices) + self.right.distances(indices)

    def distances_to_means(self, shares: jax.Array) -> jax.Array:
        return self.left.distances_to_means(shares) + self.right.distances_to_means(shares)

    def check_definite(self) -> Diagnosis:
        return self.left.check_definite() | self.right.check_definite()


def _joined(left: jax.Array | None, right: jax.Array | None) -> jax.Array | None:
    return None if left is None or right is None else jnp.hstack([left, right])


@record
class Product(Operator):
    """The entrywise product of two kernels, whose features are the outer products of theirs."""

    left: Operator
    right: Operator

    @property
    def size(self) -> int:
        return self.left.size

    def diagonal(self) -> jax.Array:
        return self.left.diagonal() * self.right.diagonal()

    def columns(self, indices: jax.Array) -> jax.Array:
        return self.left.columns(indices) * self.right.columns(indices)

    def take(self, rows: jax.Array) -> Operator:
        return Product(self.left.take(rows), self.right.take(rows))

    def matrix(self) -> jax.Array:
        return self.left.matrix() * self.right.matrix()

    def distances(self, indices: jax.Array) -> jax.Array:
        """Expanded in the factors' own distances, so that short ones keep their digits."""
        left, right = self.left.distances(indices), self.right.distances(indices)
        a, b = self.left.diagonal()[:, None], self.right.diagonal()[:, None]
        uneven = (a - a[indices].T) * (b - b[indices].T)
        mixed = left * (b + b[indices].T) + right * (a + a[indices].T) - left * right
        return jnp.maximum(uneven + mixed, 0) / 2

    def check_definite(self) -> Diagnosis:
        return self.left.check_definite() | self.right.check_definite()
