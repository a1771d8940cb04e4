"""A selector's call, from the caller's arguments to a `Selection`."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from .._core.compilation import (
    coarse_slots,
    has_unmarked,
    trim_rows,
    without_derivative,
)
from .._core.inputs import (
    Keyword,
    aligned,
    as_count,
    as_key,
    as_valid,
    bound_on_labeled,
    keeps_origin,
    naming_gaps,
    parameters_of,
)
from .._core.operators import Kernel, as_kernel, with_frame
from .._core.results import Picks, Selection, conclude
from .._core.status import Diagnosis
from .._core.tracing import is_on_host
from .._neighbors import Table, as_table, bind_points
from ._informative import with_informative
from ._method import Method
from ._picks import conclude_traced, first_slots, pick, pick_compiled
from ._request import Call, Request
from ._route import Paths, Plan, Sizes, route
from ._target import as_target, with_target_rows
from ._units import warn_of_large_column
from ._working_set import expand, explaining_refusals, shrink

_NO_GRADIENT = (
    "This selector's info has no gradient. That of cted, dcted_fixed, rpe and mmd has one, and so "
    "has that of maximize and facility_location at a temperature. For dcted, unroll "
    "design.dcted_step. To use it as a constant, wrap it in jax.lax.stop_gradient."
)
_APPROXIMATE = "An approximate selection's info has no gradient. Pass exact=True."


class Selector:
    """A method with a selector's signature. `extend.selector` documents the arguments."""

    def __init__(self, method: Method, default_kernel: Callable[[Any], Kernel]) -> None:
        functools.update_wrapper(self, method.function, updated=())
        self.method, self._default_kernel = method, default_kernel
        *shared, _ = inspect.signature(self.__call__).parameters.values()
        own = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=kind.default)
            for name, kind in method.keywords.items()
        ]
        self.__signature__ = inspect.Signature([*shared, *own])

    def __reduce__(self) -> str:
        """Pickled by name, like a function."""
        return self.method.function.__qualname__

    @keeps_origin
    def __call__(
        self,
        data: Any,
        k: int,
        *,
        key: jax.Array | None = None,
        labeled: Any = None,
        valid: Any = None,
        **keywords: Any,
    ) -> Selection[Any]:
        if unknown := keywords.keys() - self.method.keywords.keys():
            name = self.method.function.__name__
            raise TypeError(f"{name}() got an unexpected keyword argument {min(unknown)!r}")
        read = as_kernel if self.method.bind is None else as_table
        source, k = read(data, self._default_kernel), as_count(k, "k", minimum=None)
        if self.method.reads_kernel:
            warn_of_large_column(data, source, valid)
        return _run(Plan(self.method), source, k, key, labeled, valid, keywords)


def staged(bind: Any = None, /, **keywords: Keyword) -> Callable[[Callable[..., Picks]], Method]:
    """A decorator that makes a selector's function a `Method` that runs as a series of stages.

    The function gets `slots`, which is k rounded up, and reads the true k from `pool.k`. `bind`, if
    given, makes its operator from the data and the mask of valid rows. `keywords` are the kinds of
    its keywords.
    """
    return lambda function: Method(
        function, keywords, 1, slots=coarse_slots, staged=True, bind=bind
    )


@keeps_origin
def choose(
    paths: Paths,
    data: Any,
    k: int,
    *,
    key: jax.Array | None,
    labeled: Any,
    valid: Any,
    exact: Any = None,
    rank: Any = None,
    target: Any = None,
    **keywords: Any,
) -> Selection[Any]:
    """The entry of a selector with several `paths`: choose one by `route`, and run it."""
    source = (as_table if paths.graph else as_kernel)(data, paths.kernel)
    warn_of_large_column(data, source, valid)
    k = as_count(k, "k", minimum=None)
    tables = {} if target is None else {"target": target}
    target = None if target is None else as_target(aligned(target, data, "target"))
    size, targets = source.size, 0 if target is None else target.shape[0]
    sizes = Sizes(size, k, bound_on_labeled(labeled, size) if paths.graph else 0, targets)
    given = {name for name, value in keywords.items() if value is not None}
    plan, kept = route(paths, source, sizes, exact, rank, given), None

    # Padding must not change the path, so an eager call goes on with its valid rows alone.
    masked = plan.approximate and valid is not None
    if masked and is_on_host(source, key, labeled, valid, keywords, target):
        rows = np.flatnonzero(np.asarray(as_valid(valid, size))).astype(np.int32)
        if max(k, 1) <= len(rows) < size:
            plan = route(paths, source, sizes._replace(rows=len(rows)), exact, rank, given)
            kept = None if getattr(source, "_is_graph", False) else rows

    if isinstance(source, Table) and plan.method.bind is None and not plan.projected:
        source = with_frame(paths.kernel(source.features), data)
    source = source if target is None else with_target_rows(source, target)
    with naming_gaps(tables):
        return _run(plan, source, k, key, labeled, valid, keywords, targets, kept)


