"""Sparse similarities: as edges from clients to candidates, and as an operator."""

from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp

from .._core.compilation import stage
from .._core.operators import Operator
from .._core.records import record
from .._core.status import SelectionError


class Edges(NamedTuple):
    """A sparse graph of what each candidate, a row that could be picked, is worth to each client.

    A client is a row to be served. A *line* is one row of these arrays: some edges of one client. A
    client with more edges than the width has several lines.

    Attributes:
        candidates: Shape (lines, width). Each edge's candidate. None comes twice for one client.
        values: The same shape. Each edge's worth, times its client's weight. It is not negative,
            and 0 means that there is no edge.
        clients: Shape (lines,). Each line's client, a number below `lines`; or None if line i is
            the only line of client i.
    """

    candidates: jax.Array
    values: jax.Array
    clients: Any = None

    def best(self, entries: jax.Array) -> jax.Array:
        """For each line, the largest of the per-edge `entries` over all the lines of its client."""
        peaks = entries.max(axis=1)
        if self.clients is None:
            return peaks
        return jax.ops.segment_max(peaks, self.clients, len(peaks))[self.clients]

    def read(self, per_candidate: jax.Array, wanted: Any = True) -> jax.Array:
        """`per_candidate[candidates]`, shape (lines, width). It is arbitrary where not `wanted`."""
        # Allowing for negative indices would double the time.
        return per_candidate.at[self._places(wanted)].get(mode="clip", wrap_negative_indices=False)

    def _places(self, wanted: Any) -> jax.Array:
        """The candidates, with unwanted edges sent to the first few, which stay in the cache."""
        return jnp.where(
            wanted, self.candidates, jnp.arange(self.candidates.shape[1], dtype=jnp.int32)
        )

    def served_by(self, chosen: jax.Array, wanted: Any = True) -> jax.Array:
        """For each line, its client's best worth among the `wanted` edges to the mask `chosen`."""
        return self.best(jnp.where(wanted & self.read(chosen, wanted), self.values, 0))

    def weighted(self, weights: Any) -> "Edges":
        """These edges, with each client's values times its weight. None leaves them as they are."""
        return self if weights is None else _weighted(self, weights)

    def totals(self, entries: jax.Array, size: int) -> jax.Array:
        """For each of `size` candidates, the sum of the per-edge `entries` over its edges."""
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
    """A graph as an n × n matrix, perhaps asymmetric: entry (i, j) is what j is worth to i."""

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
        """The given rows of the matrix, transposed: shape (n, len(indices))."""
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
