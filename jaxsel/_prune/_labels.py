"""The `labels` argument."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from .._core.compilation import coarse_slots, stage
from .._core.inputs import Keyword, Rows, as_array, as_classes, check_classes
from .._core.records import per_row, record, static
from .._core.status import Diagnosis, SelectionError, Status, require
from .._core.tracing import is_traced

_TRACED_CLASSES = 1024  # the room made for traced labels, if the caller does not count them
_FEW_CLASSES = 32  # so few are accepted however small the pool is
_INSTEAD = "Bin real-valued targets into classes, or prune without labels, with select."


@record
class Labels:
    """Each row's class as a number, or −1 if it has none, and a static bound on those numbers."""

    codes: jax.Array = per_row()
    classes: int = static()


def as_labels(labels: Any, classes: int | None) -> Labels:
    if labels is None:
        raise SelectionError("prune needs labels=, with a class for each row. Or use select.")
    if classes is None and is_traced(labels):
        array = as_array(labels)
        return Labels(_numbered(array), min(array.size, _TRACED_CLASSES))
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
    # Spare classes, so that similar numbers of them share a program.
    return Labels(codes, coarse_slots(len(names)))


@stage()
def _numbered(labels: jax.Array) -> jax.Array:
    codes = jnp.unique(labels, return_inverse=True, size=labels.size)[1]
    return jnp.where(labels % 1 == 0, codes, -1).astype(jnp.int32)


@dataclass(frozen=True)
class Classes(Keyword):
    """The result of `as_labels`, with a class for every valid row."""

    def convert(self, value: Any, name: str, size: int) -> Labels:
        if value.codes.shape != (size,):
            raise SelectionError(f"{name} must have shape ({size},), not {value.codes.shape}.")
        return value

    def admit(self, value: Any, name: str, rows: Rows) -> tuple[Any, Diagnosis]:
        return value, check_classes(value.codes >= 0, rows.valid) | require(
            (~rows.valid | (value.codes < value.classes)).all(),
            Status.INVALID_ARGUMENT,
            f"Traced {name} of over {_TRACED_CLASSES} classes need their number, as classes=.",
        )
