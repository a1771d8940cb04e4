"""The kinds of keyword that a method can declare."""

import abc
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..compilation import coarse_slots
from ..records import Mark, map_marked, with_fields
from ..status import Diagnosis, SelectionError, Status, healthy, require
from ..tracing import is_traced, namespace
from ._arrays import as_array, as_count, as_features, as_real, as_switch, fits_jax
from ._containers import is_sparse
from ._pool import Pool, as_indices, check_indices

_HARMLESS = 0.5  # in the range of every built-in keyword


class Rows(NamedTuple):
    """What a keyword is checked against."""

    size: int  # the caller's n
    valid: Any  # a mask, which is longer than that if the call is padded
    dtype: np.dtype


@dataclass(frozen=True)
class Keyword(abc.ABC):
    """How an argument is converted and checked. Passing None means passing its `default`."""

    default: Any = None
    is_static: ClassVar[bool] = False
    row_axis: ClassVar[int | None] = None  # of an array with an entry for each row

    def read(self, value: Any, name: str, size: int = 0) -> Any:
        value = self.default if value is None else value
        return None if value is None else self.convert(value, name, size)

    @abc.abstractmethod
    def convert(self, value: Any, name: str, size: int) -> Any:
        """Judge the type and the shape, which are known under `jit` too."""

    def admit(self, value: Any, name: str, rows: Rows) -> tuple[Any, Diagnosis]:
        """Judge the numbers, and return what the method is given."""
        return value, healthy()


@dataclass(frozen=True)
class PoolKeyword(Keyword):
    """An argument that reaches the method as a part of its pool."""

    @abc.abstractmethod
    def restrict(self, value: Any, pool: Pool) -> tuple[Pool, Diagnosis]: ...


@dataclass(frozen=True)
class Static(Keyword):
    """Any hashable value, such as a count or a switch. Each new value compiles anew.

    Args:
        default: The value if the caller gives none.
    """

    is_static: ClassVar[bool] = True

    def convert(self, value: Any, name: str, size: int) -> Any:
        if is_traced(value) or getattr(value, "__hash__", None) is None:
            raise SelectionError(f"{name} must be static and hashable, not {value!r}.")
        return value


@dataclass(frozen=True)
class Switch(Static):
    def convert(self, value: Any, name: str, size: int) -> bool:
        return as_switch(value, name)


@dataclass(frozen=True)
class Count(Static):
    at_least: int | None = 0

    def convert(self, value: Any, name: str, size: int) -> int:
        return as_count(value, name, self.at_least)


@dataclass(frozen=True)
class Real(Keyword):
    """One finite number, which may be traced and swept. It takes the data's precision.

    Args:
        default: The value if the caller gives none. None reaches the method as None.
        above: A bound that the number must exceed.
        at_least: A lower bound that it may equal.
        below: A bound that it must stay under.
        at_most: An upper bound that it may equal.
    """

    _: KW_ONLY
    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None

    def convert(self, value: Any, name: str, size: int) -> Any:
        array = as_real(value, name)
        if array.shape != ():
            raise SelectionError(
                f"{name} must be one number, but has shape {array.shape}. Sweep it with jax.vmap."
            )
        return array

    def admit(self, value: Any, name: str, rows: Rows) -> tuple[Any, Diagnosis]:
        xp = namespace(value, rows.valid)
        with np.errstate(all="ignore"):
            value = self._masked(value.astype(rows.dtype), rows.valid)
            if xp is np:  # as XLA would, so that a denormal does not pass for positive
                value = np.where(np.abs(value) < np.finfo(rows.dtype).tiny, 0, value)
            fine = self._holds(value, rows.valid)
        check = require(fine, Status.INVALID_ARGUMENT, f"{name} must be {self._allowed()}.")
        # A bad value gives way to a harmless one, so as not to slow a sweep.
        return xp.where(fine, value, _HARMLESS), check

    def check(self, value: Any, name: str, dtype: Any) -> None:
        """Raise at once if a number that is not traced is out of range."""
        if value is not None and not is_traced(value):
            self.admit(np.asarray(value), name, Rows(0, None, np.dtype(dtype)))[1].report()

    def _masked(self, value: Any, valid: Any) -> Any:
        return value

    def _holds(self, value: Any, valid: Any) -> Any:
        return self._in_range(value).all()

    def _in_range(self, value: Any) -> Any:
        low = value > (-np.inf if self.above is None else self.above)
        high = value < (np.inf if self.below is None else self.below)
        low &= True if self.at_least is None else value >= self.at_least
        return low & high & (True if self.at_most is None else value <= self.at_most)

    def _allowed(self) -> str:
        low = _end("(", self.above) or _end("[", self.at_least) or "(-inf"
        high = _end("", self.below, ")") or _end("", self.at_most, "]") or "inf)"
        named = {
            "(-inf, inf)": "finite",
            "(0, inf)": "finite and positive, in (0, inf)",
            "[0, inf)": "finite and non-negative, in [0, inf)",
        }
        return named.get(f"{low}, {high}", f"in {low}, {high}")


