"""Means and ratios over a pool, from their values at a survey's picks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from .._core.compilation import compiled
from .._core.inputs import Real, Rows, as_real
from .._core.numerics import safe_divisor
from .._core.records import record
from .._core.status import Diagnosis, SelectionError, Status, require
from .._core.tracing import is_traced
from ._columns import check_columns, columns_of

_LEVEL = Real(0.95, above=0, below=1)


@record
class Estimate:
    """A mean over the pool. Each field has the shape of one pick's value.

    Attributes:
        mean: The estimate.
        low: The lower end of the confidence interval.
        high: Its upper end.
        standard_error: The estimated standard deviation of `mean`. The interval is wider than this
            alone would make it, since it allows for rows of a kind that the sample missed.
    """

    mean: jax.Array
    low: jax.Array
    high: jax.Array
    standard_error: jax.Array


def estimate(
    sample: Any, values: Any, *, over: Any = None, level: Any = 0.95, bounds: Any = None
) -> Estimate:
    """The mean of a quantity over the rows that a `survey` was drawn from, with an interval.

    Each pick is weighted by the inverse of its probability (Hájek's estimator), and the variance
    comes from the differences between neighbouring strata. The interval is a score interval, like
    Wilson's, so it keeps a width when no error was seen.

    A missing value is refused. Under `jit` or `vmap` it makes the result NaN.

    Args:
        sample: The result of `survey`; or a table of its picks in any order, such as a data frame
            or a dict, with the columns of its `info.columns`.
        values: The quantity at each pick, in the order of `sample`, shape (k, ...). Further axes
            are further quantities.
        over: A second quantity, to estimate mean(values) / mean(over), as for precision and recall.
            If it is 0 at every pick, the mean is NaN and the interval is all that `bounds` allows.
        level: The probability that the interval should hold the truth.
        bounds: The least and the most that a row's value, or its ratio to `over`, could be. The
            default is (0, 1) if only those values occur, (−1, 1) if −1 does too, and else none.
            Pass (−1, 1) for the difference of two shares, in case no −1 was drawn.

    >>> import jax, numpy as np, jaxsel
    >>> X = np.arange(1000)[:, None]
    >>> sample = jaxsel.survey(X, 50, key=jax.random.key(0))
    >>> share = jaxsel.estimate(sample, X[sample.indices, 0] < 300)
    >>> round(float(share.mean), 1), bool(0.2 < share.low < 0.3 < share.high < 0.4)
    (0.3, True)
    """
    weight, position, size = columns_of(sample)
    if (k := len(weight)) < 2:
        raise SelectionError(f"An interval needs at least 2 picks, but the sample has {k}.")
    values = _per_pick(values, "values", k)
    over = np.ones(k, values.dtype) if over is None else _per_pick(over, "over", k)
    if values.shape != over.shape and min(values.ndim, over.ndim) > 1:
        raise SelectionError(f"over must have shape ({k},) or {values.shape}, not {over.shape}.")
    if bounds is not None and (bounds := as_real(bounds, "bounds")).shape != (2,):
        raise SelectionError(f"bounds must be a pair (least, most), but has shape {bounds.shape}.")
    level = _LEVEL.read(level, "level")
    found, diagnosis = _estimate(weight, position, size, values, over, level, bounds)
    if not is_traced(diagnosis):
        diagnosis.report()
    return found


def _per_pick(values: Any, name: str, k: int) -> Any:
    values = as_real(values, name)
    if values.shape[:1] != (k,):
        raise SelectionError(
            f"{name} must have an entry for each of the {k} picks, in their order, but has shape "
            f"{values.shape}. No honest estimate is possible from other rows, or from a part of "
            "the picks: their chances of being drawn are not the survey's."
        )
    return values


@compiled(quick=True)
def _estimate(
    weight: jax.Array,
    position: jax.Array,
    size: jax.Array,
    values: jax.Array,
    over: jax.Array,
    level: jax.Array,
    bounds: jax.Array | None,
) -> tuple[Estimate, Diagnosis]:
    dtype, order = jnp.result_type(weight, values, over), jnp.argsort(position)
    # Transposed, the picks are on the last axis, where all of these broadcast.
    weight, (values, over) = weight.astype(dtype), jnp.broadcast_arrays(values.T, over.T)
    level, in_range = _LEVEL.admit(level, "level", Rows(0, None, dtype))
    diagnosis = check_columns(weight, position[order], size) | in_range
    diagnosis |= _check_answers(values, "values") | _check_answers(over, "over")
    if bounds is None:
        least, most = _evident_bounds(values, over)
    else:
        least, most = bounds.astype(dtype)
        ratios = jnp.where(over == 0, least, values / jnp.where(over == 0, 1, over))
        inside = jnp.all((least <= ratios) & (ratios <= most))
        diagnosis |= require(inside, Status.INVALID_ARGUMENT, "Some values are outside bounds.")
    found = _ratio(weight[order], values[..., order], over[..., order], level, least, most)
    return diagnosis.blank(jax.tree.map(jnp.transpose, found)), diagnosis


def _check_answers(values: jax.Array, name: str) -> Diagnosis:
    missing = ~jnp.isfinite(values).reshape(-1, values.shape[-1]).all(axis=0)
    return require(
        ~missing.any(),
        Status.NOT_FINITE,
        f"{name} is missing or infinite at {{0}} of the picks, first in row {{1}} of the sample. "
        "No honest estimate is possible without them, since rows that go unanswered are seldom "
        "like the others. Get the answers, or estimate twice, with the worst and the best in "
        "their place.",
        missing.sum(),
        missing.argmax(),
    )


def _evident_bounds(values: jax.Array, over: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Those of a share, or of a difference of shares, for each quantity that looks like one."""
    share, signed = (((x == 0) | (x == over)).all(axis=-1) for x in (values, jnp.abs(values)))
    least = jnp.where(share, 0, jnp.where(signed, -1, -jnp.inf))
    return least.astype(values.dtype), jnp.where(share | signed, 1, jnp.inf).astype(values.dtype)


def _ratio(
    weight: jax.Array,
    values: jax.Array,
    over: jax.Array,
    level: jax.Array,
    least: jax.Array,
    most: jax.Array,
) -> Estimate:
    """The estimate, from picks that are in the order of their strata, along the last axis."""
    k, total = len(weight), jnp.sum(weight * over, axis=-1, keepdims=True)
    seen = total[..., 0] != 0
    values, over = (x / jnp.where(total != 0, total, 1) for x in (values, over))
    mean = jnp.sum(weight * values, axis=-1) / safe_divisor(jnp.sum(weight * over, axis=-1))
    mean = mean.clip(least, most)
    residuals = values - mean[..., None] * over

    # A row that was sure to be drawn has a weight of 1, and adds nothing to the variance.
    spread = weight * (weight - 1)
    steps = jnp.diff(jnp.sqrt(spread) * residuals, axis=-1)
    variance = jnp.sum(steps**2, axis=-1) * k / (2 * (k - 1))

    # The share of the estimate that one more pick would carry, were it like a random row of the
    # pool, or like those that count in `over`. For a simple sample of a large pool it is 1 / k.
    typical = jnp.sum(weight * over**2, axis=-1)
    grain = jnp.maximum(typical * spread.sum() / weight.sum(), jnp.sum(spread * over**2, axis=-1))

    # Student's quantile by Wallace's (1959) bound. Overlapping differences are worth two thirds.
    freedom = (2 * k - 1) / 3
    critical = freedom * jnp.expm1(ndtri((1 - level) / 2) ** 2 / (freedom - 0.5))

    def end(sign: int, bound: jax.Array) -> jax.Array:
        farthest = jnp.max(sign * residuals, axis=-1).clip(0) / safe_divisor(typical)
        reach = jnp.where(jnp.isfinite(bound), jnp.abs(bound - mean), farthest)
        margin = _margin(variance, grain, reach, critical)
        return jnp.where(seen, (mean + sign * margin).clip(least, most), bound)

    error = jnp.where(seen, jnp.sqrt(variance), jnp.nan)
    return Estimate(jnp.where(seen, mean, jnp.nan), end(-1, least), end(1, most), error)


def _margin(
    variance: jax.Array, grain: jax.Array, reach: jax.Array, critical: jax.Array
) -> jax.Array:
    """How far the truth may lie to one side: the root of d² = critical · (variance were it there).

    It would be d away if the sample had missed some rows whose values are `reach` away. They would
    add grain · d · (reach − d) to the variance. Wilson's interval also shrinks the variance that
    was seen, and so misses 9% of the time at 99% accuracy and 50 labels.
    """
    quadratic, linear = 1 + critical * grain, critical * grain * reach / 2
    return (linear + jnp.sqrt(linear**2 + quadratic * critical * variance)) / quadratic
