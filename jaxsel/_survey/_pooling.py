"""Whether several surveys may be pooled: they must be independent, and of one pool."""

import itertools

import numpy as np
from jax.typing import ArrayLike

from .._core.inputs import as_array
from .._core.status import Diagnosis, SelectionError, Status, healthy, require
from .._core.tracing import is_traced
from ._info import OPTIONAL_COLUMNS, REQUIRED_COLUMNS, is_one_pool
from ._sheet import Answers, Sheet

_STANDARD_ERRORS = 6  # how far apart two estimates of one pool's size may be
_ROUNDING = 1e-3  # the share of a weight that a spreadsheet may have rounded away


def check_poolable(sheets: list[Sheet], answers: list[Answers]) -> Diagnosis:
    """Check that no two surveys are the same draw, and that all are of one pool.

    A sheet is one survey's saved columns. Two are compared by their `survey_id` and `survey_pool`.
    Sheets of version 1 lack those, and are judged by their content.
    """
    shapes = {x.shape for x in answers}
    if len(shapes) > 1:
        raise SelectionError(
            f"Each survey must give the same quantities, but they have shapes {sorted(shapes)}."
        )
    checks = healthy()
    for i, j in itertools.combinations(range(len(sheets)), 2):
        first, second = sheets[i], sheets[j]
        readable = not is_traced(answers[i], answers[j])
        if first.id is not None and second.id is not None:
            independent = first.id != second.id
        else:
            independent = not (readable and _are_copies(first, second, answers[i], answers[j]))
        one_pool: ArrayLike
        if first.pool is not None and second.pool is not None:
            one_pool = is_one_pool(first.pool, second.pool)
        else:
            one_pool = not readable or _sizes_agree(first, second)
        checks |= require(
            independent,
            Status.INVALID_ARGUMENT,
            "Samples {0} and {1} are the same survey, or were drawn with the same key. Their "
            "answers would count twice. Pass each survey once, and draw each with a new key.",
            i,
            j,
        ) | require(
            one_pool,
            Status.INVALID_ARGUMENT,
            "Samples {0} and {1} are surveys of different pools. Draw each from the same data, "
            "valid and labeled. Do not leave out an earlier survey's picks: a row that is drawn "
            "again keeps its answer. If only the features or the order of the rows changed, pass "
            "the sheets without survey_pool.",
            i,
            j,
        )
    return checks


def _are_copies(first: Sheet, second: Sheet, ours: Answers, theirs: Answers) -> bool:
    """Whether two sheets say the same at each position, in all the columns that both have."""
    if len(first.rows) != len(second.rows):
        return False
    names = first.columns.keys() & second.columns.keys() - {*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS}

    def by_position(sheet: Sheet, answers: Answers) -> tuple[np.ndarray, list[list[str]]]:
        order = np.argsort(np.asarray(sheet.position))
        others = (np.asarray(as_array(sheet.columns[x]))[sheet.rows] for x in sorted(names))
        columns = [list(map(str, x[order])) for x in (np.asarray(answers.values), *others)]
        return np.asarray(sheet.weight)[order], columns

    (weight, columns), (other_weight, other_columns) = map(
        by_position, (first, second), (ours, theirs)
    )
    # Two surveys may well agree in a constant column, but hardly in the order of their rows.
    in_one_order = np.array_equal(first.position, second.position)
    telling = in_one_order or any(len(set(x)) > 1 for x in columns)
    return telling and columns == other_columns and np.allclose(weight, other_weight, _ROUNDING)


def _sizes_agree(first: Sheet, second: Sheet) -> bool:
    """Whether two sheets' sums of weights, each an estimate of its pool's size, are close."""
    weights = [
        np.asarray(x.weight, float)[np.argsort(np.asarray(x.position))] for x in (first, second)
    ]
    error = np.sqrt(sum(np.sum(np.diff(x) ** 2) / 2 for x in weights))
    # A few rows with weights unlike the others' may have had no pick, in one survey or the other.
    allowed = _STANDARD_ERRORS * error + sum(x.max() + _ROUNDING * x.sum() for x in weights)
    return bool(abs(weights[0].sum() - weights[1].sum()) <= allowed)
