"""`Kernel`, the public base class of similarities, and its binding to the valid rows."""

from __future__ import annotations

import abc
from collections.abc import Callable
from dataclasses import dataclass, field, is_dataclass
from types import ModuleType
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from ..compilation import compiled, reserve
from ..inputs import Real, Rows, as_indices, as_real, check_range, on_device, refuse_gap
from ..records import as_pytree, per_row, static
from ..status import Diagnosis, SelectionError, Status, healthy, reported
from ..tracing import is_traced
from ._algebra import Product, Scaled, Sum
from ._operator import Operator
from ._rows import check_scale, hash_rows

_FACTOR, _FACTOR_NAME = Real(at_least=0), "A kernel's factor"
Data = TypeVar("Data", covariant=True)
_Method = Callable[..., tuple[jax.Array, Diagnosis]]


class Bound(NamedTuple, Generic[Data]):
    """Data bound to its valid rows: the form in which a method gets it, and the checks on it.

    Attributes:
        operator: For a kernel, an `Operator`. A method with a `bind` of its own may ask for another
            form that has a `dtype`, such as a `Table` or the unit rows of the search for copies.
        empty: A mask of the rows with no content, which are picked last; None if there can be none.
        diagnosis: The checks.
    """

    operator: Data
    empty: jax.Array | None
    diagnosis: Diagnosis


@dataclass_transform(frozen_default=True, field_specifiers=(field, static, per_row))
class Kernel(abc.ABC):
    """Similarities between n items. Every kernel is an immutable pytree.

    Kernels on the same items combine entry by entry, as `a + b`, `a * b` and `2.0 * a`.
    The methods below treat every row as valid. Selectors take `valid` into account.

    >>> from jaxsel import kernels
    >>> linear = kernels.Linear([[1], [2]])
    >>> (linear * linear + 2 * linear).matrix().tolist()
    [[3.0, 8.0], [8.0, 24.0]]
    """

    _is_graph: ClassVar[bool] = False  # whether it holds sparse similarities
    _is_metric: ClassVar[bool] = False  # whether its similarities fall with distance
    __array_ufunc__ = None  # so that a NumPy number on the left defers to `__rmul__`

    def __init_subclass__(cls) -> None:
        own_init = cls.__init__ is not object.__init__ and not hasattr(cls, "__post_init__")
        as_pytree(dataclass(init=not own_init, frozen=True, eq=False, repr=False)(cls))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(size={self.size})"

    def __add__(self, other: Kernel) -> Kernel:
        return _Combined(self, other, Sum) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: Any) -> Kernel:
        """`sum` starts from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __mul__(self, other: Any) -> Kernel:
        if isinstance(other, Kernel):
            return _Combined(self, other, Product)
        factor = _FACTOR.convert(other, _FACTOR_NAME, self.size)
        _FACTOR.check(factor, _FACTOR_NAME, factor.dtype)
        return _Multiple(self, on_device(factor))

    __rmul__ = __mul__

    @abc.abstractmethod
    def _bind(self, valid: jax.Array) -> Bound[Operator]:
        """Check the `valid` rows, and make the operator, with defaults from those rows alone."""

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The number of items, n."""

    def _fingerprints(self, xp: ModuleType) -> Any:
        """A 32-bit number for each item, computed by `xp`, which only copies share.

        Copies have equal features, whatever their qualities and labels.
        """
        total = xp.zeros(self.size, np.uint32)
        for name, part in vars(self).items():
            if isinstance(part, Kernel):
                total = total * np.uint32(3) + part._fingerprints(xp)
            elif name in ("features", "_remainder") and part is not None:
                total = total * np.uint32(3) + hash_rows(part, xp)
        return total

    def diagonal(self) -> jax.Array:
        """Each item's similarity to itself, shape (n,)."""
        return self._evaluate(_diagonal)

    def columns(self, indices: ArrayLike) -> jax.Array:
        """The given columns, shape (n, len(indices)). Index n gives a column of zeros."""
        return self._evaluate(_columns, as_indices(indices, self.size, "indices"))

    def matmul(self, vectors: ArrayLike) -> jax.Array:
        """The product with an array of shape (n,) or (n, m), without forming n × n."""
        vectors = on_device(as_real(vectors, "vectors"))
        if vectors.shape[:1] != (self.size,):
            raise SelectionError(f"Expected {self.size} rows, but found shape {vectors.shape}.")
        return self._evaluate(_matmul, vectors.reshape(self.size, -1)).reshape(vectors.shape)

    def matrix(self) -> jax.Array:
        """The whole n × n matrix, within the memory limit."""
        return self._evaluate(_matrix)

    def _evaluate(self, method: _Method, *args: jax.Array) -> jax.Array:
        result, diagnosis = _evaluate(self, method, args)
        name_gap(self, diagnosis)
        return reported(result, diagnosis)


