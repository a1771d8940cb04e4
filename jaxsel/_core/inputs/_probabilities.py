"""A model's predictions, as a keyword."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ..status import SelectionError
from ..tracing import namespace
from ._arrays import as_real
from ._keywords import PerRow

_SUM_TOLERANCE = 0.02  # wide enough for probabilities that were rounded or held in bfloat16


@dataclass(frozen=True, kw_only=True)
class Probabilities(PerRow):
    """Required class probabilities, of shape (*axes, classes), which sum to 1 over the classes.

    `axes` names the leading axes for messages, and the last of them is the rows'. Padding gets 1 /
    classes.
    """

    axes: tuple[str, ...] = ("n",)
    at_least: float | None = 0
    row_axis: ClassVar[int | None] = -2

    def read(self, value: Any, name: str, size: int = 0) -> Any:
        array = self.as_table(value)
        if array.shape[-2] != size:
            raise SelectionError(
                f"probabilities must have a row for each of the {size} items, labelled ones "
                f"included, but has shape {array.shape}."
            )
        return array

    def as_table(self, value: Any) -> Any:
        """The probabilities as an array with the right number of axes, and at least two classes."""
        shape = f"({', '.join(self.axes)}, classes)"
        if value is None:
            raise SelectionError(
                f"Pass the model's predictions as probabilities=, of shape {shape}."
            )
        array = as_real(value, "probabilities")
        if array.ndim != len(self.axes) + 1 or array.shape[-1] < 2 or 0 in array.shape:
            raise SelectionError(
                f"probabilities must have shape {shape}, not {array.shape}. "
                "For two classes, stack 1 - p and p along the last axis."
            )
        return array

    def _masked(self, value: Any, valid: Any) -> Any:
        return namespace(value, valid).where(valid[:, None], value, 1 / value.shape[-1])

    def _holds(self, value: Any, valid: Any) -> Any:
        return self._in_range(value).all() & (abs(value.sum(axis=-1) - 1) < _SUM_TOLERANCE).all()

    def _allowed(self) -> str:
        return (
            "finite and non-negative, and sum to 1 in each row. For logits, apply jax.nn.softmax. "
            "For a sigmoid per label, call entropy_importance with multilabel=True"
        )


@dataclass(frozen=True, kw_only=True)
class OptionalProbabilities(Probabilities):
    """The keyword for a model's class probabilities, shape (n, classes), which may be None."""

    def read(self, value: Any, name: str, size: int = 0) -> Any:
        return None if value is None else super().read(value, name, size)
