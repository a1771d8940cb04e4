"""The linear kernel."""

from __future__ import annotations

from dataclasses import replace

import jax

from .._core.inputs import Features, as_features, as_switch
from .._core.operators import (
    Bound,
    Kernel,
    Operator,
    SparseProducts,
    centered_products,
    check_scale,
    clean,
    empty_rows,
    keep_faulty_frame,
    map_entries,
    products,
    row_peaks,
    with_remainder,
)
from .._core.records import per_row, static


class Linear(Kernel):
    """L = F Fᵀ, which is never formed.

    Args:
        features: F, dense or sparse, with one row per item. Sparse features stay sparse.
        center: Whether to first subtract the mean of the valid rows. That leaves distances as
            they are, and keeps them accurate far from the origin.

    >>> from jaxsel import kernels
    >>> kernels.Linear([[1, 0], [1, 2]]).matrix().tolist()
    [[1.0, 1.0], [1.0, 5.0]]
    """

    features: Features = per_row()
    _remainder: jax.Array | None = per_row()  # what float64 features lost as float32, for centring
    _center: bool = static()

    def __init__(self, features: Features, *, center: bool = False) -> None:
        given, center = features, as_switch(center, "center")
        features, remainder = with_remainder(features) if center else (as_features(features), None)
        vars(self).update(features=features, _remainder=remainder, _center=center)
        keep_faulty_frame(self, given)

    @property
    def size(self) -> int:
        return self.features.shape[0]

    def _bind(self, valid: jax.Array) -> Bound[Operator]:
        features, finite = clean(self.features, valid)
        if not self._center:
            in_range = check_scale(row_peaks(features).max())
            return Bound(products(features), empty_rows(features), finite | in_range)
        # The centred rows come divided by `unit`, so multiply that back in.
        points, unit = centered_products(features, self._remainder, valid)
        if isinstance(points, SparseProducts):
            features = map_entries(lambda x, _: x * unit, points.features)
            operator = replace(points, features=features, center=points.center * unit)
        else:
            operator = jax.tree.map(lambda table: table * unit, points)
        return Bound(operator, empty_rows(features), finite | check_scale(unit))
