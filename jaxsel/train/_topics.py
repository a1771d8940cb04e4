"""A fitted topic model, and what can be read from it."""

from __future__ import annotations

from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._core.compilation import compiled
from .._core.inputs import Features, as_array, as_count, naming_gaps
from .._core.records import record
from .._core.status import Checkable, Diagnosis, SelectionError, reported
from ._lda import Inference, as_counts, check_counts, word_affinities
from ._rows import SparseRows

_DOCUMENTS = 128  # inferred at a time


@record
class TopicModel(Checkable):
    """The result of `dm_svi`.

    Attributes:
        topics: λ, shape (topics, words): the Dirichlet parameters of each topic's posterior. A
            row over its sum is the topic's expected word frequencies. NaN after a failure.
        status: An integer that compares equal to a member of `Status`.
    """

    topics: jax.Array
    status: jax.Array
    _inference: Inference = field(repr=False)
    _diagnosis: Diagnosis = field(repr=False)

    def proportions(self, counts: Features) -> jax.Array:
        """The expected share of each topic in each document, shape (documents, topics).

        An empty document gets equal shares.

        Args:
            counts: Dense or sparse, with the columns that the model was trained on.
        """
        rows, words = as_counts(counts), self._single().shape[1]
        if rows.shape[1] != words:
            raise SelectionError(
                f"counts must have the model's {words} columns, but has {rows.shape[1]}. "
                "Count new documents with the vocabulary of the training set."
            )
        with naming_gaps({"counts": counts}):
            return reported(*_proportions(self, rows))

    def top_words(self, count: int = 10, *, vocabulary: ArrayLike | None = None) -> Any:
        """Each topic's most probable words, best first, shape (topics, count).

        Args:
            count: How many for each topic, or all if there are fewer.
            vocabulary: The word of each column. Without it, the result holds column numbers.
        """
        topics = reported(self)._single()
        columns = jax.lax.top_k(topics, min(as_count(count, "count"), topics.shape[1]))[1]
        if vocabulary is None:
            return columns
        words = as_array(vocabulary)
        if words.shape != topics.shape[1:]:
            raise SelectionError(
                f"vocabulary must list the {topics.shape[1]} words in the order of their columns, "
                f"as get_feature_names_out() does, but has shape {words.shape}."
            )
        return words[np.asarray(columns)]

    def _single(self) -> jax.Array:
        """`topics`, checked to be those of one model, and not of a stack of them from `vmap`."""
        if self.topics.ndim != 2:
            raise SelectionError("This is a stack of models. Call the method under jax.vmap.")
        return self.topics


@compiled()
def _proportions(model: TopicModel, counts: SparseRows) -> tuple[jax.Array, Diagnosis]:
    """Each document's inferred topic shares, shape (documents, topics); and the checks."""
    size, affinities = counts.shape[0], word_affinities(model.topics)
    width = min(size, _DOCUMENTS)
    # The last block is filled up with repeats of the last document, which are cut off below.
    blocks = jnp.minimum(jnp.arange(size + -size % width), size - 1).reshape(-1, width)
    mixtures = jax.lax.map(lambda block: model._inference.infer(counts, block, affinities), blocks)
    mixtures = mixtures.reshape(-1, len(model.topics))[:size]
    diagnosis = model._diagnosis | check_counts(counts, True)
    return diagnosis.blank(mixtures / mixtures.sum(axis=1, keepdims=True)), diagnosis
