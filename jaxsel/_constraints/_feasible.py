"""Finding a set of rows that meets several quotas or budgets at once, by an integer programme.

A greedy search looks ahead at each constraint alone, so with several it can reach a dead end.
SciPy's `milp` (HiGHS) then solves this on the host, for x_i ∈ {0, 1} over the candidates:

    maximise    Σ (1 + near_i) x_i
    subject to  Σ x_i = k, or Σ x_i ≤ k if there is a budget
                lower_g ≤ Σ_{i in group g} x_i ≤ upper_g    for each group of each quota
                Σ cost_i x_i ≤ total                        for each budget

`near` is the mask of the failed search's picks, so that most of them are kept. The caller then
searches again, among the solution's rows alone. `limits` is a `Limits`, from `_limits.py`.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy

from .._core.status import Diagnosis, Status, require
from ._amounts import value_of

_SECONDS = 60  # for the integer programme; those met in practice take a fraction of one
_SECONDS_TO_EXPLAIN = 5  # for the programme that only decides which error to report
_MOST_ROWS = 5000  # beyond this, the cheapest rows of each combination of groups are tried first
_RIVALS = 1024  # the cheapest rows of each combination, which may show that another is not needed
_MARGIN = 1e-5  # the share of a total that is held back if HiGHS's tolerance overspent it
_SOLVED, _OUT_OF_TIME, _INFEASIBLE = 0, 1, 2  # SciPy's statuses


def feasible_near(
    needed: jax.Array, near: jax.Array, candidates: jax.Array, k: Any, limits: Any
) -> jax.Array:
    """`nearest_feasible` from compiled code. Unless it is `needed`, the result is `candidates`."""
    return _on_host_if(needed, nearest_feasible, candidates, near, candidates, k, limits)


def nearest_feasible(near: np.ndarray, candidates: np.ndarray, k: Any, limits: Any) -> np.ndarray:
    """The mask of a solution that keeps most of `near`; or `candidates` if none is found."""
    for margin in (0, _MARGIN):
        chosen = _solve(near, candidates, k, limits, margin, _SECONDS)[0]
        if chosen is None:
            break
        if all(in_float64(x.costs)[chosen].sum() <= in_float64(x.total) for x in limits.budgets):
            return chosen
    return candidates


def check_feasible(failed: jax.Array, candidates: jax.Array, k: Any, limits: Any) -> Diagnosis:
    """If a search has `failed`, say whether no selection exists or the solver ran out of time."""

    def outcome(candidates: np.ndarray, k: Any, limits: Any) -> np.int32:
        nothing = np.zeros_like(candidates)
        return np.int32(_solve(nothing, candidates, k, limits, 0, _SECONDS_TO_EXPLAIN)[1])

    status = _on_host_if(failed, outcome, np.int32(_SOLVED), candidates, k, limits)
    return require(
        status != _INFEASIBLE,
        Status.INVALID_ARGUMENT,
        "Each constraint can be met, but there is no selection that meets all. Loosen one.",
    ) | require(
        status != _OUT_OF_TIME,
        Status.INVALID_ARGUMENT,
        "Time ran out in the search for a selection that meets all the constraints, though there "
        "may be one. Use fewer quotas or groups, or leave slack in their bounds.",
    )


def in_float64(amount: np.ndarray) -> np.ndarray:
    """A cost or total as one float64, from the float parts along its last axis."""
    return value_of(amount.astype(np.float64))


def _on_host_if(needed: jax.Array, function: Callable[..., Any], default: Any, *args: Any) -> Any:
    """`function(*args)` on NumPy arrays if `needed`, and otherwise `default`, of the same shape."""

    def call(*arrays: Any) -> Any:
        # Under `vmap`, both branches run.
        needed, default, *args = jax.tree.map(np.asarray, arrays)
        return function(*args) if needed else default

    def on_host() -> Any:
        shape = jax.typeof(default)
        return jax.pure_callback(call, shape, needed, default, *args, vmap_method="sequential")

    return jax.lax.cond(needed, on_host, lambda: default)


def _solve(
    near: np.ndarray, candidates: np.ndarray, k: Any, limits: Any, margin: float, seconds: float
) -> tuple[np.ndarray | None, int]:
    """The mask of a solution, if one was found, and the solver's status."""
    for budget in limits.budgets:
        candidates = candidates & (in_float64(budget.costs) <= in_float64(budget.total))
    rows = np.flatnonzero(candidates)
    if len(rows) == 0:
        return None, _INFEASIBLE
    if len(rows) > _MOST_ROWS:
        cheapest = np.union1d(_cheapest_of_each_kind(rows, k, limits), np.flatnonzero(near))
        chosen, status = _solve_among(cheapest, near, k, limits, margin, seconds)
        # With several budgets, a solution may need a row that is dear in their sum.
        if status != _INFEASIBLE or len(limits.budgets) < 2:
            return chosen, status
        rows = _undominated(rows, k, limits)
    return _solve_among(rows, near, k, limits, margin, seconds)


