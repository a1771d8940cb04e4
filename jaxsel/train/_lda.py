"""The local step of variational inference for latent Dirichlet allocation (LDA).

The source is Hoffman, Blei and Bach 2010. Here d is a document, w a word and k a topic.

- n_dw is the count of the word in the document.
- β_k is the topic's distribution over words. Its posterior is Dirichlet(λ_k), and λ is `topics`.
- θ_d is the document's distribution over topics. Its prior is Dirichlet(α), its posterior is
  Dirichlet(γ_d), and γ is `mixtures`.
- φ_dwk is the probability that the word, in that document, comes from topic k.

With λ fixed, start from γ = 1 and repeat until γ_d settles:

1. φ_dwk ∝ exp(E[log θ_dk]) · exp(E[log β_kw]), normalised over k. We call the first factor
   `leanings` and the second `affinities`. With ψ the digamma function,
   E[log β_kw] = ψ(λ_kw) − ψ(Σ_w λ_kw), and likewise for θ and γ.
2. γ_dk = α + Σ_w n_dw φ_dwk.

φ is never stored whole. It is computed for one `Tile` of the nonzero counts at a time.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import scipy.sparse
from jax.experimental.sparse import BCOO
from jax.scipy.special import digamma

from .._core.compilation import placed_like
from .._core.inputs import as_matrix, is_sparse
from .._core.numerics import safe_divisor
from .._core.records import record, static
from .._core.status import Diagnosis, Status, require
from .._core.tracing import is_traced
from ._rows import SparseRows, Tile, by_rows


class _State(NamedTuple):
    steps: jax.Array  # the number of updates so far
    mixtures: jax.Array  # γ, shape (documents, topics)
    moving: jax.Array  # the mask of the documents that have not settled


def as_counts(counts: Any) -> SparseRows:
    """A table of documents by words, dense or sparse, as sparse rows."""
    if not is_sparse(counts):
        table = as_matrix(counts, "counts")
        if is_traced(table):
            return by_rows(BCOO.fromdense(table, nse=table.size))
        return placed_like(by_rows(scipy.sparse.coo_array(table)), table)
    return by_rows(counts)


def check_counts(counts: SparseRows, valid: jax.Array | bool) -> Diagnosis:
    """A check that no `valid` document has a count that is negative, NaN or infinite."""

    def rows_with(faulty: jax.Array) -> jax.Array:
        return valid & (jnp.diff(jnp.pad(faulty.cumsum(), (1, 0))[counts.starts]) > 0)

    missing, negative = rows_with(~jnp.isfinite(counts.values)), rows_with(counts.values < 0)
    return require(
        ~missing.any(),
        Status.NOT_FINITE,
        "Row {0} of counts holds NaN or infinity. A word that is absent has the count 0.",
        missing.argmax(),
    ) | require(
        ~negative.any(),
        Status.INVALID_ARGUMENT,
        "Row {0} of counts holds a negative number. LDA needs word counts, not centred features.",
        negative.argmax(),
    )


def word_affinities(topics: jax.Array) -> jax.Array:
    """exp(E[log β_kw]) from λ, shape (words, topics), scaled so each word's largest entry is 1."""
    return _relative((digamma(topics) - digamma(topics.sum(axis=1, keepdims=True))).T)


def _relative(logs: jax.Array) -> jax.Array:
    """exp(logs), with each row divided by its largest entry.

    φ is normalised over the topics, so it does not depend on a row's scale. With this scale, the
    row of a rare word does not underflow to zeros.
    """
    return jnp.exp(logs - logs.max(axis=1, keepdims=True))


def _assign(tile: Tile, affinities: jax.Array, leanings: jax.Array) -> jax.Array:
    """n_dw φ_dwk for each count in a tile, shape (pieces, width, topics).

    `affinities` has shape (words, topics), and `leanings` has shape (documents, topics).
    """
    joint = affinities[tile.columns] * leanings[tile.owners, None]
    return joint * (tile.values.astype(joint.dtype) / safe_divisor(joint.sum(axis=2)))[..., None]


@record
class Inference:
    """The settings with which each document's topic mixture γ_d is inferred.

    Attributes:
        prior: α.
        tol: A document has settled once the mean absolute change in γ_d is below this.
        max_steps: The most updates of γ.
    """

    prior: jax.Array
    tol: jax.Array
    max_steps: int = static()

    def infer(self, counts: SparseRows, documents: jax.Array, affinities: jax.Array) -> jax.Array:
        """γ for the rows `documents` of `counts`, shape (documents, topics).

        It iterates γ_dk = α + Σ_w n_dw φ_dwk. A document that has settled is no longer updated.
        """

        def update(state: _State) -> _State:
            steps, mixtures, moving = state
            leanings = _relative(digamma(mixtures))

            def add(total: jax.Array, tile: Tile) -> jax.Array:
                return total.at[tile.owners].add(_assign(tile, affinities, leanings).sum(axis=1))

            updated = counts.fold(add, jnp.full_like(mixtures, self.prior), documents, moving)
            updated = jnp.where(moving[:, None], updated, mixtures)
            moving &= jnp.abs(updated - mixtures).mean(1) >= self.tol
            return _State(steps + 1, updated, moving)

        def unsettled(state: _State) -> jax.Array:
            return (state.steps < self.max_steps) & state.moving.any()

        flat = jnp.ones((len(documents), affinities.shape[1]), affinities.dtype)
        start = _State(jnp.int32(0), flat, jnp.ones(len(documents), bool))
        return jax.lax.while_loop(unsettled, update, start).mixtures


def topic_counts(
    counts: SparseRows,
    documents: jax.Array,
    affinities: jax.Array,
    mixtures: jax.Array,
    weights: jax.Array,
) -> jax.Array:
    """The expected count of each word in each topic, Σ_d weight_d n_dw φ_dwk.

    The shape is (topics, words). The sum is over the rows `documents` of `counts`, for each of
    which `mixtures` holds γ_d and `weights` a weight.
    """
    leanings = _relative(digamma(mixtures))

    def add(total: jax.Array, tile: Tile) -> jax.Array:
        weighted = tile._replace(values=tile.values * weights[tile.owners, None])
        return total.at[tile.columns].add(_assign(weighted, affinities, leanings))

    return counts.fold(add, jnp.zeros_like(affinities), documents, True).T
