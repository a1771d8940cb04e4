"""Costs that add up exactly in float32, so that rounding never breaks a budget.

A number is held in two ways, each an array whose last axis sums to it:

- As *terms*, shape (..., 3): its nearest float, the nearest float to what is left, and so on. That
  is how a `Budget` keeps float64 costs where JAX has only float32.
- As an *amount*, shape (..., 4), once it is divided by a power of two near the budget's total. The
  first three parts are whole multiples of 2⁻²², 2⁻³³ and 2⁻⁴⁴, like the digits of a fixed-point
  number, and the last is the remainder. The three have so few bits that amounts add and subtract
  part by part with no rounding in them.

Only `value_of` rounds, and that keeps the sign.
"""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import behind_barrier
from .._core.tracing import namespace

# The units of an amount's parts, for a total below 1. Sums of whole-number costs are then exact up
# to a total of 2⁵³ for at most 2¹⁴ picks, and up to 2⁴⁷ / k for any k picks.
_UNITS = 2.0**-22, 2.0**-33, 2.0**-44
_DEAREST = 2.0**60  # a cost is capped at about this many totals, so that no sum overflows
_TERMS = 3  # float32 numbers that it takes to hold a float64
_BYTE = 256  # a 32-bit integer less its last byte fits float32


def as_terms(numbers: Any) -> Any:
    """Numbers as terms: floats of JAX's own width, along a new last axis, with no digit lost."""
    dtype, xp = jax.dtypes.canonicalize_dtype(float), namespace(numbers)
    if xp is jnp:
        low = numbers.astype(int) % _BYTE if jnp.issubdtype(numbers.dtype, jnp.integer) else 0
        high = numbers - jnp.asarray(low, numbers.dtype)
        return jnp.stack(jnp.broadcast_arrays(high, low, 0), -1, dtype=dtype)
    terms, rest = [], numbers.astype(np.float64)
    with np.errstate(all="ignore"):
        for _ in range(_TERMS):
            terms.append(rest.astype(dtype))
            rest = rest - terms[-1]
    return np.stack(terms, -1)


def times_power_of_two(values: Any, exponent: Any) -> Any:
    """values · 2 ** exponent, exactly. `jnp.ldexp` calls `pow`, which a GPU may round."""
    if namespace(values, exponent) is np:
        return np.ldexp(values, exponent)
    values = jnp.asarray(values)
    info = jnp.finfo(values.dtype)
    # The power is written into a float's exponent field, in halves, since it may exceed that.
    for half in exponent // 2, exponent - exponent // 2:
        biased = jnp.clip(half, info.minexp, info.maxexp - 1) + info.maxexp - 1
        power = (biased.astype(f"int{info.bits}") << info.nmant).view(values.dtype)
        values = behind_barrier(values * power)
    return values


def as_amount(terms: Any, exponent: Any) -> Any:
    """The amount, shape (..., 4), whose value is that of `terms` divided by 2 ** exponent."""
    xp = namespace(terms, exponent)
    with np.errstate(over="ignore"):
        dear = times_power_of_two(value_of(terms), -exponent) > _DEAREST
        terms = xp.where(dear[..., None], _DEAREST, times_power_of_two(terms, -exponent))
    first, second, third = xp.moveaxis(terms, -1, 0)
    parts = []
    for unit in _UNITS:
        parts.append(xp.round((first + second + third) / unit) * unit)
        first = first - parts[-1]
    return xp.stack([*parts, first + second + third], -1)


def value_of(amount: Any) -> Any:
    """The sum of the parts along the last axis. The largest go first, since they cancel."""
    return functools.reduce(operator.add, (amount[..., i] for i in range(amount.shape[-1])))


def fits(amount: jax.Array, within: jax.Array) -> jax.Array:
    """Whether `amount` ≤ `within`, judged from their exact difference."""
    return value_of(within - amount) >= 0


def only(amounts: jax.Array, mask: jax.Array) -> jax.Array:
    """The `amounts`, shape (n, 4), with zero in the rows outside the mask."""
    return jnp.where(mask[:, None], amounts, 0)
