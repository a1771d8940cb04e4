"""`estimate`: means and ratios over a pool, from their values at the picks of its surveys.

This file reads and checks the arguments. `_interval.py` has the formulas for each mean, and
`_function.py` those for a function of several.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .._core.compilation import compiled, numerical_settings
from .._core.inputs import Real, Rows, as_real
from .._core.records import record
from .._core.status import Diagnosis, SelectionError, Status, healthy, require
from .._core.tracing import is_traced
from ._function import function_of
from ._interval import Design, Mean, is_constant, mean_of
from ._pooling import check_poolable
from ._sheet import Answers, Sheet, check_sheet, read_answers, read_sheet, refuse_other_order

_LEVEL = Real(0.95, above=0, below=1)


@record
class Estimate:
    """A mean over the pool. Each field has the shape of one pick's value, or of `function`'s.

    Attributes:
        mean: The estimate. It is NaN for a group with no picks.
        low: The lower end of the confidence interval, or −inf if the sample cannot give one.
        high: Its upper end, or inf.
        standard_error: The estimated standard deviation of `mean`. The interval is wider than this
            alone would make it, since it allows for skew and for rows that the sample missed.
    """

    mean: jax.Array
    low: jax.Array
    high: jax.Array
    standard_error: jax.Array


def estimate(
    sample: Any,
    values: Any,
    *,
    predicted: Any = None,
    within: Any = None,
    over: Any = None,
    function: Callable[[jax.Array], jax.Array] | None = None,
    level: ArrayLike = 0.95,
    bounds: Any = None,
) -> Estimate:
    """The mean of a quantity over the rows that a `survey` was drawn from, with an interval.

    Each pick is weighted by the inverse of its probability (Hájek's estimator), and the variance
    comes from the differences between neighbouring strata. The interval is a score interval, like
    Wilson's, so it keeps a width when no error was seen. Where the answers are all equal, or a
    group has fewer than two, only booleans or `bounds` give it finite ends.

    A missing value is refused. Under `jit` or `vmap` it makes the result NaN.

    Args:
        sample: The result of `survey`; or a table of its picks in any order, such as a data frame
            or a dict, with the columns of its `info.columns`. Or a list of those, drawn from one
            pool with different keys; `values`, `predicted`, `within` and `over` are then lists too.
        values: The quantity at each pick, in the order of `sample`, shape (k, ...). Further axes
            are further quantities.
        predicted: A model's labels for the picks, as numbers or text. `values` are then the
            answers, and the quantity is whether they match, whatever their case and spacing.
        within: A mask of the picks, for the mean over that group of the pool. Only its picks need
            values. Further axes are further groups, and broadcast with those of `values`.
        over: A second quantity, to estimate mean(values) / mean(over), such as errors per word.
        function: A smooth JAX function of the array of means, to estimate in their place.
        level: The probability that the interval should hold the truth.
        bounds: The least and the most that a row's value, or its ratio to `over`, could be. Either
            may be infinite. The default is (0, 1) for booleans, or if just 0 and 1 occur; (−1, 1)
            if −1 occurs beside them; and else none. Pass (−1, 1) for the difference of two shares,
            in case no −1 was drawn. With `function`, they are still those of the values.

    >>> import jax, numpy as np, jaxsel
    >>> X = np.arange(1000)[:, None]
    >>> sample = jaxsel.survey(X, 50, key=jax.random.key(0))
    >>> share = jaxsel.estimate(sample, X[sample.indices, 0] < 300)
    >>> round(float(share.mean), 1), bool(0.2 < share.low < 0.3 < share.high < 0.4)
    (0.3, True)
    """
    if bounds is not None and (bounds := as_real(bounds, "bounds")).shape != (2,):
        raise SelectionError(f"bounds must be a pair (least, most), but has shape {bounds.shape}.")
    if not (function is None or callable(function)):
        raise SelectionError(f"function must be a function of the means, not {function!r}.")
    given = {"values": values, "over": over, "within": within, "predicted": predicted}
    with numerical_settings():
        if isinstance(sample, list | tuple):
            surveys, checks = _read_several(sample, given)
        else:
            _, answers, checks = _read(sample, given)
            surveys = [answers]
    level = _LEVEL.read(level, "level")
    found, design, means, checks = _estimate(surveys, level, bounds, checks, function is not None)
    _raise_if_known(checks)
    if function is None:
        return found
    found = Estimate(*function_of(function, found.mean.shape, design, means))
    return checks.blank(found) if is_traced(checks) else found


def _raise_if_known(checks: Diagnosis) -> Diagnosis:
    """Raise a fault now, and return no checks; or if they are traced, return them as they are."""
    if is_traced(checks):
        return checks
    checks.report()
    return healthy()


def _read(sample: Any, given: dict[str, Any]) -> tuple[Sheet, Answers, Diagnosis]:
    """Read one survey, and the arguments `given` for its picks. Also returns any traced checks."""
    sheet = read_sheet(sample)
    checks = _raise_if_known(check_sheet(sheet))
    refuse_other_order({"sample": sample, **given})
    answers, more = read_answers(sheet, **given)
    return sheet, answers, checks | _raise_if_known(more)


def _read_several(
    samples: list[Any] | tuple[Any, ...], given: dict[str, Any]
) -> tuple[list[Answers], Diagnosis]:
    """`_read` for each of a list of surveys, whose per-pick arguments are lists too."""
    if not samples:
        raise SelectionError("sample is an empty list. Pass at least one survey.")
    for name, parts in given.items():
        one_each = isinstance(parts, list | tuple) and len(parts) == len(samples)
        if not (parts is None or one_each):
            raise SelectionError(
                f"sample is a list of {len(samples)} surveys, so {name} must be a list with an "
                "array for each of them."
            )
    sheets, surveys, checks = [], [], healthy()
    for number, sample in enumerate(samples):
        own = {name: None if parts is None else parts[number] for name, parts in given.items()}
        try:
            sheet, answers, more = _read(sample, own)
        except SelectionError as error:
            raise SelectionError(f"In sample {number}: {error}") from None
        sheets.append(sheet)
        surveys.append(answers)
        checks |= more
    return surveys, checks | _raise_if_known(check_poolable(sheets, surveys))


@compiled("as_table", quick=True)
def _estimate(
    surveys: list[Answers],
    level: jax.Array,
    bounds: jax.Array | None,
    checks: Diagnosis,
    as_table: bool,
) -> tuple[Estimate, Design, Mean, Diagnosis]:
    """Estimate the mean of each quantity, from one survey or several.

    Returns the `Estimate`; the `Design` and the `Mean` of each quantity, stacked along one axis,
    which a function of the means needs; and `checks`, with those of `level` and `bounds` added.
    """
    dtype = jnp.result_type(*(x for s in surveys for x in (s.weight, s.values, s.over)))
    parts = [_in_order(answers) for answers in surveys]
    weight, *arrays = (jnp.concatenate(x).astype(dtype) for x in zip(*parts, strict=True))
    values, over, within = (x.reshape(len(weight), -1).T for x in arrays)
    level, in_range = _LEVEL.validate(level, "level", Rows(0, None, dtype))
    checks |= in_range

    if bounds is None:
        limits = _evident_bounds(values, over, all(x.boolean for x in surveys), as_table)
    else:
        least, most = bounds.astype(dtype)
        ratios, counted = values / over, (over != 0) & (within == 1)
        inside = jnp.all((least <= ratios) & (ratios <= most), where=counted) & (least <= most)
        checks |= require(inside, Status.INVALID_ARGUMENT, "Some values are outside bounds.")
        limits = jnp.broadcast_to(bounds.astype(dtype), (len(values), 2))

    design = Design(weight, level, tuple(len(x.weight) for x in surveys))
    values, over = (jnp.where(within == 1, x, 0) for x in (values, over))
    means = jax.vmap(mean_of, (None, 0, 0, 0))(design, values, over, limits)
    fields = means.mean, *means.ends.T, means.standard_error
    found = Estimate(*(x.reshape(surveys[0].shape) for x in fields))
    return checks.blank(found), design, means, checks


def _in_order(answers: Answers) -> list[jax.Array]:
    """A survey's weight, values, over and within, in the order of its strata."""
    order = jnp.argsort(answers.position)
    arrays = jnp.broadcast_arrays(answers.values, answers.over, answers.within)
    return [jnp.asarray(x)[order] for x in (answers.weight, *arrays)]


def _evident_bounds(values: jax.Array, over: jax.Array, boolean: bool, as_table: bool) -> jax.Array:
    """The default bounds of each quantity: (0, 1) for a share, (−1, 1) for a difference of shares.

    A share has values / over of only 0 or 1, and a difference has −1 too. Anything else gets
    (−inf, inf). `values` and `over` have shape (quantities, k), and the result (quantities, 2).
    Picks outside a group are evidence too. `boolean` says that the values were given as True and
    False, and `as_table` that the quantities belong together, as a function's do.
    """
    answered = jnp.isfinite(values) & jnp.isfinite(over)
    values, over = jnp.where(answered, values, 0), jnp.where(answered, over, 0)
    share = ((values == 0) | (values == over)).all(axis=1)
    signed = ((values == 0) | (jnp.abs(values) == jnp.abs(over))).all(axis=1)
    # Numbers that are all 0, or all 1, could be amounts of any size.
    evident = ~jax.vmap(is_constant)(values, over)
    if as_table:  # but not in a table of 0s and 1s, such as a confusion matrix with an empty cell
        evident |= share.all() & (evident.mean() > 0.5)
    if boolean:
        evident |= ((over == 0) | (over == 1)).all(axis=1)
    least = jnp.where(share, 0, -1)
    limits = jnp.stack([least, jnp.ones_like(least)], axis=1).astype(values.dtype)
    return jnp.where((evident & signed)[:, None], limits, np.array([-np.inf, np.inf], values.dtype))
