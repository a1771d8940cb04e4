"""A prepared DPP or k-DPP: the work that all its draws share, and its inclusion probabilities.

The kernel is L = U diag(λ) Uᵀ, with n items and r eigenvalues. A draw first chooses some
eigenvectors, and then as many items. `prepare` decomposes L and builds a table for each of those
two steps, which `_sample.py` describes. e_l is the sum of all products of l eigenvalues.
"""

from __future__ import annotations

from dataclasses import field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._calls import Adapter
from .._core.compilation import coarse_slots, compiled, with_derivative
from .._core.inputs import (
    Count,
    Features,
    as_count,
    as_labeled,
    as_valid,
    check_count,
    make_pool,
    refuse_count,
)
from .._core.operators import Kernel
from .._core.status import Diagnosis, SelectionError, Status, healthy, reported, require
from ..extend import record, static
from ._polynomials import log_slopes, relative_table
from ._proposals import Proposals, tabulate
from ._spectrum import Spectrum, condition, decompose
from ._tangents import inclusion_change


class Tables(NamedTuple):
    """The tables that a draw searches, for the two steps in `_sample.py`."""

    polynomials: jax.Array  # log e_l(λ_1..λ_m), less each row's last entry; shape (k + 1, r + 1)
    proposals: Proposals  # the running sums of each eigenvector's squares


@record
class Process:
    """A prepared DPP.

    Attributes:
        spectrum: The decomposition that it was prepared from.
        k: The size of a draw, or None if that varies.
        max_size: The length of a draw's `indices`, and so the most items that it can hold.
    """

    spectrum: Spectrum
    k: int | None = static()
    max_size: int = static()
    _tables: Tables = field(repr=False)
    # The eigenvalues and eigenvectors that the tables are for, if those are padded.
    _padded: tuple[jax.Array, jax.Array] | None = field(repr=False)
    _diagnosis: Diagnosis = field(repr=False)


def prepare(
    kernel_or_spectrum: Kernel | Features | Spectrum,
    k: int | None = None,
    *,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    max_size: int | None = None,
) -> Process:
    """Do the costly part of sampling, once.

    Args:
        kernel_or_spectrum: What `decompose` takes, or what it returns.
        k: The size of every draw. None gives the DPP of variable size.
        labeled: Items known to be in the draw, as a mask or as indices. They are not returned,
            and each uses up one of the kernel's rank.
        valid: A mask whose False rows are padding.
        max_size: For a DPP of variable size, the length of a draw's `indices`. The default is the
            number of eigenvalues, which no draw exceeds. A smaller one makes draws faster, but a
            draw with more items than that fails.

    >>> from jaxsel import kernels
    >>> prepare(kernels.Linear([[1, 0], [0, 1], [1, 1]])).max_size
    2
    """
    k = None if k is None else as_count(k, "k", minimum=None)
    max_size = Count().read(max_size, "max_size")
    if k is not None and max_size not in (None, k):
        raise SelectionError("max_size is for the DPP of variable size. Pass it or k, not both.")

    if isinstance(kernel_or_spectrum, Spectrum):
        spectrum = kernel_or_spectrum
        size = len(spectrum.eigenvectors)
        if labeled is not None or valid is not None:
            spectrum = _narrow(spectrum, as_labeled(labeled, size), as_valid(valid, size))
    else:
        spectrum = decompose(kernel_or_spectrum, labeled=labeled, valid=valid)
    if k is not None:
        refuse_count(k, spectrum._candidates)

    return reported(_process_of(spectrum, k, max_size))


def _narrow(spectrum: Spectrum, labeled: Any, valid: Any) -> Spectrum:
    """The spectrum of the valid rows that are not labelled, given those that are."""
    adapter = Adapter(len(spectrum.eigenvectors), (spectrum, labeled, valid), cost=3)
    labeled, valid, earlier = adapter.fetch((labeled, valid, spectrum._diagnosis))
    pool, diagnosis = make_pool(adapter.size, labeled, valid)
    narrowed = _condition(*adapter.pad((replace(spectrum, _diagnosis=healthy()), pool)))
    return adapter.restore(replace(narrowed, _diagnosis=earlier | diagnosis))


_condition = compiled(quick=True)(condition)


