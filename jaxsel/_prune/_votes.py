"""A classifier in which nearby picks vote, and how far one more row would improve it.

A pick that is a row's r-th nearest neighbour votes for its own label with the weight r⁻³. The row
is classified rightly to the extent of the share of the votes that go to its class.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ._blocks import RowList

_DECAY = 3
_OWN_RANK = 1.5  # where a row's vote for itself ranks. At 1, a pick would mostly serve itself.
_DOUBT = 15.0**-_DECAY  # a vote for no class, so that a distant pick serves a row only in part


class Voting(NamedTuple):
    """A graph of nearest neighbours, with the class that each row should be given."""

    served: RowList  # the rows to be classified
    neighbors: jax.Array  # nearest first, starting with the row itself; n where there is none
    codes: jax.Array  # the label that each row votes for
    targets: jax.Array  # the class that it should be given

    def gains(self, weights: jax.Array, chosen: jax.Array, bids: jax.Array) -> jax.Array:
        """What each row would add to the weighted number of rows that are classified rightly.

        Rows are picked in batches. So each row served counts on the neighbour with the highest
        positive *bid*, which is the one likeliest to be in the batch. The others gain from that row
        only what they would add to that neighbour's vote.
        """
        size = len(chosen)
        ranks = jnp.arange(1, self.neighbors.shape[1] + 1, dtype=weights.dtype).at[0].set(_OWN_RANK)

        def add(gains: jax.Array, rows: jax.Array) -> jax.Array:
            near = self.neighbors[rows]
            votes = ((near < size) & (rows < size)[:, None]) * ranks**-_DECAY
            right = votes * (self.codes[near] == self.targets[rows, None])
            offers = jnp.where(near < size, bids[near], 0)
            is_best = (offers > 0) & (offers == offers.max(axis=1, keepdims=True))

            def tally(values: jax.Array) -> jax.Array:
                given = jnp.sum(values * chosen[near], axis=1, keepdims=True)
                return given + ~is_best * jnp.sum(values * is_best, axis=1, keepdims=True)

            good, cast = tally(right), tally(votes) + _DOUBT
            changes = (good + right) / (cast + votes) - good / cast
            return gains.at[near].add(weights[rows, None] * changes, mode="drop")

        return self.served.fold(add, jnp.zeros_like(weights))
