"""DCTED: diversified convex transductive experimental design.

Shi and Shen 2016, eq. 4: https://www.ijcai.org/Abstract/16/285

    X               the n items as columns. Only the kernel G = XᵀX matters.
    A = diag(s) Â   row i says how item i helps to reconstruct each item. Â has unit rows, the
                    directions, and s ≥ 0 holds their lengths, the scales.
    b ≥ 0           each item's weight, by which the paper chooses
    γ, α            the penalties on the total weight, and on weighting items of like direction

    minimise  ‖X − X diag(s) Â‖² + Σ_i s_i² / b_i + γ Σ_i b_i + α ‖Âᵀb‖²      (`dcted_objective`)

1. Start from the solution of CTED, which is the convex problem at α = 0 (`dcted_init`).
2. Until the projected gradient is small, repeat `dcted_step`: a few quasi-Newton steps on b with
   s / b fixed, and then one step each on Â, b and s.
3. Round the solution to a choice of k items (`dcted_round`).

Where we depart from the paper:

- Â is held in the basis of G's r leading eigenvectors, which its rows never leave. So a step costs
  O(n r²), and forms no n × n array.
- The steps on Â, b and s are projected-gradient steps with a line search, so the objective never
  rises. A row's gradient is divided by its curvature, so that tiny weights move as readily as any.
- The paper has no quasi-Newton steps. Without them, b and s hold each other back.
- The paper takes the top k by b, which is `refine=False`. Near-copies share their weight while
  outliers keep theirs, so by default we choose k items that cover the directions (`_readout.py`).
- A labelled item's weight costs γ / 4. The paper has no labelled items.

`_problem.py` factors and rescales G, and `_convex.py` solves CTED.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._calls import Method, Paths, choose, compute_with, truncation
from .._core.compilation import compiled, with_derivative, without_derivative
from .._core.inputs import Count, Features, Switch
from .._core.numerics import rescale, safe_divisor, unit_rows
from .._core.operators import Kernel
from .._core.records import per_component
from .._core.results import Selection
from .._core.status import Diagnosis, SelectionError, Status, check_solver, require
from .._core.tracing import is_traced
from .._optim import (
    QUICK_LOOP,
    Loop,
    UnrolledLoop,
    backtrack,
    minimize_nonnegative,
    quotient,
)
from ..extend import Operator, PerRow, Picks, Pool, Real, per_row, record, selector, static
from ..kernels import cosine
from ._convex import solve
from ._problem import (
    DESIGN,
    DIVERSITY,
    LABELED_PENALTY,
    REMEDY,
    Problem,
    default_kernel,
    design_kernel,
    make_problem,
)
from ._readout import read_out

_TOL, _MAX_STEPS = 1e-3, 500
_JOINT_STEPS = 6  # the steps on b and s together, at the start of each round
# An item is a *ghost* if the cosine between its direction and its products with the residual is
# below this. The rounding then ignores its direction: see `_for_rounding`.
_GHOST_COSINE = 0.5

_NO_START_GRADIENT = (
    "dcted_init has no gradient in the data or in sparsity, only in diversity. To differentiate "
    "the steps in γ, set it afterwards: dataclasses.replace(state, sparsity=γ). cted's info has a "
    "gradient in both."
)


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

    # The rank r is at most n. So its axis is marked `per_row` too, and is cut back to n after a
    # call that padded the rows.
    directions: jax.Array = per_row(0, 1)
    weights: jax.Array = per_row()
    scales: jax.Array = per_row()
    sparsity: jax.Array
    diversity: jax.Array
    basis: jax.Array = per_row(0, 1)
    singular_values: jax.Array = per_component()
    floor: jax.Array
    # Masks, as floats so that `jax.grad` accepts a whole state.
    _labeled: jax.Array = per_row(repr=False)
    _padding: jax.Array = per_row(repr=False)
    _empty: jax.Array = per_row(repr=False)  # rows with no content, which are picked last
    _approximate: bool = static(repr=False)  # whether the kernel's rank was cut


@record
class DctedInfo:
    """The relaxed solution of `dcted`, in the paper's units.

    Attributes:
        weights: b, shape (n,).
        objective: The paper's objective there.
        residual: How far the solution is from stationary: the largest entry of the projected
            gradient, scaled so that it does not depend on the kernel's units.
        steps: The rounds of updates taken. It is None in the result of `dcted_round`.
        sparsity: The γ used.
        diversity: The α used.
        state: The whole solution, for the functions in `jaxsel.design`. It is None if the problem
            was solved on a working set, a sample of the rows.
    """

    weights: jax.Array = per_row()
    objective: jax.Array
    residual: jax.Array
    steps: jax.Array | None
    sparsity: jax.Array
    diversity: jax.Array
    state: DctedState | None


def dcted(
    data: Kernel | Features,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    sparsity: float | jax.Array | None = None,
    diversity: float | jax.Array | None = None,
    refine: bool = True,
    tol: float | jax.Array = _TOL,
    max_steps: int = _MAX_STEPS,
    exact: bool | None = None,
    rank: int | None = None,
) -> Selection[DctedInfo]:
    """CTED, with a penalty on items that reconstruct the same things (Shi and Shen 2016).

    Adds α Σ_ij cos(aⁱ, aʲ) b_i b_j to the objective of `cted`. The problem is not convex: it
    descends from CTED's solution to a stationary point. Its parts are `design.dcted_init`,
    `dcted_step` and `dcted_round`. The arguments not listed here are those of `cted`.

    Args:
        diversity: α ≥ 0. The default is γ / (2 Σ b) at CTED's solution b.
        tol: The projected-gradient residual at which to stop.
        max_steps: The most rounds of updates.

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


