"""Reading the table of scores that `Results.to_frame` writes. Users keep these between releases.

Version 1 has a column for each axis, then `score`, and `status` as the name of a `Status`.
Version 2 may add `validation_score` and `tuned_on_test`. The columns tell the versions apart.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .._core.optional import import_extra
from .._core.status import SelectionError, Status, warn

FIXED_AXES = ("selector", "model", "split", "budget")
VALUE_COLUMNS = ("score", "status", "validation_score", "tuned_on_test")

_ROW_NUMBERS = ("Unnamed: 0", "")  # a CSV file's column of row numbers, in pandas and in polars


class Contents(NamedTuple):
    """The fields of a `Results` that a frame holds: all but the indices of the picks."""

    axes: dict[str, tuple[Any, ...]]
    scores: np.ndarray
    status: np.ndarray
    tuned: bool
    validation_scores: np.ndarray | None


def read_frame(frame: Any) -> Contents:
    """The scores of a frame that has a row for each, as arrays with an axis for each other column.

    Any column that is not in `VALUE_COLUMNS` labels an axis. A *cell* is one combination of labels.
    One that has no row gets the score NaN and the status INVALID_ARGUMENT.
    """
    table = _as_table(frame)
    grid = [name for name in table if name not in (*FIXED_AXES, *VALUE_COLUMNS)]
    names = [name for name in (*FIXED_AXES[:-1], *grid, "budget") if name in table]
    axes, cells = _locate(table, names)
    # `to_frame` writes the cells in ascending order. If the rows are in any other, the order in
    # which the labels first appear means nothing, so sort the splits and the budgets.
    if np.any(np.diff(cells) < 0):
        axes, cells = _locate(table, names, sort=("split", "budget"))
    shape = tuple(map(len, axes.values()))
    _check_cells(table, names, cells, math.prod(shape))

    def spread(values: Any, absent: Any) -> np.ndarray:
        array = np.full(math.prod(shape), absent)
        array[cells] = values
        return array.reshape(shape)

    failed = np.int32(Status.INVALID_ARGUMENT)
    return Contents(
        axes,
        spread(table["score"], np.nan),
        spread(_statuses(table), failed),
        "tuned_on_test" in table and bool(table["tuned_on_test"].any()),
        spread(table["validation_score"], np.nan) if "validation_score" in table else None,
    )


def _as_table(frame: Any) -> Any:
    """A pandas frame with numbers for scores, and without repeated rows."""
    pandas = import_extra("pandas", "pandas")
    if isinstance(frame, pandas.DataFrame) and all(frame.index.names):
        frame = frame.reset_index()
    columns = list(getattr(frame, "columns", ()))
    if "score" not in columns or not len(frame):
        raise SelectionError(
            f"from_frame needs a DataFrame with rows and a column 'score', but got a "
            f"{type(frame).__name__} with the columns {columns}."
        )
    table = pandas.DataFrame({x: np.asarray(frame[x]) for x in columns if x not in _ROW_NUMBERS})
    for name in {"score", "validation_score"} & set(table):
        numbers = pandas.to_numeric(table[name], errors="coerce").astype(float)
        if (text := numbers.isna() & table[name].notna()).any():
            raise SelectionError(
                f"Row {text.argmax()} has {table[name][text.argmax()]!r} for its {name}, which is "
                "no number. When you append to a CSV file, write the header only once."
            )
        table[name] = numbers
    return table.drop_duplicates()


def _locate(
    table: Any, names: list[str], sort: tuple[str, ...] = ()
) -> tuple[dict[str, tuple[Any, ...]], np.ndarray]:
    """The labels of each axis in `names`, and each row's index into the flattened array of scores.

    Labels are in the order in which they first appear, except on the axes in `sort`.
    """
    axes, cells = {}, np.zeros(len(table), np.int64)
    for name in names:
        places, labels = table[name].factorize(sort=name in sort)
        if places.min() < 0:
            raise SelectionError(
                f"Row {table.index[places.argmin()]} has no {name}. If some selectors have no "
                "such setting, load each selector by itself and join them with evaluate.stack."
            )
        axes[name], cells = tuple(labels.tolist()), cells * len(labels) + places
    return axes, cells


def _check_cells(table: Any, names: list[str], cells: np.ndarray, count: int) -> None:
    """Refuse two scores for one cell, and a column that is no axis. Warn of absent cells.

    `cells` holds each row's index into the flattened array of scores, which has `count` entries.
    """
    if len(np.unique(cells)) < len(cells):
        row = table.index[table.duplicated(names).argmax() if names else 1]
        raise SelectionError(
            f"Row {row} has the labels of an earlier row in {names}, but another score. Add a "
            "column that tells them apart, such as 'split' for repeated runs."
        )
    if len(cells) == count:
        return
    for name in reversed(names):
        others = [other for other in names if other != name]
        if name not in FIXED_AXES and not table.duplicated(others).any():
            raise SelectionError(
                f"Every column but the scores is read as an axis, but {name!r} has only one value "
                f"for each combination of {others}. Drop that column."
            )
    warn(UserWarning(f"The frame has no row for {count - len(cells)} of {count} cells: NaN."))


def _statuses(table: Any) -> np.ndarray:
    """Each row's `Status` code. With no such column, it is OK, or INVALID_ARGUMENT for NaN."""
    if "status" not in table:
        return np.where(table["score"].isna(), Status.INVALID_ARGUMENT, Status.OK)
    if unknown := set(table["status"]) - set(Status.__members__):
        raise SelectionError(
            f"status must hold names of jaxsel.Status, such as 'OK', not {unknown.pop()!r}."
        )
    return np.array([Status[name] for name in table["status"]])
