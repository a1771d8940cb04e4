"""The kinds of keyword that a method can declare, such as `alpha=Real(0.5, above=0)`.

An argument passes through two steps:

1. `read` puts in the default, and `convert` checks the type and the shape. Those are known even
   under `jit`, so a fault is raised at once.
2. `validate` checks the values, which may be traced, so it gives a `Diagnosis` and never raises.
   It also gives the argument its final form: in the data's precision, and harmless in the padding.
"""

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

_HARMLESS = 0.5  # stands in for a refused value, and is in every built-in keyword's range


class Rows(NamedTuple):
    """The rows that a keyword's values are checked against, and the data's floating-point type."""

    size: int  # the caller's n
    valid: Any  # the mask of the valid rows, which is longer than n if the call is padded
    dtype: np.dtype


@dataclass(frozen=True)
class Keyword(abc.ABC):
    """How an argument is converted and checked. Passing None means passing its `default`."""

    default: Any = None
    is_static: ClassVar[bool] = False  # whether each new value compiles a new program
    row_axis: ClassVar[int | None] = None  # the axis with an entry for each row, if there is one

    def read(self, value: Any, name: str, size: int = 0) -> Any:
        """The argument, or else the default, converted for data of `size` rows. None stays None."""
        value = self.default if value is None else value
        return None if value is None else self.convert(value, name, size)

    @abc.abstractmethod
    def convert(self, value: Any, name: str, size: int) -> Any:
        """Check the type and the shape, which are known under `jit` too, and return the value."""

    def validate(self, value: Any, name: str, rows: Rows) -> tuple[Any, Diagnosis]:
        """Check the numbers. Returns the value that the method is given, and the diagnosis."""
        return value, healthy()


@dataclass(frozen=True)
class PoolKeyword(Keyword):
    """An argument that changes the method's pool, by `restrict`, and is not passed to it."""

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
    """A static True or False."""

    def convert(self, value: Any, name: str, size: int) -> bool:
        return as_switch(value, name)


@dataclass(frozen=True)
class Count(Static):
    """A static Python int, with `at_least` as its lower bound."""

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

    def validate(self, value: Any, name: str, rows: Rows) -> tuple[Any, Diagnosis]:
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
            self.validate(np.asarray(value), name, Rows(0, None, np.dtype(dtype)))[1].report()

    def _masked(self, value: Any, valid: Any) -> Any:
        """The value, with harmless numbers in the rows that are not `valid`, if it has rows."""
        return value

    def _holds(self, value: Any, valid: Any) -> Any:
        """Whether the whole value is acceptable, as one boolean."""
        return self._in_range(value).all()

    def _in_range(self, value: Any) -> Any:
        low = value > (-np.inf if self.above is None else self.above)
        high = value < (np.inf if self.below is None else self.below)
        low &= True if self.at_least is None else value >= self.at_least
        return low & high & (True if self.at_most is None else value <= self.at_most)

    def _allowed(self) -> str:
        """The acceptable values, in words that follow "must be"."""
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
    """A weight for each row: finite, not negative, and not zero in every valid row."""

    at_least: float | None = 0

    def _holds(self, value: Any, valid: Any) -> Any:
        return super()._holds(value, valid) & (value > 0).any()

    def _allowed(self) -> str:
        return f"{super()._allowed()}, and not all zero"


@dataclass(frozen=True)
class Subset(Keyword):
    """A required array of row numbers, of which those equal to n are ignored.

    An eager call pads it to a shared length. Its ignored entries then hold the padded n.
    """

    def read(self, value: Any, name: str, size: int = 0) -> Any:
        return self.convert(value, name, size)

    def convert(self, value: Any, name: str, size: int) -> Any:
        return as_indices(value, size, name)

    def validate(self, value: Any, name: str, rows: Rows) -> tuple[Any, Diagnosis]:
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

    def validate(self, value: Any, name: str, rows: Rows) -> tuple[Any, Diagnosis]:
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
