"""The scan over tiles of pairs: some queries against a list of references, a chunk at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from ._indexing import hashed

T = TypeVar("T")


class Tile(NamedTuple):
    """A chunk of the list."""

    values: jax.Array  # (references, queries), the way round in which a CPU reduces soonest
    rows: jax.Array  # the references' numbers
    positions: jax.Array  # theirs in the stretch that is scanned
    real: jax.Array  # False past its end


def scan(
    measure: Callable[[jax.Array], jax.Array],
    fold: Callable[[T, Tile], T],
    state: T,
    listed: jax.Array,
    stretch: tuple[Any, Any],
    width: int,
    shuffled: bool = False,
) -> T:
    """Fold `measure(rows)` into a state, for `width` rows at a time of a stretch of `listed`.

    If `shuffled`, each chunk comes in an order of its own, and `width` must be a power of two.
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
    """Squared distances, whose rounding goes with ‖x‖² + ‖y‖².

    The lengths are two more columns of one product. XLA's fusion of a product with sums is half
    as quick.
    """
    left, right = (jnp.sum(x**2, axis=1, keepdims=True) for x in (references, queries))
    references = jnp.hstack([references, left, jnp.ones_like(left)])
    return references @ jnp.hstack([-2 * queries, jnp.ones_like(right), right]).T
