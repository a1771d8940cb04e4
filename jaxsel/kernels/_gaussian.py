"""The Gaussian kernel."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from .._core.inputs import Features, Real, Rows, on_device
from .._core.numerics import safe_divisor
from .._core.operators import (
    Bound,
    DenseProducts,
    Kernel,
    Operator,
    Radial,
    SparseProducts,
    centered_products,
    clean,
    empty_rows,
    keep_faulty_frame,
    with_remainder,
)
from .._core.records import per_row
from .._core.status import healthy

BANDWIDTH = Real(above=0)


class Gaussian(Kernel):
    """L(x, y) = exp(−‖x − y‖² / (2 bandwidth²)), computed in blocks.

    Args:
        features: Dense or sparse, with one row per item.
        bandwidth: Positive. The default is the root-mean-square distance of the valid rows
            from their mean, which gives a typical pair a similarity of 1/e.

    >>> from jaxsel import kernels
    >>> print(f"{kernels.Gaussian([[0.0], [2.0]], bandwidth=2).matrix()[0, 1]:.4f}")
    0.6065
    """

    _is_metric = True

    features: Features = per_row()
    bandwidth: jax.Array | None
    _remainder: jax.Array | None = per_row()  # what float64 features lost as float32, for centring

    def __init__(self, features: Features, bandwidth: float | jax.Array | None = None) -> None:
        given, (features, remainder) = features, with_remainder(features)
        bandwidth = BANDWIDTH.read(bandwidth, "bandwidth")
        BANDWIDTH.check(bandwidth, "bandwidth", features.dtype)
        bandwidth = None if bandwidth is None else on_device(bandwidth)
        vars(self).update(features=features, bandwidth=bandwidth, _remainder=remainder)
        keep_faulty_frame(self, given)

    @property
    def size(self) -> int:
        return self.features.shape[0]

    def _bind(self, valid: jax.Array) -> Bound[Operator]:
        features, finite = clean(self.features, valid)
        # The points are the centred features divided by `unit`. On them the kernel is
        # exp(−rate ‖x − y‖²), with rate = unit² / (2 bandwidth²).
        points, unit = centered_products(features, self._remainder, valid)
        if self.bandwidth is None:
            rate, in_range = 0.5 / _variance(points, valid), healthy()
        else:
            rows = Rows(self.size, valid, features.dtype)
            bandwidth, in_range = BANDWIDTH.validate(self.bandwidth, "bandwidth", rows)
            rate = jnp.minimum(0.5 * (unit / bandwidth) ** 2, jnp.finfo(unit.dtype).max)
        operator = Radial(points, rate, valid, may_be_narrow=self.bandwidth is not None)
        return Bound(operator, empty_rows(features), finite | in_range)


def _variance(centered: DenseProducts | SparseProducts, valid: jax.Array) -> jax.Array:
    """The mean squared length of the valid rows, which are centred; or 1 if that is 0."""
    return safe_divisor(centered.diagonal().sum() / safe_divisor(valid.sum()))


def default_bandwidth(kernel: Gaussian, valid: jax.Array) -> jax.Array:
    """The root mean squared distance of the `valid` rows from their mean: the default bandwidth."""
    points, unit = centered_products(clean(kernel.features, valid)[0], kernel._remainder, valid)
    return unit * jnp.sqrt(_variance(points, valid))
