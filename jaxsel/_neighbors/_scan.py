"""The scan over tiles of pairs: some queries against a list of references, a chunk at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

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
) -> T:
    """Fold `measure(rows)` into a state, for `width` rows at a time of a stretch of `listed`."""
    start, stop = stretch

    def step(chunk: jax.Array, state: T) -> T:
        positions = chunk * width + jnp.arange(width, dtype=jnp.int32)
        rows = listed[jnp.minimum(start + positions, stop - 1)]
        return fold(state, Tile(measure(rows), rows, positions, positions < stop - start))

    return jax.lax.fori_loop(0, jnp.int32(-(-(stop - start) // width)), step, state)


def by_products(references: jax.Array, queries: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Squared distances, whose rounding goes with the second result: ‖x‖² + ‖y‖²."""
    squares = jnp.sum(references**2, axis=1)[:, None] + jnp.sum(queries**2, axis=1)
    return squares + references @ (-2 * queries.T), squares
