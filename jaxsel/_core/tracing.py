"""Telling eager calls, which can compute on the host, from traced ones."""

import math
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_ALIGNMENT = 64  # bytes; XLA's CPU client adopts a buffer so aligned without copying it
_HOST_TYPES = np.ndarray, np.generic, int, float


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is being transformed by `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_under_jit() -> bool:
    """Whether a `jit` or a loop is being traced, in which even constants become tracers."""
    return isinstance(_constant(), jax.core.Tracer)


@jax.jit
def _constant() -> jax.Array:
    """A constant that is a tracer only under a `jit`. With no argument, it transfers nothing."""
    return jnp.zeros((), bool)


def is_eager(*trees: Any) -> bool:
    """Whether a call on these arrays runs at once, so that Python can read its results."""
    return not (is_traced(*trees) or is_under_jit())


def is_on_host(*trees: Any) -> bool:
    """Whether a call is eager and on one device, so that it can be padded and run in stages."""
    return is_eager(*trees) and not is_sharded(*trees)


def is_sharded(*trees: Any) -> bool:
    """Whether a mesh is set, or any of these concrete arrays spans several devices."""
    arrays = [leaf for leaf in jax.tree.leaves(trees) if isinstance(leaf, jax.Array)]
    spread = any(array.sharding.num_devices > 1 for array in arrays)
    return spread or not jax.sharding.get_abstract_mesh().empty


def namespace(*trees: Any) -> ModuleType:
    """`jax.numpy` if any leaf is JAX's, and else NumPy, which has nothing to compile."""
    for leaf in jax.tree.leaves(trees):
        # The first test is several times quicker than the second.
        if not isinstance(leaf, _HOST_TYPES) and isinstance(leaf, jax.Array):
            return jnp
    return np


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """NumPy zeros, aligned in memory so that JAX on a CPU can adopt them without a copy."""
    length = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(length + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + length].view(dtype).reshape(shape)
