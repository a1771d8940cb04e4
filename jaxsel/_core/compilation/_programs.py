"""`compiled` and `stage`: the two forms of `jax.jit` through which jaxsel is compiled.

Both trace under `numerical_settings`, work on the caller's mesh of devices, and free old programs
before the process runs out of memory maps. Most methods are one `compiled` program. A *staged*
method is a series of small `stage` programs, which an eager call joins by Python's own control
flow, and a traced call by JAX's.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import jax

from ..tracing import is_traced, is_under_jit
from ._blas import SMALL_PROBLEM, call_on_one_thread
from ._maps import MapGuard
from ._memory import memory_limit
from ._meshes import with_auto_axes, with_unchecked_axes
from ._xla import Work, longest_axis, quick_options

P = ParamSpec("P")
T = TypeVar("T")

_SMALL_POOL = 2**14  # rows, up to which a `brief` stage is compiled with less effort
_LOWER: dict[Work, Work] = {"heavy": "medium", "medium": "light", "light": "light"}

# While this is set, a stage does not run. It is traced, handed to this function to be compiled, and
# returns the shapes of its results. See `compiles_ahead`.
REHEARSAL: ContextVar[Callable[[jax.stages.Traced], None] | None] = ContextVar(
    "rehearsal", default=None
)


@contextlib.contextmanager
def numerical_settings() -> Iterator[None]:
    """A context with full float32 products, on GPU and TPU too, and NumPy's promotion rules."""
    with (
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def sends_to_device(function: Callable[P, T]) -> Callable[P, T]:
    """Exempt a function that sends host arrays on purpose from the caller's `transfer_guard`."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if jax.transfer_guard_host_to_device.value is None:  # entering takes microseconds
            return function(*args, **kwargs)
        with jax.transfer_guard_host_to_device("allow"):
            return function(*args, **kwargs)

    return call


def compiled(
    *static_argnames: str, quick: bool = False, ours: bool = True
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`jax.jit`, whose programs are freed before the process runs out of memory maps.

    Args:
        static_argnames: As for `jax.jit`.
        quick: Whether an eager call on small arrays may trade run time for compile time. On the
            smallest, it also runs LAPACK on one thread, and waits for the result.
        ours: False for a function that runs the caller's model, under the caller's settings.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @sends_to_device
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            leaves = jax.tree.leaves((args, kwargs)) if quick else []
            options = quick_options(leaves) if quick else None
            flags = tuple(options.items()) if options else ()
            jitted = _jit(function, static_argnames, ours, flags, memory_limit())
            if options is not None and longest_axis(leaves) <= SMALL_PROBLEM:
                return call_on_one_thread(jitted, *args, **kwargs)
            result = jitted(*args, **kwargs)
            if is_traced(result):
                _guard.make_room()  # `vmap` and `grad` can compile without a new trace
            return result

        return call

    return decorate


def stage(
    *static_argnames: str, work: Work = "medium", brief: bool = False, donates: bool = False
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`compiled`, for one stage of a staged method. An eager call always compiles it quickly.

    A method has dozens of stages, and compiling them is most of the wait for a first call.

    Args:
        static_argnames: As for `jax.jit`.
        work: How hard XLA optimises it on a CPU: "light", "medium" or "heavy".
            "light" is for sorts and bookkeeping, which compile in a third of the time and lose
            little by it. "heavy" is for the step of a long loop, which repays better code.
        brief: Whether it does little for each row. On a small pool it then takes the next lower
            effort, which saves tenths of a second in compiling and costs hundredths in running.
        donates: Whether the first argument's memory is reused, so that it cannot be read again.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            small = brief and longest_axis(jax.tree.leaves((args, kwargs))) <= _SMALL_POOL
            options = quick_options(args, kwargs, work=_LOWER[work] if small else work)
            flags = tuple((options or {}).items())
            jitted = _jit(function, static_argnames, True, flags, memory_limit(), donates)
            if (compile_later := REHEARSAL.get()) is None or is_under_jit():
                return jitted(*args, **kwargs)
            traced = jitted.trace(*args, **kwargs)  # type: ignore[attr-defined]
            compile_later(traced)
            return traced.out_info

        return sends_to_device(call)

    return decorate


@functools.cache
def _jit(
    function: Callable[..., T],
    static_argnames: tuple[str, ...],
    ours: bool,
    flags: tuple[tuple[str, Any], ...],
    limit: str,  # the memory limit is checked while tracing, so a new one must miss the cache
    donates: bool = False,
) -> Callable[..., T]:
    """The jitted `function`, cached for each set of XLA's `flags`. Clearing the cache frees it."""

    def traced(*args: Any, **kwargs: Any) -> T:
        _guard.make_room()
        if not ours:
            return function(*args, **kwargs)
        with numerical_settings():
            return with_unchecked_axes(with_auto_axes, function, *args, **kwargs)

    traced.__name__ = function.__name__
    names = list(inspect.signature(function).parameters)
    return jax.jit(
        traced,
        static_argnums=[names.index(name) for name in static_argnames],
        static_argnames=static_argnames,
        donate_argnums=(0,) * donates,
        compiler_options=dict(flags) or None,
    )


_guard = MapGuard(free_ours=_jit.cache_clear)
