"""Reading one survey for `estimate`: its saved columns, and the answers found at its picks.

A *sheet* is a table with a row for each pick, and the columns of `SurveyInfo.columns`.
"""

import itertools
import re
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from .._core.inputs import as_array, is_instance
from .._core.records import record, static
from .._core.results import Selection
from .._core.status import Diagnosis, SelectionError, Status, require
from .._core.tracing import is_traced, namespace
from ._cells import Array, as_numbers, matches
from ._info import OPTIONAL_COLUMNS, REQUIRED_COLUMNS, SurveyInfo, columns_of_info

_LISTED = 8  # how many of a table's columns a message names
_INDEXED = "Series", "DataFrame"  # the pandas classes that have an index


class Sheet(NamedTuple):
    """A survey's own columns, as numbers of shape (k,). A table's empty rows are left out.

    `weight` and `position` are the columns `survey_weight` and `survey_position`.
    """

    weight: Array
    position: Array
    size: Array  # `survey_sample_size`: how many picks the survey had when it was drawn
    id: Array | None  # `survey_id`, as one number; None in a sheet of version 1
    pool: Array | None  # `survey_pool`, as one number; None in a sheet of version 1
    rows: np.ndarray  # where each pick stands in the table
    length: int  # of the table, with its empty rows
    columns: dict[str, Any]  # all of the table's, unread, by names in lower case with underscores


