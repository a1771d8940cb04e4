"""Squared Euclidean distances, as good as direct differences and about as quick as products.

‖x‖² + ‖y‖² − 2 x·y cancels when x and y are close to each other and far from the origin. Such pairs
are computed again from an origin among them. One product serves all clusters at once, since each
row can have an origin of its own.
"""

import jax
import jax.numpy as jnp

from ..compilation import numerical_settings, peak_along, shard_size
from ..numerics import in_blocks

# Up to this many features, or this many points to measure to, differences cost no more.
FEW_FEATURES = 16
_FEW_POINTS = 2
# A distance is kept if it is at least this share of ‖x‖² + ‖y‖², and so has lost at most 8 bits.
_TRUSTED_SHARE = 2.0**-8
_PENDING = -1.0  # marks a distance that has cancelled, and must be computed again
# Moving the origin copies the points, so beyond this many entries it is done a block at a time.
_MOST_COPIED = 2**24


def squared_distances(squares: jax.Array, crossed: jax.Array) -> jax.Array:
    """‖x − y‖² = `squares` − 2 `crossed`, given ‖x‖² + ‖y‖² and x·y but not the points.

    What is only rounding becomes 0, so copies coincide.
    """
    distances = squares - 2 * crossed
    return jnp.where(distances > 8 * jnp.finfo(distances.dtype).eps * squares, distances, 0)


def pairwise_distances(points: jax.Array, others: jax.Array) -> jax.Array:
    """Squared distances, shape (len(points), len(others)). Equal rows are at exactly 0."""
    if points.shape[1] <= FEW_FEATURES:
        return _by_differences(points, others)
    if len(others) <= _FEW_POINTS:
        return jnp.stack([jnp.sum((points - other) ** 2, axis=1) for other in others], axis=1)
    size, width = points.shape
    if points.size <= _MOST_COPIED or shard_size(size) < size:  # a block would cross devices
        return _by_products(points, others)
    # Small blocks stay in the cache, and few of them hold a pair that must be computed again.
    return in_blocks(lambda rows: _by_products(points[rows], others), size, 8 * width + len(others))


def distance_matrix(points: jax.Array) -> jax.Array:
    """`pairwise_distances` among all points, with little memory beyond the result."""
    if points.shape[1] <= FEW_FEATURES:
        return _by_differences(points, points)
    return in_blocks(lambda rows: _by_products(points, points[rows], rows).T, *[len(points)] * 2)


def _by_differences(points: jax.Array, others: jax.Array) -> jax.Array:
    """Squared distances as Σ (x_j − y_j)², a column at a time."""

    @jax.checkpoint
    def add(total: jax.Array, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        return total + (pair[0][:, None] - pair[1]) ** 2, None

    zeros = jnp.zeros((len(points), len(others)), points.dtype)
    return jax.lax.scan(add, zeros, (points.T, others.T), unroll=True)[0]


def _expanded(points: jax.Array, others: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The squared distances ‖x‖² + ‖y‖² − 2 x·y; and ‖x‖² + ‖y‖², which their rounding follows."""
    squares = jnp.sum(points**2, axis=1)[:, None] + jnp.sum(others**2, axis=1)
    return squares - points @ (2 * others).T, squares


@jax.custom_jvp
def _by_products(points: jax.Array, others: jax.Array, rows: jax.Array | None = None) -> jax.Array:
    """Squared distances by products, with each that cancels computed again from a nearer origin.

    If the others are `points[rows]`, passing `rows` sets their own distances to 0, which spares a
    round.
    """

    def from_origins(row_origins: jax.Array, column_origins: jax.Array) -> jax.Array:
        distances, squares = _expanded(points - row_origins, others - column_origins)
        return jnp.where(distances < _TRUSTED_SHARE * squares, _PENDING, distances)

    def refine(distances: jax.Array) -> jax.Array:
        # A row's origin is the first of the others that it waits for, and a column's is the first
        # origin among its rows. The first pending column is its own origin, so it always settles.
        pending = distances == _PENDING
        of_row = peak_along(pending.astype(distances.dtype), axis=1)[0]
        of_column = jnp.where(pending, of_row[:, None], len(others) - 1).min(axis=0)
        fresh = from_origins(others[of_row], others[of_column])
        return jnp.where(pending & (of_row[:, None] == of_column), fresh, distances)

    mean = others.mean(axis=0)
    distances = from_origins(mean, mean)
    if rows is not None:
        distances = jnp.where(jnp.arange(len(points))[:, None] == rows, 0, distances)
    return jax.lax.while_loop(lambda x: jnp.any(x == _PENDING), refine, distances)


@_by_products.defjvp
def _by_products_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    mean = jax.lax.stop_gradient(primals[1].mean(axis=0))
    with numerical_settings():
        _, change = jax.jvp(
            lambda points, others: _expanded(points - mean, others - mean)[0],
            primals[:2],
            tangents[:2],
        )
        return _by_products(*primals), change


def scaled_distances(
    distances: jax.Array, squares: jax.Array, scales: jax.Array, indices: jax.Array
) -> jax.Array:
    """‖a x − b y‖² for each row x and each row y of `indices`, whose `scales` are a and b.

    It is a b ‖x − y‖² + (a − b) (a ‖x‖² − b ‖y‖²), from the unscaled `distances` and each row's
    ‖x‖² in `squares`. Where the scales are equal, nothing cancels.
    """
    a, b = scales[:, None], scales[indices]
    uneven = (a - b) * (a * squares[:, None] - b * squares[indices])
    return jnp.maximum(a * distances * b + uneven, 0)
