"""What training needs of a source of batches, be it a k-DPP or a baseline."""

import abc
from dataclasses import field
from typing import Any

import jax

from .. import dpp
from .._core.records import record, static
from .._core.status import Diagnosis, SelectionError


@record
class Sampler(abc.ABC):
    """A law over batches, from `diversified`, `stratified`, `weighted` or `uniform`. A pytree.

    Attributes:
        k: The size of a batch.
    """

    k: int = static()
    # The mask of the rows that may be drawn, shape (n,).
    _candidates: jax.Array = field(repr=False)
    # The outcome of the checks on the arguments that the sampler was made from.
    _diagnosis: Diagnosis = field(repr=False)

    @property
    def size(self) -> int:
        """The number of rows that batches index, n."""
        return self._candidates.shape[-1]

    @abc.abstractmethod
    def _draw(self, key: jax.Array) -> tuple[jax.Array, Diagnosis]: ...

    @abc.abstractmethod
    def _probabilities(self) -> jax.Array:
        """Each item's expected count in a batch, shape (n,), which sums to k.

        Where a batch has no repeats, that is the item's probability of being in it.
        """


@record
class Determinantal(Sampler):
    """Batches from a k-DPP."""

    _process: dpp.Process = field(repr=False)

    def _draw(self, key: jax.Array) -> tuple[jax.Array, Diagnosis]:
        drawn = dpp.sample(self._process, key)
        return drawn.indices, drawn._diagnosis

    def _probabilities(self) -> jax.Array:
        return dpp.inclusion_probabilities(self._process)


def as_sampler(process: Any) -> Sampler:
    """The argument `process` as a `Sampler`. The result of `dpp.prepare` is wrapped in one."""
    if isinstance(process, dpp.Process):
        if not process.k:
            raise SelectionError(
                f"Batches need a fixed, positive size, but the process has k = {process.k}. "
                "Use dpp.prepare(kernel, k)."
            )
        process = Determinantal(
            process.k, process.spectrum._candidates, process._diagnosis, process
        )
    if not isinstance(process, Sampler):
        raise SelectionError(
            "Expected the result of dpp.prepare, train.diversified, train.stratified, "
            f"train.weighted or train.uniform, not a {type(process).__name__}."
        )
    if process._candidates.ndim != 1:
        raise SelectionError("This is a stack of processes. Use jax.vmap, or pass one of them.")
    return process
