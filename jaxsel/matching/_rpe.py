"""Batch active learning by α-relative Pearson divergence."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from .._calls import Paths, choose
from .._core.inputs import Count, Switch
from .._core.results import Selection
from .._core.status import check_solver
from ..extend import Operator, Picks, Pool, Real, selector
from ..kernels import Gaussian
from ._dual import solve
from ._implicit import differentiable
from ._problem import RPE, RpeInfo, make_problem
from ._rounding import batch_objective, round_batch
from ._whitening import Hessians, in_turn_on_cpu, whitened


def rpe(
    data: Any,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: Any = None,
    valid: Any = None,
    alpha: Any = None,
    ridge: Any = None,
    importance: Any = None,
    refine: bool = True,
    tol: Any = None,
    max_steps: int | None = None,
    exact: bool | None = None,
    rank: int | None = None,
    target: Any = None,
) -> Selection[RpeInfo]:
    """Choose the batch that makes the labelled items most like the pool (Wang et al. 2015).

    Minimises the estimated α-relative Pearson divergence PE(pool, labeled ∪ batch) by way of
    its convex relaxation. The exact path takes O(n³) time and O(n²) memory.

    Args:
        data: A kernel K, or features, which get `kernels.Gaussian(features)`.
        k: How many items to choose.
        key: Optional. It seeds the working set.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        alpha: α in [0, 1), the pool's share of the mixture. The default is 0.9.
        ridge: λ > 0. The default is 1e-7 n times the square of K's mean diagonal.
        importance: A non-negative weight for each item, which reweights the pool.
        refine: False gives the paper's top k by φ. True improves a batch by exchanges until no
            swap lowers its divergence.
        tol: The duality gap at which to stop. The default is 1e-4.
        max_steps: The most Newton steps to take. The default is 50.
        exact: False chooses from a working set, in time and memory linear in n. By default
            that happens beyond 5,000 rows.
        rank: The landmarks of the working set, which has 16 rows for each. The default is 128.
        target: Rows to serve in place of the pool, with its columns. They are never picked.
            `importance` then has an entry for each of them.

    >>> import jaxsel
    >>> points = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2]]
    >>> jaxsel.rpe(points, 1, labeled=[1]).indices.item() in (3, 4, 5)
    True
    """
    return choose(
        _PATHS,
        data,
        k,
        key=key,
        labeled=labeled,
        valid=valid,
        exact=exact,
        rank=rank,
        target=target,
        alpha=alpha,
        ridge=ridge,
        importance=importance,
        refine=refine,
        tol=tol,
        max_steps=max_steps,
    )


@selector(
    cost=3,
    slots=True,
    differentiable=True,
    refine=Switch(True),
    tol=Real(1e-4, at_least=0),
    max_steps=Count(50),
    **RPE,
)
def _rpe(
    kernel: Operator,
    pool: Pool,
    k: int,
    *,
    refine: bool,
    tol: jax.Array,
    max_steps: int,
    **parameters: jax.Array | None,
) -> Picks:
    original, count = make_problem(kernel, pool, k, **parameters), pool.valid.sum()
    problem, tol = whitened(jax.lax.stop_gradient(original), count), jax.lax.stop_gradient(tol)
    solver = in_turn_on_cpu(partial(_solve_and_round, refine, max_steps))
    hessians = Hessians.of(problem)
    indices, info, error = solver(hessians, hessians.fixed_moments(), tol)
    outcome = check_solver(
        info.objective + info.gap, error <= tol, info.steps, max_steps, "Raise ridge"
    )
    info = differentiable(info, original, count)
    if pool.targets is not None:
        info = replace(info, coefficients=jnp.zeros_like(info.coefficients))
    return Picks(indices, info, kernel.check_definite() | outcome)


def _solve_and_round(
    refine: bool,
    max_steps: int,
    hessians: Hessians,
    moments: tuple[jax.Array, jax.Array],
    tol: jax.Array,
) -> tuple[jax.Array, RpeInfo, jax.Array]:
    """The batch, the relaxed solution, and how far that may be from the optimum."""
    problem, baseline = hessians.problem, hessians.baseline(moments)
    solution, steps = solve(hessians, baseline, tol, max_steps)
    info = problem.info(solution.point, solution.weights, solution.gap, steps)
    if refine:
        batch = round_batch(problem, baseline.bordered, solution)
    else:
        batch = problem.top(problem.features @ solution.point)
    info = replace(info, batch_objective=batch_objective(problem, baseline.bordered, batch))
    return batch, info, info.gap + problem.rounding_error(solution.point, solution.weights)


_PATHS = Paths(_rpe.method, Gaussian, lambda size, k: size <= 5000, rank=128)
