"""Constraints as the caller states them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._core.inputs import as_array, as_real
from .._core.records import as_pytree, static
from .._core.status import SelectionError
from .._core.tracing import is_sharded, is_traced, namespace
from ._amounts import as_terms
from ._groups import Grouping, find_groups
from ._limits import UNBOUNDED

_LEAST_ROUNDING = 1e-12  # the share by which float64 costs may exceed a total


@as_pytree
@dataclass(init=False, frozen=True, eq=False, repr=False)
class Quota:
    """Bounds on how many of the new picks come from each group. A pytree.

    A bound is one number for every group that has a valid row, or a dict by group, which leaves the
    other groups free. Its numbers may be traced.

    Args:
        groups: Each row's group, shape (n,): numbers, strings or dates. Keys must be of that kind.
        at_least: The fewest picks from a group.
        at_most: The most picks from a group.

    >>> import jaxsel
    >>> balanced = Quota(["a", "a", "a", "b"], at_most=1)
    >>> sorted(jaxsel.select([[0], [1], [2], [3]], 2, constraints=balanced).indices.tolist())[1]
    3
    """

    _codes: Any  # each row's group, or −1 if it is missing
    _lower: Any  # each group's fewest picks; negative if the caller's bound is negative or NaN
    _upper: Any  # each group's most picks, in the same form
    _listed: Any  # the groups that `at_least` names, which must be served even if they have no rows
    _names: tuple[Any, ...] | None = static()  # the groups' names, for messages
    _column: str | None = static()  # the name of the groups' column, for messages

    def __init__(
        self,
        groups: ArrayLike,
        *,
        at_least: float | jax.Array | Mapping[Any, float | jax.Array] | None = None,
        at_most: float | jax.Array | Mapping[Any, float | jax.Array] | None = None,
    ) -> None:
        if at_least is None and at_most is None:
            raise SelectionError("A Quota needs at_least=, at_most= or both.")
        listed, capped = ([*x] if isinstance(x, Mapping) else [] for x in (at_least, at_most))
        found = find_groups(groups, listed + capped)
        first, second = found.places[: len(listed)], found.places[len(listed) :]
        vars(self).update(
            _codes=found.codes,
            _lower=_by_group(at_least, "at_least", first, found),
            _upper=_by_group(at_most, "at_most", second, found),
            _listed=_placed(np.zeros(found.size, bool), first, True),
            _names=found.names,
            _column=found.column,
        )


def _by_group(bound: Any, name: str, places: Any, groups: Grouping) -> Any:
    """The bound `name` as an int32 for each group, from one number or from a dict.

    `places` has the group of each of the dict's keys. A fraction is rounded to the stricter side.
    """
    free, by_key = 0 if name == "at_least" else UNBOUNDED, isinstance(bound, Mapping)
    given = [free if x is None else x for x in (bound.values() if by_key else [bound])]
    if shape := next(filter(None, map(np.shape, given)), None):
        raise SelectionError(f"{name} must be one number or a dict by group, not of shape {shape}.")
    numbers = _as_numbers(given, name)
    xp = namespace(numbers)
    if not jnp.issubdtype(numbers.dtype, jnp.integer):
        rounded = (xp.ceil if name == "at_least" else xp.floor)(numbers)
        numbers = xp.where(numbers >= 0, rounded, -1)
    finite = numbers.astype(xp.result_type(float)) < UNBOUNDED
    counts = xp.where(finite, xp.where(finite, numbers, 0).astype(np.int32), np.int32(UNBOUNDED))
    if by_key:
        return _placed(np.full(groups.size, free, np.int32), places, counts)
    return xp.repeat(counts, groups.size)


def _placed(array: np.ndarray, places: Any, values: Any) -> Any:
    """`array` with `values` written at `places`: in place, unless either of those is JAX's."""
    if namespace(places, values) is jnp:
        return jnp.asarray(array).at[places].set(values)
    array[places] = values
    return array


def _as_numbers(value: Any, name: str) -> Any:
    """Real numbers as a NumPy array, unless they are traced or sharded.

    Traced or sharded integers stay integers, since float32 would round them.
    """
    array = as_array(value)
    if not (is_traced(array) or (isinstance(array, jax.Array) and is_sharded(array))):
        return as_real(np.asarray(array), name)
    return array if jnp.issubdtype(array.dtype, jnp.integer) else as_real(array, name)


@as_pytree
@dataclass(init=False, frozen=True, eq=False, repr=False)
class Budget:
    """A limit on the total cost of the new picks. A pytree, whose numbers may be traced.

    k becomes the most picks allowed. Slots left over are unfilled, and the status is OK.

    Whole costs add up exactly. Others may exceed the total by their rounding, so that 3 × 0.1 fits
    0.3: by 2 parts in 10⁷ if the costs or the total are float32, and else by 1 in 10¹².

    Args:
        costs: What each row costs, shape (n,). Non-negative.
        total: The most to spend.

    >>> import jaxsel
    >>> picked = jaxsel.select([[0], [1], [2], [9]], 3, constraints=Budget([2, 2, 2, 2], 5))
    >>> picked.filled.tolist()
    [True, True, False]
    """

    # Each number is three floats whose sum it is, so that float32 loses none of its digits.
    _costs: Any  # shape (n, 3)
    _total: Any  # shape (3,)
    _rounding: float = static()  # the share of the total by which it may be exceeded

    def __init__(self, costs: ArrayLike, total: float | jax.Array) -> None:
        costs, total = _as_numbers(costs, "costs"), _as_numbers(total, "total")
        if costs.ndim != 1:
            raise SelectionError(f"costs must be 1-D, with one for each row, not {costs.shape}.")
        if total.ndim != 0:
            raise SelectionError(
                f"total must be one number, but has shape {total.shape}. Sweep it with jax.vmap."
            )
        narrow = np.dtype("f") in (costs.dtype, total.dtype)
        rounding = 2 * float(np.finfo("f").eps) if narrow else _LEAST_ROUNDING
        vars(self).update(_costs=as_terms(costs), _total=as_terms(total), _rounding=rounding)
