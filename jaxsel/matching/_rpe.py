"""RPE: batch active learning by α-relative Pearson divergence.

Wang et al. 2015, Algorithm 1: https://doi.org/10.1609/aaai.v29i1.9618

    K       the kernel on n items, of which n_l are labelled and k are to be chosen
    θ       the coefficients of r = K θ, with the ridge λ. r estimates the ratio of the pool's
            density to that of a mixture of the pool and the labelled and chosen items.
    β       which candidates are in the batch, relaxed to 0 ≤ β ≤ 1 with Σ β = k
    α       the pool's share of the mixture. A chosen item's share is c₀ = (1 − α) / (n_l + k).
    H₀, b   c₀ K_XL K_LX + α K² / n, and K 1 / n

    J(θ, β) = ½ θᵀ(H₀ + λI) θ − bᵀθ + (c₀ / 2) Σ_i β_i φ_i,   with φ_i = r_i²

Apart from the ridge, the divergence is −½ − min over θ of J. So the best batch maximises that min.
The min and the max can be swapped, which leaves the convex problem of minimising
G(θ) = max over β of J (`rpe_objective`).

1. Start from θ = (H₀ + λI)⁻¹ b (`rpe_init`).
2. Set β to 1 on the k largest φ (`rpe_scores`), and step along G's subgradient (`rpe_step`). Repeat
   that, and keep the θ with the lowest G.
3. Choose the k largest φ at that θ (`rpe_round`, with `refine=False`).

`rpe_subgradient` runs these steps. Where we depart from the paper:

- Its eq. 22 has c₀ for c₀ / 2, and its eq. 24 has 2 c₀ for c₀. Both contradict its eqs. 10 and 12.
- Step 2 stalls at small λ. So `rpe` replaces it by an interior-point method, whose duality gap
  certifies the result (`_dual.py`), in coordinates that suit float32 (`_whitening.py`).
- At the optimum most φ tie, so step 3 is close to arbitrary. By default we also make a
  greedy batch and one from the relaxed β, improve each by up to 10 × k exchanges, and keep the one
  of the three with the least divergence (`_rounding.py`).

`_problem.py` holds J and its gradient, and `_implicit.py` the derivatives of the solution. A
`Problem` divides K by its mean diagonal, `unit`, so its *point* is θ × `unit`.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._calls import Method, Paths, choose, compute_with
from .._core.inputs import Count, Features, Switch
from .._core.numerics import safe_divisor, tree_where
from .._core.operators import Kernel, as_kernel
from .._core.results import Selection
from .._core.status import Diagnosis, Status, check_solver, healthy, require
from ..extend import Operator, PerRow, Picks, Pool, Real, selector
from ..kernels import Gaussian
from ._dual import solve
from ._implicit import differentiable, differentiable_start
from ._problem import ALPHA, RPE, Problem, RpeInfo, make_problem
from ._rounding import batch_objective, round_batch
from ._whitening import Hessians, in_turn_on_cpu, whitened

_TOL, _MAX_STEPS = 1e-4, 50
_SUBGRADIENT_STEPS = 1000


def rpe(
    data: Kernel | Features,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    alpha: float | jax.Array = ALPHA,
    ridge: float | jax.Array | None = None,
    importance: ArrayLike | None = None,
    refine: bool = True,
    tol: float | jax.Array = _TOL,
    max_steps: int = _MAX_STEPS,
    exact: bool | None = None,
    rank: int | None = None,
    target: Features | None = None,
) -> Selection[RpeInfo]:
    """Choose the batch that makes the labelled items most like the pool (Wang et al. 2015).

    Minimises the estimated α-relative Pearson divergence PE(pool, labeled ∪ batch) by way of
    its convex relaxation. The exact path takes O(n³) time and O(n²) memory. The paper's own
    steps are in `jaxsel.matching`, from `rpe_init` to `rpe_round`.

    Args:
        data: A kernel K, or features, which get `kernels.Gaussian(features)`.
        k: How many items to choose.
        key: Optional. It seeds the working set, a weighted sample that stands in for a large pool.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        alpha: α in [0, 1). The pool is compared with a mixture of itself, with the share α, and of
            the labelled and chosen items.
        ridge: λ > 0, the penalty on the coefficients θ of the estimated density ratio K θ. The
            default is n max(2e-6 min(d, 25) / m, 1e-7) times the square of K's mean diagonal, for
            m labelled and chosen items, and the effective rank d of the centred kernel.
        importance: A non-negative weight for each item, which reweights the pool.
        refine: False gives the paper's top k by φ, the square of that ratio. True improves a batch
            by up to 10 × k exchanges that each lower its divergence.
        tol: The duality gap at which to stop.
        max_steps: The most Newton steps to take.
        exact: False chooses from a working set, in time and memory linear in n. By default
            that happens beyond 5,000 rows.
        rank: The landmarks of the working set, which has 16 rows for each. The default is 128.
        target: Rows to serve in place of the pool, with its columns. They are never picked.
            `importance` then has an entry for each of them. θ then belongs to the target's rows, so
            `info.coefficients`, which has an entry for each row of the pool, is 0.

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
    tol=Real(_TOL, at_least=0),
    max_steps=Count(_MAX_STEPS),
    **RPE,
)
def _rpe(
    kernel: Operator,
    pool: Pool,
    slots: int,
    *,
    refine: bool,
    tol: jax.Array,
    max_steps: int,
    **parameters: jax.Array,
) -> Picks:
    original, count = make_problem(kernel, pool, slots, **parameters), pool.valid.sum()
    plain, tol = jax.lax.stop_gradient((original, tol))
    solver = in_turn_on_cpu(partial(_solve_and_round, refine, max_steps))
    hessians = Hessians.of(whitened(plain, count))
    indices, info, error = solver(plain, hessians, hessians.fixed_moments(), tol)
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
    plain: Problem,
    hessians: Hessians,
    moments: tuple[jax.Array, jax.Array],
    tol: jax.Array,
) -> tuple[jax.Array, RpeInfo, jax.Array]:
    """The batch, the relaxed solution, and a bound on how far that is from the optimum.

    `plain` is the problem without whitening, and `hessians` holds it in whitened coordinates.
    `moments` is `hessians.fixed_moments()`. The bound is the duality gap plus an estimate of
    floating-point error.
    """
    problem, baseline = hessians.problem, hessians.baseline(moments)
    solution, steps = solve(hessians, baseline, tol, max_steps)
    info = problem.info(solution.point, solution.weights, solution.gap, steps)
    batch = round_batch(plain, baseline.bordered, info.coefficients, refine)
    info = replace(info, batch_objective=batch_objective(plain, baseline.bordered, batch))
    return batch, info, info.gap + problem.rounding_error(solution.point, solution.weights)


