"""Which picks keep a selection able to meet its quotas and budgets.

A quota gives each group a lower and an upper bound on its picks. A group is *in need* while it is
below its lower bound. Its *reserved* rows are the cheapest open ones that would bring it there. A
row may be picked next if:

1. Its group is below its upper bound.
2. Its group is in need, or more picks remain than all the groups in need require.
3. Its cost fits what is unspent.
4. The rows that would then be reserved still fit too.

This looking ahead is exact for one quota and one budget: a search that obeys it never reaches a
dead end. With more, each is judged alone, and `_feasible.py` repairs a dead end.

Throughout, `chosen` is the mask of the picks so far, and `left` that of the candidates still open.
Costs are *amounts*: floats along a last axis that add up exactly (see `_amounts.py`).
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.inputs import Pool
from .._core.numerics import safe_divisor
from .._core.records import per_row, record, static_value, unsized
from .._core.status import Diagnosis, Status, healthy, require
from ._amounts import fits, only, times_power_of_two, value_of
from ._feasible import check_feasible

UNBOUNDED = int(np.iinfo(np.int32).max)  # the upper bound of a group that has none
_ORDER_OF_SUM = 2.0**-42  # how far each pick's rounding may overspend, in a budget's own units
# A shortlist ranks by log odds − 4 log cost, so that it is mostly of cheap rows.
_COST_WEIGHT = 4


@record
class Groups:
    """A quota, as arrays.

    Attributes:
        codes: Shape (n,). Each row's group, numbered from 0.
        lower: The fewest picks from each group.
        upper: The most picks from each group.
    """

    codes: jax.Array = per_row()
    lower: jax.Array = unsized()
    upper: jax.Array = unsized()

    def totals(self, values: jax.Array) -> jax.Array:
        """The sum of per-row `values` within each group. For a mask, that is a count."""
        values = values.astype(jnp.int32) if values.dtype == bool else values
        return jax.ops.segment_sum(values, self.codes, len(self.lower))

    def needed(self, chosen: jax.Array) -> jax.Array:
        """How many more picks each group needs to reach its lower bound."""
        return jnp.maximum(self.lower - self.totals(chosen), 0)


@record
class Costs:
    """A budget, as arrays.

    Attributes:
        costs: Shape (n, 4). Each row's cost, as an amount in units of 2 ** exponent.
        total: Shape (4,). The most to spend, in the same form.
        exponent: That of the caller's total, so that the total is about 1 in these units.
    """

    costs: jax.Array = per_row()
    total: jax.Array = unsized()
    exponent: jax.Array

    def spent(self, rows: jax.Array) -> jax.Array:
        """The total cost of the rows in a mask, as an amount."""
        return only(self.costs, rows).sum(axis=0)

    def unspent(self, chosen: jax.Array) -> jax.Array:
        return self.total - self.spent(chosen)

    def order(self, codes: jax.Array) -> jax.Array:
        """The row numbers, sorted by their groups' `codes`, and then by exact cost."""
        rounded = value_of(self.costs)
        return jnp.lexsort((value_of(self.costs.at[:, 0].add(-rounded)), rounded, codes))


@static_value
class _WithAmounts:
    """A message whose numbers are the bits of two float32 values."""

    template: str

    def format(self, *bits: int) -> str:
        return self.template.format(*np.array(bits, np.int32).view(np.float32).tolist())


