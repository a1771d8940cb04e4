"""k-DPP batches from features and labels.

The source is Zhang, Kjellström and Mandt 2017 (https://arxiv.org/abs/1705.00607). A batch S of k
items has probability ∝ det L_S, so similar items seldom come together. With labels, L = F Fᵀ for
F = [(1 − w) X, w H], where X holds the features and H the one-hot labels. The larger w is, the more
the batches are balanced by class.

At w = 1 the rank of L is the number of classes, so no k-DPP exists for a larger k. We then draw
stratified batches. Since w may be traced, both samplers are prepared, and each draw takes one.
"""

from __future__ import annotations

from dataclasses import field

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .. import dpp, kernels
from .._core.compilation import compiled
from .._core.inputs import Features, as_classes, as_count, refuse_count
from .._core.operators import Kernel, as_kernel
from .._core.records import record
from .._core.status import Diagnosis, SelectionError, Status, reported
from ._sampler import Sampler, as_sampler
from ._strata import strata_of


def diversified(
    data: Kernel | Features,
    k: int,
    *,
    labels: ArrayLike | None = None,
    weight: float | jax.Array | None = None,
    classes: int | None = None,
    valid: ArrayLike | None = None,
) -> Sampler:
    """Batches from the k-DPP of the features, or of F = [(1 − w) X, w H] for one-hot labels H.

    At w = 1 the kernel's rank is the number of classes, and no k-DPP exists for a larger k.
    The batches are then those of `stratified(labels, k)`, also where w is traced.

    Args:
        data: A kernel, or features X, which get `kernels.Linear(features)`. For w to mean the
            same on any data, give the rows unit length with `kernels.cosine(features)`.
        k: The size of a batch.
        labels: One class per item: integers, strings or the like.
        weight: w in [0, 1], by default 0.5. It needs `labels`.
        classes: The number of classes, needed only if `labels` is traced.
        valid: A mask whose False rows are padding.

    >>> import jax
    >>> from jaxsel import train
    >>> labels = ["cat", "cat", "cat", "cat", "bee", "bee"]
    >>> process = train.diversified([[1], [2], [3], [4], [5], [6]], 4, labels=labels, weight=1)
    >>> sorted(labels[i] for i in train.batch_at(process, jax.random.key(0), 0).indices)
    ['bee', 'bee', 'cat', 'cat']
    """
    kernel, k = as_kernel(data, kernels.Linear), as_count(k, "k", minimum=1)
    if labels is None:
        if weight is not None or classes is not None:
            raise SelectionError("weight and classes describe the labels. Pass labels= too.")
        return as_sampler(dpp.prepare(kernel, k, valid=valid))

    codes, names = as_classes(labels, classes)
    weight = kernels.WEIGHT.read(weight, "weight")
    kernel = kernels.with_labels(kernel, codes, weight, classes=len(names))
    spectrum = dpp.decompose(kernel, valid=valid)
    refuse_count(k, spectrum._candidates)
    return reported(_with_rule(spectrum, codes, weight, len(names), k))


@record
class _Either(Sampler):
    """A k-DPP, and the stratified sampler that takes its place if `_stratify` is set."""

    _stratify: jax.Array = field(repr=False)
    _strata: Sampler = field(repr=False)
    _determinantal: Sampler = field(repr=False)

    def _draw(self, key: jax.Array) -> tuple[jax.Array, Diagnosis]:
        indices, diagnosis = self._determinantal._draw(key)
        indices = jax.lax.cond(self._stratify, lambda: self._strata._draw(key)[0], lambda: indices)
        return indices, _excuse_rank(diagnosis, self._stratify)

    def _probabilities(self) -> jax.Array:
        either = self._strata._probabilities(), self._determinantal._probabilities()
        return jnp.where(self._stratify, *either)


@compiled("classes", "k")
def _with_rule(
    spectrum: dpp.Spectrum, codes: jax.Array, weight: jax.Array, classes: int, k: int
) -> Sampler:
    """The k-DPP of `spectrum`, or stratified batches if w = 1 and k exceeds the classes present."""
    determinantal = as_sampler(dpp.prepare(spectrum, k))
    strata = strata_of(codes, spectrum._candidates, classes, k)
    stratify = (weight == 1) & (k > jnp.count_nonzero(strata._sizes))
    diagnosis = _excuse_rank(determinantal._diagnosis, stratify)
    return _Either(k, spectrum._candidates, diagnosis, stratify, strata, determinantal)


def _excuse_rank(diagnosis: Diagnosis, stratify: jax.Array) -> Diagnosis:
    """The checks, without a failure for too low a rank if the batches are stratified instead."""
    return diagnosis.excused(stratify & (diagnosis.status == Status.RANK_TOO_LOW))
