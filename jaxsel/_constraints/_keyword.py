"""The `constraints` argument: converted, and refused where it plainly cannot be met."""

import functools
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from .._core.compilation import coarse_slots
from .._core.inputs import RECIPE, PerRow, Pool, PoolKeyword, Real, Rows, check_classes, check_count
from .._core.records import static_value
from .._core.status import Diagnosis, SelectionError, Status, require
from .._core.tracing import namespace
from ._amounts import as_amount, value_of
from ._limits import Costs, Groups, Limits
from ._stated import Budget, Quota

_COSTS, _TOTAL = PerRow(at_least=0), Real(at_least=0)
_ROUNDING_ROOM = 1.01  # a factor on the total, for the rounding of a long sum in float32
_MOST_WHOLE = 2.0**53  # beyond this every float64 is whole, however it was rounded


@static_value
class _AboutGroup:
    """A message whose first number is a group, to be given by name."""

    template: str
    names: tuple[Any, ...] | None

    def format(self, group: int, number: int) -> str:
        name = f"number {group} in sorted order" if self.names is None else repr(self.names[group])
        return self.template.format(name, number)


@dataclass(frozen=True)
class Constraints(PoolKeyword):
    """A `Quota`, a `Budget` or a list of them, which reach the method as `pool.limits`.

    `greedy` keeps to them. A result that does not is refused.
    """

    _cuts_k: ClassVar[bool] = False  # whether k is lowered to the room that the quotas leave

    def convert(self, value: Any, name: str, size: int) -> Any:
        listed = tuple(value) if isinstance(value, list | tuple) else (value,)
        for each in listed:
            if not isinstance(each, Quota | Budget):
                raise SelectionError(
                    f"{name} must be a Quota, a Budget or a list of them, not {each!r}."
                )
            what, rows = (
                ("groups", each._codes) if isinstance(each, Quota) else ("costs", each._costs)
            )
            if len(rows) != size:
                raise SelectionError(
                    f"{what} must have an entry for each of the {size} rows, not {len(rows)}."
                )
        return listed or None

    def restrict(self, value: Any, pool: Pool) -> tuple[Pool, Diagnosis]:
        """The pool with its `limits`, and the checks that each constraint alone can be met.

        With a budget, k is only the most picks allowed, and is lowered to what could be afforded.
        """
        xp = namespace(pool)
        budgets = [_as_costs(each, pool) for each in value if isinstance(each, Budget)]
        if budgets:
            pool = replace(pool, k=xp.minimum(pool.k, pool.candidates.sum(dtype=np.int32)))
        short = self._cuts_k or bool(budgets)
        quotas = [_as_groups(each, pool, short) for each in value if isinstance(each, Quota)]
        checks = check_count(pool.k, pool.candidates)
        for _, check in (*quotas, *budgets):
            checks |= check
        limits = Limits(tuple(x for x, _ in quotas), tuple(x for x, _ in budgets))
        rooms = [x.upper.sum(dtype=np.int32) for x in limits.quotas if self._cuts_k]
        # Searches size their work by k, so it is cut to what the cheapest rows would allow.
        rooms += [_affordable(x, pool) for x in limits.budgets]
        return replace(pool, k=functools.reduce(xp.minimum, rooms, pool.k), limits=limits), checks


class ConstraintsUpToK(Constraints):
    """`Constraints`, except that a k for which a quota has no room is lowered, and not refused."""

    _cuts_k = True


