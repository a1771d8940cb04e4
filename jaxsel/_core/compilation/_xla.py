"""Workarounds for XLA. Unless it says otherwise, each is needed by JAX 0.10 to 0.12."""

import functools
import os
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp

from ..tracing import is_eager
from ._meshes import shard_size

T = TypeVar("T")

_EXACT_IN_FLOAT32 = 2**24
# Up to this length of any axis, a call runs in less time than it takes to compile.
_LONGEST_QUICK_AXIS = 4096
_HEAVY_AXIS = 2**19  # from which every stage repays good code

Work = Literal["light", "medium", "heavy"]
_ONE_FILE = {"xla_cpu_parallel_codegen_split_count": 1}
_LEVEL = "xla_backend_optimization_level"
# The code generator that JAX 0.11 removed takes two thirds of the time, and vectorises fewer loops.
_OLDER = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
_OPTIONS: dict[Work, dict[str, Any]] = {
    "light": _ONE_FILE | _OLDER | {_LEVEL: 0},
    "medium": _ONE_FILE | _OLDER | {_LEVEL: 1},
    "heavy": _ONE_FILE | {_LEVEL: 1},
}
_SET_BY_CALLER = os.getenv("XLA_FLAGS", "")  # for the whole process, which stands


def quick_options(*arguments: Any, work: Work | None = None) -> dict[str, Any] | None:
    """Options that shorten compilation on CPU. JAX takes them only for an outermost `jit`.

    A whole method, whose `work` is not stated, gets them only for small arrays.
    """
    leaves = jax.tree.leaves(arguments)
    if work is None and longest_axis(leaves) <= _LONGEST_QUICK_AXIS:
        work = "medium"
    elif work is not None and longest_axis(leaves) >= _HEAVY_AXIS:
        work = "heavy"
    if work is None or jax.default_backend() != "cpu" or not is_eager(leaves):
        return None
    options = _OPTIONS[work].items()
    return {name: x for name, x in options if name not in _SET_BY_CALLER and _is_option(name)}


@functools.cache
def _is_option(name: str) -> bool:
    """Whether this XLA has a compile option. They are no stable interface, and some have gone."""
    value = next(options[name] for options in _OPTIONS.values() if name in options)
    try:
        jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def longest_axis(leaves: list[Any]) -> int:
    return max((size for leaf in leaves for size in getattr(leaf, "shape", ())), default=0)


def behind_barrier(tree: T) -> T:
    """The same arrays, behind a barrier across which XLA may not rearrange arithmetic.

    Each array has its own barrier, since one for all crashes XLA when they are sharded.
    """
    return jax.tree.map(jax.lax.optimization_barrier, tree)


def peak_along(values: jax.Array, axis: int) -> tuple[jax.Array, jax.Array]:
    """Where each maximum along an axis first occurs, and the maxima. On CPU, argmax is slower."""
    peaks = values.max(axis, keepdims=True)
    # The minimum of floats is quicker than that of integers.
    dtype = jnp.float32 if values.shape[axis] <= _EXACT_IN_FLOAT32 else jnp.int32
    places = jax.lax.broadcasted_iota(dtype, values.shape, axis)
    first = jnp.where(values == peaks, places, values.shape[axis] - 1).min(axis)
    return first.astype(jnp.int32), peaks.squeeze(axis)


def top_along_rows(scores: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """`jax.lax.top_k`. If a later step drops or slices a result, XLA sorts whole rows instead."""
    return behind_barrier(jax.lax.top_k(scores, count))


def entry(array: jax.Array, index: jax.Array) -> jax.Array:
    """`array[index]`. A scalar index would be a slice, for which XLA gathers the whole array."""
    return array[index[None]][0]


def running_totals(values: jax.Array) -> jax.Array:
    """`jnp.cumsum`, within each shard and then across them. XLA would gather the array."""
    within = jnp.cumsum(values.reshape(-1, shard_size(len(values))), axis=1)
    before = jnp.pad(jnp.cumsum(within[:-1, -1:], axis=0), ((1, 0), (0, 0)))
    return (within + before).ravel()


def largest(scores: jax.Array, count: int) -> jax.Array:
    """The rows of `jax.lax.top_k`, from the best of each shard."""
    width = shard_size(len(scores))
    if width == len(scores):
        return top_along_rows(scores, count)[1]
    # XLA splits a sort over devices, but not a top k.
    shards = scores.reshape(-1, width)
    rows = jnp.arange(len(scores), dtype=jnp.int32).reshape(shards.shape)
    lowest, rows = jax.lax.sort((-shards, rows), num_keys=1)
    return rows[:, :count].ravel()[jax.lax.top_k(-lowest[:, :count].ravel(), count)[1]]
