"""Real-valued labels: which of them are wild, and the design of their balanced sample.

1. Measure each label's distance from the median, and fit a power law to the 90th and the 99th
   percentiles of those distances. The fence is where that law has one row in 100,000 left.
2. Clip the labels to the fence, and predict each from the other rows. A label beyond the fence is
   suspect, unless its prediction is among the most extreme 2% on the same side. A long tail, or a
   far group that the features explain, is thus not suspect.
3. A row's chance has three equal parts: an even one; one by how fast the predictions change around
   it; and one by the root of its leverage, which is high where few rows are like it. All is times
   its importance.
4. The sample is balanced on two residuals: from the prediction, and from a linear fit to the pool.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import stage
from .._core.numerics import safe_divisor
from ..extend import Pool
from ._audit import SUSPECT, UNLIKELY
from ._balance import Design, features, information, whitening_of
from ._examples import Examples
from ._held_out import HeldOut
from ._labels import Labels

_PERCENTILES = 0.9, 0.99
_DECADES = 3  # the fence leaves 10⁻³ times as many rows beyond it as the 99th percentile does
_NORMAL_RATIO = 1.57  # of those percentiles under a normal law. No tail is taken to be lighter.
_FARTHEST = 1e6  # the fence is at most this many times the 99th percentile
_EXTREME = 0.02  # the share of the predictions, on each side, that excuse a label
_STRATA = 16  # of equal size, by the prediction


class ValueVerdicts(NamedTuple):
    """What the other rows say of each row's value. All is zero for a row that is not active."""

    believed: jax.Array  # a mask of the active rows whose values are not suspect
    margins: jax.Array
    suggested: jax.Array  # the code of the label that is nearest to the prediction


@stage(work="light")
def clipped(labels: Labels, pool: Pool) -> tuple[Labels, jax.Array]:
    """The labels in standard units, clipped to the fence; and each distance over the fence's."""

    def percentiles(values: jax.Array, counted: jax.Array, *shares: float) -> jax.Array:
        places = (jnp.array(shares) * (counted.sum() - 1)).astype(jnp.int32)
        found = jnp.sort(jnp.where(counted, values, jnp.inf))[places]
        return jnp.where(counted.any(), found, 1)

    assert labels.values is not None
    values = pool.active * (labels.values - percentiles(labels.values, pool.active, 0.5))
    # Labels that equal the median, such as the zeros among claims, say nothing of the tail.
    inner, outer = percentiles(abs(values), values != 0, *_PERCENTILES)
    fence = jnp.minimum(jnp.maximum(outer / inner, _NORMAL_RATIO) ** _DECADES, _FARTHEST)
    distances, values = abs(values / outer) / fence, jnp.clip(values / outer, -fence, fence)
    values -= jnp.sum(values) / safe_divisor(pool.active.sum(dtype=values.dtype))
    spread = jnp.sqrt(_mean(values**2, pool.active))
    return replace(labels, values=pool.active * values / safe_divisor(spread)), distances


@stage()
def judge_values(
    points: jax.Array,
    examples: Examples,
    pool: Pool,
    predictor: HeldOut,
    codes: jax.Array,
    distances: jax.Array,
    neighbors: jax.Array,
    importance: jax.Array,
) -> tuple[ValueVerdicts, Design]:
    """Steps 2 to 4, given what `clipped` returns."""
    values, zeros = examples.values, jnp.zeros_like(examples.values)
    predictions = examples.shuffled.fill(lambda x: predictor(points, examples, x)[:, 0], zeros)
    ranks = jnp.argsort(jnp.argsort(jnp.where(pool.active, predictions, jnp.inf)))
    quantiles = ranks.astype(values.dtype) / safe_divisor(pool.active.sum(dtype=values.dtype) - 1)
    suspect = (distances > 1) & (jnp.where(values > 0, 1 - quantiles, quantiles) > _EXTREME)
    # 1 for a perfect prediction, and 0 at an error of 2.5 standard deviations.
    margins = UNLIKELY + (1 - UNLIKELY) / (1 + abs(values - predictions))
    margins = pool.active * jnp.where(suspect, -1 + (1 + SUSPECT) / distances, margins)
    believed = pool.active & ~suspect
    suggested = pool.active * codes[_nearest_value(values, predictions, believed)]
    design = _design(
        points, examples, pool, predictions, quantiles, believed, neighbors, importance
    )
    return ValueVerdicts(believed, margins, suggested), design


def _nearest_value(values: jax.Array, predictions: jax.Array, among: jax.Array) -> jax.Array:
    """For each prediction, the row `among` a mask whose value is nearest."""
    values = jnp.where(among, values, jnp.inf)
    order = jnp.argsort(values)
    above = jnp.searchsorted(values[order], predictions)
    low, high = order[jnp.maximum(above - 1, 0)], order[jnp.minimum(above, len(order) - 1)]
    return jnp.where(predictions - values[low] <= values[high] - predictions, low, high)


def _design(
    points: jax.Array,
    examples: Examples,
    pool: Pool,
    predictions: jax.Array,
    quantiles: jax.Array,
    believed: jax.Array,
    neighbors: jax.Array,
    importance: jax.Array,
) -> Design:
    """Steps 3 and 4. `quantiles` are the ranks of the predictions, from 0 to 1."""
    size, width, values = len(points), points.shape[1] + 1, examples.values
    weights = believed * importance
    weights *= (pool.k + pool.labeled.sum()).astype(weights.dtype) / safe_divisor(weights.sum())
    gram = information(points, examples, weights)
    whitening = whitening_of(gram)

    def crossed(rows: jax.Array, real: jax.Array) -> jax.Array:
        return (real[:, 0] * weights[rows] * values[rows]) @ features(points, examples, rows)

    # The whitening is triangular, so its corner is that of the linear features alone.
    corner = whitening[:width, :width]
    line = corner @ (examples.shuffled.total(crossed, jnp.zeros_like(gram[0]))[:width] @ corner)

    def appraise(rows: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        block, near = features(points, examples, rows), neighbors[examples.groups.leaders[rows]]
        changes = jnp.where(near < size, predictions[near] - predictions[rows, None], 0)
        lengths = jnp.linalg.norm(block @ whitening, axis=1)
        return jnp.linalg.norm(changes, axis=1), lengths, block[:, :width] @ line

    slopes, lengths, linear = examples.shuffled.fill(appraise, (jnp.zeros_like(values),) * 3)
    appeals = 1 + sum(x / safe_divisor(_mean(x, believed)) for x in (slopes, lengths))
    strata = jnp.minimum(quantiles * _STRATA, _STRATA - 1).astype(jnp.int32)
    residuals = believed[:, None] * (values[:, None] - jnp.column_stack([predictions, linear]))
    outputs, is_linear = jnp.tile(jnp.arange(2), (size, 1)), jnp.array([False, True])
    variances = believed.astype(values.dtype)
    return Design(weights * appeals, strata, predictions, variances, outputs, residuals, is_linear)


def _mean(values: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.sum(values, where=mask) / safe_divisor(mask.sum(dtype=values.dtype))
