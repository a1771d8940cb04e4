"""Recognising a program that was compiled before, so that a repeated experiment compiles nothing.

`jax.jit` knows a function by its identity. That would miss a `lambda` or a `partial` that is
written anew in each call, and would give stale scores once a global that the caller's code reads
has changed. So an experiment is traced every time, and its program is known by its contents.
"""

import functools
import hashlib
import re
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.dtypes import prng_key
from jax.extend.core import Literal
from jax.stages import Traced

T = TypeVar("T")

# How many traces are remembered. JAX holds their programs, so `jax.clear_caches` frees those.
_MOST_KEPT = 64
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def fingerprint(traced: Traced) -> Hashable:
    """A hash of a trace's text and constants, with the structure of its result.

    Two traces have equal fingerprints only if they compute the same, callbacks into Python aside.
    """
    digest = hashlib.sha256(_ADDRESS.sub("", str(traced.jaxpr)).encode())
    for closed in _jaxprs(traced.jaxpr, set()):  # the text leaves out the values of arrays
        jaxpr = getattr(closed, "jaxpr", closed)
        operands = [*(x for equation in jaxpr.eqns for x in equation.invars), *jaxpr.outvars]
        literals = [x.val for x in operands if isinstance(x, Literal)]
        for value in *getattr(closed, "consts", ()), *literals:
            is_key = isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, prng_key)
            digest.update(np.asarray(jax.random.key_data(value) if is_key else value).tobytes())
    return digest.digest(), jax.tree.structure(traced.out_info)


def _jaxprs(node: Any, seen: set[int]) -> Iterator[Any]:
    """A jaxpr and all those that it calls, each once."""
    if isinstance(node, tuple | list):
        for part in node:
            yield from _jaxprs(part, seen)
    elif hasattr(node, "eqns") and id(node) not in seen:
        seen.add(id(node))
        yield node
        yield from _jaxprs([x for equation in node.eqns for x in equation.params.values()], seen)


def remembered(traced: Traced, context: Hashable) -> Traced:
    """An earlier trace with the same fingerprint as `traced` if there is one, and else `traced`.

    JAX caches programs by their trace, so compiling the earlier one again costs nothing. `context`
    is whatever else must be equal for the two to share a program, such as the mesh.
    """
    equations = (equation for jaxpr in _jaxprs(traced.jaxpr, set()) for equation in jaxpr.eqns)
    if any("callback" in equation.params for equation in equations):
        return traced  # what a callback does is not in the trace
    contents = fingerprint(traced)
    slot = _slot(contents, context)
    # A trace shares the caller's NumPy arrays, which may since have been changed in place.
    if not slot or fingerprint(slot[0]) != contents:
        slot[:] = [traced]
    return slot[0]


@functools.lru_cache(_MOST_KEPT)
def _slot(contents: Hashable, context: Hashable) -> list[Traced]:
    """The list that holds the remembered trace for these arguments. It is empty at first."""
    return []


def compiled_once(function: Callable[..., T]) -> Callable[..., T]:
    """Like `jax.jit(function)`, but it reuses the program of any earlier, equal trace.

    The function is traced at the first call alone, so its arguments must keep their shapes.
    """
    programs: list[jax.stages.Compiled] = []

    def call(*arguments: Any) -> T:
        if not programs:
            with jax.default_matmul_precision("highest"):
                # A new function, or `jit` would answer with an earlier trace of this one.
                traced = jax.jit(functools.partial(function)).trace(*arguments)
            programs.append(remembered(traced, jax.tree.structure(arguments)).lower().compile())
        return programs[0](*arguments)

    return call
