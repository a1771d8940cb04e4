"""Reading the signature of a caller's own selector, to know which arguments to give it."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any


def parameters_of(selector: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(selector).parameters


def asks_for(selector: Callable[..., Any], name: str) -> bool:
    """Whether the selector has a parameter of that name with no default, or a default of None."""
    parameter = parameters_of(selector).get(name)
    return parameter is not None and (
        parameter.default is None or parameter.default is parameter.empty
    )
