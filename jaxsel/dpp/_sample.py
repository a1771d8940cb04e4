"""Exact DPP and k-DPP sampling.

Kulesza and Taskar 2012, Algorithms 1 and 8: https://arxiv.org/abs/1207.6083

    L = U diag(λ) Uᵀ   the kernel on n items. A subset S has probability ∝ det L_S.
    e_l(λ_1..λ_m)      the elementary symmetric polynomial: the sum of all products of l of those λ

1. Choose a set J of eigenvectors. A DPP keeps each one independently, with probability λ / (1 + λ).
   A k-DPP chooses k, with probability ∝ Π_{j ∈ J} λ_j.
2. Draw |J| items from the projection DPP of V = U[:, J], whose rows are v_i. Each next item has
   probability ∝ ‖P v_i‖², where P projects away from the rows drawn so far.

We depart from the paper in both steps. The law is the same, but no draw passes over the n rows of
U. It makes only one cheap pass over the eigenvalues.

- For a k-DPP, the paper decides on each eigenvalue in turn in step 1. We make k binary searches in
  a table of log e_l, which cannot overflow.
- In step 2, the paper updates all n rows after each pick. We propose a row with probability
  ∝ ‖v_i‖², and accept it with probability ‖P v_i‖² / ‖v_i‖², which takes about k ln k proposals
  (Barthelmé, Tremblay and Amblard 2023: https://arxiv.org/abs/2210.17358).

`prepare` does the work that draws share. `_spectrum.py` decomposes L, and conditions it on labelled
items. `_polynomials.py` and `_proposals.py` build the tables for steps 1 and 2.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import compiled
from .._core.inputs import as_key
from .._core.numerics import uniforms_at
from .._core.results import Selection, conclude
from .._core.status import Diagnosis, Status, require
from .._core.tracing import is_traced
from ._process import Process, Tables, as_process
from ._proposals import Proposals, gather, search

# The most proposals that are drawn at once. Each pick updates all of them, so past this size it is
# cheaper to draw a new batch when one runs out.
_BATCH = 128
_Eigenpairs = tuple[jax.Array, jax.Array]


def sample(process: Process, key: jax.Array) -> Selection[None]:
    """One exact draw from a prepared DPP.

    The draw first chooses eigenvectors, then chooses items by accept/reject (Barthelmé,
    Tremblay and Amblard 2023), in O(k³ log k + k log k log n + r) for a kernel of rank r. The order
    of the items carries no meaning. A draw of variable size has `max_size` indices: its items come
    first, and the others hold n.

    >>> import jax
    >>> from jaxsel import dpp, kernels
    >>> process = dpp.prepare(kernels.Linear([[1, 0], [0, 0], [1, 1]]), 2)
    >>> sorted(dpp.sample(process, jax.random.key(0)).indices.tolist())
    [0, 2]
    """
    process, key = as_process(process), as_key(key)
    arrays = _arrays_of(process)
    indices, filled, status, diagnosis = _sample(arrays, key, process.k, process.max_size)
    diagnosis = diagnosis.worded_like(process._diagnosis)
    selection = Selection(indices, filled, status, None, False, arrays.size, diagnosis)
    return selection if is_traced(indices, status, key) else selection.check()


class _Arrays(NamedTuple):
    """What a compiled draw reads of a prepared DPP."""

    eigenpairs: _Eigenpairs  # λ and U, padded with zeros if the process was
    tables: Tables
    earlier: Diagnosis  # the checks that were made in preparing it
    size: int  # n, without padding


def _arrays_of(process: Process) -> _Arrays:
    eigenpairs = process._padded or process.spectrum._parts[:2]
    size = len(process.spectrum.eigenvectors)
    return _Arrays(eigenpairs, process._tables, process._diagnosis.unworded(), size)


@compiled("k", "slots")
def _sample(
    arrays: _Arrays, key: jax.Array, k: int | None, slots: int
) -> tuple[jax.Array, jax.Array, jax.Array, Diagnosis]:
    """The indices, `filled` mask, status and checks of one draw. An empty slot holds n."""
    eigenpairs, tables, earlier, size = arrays
    indices, diagnosis = draw(eigenpairs, tables, k, slots, earlier.usable, key)
    drawn = conclude(indices, size, None, earlier | diagnosis)
    return drawn.indices, drawn.filled, drawn.status, drawn._diagnosis


def sample_sorted(
    process: Process, key: jax.Array, draws: int
) -> tuple[jax.Array, jax.Array, Diagnosis]:
    """The sorted indices of independent draws, shape (draws, slots); their statuses and checks."""
    arrays = _arrays_of(process)
    indices, statuses, diagnosis = _sample_sorted(arrays, key, process.k, process.max_size, draws)
    return indices, statuses, diagnosis.worded_like(process._diagnosis)


@compiled("k", "slots", "draws")
def _sample_sorted(
    arrays: _Arrays, key: jax.Array, k: int | None, slots: int, draws: int
) -> tuple[jax.Array, jax.Array, Diagnosis]:
    one = partial(_sample, arrays, k=k, slots=slots)
    indices, _, statuses, diagnosis = jax.vmap(one)(jax.random.split(key, draws))
    return jnp.sort(indices, axis=1), statuses, diagnosis


def draw(
    eigenpairs: _Eigenpairs, tables: Tables, k: Any, slots: int, usable: Any, key: jax.Array
) -> tuple[jax.Array, Diagnosis]:
    """Steps 1 and 2: the indices of one draw, shape (slots,), and the checks on it.

    It has k items, or any number if k is None. They come first, and the other slots hold the number
    of rows. If `usable` is False, because an earlier check failed, every slot is empty.
    """
    values, vectors = jax.lax.stop_gradient(eigenpairs)
    first, second = jax.random.split(key)
    if k is None:
        columns, count = _choose_independently(values, slots, first)
    else:
        columns, count = _choose_k(values, tables.polynomials, k, slots, first), jnp.int32(k)
    diagnosis = require(
        count <= slots,
        Status.TOO_MANY_ITEMS,
        "The draw has {0} items, but max_size is {1}. Prepare with a larger max_size.",
        count,
        slots,
    )
    if slots == 0:
        return jnp.zeros(0, jnp.int32), diagnosis
    count = jnp.where(usable & (count <= slots), count, 0)
    indices, found = _choose_items(vectors, tables.proposals, columns, count, second)
    return indices, diagnosis | require(
        found == count,
        Status.OUT_OF_PRECISION,
        "The sampler found only {0} of {1} items: the eigenvectors are not orthonormal.",
        found,
        count,
    )


def _choose_independently(
    values: jax.Array, slots: int, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Step 1 for a DPP: keep each eigenvector with probability λ / (1 + λ).

    Returns the indices of those kept, padded or cut to `slots`, and how many were kept.
    """
    kept = uniforms_at(key, jnp.arange(len(values)), values.dtype) < values / (1 + values)
    return jnp.flatnonzero(kept, size=slots), kept.sum(dtype=jnp.int32)


