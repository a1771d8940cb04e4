"""Running a method whose result is not a selection."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import jax
from jax.sharding import PartitionSpec

from .._core.compilation import compiled, placed_like, trim_rows
from .._core.inputs import as_count
from .._core.records import Mark, map_marked
from .._core.status import Diagnosis
from ._method import Method, Settings
from ._request import Call, Request, beside, is_eager, is_on_host

T = TypeVar("T")


def compute_with(
    method: Method,
    source: Any,
    *args: Any,
    labeled: Any = None,
    valid: Any = None,
    k: int = 0,
    slots: int | None = None,
    **keywords: Any,
) -> Any:
    """Run `method.function(operator, pool, *args, **keywords)` on checked and padded input.

    `source` is a kernel or a `Table`. The function returns its result and a `Diagnosis`. A fault
    raises in an eager call, and otherwise turns the result to NaN. A result with a `_diagnosis`
    field is also told the cause. In an eager call on one device, the padding is cut off its per-row
    fields, and its per-pick fields are cut to the length `slots`.
    """
    call = Call(method, source, as_count(k, "k", minimum=None), labeled, valid, keywords, args)

    def cut(leaf: Any, mark: Mark) -> Any:
        leaf = leaf.clip(max=call.size) if mark.holds_rows else leaf
        return leaf[:slots] if mark.per_pick else leaf

    def solve(request: Request, checks: Diagnosis) -> tuple[Any, Diagnosis]:
        if method.staged and call.on_host:
            request = request._replace(pool=jax.device_put(request.pool))
            result, diagnosis = _apply(method, call.settings, request, args)
            diagnosis = checks | jax.device_get(diagnosis)
        else:
            result, diagnosis = _run(method, call.settings, request, args, checks.unworded())
            diagnosis = diagnosis.worded_like(checks)
        if hasattr(result, "_diagnosis"):
            result = replace(result, _diagnosis=diagnosis)
        if call.on_host and ((rows := len(request.pool.valid)) > call.size or slots):
            trimmed = map_marked(cut, trim_rows(jax.device_get(result), rows, call.size))
            result = placed_like(trimmed, jax.tree.leaves(result)[0])
        return result, diagnosis

    result, diagnosis = call.run(solve)
    if call.eager:
        diagnosis.report()
    return _on_every_host(result) if call.eager and method.staged else result


def _on_every_host(result: T) -> T:
    """The result, with any array that spans several hosts copied whole to each of them.

    A staged method's masks and lists are read by Python, which sees only its own host's shards.
    """

    def whole(array: Any) -> Any:
        if not isinstance(array, jax.Array) or array.is_fully_addressable:
            return array
        return jax.device_put(array, array.sharding.update(spec=PartitionSpec()))  # type: ignore[attr-defined]

    return jax.tree.map(whole, result)


def _apply(
    method: Method, settings: Settings, request: Request, args: tuple[Any, ...]
) -> tuple[Any, Diagnosis]:
    keywords = {**request.values, **dict(settings)}
    return method.function(request.operator, request.pool, *args, **keywords)


@compiled("method", "settings", quick=True)
def _run(
    method: Method, settings: Settings, request: Request, args: tuple[Any, ...], checks: Diagnosis
) -> tuple[Any, Diagnosis]:
    """The method as one compiled program, whose result is NaN if any check has failed."""
    result, diagnosis = _apply(method, settings, request, args)
    diagnosis = checks | diagnosis
    return diagnosis.blank(result), diagnosis


def run_staged(function: Callable[..., T], *arguments: Any, **settings: Any) -> T:
    """Run `function(*arguments, **settings)`, which is made of stages and needs no pool.

    An eager call on one device runs the stages from Python, and any other compiles them as one
    program. The `settings` are static. An eager call ends with the result's `check`, which raises.
    """
    if is_on_host(arguments):
        with beside(arguments):
            result: Any = function(*arguments, **settings)
    else:
        result = _run_whole(function, tuple(settings.items()), arguments)
    return _on_every_host(result).check() if is_eager(arguments) else result


@compiled("function", "settings")
def _run_whole(function: Callable[..., T], settings: Settings, arguments: tuple[Any, ...]) -> T:
    return function(*jax.lax.stop_gradient(arguments), **dict(settings))
