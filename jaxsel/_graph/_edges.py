"""Sparse similarities: as edges from clients to candidates, and as an operator."""

from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp

from .._core.compilation import stage
from .._core.operators import Operator
from .._core.records import record
from .._core.status import SelectionError


class Edges(NamedTuple):
    """What candidates are worth to clients. A client gets the worth of its best pick.

    Attributes:
        candidates: Shape (lines, width). No candidate comes twice for one client.
        values: The same shape: non-negative, and times the client's weight. 0 is no edge.
        clients: Each line's client, a number below `lines`, if some clients have several lines.
    """

    candidates: jax.Array
    values: jax.Array
    clients: Any = None

    def best(self, entries: jax.Array) -> jax.Array:
        """For each line, the largest of its client's entries."""
        peaks = entries.max(axis=1)
        if self.clients is None:
            return peaks
        return jax.ops.segment_max(peaks, self.clients, len(peaks))[self.clients]

    def read(self, per_candidate: jax.Array, wanted: Any = True) -> jax.Array:
        """Each `wanted` edge's entry of an array, and any entry for the others."""
        # Allowing for negative indices would double the time.
        return per_candidate.at[self._places(wanted)].get(mode="clip", wrap_negative_indices=False)

    def _places(self, wanted: Any) -> jax.Array:
        """Edges that do not matter go to the first few candidates, which stay in the cache."""
        return jnp.where(
            wanted, self.candidates, jnp.arange(self.candidates.shape[1], dtype=jnp.int32)
        )

    def served_by(self, chosen: jax.Array, wanted: Any = True) -> jax.Array:
        """For each line, what its client gets from a mask of candidates, by the `wanted` edges."""
        return self.best(jnp.where(wanted & self.read(chosen, wanted), self.values, 0))

    def weighted(self, weights: Any) -> "Edges":
        """With each client's values times its weight."""
        return self if weights is None else _weighted(self, weights)

    def totals(self, entries: jax.Array, size: int) -> jax.Array:
        """For each candidate, the sum of its edges' entries."""
        zeros = jnp.zeros(size, entries.dtype)
        return zeros.at[self._places(entries != 0)].add(
            entries, mode="drop", wrap_negative_indices=False
        )


@stage()
def _weighted(edges: Edges, weights: jax.Array) -> Edges:
    per_line = weights if edges.clients is None else weights[edges.clients]
    return edges._replace(values=per_line[:, None] * edges.values)


@record
class SparseSimilarities(Operator):
    """What a method gets for a `Graph`. It refuses to be read as a symmetric, definite matrix."""

    edges: Edges
    valid: jax.Array

    @property
    def size(self) -> int:
        return len(self.valid)

    def diagonal(self) -> jax.Array:
        _refuse()

    def columns(self, indices: jax.Array) -> jax.Array:
        _refuse()

    def take(self, rows: jax.Array) -> Operator:
        _refuse()

    def entries(self) -> "Entries":
        """The same matrix, for a reader that assumes nothing of it."""
        return Entries(self.edges, self.valid)


@record
class Entries(SparseSimilarities):
    """Entry (i, j) is what j is worth to i."""

    def diagonal(self) -> jax.Array:
        candidates, values, clients = self.edges
        own = jnp.where(candidates == clients[:, None], values, 0).sum(axis=1)
        return jnp.zeros(self.size, own.dtype).at[clients].add(own)

    def columns(self, indices: jax.Array) -> jax.Array:
        count, (_, values, clients) = len(indices), self.edges
        places = jnp.full(self.size + 1, count).at[indices].set(jnp.arange(count))
        dense = jnp.zeros((self.size, count), values.dtype)
        dense = dense.at[clients[:, None], self.edges.read(places)].add(values, mode="drop")
        # An index that repeats has one place, so read the places back.
        return dense[:, places[indices]]

    def rows(self, indices: jax.Array) -> jax.Array:
        """The given rows, as columns."""
        count, (candidates, values, clients) = len(indices), self.edges
        places = jnp.full(self.size, count).at[indices].set(jnp.arange(count))
        dense = jnp.zeros((self.size, count), values.dtype)
        return dense.at[candidates, places[clients, None]].add(values, mode="drop")

    def matmul(self, vectors: jax.Array) -> jax.Array:
        _, values, clients = self.edges

        def product(vector: jax.Array) -> jax.Array:
            terms = jnp.sum(values * self.edges.read(vector), axis=1)
            return jnp.zeros(self.size, terms.dtype).at[clients].add(terms)

        return jax.lax.map(product, vectors.T).T


def _refuse() -> NoReturn:
    raise SelectionError(
        "This method needs a symmetric, positive semi-definite kernel, which a kernels.Graph need "
        "not be. A Graph suits select, facility_location, survey and deduplicate. For the others, "
        "pass the features, or a definite matrix in kernels.Gram."
    )