def _process_of(spectrum: Spectrum, k: int | None, max_size: int | None) -> Process:
    """The spectrum with its tables, and its checks on k. Padded tables are left padded."""
    adapter = Adapter(len(spectrum.eigenvectors), spectrum, cost=3)
    max_size = k if k is not None else len(spectrum.eigenvalues) if max_size is None else max_size
    facts = spectrum.eigenvalues, spectrum._candidates, spectrum._diagnosis
    if adapter.rows == adapter.size:
        tables = tables_of(spectrum.eigenvalues, spectrum.eigenvectors, k or 0)
        return Process(spectrum, k, max_size, tables, None, _check_size_compiled(k, *facts))
    padded = adapter.pad(spectrum._parts[:2], (0, 1))
    padded, diagnosis = adapter.place((padded, _check_size(k, *adapter.fetch(facts))))
    tables = tables_of(padded[0], padded[1], coarse_slots(k) if k else 0)
    return Process(spectrum, k, max_size, tables, padded, diagnosis)


@compiled("slots", quick=True)
def tables_of(eigenvalues: jax.Array, eigenvectors: jax.Array, slots: int) -> Tables:
    """The tables for draws of up to `slots` items. They carry no derivative."""
    eigenvalues, eigenvectors = jax.lax.stop_gradient((eigenvalues, eigenvectors))
    return Tables(relative_table(eigenvalues, slots)[0], tabulate(eigenvectors))


def _check_size(k: int | None, eigenvalues: Any, candidates: Any, earlier: Diagnosis) -> Diagnosis:
    return (
        earlier if k is None else earlier | check_count(k, candidates) | check_rank(k, eigenvalues)
    )


_check_size_compiled = compiled()(_check_size)


def check_rank(k: int | jax.Array, eigenvalues: Any) -> Diagnosis:
    """A check that at least k eigenvalues are positive, without which there is no k-DPP."""
    rank = (eigenvalues > 0).sum()
    return require(
        k <= rank,
        Status.RANK_TOO_LOW,
        f"k = {{0}}, but on the candidates the kernel has rank {{1}} in "
        f"{eigenvalues.dtype}, so every subset of that size has probability zero. Each labelled "
        "row uses up one of the rank, and a linear or cosine kernel starts with one for each "
        "column. Use a smaller k, another kernel (such as a narrower Gaussian), or a ridge: "
        "Gram(L + eps * I).",
        k,
        rank,
    )


def inclusion_probabilities(process: Process) -> jax.Array:
    """Each item's probability of being in a draw, shape (n,). For a k-DPP they sum to k.

    Labelled items and padding have probability zero. A failed process gives NaN. The result is
    differentiable in the kernel that the process was prepared from.

    >>> from jaxsel import kernels
    >>> process = prepare(kernels.Gram([[1, 0], [0, 3]]), 1)
    >>> [f"{p:.2f}" for p in inclusion_probabilities(process)]
    ['0.25', '0.75']
    """
    return _inclusion_probabilities(as_process(process))


@compiled()
def _inclusion_probabilities(process: Process) -> jax.Array:
    """π_i = Σ_j U_ij² s_j, where s_j is the probability that a draw chooses eigenvector j.

    For a DPP of variable size, s_j = λ_j / (1 + λ_j). For a k-DPP, s_j = λ_j ∂ log e_k / ∂λ_j.
    """
    parts, k = process.spectrum._parts, process.k
    values, vectors, _ = jax.lax.stop_gradient(parts)
    if k == 0:
        return process._diagnosis.blank(jnp.zeros(len(vectors), values.dtype))
    if k is None:
        shares = values / (1 + values)
    else:
        # In units of the k-th eigenvalue, the logs are as small and precise as they can be.
        values /= values[min(k, len(values)) - 1]
        shares = k * jax.nn.softmax(jnp.log(values) + log_slopes(values, k, k))
    result = jnp.minimum(vectors**2 @ shares, 1)
    result = with_derivative(partial(inclusion_change, k), result, parts, None)
    return process._diagnosis.blank(result)


def as_process(process: object) -> Process:
    if not isinstance(process, Process):
        raise SelectionError(
            "Expected the result of dpp.prepare(kernel, k). For a process from jaxsel.train, such "
            "as that of diversified, use train.batch_at(process, key, step) to draw a batch, and "
            "train.unbiased_weights(process) for the weights that undo its inclusion probabilities."
        )
    return process
