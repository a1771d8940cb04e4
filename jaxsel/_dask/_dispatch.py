"""Handing a call on a Dask collection to its twin in this package, such as `select_on_dask`.

The twin is imported, and Dask with it, only then.
"""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from .._core.inputs import is_dask, parameters_of, removing_spills
from .._core.status import SelectionError

P = ParamSpec("P")
T = TypeVar("T")

_FEATURES = "data", "queries", "references"


def takes_dask(function: Callable[P, T]) -> Callable[P, T]:
    """Wrap a public function, so that a call whose features are Dask's goes to its twin.

    A keyword that the twin lacks is refused by name, unless it is None.
    """
    name, signature = function.__name__, inspect.signature(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        given: dict[str, Any] = dict(zip(signature.parameters, args, strict=False)) | kwargs
        if not any(is_dask(given.get(argument)) for argument in _FEATURES):
            return function(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        twin = getattr(importlib.import_module(f"._{name}", __package__), f"{name}_on_dask")
        supported = parameters_of(twin)
        for keyword, value in given.items():
            if keyword not in supported and value is not None:
                raise SelectionError(
                    f"{name} does not support {keyword}= on a Dask collection. Leave it out, or "
                    "pass data.compute() if that fits in memory."
                )
        with removing_spills():
            return twin(**{keyword: given[keyword] for keyword in given.keys() & supported.keys()})

    call.__module__ = "jaxsel"  # where pickle finds it
    return call
