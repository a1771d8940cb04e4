"""A kernel mixed with class labels."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._core.inputs import Features, Real, Rows, as_array, as_classes, check_classes, on_device
from .._core.operators import Bound, DenseProducts, Kernel, Operator, Scaled, Sum, as_kernel, bind
from .._core.records import per_row, static
from .._core.status import SelectionError
from ._linear import Linear

WEIGHT = Real(0.5, at_least=0, at_most=1)


def with_labels(
    data: Kernel | Features,
    labels: ArrayLike,
    weight: float | jax.Array = 0.5,
    *,
    classes: int | None = None,
) -> Kernel:
    """(1 − w)² L_ij + w² [y_i = y_j], which makes items of one class alike (Zhang et al. 2017).

    The bracket is 1 if items i and j have the same label y, and 0 if not.
    On features X this is the linear kernel of [(1 − w) X, w H], with H the one-hot labels.

    Args:
        data: A kernel L, or features, which get `kernels.Linear(features)`.
        labels: y, shape (n,): numbers or strings.
        weight: w in [0, 1]. At 1 the kernel's rank is the number of classes.
        classes: The number of classes, for labels from 0 to `classes` − 1. Traced labels need it.

    >>> from jaxsel import kernels
    >>> kernels.with_labels([[2], [2], [2]], ["cat", "cat", "dog"]).columns([0]).ravel().tolist()
    [1.25, 1.25, 1.0]
    """
    return WithLabels(as_kernel(data, Linear), labels, weight, classes)


class WithLabels(Kernel):
    """The kernel that `with_labels` returns."""

    base: Kernel
    codes: jax.Array = per_row()  # each row's class as a number, or −1 if its label is missing
    classes: int = static()
    weight: jax.Array

    def __init__(self, base: Kernel, labels: Any, weight: Any, classes: int | None) -> None:
        if (shape := as_array(labels).shape) != (base.size,):
            raise SelectionError(f"labels must have shape ({base.size},), not {shape}.")
        codes, names = as_classes(labels, classes)
        weight = on_device(WEIGHT.read(weight, "weight"))
        vars(self).update(base=base, codes=codes, classes=len(names), weight=weight)

    @property
    def size(self) -> int:
        return self.base.size

    def _bind(self, valid: jax.Array) -> Bound[Operator]:
        base, empty, diagnosis = bind(self.base, valid)
        weight, in_range = WEIGHT.validate(
            self.weight, "weight", Rows(self.size, valid, base.dtype)
        )
        known, weights = check_classes(self.codes >= 0, valid), valid * weight
        labels = DenseProducts(weights[:, None] * (self.codes[:, None] == jnp.arange(self.classes)))
        return Bound(Sum(Scaled(base, 1 - weights), labels), empty, diagnosis | in_range | known)
