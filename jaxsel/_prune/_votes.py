"""A classifier in which nearby picks vote, and how far one more row would improve it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ._blocks import RowList

NEIGHBORS = 32
_DECAY = 3  # the vote of the r-th nearest row is r to minus this power
_DOUBT = 15.0**-_DECAY  # a vote for no class, so that a distant pick serves a row only in part


class Voting(NamedTuple):
    """A graph of nearest neighbours, with the class that each row should be given."""

    served: RowList
    neighbors: jax.Array  # (n, NEIGHBORS), the row itself or a copy first; n where there is none
    codes: jax.Array
    targets: jax.Array
    own_rank: jax.Array  # from 1 to 2: where a row's vote for itself ranks

    def gains(self, weights: jax.Array, chosen: jax.Array, bids: jax.Array) -> jax.Array:
        """What each row would add to the weighted number of rows that are classified rightly.

        Rows are picked in batches. So each row served counts on the neighbour with the highest
        positive bid, and is worth to the others only what they would add to that one.
        """
        size = len(chosen)
        ranks = jnp.arange(1, NEIGHBORS + 1, dtype=weights.dtype).at[0].set(self.own_rank)

        def add(gains: jax.Array, rows: jax.Array) -> jax.Array:
            near = self.neighbors[rows]
            votes = ((near < size) & (rows < size)[:, None]) * ranks**-_DECAY
            right = votes * (self.codes[near] == self.targets[rows, None])
            offers = jnp.where(near < size, bids[near], 0)
            leads = (offers > 0) & (offers == offers.max(axis=1, keepdims=True))

            def tally(values: jax.Array) -> jax.Array:
                given = jnp.sum(values * chosen[near], axis=1, keepdims=True)
                return given + ~leads * jnp.sum(values * leads, axis=1, keepdims=True)

            good, cast = tally(right), tally(votes) + _DOUBT
            changes = (good + right) / (cast + votes) - good / cast
            return gains.at[near].add(weights[rows, None] * changes, mode="drop")

        return self.served.fold(add, jnp.zeros_like(weights))
