"""Small array idioms that several methods need."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from .compilation import as_threefry, behind_barrier, running_totals

T = TypeVar("T")

_BLOCK_ENTRIES = 2**22


def safe_divisor(divisor: jax.Array) -> jax.Array:
    """A non-negative divisor, with 1 in place of 0."""
    return jnp.where(divisor > 0, divisor, 1)


def unit_rows(rows: jax.Array) -> jax.Array:
    """Rows scaled to unit length. A row of zeros stays zero."""
    return rows * jax.lax.rsqrt(safe_divisor(jnp.sum(rows**2, axis=1, keepdims=True)))


def rescale(value: jax.Array, unit: jax.Array, power: int) -> jax.Array:
    """value · unit^power, one factor at a time, since the power alone may overflow."""
    for _ in range(abs(power)):
        value = behind_barrier(value * unit if power > 0 else value / unit)
    return value


def tree_where(condition: jax.Array, if_true: T, if_false: T) -> T:
    """`jnp.where` for pytrees."""
    return jax.tree.map(lambda yes, no: jnp.where(condition, yes, no), if_true, if_false)


def draw_index(weights: jax.Array, quantile: jax.Array) -> jax.Array:
    """An index drawn with probability ∝ `weights`, given a uniform number, `quantile`.

    A weight of zero never wins, and rows of zero weight, such as padding, do not even change which
    of the others is drawn.
    """
    totals = jnp.where(weights > 0, running_totals(weights), -1)
    return jnp.argmax(totals >= quantile * totals.max())


def bits_at(key: jax.Array, positions: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two random 32-bit words for each position, which do not depend on how many are drawn.

    Padding, of the rows or of the picks, thus changes no random choice.
    """
    keys = jax.vmap(jax.random.fold_in, (None, 0))(as_threefry(key), positions.ravel())
    words = jax.random.key_data(keys)
    return words[:, 0].reshape(positions.shape), words[:, 1].reshape(positions.shape)


def uniforms_at(key: jax.Array, positions: jax.Array, dtype: Any = jnp.float32) -> jax.Array:
    """A uniform number in [0, 1) for each position, which does not depend on how many are drawn."""
    (first, second), digits = bits_at(key, positions), jnp.finfo(dtype).nmant
    if digits <= 32:
        return (first >> (32 - digits)).astype(dtype) * 2.0**-digits
    return first.astype(dtype) * 2.0**-32 + (second >> (64 - digits)).astype(dtype) * 2.0**-digits


def with_fixed_signs(vectors: jax.Array) -> jax.Array:
    """Eigenvectors, as columns, each signed so that it points the way of one fixed vector.

    LAPACK's signs are arbitrary, and could change with the padding.
    """
    probe = jnp.cos(jnp.arange(len(vectors), dtype=vectors.dtype))
    return jnp.where(probe @ vectors < 0, -vectors, vectors)


def in_blocks(function: Callable[[jax.Array], T], count: int, cost: int) -> T:
    """`function(arange(count))`, computed a block of indices at a time to bound the memory.

    `function` must return arrays with an entry for each index along their first axis. `cost` is how
    many array entries it needs for one index.
    """
    blocks = -(-count // max(_BLOCK_ENTRIES // max(cost, 1), 1))
    if blocks <= 1:
        return function(jnp.arange(count))
    indices = jnp.minimum(jnp.arange(blocks * -(-count // blocks)), count - 1)
    stacked = jax.lax.map(function, indices.reshape(blocks, -1))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], stacked)