@record
class Answers:
    """One survey's weights and positions, shape (k,), with `estimate`'s arguments as numbers.

    `values`, `over` and `within` have the same number of axes, the first for the picks, and they
    broadcast together. `over` and `within` are 1 if they were not given.
    """

    weight: Array
    position: Array
    values: Array  # may be NaN outside `within`
    over: Array  # may be NaN outside `within`
    within: Array
    boolean: bool = static()  # whether the values were given as True and False

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the means."""
        return np.broadcast_shapes(self.values.shape, self.over.shape, self.within.shape)[1:]


def read_sheet(sample: Any) -> Sheet:
    """The columns of a survey, or of a table that was saved from one."""
    columns = _columns_of(sample)
    cells = {x: as_array(columns[x]) for x in REQUIRED_COLUMNS + OPTIONAL_COLUMNS if x in columns}
    shapes = [column.shape for column in cells.values()]
    if len(set(shapes)) > 1 or len(shapes[0]) != 1:
        raise SelectionError(
            f"A sample's columns must be 1-D and of one length, but have shapes {shapes}. "
            "For a stack of samples, use jax.vmap(jaxsel.estimate)."
        )
    rows = np.arange(length := shapes[0][0])
    numbers = {name: as_numbers(column, name, rows)[0] for name, column in cells.items()}
    if not is_traced(numbers):
        blank = {name: np.isnan(x) for name, x in jax.device_get(numbers).items()}
        rows = rows[~np.all([blank[name] for name in REQUIRED_COLUMNS], axis=0)]
        # Optional columns are blank where an old sheet was stored in one file with a new one.
        unused = [name for name in OPTIONAL_COLUMNS if name in blank and blank[name][rows].any()]
        numbers = {name: _at(x, rows) for name, x in numbers.items() if name not in unused}
    if len(rows) < 2:
        raise SelectionError(f"An interval needs at least 2 picks, but the sample has {len(rows)}.")
    weight, position, size = (numbers[name] for name in REQUIRED_COLUMNS)
    number, pool = (_on_host(numbers[x])[0] if x in numbers else None for x in OPTIONAL_COLUMNS)
    return Sheet(weight, position, size, number, pool, rows, length, columns)


def _columns_of(sample: Any) -> dict[str, Any]:
    """The columns of a survey, a dict, an Arrow table or a data frame, by their tidied names."""
    if isinstance(sample, Selection):
        if not isinstance(sample.info, SurveyInfo):
            raise SelectionError(
                "This selection has no inclusion probabilities, so no honest estimate is possible: "
                "picks such as select's favour typical rows, by an amount that no weights undo. "
                "Draw the rows with jaxsel.survey."
            )
        return columns_of_info(sample.info)
    listed = getattr(sample, "column_names", getattr(sample, "columns", ()))
    names = list(sample if isinstance(sample, Mapping) else listed)
    tidied = [re.sub(r"[\s-]+", "_", str(name).strip().casefold()) for name in names]
    for name in REQUIRED_COLUMNS:
        if tidied.count(name) > 1:
            raise SelectionError(f"The sample has several columns named {name}. Keep one.")
        if name not in tidied:
            found = f" Its columns begin with {names[:_LISTED]}." if names else ""
            raise SelectionError(
                "sample must be the result of jaxsel.survey, or a table with the columns of its "
                f"info.columns, but this {type(sample).__name__} has no {name}. No honest "
                f"estimate is possible without knowing how likely each row was to be drawn.{found}"
            )
    return {tidy: sample[name] for tidy, name in zip(tidied, names, strict=True)}


def check_sheet(sheet: Sheet) -> Diagnosis:
    """Whether these are all the picks of one survey, each once."""
    weight, position, size = map(_on_host, (sheet.weight, sheet.position, sheet.size))
    k, xp = len(weight), namespace(weight, position, size)
    sound = xp.isfinite(weight + size) & (weight >= 1)
    stated = xp.nan_to_num(xp.asarray(size)[xp.argmax(size != k)], posinf=0)
    return (
        require(
            sound.all(),
            Status.INVALID_ARGUMENT,
            "Row {0} of the sample has a gap in its survey columns, or a survey_weight below 1. "
            "Restore them as they were saved. If survey ran under jit, sample.check() may say why.",
            xp.asarray(sheet.rows)[sound.argmin()],
        )
        | require(
            stated == k,
            Status.INVALID_ARGUMENT,
            "The survey had {0} picks, but the table has {1} rows. No honest estimate is possible "
            "once rows are dropped or added. Restore them. To estimate in a group, pass its mask "
            "as within; to pool several surveys, pass a list of their tables.",
            stated,
            k,
        )
        | require(
            (xp.sort(position) == np.arange(k)).all(),
            Status.INVALID_ARGUMENT,
            "survey_position must hold each number from 0 to {0} once. No honest estimate is "
            "possible if a pick is repeated in place of another, or if two surveys are mixed.",
            k - 1,
        )
    )


def refuse_other_order(given: Mapping[str, Any]) -> None:
    """Raise if two of pandas' arguments share their index labels, in different orders.

    Aligning them would be a guess: an index of 0 to k − 1 may be the old one, or a fresh one.
    """
    indexed = [(n, x.index) for n, x in given.items() if is_instance(x, "pandas", *_INDEXED)]
    for (first, index), (second, other) in itertools.combinations(indexed, 2):
        shorter, longer = sorted((index, other), key=len)
        if shorter.isin(longer).all() and not shorter.equals(longer[longer.isin(shorter)]):
            raise SelectionError(
                f"{second} has the index labels of {first} in another order, as after sorting one "
                f"of them. To match their rows by label, pass {second}.loc[{first}.index]. If they "
                f"match as they stand, pass {second}.to_numpy()."
            )


def read_answers(
    sheet: Sheet, values: Any, over: Any, within: Any, predicted: Any
) -> tuple[Answers, Diagnosis]:
    """`estimate`'s arguments for one survey, and the checks on their numbers."""
    given = {"values": values, "over": over, "within": within, "predicted": predicted}
    cells = {n: _per_pick(x, n, sheet) for n, x in given.items() if x is not None or n == "values"}
    cells = _with_equal_axes(cells)
    if predicted is None:
        found, boolean = as_numbers(cells["values"], "Without predicted, values", sheet.rows)
        boolean = boolean or _holds_booleans(values)
    else:
        found, boolean = matches(cells["values"], cells["predicted"], sheet.rows), True
    ones = np.ones((len(sheet.rows),) + (1,) * (found.ndim - 1), np.float32)
    over, within = (
        as_numbers(cells[name], name, sheet.rows)[0] if name in cells else ones
        for name in ("over", "within")
    )
    answers = Answers(sheet.weight, sheet.position, found, over, within, boolean)
    return answers, _check_answers(answers, cells.keys(), sheet.rows)