_PATHS = Paths(_rpe.method, Gaussian, lambda size, k: size <= 5000, rank=128)


# The parts of Algorithm 1


def rpe_init(
    data: Kernel | Features,
    k: int,
    *,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    alpha: float | jax.Array = ALPHA,
    ridge: float | jax.Array | None = None,
    importance: ArrayLike | None = None,
) -> jax.Array:
    """θ = (H₀ + λI)⁻¹ b, shape (n,): the paper's start (eq. 26), which fits an empty batch.

    θ holds the coefficients of the estimated density ratio K θ. With n items, of which n_l are
    labelled, c₀ = (1 − α) / (n_l + k), H₀ = c₀ K_XL K_LX + α K² / n and b = K 1 / n, where K_XL is
    the kernel's labelled columns. The arguments are those of `jaxsel.rpe`.

    >>> points = [[0.0], [0.1], [5.0]]
    >>> bool(rpe_objective(points, 1, rpe_init(points, 1)) < 0)
    True
    """
    options = {"alpha": alpha, "ridge": ridge, "importance": importance}
    return _compute(_INIT, data, k, labeled, valid, **options)


def _init(
    kernel: Operator, pool: Pool, *, size: int, **parameters: jax.Array
) -> tuple[jax.Array, Diagnosis]:
    problem = make_problem(kernel, pool, size, **parameters)
    theta = differentiable_start(problem, pool.valid.sum())
    return theta, kernel.check_definite() | _check_finite(theta.sum())


