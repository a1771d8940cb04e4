"""The training loop that DM-SGD and DM-SVI share: draw each step's batch, and update a state.

Under `jit` it is one `lax.scan`. Otherwise Python loops over compiled *blocks* of up to `CHUNK`
steps, so that a run can show its progress, be interrupted, and have any length without a new
compilation.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import compiled
from .._core.progress import progress_bar
from .._core.status import Diagnosis, Status, require
from .._core.tracing import is_under_jit
from ._batches import CHUNK, draw, draw_chunk
from ._sampler import Sampler

State = TypeVar("State")
Update = Callable[[State, jax.Array, jax.Array], tuple[State, Any]]


def run(
    update: Update[State],
    state: State,
    sampler: Sampler,
    key: jax.Array,
    steps: range,
    title: str,
    progress: Any,
) -> tuple[State, Any, Diagnosis]:
    """Run `state, output = update(state, indices, step)` on the batch of each of the `steps`.

    `update` is a pytree that can be called, so that its arrays are arguments of the compiled
    program, and not constants in it. `title` and `progress` are for the progress bar. Returns the
    last state, the outputs stacked along a first axis, and a check that every batch was drawn.
    """
    state = _with_settled_types(update, state, sampler.k)
    # Under `jit` a Python loop would be unrolled into one huge program. Under `vmap` or `grad`
    # alone it is not, so those take the loop below.
    if is_under_jit() or not steps:

        def draw_and_step(state: State, step: jax.Array) -> tuple[State, Any]:
            batch = draw(sampler, key, step)
            state, output = _step(update, state, batch.indices, step)
            return state, (output, batch.filled)

        numbers = jnp.arange(steps.start, steps.stop, dtype=jnp.int32)
        state, (outputs, filled) = jax.lax.scan(draw_and_step, state, numbers)
        return state, outputs, _check_batches(filled, steps.start)

    blocks, fills, previous = [], [], None
    with progress_bar(progress, title, len(steps)) as advance:
        for first in steps[::CHUNK]:
            # Draw a chunk of batches before any of their steps. The draws then find the sampler's
            # tables in the CPU's cache, which a large training step would flush.
            drawn, count = draw_chunk(sampler, key, np.int32(first)), min(CHUNK, steps.stop - first)
            fills.append(drawn.filled)
            done = 0
            while done < count:
                place = np.array([first, done, count], np.int32)
                state, outputs, rows = _block(update, state, drawn.indices, place)
                blocks.append(outputs)
                jax.block_until_ready(previous)  # one block stays queued, and no more
                previous, done = rows, done + len(rows)
                advance(min(len(rows), count))
    return state, _join(blocks, len(steps)), _check_batches(_join(fills, len(steps)), steps.start)


@compiled(ours=False)  # the precision of a model's products is its user's choice
def _step(update: Update[State], state: State, batch: Any, step: Any) -> tuple[State, Any]:
    return update(state, batch, step)


def _with_settled_types(update: Update[State], state: State, k: int) -> State:
    """The state in the types that steps turn it to, since a compiled loop cannot change them.

    An optimiser may start from the parameters' bfloat16, and go on in float32.
    """
    for _ in jax.tree.leaves(state):  # a wider type may reach only one more leaf in each step
        after = jax.eval_shape(_step, update, state, np.zeros(k, np.int32), np.int32(0))[0]
        if all(jax.tree.leaves(jax.tree.map(lambda x, y: x.dtype == y.dtype, state, after))):
            break
        state = jax.tree.map(lambda x, y: x.astype(y.dtype), state, after)
    return state


@compiled(ours=False)
def _block(
    update: Update[State], state: State, batches: jax.Array, place: Any
) -> tuple[State, Any, jax.Array]:
    """Run the steps for some rows of `batches`, a chunk of shape (CHUNK, k).

    `place` holds the number of the chunk's first step, the rows that are `done`, and the `count` of
    rows to do. Rows past that count change nothing. Returns the state, the steps' outputs, and the
    numbers of the rows taken: all of the chunk, or a single one for a convolutional model on CPU.
    """
    first, done, count = place

    def take(state: State, row: jax.Array) -> tuple[State, Any]:
        return _step(update, state, batches[row], first + row)

    # On CPU, XLA prepares convolutions only outside loops. Inside, they are several times slower.
    convolves = "conv_general_dilated" in str(jax.make_jaxpr(take)(state, done))
    if convolves and jax.default_backend() == "cpu":
        state, output = take(state, done)
        return state, jax.tree.map(lambda leaf: leaf[None], output), done[None]

    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(take, state, done)[1])

    def advance(state: State, row: jax.Array) -> tuple[State, Any]:
        return jax.lax.cond(row < count, take, lambda state, _: (state, nothing), state, row)

    rows = done + jnp.arange(CHUNK, dtype=jnp.int32)
    return *jax.lax.scan(advance, state, rows), rows


def _join(blocks: list[Any], length: int) -> Any:
    """The blocks' pytrees joined along their first axis, and cut to `length`."""
    return jax.tree.map(lambda *parts: jnp.concatenate(parts)[:length], *blocks)


@compiled()
def _check_batches(filled: jax.Array, first: int) -> Diagnosis:
    """A check that every batch is full. `filled` has a row for each step from `first` on."""
    return require(
        filled.all(),
        Status.OUT_OF_PRECISION,
        "The batch of step {0} could not be drawn. train.batch_at says why.",
        first + first_or_last(~filled.all(axis=1)),
    )


def first_or_last(flags: jax.Array) -> jax.Array:
    """The position of the first True, or else the last position."""
    return jnp.append(flags[:-1], True).argmax()


@compiled()
def check_input(sampler: Sampler, weights: jax.Array | None) -> Diagnosis:
    """The sampler's own checks, and one that its rows' `weights` are finite and non-negative."""
    if weights is None:
        return sampler._diagnosis
    faulty = sampler._candidates & ~(jnp.isfinite(weights) & (weights >= 0))
    return sampler._diagnosis | require(
        ~faulty.any(),
        Status.INVALID_ARGUMENT,
        "weights must be finite and non-negative, but that of row {0} is not.",
        faulty.argmax(),
    )