def _as_costs(budget: Budget, pool: Pool) -> tuple[Costs, Diagnosis]:
    """A checked budget as exact amounts (see `_amounts.py`), with no cost outside the candidates.

    Unless all costs are whole numbers, the total is raised by the budget's allowance for rounding.
    """
    xp = namespace(budget, pool)
    rows = Rows(len(pool.valid), pool.candidates, budget._costs.dtype)
    with np.errstate(invalid="ignore"):
        total, whole = _TOTAL.validate(value_of(budget._total), "total", rows)
        checks = _COSTS.validate(value_of(budget._costs), "costs", rows)[1] | whole
    terms = xp.where(pool.candidates[:, None] & checks.usable, budget._costs, 0)
    # In units of about the total, so that the scale of the costs changes nothing.
    fraction, exponent = xp.frexp(total)
    costs = as_amount(terms, exponent)
    limit = as_amount(xp.where(checks.usable, budget._total, 0), exponent)
    exact = xp.all(terms == xp.round(terms)) & (total <= _MOST_WHOLE)
    rounding = xp.where(exact, 0, budget._rounding * fraction).astype(limit.dtype)
    limit += as_amount(xp.pad(rounding[None], (0, terms.shape[1] - 1)), 0)
    return Costs(costs, limit, exponent), checks


def _affordable(budget: Costs, pool: Pool) -> Any:
    """An upper bound on the number of picks: how many of the cheapest rows fit, and at least 1."""
    xp = namespace(budget, pool)
    totals = xp.cumsum(xp.sort(xp.where(pool.candidates, value_of(budget.costs), np.inf)))
    return xp.maximum(xp.sum(totals <= _ROUNDING_ROOM * value_of(budget.total), dtype=np.int32), 1)


def _as_groups(quota: Quota, pool: Pool, may_fall_short: bool) -> tuple[Groups, Diagnosis]:
    """A checked quota, with each group's bounds capped at its number of candidates.

    If `may_fall_short`, it is no fault that the upper bounds leave room for fewer than k picks.
    """
    xp, known, count = namespace(quota, pool), quota._codes >= 0, len(quota._lower)
    codes = xp.maximum(quota._codes, 0)

    def sizes(rows: Any) -> Any:
        lengths = {"minlength" if xp is np else "length": count}
        return xp.bincount(codes, (rows & known).astype(np.int32), **lengths).astype(np.int32)

    def for_each(holds: Any, template: str, numbers: Any) -> Diagnosis:
        """Require `holds` of every group. The message gets the first that fails, and its number."""
        group, message = xp.argmin(holds), _AboutGroup(template, quota._names)
        return require(holds.all(), Status.INVALID_ARGUMENT, message, group, numbers[group])

    available, sound = sizes(pool.candidates), (quota._lower >= 0) & (quota._upper >= 0)
    lower = xp.where(sound & (quota._listed | (sizes(pool.valid) > 0)), quota._lower, 0)
    upper = xp.where(sound, quota._upper, 0)
    asked = xp.minimum(lower, available).sum().astype(np.int32)
    room = xp.minimum(upper, available).sum().astype(np.int32)
    column = "" if quota._column is None else f" (column {quota._column})"
    checks = (
        check_classes(known, pool.candidates, f"a Quota's groups{column}", RECIPE)
        | for_each(sound, "A Quota's bounds for group {0} must be non-negative numbers.", upper)
        | for_each(
            lower <= upper, "A Quota's at_least for group {0} is above its at_most, {1}.", upper
        )
        | for_each(
            lower <= available,
            "The Quota cannot be met: group {0} has {1} too few candidates for its at_least.",
            lower - available,
        )
        | require(
            asked <= pool.k,
            Status.INVALID_ARGUMENT,
            "The Quota cannot be met: at_least adds up to {0} picks, but k = {1}. Raise k.",
            asked,
            pool.k,
        )
        | require(
            may_fall_short | (pool.k <= room),
            Status.TOO_FEW_CANDIDATES,
            "The Quota cannot be met: at_most leaves room for {0} picks, but k = {1}. Lower k.",
            room,
            pool.k,
        )
    )
    # Spare groups, so that quotas on similar numbers of them share a program.
    spare = 0, coarse_slots(count) - count
    bounds = (xp.pad(xp.minimum(x, available), spare).astype(np.int32) for x in (lower, upper))
    return Groups(codes, *bounds), checks
