"""The batch of each training step, for compiled loops and for Python ones.

Step t draws its batch with the key `fold_in(key, t)`, so a batch does not depend on earlier ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import compiled
from .._core.inputs import as_array, as_count, as_key
from .._core.results import Selection, conclude
from .._core.status import SelectionError, reported
from .._core.tracing import is_traced
from ..dpp import Process
from ._sampler import Sampler, as_sampler

_STEP_LIMIT = 2**31 - 1
CHUNK = 32  # batches drawn in one call, which spreads the cost of calling


def batch_at(process: Process | Sampler, key: jax.Array, step: int | jax.Array) -> Selection[None]:
    """The batch of one training step, as a `Selection` whose `indices` have shape (k,).

    It depends on these three arguments alone, so a resumed run sees the same batches.

    Args:
        process: From `dpp.prepare`, `diversified`, `stratified`, `weighted` or `uniform`.
        key: One JAX key for the whole run.
        step: A non-negative integer, which may be traced.

    >>> import jax, jax.numpy as jnp
    >>> from jaxsel import train
    >>> process, key = train.diversified(jnp.eye(6, 4), 3), jax.random.key(0)
    >>> jax.lax.map(lambda step: train.batch_at(process, key, step).indices, jnp.arange(5)).shape
    (5, 3)
    """
    number = as_array(step)
    integer = number.shape == () and jnp.issubdtype(number.dtype, jnp.integer)
    if not integer or not (is_traced(number) or 0 <= int(number) <= _STEP_LIMIT):
        raise SelectionError(f"step must be one integer from 0 to {_STEP_LIMIT}, not {step!r}.")
    return reported(draw(as_sampler(process), as_key(key), number.astype(np.int32)))


@compiled()
def draw(sampler: Sampler, key: jax.Array, step: jax.Array) -> Selection[None]:
    """The batch of one step, from checked arguments. A fault goes into its status, unraised."""
    indices, diagnosis = sampler._draw(jax.random.fold_in(key, step))
    return conclude(indices, sampler.size, None, diagnosis)


def spare_key(key: jax.Array) -> jax.Array:
    """A key derived from the run's key, for other uses than drawing a batch.

    It folds in a number above every step's. `jax.random.split` would give the first steps' keys.
    """
    return jax.random.fold_in(key, np.uint32(_STEP_LIMIT + 1))


def as_steps(steps: Any) -> range:
    """A number of steps, or a range of them, as a range."""
    steps = steps if isinstance(steps, range) else range(as_count(steps, "steps"))
    if steps.step != 1 or steps.start < 0 or max(steps.start, steps.stop) > _STEP_LIMIT:
        raise SelectionError(f"steps must count up by 1 within 0 to {_STEP_LIMIT}, not {steps}.")
    return steps


@dataclass(frozen=True, eq=False)
class _Batches:
    """The batches of a range of steps. Every pass over them gives the same ones."""

    sampler: Sampler
    key: jax.Array
    steps: range

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[np.ndarray]:
        for first in self.steps[::CHUNK]:
            drawn = draw_chunk(self.sampler, self.key, np.int32(first)).check()
            yield from np.array(drawn.indices, np.int64)[: self.steps.stop - first]


@compiled()
def draw_chunk(sampler: Sampler, key: jax.Array, first: np.int32) -> Selection[None]:
    """The batches of the `CHUNK` steps from `first` on, with indices of shape (CHUNK, k)."""
    # A loop and not `vmap`, which would round differently from a single draw, and would make every
    # draw wait for the slowest.
    steps = first + jnp.arange(CHUNK, dtype=jnp.int32)
    return jax.lax.map(lambda step: draw(sampler, key, step), steps)


def batches(process: Process | Sampler, key: jax.Array, steps: int | range) -> _Batches:
    """The indices of `batch_at` for each step, as NumPy arrays, drawn as they are needed.

    The result has a length and can be iterated again, so it serves as the `batch_sampler` of a
    PyTorch `DataLoader`.

    Args:
        process: From `dpp.prepare`, `diversified`, `stratified`, `weighted` or `uniform`.
        key: One JAX key for the whole run.
        steps: How many batches, or a `range` of steps, to resume a run or to give each epoch
            batches of its own.

    >>> import jax
    >>> from jaxsel import train
    >>> process, key = train.uniform(100, 8), jax.random.key(0)
    >>> whole, resumed = train.batches(process, key, 5), train.batches(process, key, range(3, 5))
    >>> [b.tolist() for b in whole][3:] == [b.tolist() for b in resumed]
    True
    """
    sampler, key = as_sampler(process), as_key(key)
    if is_traced(sampler, key):
        raise SelectionError("batches is for Python loops. Under jit or vmap, use train.batch_at.")
    return _Batches(reported(sampler), key, as_steps(steps))
