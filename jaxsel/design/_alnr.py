"""ALNR: active learning by neighbourhood reconstruction.

This is our reading of Hu et al. 2013, "Active learning via neighborhood reconstruction" (IJCAI). X
holds the n items as columns, and G = XᵀX is the kernel. Row aⁱ of the n × n matrix A says how item
i helps to reconstruct each item, and d_ij is the distance between two items.

    minimise  ‖X − XA‖² + μ Σ_ij d_ij |a_ij| + λ Σ_i ‖aⁱ‖

The second term favours near items, and the third leaves most rows of A zero. With G = Z Zᵀ, the
first is ‖Zᵀ − ZᵀA‖². We solve it by ADMM with the penalty parameter ρ, here `stiffness`, on one
array V that is A plus its scaled multiplier. From V = 0, each step is:

1. Shrink V to A: move each entry towards 0 by μ d_ij / ρ, then shorten each row by λ / ρ.
2. Find the B that minimises ‖Zᵀ − ZᵀB‖² + (ρ / 2) ‖B − (2A − V)‖², which has a closed form.
3. Add 1.8 (B − A) to V. The factor above 1 is over-relaxation.

It stops once the duality gap is small. The paper then takes the k rows of A with the largest norms.
By default we choose k items that cover the directions of the rows of Z (Zᵀ − ZᵀA), which are the
items' products with the residual.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._calls import truncation
from .._core.inputs import Count, Features, Switch, keeps_origin
from .._core.numerics import safe_divisor
from .._core.operators import Kernel, reserve_square, squared_distances
from .._core.results import Selection
from .._core.status import check_solver
from ..extend import Operator, Picks, Pool, Real, per_row, record, selector
from ._problem import DESIGN, Problem, design_kernel, make_problem
from ._readout import read_out, shortened

_TOL, _MAX_STEPS = 1e-3, 1000
_CHECK_EVERY = 10  # steps between duality gaps, which cost about as much as a step


@record
class AlnrInfo:
    """The solution of `alnr`, in the paper's units.

    Attributes:
        weights: The lengths ‖aⁱ‖ of the rows of A, shape (n,).
        objective: The paper's objective at A.
        gap: A bound on how far `objective` is above the optimum.
        steps: The ADMM steps taken.
        sparsity: The λ used.
        locality: The μ used.
    """

    weights: jax.Array = per_row()
    objective: jax.Array
    gap: jax.Array
    steps: jax.Array
    sparsity: jax.Array
    locality: jax.Array


@keeps_origin
def alnr(
    data: Kernel | Features,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    sparsity: float | jax.Array | None = None,
    locality: float | jax.Array | None = None,
    refine: bool = True,
    tol: float | jax.Array = _TOL,
    max_steps: int = _MAX_STEPS,
    exact: bool | None = None,
    rank: int | None = None,
) -> Selection[AlnrInfo]:
    """Choose the items from which their neighbours are best reconstructed (Hu et al. 2013).

    Minimises ‖X − XA‖² + μ Σ_ij d_ij |a_ij| + λ Σ_i ‖aⁱ‖, with d_ij the distance between items.
    A is n × n, so a step takes O(n² rank) time. The arguments not listed here are those of `cted`,
    except that no working set is used, and so no key.

    Args:
        sparsity: λ > 0. The default is 2 √γ for `cted`'s default γ, which is the same penalty.
            Labelled items pay half.
        locality: μ ≥ 0. The default is the root mean square of G_ij over that of d_ij.
        refine: False gives the paper's top k by ‖aⁱ‖. True rounds by greedy coverage.
        tol: The duality gap at which to stop, relative to the objective.
        max_steps: The most steps to take.

    >>> import jaxsel
    >>> two_triples = [[1, 0], [1, 0.1], [1, -0.1], [0, 1], [0.1, 1], [-0.1, 1]]
    >>> sorted(index // 3 for index in jaxsel.alnr(two_triples, 2).indices.tolist())
    [0, 1]
    """
    kernel = design_kernel(data)
    return _alnr(
        kernel,
        k,
        key=key,
        labeled=labeled,
        valid=valid,
        sparsity=sparsity,
        locality=locality,
        refine=refine,
        tol=tol,
        max_steps=max_steps,
        **truncation(kernel.size, exact, rank),
    )


@selector(
    slots=True,
    refine=Switch(True),
    locality=Real(at_least=0),
    tol=Real(_TOL, at_least=0),
    max_steps=Count(_MAX_STEPS),
    **DESIGN,
)
def _alnr(
    kernel: Operator,
    pool: Pool,
    slots: int,
    *,
    sparsity: jax.Array | None,
    locality: jax.Array | None,
    refine: bool,
    tol: jax.Array,
    max_steps: int,
    exact: bool | None,
    rank: int | None,
) -> Picks:
    reserve_square(8, kernel, "ALNR")
    problem, diagnosis = make_problem(kernel, pool, None, exact, rank)
    unit, gram = problem.unit, kernel.matrix() / problem.unit
    squares = squared_distances(gram.diagonal()[:, None] + gram.diagonal(), gram)
    distances = jnp.sqrt(squares) * (pool.valid & pool.valid[:, None])
    sparsity = 2 * jnp.sqrt(problem.sparsity) if sparsity is None else sparsity / unit
    if locality is None:
        locality = jnp.linalg.norm(gram) / safe_divisor(jnp.linalg.norm(distances))
    else:
        locality /= jnp.sqrt(unit)

    penalties = problem.row_penalties(sparsity)
    point, steps = _solve(problem, penalties, locality * distances, tol, max_steps)
    converged = point.gap <= tol * point.objective
    diagnosis |= check_solver(point.objective, converged, steps, max_steps, "Raise sparsity")
    correlations = problem.factor @ shortened(point.residual)
    indices = read_out(point.weights, point.marginal_gains, correlations, pool, slots, refine)
    info = AlnrInfo(
        weights=point.weights,
        objective=point.objective * unit,
        gap=point.gap * unit,
        steps=steps,
        sparsity=sparsity * unit,
        locality=locality * jnp.sqrt(unit),
    )
    return Picks(indices, info, diagnosis, problem.approximate)


class _Point(NamedTuple):
    """What is measured at one A."""

    weights: jax.Array  # ‖aⁱ‖, shape (n,)
    residual: jax.Array  # Zᵀ − ZᵀA, shape (r, n)
    marginal_gains: jax.Array  # for each row of A, the λ below which it would grow, shape (n,)
    objective: jax.Array
    gap: jax.Array


class _Admm(NamedTuple):
    shifted: jax.Array  # A plus its scaled multiplier, so that one array holds both
    point: _Point  # what was last measured
    steps: jax.Array


def _solve(
    problem: Problem,
    penalties: jax.Array,
    entry_penalties: jax.Array,
    tol: jax.Array,
    max_steps: int,
) -> tuple[_Point, jax.Array]:
    """Minimise ‖Zᵀ − ZᵀA‖² + Σ_ij entry_penalties_ij |a_ij| + Σ_i penalties_i ‖aⁱ‖, by ADMM.

    Returns the last point, and the number of steps.
    """
    factor, powers = problem.factor, problem.singular_values**2
    # Any stiffness converges. This one was near the quickest on images and on tables.
    stiffness = 0.07 * jnp.sqrt(penalties.max()) * safe_divisor(powers.max())

    def soft(entries: jax.Array, thresholds: jax.Array) -> jax.Array:
        return entries - jnp.clip(entries, -thresholds, thresholds)

    def shrink(entries: jax.Array) -> jax.Array:
        rows = soft(entries, entry_penalties / stiffness)
        lengths = jnp.linalg.norm(rows, axis=1)
        return (
            rows
            * (jnp.maximum(lengths - penalties / stiffness, 0) / safe_divisor(lengths))[:, None]
        )

    def step(_: jax.Array, shifted: jax.Array) -> jax.Array:
        sparse = shrink(shifted)
        reflected = 2 * sparse - shifted
        pull = factor / (powers + stiffness / 2) @ (factor.T - factor.T @ reflected)
        return shifted + 1.8 * (reflected + pull - sparse)

    def evaluate(sparse: jax.Array) -> _Point:
        weights, residual = jnp.linalg.norm(sparse, axis=1), factor.T - factor.T @ sparse
        slopes, error = 2 * factor @ residual, jnp.sum(residual**2)
        marginal_gains = jnp.linalg.norm(soft(slopes, entry_penalties), axis=1)
        penalty = jnp.sum(entry_penalties * jnp.abs(sparse)) + penalties @ weights
        # The gap needs a feasible dual point. That is the residual, scaled down until no row's
        # marginal gain exceeds its penalty.
        scale = 1 / jnp.maximum(1, jnp.max(marginal_gains / penalties))
        gap = error * (1 - scale) ** 2 + penalty - scale * jnp.sum(slopes * sparse)
        return _Point(weights, residual, marginal_gains, error + penalty, jnp.maximum(gap, 0))

    def advance(state: _Admm) -> _Admm:
        stop = jnp.minimum(state.steps + _CHECK_EVERY, max_steps)
        shifted = jax.lax.fori_loop(state.steps, stop, step, state.shifted)
        return _Admm(shifted, evaluate(shrink(shifted)), stop)

    def unfinished(state: _Admm) -> jax.Array:
        return (state.point.gap > tol * state.point.objective) & (state.steps < max_steps)

    start = jnp.zeros_like(entry_penalties)
    end = jax.lax.while_loop(unfinished, advance, _Admm(start, evaluate(start), jnp.int32(0)))
    return end.point, end.steps
