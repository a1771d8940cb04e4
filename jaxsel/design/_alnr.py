"""Active learning by neighbourhood reconstruction."""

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
        refine: False gives the paper's top k by ‖aⁱ‖. True rounds as `cted` does.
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
    k: int,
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
    reach = problem.factor @ shortened(point.residual)
    indices = read_out(point.weights, point.worth, reach, pool, k, refine)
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
    weights: jax.Array
    residual: jax.Array  # Zᵀ − ZᵀA
    worth: jax.Array  # the penalty below which a row would grow
    objective: jax.Array
    gap: jax.Array


def _solve(
    problem: Problem,
    penalties: jax.Array,
    entry_penalties: jax.Array,
    tol: jax.Array,
    max_steps: int,
) -> tuple[_Point, jax.Array]:
    """Over-relaxed ADMM on ‖Zᵀ − ZᵀA‖² + Σ entry_penalties ∘ |A| + Σ_i prices_i ‖aⁱ‖."""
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
        """`shifted` is A plus its scaled multiplier, so one array holds both."""
        sparse = shrink(shifted)
        reflected = 2 * sparse - shifted
        pull = factor / (powers + stiffness / 2) @ (factor.T - factor.T @ reflected)
        return shifted + 1.8 * (reflected + pull - sparse)

    def evaluate(sparse: jax.Array) -> _Point:
        weights, residual = jnp.linalg.norm(sparse, axis=1), factor.T - factor.T @ sparse
        slopes, error = 2 * factor @ residual, jnp.sum(residual**2)
        worth = jnp.linalg.norm(soft(slopes, entry_penalties), axis=1)
        penalty = jnp.sum(entry_penalties * jnp.abs(sparse)) + penalties @ weights
        # The dual point is the residual, shrunk until no row is worth more than its penalty.
        scale = 1 / jnp.maximum(1, jnp.max(worth / penalties))
        gap = error * (1 - scale) ** 2 + penalty - scale * jnp.sum(slopes * sparse)
        return _Point(weights, residual, worth, error + penalty, jnp.maximum(gap, 0))

    def advance(state: tuple[jax.Array, _Point, jax.Array]) -> tuple[jax.Array, _Point, jax.Array]:
        shifted, _, steps = state
        stop = jnp.minimum(steps + _CHECK_EVERY, max_steps)
        shifted = jax.lax.fori_loop(steps, stop, step, shifted)
        return shifted, evaluate(shrink(shifted)), stop

    start = jnp.zeros_like(entry_penalties)
    return jax.lax.while_loop(
        lambda state: (state[1].gap > tol * state[1].objective) & (state[2] < max_steps),
        advance,
        (start, evaluate(start), jnp.int32(0)),
    )[1:]
