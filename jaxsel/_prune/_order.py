"""The final k picks: those grown and those sampled, with a fair share for each rare class.

1. List the rows by tier: the grown picks, the sample, other rows at random, copies of other rows,
   rows of no importance, and last the suspects.
2. Each class is owed its share of the picks, by importance. For a class of over half the mean size,
   that is scaled down to the share of a class of half the mean size. Mark its first rows in the
   list, as many as it is owed, but no suspects.
3. Put each class's first row at the front, even if the class has only suspects. Follow them with
   the other marked rows and the first of the unmarked ones, up to k, and then with the rest.
4. Take the first k. Under constraints, go down the list and take each row that they allow.
"""

import jax
import jax.numpy as jnp

from .._constraints import first_allowed, ranks_within
from .._core.compilation import stage
from .._core.numerics import safe_divisor
from .._neighbors import order_by
from ..extend import Pool
from ._audit import SUSPECT
from ._examples import Examples

_RARE = 0.5  # of the mean size of a class. Up to this size, a class is owed its whole share.
_ROUNDING = 1e-3  # of a row, so that a share that is a whole number is not rounded up
_GROWN, _SAMPLED, _SPARE, _COPY, _UNIMPORTANT, _SUSPECT, _BARRED = range(7)


def relative_costs(pool: Pool) -> jax.Array | float:
    """Each row's cost over one pick's share of the budgets, but at least 1."""
    if pool.limits is None or not pool.limits.budgets:
        return 1.0
    return jnp.maximum(pool.k * pool.limits.shares(), 1)


@stage("slots", work="light")
def final_picks(
    examples: Examples,
    pool: Pool,
    grown: jax.Array,
    drawn: jax.Array,
    keys: jax.Array,
    believed: jax.Array,
    margins: jax.Array,
    importance: jax.Array,
    slots: int,
) -> tuple[jax.Array, jax.Array]:
    """The picks, shape (slots,), and the mask of suspect rows.

    `grown` lists rows, `drawn` is the mask of the sample, and `keys` give the random order.
    `believed` and `margins` are those of the verdicts on the labels.
    """
    suspect = margins < SUSPECT
    size, rows = len(keys), jnp.arange(len(keys), dtype=jnp.int32)
    turns = jnp.full(size, size).at[grown].set(rows, mode="drop")
    is_copy = examples.groups.leaders != rows
    tiers = jnp.select(
        [~pool.candidates, turns < size, drawn, suspect, importance <= 0, is_copy],
        [_BARRED, _GROWN, _SAMPLED, _SUSPECT, _UNIMPORTANT, _COPY],
        _SPARE,
    )
    order = jnp.lexsort((jnp.where(suspect, -margins, keys), turns, tiers)).astype(jnp.int32)

    # From here on, arrays are in the order of the list.
    codes, tiers = jnp.where(pool.candidates, examples.codes, examples.classes)[order], tiers[order]
    ranks = ranks_within(codes, jnp.ones(size, bool), order_by(codes, examples.classes))
    ranks += examples.class_sizes(pool.labeled)[codes]
    owed = _owed(examples, pool, believed, importance)[codes]
    first = (ranks == 0) & (tiers < _BARRED) & (importance[order] > 0)
    marked = first | ((ranks < owed) & (tiers < _UNIMPORTANT))
    taken = marked | (jnp.cumsum(~marked) <= pool.k - marked.sum())
    turn = jnp.select([first, taken & (tiers < _BARRED)], [0, 1], 2)
    order = order[order_by(turn, 2)]
    return order[:slots] if pool.limits is None else first_allowed(order, pool, slots), suspect


def _owed(examples: Examples, pool: Pool, believed: jax.Array, importance: jax.Array) -> jax.Array:
    """The number of rows, kept ones included, that each class is owed. Shape (classes,)."""
    counts = examples.class_sizes(believed).astype(importance.dtype)
    masses = jax.ops.segment_sum(believed * importance, examples.codes, examples.classes)
    mean = counts.sum() / safe_divisor(jnp.sum(counts > 0, dtype=counts.dtype))
    shares = (
        masses / safe_divisor(masses.sum()) * jnp.minimum(_RARE * mean / safe_divisor(counts), 1)
    )
    return jnp.ceil((pool.k + pool.labeled.sum()).astype(shares.dtype) * shares - _ROUNDING)
