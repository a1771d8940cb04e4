"""De-duplication under any kernel, from its columns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import largest, stage
from .._core.operators import Operator, squared_distances
from .._graph import Entries, SparseSimilarities
from .._neighbors import columns_at_once, repeat
from ._match import NONE, Listing

_WIDEST_BLOCK = 256
_ROUNDING = 1e-4  # of a row's similarity to itself, and so to an equal row
_ROUNDINGS = 4  # of any other similarity, in units of ε


class _Progress(NamedTuple):
    original: jax.Array  # NONE until a row is settled
    similarity: jax.Array
    waiting: jax.Array  # how many are not


def with_entries(kernel: Operator) -> Operator:
    """A graph as its stored entries, whose rows can be read as well as its columns."""
    return kernel.entries() if isinstance(kernel, SparseSimilarities) else kernel


def block_width(size: int) -> int:
    """How many columns of a kernel on `size` rows are read at once."""
    return min(columns_at_once(size), _WIDEST_BLOCK)


def similar_to(
    kernel: Operator, block: jax.Array, threshold: jax.Array, groups: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """Which rows reach the threshold with each row of a block, in its group; and the similarities.

    Both have shape (n, block). A pair exactly at the threshold reaches it despite rounding.
    """
    columns, diagonal = kernel.columns(block), kernel.diagonal()
    if isinstance(kernel, Entries):  # which may store a pair either way round
        columns = jnp.maximum(columns, kernel.rows(block))
    equal = squared_distances(diagonal[:, None] + diagonal[block], columns) == 0
    rounding = jnp.where(equal, _ROUNDING, _ROUNDINGS * jnp.finfo(columns.dtype).eps)
    similar = columns >= threshold * (1 - rounding)
    return similar & (groups is None or groups[:, None] == groups[block]), columns


def sweep_kernel(
    kernel: Operator, listing: Listing, fixed: jax.Array, threshold: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each row's original, and its similarity to that."""
    turns, start = _start(listing, threshold)
    arguments = with_entries(kernel), threshold, turns, fixed, listing.groups
    return repeat(_settle, lambda x: x.waiting, start, *arguments, title="Rows settled")[:2]


@stage()
def _start(listing: Listing, threshold: jax.Array) -> tuple[jax.Array, _Progress]:
    size = len(listing.rows)
    turns = jnp.zeros(size, jnp.int32).at[listing.rows].set(jnp.arange(size, dtype=jnp.int32))
    original = jnp.where(turns < listing.length, NONE, size).astype(jnp.int32)
    return turns, _Progress(original, jnp.zeros(size, threshold.dtype), jnp.int32(listing.length))


@stage()
def _settle(
    state: _Progress,
    kernel: Operator,
    threshold: jax.Array,
    turns: jax.Array,
    fixed: jax.Array,
    groups: jax.Array | None,
) -> _Progress:
    """Settle the next few rows among themselves, and drop all that resemble those kept."""
    size, waiting, width = len(turns), state.original == NONE, block_width(len(turns))
    block = largest(jnp.where(waiting, -turns, -size), width)
    similar, columns = similar_to(kernel, block, threshold, groups)
    similar &= (waiting & ~fixed)[:, None]
    among, steps = similar[block], jnp.arange(width)

    def decide(step: jax.Array, kept: jax.Array) -> jax.Array:
        return kept.at[step].min(~jnp.any(among[step] & kept & (steps < step)))

    kept = jax.lax.fori_loop(0, width, decide, waiting[block])
    first = jnp.where(similar & kept, steps, width).min(axis=1)
    first = first.at[block].set(jnp.where(kept, steps, first[block]))
    original = jnp.where(first < width, block[first], state.original)
    similarity = jnp.where(first < width, columns[jnp.arange(size), first], state.similarity)
    return _Progress(original, similarity, jnp.sum(original == NONE, dtype=jnp.int32))
