"""Orders, samples and sums that padding does not change, and that are quick to compile."""

import jax
import jax.numpy as jnp
import numpy as np

from .._constraints import times_power_of_two
from .._core.numerics import safe_divisor

_UNIT_BITS = 29  # of the 31 in an int32, which leaves room for rounding up


def order_by(keys: jax.Array, highest: int = 1) -> jax.Array:
    """A stable argsort of whole numbers up to `highest`.

    On CPU, XLA sorts bare integers several times sooner than pairs. So each pass packs some of a
    key's bits above those of its position.
    """
    bits = max(len(keys) - 1, 1).bit_length()
    positions = order = jnp.arange(len(keys), dtype=jnp.uint32)
    for shift in range(0, highest.bit_length(), 32 - bits):
        digits = (keys[order] if shift else keys).astype(jnp.uint32) >> shift
        places = jnp.sort(digits << bits | positions, stable=False) & np.uint32(2**bits - 1)
        order = order[places] if shift else places
    return order.astype(jnp.int32)


def members_of(mask: jax.Array) -> jax.Array:
    """All row numbers: first those where the mask is True, and then the others, each in order."""
    return order_by(~mask)


def hashed(numbers: jax.Array) -> jax.Array:
    """32 well-mixed bits for each whole number, by the finaliser of MurmurHash3."""
    words = numbers.astype(jnp.uint32) + np.uint32(1)
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):
        words = (words ^ (words >> shift)) * np.uint32(factor)
    return words ^ (words >> 16)


def seed_of(key: jax.Array) -> jax.Array:
    """A 32-bit seed for `uniforms_for`, hashed from a JAX key."""
    words = jax.random.key_data(key)
    return hashed(hashed(words) + jnp.arange(len(words), dtype=jnp.uint32)).sum(dtype=jnp.uint32)


def uniforms_for(seed: jax.Array, numbers: jax.Array) -> jax.Array:
    """A hashed float in (0, 1) for each number: good for breaking ties, not for exact sampling."""
    return ((hashed(hashed(numbers) + seed) >> 9).astype(jnp.float32) + 0.5) * 2.0**-23


def spread(mask: jax.Array, count: jax.Array | int, room: int) -> tuple[jax.Array, jax.Array]:
    """An even sample of up to `count` rows of a mask, in an array of the static length `room`.

    Returns the row numbers, and a mask of the entries that belong to the sample. The mask's rows
    are cut into equal runs, and one is taken from each at a hashed place, in case they repeat in a
    cycle.
    """
    total, runs = mask.sum(dtype=jnp.uint32), jnp.arange(room, dtype=jnp.uint32)
    count = jnp.minimum(jnp.minimum(count, room).astype(jnp.uint32), total)
    length, spare = jnp.divmod(total, jnp.maximum(count, 1))
    starts = runs * length + runs * spare // jnp.maximum(count, 1)
    places = jnp.where(runs < count, starts + hashed(runs) % jnp.maximum(length, 1), runs)
    return members_of(mask)[places], runs < count


def exact_units(values: jax.Array, bound: jax.Array) -> tuple[jax.Array, jax.Array]:
    """round(values / unit) as int32, and the unit: a power of two, about `bound` / 2²⁹.

    Any sum of the values must stay within `bound`. Sums of integers do not depend on their order,
    which an accelerator leaves to chance.
    """
    fraction, exponent = jnp.frexp(safe_divisor(bound))
    unit = times_power_of_two(jnp.ones((), values.dtype), exponent - (fraction == 0.5) - _UNIT_BITS)
    unit = jnp.maximum(unit, jnp.finfo(values.dtype).tiny)
    return jnp.round(values * (1 / unit)).astype(jnp.int32), unit


def rounded(mean: jax.Array) -> jax.Array:
    """A mean over the pool, rounded to 12 bits, so that the order of its sum seldom shows."""
    return jax.lax.reduce_precision(mean, jnp.finfo(mean.dtype).nexp, 12)
