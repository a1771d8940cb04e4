"""Connected components as a forest of rows, by hooking and pointer jumping.

`forest[i]` is row i's parent, which is never a later row, so each tree's root is its first row.
Many pairs are linked at once, as by Shiloach and Vishkin (1982): the later root of each pair is
hooked under the earlier, until both have one root. Of several hooks on one root the least wins, so
the result does not depend on their order.
"""

import jax
import jax.numpy as jnp


def find_roots(forest: jax.Array, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The forest, with these rows moved directly under their roots; and those roots."""

    def deeper(forest: jax.Array) -> jax.Array:
        return jnp.any(forest[forest[rows]] != forest[rows])

    forest = jax.lax.while_loop(deeper, lambda x: x.at[rows].min(x[x[rows]]), forest)
    return forest, forest[rows]


def link(forest: jax.Array, first: jax.Array, second: jax.Array) -> jax.Array:
    """The forest, with each row of `first` in one tree with its partner in `second`."""

    def hook(forest: jax.Array) -> jax.Array:
        forest, roots = find_roots(forest, jnp.stack([first, second]))
        return forest.at[roots.max(axis=0)].min(roots.min(axis=0))

    return jax.lax.while_loop(lambda x: jnp.any(x[first] != x[second]), hook, forest)


def flattened(forest: jax.Array) -> jax.Array:
    """Each row's root."""
    return find_roots(forest, jnp.arange(len(forest), dtype=forest.dtype))[0]
