"""The loop over tiles of pairs: some queries against a list of references, a chunk at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from ._indexing import hashed

T = TypeVar("T")


class Tile(NamedTuple):
    """One chunk of the references, measured against all the queries."""

    values: jax.Array  # shape (references, queries), the layout that a CPU reduces fastest
    rows: jax.Array  # the references' row numbers
    positions: jax.Array  # their positions in the stretch of the list that is scanned
    real: jax.Array  # False for positions past the stretch's end, which repeat its last row


def scan(
    measure: Callable[[jax.Array], jax.Array],
    fold: Callable[[T, Tile], T],
    state: T,
    listed: jax.Array,
    stretch: tuple[Any, Any],
    width: int,
    shuffled: bool = False,
) -> T:
    """`state = fold(state, tile)`, for each chunk of `width` rows of `listed[start:stop]`.

    `stretch` is (start, stop), and may be traced. `measure(rows)` gives a tile's values. If
    `shuffled`, each chunk comes in an order of its own, and `width` must be a power of two.
    """
    start, stop = stretch

    def step(chunk: jax.Array, state: T) -> T:
        places, mix = jnp.arange(width, dtype=jnp.uint32), hashed(chunk)
        places = (places * (mix | 1) + (mix >> 16)) % width if shuffled else places
        positions = chunk * width + places.astype(jnp.int32)
        rows = listed[jnp.minimum(start + positions, stop - 1)]
        return fold(state, Tile(measure(rows), rows, positions, positions < stop - start))

    return jax.lax.fori_loop(0, jnp.int32(-(-(stop - start) // width)), step, state)


def by_products(references: jax.Array, queries: jax.Array) -> jax.Array:
    """Squared distances ‖x‖² + ‖y‖² − 2 x · y, shape (references, queries).

    Their rounding error is in proportion to ‖x‖² + ‖y‖², and they may be slightly negative. The
    squared lengths are two more columns of one product, since XLA's fusion of a product with sums
    is half as quick.
    """
    left, right = (jnp.sum(x**2, axis=1, keepdims=True) for x in (references, queries))
    references = jnp.hstack([references, left, jnp.ones_like(left)])
    return references @ jnp.hstack([-2 * queries, jnp.ones_like(right), right]).T