@record
class Limits:
    """All the constraints of a call. `allowed` and `accepts` need it to be `prepared` first."""

    quotas: tuple[Groups, ...]
    budgets: tuple[Costs, ...]
    _orders: Any = None  # for each budget and quota, the rows by group and then by cost

    @property
    def looks_ahead_exactly(self) -> bool:
        """Whether a search that picks only `allowed` rows can never reach a dead end."""
        return len(self.quotas) == 0 or (len(self.quotas) == 1 and len(self.budgets) <= 1)

    def prepared(self) -> "Limits":
        """The same limits, with the sorting that every step of a search needs."""
        orders = [[b.order(q.codes) for q in self.quotas] for b in self.budgets]
        return replace(self, _orders=orders)

    def shares(self) -> jax.Array | float:
        """Each row's Σ cost / total over the budgets, kept above zero; or 1 with no budget."""
        shares = sum(value_of(x.costs) / safe_divisor(value_of(x.total)) for x in self.budgets)
        return jnp.maximum(shares, 1e-9) if self.budgets else 1.0

    def allowed(self, chosen: jax.Array, left: jax.Array, k: Any) -> jax.Array:
        """The mask of the rows that may be picked next, by rules 1 to 4, out of at most k picks."""
        slots = k - chosen.sum()
        allowed = left & (slots > 0)
        for quota in self.quotas:
            needed = quota.needed(chosen)
            is_open = (quota.totals(chosen) < quota.upper) & ((needed > 0) | (slots > needed.sum()))
            allowed &= is_open[quota.codes]
        for budget, orders in zip(self.budgets, self._orders, strict=True):
            unspent = budget.unspent(chosen)
            allowed &= fits(budget.costs, unspent)
            for quota, order in zip(self.quotas, orders, strict=True):
                reserved, _, last = _cheapest(quota, order, chosen, left)
                # A pick from a group in need takes the place of its dearest reserved row.
                extra = budget.costs - quota.totals(only(budget.costs, last))[quota.codes]
                allowed &= (value_of(extra) <= 0) | fits(extra, unspent - budget.spent(reserved))
        return allowed

    def accepts(
        self, chosen: jax.Array, left: jax.Array, k: Any, rows: jax.Array, offered: jax.Array
    ) -> jax.Array:
        """Which of several rows may all be picked at once, as a mask over `rows`.

        `rows` holds row numbers, best first, and `offered` masks those that are proposed. Each of
        them must be `allowed` on its own. Earlier ones have priority, and the first is always
        accepted.
        """
        slots, accepted, needy = k - chosen.sum(), offered, []
        for quota in self.quotas:
            codes, needed = quota.codes[rows], quota.needed(chosen)
            ranks = ranks_within(codes, accepted, jnp.argsort(codes, stable=True))
            accepted &= ranks < (quota.upper - quota.totals(chosen))[codes]
            needy.append(ranks < needed[codes])
            accepted &= needy[-1] | (jnp.cumsum(accepted & ~needy[-1]) <= slots - needed.sum())
        for budget, orders in zip(self.budgets, self._orders, strict=True):
            costs, unspent = budget.costs[rows], budget.unspent(chosen)
            for quota, order, in_need in zip(self.quotas, orders, needy, strict=True):
                reserved, cheapest, _ = _cheapest(quota, order, chosen, left)
                least = quota.totals(only(budget.costs, cheapest))[quota.codes[rows]]
                saved = jnp.where(reserved[rows, None], costs, least)
                extra = only(costs - only(saved, in_need), accepted)
                spare = unspent - budget.spent(reserved)
                accepted &= (value_of(extra) == 0) | fits(jnp.cumsum(extra, axis=0), spare)
            accepted &= fits(jnp.cumsum(only(costs, accepted), axis=0), unspent)
        accepted &= jnp.cumsum(accepted) <= slots
        first = offered & (jnp.cumsum(offered) == 1)
        return jnp.where((accepted & first).any(), accepted, first)

    def swaps(self, picks: jax.Array, rows: jax.Array) -> jax.Array:
        """Whether each of `rows` may replace each of `picks`, in one swap. Shape (rows, picks).

        The picks must meet the constraints. An empty slot among them holds n, and may be filled.
        """
        size = len(self.quotas[0].codes if self.quotas else self.budgets[0].costs)
        chosen, filled = as_mask(picks, size), picks < size
        allowed = jnp.ones((len(rows), len(picks)), bool)
        for quota in self.quotas:
            counts, entering, leaving = quota.totals(chosen), quota.codes[rows], quota.codes[picks]
            may_leave = ~filled | (counts > quota.lower)[leaving]
            same = filled & (entering[:, None] == leaving)
            allowed &= same | ((counts < quota.upper)[entering, None] & may_leave)
        for budget in self.budgets:
            extra = budget.costs[rows, None] - only(budget.costs[picks], filled)
            allowed &= fits(extra, budget.unspent(chosen))
        return allowed

    def may_replace(self, rows: jax.Array, picks: jax.Array) -> jax.Array:
        """Whether `rows[i]` may replace `picks[i]`, whatever other swaps are made with it.

        That holds if it is in the same groups, and costs no more.
        """
        same = [quota.codes[rows] == quota.codes[picks] for quota in self.quotas]
        cheap = [fits(budget.costs[rows], budget.costs[picks]) for budget in self.budgets]
        return jnp.stack(same + cheap).all(axis=0)

    def shortlist(self, odds: jax.Array, among: jax.Array, count: Any, multiple: int) -> jax.Array:
        """A mask of about `count` of the rows `among`, which have high log `odds` and low costs.

        Each group's share of it lies within `multiple` times the quotas' bounds, so that a search
        among these rows has a choice in every group.
        """

        def times(bound: jax.Array) -> jax.Array:
            return jnp.where(bound > UNBOUNDED // multiple, UNBOUNDED, multiple * bound)

        order = jnp.argsort(_COST_WEIGHT * jnp.log(self.shares()) - odds)
        quotas = tuple(
            Groups(x.codes, jnp.minimum(times(x.lower), x.totals(among)), times(x.upper))
            for x in self.quotas
        )
        nothing = jnp.zeros_like(among)
        listed = Limits(quotas, (), []).accepts(nothing, among, count, order, among[order])
        return nothing.at[order].set(listed)

    def met(self, chosen: jax.Array, k: Any) -> jax.Array:
        """Whether the picks meet every constraint, and unless there is a budget, number k."""
        met = jnp.bool_(True) if self.budgets else chosen.sum() == k
        for quota in self.quotas:
            counts = quota.totals(chosen)
            met &= jnp.all((quota.lower <= counts) & (counts <= quota.upper))
        for budget in self.budgets:
            # Past 2¹⁴ picks, the order of a sum may matter.
            met &= value_of(budget.unspent(chosen)) >= -_ORDER_OF_SUM * chosen.sum()
        return met

    def check(self, indices: jax.Array, pool: Pool) -> Diagnosis:
        """Check the final picks, whichever search made them, and if they fail, say why."""
        met = self.met(as_mask(indices, len(pool.valid)), pool.k)
        checks, nothing = healthy(), jnp.zeros_like(pool.valid)
        for budget, orders in zip(self.budgets, self.prepared()._orders, strict=True):
            for quota, order in zip(self.quotas, orders, strict=True):
                least = budget.spent(_cheapest(quota, order, nothing, pool.candidates)[0])
                values = value_of(jnp.stack([least, least - budget.total]))
                values = times_power_of_two(values, budget.exponent)
                amounts = values.astype(jnp.float32).view(jnp.int32)
                message = _WithAmounts(
                    "The Quota cannot be met within the Budget: the cheapest rows that meet it "
                    "cost {0:g}, which is {1:g} over the total."
                )
                affordable = met | fits(least, budget.total)
                checks |= require(affordable, Status.INVALID_ARGUMENT, message, *amounts)
        if not self.looks_ahead_exactly:
            checks |= check_feasible(~met & checks.usable, pool.candidates, pool.k, self)
        return checks | require(
            met,
            Status.INVALID_ARGUMENT,
            "Each constraint can be met, but the search found no selection that meets all. "
            "Loosen one. A selector of your own keeps to them by calling extend.greedy.",
        )


def as_mask(indices: jax.Array, size: int) -> jax.Array:
    """The mask of shape (size,) that is True at `indices`. Those from `size` on are ignored."""
    return jnp.zeros(size, bool).at[indices].set(True, mode="drop")


def _cheapest(
    quota: Groups, order: jax.Array, chosen: jax.Array, left: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Three masks: the reserved rows; the cheapest of them in each group; and the dearest.

    `order` lists the rows by group and then by cost.
    """
    ranks, needed = ranks_within(quota.codes, left, order), quota.needed(chosen)[quota.codes]
    reserved = left & (ranks < needed)
    return reserved, reserved & (ranks == 0), reserved & (ranks == needed - 1)


def ranks_within(codes: jax.Array, counted: jax.Array, order: jax.Array) -> jax.Array:
    """How many counted rows of its own group precede each row, in an order that is by group."""
    flags, groups = counted[order].astype(jnp.int32), codes[order]
    before = jnp.cumsum(flags) - flags
    starts = jnp.where(groups != jnp.roll(groups, 1), before, 0)
    return jnp.zeros_like(before).at[order].set(before - jax.lax.cummax(starts))