class _Descent(NamedTuple):
    state: DctedState
    residual: jax.Array
    steps: jax.Array


@selector(
    slots=True,
    refine=Switch(True),
    diversity=DIVERSITY,
    tol=Real(_TOL, at_least=0),
    max_steps=Count(_MAX_STEPS),
    **DESIGN,
)
def _dcted(
    kernel: Operator,
    pool: Pool,
    slots: int,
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

    def advance(descent: _Descent) -> _Descent:
        state = dcted_step(descent.state)
        return _Descent(state, _stationarity(state), descent.steps + 1)

    start = _start(problem, pool, pool.valid & ~pool.active, diversity)
    state, error, steps = jax.lax.while_loop(
        lambda descent: (descent.residual > tol) & (descent.steps < max_steps),
        advance,
        _Descent(start, jnp.asarray(jnp.inf, kernel.dtype), jnp.int32(0)),
    )
    objective = dcted_objective(state)
    diagnosis |= check_solver(objective, error <= tol, steps, max_steps, REMEDY)
    indices = read_out(*_for_rounding(state), pool, slots, refine)

    state = _in_paper_units(state, problem.unit)
    objective *= problem.unit
    whole = state if pool.counts is None else None
    info = DctedInfo(state.weights, objective, error, steps, state.sparsity, state.diversity, whole)
    return Picks(indices, info, diagnosis, problem.approximate)


_PATHS = Paths(_dcted.method, default_kernel, truncates=True)


# Step 1: the start


def dcted_init(
    data: Kernel | Features,
    *,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    sparsity: float | jax.Array | None = None,
    diversity: float | jax.Array | None = None,
    exact: bool | None = None,
    rank: int | None = None,
) -> DctedState:
    """The solution of CTED, as the start of DCTED. The arguments are those of `jaxsel.dcted`.

    The state is in the paper's units, so in float32 the kernel's entries should be between 1e-8 and
    1e8. Far outside that, it gives `OUT_OF_PRECISION`. It has a gradient in `diversity` alone.
    """
    kernel = design_kernel(data)
    options = {"sparsity": sparsity, "diversity": diversity, **truncation(kernel.size, exact, rank)}
    return compute_with(_DCTED_INIT, kernel, labeled=labeled, valid=valid, **options)


def _dcted_init(
    kernel: Operator,
    pool: Pool,
    *,
    empty: jax.Array | None,
    sparsity: jax.Array | None,
    diversity: jax.Array | None,
    exact: bool | None,
    rank: int | None,
) -> tuple[DctedState, Diagnosis]:
    inputs = kernel, sparsity
    kernel, sparsity = jax.lax.stop_gradient(inputs)
    problem, diagnosis = make_problem(kernel, pool, sparsity, exact, rank)
    start = _start(problem, pool, pool.candidates & (False if empty is None else empty), None)
    state = without_derivative(_NO_START_GRADIENT, _in_paper_units(start, problem.unit), inputs)
    state = state if diversity is None else replace(state, diversity=diversity)
    return state, diagnosis | require(
        (problem.unit > 1e-11) & (problem.unit < 1e11) | (kernel.dtype == jnp.float64),
        Status.OUT_OF_PRECISION,
        "At this kernel's scale, float32 cannot hold γ and α. Rescale the data.",
    )


_DCTED_INIT = Method(_dcted_init, {"diversity": DIVERSITY, **DESIGN}, cost=2, takes_empty=True)


def _start(
    problem: Problem, pool: Pool, empty: jax.Array, diversity: jax.Array | None
) -> DctedState:
    """CTED's solution as a `DctedState`, for the rescaled kernel G / `problem.unit`.

    `empty` masks the rows with no content. `diversity` is α in the paper's units, or None for the
    default.
    """
    point, _ = solve(problem)
    total = jnp.maximum(point.x.sum(), 1e-2)
    floor = 1e-6 * total / safe_divisor(problem.nonzero_rows.sum())
    weights = jnp.where(problem.nonzero_rows, jnp.maximum(point.x, floor), 0)
    if diversity is None:
        # With a larger α, an item could earn weight just by pointing against the others, which
        # lowers ‖Âᵀb‖².
        diversity = problem.sparsity / (2 * total)
    else:
        diversity = rescale(diversity, problem.unit, -3)
    return DctedState(
        directions=unit_rows(point.correlations),
        weights=weights,
        scales=weights * jnp.linalg.norm(point.correlations, axis=1),
        sparsity=problem.sparsity,
        diversity=diversity,
        basis=jnp.where(problem.nonzero_rows[:, None], problem.basis, 0),
        singular_values=problem.singular_values,
        floor=floor,
        _labeled=pool.labeled.astype(weights.dtype),
        _padding=(~pool.valid).astype(weights.dtype),
        _empty=empty.astype(weights.dtype),
        _approximate=problem.approximate,
    )


def _in_paper_units(state: DctedState, unit: jax.Array) -> DctedState:
    """The same point for the kernel G, from one for G / unit."""
    return replace(
        state,
        weights=state.weights / unit,
        sparsity=rescale(state.sparsity, unit, 2),
        diversity=rescale(state.diversity, unit, 3),
        singular_values=state.singular_values * jnp.sqrt(unit),
        floor=state.floor / unit,
    )


# Step 2: the updates


@compiled()
def dcted_step(state: DctedState) -> DctedState:
    """One iteration of `jaxsel.dcted`, whose solution is `info.steps` of these from `dcted_init`.

    It takes a few quasi-Newton steps on b, with s following in proportion, and then
    `update_directions`, `update_weights` and `update_scales`. Like them, it has a gradient in the
    state, through its line searches too. So it can be unrolled with `jax.lax.scan`.
    """
    return update_scales(update_weights(update_directions(_differentiable(_step_jointly, state))))


@compiled()
def update_directions(state: DctedState) -> DctedState:
    """One gradient step on Â, projected onto unit rows."""
    return _differentiable(_step_directions, state)


@compiled()
def update_weights(state: DctedState) -> DctedState:
    """One gradient step on b, projected onto b ≥ floor."""
    return _differentiable(_step_weights, state)


@compiled()
def update_scales(state: DctedState) -> DctedState:
    """One gradient step on s, projected onto s ≥ 0."""
    return _differentiable(_step_scales, state)


def _differentiable(
    step: Callable[[DctedState, Loop], dict[str, jax.Array]], state: DctedState
) -> DctedState:
    """The state after `step`, which returns the fields that it changes; with a derivative.

    The value comes from `while_loop`s, which have no reverse-mode derivative. Only under
    differentiation is the step run again, with the slower loops of fixed length that have one.
    """

    def unrolled(state: DctedState, changes: dict[str, jax.Array]) -> dict[str, jax.Array]:
        # A step that moves no field by more than floating-point error is *settled*. Its estimates
        # of curvature are then noise, and the derivative holds them constant.
        rounding = jnp.finfo(state.weights.dtype).eps ** 0.5
        still = [
            jnp.abs(new - getattr(state, name)).max() <= rounding * jnp.abs(new).max()
            for name, new in changes.items()
        ]
        return step(state, UnrolledLoop(settled=jnp.stack(still).all()))

    changes = step(jax.lax.stop_gradient(state), QUICK_LOOP)
    return replace(state, **with_derivative(unrolled, changes, state, changes))  # type: ignore[arg-type]


def _step_directions(state: DctedState, loop: Loop) -> dict[str, jax.Array]:
    """New directions Â: each row moves against its gradient, and is scaled back to unit length."""
    old, weights, scales = state.directions, state.weights, state.scales
    residual = _residual(state)
    gradient = _direction_gradient(state, _correlations(state, residual))
    # Each row's step is divided by an estimate of its curvature. Half of that is about s_i² G_ii
    # from the error, α b_i² from the diversity term, and γ b_i from staying on the unit sphere.
    bending = (_penalties(state) + state.diversity * weights) * weights
    descent = -quotient(gradient, 2 * (bending + scales**2 * _diagonal(state))[:, None])

    def trial(step: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        # The move is formed directly: a difference of unit rows would be mostly rounding.
        squares = step**2 * jnp.sum(descent**2, axis=1, keepdims=True)
        lengths = jnp.sqrt(1 + squares)
        move = (step * descent - old * (squares / (1 + lengths))) / lengths
        change = _error_change(state, residual, scales[:, None] * move)
        change += _diversity_change(state, weights @ move)
        return step, change, jnp.vdot(gradient, move)

    step, _ = backtrack(trial, jnp.zeros((), old.dtype), jnp.asarray(0.7, old.dtype), loop)
    return {"directions": unit_rows(old + step * descent)}


def _step_weights(state: DctedState, loop: Loop) -> dict[str, jax.Array]:
    """New weights b: a step against the gradient over its curvature, kept at or above the floor."""
    old, gradient, ratios = state.weights, _weight_gradient(state), _ratios(state)
    stiffness = jnp.maximum(ratios**2, _penalties(state)) + state.diversity * old
    descent = -quotient(gradient, 2 * stiffness) * old

    def trial(step: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        new = jnp.where(_nonzero_rows(state), jnp.maximum(old + step * descent, state.floor), 0)
        move = new - old
        change = move @ (_penalties(state) - ratios * quotient(state.scales, new))
        return new, change + _diversity_change(state, move @ state.directions), gradient @ move

    return {"weights": backtrack(trial, old, jnp.ones((), old.dtype), loop)[0]}


def _step_scales(state: DctedState, loop: Loop) -> dict[str, jax.Array]:
    """New scales s: a step against the gradient over its curvature, kept at or above 0."""
    old, weights, residual = state.scales, state.weights, _residual(state)
    gradient = _scale_gradient(state, _correlations(state, residual))
    descent = -gradient * weights / (2 * (1 + weights * _diagonal(state)))

    def trial(step: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        new = jnp.maximum(old + step * descent, 0)
        move = new - old
        change = _error_change(state, residual, move[:, None] * state.directions)
        return new, change + move @ quotient(new + old, weights), gradient @ move

    return {"scales": backtrack(trial, old, jnp.ones((), old.dtype), loop)[0]}


class _JointPoint(NamedTuple):
    x: jax.Array  # b − floor
    gradient: jax.Array
    curvature: jax.Array


def _step_jointly(state: DctedState, loop: Loop) -> dict[str, jax.Array]:
    """A few steps on b, with s following in proportion. Along these the objective is quadratic.

    The term s² / b ties each of the two to the other, so that apart they can only crawl.
    """
    ratios, nonzero = _ratios(state), _nonzero_rows(state)
    stiffness = jnp.maximum(ratios**2, _penalties(state)) * _diagonal(state) + state.diversity

    def moved(x: jax.Array) -> DctedState:
        weights = jnp.where(nonzero, x + state.floor, 0)
        return replace(state, weights=weights, scales=ratios * weights)

    def evaluate(x: jax.Array) -> _JointPoint:
        at = moved(x)
        along_scales = _scale_gradient(at, _correlations(at, _residual(at)))
        gradient = _weight_gradient(at) + ratios * along_scales
        return _JointPoint(x, gradient, safe_divisor(2 * stiffness))

    def change(old: _JointPoint, new: _JointPoint) -> jax.Array:
        """The change in the objective, by the trapezoid rule, which is exact for a quadratic."""
        return (old.gradient + new.gradient) @ (new.x - old.x) / 2

    def unfinished(_: _JointPoint) -> jax.Array:
        return jnp.bool_(True)

    start = jnp.maximum(state.weights - state.floor, 0)
    point, _ = minimize_nonnegative(evaluate, change, unfinished, start, _JOINT_STEPS, loop)
    end = moved(point.x)
    return {"weights": end.weights, "scales": end.scales}


# Step 3: the rounding


def dcted_round(state: DctedState, k: int, *, refine: bool = True) -> Selection[DctedInfo]:
    """The selection that `jaxsel.dcted` makes from a solution.

    It keeps to the `labeled` and `valid` that the state was made with.

    Args:
        state: From `dcted_init`, the updates, a variant of your own, or `dcted`'s `info.state`.
        k: How many items to choose.
        refine: False gives the paper's top k by b. True greedily maximises
            Σ_i max_{j ∈ S} exp(âⁱ·âʲ − 1), so that each item has a pick of similar direction.

    >>> from jaxsel import design
    >>> state = design.dcted_init([[1, 0], [1, 0.1], [1, -0.1], [0, 1], [0.1, 1], [-0.1, 1]])
    >>> picked = design.dcted_round(design.dcted_step(state), 2)
    >>> sorted(index // 3 for index in picked.indices.tolist())
    [0, 1]
    """
    if not isinstance(state, DctedState):
        raise SelectionError(
            "dcted_round takes a DctedState, from dcted_init or from dcted's info.state. On a "
            "working set that is None: pass exact=True to dcted."
        )
    if not is_traced(state) and not all(np.isfinite(x).all() for x in jax.tree.leaves(state)):
        raise SelectionError("The state holds NaN or infinity. Look at the updates that made it.")
    info, (weights, marginal_gains, directions), labeled, valid = _summary(state)
    picked = _round(
        cosine(directions),
        k,
        labeled=labeled,
        valid=valid,
        weights=weights,
        marginal_gains=marginal_gains,
        refine=refine,
    )
    return replace(picked, info=info, approximate=state._approximate)


@compiled()
def _summary(state: DctedState) -> tuple[DctedInfo, tuple[jax.Array, ...], jax.Array, jax.Array]:
    """The state's info, the result of `_for_rounding`, and the masks `labeled` and `valid`."""
    measures = dcted_objective(state), _stationarity(state)
    info = DctedInfo(state.weights, *measures, None, state.sparsity, state.diversity, state)
    return info, _for_rounding(state), state._labeled == 1, state._padding != 1


@selector(slots=True, weights=PerRow(), marginal_gains=PerRow(), refine=Switch(True))
def _round(
    directions: Operator,
    pool: Pool,
    slots: int,
    *,
    weights: jax.Array,
    marginal_gains: jax.Array,
    refine: bool,
) -> jax.Array:
    rows = directions.factor()
    assert rows is not None
    return read_out(weights, marginal_gains, rows, pool, slots, refine)


def _for_rounding(state: DctedState) -> tuple[jax.Array, jax.Array, jax.Array]:
    """What `read_out` chooses by: each item's weight, marginal gain and direction.

    The weight is b_i less the floor. The marginal gain, ‖x_iᵀ (X − XA)‖², ranks the items that have
    no weight. The directions have shape (n, r).
    """
    correlations = _correlations(state, _residual(state))
    # At a large α, a "ghost" turns away from what it could reconstruct, merely to cancel the
    # penalty. Its direction says nothing about the item, so its correlations take that place.
    ghosts = jnp.sum(unit_rows(correlations) * state.directions, axis=1) < _GHOST_COSINE
    directions = jnp.where(ghosts[:, None], correlations, state.directions)
    directions = jnp.where(state._empty[:, None] == 1, 0, directions)
    return state.weights - state.floor, jnp.sum(correlations**2, axis=1), directions


# The objective, and its gradients


@compiled()
def dcted_objective(state: DctedState) -> jax.Array:
    """‖X − X diag(s) Â‖² + Σ s² / b + γ Σ b + α ‖Âᵀb‖² (Shi and Shen 2016, eq. 4)."""
    consensus = state.weights @ state.directions
    unbounded = jnp.any((state.weights == 0) & (state.scales != 0))
    return (
        jnp.sum(_residual(state) ** 2)
        + jnp.where(unbounded, jnp.inf, state.scales @ _ratios(state))
        + _penalties(state) @ state.weights
        + (state.diversity * consensus) @ consensus
    )


def _stationarity(state: DctedState) -> jax.Array:
    """How far the state is from stationary: the largest entry of its projected gradient.

    With g the gradient, the entries below do not depend on the kernel's units:

        for b_i   min(g / γ, (b_i − floor) / max b)
        for s_i   min(g / 2, s_i / b_i) / √γ
        for Â_i   the length of g along the unit sphere, over 2 γ max b
    """
    correlations = _correlations(state, _residual(state))
    gamma, peak = state.sparsity, state.weights.max()
    turning = _direction_gradient(state, correlations) / safe_divisor(2 * gamma * peak)
    room = (state.weights - state.floor) / safe_divisor(peak)
    weights = jnp.minimum(_weight_gradient(state) / gamma, room)
    scales = jnp.minimum(_scale_gradient(state, correlations) / 2, _ratios(state)) / jnp.sqrt(gamma)
    squares = jnp.stack([jnp.sum(turning**2, axis=1), weights**2, scales**2])
    return jnp.sqrt(jnp.where(_nonzero_rows(state), squares, 0).max())


def _direction_gradient(state: DctedState, correlations: jax.Array) -> jax.Array:
    """The gradient in Â, less its part along each row, shape (n, r)."""
    pull = state.diversity * (state.weights @ state.directions)
    gradient = 2 * (state.weights[:, None] * pull - state.scales[:, None] * correlations)
    return gradient - state.directions * jnp.sum(gradient * state.directions, axis=1)[:, None]


def _weight_gradient(state: DctedState) -> jax.Array:
    """The gradient in b: γ − s_i² / b_i² + 2α âⁱ · Âᵀb, shape (n,)."""
    crowding = state.directions @ (state.diversity * (state.weights @ state.directions))
    return _penalties(state) - _ratios(state) ** 2 + 2 * crowding


def _scale_gradient(state: DctedState, correlations: jax.Array) -> jax.Array:
    """The gradient in s: 2 (s_i / b_i − x_iᵀ (X − XA) · âⁱ), shape (n,)."""
    return 2 * (_ratios(state) - jnp.sum(correlations * state.directions, axis=1))


def _error_change(state: DctedState, residual: jax.Array, move: jax.Array) -> jax.Array:
    """The change in ‖X − XA‖² when A changes by `move`."""
    gained = _reconstruction(state, move)
    return jnp.vdot(gained, gained - 2 * residual)


def _diversity_change(state: DctedState, move: jax.Array) -> jax.Array:
    """The change in α ‖Âᵀb‖² when Âᵀb changes by `move`."""
    return (state.diversity * move) @ (move + 2 * state.weights @ state.directions)


def _reconstruction(state: DctedState, rows: jax.Array) -> jax.Array:
    """XA for the A with these `rows`, in the eigenbasis, shape (r, r)."""
    return state.singular_values[:, None] * (state.basis.T @ rows)


def _residual(state: DctedState) -> jax.Array:
    """X − XA in the eigenbasis, shape (r, r)."""
    rows = state.scales[:, None] * state.directions
    return jnp.diag(state.singular_values) - _reconstruction(state, rows)


def _correlations(state: DctedState, residual: jax.Array) -> jax.Array:
    """Each item's product with the residual, x_iᵀ (X − XA), shape (n, r)."""
    return state.basis @ (state.singular_values[:, None] * residual)


def _ratios(state: DctedState) -> jax.Array:
    """s / b, and 0 in the rows that have neither."""
    return quotient(state.scales, state.weights)


def _penalties(state: DctedState) -> jax.Array:
    """Each item's γ, shape (n,). A labelled item's is a quarter of the others'."""
    return jnp.where(state._labeled == 1, LABELED_PENALTY * state.sparsity, state.sparsity)


def _diagonal(state: DctedState) -> jax.Array:
    """The kernel's diagonal G_ii, shape (n,)."""
    return jnp.sum((state.basis * state.singular_values) ** 2, axis=1)


def _nonzero_rows(state: DctedState) -> jax.Array:
    """The items that can reconstruct something: neither padding nor rows of zeros."""
    return state.basis.any(axis=1)
