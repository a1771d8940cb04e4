"""Passes over a list of rows, a block at a time, so that nothing wide is held for every row."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from .._neighbors import members_of

T = TypeVar("T")

BLOCK = 1024  # rows
SHORT_BLOCK = 256  # for a list that is often short, since a block costs the same however full it is


class RowList(NamedTuple):
    """The rows `order[start:stop]`. `order` has shape (n,), so the list's length may be traced."""

    order: jax.Array
    stop: Any
    start: Any = 0

    @classmethod
    def of(cls, mask: jax.Array) -> "RowList":
        """The rows of a mask, in their own order."""
        return cls(members_of(mask), mask.sum(dtype=jnp.int32))

    def within(self, mask: jax.Array) -> "RowList":
        """The rows of a mask, in the order of this list, which must hold them all."""
        return RowList(self.order[members_of(mask[self.order])], mask.sum(dtype=jnp.int32))

    def first(self, count: Any) -> "RowList":
        """The list cut to at most `count` rows."""
        return self._replace(stop=jnp.minimum(self.stop, self.start + count))

    def block(self, number: Any, length: int) -> jax.Array:
        """The rows of one block, shape (length,). Past the end of the list they are n."""
        places = self.start + number * length + jnp.arange(length)
        return jnp.where(places < self.stop, self.order[places], len(self.order))

    def fold(self, step: Callable[[T, jax.Array], T], state: T, length: int = BLOCK) -> T:
        """Apply `step(state, rows)` to each block. The time follows the list's length."""
        length = min(length, len(self.order))
        blocks = -((self.start - self.stop) // length)
        return jax.lax.fori_loop(0, blocks, lambda i, x: step(x, self.block(i, length)), state)

    def total(self, terms: Callable[[jax.Array, jax.Array], T], start: T, length: int = BLOCK) -> T:
        """`start` plus the sum of `terms(rows, real)` over the blocks.

        `real` has shape (length, 1), and is False past the end of the list.
        """

        def add(sums: T, rows: jax.Array) -> T:
            return jax.tree.map(jnp.add, sums, terms(rows, (rows < len(self.order))[:, None]))

        return self.fold(add, start, length)

    def fill(self, values: Callable[[jax.Array], T], arrays: T) -> T:
        """Arrays with an entry for each row, with `values(rows)` written at the listed ones."""

        def write(arrays: T, rows: jax.Array) -> T:
            return jax.tree.map(
                lambda x, new: x.at[rows].set(new, mode="drop"), arrays, values(rows)
            )

        return self.fold(write, arrays)
