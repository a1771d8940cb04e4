"""The rows as the models see them: standardised, and as Nyström features of a Gaussian kernel.

With landmarks Z and the Cholesky factor L of their kernel matrix, the Nyström features of x are
k(x, Z) L⁻ᵀ. Their products approximate the kernel (Williams and Seeger 2001).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.numerics import safe_divisor
from .._core.operators import Radial, squared_distances
from .._neighbors import points_of
from ..extend import Operator

LANDMARKS = 1024
_RATE = 0.75  # of the kernel exp(−rate ‖x − y‖²), for rows of mean square 1
_MOST_RATE = 100  # beyond this, rounding in the distances could outweigh the jitter
_JITTER = 1e-3  # added to the diagonal of the landmarks' kernel matrix
_WILD = 10  # a row this many median distances from the median does not set the scale
_LONGEST = 5  # a standardised row is cut to this length


class Frame(NamedTuple):
    """Standardises rows: centres them, and scales them to a mean square length of 1."""

    center: jax.Array
    scale: jax.Array
    axes: jax.Array  # the principal axes, as columns
    variances: jax.Array  # of the standardised rows along each axis

    def __call__(self, points: jax.Array) -> jax.Array:
        points = points - self.center
        lengths = jnp.linalg.norm(points, axis=1, keepdims=True)
        return points / jnp.maximum(self.scale, lengths / _LONGEST)


class Basis(NamedTuple):
    """The Nyström features of standardised rows x are `similarities(x) @ whitening`."""

    landmarks: jax.Array
    rate: jax.Array
    whitening: jax.Array  # L⁻ᵀ, which is upper triangular

    def first(self, count: int) -> "Basis":
        """The basis of the first `count` landmarks, whose features are the first `count` of all."""
        return Basis(self.landmarks[:count], self.rate, self.whitening[:count, :count])

    def similarities(self, inputs: jax.Array) -> jax.Array:
        """The kernel between standardised rows and the landmarks, shape (rows, landmarks)."""
        # Written with only sums and products, which XLA fuses into one vectorised kernel at any
        # effort. A clamp at 0, or the rate outside the sums, makes it take half as long again.
        own, theirs = (jnp.sum(self.rate * x * x, axis=1) for x in (inputs, self.landmarks))
        return jnp.exp(inputs @ (2 * self.rate * self.landmarks).T - own[:, None] - theirs)


def features_of(kernel: Operator, valid: jax.Array, rows: jax.Array) -> tuple[Frame, Basis]:
    """A frame and a basis, from the landmark `rows`. Those that equal n are not used."""
    points = points_of(kernel)[0]
    used = rows < len(points)
    frame = _frame(points[rows], used)
    landmarks, rate = frame(points[rows]), _rate(kernel, valid).astype(points.dtype)
    squares = jnp.sum(landmarks**2, axis=1)
    distances = squared_distances(squares[:, None] + squares, landmarks @ landmarks.T)
    gram = jnp.exp(-rate * distances) * (used & used[:, None])
    return frame, Basis(landmarks, rate, inverse_root(gram, _JITTER) * used)


def with_intercept(inputs: jax.Array) -> jax.Array:
    """Rows with a last column of ones."""
    return jnp.pad(inputs, ((0, 0), (0, 1)), constant_values=1)


def inverse_root(gram: jax.Array, ridge: float) -> jax.Array:
    """The upper triangular R with R Rᵀ = (gram + ridge I)⁻¹."""
    identity = jnp.eye(len(gram), dtype=gram.dtype)
    lower = jnp.linalg.cholesky(gram + ridge * identity)
    return jax.scipy.linalg.solve_triangular(lower, identity, lower=True).T


def _rate(kernel: Operator, valid: jax.Array) -> jax.Array:
    """The kernel's rate for standardised rows. A caller's own Gaussian bandwidth scales it."""
    if not (isinstance(kernel, Radial) and kernel.may_be_narrow):
        return jnp.array(_RATE)
    points, rate = points_of(kernel)
    variance = jnp.var(points, axis=0, where=valid[:, None]).sum()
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
