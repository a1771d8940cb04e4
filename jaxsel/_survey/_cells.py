"""The cells of a sheet as people and spreadsheets leave them: numbers, labels and blanks."""

import re
import unicodedata
from decimal import Decimal, InvalidOperation

import jax
import jax.numpy as jnp
import numpy as np

from .._core.inputs import as_real
from .._core.status import SelectionError, warn
from .._core.tracing import is_traced

Array = jax.Array | np.ndarray
Cell = bool | Decimal | str | None  # None for a blank

_TEXT_KINDS = "OSUT"  # of NumPy's types
_BOOLEANS = {"true": True, "false": False}
# What people and programs write for "no answer". It is a label only if the model predicts it too.
_NO_ANSWER = re.compile(r"\?+|#?n/a|nan|<na>")
_WITH_COMMA = re.compile(r"[-+]?[\d. ]*,\d[\d,.]*(e[-+]?\d+)?")


def as_numbers(cells: Array, name: str, rows: np.ndarray) -> tuple[Array, bool]:
    """Cells as floats, with NaN for the blank ones; and whether the others were all booleans.

    `rows` gives each cell's row in the caller's table, for messages.
    """
    if cells.dtype.kind not in _TEXT_KINDS:
        return as_real(cells, name), cells.dtype == bool
    read = _read_all(cells)
    _refuse_text(read, cells, rows, f"{name} must hold real numbers")
    booleans = all(isinstance(cell, bool | None) for cell in read.flat)
    return np.where(_is_blank(read), np.nan, read).astype(float), booleans


def matches(answers: Array, predicted: Array, rows: np.ndarray) -> Array:
    """1.0 where an answer equals its prediction, 0.0 where not, and NaN where either is blank.

    Case, spaces and a closing full stop do not matter, and numbers are compared as numbers. So
    `Cat ` equals `cat`, and `3.0` equals `3`. The arrays must broadcast.
    """
    if is_traced(answers, predicted):
        blank = jnp.isnan(answers) | jnp.isnan(predicted)
        return jnp.where(blank, jnp.nan, answers == predicted)
    said, called = _read_all(answers), _read_all(predicted)
    classes = set(called.flat) - {None}
    if _are_numbers(called):
        _refuse_text(said, answers, rows, "The predictions are numbers, so the answers must be too")
    if _are_numbers(said):
        _refuse_text(called, predicted, rows, "The answers are numbers, so predicted must be too")
    said[np.vectorize(lambda x: _means_no_answer(x) and x not in classes, [bool])(said)] = None
    _warn_of_labels(set(said.flat) - {None}, classes, predicted)
    return np.where(_is_blank(said) | _is_blank(called), np.nan, said == called).astype(np.float32)


def _read(cell: object) -> Cell:
    """One cell as a boolean, a number, tidied text, or None if it is blank.

    All the ways to type one value come out equal: `Cat.` and ` cat`, or `3` and `3.0`.
    """
    if not isinstance(cell, str) and (cell is None or _means_no_answer(str(cell).casefold())):
        return None
    text = " ".join(unicodedata.normalize("NFKC", str(cell)).casefold().split())
    text = text.removesuffix(".") or text
    try:
        number = Decimal(text.replace("−", "-"))
    except InvalidOperation:
        return _BOOLEANS.get(text, text or None)
    return number if number.is_finite() else text


def _read_all(cells: Array) -> np.ndarray:
    cells = np.asarray(cells)
    return np.fromiter(map(_read, cells.flat), object, cells.size).reshape(cells.shape)


def _is_blank(read: np.ndarray) -> np.ndarray:
    return np.array([cell is None for cell in read.flat], bool).reshape(read.shape)


def _means_no_answer(cell: Cell) -> bool:
    return isinstance(cell, str) and _NO_ANSWER.fullmatch(cell) is not None


def _are_numbers(read: np.ndarray) -> bool:
    """Whether some cells are filled in, and none of them with text."""
    return not (_is_blank(read).all() or any(isinstance(cell, str) for cell in read.flat))


def _refuse_text(read: np.ndarray, cells: Array, rows: np.ndarray, rule: str) -> None:
    """Raise for the first cell that is neither a number nor blank."""
    for place, cell in np.ndenumerate(read):
        if not isinstance(cell, str):
            continue
        advice = "Correct it."
        if _WITH_COMMA.fullmatch(cell):
            advice = (
                "A comma may mark decimals or thousands. Say which when you read the file, as with "
                'read_csv(..., decimal=",") or thousands=",".'
            )
        raise SelectionError(
            f"{rule}, but row {rows[place[0]]} has {str(cells[place])!r}. {advice}"
        )


def _warn_of_labels(answers: set[Cell], classes: set[Cell], predicted: Array) -> None:
    """Warn of labels that are probably mistaken, and would give a plausible accuracy."""
    if answers and classes and answers.isdisjoint(classes):
        warn(
            UserWarning(
                f"No answer, such as {min(map(str, answers))!r}, is among the predictions, such as "
                f"{min(map(str, classes))!r}. Check that both name the classes in the same way."
            )
        )
    spellings: dict[str, str] = {}
    for label in sorted({x.strip() for x in np.asarray(predicted).flat if isinstance(x, str)}):
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            warn(
                UserWarning(
                    f"predicted has both {other!r} and {label!r}, which count as one class. If "
                    "they are two, leave out predicted, and pass answers == predictions as values."
                )
            )
            return
