"""Matching the keys of a quota's bounds, as in `at_most={"a": 2}`, to the rows' groups.

A key and a group may be one value in different types, such as a `datetime.date` and a
`numpy.datetime64`.
"""

import datetime
import numbers
from decimal import Decimal
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from .._core.inputs import as_array, read_classes
from .._core.status import SelectionError
from .._core.tracing import is_traced

_NUMBER, _ZONED = "a number", "a time with a zone"


class Grouping(NamedTuple):
    """The groups, numbered from 0: those of the rows, and any that only a key names."""

    codes: Any  # shape (n,): each row's group, or −1 if it is missing
    places: Any  # each key's group
    size: int  # how many groups there are, or if they are traced, could be
    names: tuple[Any, ...] | None = None  # for messages; None if the groups are traced
    column: str | None = None  # the name of the column that held the groups, for messages


def find_groups(groups: Any, keys: list[Any]) -> Grouping:
    """Number the rows' `groups`, and find each key's. A key that no row has gets a new group."""
    if is_traced(groups):
        return _find_traced(as_array(groups), keys)
    codes, present, column, dtype, has_zone = read_classes(groups, "groups")
    names, places = list(present), []
    if keys:
        place_of = {_identity(name): place for place, name in enumerate(names)}
        dtype = getattr(present[0], "dtype", dtype) if present else dtype
        for key in keys:
            if present:
                _check_kind(key, _ZONED if has_zone else _kind(present[0]))
            identity = _identity(key)
            if identity not in place_of and _kind(key) == _NUMBER:
                # 0.1 finds what float32 made of it, and the other way round.
                rounds = jnp.issubdtype(dtype, jnp.floating)
                identity = float(dtype.type(_plain(key))) if rounds else identity
            places.append(place_of.setdefault(identity, len(names)))
            names += [key] * (places[-1] == len(names))
    # As text where `jax.export` could not store them.
    shown = tuple(x if type(x) in (str, int, bool) else _plain(x) for x in names) or (None,)
    label = None if column is None or column == "" else repr(column)
    return Grouping(codes, np.array(places, np.int32), len(shown), shown, label)


def _find_traced(groups: Any, keys: list[Any]) -> Grouping:
    """`find_groups` for traced numbers. Shapes are static, so each row and key has room for one."""
    if groups.ndim != 1:
        raise SelectionError(f"groups must be 1-D, with one for each row, not {groups.shape}.")
    groups = groups.astype(jnp.int32) if groups.dtype == bool else groups
    for key in keys:
        _check_kind(key, _NUMBER)
        if jnp.issubdtype(groups.dtype, jnp.integer):
            limits = jnp.iinfo(groups.dtype)
            if not (limits.min <= key <= limits.max and key == int(key)):
                raise SelectionError(f"No group of type {groups.dtype} can be {key!r}.")
    labels = jnp.append(groups, np.array(keys, groups.dtype))
    codes = jnp.unique(labels, return_inverse=True, size=len(labels))[1].astype(jnp.int32)
    rows = jnp.where(groups == groups, codes[: len(groups)], -1)
    return Grouping(rows, codes[len(groups) :], max(len(labels), 1))


def _plain(name: Any) -> Any:
    """A group's name as a Python int, bool, float or string."""
    if isinstance(name, np.integer | np.bool_):
        return name.item()
    return float(str(name)) if isinstance(name, float | np.floating) else str(name)


def _check_kind(key: Any, kind: str) -> None:
    if _kind(key) != kind:
        raise SelectionError(
            f"A Quota has a bound for {key!r}, which is {_kind(key)}, but each of its groups is "
            f"{kind}. Convert the keys to the groups' type."
        )


def _kind(name: Any) -> str:
    """The kind of a group's name, in words for a message. Names of different kinds never match."""
    if isinstance(name, datetime.timedelta | np.timedelta64):
        return "a duration"
    if isinstance(name, datetime.date | np.datetime64):
        return "a date or time with no zone" if getattr(name, "tzinfo", None) is None else _ZONED
    if isinstance(name, numbers.Real | Decimal | np.bool_):
        return _NUMBER if name == name else "missing"
    if isinstance(name, str | bytes):
        return "a string" if isinstance(name, str) else "bytes"
    return f"of type {type(name).__name__}"


def _identity(name: Any) -> Any:
    """A form of a name that is equal, and hashes alike, whichever library's type it came in."""
    if hasattr(name, "to_numpy"):  # a time of pandas, which has nanoseconds
        name = name.to_numpy()
    elif isinstance(name, datetime.datetime) and name.tzinfo is not None:
        name = np.datetime64(name.astimezone(datetime.UTC).replace(tzinfo=None))
    elif isinstance(name, datetime.date):
        name = np.datetime64(name)
    elif isinstance(name, datetime.timedelta):
        name = np.timedelta64(name)
    if isinstance(name, np.datetime64 | np.timedelta64):
        seconds = name.astype(f"{name.dtype.kind}8[s]")
        return int(seconds.astype(np.int64)), float((name - seconds) / np.timedelta64(1, "ns"))
    inexact = isinstance(name, np.floating) or (isinstance(name, Decimal) and name != int(name))
    return float(name) if inexact else name
