"""Inner products of rows, as operators."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp

from ..inputs import Features, is_bcoo, sparse_features
from ..numerics import in_blocks, safe_divisor
from ..records import record, static
from ._distances import pairwise_distances, scaled_distances, squared_distances
from ._operator import Operator
from ._rows import map_entries, near_origin, row_peaks, row_sums
from ._stored import Stored

_CHUNK_TERMS = 2**19  # products of sparse entries that are held at once


@record
class DenseProducts(Operator):
    """F Fᵀ, for dense `features` F of shape (n, d)."""

    features: jax.Array
    # The rows before centring, which rounds away small differences far from the mean.
    uncentered: jax.Array | None = None

    @property
    def points(self) -> jax.Array:
        """The rows to take differences of."""
        return self.features if self.uncentered is None else self.uncentered

    @property
    def size(self) -> int:
        return len(self.features)

    @property
    def rank_bound(self) -> int:
        return min(self.features.shape)

    def factor(self) -> jax.Array:
        return self.features

    def diagonal(self) -> jax.Array:
        return jnp.sum(self.features**2, axis=1)

    def columns(self, indices: jax.Array) -> jax.Array:
        return self.features @ self.features[indices].T

    def take(self, rows: jax.Array) -> Operator:
        return jax.tree.map(lambda table: table[rows], self)

    def matmul(self, vectors: jax.Array) -> jax.Array:
        return self.features @ (self.features.T @ vectors)

    def matrix(self) -> jax.Array:
        return self.features @ self.features.T

    def distances(self, indices: jax.Array) -> jax.Array:
        return pairwise_distances(self.points, self.points[indices])

    def distances_to_means(self, shares: jax.Array) -> jax.Array:
        return pairwise_distances(self.points, shares.T @ self.points)


@record
class SparseProducts(Operator):
    """F Fᵀ for F = diag(scales) (X − 1 centerᵀ), in which only the sparse X is stored."""

    features: Features
    center: jax.Array
    scales: jax.Array
    masked: bool = static(default=True)  # whether each scale is 1, or 0 for a row left out

    @property
    def size(self) -> int:
        return len(self.scales)

    @property
    def rank_bound(self) -> int:
        return min(self.features.shape)

    def factor(self) -> jax.Array | None:
        size, width = self.features.shape
        # The eigenvectors that callers go on to compute are just as large.
        return self.coordinates() if width < size else None

    def coordinates(self) -> jax.Array:
        return self.scales[:, None] * (self.features.todense() - self.center)

    def diagonal(self) -> jax.Array:
        return self.scales**2 * self._unscaled_diagonal()

    def columns(self, indices: jax.Array) -> jax.Array:
        def block(places: jax.Array) -> jax.Array:
            return self._project(self._rows(indices[places])).T

        return in_blocks(block, len(indices), max(self.features.shape)).T

    def take(self, rows: jax.Array) -> Operator:
        count, (owners, columns), entries = len(rows), self.features.indices.T, self.features.nse
        places = (
            jnp.full(self.size + 1, count, owners.dtype).at[rows].set(jnp.arange(count))[owners]
        )

        def products_among(room: int) -> jax.Array:
            kept = jnp.flatnonzero(places < count, size=room, fill_value=entries)
            positions = (
                jnp.column_stack([places, columns]).at[kept].get(mode="fill", fill_value=count)
            )
            values = self.features.data.at[kept].get(mode="fill", fill_value=0)
            features = sparse_features(values, positions, (count, len(self.center)))
            return SparseProducts(features, self.center, self.scales[rows]).matrix()

        # Shapes are static, so make room for rows of twice the mean length, and else for all.
        usual = min(2 * entries * count // self.size + 1, entries)
        fits = jnp.sum(places < count) <= usual
        return Stored(
            jax.lax.cond(fits, lambda: products_among(usual), lambda: products_among(entries))
        )

    def matmul(self, vectors: jax.Array) -> jax.Array:
        def block(indices: jax.Array) -> jax.Array:
            return self._project(self._combine(vectors[:, indices])).T

        return in_blocks(block, vectors.shape[1], max(self.features.shape)).T

    def matrix(self) -> jax.Array:
        return self.columns(jnp.arange(self.size)).T

    def distances(self, indices: jax.Array) -> jax.Array:
        def block(places: jax.Array) -> jax.Array:
            return self._unscaled_distances(self._stored_rows(indices[places])).T

        distances = in_blocks(block, len(indices), 2 * max(self.features.shape)).T
        return scaled_distances(distances, self._unscaled_diagonal(), self.scales, indices)

    def distances_to_means(self, shares: jax.Array) -> jax.Array:
        def block(indices: jax.Array) -> jax.Array:
            return self._unscaled_distances(_sparse_product(self.features, 1, shares[:, indices])).T

        if not self.masked:
            return super().distances_to_means(shares)
        return in_blocks(block, shares.shape[1], 2 * max(self.features.shape)).T

    def _unscaled_diagonal(self) -> jax.Array:
        """‖x − center‖² for each row x of X."""
        crossed = _sparse_product(self.features, 0, self.center[:, None])[:, 0]
        squares = row_sums(jnp.square, self.features) + self.center @ self.center
        return squared_distances(squares, crossed)

    def _unscaled_distances(self, others: jax.Array) -> jax.Array:
        """Squared distances from the rows of X to the columns of `others`, of shape (d, m).

        They are Σ (x_j − y_j)² over the entries stored in x, plus what is left of ‖y‖². Only that
        rest can cancel, so rows that have the same columns lose no digits.
        """

        def terms(values: jax.Array, entries: jax.Array) -> jax.Array:
            return jnp.hstack([(values - entries) ** 2, entries**2])

        differences, met = jnp.hsplit(_sparse_product(self.features, 0, others, terms), 2)
        return differences + squared_distances(jnp.sum(others**2, axis=0), met / 2)

    def _stored_rows(self, indices: jax.Array) -> jax.Array:
        """Some rows of X, dense and transposed, in one pass over the entries."""
        count, (rows, columns) = len(indices), self.features.indices.T
        places = jnp.full(self.size, count).at[indices].set(jnp.arange(count))
        dense = jnp.zeros((len(self.center), count), self.dtype)
        dense = dense.at[columns, places[rows]].add(self.features.data, mode="drop")
        # An index that repeats has one place, so read the places back.
        return dense[:, places[indices]]

    def _rows(self, indices: jax.Array) -> jax.Array:
        """Some rows of F, dense and transposed."""
        return (self._stored_rows(indices) - self.center[:, None]) * self.scales[indices]

    def _project(self, directions: jax.Array) -> jax.Array:
        """F @ directions, for directions of shape (d, m)."""
        products = _sparse_product(self.features, 0, directions)
        return self.scales[:, None] * (products - self.center @ directions)

    def _combine(self, weights: jax.Array) -> jax.Array:
        """Fᵀ @ weights, for weights of shape (n, m)."""
        weights = self.scales[:, None] * weights
        return _sparse_product(self.features, 1, weights) - jnp.outer(self.center, weights.sum(0))


def _sparse_product(
    matrix: Features, axis: int, dense: jax.Array, times: Callable[..., jax.Array] = jnp.multiply
) -> jax.Array:
    """matrix @ dense if `axis` is 0, else matrixᵀ @ dense. BCOO's own product drops precision.

    `times(entries, rows of dense)` can take the place of the multiplication within the sums.
    """

    def add(total: jax.Array, entries: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        values, positions = entries
        terms = times(values[:, None], dense[positions[:, 1 - axis]])
        return total.at[positions[:, axis]].add(terms, mode="drop"), None

    row = jax.eval_shape(times, matrix.data[:1, None], dense[: min(matrix.nse, 1)])
    total = jnp.zeros((matrix.shape[axis], row.shape[1]), row.dtype)
    chunks = -(-matrix.nse * row.shape[1] // _CHUNK_TERMS)
    if chunks <= 1:
        return add(total, (matrix.data, matrix.indices))[0]
    blanks = ((0, -matrix.nse % chunks), (0, 0))
    values = jnp.pad(matrix.data, blanks[0]).reshape(chunks, -1)
    positions = jnp.pad(matrix.indices, blanks, constant_values=matrix.shape[axis])
    return jax.lax.scan(add, total, (values, positions.reshape(chunks, -1, 2)))[0]


def _narrowed(features: Features) -> Features:
    """Sparse features with the columns renumbered, so that there are no more than entries.

    Hashed features have millions of empty columns. No product of rows changes.
    """
    (size, width), (rows, columns), most = features.shape, features.indices.T, features.nse
    if not 0 < most < width:
        return features
    places = jnp.unique(columns, return_inverse=True, size=most)[1].astype(rows.dtype)
    positions = jnp.column_stack([rows, places])
    return sparse_features(features.data, positions, (size, most))


def products(features: Features) -> DenseProducts | SparseProducts:
    """The operator X Xᵀ, for dense or sparse features X."""
    if is_bcoo(features):
        features = _narrowed(features)
        size, width = features.shape
        dtype = features.dtype
        return SparseProducts(features, jnp.zeros(width, dtype), jnp.ones(size, dtype))
    return DenseProducts(features)


def centered_products(
    features: Features, remainder: jax.Array | None, rows: jax.Array
) -> tuple[DenseProducts | SparseProducts, jax.Array]:
    """The operator F Fᵀ for F = (X − mean) / unit, which is zero outside the mask `rows`; and unit.

    The mean is over those rows. The unit is a power of two near the largest entry, so that squares
    stay in range. `remainder` is what the cut from float64 to float32 took from X, or None.
    """
    if not is_bcoo(features):
        features = near_origin(features, remainder, rows)
    unit = power_of_two(safe_divisor(row_peaks(features).max()))
    points = products(map_entries(lambda x, _: x / unit, features))
    scales = rows.astype(unit.dtype)
    if isinstance(points, SparseProducts):
        total = _sparse_product(points.features, 1, scales[:, None])[:, 0]
        return replace(points, center=total / safe_divisor(scales.sum()), scales=scales), unit
    mean = points.features.sum(axis=0) / safe_divisor(scales.sum())
    uncentered = jnp.where(rows[:, None], points.features, mean)
    return DenseProducts(uncentered - mean, uncentered), unit


def power_of_two(value: jax.Array) -> jax.Array:
    """The largest power of two up to `value`, capped so that its inverse is a normal float.

    Dividing by it rounds nothing.
    """
    limits = jnp.finfo(value.dtype)
    bits = jnp.minimum(value, limits.max / 4).view(f"int{limits.bits}")
    return (bits >> limits.nmant << limits.nmant).view(value.dtype)
