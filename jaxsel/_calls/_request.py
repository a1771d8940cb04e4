"""A call's input: converted, padded and validated.

Validating and solving are compiled apart. An eager call thus fails before the costly part, and
methods share the program that binds the kernel. Its masks and keywords are validated on the host,
with nothing to compile.
"""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass, replace
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import (
    OverLimit,
    behind_barrier,
    compiled,
    fine_slots,
    has_unmarked,
    pad_array,
    pad_rows,
    padded_size,
    running_totals,
)
from .._core.inputs import (
    Importance,
    Keyword,
    Pool,
    PoolKeyword,
    Rows,
    as_csr,
    as_features,
    as_labeled,
    as_valid,
    check_count,
    is_sparse,
    make_pool,
    refuse_count,
)
from .._core.operators import Bound, Kernel, Operator, bind_compiled, name_gap
from .._core.records import Mark, map_marked
from .._core.status import Diagnosis
from .._core.tracing import namespace
from .._neighbors import Table
from ._adapter import Adapter
from ._method import Method, Settings
from ._target import check_target, with_targets

T = TypeVar("T")


class Request(NamedTuple):
    """Checked input, as a method is given it.

    Attributes:
        operator: The kernel on the valid rows, or whatever else the method's own `bind` makes.
        pool: The masks of the rows, and k.
        empty: A mask of the rows with no content, such as sparse rows with no entry; or None.
        values: The method's keywords that are not static.
    """

    operator: Operator
    pool: Pool
    empty: jax.Array | None
    values: dict[str, Any]

    def selectable(self) -> Pool:
        """The pool, with empty rows as candidates only as far as the others fall short of k."""
        return self.pool if self.empty is None else _without_empty(self.pool, self.empty)


@compiled(quick=True)
def _without_empty(pool: Pool, empty: jax.Array) -> Pool:
    empty, others = pool.candidates & empty, pool.candidates & ~empty
    needed = empty & (running_totals(empty) <= pool.k - others.sum())
    for quota in pool.limits.quotas if pool.limits else ():
        counts = quota.totals(others)
        short = (counts < quota.lower) | (jnp.minimum(counts, quota.upper).sum() < pool.k)
        needed |= empty & short[quota.codes]
    return replace(pool, candidates=others | needed)


class _Arguments(NamedTuple):
    """A call's arguments, converted but with their values not yet checked."""

    source: Any  # a kernel or a `Table`: the rows that are `kept`, and then the target's
    labeled: Any
    valid: Any
    k: Any
    values: dict[str, Any]
    kept: Any


class Call(Adapter):
    """One call of a method: its arguments are converted here, and checked and padded by `run`.

    Attributes:
        targets: The number of rows in the target, which `source` has after its own; or 0.
        kept: If the call runs on its valid rows alone, their numbers.
        settings: The static keywords.
    """

    def __init__(
        self,
        method: Method,
        source: Kernel | Table,
        k: int,
        labeled: Any,
        valid: Any,
        keywords: Mapping[str, Any],
        others: Any = None,
        targets: int = 0,
        kept: np.ndarray | None = None,
    ) -> None:
        self.method, self.targets, self.kept, kinds = method, targets, kept, method.keywords
        self.size, self._whole = source.size - targets, source

        def read(name: str, kind: Keyword) -> Any:
            rows = targets if targets and isinstance(kind, Importance) else self.size
            return kind.read(keywords.get(name), name, rows)

        given = {name: read(name, kind) for name, kind in kinds.items()}
        self.settings: Settings = tuple((n, x) for n, x in given.items() if kinds[n].is_static)
        values = {name: value for name, value in given.items() if not kinds[name].is_static}
        masks = as_labeled(labeled, self.size), as_valid(valid, self.size)
        if not 0 <= k <= self.size:
            refuse_count(k, make_pool(self.size, *masks)[0].candidates)
        if kept is not None and isinstance(source, Table):
            source = replace(source, kept=kept)
        elif kept is not None:
            source = _only(source, np.append(kept, self.size + np.arange(targets)))
        self.source, self._arguments = source, _Arguments(source, *masks, np.int32(k), values, kept)
        super().__init__(self.size, (self._arguments, others))

    def run(
        self,
        solve: Callable[[Request, Diagnosis], T],
        can_pad: Callable[[Request], bool] = lambda request: True,
    ) -> T:
        """Check the input, and return `solve(request, the checks on it)`.

        An eager call raises a fault in its input instead. On one device it also pads the rows,
        unless `can_pad(request)` is False or the padding would exceed the memory limit.
        """
        size = self.source.size
        if not self.on_host:
            request, checks = _validate_compiled(self.method, self._arguments, self.size, size)
            return solve(request, self._reported(checks))
        with self.on_device():
            # Padding alone may exceed the memory limit, which is checked before any work.
            if (rows := self._padded_size()) > size:
                with contextlib.suppress(OverLimit):
                    request, checks = self._validate_on_host(rows)
                    if can_pad(request):
                        return solve(request, checks)
            return solve(*self._validate_on_host(size))

    def _padded_size(self) -> int:
        """The rows to pad to. There is no padding if an array might follow n with no mark."""
        source, size = self.source, self.source.size
        records = [x for x in self._arguments.values.values() if is_dataclass(x)]
        held = None if isinstance(source, Table) else source
        if self.method.cost is None or has_unmarked(held, size) or has_unmarked(records, self.size):
            return size
        return padded_size(size, self.method.cost, (held, self._arguments.values))

    def _validate_on_host(self, rows: int) -> tuple[Request, Diagnosis]:
        arguments = jax.tree.map(
            lambda x: np.asarray(x) if isinstance(x, jax.Array) else x,
            self._arguments,
            is_leaf=lambda x: isinstance(x, Kernel | Table),
        )
        self.rows = rows
        if self.device is not None or isinstance(self.source, Table):
            arguments = arguments._replace(source=map_marked(_host_view, self.source))
        request, checks = _validate(self.method, arguments, self.size, rows)
        if self.kept is not None and not checks.usable:  # the message must count the caller's rows
            whole = arguments._replace(source=self._whole, kept=None)
            _validate(self.method, whole, self.size, self._whole.size)[1].report()
        return request, self._reported(checks)

    def _reported(self, checks: Diagnosis) -> Diagnosis:
        if self.eager and not jax.device_get(checks).usable:
            checks.report()
        return checks


