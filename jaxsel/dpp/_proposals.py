"""Drawing a row i with probability U[i, j]², for any column j, without a pass over the rows.

U holds orthonormal eigenvectors as columns, shape (n, r), so each column's squares sum to 1. A draw
is a binary search for a uniform number in their running sums. One running sum in float32 cannot
tell single rows apart once n nears a million, so there are two levels. The rows are cut into blocks
of about √n, and a draw finds first a block, and then a row within it.
"""

import math

import jax
import jax.numpy as jnp

from .._core.compilation import shard_size
from .._core.numerics import safe_divisor
from ..extend import record


@record
class Proposals:
    """The running sums of each column's squares, in two levels.

    Attributes:
        blocks: The share of each column's total up to the end of each block, shape (r, blocks).
        items: The share of a block's total up to each of its rows, shape (r, blocks × rows in a
            block). The blocks lie along one axis, so that it can be sharded like the rows.
        starts: Each block's first row, shape (blocks,).
    """

    blocks: jax.Array
    items: jax.Array
    starts: jax.Array

    def draw(self, columns: jax.Array, uniforms: jax.Array) -> jax.Array:
        """One row for each of the m `columns`, from `uniforms` of shape (2, m).

        The first number finds the block. The row is found from where that number falls within the
        block, with the second number as its further digits. So the row does not depend on where
        blocks end.
        """
        block = search(self.blocks, (columns,), uniforms[0])
        items = self.items.reshape(*self.blocks.shape, -1)
        low = jnp.where(block > 0, gather(self.blocks, columns, block - 1), 0)
        step = jnp.finfo(low.dtype).eps
        place = (uniforms[0] - low + step * uniforms[1]) / (
            gather(self.blocks, columns, block) - low
        )
        within = search(items, (columns, block), jnp.minimum(place, 1 - step / 2))
        return gather(self.starts, block) + within


def tabulate(eigenvectors: jax.Array) -> Proposals:
    """The `Proposals` of the eigenvectors U, shape (n, r)."""
    size, rank = eigenvectors.shape
    width = math.isqrt(size - 1) + 1
    # No block straddles two devices, so that rows sharded over them stay where they are.
    shard = shard_size(size)
    width = min(width, shard)
    padding = (0, 0), (0, -shard % width), (0, 0)
    squares = jnp.pad(eigenvectors.reshape(-1, shard, rank) ** 2, padding)
    starts = jnp.arange(0, size, shard)[:, None] + jnp.arange(0, shard, width)
    items = _running_sums(squares.reshape(-1, width, rank).swapaxes(0, 1))
    blocks = _running_sums(items[-1])
    shares = (items / safe_divisor(items[-1])).T.reshape(rank, -1)
    # Uniform numbers are multiples of this step. Each block's end is rounded up to one, so that
    # every step, with the further digits that `draw` adds, lies within a single block.
    step = jnp.finfo(blocks.dtype).eps
    return Proposals(
        jnp.ceil(blocks / safe_divisor(blocks[-1]) / step).T * step,
        shares,
        starts.ravel().astype(jnp.int32),
    )


def _running_sums(weights: jax.Array) -> jax.Array:
    """Running sums along the first axis, added one after another.

    Unlike those of `cumsum`, they never fall, and a zero weight adds exactly nothing.
    """

    def add(total: jax.Array, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
        return total + weight, total + weight

    return jax.lax.scan(add, jnp.zeros_like(weights[0]), weights)[1]


def search(shares: jax.Array, rows: tuple[jax.Array, ...], targets: jax.Array) -> jax.Array:
    """For each target, the first position in a row of `shares` whose entry exceeds it.

    `shares` rises along its last axis, and `rows` holds an index array for each other axis. If no
    entry exceeds the target, the result is the last position. This is a binary search in place,
    where `searchsorted` would first gather whole rows.
    """
    last = shares.shape[-1] - 1
    depth = last.bit_length()

    def halve(level: jax.Array, position: jax.Array) -> jax.Array:
        further = jnp.minimum(position + (jnp.int32(1) << (depth - 1 - level)), last)
        below = gather(shares, *rows, further - 1)
        return jnp.where(below <= targets, further, position)

    start = jnp.zeros(targets.shape, jnp.int32)
    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(depth), halve, start)


def gather(array: jax.Array, *indices: jax.Array) -> jax.Array:
    """`array[indices]`, without the handling of negative indices that slows a tight loop."""
    return array.at[indices].get(mode="clip", wrap_negative_indices=False)