class _Combined(Kernel):
    """The entrywise sum or product of two kernels."""

    left: Kernel
    right: Kernel
    operation: type[Sum] | type[Product] = static()

    def __init__(self, left: Kernel, right: Kernel, operation: Any) -> None:
        if left.size != right.size:
            raise SelectionError(
                f"Kernels combine only on the same items, but have {left.size} and {right.size}."
            )
        vars(self).update(left=left, right=right, operation=operation)

    @property
    def size(self) -> int:
        return self.left.size

    def _bind(self, valid: jax.Array) -> Bound[Operator]:
        left, right = self.left._bind(valid), self.right._bind(valid)
        operator = self.operation(left.operator, right.operator)
        masks = jnp.array([x.empty for x in (left, right) if x.empty is not None])
        if self.operation is Sum:
            empty = masks.all(axis=0) if len(masks) == 2 else None
        else:
            empty = masks.any(axis=0) if len(masks) else None
        in_range = check_scale(jnp.abs(operator.diagonal()).max() ** 0.5)
        return Bound(operator, empty, left.diagnosis | right.diagnosis | in_range)


class _Multiple(Kernel):
    """A kernel times a number that is not negative."""

    base: Kernel
    factor: jax.Array

    @property
    def size(self) -> int:
        return self.base.size

    def _bind(self, valid: jax.Array) -> Bound[Operator]:
        base, empty, diagnosis = self.base._bind(valid)
        factor, in_range = _FACTOR.validate(
            self.factor, _FACTOR_NAME, Rows(self.size, valid, base.dtype)
        )
        operator = Scaled(base, jnp.full(self.size, jnp.sqrt(factor)))
        in_scale = check_scale(jnp.abs(operator.diagonal()).max() ** 0.5)
        return Bound(operator, empty, diagnosis | in_range | in_scale)


def bind(kernel: Kernel, valid: jax.Array) -> Bound[Operator]:
    """The operator of a kernel on its valid rows. Every method reaches a kernel this way."""
    return kernel._bind(valid)


def _frame_of(source: Any) -> Any:
    """The frame that `with_frame` attached to a `Table`, a kernel or one inside it; or None."""
    attributes = getattr(source, "__dict__", {})
    inner = (_frame_of(part) for part in attributes.values() if isinstance(part, Kernel))
    return attributes.get("_frame", next((frame for frame in inner if frame is not None), None))


def name_gap(source: Any, diagnosis: Diagnosis) -> None:
    """If an eager check has found NaN in a row of a frame, raise an error that names its column.

    `source` is the frame, or a kernel or a `Table` that was made of it.
    """
    if is_traced(diagnosis):
        return
    failed, row, _ = np.asarray(diagnosis.code)
    if failed and diagnosis.checks[failed - 1][0] == Status.NOT_FINITE:
        frame = _frame_of(source) if is_dataclass(source) else source
        if frame is not None:
            refuse_gap(frame, row)


def fingerprints(kernel: Kernel, xp: ModuleType) -> Any:
    """A 32-bit hash of each item's features, by which copies are known whatever the kernel says."""
    return kernel._fingerprints(xp)


@compiled("method")
def _evaluate(
    kernel: Kernel, method: _Method, args: tuple[jax.Array, ...]
) -> tuple[jax.Array, Diagnosis]:
    operator, _, diagnosis = kernel._bind(jnp.ones(kernel.size, bool))
    result, later = method(operator, *args)
    diagnosis |= later
    return diagnosis.blank(result), diagnosis


def _diagonal(operator: Operator) -> tuple[jax.Array, Diagnosis]:
    return operator.diagonal(), healthy()


def _columns(operator: Operator, indices: jax.Array) -> tuple[jax.Array, Diagnosis]:
    size = operator.size
    columns = operator.columns(jnp.minimum(indices, size - 1)) * (indices < size)
    return columns, check_range(indices, size, "indices")


def _matmul(operator: Operator, vectors: jax.Array) -> tuple[jax.Array, Diagnosis]:
    return operator.matmul(vectors), healthy()


def _matrix(operator: Operator) -> tuple[jax.Array, Diagnosis]:
    shape = (operator.size, operator.size)
    reserve(2, shape, operator.dtype, "The matrix", "Use columns or matmul instead.")
    return operator.matrix(), healthy()
