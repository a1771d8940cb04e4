"""CTED: convex transductive experimental design.

The source is Yu et al. 2008 (https://doi.org/10.1145/1390334.1390442). X holds the n items as
columns, and only the kernel G = XᵀX matters. Row aⁱ of A says how item i helps to reconstruct each
item, and b_i ≥ 0 is that item's weight.

    minimise  ‖X − XA‖² + Σ_i ‖aⁱ‖² / b_i + γ Σ_i b_i

1. Factor G, and rescale it to suit float32 (`_problem.py`).
2. Eliminate A, and minimise over b (`_convex.py`). The larger γ is, the fewer items get weight.
3. Choose k items: the top k by b, as in the paper, or by default k that cover the directions of the
   rows of A (`_readout.py`).
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._calls import Paths, choose
from .._core.inputs import Count, Features, Switch
from .._core.numerics import rescale
from .._core.operators import Kernel
from .._core.results import Selection
from .._core.status import Diagnosis, check_solver
from ..extend import Operator, Picks, Pool, Real, per_row, record, selector
from ._convex import MAX_STEPS, NO_PENALTY, TOL, Penalty, solve
from ._implicit import Inputs, Optimum, differentiable
from ._problem import (
    DESIGN,
    REMEDY,
    Problem,
    default_kernel,
    make_problem,
)
from ._readout import read_out


@record
class CtedInfo:
    """The relaxed solution of `cted` or `dcted_fixed`, in the paper's units.

    On the exact path, all but `gap` and `steps` have derivatives in the data and the keywords.

    Attributes:
        weights: b, shape (n,).
        objective: The paper's objective at b and its best A.
        gap: A bound on how far `objective` is above the optimum.
        steps: The quasi-Newton steps taken.
        sparsity: The γ used.
        diversity: The α used; 0 for `cted`.
    """

    weights: jax.Array = per_row()
    objective: jax.Array
    gap: jax.Array
    steps: jax.Array
    sparsity: jax.Array
    diversity: jax.Array


def cted(
    data: Kernel | Features,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    sparsity: float | jax.Array | None = None,
    refine: bool = True,
    tol: float | jax.Array = TOL,
    max_steps: int = MAX_STEPS,
    exact: bool | None = None,
    rank: int | None = None,
) -> Selection[CtedInfo]:
    """Choose the items from which all the others are best reconstructed (Yu et al. 2008).

    Minimises ‖X − XA‖² + Σ_i ‖aⁱ‖² / b_i + γ Σ_i b_i over A and b ≥ 0. X holds the items as
    columns, and the kernel is G = XᵀX. Row aⁱ of A says how item i helps to reconstruct each item,
    and b_i is that item's weight.

    Args:
        data: A kernel G, or features, which get `kernels.cosine(features, center=True)`.
        k: How many items to choose.
        key: Optional. It seeds the working set, a weighted sample that stands in for a large pool.
        labeled: Items already chosen, as a mask or as indices. Their weight costs γ / 4.
        valid: A mask whose False rows are padding.
        sparsity: γ > 0. The default is a tenth of `design.max_sparsity`.
        refine: False gives the paper's top k by b. True gives k items that cover the
            directions of the rows of A.
        tol: The duality gap at which to stop, relative to the objective.
        max_steps: The most steps to take.
        exact: Whether to keep the kernel's whole rank and every row. By default the rank is kept
            up to 512, and beyond 10,000 rows a working set stands in for the pool.
        rank: The rank to truncate to. The default is 256.

    >>> import jaxsel
    >>> two_triples = [[1, 0], [1, 0.1], [1, -0.1], [0, 1], [0.1, 1], [-0.1, 1]]
    >>> sorted(index // 3 for index in jaxsel.cted(two_triples, 2).indices.tolist())
    [0, 1]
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
        sparsity=sparsity,
        refine=refine,
        tol=tol,
        max_steps=max_steps,
    )


@selector(
    slots=True,
    refine=Switch(True),
    differentiable=True,
    tol=Real(TOL, at_least=0),
    max_steps=Count(MAX_STEPS),
    **DESIGN,
)
def _cted(
    kernel: Operator,
    pool: Pool,
    slots: int,
    *,
    sparsity: jax.Array | None,
    refine: bool,
    tol: jax.Array,
    max_steps: int,
    exact: bool | None,
    rank: int | None,
) -> Picks:
    inputs = Inputs(kernel, sparsity)
    kernel, sparsity, tol = jax.lax.stop_gradient((kernel, sparsity, tol))
    problem, diagnosis = make_problem(kernel, pool, sparsity, exact, rank)
    return convex_picks(inputs, problem, diagnosis, pool, slots, refine, tol, max_steps)


def convex_picks(
    inputs: Inputs,
    problem: Problem,
    diagnosis: Diagnosis,
    pool: Pool,
    slots: int,
    refine: bool,
    tol: jax.Array,
    max_steps: int,
    penalty: Penalty = NO_PENALTY,
    start: jax.Array | None = None,
) -> Picks:
    """Solve CTED or DCTED_f, round the solution to k items, and report it in the paper's units.

    `inputs` holds the caller's arguments, by which the solution is differentiated. `problem` is the
    same problem, factored and rescaled, and `diagnosis` holds the checks so far. For DCTED_f,
    `penalty` is its term α bᵀSb, and `start` is CTED's solution.
    """
    point, steps = solve(problem, tol, max_steps, penalty, start)
    converged = point.gap <= tol * point.objective
    diagnosis |= check_solver(point.objective, converged, steps, max_steps, REMEDY)
    unit = problem.unit
    diversity = jnp.asarray(penalty.diversity, unit.dtype)
    optimum = Optimum(point.x, point.objective, problem.sparsity, diversity)
    optimum = differentiable(optimum, inputs, problem, start)
    info = CtedInfo(
        weights=optimum.weights / unit,
        objective=optimum.objective * unit,
        gap=jnp.maximum(point.gap, 0) * unit,
        steps=steps,
        sparsity=rescale(optimum.sparsity, unit, 2),
        diversity=rescale(optimum.diversity, unit, 3),
    )
    indices = read_out(point.x, point.marginal_gains, point.correlations, pool, slots, refine)
    return Picks(indices, info, diagnosis, problem.approximate)


_PATHS = Paths(_cted.method, default_kernel, truncates=True)
