"""A kernel weighted by each item's quality."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._core.inputs import Features, PerRow, Rows, on_device
from .._core.operators import Bound, Kernel, Operator, Scaled, as_kernel, bind, check_scale
from .._core.records import per_row
from .._core.status import Diagnosis, Status, require
from .._core.tracing import is_sharded, is_traced, namespace
from ._gaussian import Gaussian

_QUALITY = PerRow(at_least=0)


def with_quality(data: Kernel | Features, quality: ArrayLike) -> Kernel:
    """q_i L_ij q_j, under which a DPP favours good items as well as different ones.

    det L_S gains a factor of Π q_i², so q = exp(θ · relevance) trades relevance against
    diversity, with more weight on relevance as θ grows.

    Args:
        data: A kernel L, or features, which get `kernels.Gaussian(features)`.
        quality: q, a non-negative number for each item.

    >>> from jaxsel import kernels
    >>> kernels.with_quality(kernels.Gram([[1, 0.5], [0.5, 1]]), [2, 3]).matrix().tolist()
    [[4.0, 3.0], [3.0, 9.0]]
    """
    return WithQuality(as_kernel(data, Gaussian), quality)


class WithQuality(Kernel):
    """The kernel that `with_quality` returns."""

    base: Kernel
    quality: jax.Array = per_row()
    # log q, if some q was given in a wider type and is too large or small for `quality`; else None.
    _logs: jax.Array | None = per_row()

    def __init__(self, base: Kernel, quality: Any) -> None:
        given = _QUALITY.convert(quality, "quality", base.size)
        quality, logs = on_device(given), None
        if isinstance(given, np.ndarray):
            limits, sizes = np.finfo(quality.dtype), np.abs(given[given != 0])
            beyond = np.any((sizes < limits.tiny) | (sizes > limits.max))
            logs = on_device(_logarithms(given)) if beyond else None
        vars(self).update(base=base, quality=quality, _logs=logs)

    @property
    def size(self) -> int:
        return self.base.size

    def _bind(self, valid: jax.Array) -> Bound[Operator]:
        base, empty, diagnosis = bind(self.base, valid)
        scales, in_range = _QUALITY.validate(
            self.quality, "quality", Rows(self.size, valid, base.dtype)
        )
        in_scale = check_scale(jnp.max(scales * jnp.sqrt(jnp.abs(base.diagonal()))))
        return Bound(Scaled(base, scales), empty, diagnosis | in_range | in_scale)


@dataclass(frozen=True)
class LogQuality(PerRow):
    """The declaration of a keyword that holds log q for each row, as from `without_quality`.

    −∞ is allowed, and is a quality of zero. +∞ marks a quality that was negative or not finite.
    """

    def validate(self, value: Any, name: str, rows: Rows) -> tuple[Any, Diagnosis]:
        xp, value = namespace(value, rows.valid), value.astype(rows.dtype)
        fine = value < np.inf
        check = require(
            xp.all(fine | ~rows.valid),
            Status.INVALID_ARGUMENT,
            "quality must be finite and non-negative, in [0, inf).",
        )
        return xp.where(fine & rows.valid, value, -np.inf), check


def without_quality(kernel: Kernel) -> tuple[Kernel, Any]:
    """The kernel inside any `with_quality`, and the logarithms of the qualities, or None."""
    if not isinstance(kernel, WithQuality):
        return kernel, None
    base, inner = without_quality(kernel.base)
    logs: Any = kernel.quality if kernel._logs is None else kernel._logs
    logs = logs if is_traced(logs) or is_sharded(logs) else np.asarray(logs)
    logs = _logarithms(logs) if kernel._logs is None else logs
    return base, logs if inner is None else logs + inner


def _logarithms(quality: Any) -> Any:
    """log q, with +∞ for a quality that is negative or NaN.

    NaN in its place would set off `jax.debug_nans`, even in a row of padding.
    """
    xp = namespace(quality)
    with np.errstate(divide="ignore"):
        return xp.log(xp.where(quality >= 0, quality, np.inf))
