"""Algorithm 1 of Wang et al. (2015): the subgradient method on G(θ) = max over β of J(θ, β)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._calls import Method, compute_with
from .._core.inputs import Count, Switch
from .._core.numerics import choose, safe_divisor
from .._core.operators import as_kernel
from .._core.results import Selection
from .._core.status import Diagnosis, check_solver, healthy
from ..extend import Operator, PerRow, Picks, Pool, Real, selector
from ..kernels import Gaussian
from ._problem import RPE, Problem, RpeInfo, make_problem
from ._whitening import Hessians, whitened


def rpe_objective(
    data: Any,
    k: int,
    coefficients: Any,
    *,
    labeled: Any = None,
    valid: Any = None,
    alpha: Any = None,
    ridge: Any = None,
    importance: Any = None,
) -> jax.Array:
    """G(θ) = ½ θᵀ(H₀ + λI) θ − bᵀθ + (c₀ / 2) · (the sum of the k largest φ_i).

    This is the paper's eq. 22, with its c₀ corrected to c₀ / 2. `coefficients` is θ, shape
    (n,); the other arguments are those of `jaxsel.rpe`.

    >>> float(rpe_objective([[0.0], [1.0]], 1, [0.0, 0.0]))
    0.0
    """
    options = {"alpha": alpha, "ridge": ridge, "importance": importance}
    kernel = as_kernel(data, Gaussian)
    return compute_with(
        _OBJECTIVE,
        kernel,
        labeled=labeled,
        valid=valid,
        k=k,
        room=k,
        coefficients=coefficients,
        **options,
    )


def _objective(
    kernel: Operator, pool: Pool, *, room: int, coefficients: jax.Array, **options: Any
) -> tuple[jax.Array, Diagnosis]:
    problem = make_problem(kernel, pool, room, **options)
    return _evaluate(problem, coefficients * problem.unit).value, healthy()


def rpe_step(
    data: Any,
    k: int,
    coefficients: Any,
    step_size: Any,
    *,
    labeled: Any = None,
    valid: Any = None,
    alpha: Any = None,
    ridge: Any = None,
    importance: Any = None,
) -> jax.Array:
    """θ − step_size · g(θ), for the subgradient g of `rpe_objective` (the paper's eq. 25).

    g(θ) = (H₀ + λI) θ − b + c₀ Σ K_:i (K_i: θ), summed over the k candidates with the largest
    φ_i. This is eq. 24, with its 2 c₀ corrected to c₀.

    >>> theta = rpe_step([[0.0], [1.0]], 1, [0.0, 0.0], 0.1)
    >>> bool(rpe_objective([[0.0], [1.0]], 1, theta) < 0)
    True
    """
    options = {"alpha": alpha, "ridge": ridge, "importance": importance, "step_size": step_size}
    kernel = as_kernel(data, Gaussian)
    return compute_with(
        _STEP,
        kernel,
        labeled=labeled,
        valid=valid,
        k=k,
        room=k,
        coefficients=coefficients,
        **options,
    )


def _step(
    kernel: Operator,
    pool: Pool,
    *,
    room: int,
    coefficients: jax.Array,
    step_size: jax.Array,
    **options: Any,
) -> tuple[jax.Array, Diagnosis]:
    problem = make_problem(kernel, pool, room, **options)
    gradient = problem.unit * _evaluate(problem, coefficients * problem.unit).gradient
    return coefficients - step_size * gradient, healthy()


_AT_A_POINT = {"room": Count(), "coefficients": PerRow(), **RPE}
_OBJECTIVE = Method(_objective, _AT_A_POINT)
_STEP = Method(_step, {"step_size": Real(above=0), **_AT_A_POINT})


def rpe_subgradient(
    data: Any,
    k: int,
    *,
    labeled: Any = None,
    valid: Any = None,
    alpha: Any = None,
    ridge: Any = None,
    importance: Any = None,
    steps: int = 1000,
    whiten: bool = True,
) -> Selection[RpeInfo]:
    """The paper's Algorithm 1: start from eq. 26, keep the best θ, and take its top k by φ.

    The paper gives no step sizes; these are Polyak's, towards an estimate of the optimum. The
    method stalls at small λ, so read `info.gap`, and prefer `jaxsel.rpe`. `info.weights` is the
    β that certifies the gap. The arguments not listed here are those of `jaxsel.rpe`.

    Args:
        steps: How many steps to take.
        whiten: Whether to step in the coordinates (K + √(nλ) I) θ, which is far faster.
            False gives the steps of `rpe_step`.

    >>> points = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2]]
    >>> bool(rpe_subgradient(points, 2).info.gap < 1e-3)
    True
    """
    options = {"alpha": alpha, "ridge": ridge, "importance": importance}
    return _subgradient(
        data, k, labeled=labeled, valid=valid, steps=steps, whiten=whiten, **options
    )


class _Iterate(NamedTuple):
    point: jax.Array
    value: jax.Array
    gradient: jax.Array
    weights: jax.Array


def _evaluate(problem: Problem, point: jax.Array) -> _Iterate:
    weights = problem.best_weights(problem.features @ point)
    return _Iterate(point, problem.value(point, weights), problem.gradient(point, weights), weights)


@selector(cost=3, slots=True, steps=Count(1000), whiten=Switch(True), **RPE)
def _subgradient(
    kernel: Operator, pool: Pool, k: int, *, steps: int, whiten: bool, **options: Any
) -> Picks:
    plain = make_problem(kernel, pool, k, **options)
    hessians = Hessians.of(whitened(plain, pool.valid.sum()))
    white, origin = hessians.problem, jnp.zeros_like(plain.target)
    problem = white if whiten else plain

    def dual(weights: jax.Array) -> jax.Array:
        return white.value(hessians.minimizer(weights, origin), weights)

    def advance(
        state: tuple[_Iterate, _Iterate, jax.Array], count: jax.Array
    ) -> tuple[tuple[_Iterate, _Iterate, jax.Array], None]:
        current, best, average = state
        ceiling = jnp.minimum(best.value, 0)  # G(0) = 0, and the start may be far above that
        hoped = ceiling - (ceiling - bound) * 10 / (10 + count)
        size = (current.value - hoped) / safe_divisor(current.gradient @ current.gradient)
        current = _evaluate(problem, current.point - size * current.gradient)
        average += (current.weights - average) * 2 / (2 + count)
        return (current, choose(current.value < best.value, current, best), average), None

    even = plain.even_weights()
    bound, point = dual(even), hessians.minimizer(origin, origin)
    start = _evaluate(problem, point if whiten else white.untransformed(point))
    counts = jnp.arange(steps, dtype=kernel.dtype)
    (_, best, average), _ = jax.lax.scan(advance, (start, start, even), counts)

    averaged = dual(average)
    weights, bound = choose(averaged > bound, (average, averaged), (even, bound))
    info = problem.info(best.point, weights, best.value - bound, jnp.int32(steps))
    finite = check_solver(info.objective, jnp.bool_(True), info.steps, steps, "Raise ridge")
    return Picks(problem.top(problem.features @ best.point), info, kernel.check_definite() | finite)
