"""Control flow for staged methods: JAX's own when traced, and Python's in an eager call.

A *staged* method is a series of small compiled functions, its stages, joined by the loops and
conditionals of this file. An eager call thus reads files a block at a time, shows its progress,
answers Ctrl-C, and compiles only the branches that it takes. The method itself never asks which
kind of call it is in. A loop's `title` labels its progress bar, and None shows no bar. In a
rehearsal on shapes alone (`_ahead.py`), each loop takes one step.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import stage
from .._core.progress import PATIENCE, progress_bar
from .._core.tracing import is_traced
from ._ahead import NeedsValues, is_rehearsal
from ._threads import threads

T = TypeVar("T")
U = TypeVar("U")

_STARTED: ContextVar[float | None] = ContextVar("started", default=None)


@contextmanager
def one_call() -> Iterator[None]:
    """A context for one public call, whose loops show bars once the whole call has run a while."""
    token = _STARTED.set(_STARTED.get() or time.monotonic())
    try:
        yield
    finally:
        _STARTED.reset(token)


def _progress(title: str | None, total: int) -> AbstractContextManager[Callable[[int], Any]]:
    if title is None or not total:
        return nullcontext(lambda steps: None)
    elapsed = time.monotonic() - (_STARTED.get() or time.monotonic())
    return progress_bar(None, title, total, delay=max(PATIENCE - elapsed, 0), leave=False)


def known(number: Any, otherwise: Any) -> Any:
    """A scalar as a Python number, which may set a shape; or `otherwise` if it is traced."""
    if isinstance(number, jax.ShapeDtypeStruct):
        raise NeedsValues
    return otherwise if is_traced(number) else np.asarray(number).item()


def when(
    condition: Any, then: Callable[[], T], otherwise: Callable[[], T], usually: bool = True
) -> T:
    """`lax.cond`, except that a condition which is not traced runs only its branch, from Python.

    `usually` is the condition's likelier value, whose branch `compiles_ahead` compiles.
    """
    if isinstance(condition, jax.ShapeDtypeStruct):
        condition = usually
    if is_traced(condition):
        return jax.lax.cond(condition, then, otherwise)
    return then() if np.asarray(condition) else otherwise()


def repeat(
    step: Callable[..., T], left: Callable[[T], Any], state: T, *arguments: Any, title: str | None
) -> T:
    """Apply `state = step(state, *arguments)` while `left(state)`, the work left, is above 0."""
    if is_traced(state, arguments):
        return jax.lax.while_loop(lambda x: left(x) > 0, lambda x: step(x, *arguments), state)
    if is_rehearsal():
        return step(state, *arguments)
    remaining = known(left(state), None)
    with _progress(title, remaining) as advance:
        while remaining > 0:
            state, before = step(state, *arguments), remaining
            remaining = known(left(state), None)
            advance(before - remaining)
    return state


def fold_blocks(
    step: Callable[..., Any],
    combine: Callable[[T, Any], T],
    count: Any,
    state: T,
    *arguments: Any,
    title: str | None,
) -> T:
    """`state = combine(state, step(number, *arguments))`, for each number from 0 to count − 1.

    The steps must be independent, since an eager call runs them on threads. They are combined in
    order.
    """
    if is_traced(count, state, arguments):
        return jax.lax.fori_loop(
            0, jnp.int32(count), lambda number, x: combine(x, step(number, *arguments)), state
        )
    if is_rehearsal():
        return combine(state, step(np.int32(0), *arguments))
    count = known(count, None)
    # XLA cannot spread one block's small products over a CPU's cores, so blocks run side by side.
    with threads() as submit, _progress(title, count) as advance:
        pending = deque(submit(step, np.int32(number), *arguments) for number in range(count))
        while pending:
            state = combine(state, pending.popleft()())
            advance(1)
    return state


def concurrently(first: Callable[..., T], second: Callable[..., U], *arguments: Any) -> tuple[T, U]:
    """`first(*arguments)` and `second(*arguments)`, on two threads in an eager call.

    They must be independent. One can then run while the other compiles.
    """
    if is_traced(arguments) or is_rehearsal():
        return first(*arguments), second(*arguments)
    with threads() as submit:
        later = submit(second, *arguments)
        return first(*arguments), later()


def fill_rows(
    step: Callable[..., tuple[Any, T]], count: Any, blank: T, *arguments: Any, title: str | None
) -> T:
    """Fill the arrays of `blank` from `count` blocks. Its memory is reused for the result.

    `step(number, *arguments)` gives a block's row numbers, and a pytree like `blank` with their
    values. Rows past the end are dropped.
    """
    return fold_blocks(step, _write, count, blank, *arguments, title=title)


@stage(donates=True, work="light")
def _write(filled: T, block: tuple[Any, T]) -> T:
    rows, values = block
    return jax.tree.map(lambda x, new: x.at[rows].set(new, mode="drop"), filled, values)
