"""Costs that add up exactly in float32.

An amount is an array of parts along its last axis, whose sum is its value. Each part but the last
is a short multiple of a power of two, so that amounts add and subtract part by part with no
rounding. Only `value_of` rounds, and that keeps the sign.
"""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import opaque
from .._core.tracing import namespace

# For a total below 1. Up to 2¹⁴ picks, whole costs are exact to 2⁵³; for k picks, to 2⁴⁷ / k.
_UNITS = 2.0**-22, 2.0**-33, 2.0**-44
_DEAREST = 2.0**60  # times the total, so that no sum overflows
_TERMS = 3  # of float32, to hold a float64
_BYTE = 256  # a 32-bit integer less its last byte fits float32


def as_terms(numbers: Any) -> Any:
    """Numbers as sums of floats of JAX's own width, along a new last axis, with no digit lost."""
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
        values = opaque(values * power)
    return values


def as_amount(terms: Any, exponent: Any) -> Any:
    """The terms' value over 2 ** exponent, as an amount."""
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
    """The largest parts go first, since they cancel."""
    return functools.reduce(operator.add, (amount[..., i] for i in range(amount.shape[-1])))


def fits(amount: jax.Array, within: jax.Array) -> jax.Array:
    return value_of(within - amount) >= 0


def only(amounts: jax.Array, mask: jax.Array) -> jax.Array:
    """The amounts, with zero outside a mask."""
    return jnp.where(mask[:, None], amounts, 0)