def rpe_objective(
    data: Kernel | Features,
    k: int,
    coefficients: ArrayLike,
    *,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    alpha: float | jax.Array = ALPHA,
    ridge: float | jax.Array | None = None,
    importance: ArrayLike | None = None,
) -> jax.Array:
    """G(θ) = ½ θᵀ(H₀ + λI) θ − bᵀθ + (c₀ / 2) · (the sum of the k largest φ_i).

    This is the paper's eq. 22, with its c₀ corrected to c₀ / 2. The sum is over the candidates'
    φ_i = (K_i: θ)², and `rpe_init` defines H₀, b and c₀. `coefficients` is θ, shape (n,); the other
    arguments are those of `jaxsel.rpe`.

    >>> float(rpe_objective([[0.0], [1.0]], 1, [0.0, 0.0]))
    0.0
    """
    options = {"alpha": alpha, "ridge": ridge, "importance": importance}
    return _compute(_OBJECTIVE, data, k, labeled, valid, coefficients=coefficients, **options)


def _objective(
    kernel: Operator, pool: Pool, *, size: int, coefficients: jax.Array, **parameters: jax.Array
) -> tuple[jax.Array, Diagnosis]:
    problem = make_problem(kernel, pool, size, **parameters)
    return _evaluate(problem, coefficients * problem.unit).value, healthy()


class RpeScores(NamedTuple):
    """The result of `rpe_scores`. Both arrays are 0 for labelled items and for padding.

    Attributes:
        scores: φ_i = (K_i: θ)², the square of each item's estimated density ratio, shape (n,).
        weights: β, shape (n,): 1 for the k candidates with the largest φ, and 0 for the others.
    """

    scores: jax.Array
    weights: jax.Array


def rpe_scores(
    data: Kernel | Features,
    k: int,
    coefficients: ArrayLike,
    *,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    alpha: float | jax.Array = ALPHA,
    ridge: float | jax.Array | None = None,
    importance: ArrayLike | None = None,
) -> RpeScores:
    """The candidates' φ_i = (K_i: θ)², and the β that is 1 on the k largest (eqs. 20 and 21).

    `coefficients` is θ, shape (n,); the other arguments are those of `jaxsel.rpe`.

    >>> from jaxsel import kernels
    >>> scores, weights = rpe_scores(kernels.Gram([[1, 0], [0, 1]]), 1, [2.0, -3.0])
    >>> scores.tolist(), weights.tolist()
    ([4.0, 9.0], [0.0, 1.0])
    """
    options = {"alpha": alpha, "ridge": ridge, "importance": importance}
    return _compute(_SCORES, data, k, labeled, valid, coefficients=coefficients, **options)


def _scores(
    kernel: Operator, pool: Pool, *, size: int, coefficients: jax.Array, **parameters: jax.Array
) -> tuple[RpeScores, Diagnosis]:
    problem = make_problem(kernel, pool, size, **parameters)
    ratios = problem.features @ (coefficients * problem.unit)
    scores = jnp.where(pool.candidates, ratios**2, 0)
    return RpeScores(scores, problem.best_weights(ratios)), healthy()


def rpe_step(
    data: Kernel | Features,
    k: int,
    coefficients: ArrayLike,
    step_size: float | jax.Array | None = None,
    *,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    alpha: float | jax.Array = ALPHA,
    ridge: float | jax.Array | None = None,
    importance: ArrayLike | None = None,
) -> jax.Array:
    """θ − step_size · g(θ), for the subgradient g of `rpe_objective` (the paper's eq. 25).

    g(θ) = (H + λI) θ − b, where H = H₀ + c₀ K diag(β) K for the β of `rpe_scores`. This is eq. 24,
    with its 2 c₀ corrected to c₀. The arguments not listed here are those of `jaxsel.rpe`.

    Args:
        coefficients: θ, shape (n,).
        step_size: Steps diverge if it is above 2 / L, for the largest eigenvalue L of H + λI. On a
            Gaussian kernel L is about n times the mean of K_ij², so no one number suits every
            pool. The default is 1 over a bound on L, which is always safe. To converge, shrink
            it as you go: `θ + (rpe_step(data, k, θ) − θ) / √t`.

    >>> theta = rpe_step([[0.0], [1.0]], 1, [0.0, 0.0])
    >>> bool(rpe_objective([[0.0], [1.0]], 1, theta) < 0)
    True
    """
    options = {"alpha": alpha, "ridge": ridge, "importance": importance, "step_size": step_size}
    return _compute(_STEP, data, k, labeled, valid, coefficients=coefficients, **options)