def _end(before: str, bound: float | None, after: str = "") -> str:
    return "" if bound is None else f"{before}{bound:g}{after}"


@dataclass(frozen=True)
class PerRow(Real):
    """A finite number for each row, with the bounds of `Real`. Padding gets 0."""

    row_axis: ClassVar[int | None] = 0

    def convert(self, value: Any, name: str, size: int) -> Any:
        array = as_real(value, name)
        if array.shape != (size,):
            raise SelectionError(f"{name} must have shape ({size},), not {array.shape}.")
        return array

    def _masked(self, value: Any, valid: Any) -> Any:
        return namespace(value, valid).where(valid, value, 0)

    def _holds(self, value: Any, valid: Any) -> Any:
        return (self._in_range(value) | ~valid).all()


@dataclass(frozen=True, kw_only=True)
class Importance(PerRow):
    at_least: float | None = 0

    def _holds(self, value: Any, valid: Any) -> Any:
        return super()._holds(value, valid) & (value > 0).any()

    def _allowed(self) -> str:
        return f"{super()._allowed()}, and not all zero"


@dataclass(frozen=True)
class Subset(Keyword):
    """Row numbers, of which those equal to n are ignored. They are required."""

    def read(self, value: Any, name: str, size: int = 0) -> Any:
        return self.convert(value, name, size)

    def convert(self, value: Any, name: str, size: int) -> Any:
        return as_indices(value, size, name)

    def admit(self, value: Any, name: str, rows: Rows) -> tuple[Any, Diagnosis]:
        check, size = check_indices(value, rows.size, name), len(rows.valid)
        if namespace(value, rows.valid) is np:
            value = np.where(value < rows.size, value, size)
            value = np.pad(value, (0, coarse_slots(len(value)) - len(value)), constant_values=size)
        return value, check


@dataclass(frozen=True)
class Parameters(Keyword):
    """A record of the caller's own. Its per-row fields are checked, and zero in the padding.

    A sparse field of any format becomes a `BCOO`.
    """

    def convert(self, value: Any, name: str, size: int) -> Any:
        def as_leaf(leaf: Any, mark: Mark) -> Any:
            if not mark.row_axes and isinstance(leaf, jax.Array | int | float):
                return leaf
            array = as_features(leaf) if is_sparse(leaf) else as_array(leaf)
            if array.dtype.kind in "OSU":
                raise SelectionError(
                    f"The fields of {name} must hold numbers, not {leaf!r}. "
                    "Mark any other field with extend.static()."
                )
            if isinstance(array, np.ndarray) and array.dtype.kind in "iu" and not fits_jax(array):
                raise SelectionError(
                    f"A field of {name} has integers beyond 32 bits, which JAX would change. "
                    "Renumber them, with numpy.unique(values, return_inverse=True)."
                )
            if any(array.shape[axis : axis + 1] != (size,) for axis in mark.row_axes):
                raise SelectionError(
                    f"A per-row field of {name} must have {size} rows, but has shape {array.shape}."
                )
            return array

        return map_marked(as_leaf, value)

    def admit(self, value: Any, name: str, rows: Rows) -> tuple[Any, Diagnosis]:
        def masked(leaf: Any, mark: Mark) -> Any:
            if is_sparse(leaf):
                xp, entries = namespace(leaf, rows.valid), leaf.data.astype(rows.dtype)
                for axis in mark.row_axes:
                    valid = xp.take(rows.valid, leaf.indices[:, axis], mode="clip")
                    entries = xp.where(valid, entries, 0)
                return with_fields(leaf, data=entries)
            if hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating):
                leaf = leaf.astype(rows.dtype)
            for axis in mark.row_axes:
                valid = rows.valid.reshape(-1, *[1] * (leaf.ndim - axis - 1))
                leaf = namespace(leaf, valid).where(valid, leaf, np.zeros((), leaf.dtype))
            return leaf

        return map_marked(masked, value), healthy()
