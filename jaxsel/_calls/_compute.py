"""Running a method whose result is not a selection."""

from dataclasses import replace
from typing import Any

import jax

from .._core.compilation import compiled
from .._core.inputs import as_count
from .._core.operators import Kernel
from .._core.status import Diagnosis
from .._neighbors import Table
from ._method import Method, Settings
from ._request import Call, Request


def compute_with(
    method: Method,
    source: Kernel | Table,
    *args: Any,
    labeled: Any = None,
    valid: Any = None,
    k: int = 0,
    slots: int | None = None,
    **keywords: Any,
) -> Any:
    """Run `method.function(operator, pool, *args, **keywords)` on checked and padded input.

    The function returns its result and a `Diagnosis`. A fault raises in an eager call, and
    otherwise turns the result to NaN. A result with a `_diagnosis` field is also told the cause.
    `Adapter.restore` then cuts off the padding, and cuts per-pick fields to the length `slots`.
    """
    call = Call(method, source, as_count(k, "k", minimum=None), labeled, valid, keywords, args)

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
        return call.restore(result, slots), diagnosis

    result, diagnosis = call.run(solve)
    if call.eager:
        diagnosis.report()
    return call.on_every_host(result) if method.staged else result


def second_input(
    method: Method, source: Kernel | Table, first: Kernel | Table
) -> tuple[Any, jax.Array, Diagnosis]:
    """A second set of rows, made ready to be among the `args` of `compute_with` on the `first`.

    It is checked, bound, and padded to a size of its own. Returns its operator, its mask of valid
    rows, and its checks, which the method's function must return in turn.
    """
    call = Call(method, source, 0, None, None, {}, first)
    request, checks = call.run(lambda *checked: checked)
    valid = request.pool.valid  # which carries the device of this set, if it is committed to one
    return request.operator, valid if call.device is None else call.place(valid), checks


def _apply(
    method: Method, settings: Settings, request: Request, args: tuple[Any, ...]
) -> tuple[Any, Diagnosis]:
    keywords = {**request.values, **dict(settings)}
    keywords |= {"empty": request.empty} if method.takes_empty else {}
    return method.function(request.operator, request.pool, *args, **keywords)


@compiled("method", "settings", quick=True)
def _run(
    method: Method, settings: Settings, request: Request, args: tuple[Any, ...], checks: Diagnosis
) -> tuple[Any, Diagnosis]:
    """The method as one compiled program, whose result is NaN if any check has failed."""
    result, diagnosis = _apply(method, settings, request, args)
    diagnosis = checks | diagnosis
    return diagnosis.blank(result), diagnosis
