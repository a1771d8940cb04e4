"""The variables of DCTED, its start and its objective."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from .._calls import Method, compute_with, truncation
from .._core.compilation import compiled, without_derivative
from .._core.numerics import rescale, safe_divisor, unit_rows
from .._core.records import per_component
from .._core.status import Diagnosis, Status, require
from ..extend import Operator, Pool, per_row, record
from ._convex import solve
from ._problem import DESIGN, DIVERSITY, Problem, design_kernel, make_problem


@record
class DctedState:
    """A point (Â, b, s) of the DCTED problem, in which A = diag(s) Â.

    Change a field with `dataclasses.replace`.

    Attributes:
        directions: Unit rows, shape (n, r). The paper's Â is `directions @ basis.T`.
        weights: b, shape (n,). Updates keep it at or above `floor`.
        scales: s ≥ 0, shape (n,).
        sparsity: γ.
        diversity: α.
        basis: The kernel's eigenvectors, shape (n, r).
        singular_values: The square roots of its eigenvalues, shape (r,).
        floor: A tiny weight that keeps s² / b defined. Padding and rows of zeros have no
            weight, scale or direction at all.
    """

    # The rank is at most n, so that axis is cut to n too.
    directions: jax.Array = per_row(0, 1)
    weights: jax.Array = per_row()
    scales: jax.Array = per_row()
    sparsity: jax.Array
    diversity: jax.Array
    basis: jax.Array = per_row(0, 1)
    singular_values: jax.Array = per_component()
    floor: jax.Array
    _discounts: jax.Array = per_row(repr=False)


def penalties(state: DctedState) -> jax.Array:
    return state.sparsity * state._discounts


def nonzero_rows(state: DctedState) -> jax.Array:
    return state.basis.any(axis=1)


def diagonal(state: DctedState) -> jax.Array:
    return jnp.sum((state.basis * state.singular_values) ** 2, axis=1)


def explained(state: DctedState, rows: jax.Array) -> jax.Array:
    """Zᵀ rows: the part of X that the coefficients `rows` reconstruct."""
    return state.singular_values[:, None] * (state.basis.T @ rows)


def residual(state: DctedState) -> jax.Array:
    """X − XA, as an r × r matrix."""
    rows = state.scales[:, None] * state.directions
    return jnp.diag(state.singular_values) - explained(state, rows)


def reach(state: DctedState, residual: jax.Array) -> jax.Array:
    """Each item's product with the residual: x_iᵀ (X − XA)."""
    return state.basis @ (state.singular_values[:, None] * residual)


def ratios(state: DctedState) -> jax.Array:
    """s / b."""
    return jnp.where(state.scales == 0, 0, state.scales / state.weights)


@compiled()
def dcted_objective(state: DctedState) -> jax.Array:
    """‖X − X diag(s) Â‖² + Σ s² / b + γ Σ b + α ‖Âᵀb‖² (Shi and Shen 2016, eq. 4)."""
    consensus = state.weights @ state.directions
    return (
        jnp.sum(residual(state) ** 2)
        + state.scales @ ratios(state)
        + penalties(state) @ state.weights
        + (state.diversity * consensus) @ consensus
    )


def dcted_init(
    data: Any,
    *,
    labeled: Any = None,
    valid: Any = None,
    sparsity: Any = None,
    diversity: Any = None,
    exact: bool | None = None,
    rank: int | None = None,
) -> DctedState:
    """The solution of CTED, as the start of DCTED. The arguments are those of `jaxsel.dcted`.

    The state is in the paper's units, so the kernel's entries should be within 1e±8 of one.
    """
    kernel = design_kernel(data)
    options = {"sparsity": sparsity, "diversity": diversity, **truncation(kernel.size, exact, rank)}
    return compute_with(_DCTED_INIT, kernel, labeled=labeled, valid=valid, **options)


def _dcted_init(
    kernel: Operator,
    pool: Pool,
    *,
    sparsity: jax.Array | None,
    diversity: jax.Array | None,
    **options: Any,
) -> tuple[DctedState, Diagnosis]:
    inputs = kernel, sparsity, diversity
    kernel, sparsity, diversity = jax.lax.stop_gradient(inputs)
    problem, diagnosis = make_problem(kernel, pool, sparsity, **options)
    state = in_paper_units(start_of(problem, diversity), problem.unit)
    state = without_derivative("dcted_init has no gradient. cted's info has one.", state, inputs)
    return state, diagnosis | require(
        (problem.unit > 1e-11) & (problem.unit < 1e11) | (kernel.dtype == jnp.float64),
        Status.OUT_OF_PRECISION,
        "At this kernel's scale, float32 cannot hold γ and α. Rescale the data.",
    )


_DCTED_INIT = Method(_dcted_init, {"diversity": DIVERSITY, **DESIGN}, cost=2)


def start_of(problem: Problem, diversity: jax.Array | None) -> DctedState:
    """CTED's solution, in the problem's own unit."""
    point, _ = solve(problem)
    total = jnp.maximum(point.x.sum(), 1e-2)
    floor = 1e-6 * total / safe_divisor(problem.nonzero_rows.sum())
    weights = jnp.where(problem.nonzero_rows, jnp.maximum(point.x, floor), 0)
    if diversity is None:
        # Beyond this, an item could earn weight just by pointing against the others.
        diversity = problem.sparsity / (2 * total)
    else:
        diversity = rescale(diversity, problem.unit, -3)
    return DctedState(
        directions=unit_rows(point.reach),
        weights=weights,
        scales=weights * jnp.linalg.norm(point.reach, axis=1),
        sparsity=problem.sparsity,
        diversity=diversity,
        basis=jnp.where(problem.nonzero_rows[:, None], problem.basis, 0),
        singular_values=problem.singular_values,
        floor=floor,
        _discounts=problem.penalties / problem.sparsity,
    )


def in_paper_units(state: DctedState, unit: jax.Array) -> DctedState:
    return replace(
        state,
        weights=state.weights / unit,
        sparsity=rescale(state.sparsity, unit, 2),
        diversity=rescale(state.diversity, unit, 3),
        singular_values=state.singular_values * jnp.sqrt(unit),
        floor=state.floor / unit,
    )
