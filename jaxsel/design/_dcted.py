"""Diversified CTED, with the similarity learned from the reconstruction."""

from typing import Any

import jax
import jax.numpy as jnp

from .._calls import Paths, choose
from .._core.inputs import Count, Switch
from .._core.numerics import safe_divisor, unit_rows
from .._core.results import Selection
from .._core.status import check_solver
from ..extend import Operator, Picks, Pool, Real, per_row, record, selector
from ._problem import (
    DESIGN,
    DIVERSITY,
    REMEDY,
    default_kernel,
    make_problem,
)
from ._readout import read_out
from ._state import (
    DctedState,
    dcted_objective,
    in_paper_units,
    nonzero_rows,
    ratios,
    reach,
    residual,
    start_of,
)
from ._updates import dcted_step, direction_gradient, scale_gradient, weight_gradient


@record
class DctedInfo:
    """The relaxed solution of `dcted`, in the paper's units.

    Attributes:
        weights: b, shape (n,).
        objective: The paper's objective there.
        residual: The largest entry of the projected gradient, without units.
        steps: The rounds of updates taken.
        sparsity: The γ used.
        diversity: The α used.
        state: The whole solution, for the functions in `jaxsel.design`; None for a working set.
    """

    weights: jax.Array = per_row()
    objective: jax.Array
    residual: jax.Array
    steps: jax.Array
    sparsity: jax.Array
    diversity: jax.Array
    state: DctedState | None


def dcted(
    data: Any,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: Any = None,
    valid: Any = None,
    sparsity: Any = None,
    diversity: Any = None,
    refine: bool = True,
    tol: Any = None,
    max_steps: int | None = None,
    exact: bool | None = None,
    rank: int | None = None,
) -> Selection[DctedInfo]:
    """CTED, with a penalty on items that reconstruct the same things (Shi and Shen 2016).

    Adds α Σ_ij cos(aⁱ, aʲ) b_i b_j to the objective of `cted`. The problem is not convex: it
    descends from CTED's solution to a stationary point. The arguments not listed here are
    those of `cted`.

    Args:
        diversity: α ≥ 0. The default is γ / (2 Σ b) at CTED's solution b.
        tol: The projected-gradient residual at which to stop. The default is 1e-3.
        max_steps: The most rounds of updates. The default is 500.

    >>> import jaxsel
    >>> two_triples = [[1, 0], [1, 0.1], [1, -0.1], [0, 1], [0.1, 1], [-0.1, 1]]
    >>> sorted(index // 3 for index in jaxsel.dcted(two_triples, 2).indices.tolist())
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
        diversity=diversity,
        refine=refine,
        tol=tol,
        max_steps=max_steps,
    )


@selector(
    slots=True,
    refine=Switch(True),
    diversity=DIVERSITY,
    tol=Real(1e-3, at_least=0),
    max_steps=Count(500),
    **DESIGN,
)
def _dcted(
    kernel: Operator,
    pool: Pool,
    k: int,
    *,
    sparsity: jax.Array | None,
    diversity: jax.Array | None,
    refine: bool,
    tol: jax.Array,
    max_steps: int,
    exact: bool | None,
    rank: int | None,
) -> Picks:
    problem, diagnosis = make_problem(kernel, pool, sparsity, exact, rank)

    def advance(carry: tuple[DctedState, jax.Array, jax.Array]) -> tuple[Any, ...]:
        state, _, steps = carry
        state = dcted_step(state)
        return state, _stationarity(state), steps + 1

    start = start_of(problem, diversity)
    state, error, steps = jax.lax.while_loop(
        lambda carry: (carry[1] > tol) & (carry[2] < max_steps),
        advance,
        (start, jnp.asarray(jnp.inf, kernel.dtype), jnp.int32(0)),
    )
    objective = dcted_objective(state)
    diagnosis |= check_solver(objective, error <= tol, steps, max_steps, REMEDY)

    reaches = reach(state, residual(state))
    # At a large α, a "ghost" turns away from what it could reconstruct, merely to cancel the
    # penalty. Its direction says nothing about the item, so rounding uses its reach.
    ghosts = jnp.sum(unit_rows(reaches) * state.directions, axis=1) < 0.5
    directions = jnp.where(ghosts[:, None], reaches, state.directions)
    worth = jnp.sum(reaches**2, axis=1)
    indices = read_out(state.weights - state.floor, worth, directions, pool, k, refine)

    state = in_paper_units(state, problem.unit)
    objective *= problem.unit
    whole = state if pool.counts is None else None
    info = DctedInfo(state.weights, objective, error, steps, state.sparsity, state.diversity, whole)
    return Picks(indices, info, diagnosis, problem.approximate)


def _stationarity(state: DctedState) -> jax.Array:
    """The largest entry of x − project(x − gradient), with each block in its natural unit."""
    reaches, gamma, peak = reach(state, residual(state)), state.sparsity, state.weights.max()
    turning = direction_gradient(state, reaches) / safe_divisor(2 * gamma * peak)
    weights = jnp.minimum(
        weight_gradient(state) / gamma, (state.weights - state.floor) / safe_divisor(peak)
    )
    scales = jnp.minimum(scale_gradient(state, reaches) / 2, ratios(state)) / jnp.sqrt(gamma)
    errors = jnp.stack([jnp.linalg.norm(turning, axis=1), jnp.abs(weights), jnp.abs(scales)])
    return jnp.where(nonzero_rows(state), errors, 0).max()


_PATHS = Paths(_dcted.method, default_kernel, truncates=True)
