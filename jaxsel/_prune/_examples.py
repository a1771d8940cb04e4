"""The rows as the models see them: standardised, and as Nyström features of a Gaussian kernel."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import stage
from .._core.numerics import safe_divisor, uniforms_at
from .._core.operators import Radial, squared_distances
from .._neighbors import points_of
from ..extend import Operator, Pool
from ._blocks import RowList
from ._labels import Labels

LANDMARKS = 1024
SAMPLE = 2**15  # rows that stand for a larger pool, in fitting and in judging a model
_RATE = 0.75  # of the kernel exp(−rate ‖x − y‖²), for rows of mean square 1
_MOST_RATE = 100  # beyond this, rounding in the distances could outweigh the jitter
_JITTER = 1e-3
_WILD = 10  # a row this many median distances from the median does not set the scale
_LONGEST = 5  # a standardised row is cut to this length


class Frame(NamedTuple):
    """The principal axes of the rows, at a mean square length of 1."""

    center: jax.Array
    scale: jax.Array
    axes: jax.Array
    variances: jax.Array

    def __call__(self, points: jax.Array) -> jax.Array:
        points = points - self.center
        lengths = jnp.linalg.norm(points, axis=1, keepdims=True)
        return points / jnp.maximum(self.scale, lengths / _LONGEST) @ self.axes


class Basis(NamedTuple):
    """Nyström features, k(x, landmarks) @ whitening. The first j need only j landmarks."""

    landmarks: jax.Array
    rate: jax.Array
    whitening: jax.Array

    def first(self, count: int) -> "Basis":
        return Basis(self.landmarks[:count], self.rate, self.whitening[:count, :count])

    def similarities(self, inputs: jax.Array) -> jax.Array:
        return _similarities(inputs, self.landmarks, self.rate)


class Examples(NamedTuple):
    """A pool with its labels. The points are kept apart from this, so that none is copied."""

    labels: Labels
    shuffled: RowList  # the active rows
    frame: Frame
    basis: Basis

    def one_hot(self, codes: jax.Array) -> jax.Array:
        return jax.nn.one_hot(codes, self.labels.classes, dtype=self.frame.scale.dtype)


@stage()
def examples_of(
    kernel: Operator, points: jax.Array, pool: Pool, labels: Labels, key: jax.Array
) -> Examples:
    draws = jnp.where(pool.active, uniforms_at(key, jnp.cumsum(pool.active)), 2)
    shuffled = RowList(jnp.argsort(draws).astype(jnp.int32), pool.active.sum(dtype=jnp.int32))
    rows = shuffled.block(0, min(LANDMARKS, len(points)))
    used = rows < len(points)
    frame = _frame(points[rows], used)
    landmarks, rate = frame(points[rows]), _rate(kernel, pool).astype(points.dtype)
    gram = _similarities(landmarks, landmarks, rate) * (used & used[:, None])
    return Examples(
        labels, shuffled, frame, Basis(landmarks, rate, inverse_root(gram, _JITTER) * used)
    )


def inverse_root(gram: jax.Array, ridge: float) -> jax.Array:
    """The upper triangular R with R Rᵀ = (gram + ridge I)⁻¹."""
    identity = jnp.eye(len(gram), dtype=gram.dtype)
    lower = jnp.linalg.cholesky(gram + ridge * identity)
    return jax.scipy.linalg.solve_triangular(lower, identity, lower=True).T


def _similarities(inputs: jax.Array, others: jax.Array, rate: jax.Array) -> jax.Array:
    squares = jnp.sum(inputs**2, axis=1)[:, None] + jnp.sum(others**2, axis=1)
    return jnp.exp(-rate * squared_distances(squares, inputs @ others.T))


def _rate(kernel: Operator, pool: Pool) -> jax.Array:
    """A Gaussian kernel's own bandwidth counts as a multiple of its default."""
    if not (isinstance(kernel, Radial) and kernel.may_be_narrow):
        return jnp.array(_RATE)
    points, rate = points_of(kernel)
    variance = jnp.var(points, axis=0, where=pool.valid[:, None]).sum()
    return jnp.minimum(2 * _RATE * variance * rate, _MOST_RATE)


def _frame(points: jax.Array, used: jax.Array) -> Frame:
    def median(columns: jax.Array) -> jax.Array:
        middle = jnp.sort(jnp.where(used[:, None], columns, jnp.inf), axis=0)[used.sum() // 2]
        return jnp.where(used.any(), middle, 0)

    origin = median(points)
    points = points - origin
    lengths = jnp.linalg.norm(points, axis=1, keepdims=True)
    typical = median(lengths)
    tame = used[:, None] & ((lengths <= _WILD * typical) | (typical == 0))
    shares = tame.astype(points.dtype) / safe_divisor(tame.sum())
    mean = jnp.sum(shares * points, axis=0)
    weighted = jnp.sqrt(shares) * (points - mean)
    scale = safe_divisor(jnp.linalg.norm(weighted))
    variances, axes = jnp.linalg.eigh((weighted / scale).T @ (weighted / scale))
    return Frame(origin + mean, scale, axes, jnp.maximum(variances, 0))
