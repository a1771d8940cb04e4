"""Exact de-duplication under any kernel, which is read a block of columns at a time.

A row is dropped if its similarity to an earlier kept row reaches the threshold. Until every row is
settled, as kept or dropped:

1. Take the next unsettled rows in order as a block, and read their columns of the kernel.
2. Go through the block in order, and keep each row that resembles no row kept before it.
3. Drop every unsettled row, in the block or not, that resembles a row just kept.

So a row that is dropped before its block comes never has its column read.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import largest, stage
from .._core.operators import Operator, squared_distances
from .._graph import Entries, SparseSimilarities
from .._neighbors import columns_at_once, repeat
from ._match import NONE, Listing

_WIDEST_BLOCK = 256
# How far below the threshold, as a share of it, a similarity may fall by rounding and still count:
_ROUNDING = 1e-4  # for two rows that the kernel cannot tell apart
_ROUNDINGS = 4  # for any other pair, in units of ε


class _Progress(NamedTuple):
    original: jax.Array  # (n,): the kept row that stands for each row; NONE until it is settled
    similarity: jax.Array  # (n,): each row's similarity to that
    waiting: jax.Array  # how many rows are not yet settled


def with_entries(kernel: Operator) -> Operator:
    """A graph as its stored entries, whose rows can be read too; any other kernel as it is."""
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
    """The kept row that stands for each row, and their similarity, both of shape (n,).

    Rows are taken in the listing's order, and those of the mask `fixed` are always kept. A kept row
    stands for itself, and a row that is not listed gets n.
    """
    turns, start = _start(listing, threshold)
    arguments = with_entries(kernel), threshold, turns, fixed, listing.groups
    settled = repeat(_settle, lambda x: x.waiting, start, *arguments, title="Rows settled")
    return settled.original, settled.similarity


@stage()
def _start(listing: Listing, threshold: jax.Array) -> tuple[jax.Array, _Progress]:
    """Each row's position in the listing, and a state in which every listed row is unsettled."""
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
    """Steps 1 to 3 for one block. `turns` has each row's position in the order."""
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
