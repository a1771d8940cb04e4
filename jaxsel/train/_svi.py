"""DM-SVI: stochastic variational inference for a topic model (LDA), on diverse batches.

The source is Zhang, Kjellström and Mandt 2017, Algorithm 2 (https://arxiv.org/abs/1705.00607).
There are D documents, and n_dw is the count of word w in document d. λ, of shape (topics, words),
holds the Dirichlet parameters of each topic's posterior over words, and η is their prior.
For t = 1, 2, …:

1. Draw a batch of k documents.
2. With λ fixed, infer φ_dwj, the probability that word w of document d comes from topic j.
   `_lda.py` does that.
3. Estimate λ as if all D documents were like the batch: λ̃_jw = η + (D / k) Σ_d n_dw φ_dwj. If the
   caller gives weights, each document's term is multiplied by its weight.
4. Set λ ← (1 − ρ) λ + ρ λ̃, with the step size ρ = (τ₀ + t)^−κ. That is a step along the natural
   gradient of the variational bound.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._core.compilation import compiled, numerical_settings, sends_to_device
from .._core.inputs import Features, Real, as_count, as_key, as_matrix, naming_gaps, on_device
from .._core.records import record
from .._core.status import Diagnosis, SelectionError, Status, reported, require
from ..dpp import Process
from ._batches import as_steps, spare_key
from ._lda import Inference, as_counts, check_counts, topic_counts, word_affinities
from ._risks import per_item
from ._rows import SparseRows
from ._run import check_input, run
from ._sampler import Sampler, as_sampler
from ._topics import TopicModel

_RANGES = {
    "topics": (lambda x: x > 0, "positive"),
    "doc_topic_prior": (lambda x: x > 0, "positive"),
    "topic_word_prior": (lambda x: x > 0, "positive"),
    "learning_offset": (lambda x: x >= 0, "non-negative"),
    "learning_decay": (lambda x: (x >= 0) & (x <= 1), "in [0, 1]"),
    "tol": (lambda x: x >= 0, "non-negative"),
}


@sends_to_device
def dm_svi(
    process: Process | Sampler,
    key: jax.Array,
    steps: int | range,
    *,
    counts: Features,
    topics: int | ArrayLike,
    doc_topic_prior: float | jax.Array | None = None,
    topic_word_prior: float | jax.Array | None = None,
    learning_offset: float | jax.Array = 10.0,
    learning_decay: float | jax.Array = 0.7,
    weights: ArrayLike | None = None,
    tol: float | jax.Array = 1e-3,
    max_steps: int = 100,
    progress: bool | None = None,
) -> TopicModel:
    """Fit LDA by online variational inference, on the batches of `batches(process, key, steps)`.

    LDA is latent Dirichlet allocation, a topic model. λ, of shape (topics, words), holds the
    Dirichlet parameters of each topic's posterior. Word w occurs n_dw times in document d, and
    φ_dwj is the inferred probability that it comes from topic j. With D documents, the t-th batch
    of k (t = 1, 2, …) gives λ̃_jw = η + (D/k) Σ_d n_dw φ_dwj, and λ ← (1 − ρ) λ + ρ λ̃ with
    ρ = (τ₀ + t)^−κ. With `train.uniform` this is ordinary stochastic variational inference.

    Args:
        process: From `dpp.prepare`, `diversified`, `stratified`, `weighted` or `uniform`.
        key: One JAX key for the whole run.
        steps: How many steps, or a `range` of them, to resume a run.
        counts: The word counts n_dw, shape (documents, words), sparse or dense.
        topics: How many topics, or the λ to start from, such as an earlier `model.topics`.
        doc_topic_prior: α, the Dirichlet prior on each document's mixture of topics. The default
            is 1 / topics.
        topic_word_prior: η, the Dirichlet prior on each topic's words. The default is 1 / topics.
        learning_offset: τ₀ ≥ 0. A larger one makes the first steps smaller.
        learning_decay: κ in [0, 1], how fast the steps shrink. Convergence needs κ > 0.5.
        weights: A factor for each document, shape (n,), such as `unbiased_weights(process)`.
        tol: A document's mixture has settled once its mean change is below this.
        max_steps: The most updates of one document's mixture.
        progress: Whether a long run shows a bar. By default, on a terminal or in a notebook.

    >>> import jax
    >>> from jaxsel import train
    >>> counts = [[9, 3, 0, 0], [8, 2, 0, 0], [7, 3, 0, 0], [0, 0, 2, 9]]
    >>> process = train.diversified(counts, 2)
    >>> model = train.dm_svi(process, jax.random.key(0), 50, counts=counts, topics=2)
    >>> sorted(model.top_words(2, vocabulary=["goal", "match", "cell", "gene"]).tolist())
    [['gene', 'cell'], ['goal', 'match']]
    """
    sampler, key, steps = as_sampler(process), as_key(key), as_steps(steps)
    rows = as_counts(counts)
    if rows.shape[0] != sampler.size:
        raise SelectionError(
            f"counts must have a row for each of the process's {sampler.size} items, "
            f"but has shape {rows.shape}."
        )
    start = _as_topics(topics, key, rows)
    settings = {
        "doc_topic_prior": 1 / len(start) if doc_topic_prior is None else doc_topic_prior,
        "topic_word_prior": 1 / len(start) if topic_word_prior is None else topic_word_prior,
        "learning_offset": learning_offset,
        "learning_decay": learning_decay,
        "tol": tol,
    }
    values = {"topics": start} | {name: Real().convert(x, name, 0) for name, x in settings.items()}
    weights = None if weights is None else per_item(weights, "weights", sampler.size)
    update, input_checks = _checked_update(
        values, rows, weights, sampler, as_count(max_steps, "max_steps", 1)
    )
    with naming_gaps({"counts": counts}, sampler._candidates):
        reported(update, input_checks)
    end, _, drawing = run(update, start, sampler, key, steps, "DM-SVI", progress)
    return reported(_conclude(end, update.inference, input_checks | drawing))


def _as_topics(topics: Any, key: jax.Array, counts: SparseRows) -> jax.Array:
    """The λ to start from, shape (topics, words).

    Given a number of topics, each entry is drawn from a gamma law with mean 1 and deviation 0.1.
    """
    words = counts.shape[1]
    if np.ndim(topics) == 0:
        shape = as_count(topics, "topics", minimum=1), words
        return (jax.random.gamma(spare_key(key), 100.0, shape) / 100).astype(counts.values.dtype)
    start = on_device(as_matrix(topics, "topics"))
    if start.shape[1] != words:
        raise SelectionError(f"topics must have the {words} columns of counts, not {start.shape}.")
    return start


@record
class _Ascent:
    """Steps 2 to 4 above, as a function from λ, a batch and the step's number to the next λ.

    Steps are numbered from 0, so t is `step + 1`.
    """

    counts: SparseRows
    copies: jax.Array  # each document's factor in λ̃: D / k times its weight, shape (n,)
    inference: Inference
    prior: jax.Array  # η
    offset: jax.Array  # τ₀
    decay: jax.Array  # κ

    @numerical_settings()
    def __call__(self, topics: jax.Array, batch: jax.Array, step: jax.Array) -> tuple[Any, None]:
        affinities = word_affinities(topics)
        mixtures = self.inference.infer(self.counts, batch, affinities)
        expected = topic_counts(self.counts, batch, affinities, mixtures, self.copies[batch])
        rate = (self.offset + step + 1) ** -self.decay
        return (1 - rate) * topics + rate * (self.prior + expected), None


@compiled("max_steps")
def _checked_update(
    values: dict[str, Any],
    counts: SparseRows,
    weights: jax.Array | None,
    sampler: Sampler,
    max_steps: int,
) -> tuple[_Ascent, Diagnosis]:
    """The update for one step, and the checks on the sampler, weights, counts and settings.

    `values` holds the starting λ and the real-valued settings, by the names in `_RANGES`.
    """
    dtype = values["topics"].dtype
    values = {name: value.astype(dtype) for name, value in values.items()}
    diagnosis = check_input(sampler, weights) | check_counts(counts, sampler._candidates)
    for name, (in_range, allowed) in _RANGES.items():
        fine = jnp.all(jnp.isfinite(values[name]) & in_range(values[name]))
        diagnosis |= require(fine, Status.INVALID_ARGUMENT, f"{name} must be finite and {allowed}.")
    copies = sampler._candidates.sum() / sampler.k
    return _Ascent(
        counts,
        (copies * (jnp.ones(sampler.size) if weights is None else weights)).astype(dtype),
        Inference(values["doc_topic_prior"], values["tol"], max_steps),
        values["topic_word_prior"],
        values["learning_offset"],
        values["learning_decay"],
    ), diagnosis


@compiled()
def _conclude(topics: jax.Array, inference: Inference, diagnosis: Diagnosis) -> TopicModel:
    """The fitted model. Its topics are NaN if a check failed, or if any is not finite."""
    diagnosis |= require(
        jnp.isfinite(topics).all(),
        Status.OUT_OF_PRECISION,
        f"The topics are beyond {topics.dtype}. Scale the counts down, or use milder priors.",
    )
    return TopicModel(diagnosis.blank(topics), diagnosis.status, inference, diagnosis)