def _solve_among(
    rows: np.ndarray, near: np.ndarray, k: Any, limits: Any, margin: float, seconds: float
) -> tuple[np.ndarray | None, int]:
    """`_solve`, with a variable for each of these row numbers."""
    within = scipy.optimize.LinearConstraint
    constraints = [within(np.ones((1, len(rows))), 0 if limits.budgets else k, k)]
    for budget in limits.budgets:
        total = (1 - margin) * in_float64(budget.total)
        constraints.append(within(in_float64(budget.costs[None, rows]), 0, total))
    for quota in limits.quotas:
        entries = np.ones(len(rows)), (quota.codes[rows], np.arange(len(rows)))
        members = scipy.sparse.csr_array(entries, shape=(len(quota.lower), len(rows)))
        constraints.append(within(members, quota.lower, quota.upper))
    result = scipy.optimize.milp(
        -1.0 - near[rows],
        integrality=1,
        bounds=(0, 1),
        constraints=constraints,
        options={"time_limit": seconds, "mip_rel_gap": 0.01},
    )
    if result.x is None:
        return None, result.status
    return np.isin(np.arange(len(near)), rows[result.x > 0.5]), _SOLVED


def _cheapest_of_each_kind(rows: np.ndarray, k: int, limits: Any) -> np.ndarray:
    """The k cheapest of these rows for each combination of groups, which is all that k picks need.

    With several budgets the costs are added up, and then these rows may not be enough.
    """
    rows, ranks = _ranked_by_cost(rows, limits)
    return rows[ranks < k]


def _undominated(rows: np.ndarray, k: int, limits: Any) -> np.ndarray:
    """These rows, less those for which k others in the same groups cost no more in any budget.

    That loses no solution: one of those k is not in it, and can take such a row's place.
    """
    rows, ranks = _ranked_by_cost(rows, limits)
    costs = np.column_stack([in_float64(budget.costs[rows]) for budget in limits.budgets])
    beaten, doubtful = np.zeros(len(rows), int), np.flatnonzero(ranks >= k)
    for rank in range(_RIVALS if k <= _RIVALS else 0):
        doubtful = doubtful[(ranks[doubtful] > rank) & (beaten[doubtful] < k)]
        rivals = doubtful - ranks[doubtful] + rank
        beaten[doubtful] += np.all(costs[rivals] <= costs[doubtful], axis=1)
    return rows[beaten < k]


def _ranked_by_cost(rows: np.ndarray, limits: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rows, by their combination of groups and then their summed costs; and ranks in each."""
    codes = np.column_stack([quota.codes[rows] for quota in limits.quotas])
    kinds = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
    costs = sum((in_float64(x.costs[rows]) for x in limits.budgets), np.zeros(len(rows)))
    order = np.lexsort((costs, kinds))
    return rows[order], np.arange(len(rows)) - np.searchsorted(kinds[order], kinds[order])
