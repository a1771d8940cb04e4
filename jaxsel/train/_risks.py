"""What a source of batches does to the objective of training, computed without a draw.

All of it follows from π_i, the expected number of times that item i is in a batch of k. Where a
batch has no repeats, that is the item's inclusion probability.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._core.compilation import compiled
from .._core.inputs import as_classes, as_real, check_classes, on_device
from .._core.numerics import safe_divisor
from .._core.records import record, static
from .._core.status import Diagnosis, SelectionError, Status, reported, require
from .._core.tracing import is_traced
from ..dpp import Process
from ._sampler import Sampler, as_sampler


def diversified_risk(process: Process | Sampler, losses: ArrayLike) -> jax.Array:
    """(1/k) Σ π_i ℓ_i: the expected mean loss of a batch, which is what DM-SGD minimises.

    π_i is the probability that item i is in a batch, or for `weighted` its expected count there.

    Args:
        process: From `dpp.prepare`, `diversified`, `stratified`, `weighted` or `uniform`.
        losses: Each item's loss ℓ_i, shape (n,). Those of padding are ignored.

    >>> from jaxsel import train
    >>> process = train.stratified(["cat", "cat", "cat", "bee"], 2)
    >>> print(f"{train.diversified_risk(process, [0, 0, 0, 1]):.2f}")
    0.50
    """
    sampler = reported(as_sampler(process))
    return _risk(sampler, per_item(losses, "losses", sampler.size))


@compiled()
def _risk(sampler: Sampler, losses: jax.Array) -> jax.Array:
    risk = sampler._probabilities() @ jnp.where(sampler._candidates, losses, 0) / sampler.k
    return sampler._diagnosis.blank(risk)


def per_item(values: Any, name: str, size: int) -> jax.Array:
    """The argument called `name` as a real JAX array, checked to have shape (size,)."""
    array = as_real(values, name)
    if array.shape != (size,):
        raise SelectionError(f"{name} must have shape ({size},), one per item, not {array.shape}.")
    return on_device(array)


def unbiased_weights(process: Process | Sampler) -> jax.Array:
    """The loss weights k / (n π_i), shape (n,), which undo the preferences of the process.

    π_i is the probability that item i is in a batch of k, or for `weighted` its expected count.

    The mean of weight × loss over a batch is unbiased for the ordinary risk (1/n) Σ ℓ_i, and so
    is its gradient. Padding has weight 0, and does not count towards n. An item that can never be
    drawn is refused.

    >>> from jaxsel import train
    >>> train.unbiased_weights(train.stratified(["cat", "cat", "cat", "bee"], 2)).tolist()
    [1.5, 1.5, 1.5, 0.5]
    """
    return reported(*_weights(as_sampler(process)))


@compiled()
def _weights(sampler: Sampler) -> tuple[jax.Array, Diagnosis]:
    chances, candidates = sampler._probabilities(), sampler._candidates
    unseen = candidates & (chances == 0)
    diagnosis = sampler._diagnosis | require(
        ~unseen.any(),
        Status.INVALID_KERNEL,
        "Row {0} is never drawn, since its weight or its row of the kernel is zero, so no weights "
        "are unbiased. Leave it out with valid=, or add a constant feature or labels to the "
        "kernel.",
        unseen.argmax(),
    )
    weights = jnp.where(candidates, sampler.k / (candidates.sum() * safe_divisor(chances)), 0)
    return diagnosis.blank(weights), diagnosis


@record
class ClassShares:
    """Each class's share of the data and of a batch. It prints as a table.

    Attributes:
        classes: The labels, sorted.
        in_data: Each class's share of the valid rows, shape (classes,), summing to 1.
        in_batch: Each class's expected share of a batch, shape (classes,), summing to 1.
    """

    classes: tuple[Any, ...] = static()
    in_data: jax.Array
    in_batch: jax.Array

    def __str__(self) -> str:
        if is_traced(self) or np.ndim(self.in_batch) != 1:
            return repr(self)
        names = ["class", *map(str, self.classes)]
        shares = np.column_stack([self.in_data, self.in_batch])
        cells = ["    data   batch", *(f"{data:8.1%}{batch:8.1%}" for data, batch in shares)]
        width = max(map(len, names))
        return "\n".join(name.ljust(width) + row for name, row in zip(names, cells, strict=True))


def class_shares(
    process: Process | Sampler, labels: ArrayLike, *, classes: int | None = None
) -> ClassShares:
    """Each class's expected share of a batch, beside its share of the data. No draw is made.

    Args:
        process: From `dpp.prepare`, `diversified`, `stratified`, `weighted` or `uniform`. It need
            not have seen the labels.
        labels: One class per item: integers, strings or the like.
        classes: The number of classes, needed only if `labels` is traced.

    >>> from jaxsel import train
    >>> process = train.diversified([[1, 0], [1, 0], [1, 0], [0, 1]], 2)
    >>> print(train.class_shares(process, ["cat", "cat", "cat", "bee"]))
    class    data   batch
    bee     25.0%   50.0%
    cat     75.0%   50.0%
    """
    sampler, (codes, names) = as_sampler(process), as_classes(labels, classes)
    if len(codes) != sampler.size:
        raise SelectionError(f"labels must have shape ({sampler.size},), not {codes.shape}.")
    return ClassShares(names, *reported(*_shares(sampler, codes, len(names))))


@compiled("classes")
def _shares(sampler: Sampler, codes: jax.Array, classes: int) -> tuple[list[jax.Array], Diagnosis]:
    """Each class's share of the valid rows and of Σ π_i, each shape (classes,); and the checks."""
    diagnosis = sampler._diagnosis | check_classes(codes >= 0, sampler._candidates)
    masses = sampler._candidates.astype(jnp.int32), sampler._probabilities()
    totals = [jax.ops.segment_sum(mass, codes, classes) for mass in masses]
    return diagnosis.blank([total / total.sum() for total in totals]), diagnosis
