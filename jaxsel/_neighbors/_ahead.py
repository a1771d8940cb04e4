"""Compiling all the stages of a method side by side, before its first call runs.

A *staged* method is a series of small compiled programs. Left alone, an eager call would compile
each when it got there, one after another on one core. But compiling needs only shapes. So the first
call with new shapes begins with a *rehearsal*:

1. Call the method on the shapes of its arrays. Each stage is traced and lowered, and returns the
   shapes of its results. A loop takes one step, and a conditional its likelier branch.
2. Meanwhile, compile the lowered stages on all cores. XLA does that without Python's lock.
3. Run the method for real. It finds the programs in JAX's own caches.

A rehearsal changes no result. A stage that it misses is compiled when it is needed.
"""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from .._core.compilation import REHEARSAL
from .._core.tracing import is_on_host
from ._threads import own_cores, threads

P = ParamSpec("P")
T = TypeVar("T")

_REMEMBERED = 256  # rehearsals that are not repeated


class NeedsValues(Exception):
    """Ends a rehearsal at the point where the method's later shapes depend on its data."""


def is_rehearsal() -> bool:
    """Whether the arrays that stages return are only shapes."""
    return REHEARSAL.get() is not None


def compiles_ahead(method: Callable[P, T]) -> Callable[P, T]:
    """Give a staged method a rehearsal before its first eager call with each set of shapes.

    Its arguments must be arrays or hashable. It may pass arrays only to stages and to the functions
    of `_driver.py`, since it cannot compute with a shape.
    """

    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        leaves, structure = jax.tree.flatten((args, kwargs))
        eager = is_on_host(leaves) and not is_rehearsal()
        # JAX compiles anew for arrays that are committed to a device, which shapes cannot imitate.
        if eager and own_cores() > 1 and not any(getattr(x, "committed", False) for x in leaves):
            _rehearse(method, structure, tuple(map(_shape_of, leaves)))
        return method(*args, **kwargs)

    return call


def _shape_of(leaf: Any) -> Any:
    if not isinstance(leaf, jax.Array | np.ndarray | np.generic):
        return leaf
    kind = jax.typeof(leaf)
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)


@functools.lru_cache(_REMEMBERED)
def _rehearse(method: Callable[..., Any], structure: Any, leaves: tuple[Any, ...]) -> None:
    """Steps 1 and 2."""
    args, kwargs = jax.tree.unflatten(structure, leaves)
    pending = {}
    with threads() as submit:

        def compile_later(stage: jax.stages.Traced) -> None:
            if stage.jaxpr not in pending:
                pending[stage.jaxpr] = submit(stage.lower().compile)

        token = REHEARSAL.set(compile_later)
        try:
            with suppress(NeedsValues):
                method(*args, **kwargs)
        finally:
            REHEARSAL.reset(token)
        for wait in pending.values():
            wait()
