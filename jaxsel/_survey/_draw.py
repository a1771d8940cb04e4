"""Drawing exactly k distinct rows with given probabilities, by the ordered pivotal method.

The source is Deville and Tillé (1998). The probabilities sum to k. They are laid end to end in the
rows' order, and the line is cut into k *strata* of length 1, each of which gives one row.

Running totals in float32 would be out by a good part of a row's share, so all of this is in
integers. A stratum has T *tickets*, where T is a power of two, and a row with probability π holds π
T consecutive tickets.

1. `allot` turns the rows' rates into whole numbers of tickets, at most T each and k T in all.
2. `draw` takes one ticket from each stratum, and the row that holds it. A row may straddle two
   strata, and the odds in the second are adjusted so that it is never drawn twice.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.numerics import bits_at, safe_divisor

_STRATUM_BITS = 30  # twice a stratum's tickets still fit in an int32
_TOTAL_BITS = 44  # and so does the error of rounding all the tickets from float32


class Tickets(NamedTuple):
    """A row's probability of being drawn is exactly `held / per_stratum`."""

    held: jax.Array  # shape (n,): each row's number of tickets
    per_stratum: jax.Array  # T


def allot(rates: jax.Array, k: jax.Array) -> Tickets:
    """Share out k T tickets in proportion to the `rates`, with 1 to T for each positive rate.

    Rounding leaves the total a little off. The difference is spread evenly over the rows that can
    take or spare a ticket, until it is gone.
    """
    bits = jnp.minimum(_STRATUM_BITS, _TOTAL_BITS - (32 - jax.lax.clz(k)))
    per_stratum = jnp.int32(1) << bits
    least, most = (rates > 0).astype(jnp.int32), (rates > 0) * per_stratum

    def shortfall(held: jax.Array) -> jax.Array:
        # Both terms wrap around, but their difference is small, and so comes out right.
        return k * per_stratum - held.sum(dtype=jnp.int32)

    def movable(held: jax.Array) -> jax.Array:
        return jnp.where(shortfall(held) > 0, held < most, (held > least) & (shortfall(held) < 0))

    def share_out(held: jax.Array) -> jax.Array:
        free = movable(held)
        ranks = jnp.cumsum(free, dtype=jnp.int32)
        each, extra = jnp.divmod(shortfall(held), safe_divisor(ranks[-1]))
        return held + (free * (each + (ranks <= extra))).clip(least - held, most - held)

    held = jnp.round(_capped(rates, k) * per_stratum).astype(jnp.int32).clip(least, most)
    # A round either ends the shortfall or takes a row to its limit, where it then stays.
    return Tickets(jax.lax.while_loop(lambda x: movable(x).any(), share_out, held), per_stratum)


def _capped(rates: jax.Array, k: jax.Array) -> jax.Array:
    """The probabilities min(1, s · rates), for the scale s at which they sum to k."""

    def scaled(certain: jax.Array) -> jax.Array:
        scale = (k - certain.sum()) / safe_divisor(jnp.where(certain, 0, rates).sum())
        return jnp.where(certain, 1, scale * rates)

    none = jnp.zeros(len(rates), bool)
    return scaled(jax.lax.while_loop(lambda x: scaled(x).max() > 1, lambda x: scaled(x) >= 1, none))


def draw(key: jax.Array, tickets: Tickets, slots: int) -> jax.Array:
    """The row drawn in each stratum, shape (slots,), by Deville's systematic sampling.

    That is the pivotal method in a fixed order. Of a stratum's T tickets, its first row has b, and
    that row may have others, a, in the stratum before. If it was drawn there, it is passed over.
    Otherwise it is drawn here with probability b / (T − a), which makes b / T in all.

    If the first row is not drawn, one of the stratum's other T − b tickets is, uniformly. Rows are
    positions in `tickets.held`, and the entries after the k-th mean nothing.
    """
    held, total = tickets
    ends = jnp.cumsum(held, dtype=jnp.int32) & (total - 1)  # as an offset within a stratum
    strata = jnp.cumsum(ends < held, dtype=jnp.int32)  # in which those ends lie

    def holder(stratum: jax.Array, offset: jax.Array) -> jax.Array:
        """The row that holds the ticket at `offset` in each `stratum`, by binary search."""

        def narrow(step: jax.Array, passed: jax.Array) -> jax.Array:
            trial = jnp.minimum(passed + (widest >> step), len(held))
            there, end = strata[trial - 1], ends[trial - 1]
            return jnp.where(
                (there < stratum) | (there == stratum) & (end <= offset), trial, passed
            )

        steps = len(held).bit_length()
        widest = jnp.int32(2 ** (steps - 1))
        return jax.lax.fori_loop(jnp.int32(0), jnp.int32(steps), narrow, jnp.zeros_like(stratum))

    numbers = jnp.arange(slots, dtype=jnp.int32)
    first = holder(numbers, jnp.zeros_like(numbers))
    b = jnp.where(strata[first] > numbers, total, ends[first])
    a = held[first] - b
    limits = jnp.stack([jnp.full_like(b, total), total - b, total - b, total - a], axis=1)
    ticket, spare, *coins = _below(key, limits).T
    # The first row wins with probability b / T + (a / T) · b / (T − a) = b / (T − a): by a plain
    # ticket, or else by two coins. As the coins seldom matter, rounding that moves a border past
    # the end of a row seldom changes a key's sample.
    wins = (ticket < b) | (coins[0] < a) & (coins[1] < b)
    other = holder(numbers, jnp.where(ticket < b, b + spare, ticket))

    def step(last: jax.Array, choices: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        first, wins, other = choices
        row = jnp.where(wins & (first != last), first, other)
        return row, row

    return jax.lax.scan(step, jnp.int32(-1), (first, wins, other))[1]


def _below(key: jax.Array, limits: jax.Array) -> jax.Array:
    """A uniform integer below each limit: ⌊limit · u⌋, for a random 64-bit fraction u.

    `jax.random.randint` takes 32 bits modulo limits this large, which favours the low numbers.
    """
    high, low = bits_at(key, jnp.arange(limits.size).reshape(limits.shape))

    def add_bit(place: jax.Array, product: jax.Array) -> jax.Array:
        bit = jnp.where(place < 32, low, high) >> place % 32 & 1
        return (product + jnp.where(bit, limits, 0)) >> 1

    return jax.lax.fori_loop(jnp.uint32(0), jnp.uint32(64), add_bit, jnp.zeros_like(limits))