def _run(
    plan: Plan,
    source: Any,
    k: int,
    key: Any,
    labeled: Any,
    valid: Any,
    keywords: dict[str, Any],
    targets: int = 0,
    kept: np.ndarray | None = None,
) -> Selection[Any]:
    """Run a plan on `source`, a kernel or a `Table` whose last `targets` rows are the target's.

    `kept`, if given, has the numbers of the valid rows, on which alone the method then runs.
    """
    method = _on_points(plan.method) if plan.projected else plan.method
    wanted = parameters_of(method.function).get("key")
    key = as_key(key) if key is not None or (wanted and wanted.default is wanted.empty) else None
    keywords = keywords | dict(plan.settings)
    call = Call(method, source, k, labeled, valid, keywords, key, targets, kept)
    with explaining_refusals(plan.working_set, k):
        solve = functools.partial(_solve, call, plan, k, key)
        selection = call.run(solve, functools.partial(_can_pad, call, k, key))
    return selection.check() if call.eager else selection


@functools.cache
def _on_points(method: Method) -> Method:
    """The method, with its data projected to points. It is cached, so that its programs are too."""
    return replace(method, bind=bind_points)


def _slots(call: Call, k: int, request: Request) -> int:
    """How many picks the method is asked for: k, which an eager call on one device may round up."""
    rounds = call.method.slots if k and call.on_host else None
    return min(rounds(k), len(request.pool.valid)) if rounds else k


def _picks(call: Call, slots: int, request: Request, key: jax.Array | None) -> Picks:
    """Run the method: from Python if it is staged and the call allows, or else as one program."""
    method = call.method
    key = key if "key" in parameters_of(method.function) else None
    if method.staged and call.on_host and slots:
        request = request._replace(pool=jax.device_put(request.pool))
        return pick(method, slots, call.settings, request, key)
    return pick_compiled(method, slots, call.settings, request, key)


def _can_pad(call: Call, k: int, key: jax.Array | None, request: Request) -> bool:
    """Whether the method can run on padded rows.

    The caller's own code may hold or return arrays of length n that are not marked `per_row`. It is
    traced once at the padded size to find out.
    """
    if not call.method.runs_callers_code:
        return True
    try:
        info = jax.eval_shape(lambda: _picks(call, _slots(call, k, request), request, key)).info
    except (TypeError, ValueError):  # any but a clash of shapes comes again at the true size
        return False
    return not has_unmarked(info, len(request.pool.valid))


def _solve(
    call: Call, plan: Plan, k: int, key: jax.Array | None, request: Request, checks: Diagnosis
) -> Selection[Any]:
    """The `Selection` for checked input, by way of a working set if the plan has a smaller one.

    The padding is cut off, and an `info` that has no gradient is made to refuse one.
    """
    method, rows, slots = call.method, len(request.pool.valid), _slots(call, k, request)
    size = plan.working_set
    size = size if size is not None and size.rows < call.source.size else None
    constant = not call.eager and (size is not None or not method.differentiable)
    task = jax.lax.stop_gradient(request) if constant else request
    if size is None:
        picks = _picks(call, slots, task, key)
    else:
        first, second = jax.random.split(jax.random.key(0) if key is None else key)
        task, sample = shrink(method, task, size, slots, first)
        picks = expand(_picks(call, slots, task, second), sample, rows, k)
    picks = replace(picks, approximate=plan.approximate or picks.approximate)

    if call.on_host:
        found = picks
        if call.kept is not None:
            numbers = np.pad(call.kept, (0, rows - len(call.kept)), constant_values=call.size)
            found, rows = expand(picks, numbers, call.size, k), call.size
        indices, info, diagnosis = jax.device_get((found.indices, found.info, found.diagnosis))
        info = first_slots(trim_rows(info, rows, call.size), slots, k)
        selection = conclude(indices[:k], call.size, info, checks | diagnosis, picks.approximate)
        return call.place(with_informative(selection, call, request, picks))
    selection = conclude_traced(picks, checks, rows, call.size)
    selection = with_informative(selection, call, request, picks)
    if call.eager or (method.differentiable and not selection.approximate):
        return selection
    reason = _APPROXIMATE if method.differentiable else _NO_GRADIENT
    return replace(selection, info=without_derivative(reason, selection.info, request))
