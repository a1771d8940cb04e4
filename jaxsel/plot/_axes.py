"""What the figures share."""

from collections.abc import Mapping
from typing import Any

from .._core.optional import import_extra


def axes(ax: Any, size: tuple[float, float] = (5.5, 3.8)) -> Any:
    """The caller's axes, or those of a new figure."""
    if ax is not None:
        return ax
    return import_extra("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")[1]


def named(values: Any, default: str) -> dict[str, Any]:
    """A mapping as a dict, or a single value as a dict with the one key `default`."""
    return dict(values) if isinstance(values, Mapping) else {default: values}