def _choose_k(values: jax.Array, table: jax.Array, k: Any, slots: int, key: jax.Array) -> jax.Array:
    """Step 1 for a k-DPP: choose k eigenvectors with probability ∝ Π λ, from the last backwards.

    With l still to choose among the first m, the last of them is among the first j with probability
    e_l(λ_1..λ_j) / e_l(λ_1..λ_m). So it is found by a search in row l of `table`, which holds
    log e_l. Only the first k entries of the result, of shape (slots,), count.
    """
    log_uniforms = jnp.log1p(-uniforms_at(key, jnp.arange(slots), table.dtype))

    def choose(among: jax.Array, level: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        degree, log_uniform = level
        last = search(table, (degree,), gather(table, degree, among) + log_uniform)
        chosen = jnp.minimum(last, among) - 1
        return jnp.where(degree <= k, chosen, among), chosen

    rank = jnp.sum(values > 0, dtype=jnp.int32)
    return jax.lax.scan(choose, rank, (jnp.arange(1, slots + 1), log_uniforms), reverse=True)[1]


class _Progress(NamedTuple):
    indices: jax.Array
    found: jax.Array
    complement: jax.Array  # P, which projects away from the rows picked so far


class _Batches(NamedTuple):
    used: jax.Array  # how many batches of proposals have been drawn
    progress: _Progress


class _WithinBatch(NamedTuple):
    progress: _Progress
    margins: jax.Array  # ‖P v‖² − u ‖v‖² for each proposal v and its uniform number u
    position: jax.Array  # of the first proposal with a positive margin, or the size of the batch


def _choose_items(
    vectors: jax.Array, proposals: Proposals, columns: jax.Array, count: jax.Array, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Step 2: draw from the projection DPP of the first `count` of the eigenvectors `columns`.

    To propose row v with probability ∝ ‖v‖², choose one of those eigenvectors uniformly, and draw a
    row by its squared entries. Accept it with probability ‖P v‖² / ‖v‖², where P projects away from
    the rows picked so far. Returns the indices, and how many were found.
    """
    size, slots, dtype = len(vectors), len(columns), vectors.dtype
    # A draw needs over k (ln k + c) proposals with probability below e^−c. A batch is sized for
    # c = 3, and the draw gives up at c = 50.
    batch = min(math.ceil(slots * (math.log(slots) + 3)), _BATCH)
    max_batches = math.ceil(slots * (math.log(slots) + 50) / batch)

    def run_batch(state: _Batches) -> _Batches:
        number, progress = state
        # Each proposal takes four uniform numbers: one for its eigenvector, two for its row, and
        # one for the test of acceptance.
        positions = 4 * (number * batch + jnp.arange(batch)) + jnp.arange(4)[:, None]
        uniforms = uniforms_at(key, positions, dtype)
        sources = columns[jnp.minimum(uniforms[0] * count, count - 1).astype(jnp.int32)]
        items = jnp.minimum(proposals.draw(sources, uniforms[1:3]), size - 1)
        rows = jnp.where(jnp.arange(slots) < count, gather(vectors, items[:, None], columns), 0)
        # The floor keeps rounding from admitting a picked row again, or a copy of one.
        bars = jnp.maximum(uniforms[3], 16 * jnp.finfo(dtype).eps) * jnp.sum(rows**2, axis=1)
        margins = jnp.sum((rows @ progress.complement) ** 2, axis=1) - bars
        return _Batches(number + 1, _accept(progress, items, rows, margins, count))

    start = _Progress(jnp.full(slots, size, jnp.int32), jnp.int32(0), jnp.eye(slots, dtype=dtype))
    end = jax.lax.while_loop(
        lambda state: (state.used < max_batches) & (state.progress.found < count),
        run_batch,
        _Batches(jnp.int32(0), start),
    ).progress
    return end.indices, end.found


def _accept(
    progress: _Progress, items: jax.Array, rows: jax.Array, margins: jax.Array, count: jax.Array
) -> _Progress:
    """Go through a batch of proposals in order, accepting those with a positive margin.

    Margins only fall, so a rejected proposal stays rejected and the loop can jump past it.
    """

    def first_accepted(margins: jax.Array) -> jax.Array:
        return jax.lax.argmax(jnp.append(margins > 0, True), 0, jnp.int32)

    def pick(state: _WithinBatch) -> _WithinBatch:
        (indices, found, complement), margins, at = state
        # Projected twice, as one pass leaves a short residual far from orthogonal.
        residual = complement @ (complement @ gather(rows, at))
        overlaps = rows @ residual
        square = gather(overlaps, at)  # ‖P v‖²
        # Other proposals of the same item are struck out, lest rounding accept it again.
        margins = jnp.where(items == gather(items, at), 0, margins - overlaps**2 / square)
        complement -= jnp.outer(residual, residual) / square
        picked = _Progress(indices.at[found].set(gather(items, at)), found + 1, complement)
        return _WithinBatch(picked, margins, first_accepted(margins))

    return jax.lax.while_loop(
        lambda state: (state.progress.found < count) & (state.position < len(items)),
        pick,
        _WithinBatch(progress, margins, first_accepted(margins)),
    ).progress
