"""Reading labels, groups and times of any type as integer codes, in their sorted order."""

import datetime
import numbers
from decimal import Decimal
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..status import Diagnosis, SelectionError, Status, require
from ..tracing import is_traced
from ._arrays import as_array, as_count, on_device
from ._containers import to_numpy
from ._frames import Column, read_series

_TIMES = datetime.date, datetime.timedelta, np.datetime64, np.timedelta64


class Classes(NamedTuple):
    """The distinct values of a column."""

    codes: np.ndarray  # each row's position in `names`, or −1 if its value is missing
    names: tuple[Any, ...]  # sorted. Times keep their NumPy types.
    column: Any  # the column's own name, if it has one
    dtype: np.dtype
    has_zone: bool  # whether NumPy's times among the names stand for times with a zone


def read_classes(labels: Any, name: str) -> Classes:
    """The distinct values of a column, and each row's code among them. `name` is for messages.

    None, NaN, NaT, NA, nulls and masked entries all count as missing.
    """
    values, missing, column, has_zone = read_series(labels) or _as_column(labels)
    if values.ndim != 1:
        shape = (len(missing), *values.shape[1:]) if values.ndim else ()
        raise SelectionError(f"{name} must be 1-D, with one for each row, but has shape {shape}.")
    if values.dtype.kind in "biufmM":
        distinct, places = np.unique(values, return_inverse=True)
        distinct = distinct[distinct == distinct]  # NaN and NaT come last
        places[places >= len(distinct)] = -1
        names = list(distinct) if values.dtype.kind in "mM" else distinct.tolist()
    else:  # hashing is many times quicker than sorting strings
        cells = values.tolist()
        try:
            names = sorted(filter(_is_present, set(cells)))
        except TypeError as error:
            raise SelectionError(
                f"{name} must be all numbers or all strings, or all dates: {error}."
            ) from None
        place_of = {label: place for place, label in enumerate(names)}
        places = np.array([place_of.get(cell, -1) for cell in cells])
    codes = np.full(len(missing), -1, np.int32)
    codes[~missing] = places
    return Classes(codes, tuple(names), column, values.dtype, has_zone)


def _as_column(labels: Any) -> Column:
    """A list or an array as a `Column`. Only masked entries are marked as missing here."""
    if isinstance(labels, np.ma.MaskedArray) and labels.ndim == 1:
        return Column(labels.compressed(), np.ma.getmaskarray(labels))
    if isinstance(labels, list | tuple) and len(set(map(type, labels))) > 1:
        # NumPy would give them one type: "nan" among strings, and floats for long ids.
        values = np.fromiter((None if x is np.ma.masked else x for x in labels), object)
    else:
        values = to_numpy(labels)
    return Column(values, np.zeros(values.shape[:1], bool))


def _is_present(label: Any) -> bool:
    """Whether a label is not None, NaN, NaT or NA. The last three do not equal themselves."""
    same = label == label
    return label is not None and (same is True or same is np.True_)


def as_classes(
    labels: Any, classes: int | None, name: str = "labels"
) -> tuple[jax.Array, tuple[Any, ...]]:
    """Each label's position among the sorted classes, or −1 if it has none; and those classes.

    If the number of `classes` is given, as it must be for traced labels, the classes are 0 to
    classes − 1, and any other label gets −1.
    """
    count = None if classes is None else as_count(classes, "classes", minimum=1)
    if is_traced(labels) or (count and isinstance(labels, jax.Array)):
        array = as_array(labels)
        if array.ndim != 1 or array.size == 0:
            raise SelectionError(
                f"{name} must be 1-D, with one for each row, but has shape {array.shape}."
            )
        if count is None:
            raise SelectionError(f"{name} is traced, so pass the number of classes as classes=.")
        known = (array >= 0) & (array < count) & (array == array.astype(jnp.int32))
        return jnp.where(known, array.astype(jnp.int32), -1), tuple(range(count))
    codes, names = read_classes(labels, name)[:2]
    if len(codes) == 0:
        raise SelectionError(f"{name} must be 1-D, with one for each row, but has shape (0,).")
    if count is not None:
        place_of = {place: place for place in range(count)}
        places = np.array([*(place_of.get(label, -1) for label in names), -1], np.int32)
        return on_device(places[codes]), tuple(place_of)
    if not names:
        raise SelectionError(f"Every entry of {name} is missing.")
    return on_device(codes), names


def as_ranks(values: Any, name: str) -> Any:
    """Each number's or time's rank among the distinct values, from 0, or NaN if it is missing.

    Ranks keep the order of values that float32 could not tell apart. Traced values are returned as
    they are.
    """
    if is_traced(values):
        return as_array(values)
    codes, names = read_classes(values, name)[:2]
    if names and not isinstance(names[0], (numbers.Real, Decimal, np.bool_, *_TIMES)):
        raise SelectionError(
            f"{name} must hold real numbers, dates or timestamps, but has {names[0]!r}."
        )
    return np.where(codes >= 0, codes, np.nan)


def check_classes(
    known: jax.Array, valid: jax.Array, name: str | None = None, advice: str = ""
) -> Diagnosis:
    """Check that every `valid` row is in the mask `known`, of the rows that have a class.

    The message is about labels and `classes=`, unless `name` says which other argument it is.
    """
    missing = valid & ~known
    fault = "The label of row {0} is missing, or is not from 0 to classes − 1."
    if name is not None:
        text = name.replace("{", "{{").replace("}", "}}")
        fault = f"In {text}, the entry of row {{0}} is missing."
    message = f"{fault} Repair it, or leave it out with valid=. {advice}".rstrip()
    return require(~missing.any(), Status.INVALID_ARGUMENT, message, missing.argmax())