def _per_pick(value: Any, name: str, sheet: Sheet) -> Array:
    """An argument as an array of shape (k, ...), without its cells in the table's empty rows."""
    cells, k = as_array(value), len(sheet.rows)
    if cells.shape[:1] not in ((k,), (sheet.length,)):
        raise SelectionError(
            f"{name} must have an entry for each of the {k} picks, in their order, but has shape "
            f"{cells.shape}. No honest estimate is possible from other rows, or from a part of "
            "the picks: their chances of being drawn are not the survey's."
        )
    return _at(cells, sheet.rows)


def _holds_booleans(values: Any) -> bool:
    """Whether this is a column of booleans. Its nulls would turn them into floats."""
    return str(getattr(values, "dtype", getattr(values, "type", ""))).lower().startswith("bool")


def _with_equal_axes(cells: dict[str, Array]) -> dict[str, Array]:
    """The arguments, ready to broadcast. One of shape (k,) goes with every column of the others."""
    wide = [(name, x.shape) for name, x in cells.items() if x.ndim > 1]
    for (first, shape), (name, other) in itertools.combinations(wide, 2):
        clash = any(a != b and 1 not in (a, b) for a, b in zip(shape, other, strict=False))
        if clash or len(shape) != len(other):
            raise SelectionError(
                f"{name} must have shape {shape[:1]}, or one that broadcasts with that of {first}, "
                f"{shape}, but has {other}. For every pair of their columns, pass "
                f"{first}[:, :, None] and {name}[:, None, :]."
            )
    axes = max(x.ndim for x in cells.values())
    return {name: x.reshape(x.shape + (1,) * (axes - x.ndim)) for name, x in cells.items()}


def _check_answers(answers: Answers, given: Container[str], rows: np.ndarray) -> Diagnosis:
    """Check that no value is missing, and that `within` and `over`, if `given`, make sense."""
    values, over, within = map(_on_host, (answers.values, answers.over, answers.within))
    xp = namespace(values, over, within)

    def require_none(faults: Array, status: Status, message: str) -> Diagnosis:
        faulty = faults.reshape(len(rows), -1).any(axis=1)
        first = xp.asarray(rows)[faulty.argmax()]
        return require(~faulty.any(), status, message, faulty.sum(), first)

    def require_present(array: Array, name: str) -> Diagnosis:
        largest = np.finfo(jax.dtypes.canonicalize_dtype(array.dtype)).max
        return require_none(
            ~(abs(array) <= largest) & (within == 1),
            Status.NOT_FINITE,
            f"{name} is missing or infinite at {{0}} of the picks, first in row {{1}} of the "
            "sample. No honest estimate is possible without them, since rows that go unanswered "
            "are seldom like the others. Get the answers, or estimate twice, with the worst and "
            "the best in their place.",
        )

    checks = require_present(values, "values or predicted" if "predicted" in given else "values")
    if "within" in given:
        checks |= require_none(
            (within != 0) & (within != 1),
            Status.INVALID_ARGUMENT,
            "within must be a mask, such as sheet.language == 'de', but row {1} of it is neither "
            "True nor False.",
        )
    if "over" in given:
        is_mask = ((over == 0) | (over == 1) | (within == 0)).all(axis=0)
        checks |= require_present(over, "over") | require_none(
            is_mask & (over == 0) & (values != 0) & (within == 1),
            Status.INVALID_ARGUMENT,
            "over is a mask, but values is not 0 outside it, first in row {1} of the sample. For "
            "the mean in a group, pass its mask as within. For the ratio of two means, pass both "
            "as columns of values, with function=lambda means: means[0] / means[1].",
        )
    return checks


def _at(array: Array, rows: np.ndarray) -> Array:
    """`array[rows]` for rising `rows`; or the array itself, untouched, if they are all of it."""
    return array if len(array) == len(rows) else array[rows]


def _on_host(array: Array) -> Array:
    """A NumPy array unless it is traced, so that checking it compiles nothing."""
    return array if is_traced(array) else jax.device_get(array)