def _step(
    kernel: Operator,
    pool: Pool,
    *,
    size: int,
    coefficients: jax.Array,
    step_size: jax.Array | None,
    **parameters: jax.Array,
) -> tuple[jax.Array, Diagnosis]:
    problem = make_problem(kernel, pool, size, **parameters)
    at = _evaluate(problem, coefficients * problem.unit)
    if step_size is not None:
        return coefficients - step_size * (problem.unit * at.gradient), healthy()
    # Gershgorin's bound: no eigenvalue of H exceeds the largest row sum of |K| diag(w) |K|.
    entries = jnp.abs(problem.features)
    bound = jnp.max(entries @ (problem.mixture(at.weights) * entries.sum(axis=1))) + problem.ridge
    return coefficients - at.gradient / bound / problem.unit, healthy()


def rpe_round(
    data: Kernel | Features,
    k: int,
    coefficients: ArrayLike,
    *,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    alpha: float | jax.Array = ALPHA,
    ridge: float | jax.Array | None = None,
    importance: ArrayLike | None = None,
    refine: bool = True,
) -> Selection[RpeInfo]:
    """The selection that `jaxsel.rpe` makes from θ.

    `info.objective` is G(θ). `info.weights` is 1 on the batch, and `info.gap` is the duality gap
    for that β. The arguments not listed here are those of `jaxsel.rpe`.

    Args:
        coefficients: θ, shape (n,).
        refine: False gives the paper's top k by φ. True also makes exchanges, from a greedy batch
            and from the one that θ points to, and returns the batch with the least divergence.
            That repairs much of a poor θ, so compare solvers with False, or by `rpe_objective`.

    >>> points = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2]]
    >>> sorted(index // 3 for index in rpe_round(points, 2, rpe_init(points, 2)).indices.tolist())
    [0, 1]
    """
    options: dict[str, Any] = {"alpha": alpha, "ridge": ridge, "importance": importance}
    return _round(
        data, k, labeled=labeled, valid=valid, coefficients=coefficients, refine=refine, **options
    )


_COEFFICIENTS = PerRow()


@selector(cost=3, slots=True, coefficients=_COEFFICIENTS, refine=Switch(True), **RPE)
def _round(
    kernel: Operator,
    pool: Pool,
    slots: int,
    *,
    coefficients: jax.Array,
    refine: bool,
    **parameters: jax.Array,
) -> Picks:
    plain = make_problem(kernel, pool, slots, **parameters)
    hessians = Hessians.of(whitened(plain, pool.valid.sum()))
    bordered = hessians.baseline(hessians.fixed_moments()).bordered
    batch = round_batch(plain, bordered, coefficients, refine)
    weights, point = jnp.zeros_like(coefficients).at[batch].set(1), coefficients * plain.unit
    lower = batch_objective(plain, bordered, batch)
    info = plain.info(point, weights, _evaluate(plain, point).value - lower, jnp.int32(0))
    checks = kernel.check_definite() | _check_finite(info.gap)
    return Picks(batch, replace(info, batch_objective=lower), checks)


_AT_A_POINT = {"size": Count(), "coefficients": _COEFFICIENTS, **RPE}
_INIT = Method(_init, {"size": Count(), **RPE}, cost=3)
_OBJECTIVE = Method(_objective, _AT_A_POINT, cost=2)
_SCORES = Method(_scores, _AT_A_POINT, cost=2)
_STEP = Method(_step, {"step_size": Real(above=0), **_AT_A_POINT}, cost=2)


def _compute(
    method: Method,
    data: Kernel | Features,
    k: int,
    labeled: ArrayLike | None,
    valid: ArrayLike | None,
    **keywords: Any,
) -> Any:
    """Run one of the parts. It is given k a second time, as the static `size` of the batch."""
    kernel = as_kernel(data, Gaussian)
    return compute_with(method, kernel, labeled=labeled, valid=valid, k=k, size=k, **keywords)


