"""Greedy search on the caller's own objective."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from ._constraints import Constraints
from ._core.inputs import (
    Count,
    Features,
    Parameters,
    Switch,
    as_array,
    bound_on_labeled,
    is_sparse,
    keeps_origin,
)
from ._core.operators import Kernel, as_kernel
from ._core.records import Mark, map_marked
from ._core.results import Selection
from ._core.status import SelectionError
from ._optim import GreedyInfo, smoothed_greedy
from .constraints import Budget, Quota
from .extend import Objective, Operator, Picks, Pool, Real, greedy, selector
from .kernels import Gaussian, Linear


@keeps_origin
def maximize(
    objective: Objective,
    data: Kernel | Features | None,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    constraints: Quota | Budget | Sequence[Quota | Budget] | None = None,
    temperature: float | jax.Array | None = None,
) -> Selection[GreedyInfo]:
    """Add the item that raises an objective most, k times. `info.gains` holds the increments.

    For a monotone submodular objective, the picks gain at least 1 − 1/e of what the best k items
    would (Nemhauser et al. 1978). Bind the objective with `functools.partial` to get a selector
    like any other.

    Args:
        objective: An instance of a subclass of `extend.Objective`.
        data: A kernel, or features, which get `kernels.Gaussian(features)`. None, if the objective
            needs no kernel; its per-row fields then give n.
        k: How many items to choose.
        key: Needed with a `temperature`, and otherwise unused.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        constraints: A `constraints.Quota` or `Budget`, or a list of them.
        temperature: Positive, in the unit of the gains. With it, each pick is drawn from
            softmax(gains / temperature) (Sakaue 2021), and `info.log_prob` is the log-probability
            of the picks in their order. That has a gradient in the objective's fields, the kernel
            and the temperature.

    >>> import jax.numpy as jnp, jaxsel
    >>> class Saturated(jaxsel.extend.Objective):
    ...     def start(self, kernel, pool):
    ...         return jnp.zeros(kernel.size)
    ...     def gains(self, kernel, covered):
    ...         return jnp.minimum(kernel.matrix(), 1 - covered).sum(axis=1)
    ...     def add(self, kernel, covered, item):
    ...         return jnp.minimum(covered + kernel.column(item), 1)
    >>> jaxsel.maximize(Saturated(), [[0], [1], [2], [9]], 2).indices.tolist()
    [1, 3]
    """
    if not isinstance(objective, Objective):
        raise SelectionError(
            f"maximize takes an instance of an extend.Objective first, not {objective!r}."
        )
    shared: dict[str, Any] = {
        "key": key,
        "labeled": labeled,
        "valid": valid,
        "objective": objective,
    }
    shared["has_kernel"] = data is not None
    data = Linear(np.zeros((_rows_of(objective), 1))) if data is None else data
    if temperature is None:
        return _maximize(data, k, constraints=constraints, **shared)
    if constraints is not None:
        raise SelectionError("Picks drawn at a temperature cannot keep to constraints. Pass one.")
    kernel = as_kernel(data, Gaussian)
    most_labeled = bound_on_labeled(labeled, kernel.size)
    return _smoothed(kernel, k, temperature=temperature, most_labeled=most_labeled, **shared)


def _rows_of(objective: Objective) -> int:
    """The number of rows n, read from the objective's first field that is marked `per_row`."""
    lengths: list[int] = []

    def measure(field: Any, mark: Mark) -> None:
        for axis in mark.row_axes:
            lengths.extend((field if is_sparse(field) else as_array(field)).shape[axis : axis + 1])

    map_marked(measure, objective)
    if not lengths:
        raise SelectionError(
            "With no data, the objective needs a field marked extend.per_row(), which gives n."
        )
    return lengths[0]


class _NoKernel:
    """The `kernel` that an objective gets if `data` is None. It has only `size` and `dtype`."""

    def __init__(self, blank: Operator) -> None:
        self.size, self.dtype = blank.size, blank.dtype

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise SelectionError(f"The objective uses kernel.{name}, but data is None. Pass features.")


@selector(slots=True, objective=Parameters(), has_kernel=Switch(), constraints=Constraints())
def _maximize(
    kernel: Any, pool: Pool, slots: int, *, objective: Objective, has_kernel: bool
) -> Picks:
    kernel = kernel if has_kernel else _NoKernel(kernel)
    return greedy(objective, kernel, pool, slots)


@selector(
    differentiable=True,
    objective=Parameters(),
    has_kernel=Switch(),
    temperature=Real(above=0),
    most_labeled=Count(),
)
def _smoothed(
    kernel: Any, pool: Pool, slots: int, *, key: jax.Array, has_kernel: bool, **options: Any
) -> Picks:
    kernel = kernel if has_kernel else _NoKernel(kernel)
    return smoothed_greedy(kernel=kernel, pool=pool, slots=slots, key=key, **options)
