"""An experiment's `grid`: the values to try for each hyperparameter of the selectors."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._core.inputs import as_count
from .._core.status import SelectionError
from ._bound_selector import BoundSelector
from ._frames import FIXED_AXES, VALUE_COLUMNS

Grid = dict[str, tuple[Any, ...]]

# Names that no hyperparameter may have: the results' own axes and columns, and the arguments that
# the experiment itself gives a selector.
_TAKEN = {*FIXED_AXES, *VALUE_COLUMNS, "data", "k", "key", "labeled", "valid"}


def as_grid(grid: Any) -> Grid:
    """The argument `grid`, checked: a tuple of distinct numbers for each keyword.

    `bandwidth` is moved to the front. The settings that run together are taken from the last axes
    first, so they then seldom have several bandwidths, each with a kernel of its own.
    """
    grid = {} if grid is None else grid
    if not isinstance(grid, Mapping):
        raise SelectionError(f"grid must map keywords to their values, not be {grid!r}.")
    checked = {}
    for name in sorted(grid, key=lambda name: name != "bandwidth"):
        if name in _TAKEN:
            raise SelectionError(f"{name} cannot be swept: the experiment uses that name itself.")
        values = np.asarray(grid[name])
        if values.ndim != 1 or values.dtype.kind not in "fiu" or not values.size:
            raise SelectionError(
                f"The grid's {name} must be a list of real numbers, not {grid[name]!r}. For static "
                "settings, pass a functools.partial of the selector for each."
            )
        if len(np.unique(values)) < len(values):
            raise SelectionError(f"The grid's {name} repeats a value.")
        checked[name] = tuple(as_count(x, name) if name == "seed" else x for x in values.tolist())
    return checked


def check_use(grid: Grid, selectors: Iterable[BoundSelector]) -> None:
    """Refuse a keyword of the grid that no selector takes."""
    for name in grid:
        if not any(selector.takes(name) for selector in selectors):
            raise SelectionError(f"The grid has {name}, but no selector takes that keyword.")