class _Iterate(NamedTuple):
    point: jax.Array
    value: jax.Array  # G
    gradient: jax.Array
    weights: jax.Array  # the β that attains G


def _evaluate(problem: Problem, point: jax.Array) -> _Iterate:
    """G and a subgradient of it at `point`, which is θ in the problem's coordinates."""
    weights = problem.best_weights(problem.features @ point)
    return _Iterate(point, problem.value(point, weights), problem.gradient(point, weights), weights)


def _check_finite(value: jax.Array) -> Diagnosis:
    return require(
        jnp.isfinite(value),
        Status.OUT_OF_PRECISION,
        f"The problem is beyond {value.dtype}. Raise ridge, or turn on jax_enable_x64 and pass "
        "float64 data.",
    )


# Algorithm 1 as a whole


def rpe_subgradient(
    data: Kernel | Features,
    k: int,
    *,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    alpha: float | jax.Array = ALPHA,
    ridge: float | jax.Array | None = None,
    importance: ArrayLike | None = None,
    steps: int = _SUBGRADIENT_STEPS,
    whiten: bool = True,
) -> Selection[RpeInfo]:
    """The paper's Algorithm 1: start from eq. 26, keep the best θ, and take its top k by φ.

    The paper gives no step sizes; these are Polyak's, towards an estimate of the optimum. The
    method stalls at small λ, so read `info.gap`, and prefer `jaxsel.rpe`. `info.weights` is the
    β that certifies the gap. The arguments not listed here are those of `jaxsel.rpe`.

    Args:
        steps: How many steps to take.
        whiten: Whether to step in the coordinates (K + √(nλ) I) θ, which is far faster.
            False steps in the direction of `rpe_step`, but still with Polyak's sizes.

    >>> points = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2]]
    >>> bool(rpe_subgradient(points, 2).info.gap < 1e-3)
    True
    """
    options: dict[str, Any] = {"alpha": alpha, "ridge": ridge, "importance": importance}
    return _subgradient(
        data, k, labeled=labeled, valid=valid, steps=steps, whiten=whiten, **options
    )


class _Descent(NamedTuple):
    current: _Iterate
    best: _Iterate
    average: jax.Array  # a weighted mean of the β so far, whose min of J bounds G from below


@selector(cost=3, slots=True, steps=Count(_SUBGRADIENT_STEPS), whiten=Switch(True), **RPE)
def _subgradient(
    kernel: Operator, pool: Pool, slots: int, *, steps: int, whiten: bool, **parameters: jax.Array
) -> Picks:
    plain = make_problem(kernel, pool, slots, **parameters)
    hessians = Hessians.of(whitened(plain, pool.valid.sum()))
    white, origin = hessians.problem, jnp.zeros_like(plain.target)
    problem = white if whiten else plain

    def dual(weights: jax.Array) -> jax.Array:
        return white.value(hessians.minimizer(weights, origin), weights)

    even = plain.even_weights()
    floor = dual(even)

    def advance(descent: _Descent, count: jax.Array) -> tuple[_Descent, None]:
        current, best, average = descent
        ceiling = jnp.minimum(best.value, 0)  # G(0) = 0, and the start may be far above that
        # Polyak's step needs the optimal value. We aim between a fixed lower bound, that of even
        # weights, and the best value so far, ever nearer the latter.
        hoped = ceiling - (ceiling - floor) * 10 / (10 + count)
        size = (current.value - hoped) / safe_divisor(current.gradient @ current.gradient)
        current = _evaluate(problem, current.point - size * current.gradient)
        average += (current.weights - average) * 2 / (2 + count)
        return _Descent(
            current, tree_where(current.value < best.value, current, best), average
        ), None

    point = hessians.start()
    start = _evaluate(problem, point if whiten else white.untransformed(point))
    counts = jnp.arange(steps, dtype=kernel.dtype)
    (_, best, average), _ = jax.lax.scan(advance, _Descent(start, start, even), counts)

    averaged = dual(average)
    weights, bound = tree_where(averaged > floor, (average, averaged), (even, floor))
    info = problem.info(best.point, weights, best.value - bound, jnp.int32(steps))
    checks = kernel.check_definite() | _check_finite(info.objective)
    return Picks(problem.top(problem.features @ best.point), info, checks)
