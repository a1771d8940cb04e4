"""What `estimate` needs to know of a sample, as a record and as plain columns."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.inputs import as_real
from .._core.records import per_pick, per_row, record
from .._core.results import Selection
from .._core.status import Diagnosis, SelectionError, Status, require

# Users keep these in their files, so neither the names nor their meanings may ever change.
COLUMNS = ("survey_weight", "survey_position", "survey_sample_size")


@record
class SurveyInfo:
    """How a survey was drawn.

    Attributes:
        inclusion: Each row's probability of being drawn, shape (n,). It is positive for every
            candidate, and sums to k.
        weight: How many rows each pick stands for, 1 / inclusion, shape (k,).
        position: Each pick's place from 0 to k − 1, in an order in which neighbours were drawn
            from alike rows, shape (k,).
    """

    inclusion: jax.Array = per_row()
    weight: jax.Array = per_pick()
    position: jax.Array = per_pick()

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """Columns to save beside the picks. `estimate` takes any table that has them.

        They are `survey_weight`, `survey_position` and `survey_sample_size`, which is k.
        """
        weight, position = np.array(self.weight), np.array(self.position)
        size = np.full_like(position, position.shape[-1])
        return dict(zip(COLUMNS, (weight, position, size), strict=True))


def columns_of(sample: Any) -> tuple[Any, Any, Any]:
    """Each pick's weight and position, and the size that it says the sample had."""
    if isinstance(sample, Selection):
        if not isinstance(sample.info, SurveyInfo):
            raise SelectionError(
                "This selection has no inclusion probabilities, so no honest estimate is possible: "
                "picks such as select's favour typical rows, by an amount that no weights undo. "
                "Draw the rows with jaxsel.survey."
            )
        weight, position = sample.info.weight, sample.info.position
        columns = weight, position, np.full(position.shape, position.shape[-1], np.int32)
    else:
        if missing := [name for name in COLUMNS if name not in _names(sample)]:
            raise SelectionError(
                "sample must be the result of jaxsel.survey, or a table with the columns of its "
                f"info.columns, but this {type(sample).__name__} has no {missing[0]}. No honest "
                "estimate is possible without knowing how likely each row was to be drawn."
            )
        weight, position, size = (as_real(sample[name], name) for name in COLUMNS)
        columns = weight, position, size
    shapes = [column.shape for column in columns]
    if len(set(shapes)) > 1 or len(shapes[0]) != 1:
        raise SelectionError(
            f"A sample's columns must be 1-D and of one length, but have shapes {shapes}. "
            "For a stack of samples, use jax.vmap(jaxsel.estimate)."
        )
    return columns


def _names(table: Any) -> list[Any]:
    """The columns of a dict, an Arrow table or a data frame."""
    if isinstance(table, Mapping):
        return list(table)
    return list(getattr(table, "column_names", getattr(table, "columns", ())))


def check_columns(weight: jax.Array, sorted_positions: jax.Array, size: jax.Array) -> Diagnosis:
    """Whether these are all the picks of one survey, each once."""
    k, sound = len(weight), jnp.isfinite(weight + size) & (weight >= 1)
    stated, misplaced = size[jnp.argmax(size != k)], sorted_positions != jnp.arange(k)
    return (
        require(
            sound.all(),
            Status.INVALID_ARGUMENT,
            "Row {0} of the sample has a gap in its survey columns, or a survey_weight below 1. "
            "Restore them as they were saved. If survey ran under jit, sample.check() may say why.",
            sound.argmin(),
        )
        | require(
            stated == k,
            Status.INVALID_ARGUMENT,
            "The survey had {0} picks, but the table has {1} rows. No honest estimate is possible "
            "once rows are dropped or added. Restore them; to estimate within a group, pass its "
            "mask as over.",
            stated,
            k,
        )
        | require(
            ~misplaced.any(),
            Status.INVALID_ARGUMENT,
            "survey_position must hold each number from 0 to {0} once. No honest estimate is "
            "possible if a pick is repeated in place of another, or if two surveys are mixed.",
            k - 1,
        )
    )
