"""The `labels` argument: classes of any type, or real values."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import coarse_slots, stage
from .._core.inputs import (
    Keyword,
    Rows,
    as_array,
    as_classes,
    as_real,
    check_classes,
)
from .._core.records import per_row, record, static
from .._core.status import Diagnosis, SelectionError, Status, require
from .._core.tracing import is_traced, namespace

_TRACED_CLASSES = 1024  # the room made for traced labels, if the caller does not count them
_FEW_CLASSES = 32  # so few are accepted however small the pool is
_PLACEHOLDERS = -1, -100  # what scikit-learn and PyTorch write for a row that has no label
_NEGATIVE = -2  # the kind of any other negative label
_INSTEAD = "For real-valued targets, pass regression=True."


@record
class Labels:
    """Each row's label.

    Attributes:
        codes: The label's position in `numpy.unique(labels)`, or −1 if the row has none.
        values: Real-valued labels less a common offset, or None for classes.
        kinds: What tells a mark for "no label" from a class: the label itself if it is −100, −1 or
            1; −2 for any other negative one; and otherwise 0.
            It is None if the lowest label is no mark.
        count: How many classes there are. Real-valued labels have one.
        classes: A static bound on `count`, which is the width of an array of class scores.
    """

    codes: jax.Array = per_row()
    values: jax.Array | None = per_row()
    kinds: jax.Array | None = per_row()
    count: Any
    classes: int = static()


def as_class_labels(labels: Any, classes: int | None) -> Labels:
    """Read classes of any type. Their width is rounded up, so that similar calls share programs."""
    if classes is None and is_traced(labels):
        array = as_array(labels)
        codes, traced_kinds, count = _traced_classes(array)
        width = min(coarse_slots(array.size), _TRACED_CLASSES)
        return Labels(codes, None, traced_kinds, count, width)
    codes, names = as_classes(labels, classes)
    if fractions := [name for name in names if isinstance(name, float) and name % 1]:
        raise SelectionError(
            f"labels must be classes, as whole numbers or strings, but holds {fractions[0]:g}. "
            + _INSTEAD
        )
    if classes is None and len(names) > max(len(codes) / 2, _FEW_CLASSES):
        raise SelectionError(
            f"labels has {len(names)} classes in {len(codes)} rows, so few rows share one, as "
            f"with ids or targets. {_INSTEAD}"
        )
    is_marked = names[0] in _PLACEHOLDERS
    kinds = _kinds(np.array(names, float))[np.asarray(codes)] if is_marked else None
    return Labels(codes, None, kinds, np.int32(len(names)), coarse_slots(len(names)))


def _kinds(labels: Any) -> Any:
    """`Labels.kinds`, for numeric labels."""
    xp = namespace(labels)
    telling = xp.isin(labels, xp.array([*_PLACEHOLDERS, 1]))
    return xp.where(telling, labels, xp.where(labels < 0, _NEGATIVE, 0)).astype(np.int32)


@stage()
def _traced_classes(labels: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The codes, kinds and count of traced labels. A fraction counts as missing."""
    codes = jnp.unique(labels, return_inverse=True, size=labels.size)[1]
    codes = jnp.where(labels % 1 == 0, codes, -1).astype(jnp.int32)
    return codes, _kinds(labels.astype(jnp.float32)), codes.max() + 1


def as_real_labels(labels: Any) -> Labels:
    """Read real-valued targets, as one "class" whose rows each have a value."""
    values = as_real(labels, "labels")
    if values.ndim != 1 or values.size == 0:
        raise SelectionError(
            f"labels must be 1-D, with one number for each row, but has shape {values.shape}."
        )
    if is_traced(values):
        codes = jnp.unique(values, return_inverse=True, size=values.size)[1]
    else:
        names, codes = np.unique(values := np.asarray(values), return_inverse=True)
        finite = names[np.isfinite(names)]
        # Large values such as timestamps would lose their differences in float32.
        values = values - (finite[len(finite) // 2] if len(finite) else 0)
    return Labels(codes.astype(np.int32), values, None, np.int32(1), 1)


@dataclass(frozen=True)
class Labelled(Keyword):
    """The keyword for `Labels`. Every valid row needs a label."""

    def convert(self, value: Labels, name: str, size: int) -> Labels:
        if value.codes.shape != (size,):
            raise SelectionError(f"{name} must have shape ({size},), not {value.codes.shape}.")
        return value

    def validate(self, value: Labels, name: str, rows: Rows) -> tuple[Labels, Diagnosis]:
        if value.values is None:
            return replace(value, kinds=None), _check_classes(value, rows.valid)
        xp = namespace(value.values, rows.valid)
        with np.errstate(over="ignore"):
            values = xp.where(rows.valid, value.values, 0).astype(rows.dtype)
        faulty = ~xp.isfinite(values)
        return replace(value, values=xp.where(faulty, 0, values)), require(
            ~faulty.any(),
            Status.INVALID_ARGUMENT,
            "The label of row {0} is missing or infinite. Repair it, or leave it out with valid=.",
            faulty.argmax(),
        )


def _check_classes(labels: Labels, valid: Any) -> Diagnosis:
    """The first fault among the classes of the valid rows."""
    present = check_classes(labels.codes >= 0, valid)
    fitting = require(
        (~valid | (labels.codes < labels.classes)).all(),
        Status.INVALID_ARGUMENT,
        f"Traced labels of over {_TRACED_CLASSES} classes need their number, as classes=.",
    )
    checks = present | fitting
    return checks if labels.kinds is None else checks | _check_marks(labels.kinds, valid)


def _check_marks(kinds: Any, valid: Any) -> Diagnosis:
    """Refuse −1 and −100, unless all the labels are ±1, or some other label is negative too."""
    marked = valid & (kinds < 0)
    are_classes = (~valid | (abs(kinds) == 1)).all() | (valid & (kinds == _NEGATIVE)).any()
    return require(
        are_classes | ~marked.any(),
        Status.INVALID_ARGUMENT,
        "Row {1} has the label {0}, which usually marks a row that has none. Leave such rows "
        "out with valid=labels != {0}. If {0} is a class, add a constant to all the labels.",
        kinds[marked.argmax()],
        marked.argmax(),
    )