def _host_view(array: Any, mark: Mark) -> Any:
    """A dense array of a CPU device as NumPy's, which copies nothing. Any other is left as it is.

    The call then shares its programs with those on NumPy's data. And NumPy reads a `Table`'s rows,
    where JAX would compile a program for each n.
    """
    is_numbers = isinstance(array, jax.Array) and isinstance(array.dtype, np.dtype)  # and no key
    return np.asarray(array) if is_numbers and array.device.platform == "cpu" else array


def _only(tree: T, kept: np.ndarray | None, row_axis: int | None = None) -> T:
    """Only the rows `kept` of some records, or of an array with a `row_axis`. None keeps all."""

    def take(array: Any, mark: Mark) -> Any:
        if is_sparse(array) and mark.row_axes:
            return as_features(as_csr(array)[kept])
        for axis in mark.row_axes:
            array = np.take(np.asarray(array), kept, axis)  # type: ignore[arg-type]
        return array

    if kept is None:
        return tree
    return map_marked(take, tree) if row_axis is None else take(tree, Mark((row_axis,)))


def _validate(
    method: Method, arguments: _Arguments, size: int, rows: int
) -> tuple[Request, Diagnosis]:
    """Check the arguments for the caller's `size` rows, and pad those that are kept to `rows`."""
    source, labeled, valid, k, values, kept = arguments
    kinds, on_host, own = method.keywords, namespace(k) is np, size if kept is None else len(kept)
    pool, checks = make_pool(size, labeled, valid, k)
    for name, kind in kinds.items():
        if isinstance(kind, PoolKeyword) and values[name] is not None:
            pool, check = kind.restrict(values[name], pool)
            checks |= check
    pool = pad_rows(_only(pool, kept) if on_host else behind_barrier(pool), own, rows)
    if targets := source.size - own:
        pool = with_targets(pool, own, targets, fine_slots(targets) if on_host else targets)
        checks |= check_target(source, own)

    operator, empty, data = _bind(method, source, pool.valid)
    checks |= (data := jax.device_get(data) if on_host else data)
    if on_host and kept is None:
        name_gap(source, data)
    validated = {name: x for name, x in values.items() if not isinstance(kinds[name], PoolKeyword)}
    for name, value in validated.items():
        if value is None:
            continue
        if targets and isinstance(kinds[name], Importance):
            value = namespace(value).pad(value, (own, rows - source.size))
        elif (axis := kinds[name].row_axis) is not None:
            value = pad_array(_only(value, kept, axis), (axis % value.ndim,), own, rows)
        else:
            value = pad_rows(_only(value, kept), own, rows)
        validated[name], check = kinds[name].validate(
            value, name, Rows(size, pool.valid, operator.dtype)
        )
        checks |= check
    return Request(operator, pool, empty, validated), checks | check_count(pool.k, pool.candidates)


_validate_compiled = compiled("method", "size", "rows")(_validate)


def _bind(method: Method, source: Any, valid: Any) -> Bound:
    """Pad the data to the length of `valid`, check it, and make the method's operator."""
    if not isinstance(source, Table):  # whose padding is never read
        source = pad_rows(source, source.size, len(valid))
    if method.bind is None:
        return bind_compiled(source, valid, method.reads_kernel)
    return method.bind(source, jax.device_put(valid))
