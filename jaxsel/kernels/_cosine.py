"""The cosine kernel."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from .._core.inputs import Features, as_switch
from .._core.numerics import safe_divisor
from .._core.operators import (
    Bound,
    DenseProducts,
    Kernel,
    Operator,
    SparseProducts,
    centered_products,
    clean,
    keep_faulty_frame,
    map_entries,
    products,
    row_peaks,
    with_remainder,
)
from .._core.records import per_row, static


def cosine(features: Features, *, center: bool = False) -> Kernel:
    """The linear kernel on rows scaled to unit length.

    A row of zeros stays zero, and is picked last.

    Args:
        features: Dense or sparse, with one row per item. Sparse features stay sparse.
        center: Whether to first subtract the mean of the valid, non-zero rows.

    >>> from jaxsel import kernels
    >>> print(f"{kernels.cosine([[3, 4], [2, 0]]).matrix()[0, 1]:.2f}")
    0.60
    """
    return Cosine(features, as_switch(center, "center"))


class Cosine(Kernel):
    """The kernel that `cosine` returns: L_ij = x_i · x_j / (‖x_i‖ ‖x_j‖)."""

    _is_metric = True

    features: Features = per_row()
    _remainder: jax.Array | None = per_row()  # what float64 features lost as float32, for centring
    _center: bool = static()

    def __init__(self, features: Any, center: bool) -> None:
        given, (features, remainder) = features, with_remainder(features)
        vars(self).update(features=features, _remainder=remainder, _center=center)
        keep_faulty_frame(self, given)

    @property
    def size(self) -> int:
        return self.features.shape[0]

    def _bind(self, valid: jax.Array) -> Bound[Operator]:
        features, diagnosis = clean(self.features, valid)
        peaks = row_peaks(features)
        points = self._points(features, peaks)
        squares = points.diagonal()
        # After centring, a row that equals the mean holds only rounding errors, and has no
        # direction. So a row shorter than 4 eps times the rows' root mean square length becomes 0.
        floor = (
            (4 * jnp.finfo(squares.dtype).eps) ** 2
            * squares.sum()
            / safe_divisor((peaks > 0).sum())
        )
        scales = jnp.where(squares > floor, jax.lax.rsqrt(safe_divisor(squares)), 0)
        if isinstance(points, SparseProducts):
            points = replace(points, scales=scales, masked=False)
        else:
            points = DenseProducts(scales[:, None] * points.features)
        return Bound(points, peaks == 0, diagnosis)

    def _points(self, features: Features, peaks: jax.Array) -> DenseProducts | SparseProducts:
        """The rows, centred if asked, and scaled so that their squares cannot overflow.

        `peaks` holds each row's largest absolute entry.
        """
        if self._center:
            return centered_products(features, self._remainder, peaks > 0)[0]
        return products(map_entries(lambda x, rows: x / safe_divisor(peaks)[rows], features))
