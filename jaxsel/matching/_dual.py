"""A primal-dual interior-point method for RPE, with Mehrotra's predictor and corrector.

RPE is a saddle problem in the coefficients θ of a density ratio r = K θ, and the weights β with
which the candidates are in a batch of k. K is the kernel, λ a ridge, and p the distribution to
match. The *mixture* w₀ + c₀ β weighs the rows: w₀ is fixed, and c₀ is one chosen row's share.

    J(θ, β) = ½ Σ_i (w₀_i + c₀ β_i) r_i² − pᵀr + ½ λ ‖θ‖²,    0 ≤ β ≤ 1,  Σ β = k.

We maximise the dual, min over θ of J, which is concave in β. At the optimum, θ minimises J, and for
each candidate

    c₀ r_i² / 2 − level + y_i − y'_i = 0,    β_i y_i = 0,    (1 − β_i) y'_i = 0,

where the *level* is the multiplier of Σ β = k, and y, y' ≥ 0 are those of the two bounds. The sum
of all the products β y and (1 − β) y' is the *complementarity*.

1. Start from equal β, and from multipliers that fit them (`_even`, `_start`).
2. Take Newton steps on those equations, with a small positive target in place of the two zeros,
   which shrinks from step to step (`_newton_step`). Stop when the gap seems small enough.
3. *Certify* β: solve for its best θ accurately, and compute the duality gap there, which is
   (c₀ / 2) (the sum of the k largest r_i² − Σ β_i r_i²).
4. Keep the β with the smallest gap. If that is still too large, go back to step 2, unless three
   certificates have failed to improve on it.

`_newton.py` has two forms of a step's linear system: a cheap *diagonal* one, and a *whitened* one
that is better conditioned.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg

from .._core.numerics import tree_where
from ._newton import Linearization, System, diagonal_system, either, whitened_system
from ._problem import Problem
from ._whitening import Baseline, Hessians

# The diagonal system is well enough conditioned if every candidate's w₀ is at least this share of
# 1 / (the number of candidates). Its rounding error is about eps / `_LEAST_SHARE`, so it is trusted
# down to a gap of `_DIAGONAL_ROUNDING` times eps.
_LEAST_SHARE = 0.02
_DIAGONAL_ROUNDING = 8 / _LEAST_SHARE


class Solution(NamedTuple):
    """Weights β, the θ that minimises J for them, and the duality gap there."""

    point: jax.Array  # θ, in the problem's whitened coordinates
    weights: jax.Array
    gap: jax.Array


class _Iterate(NamedTuple):
    """The variables of the interior-point method, or a direction in them.

    `slacks` and `multipliers` have shape (2, n). Row 0 is for β ≥ 0, and row 1 for β ≤ 1.
    """

    point: jax.Array  # θ, in the coordinates of the linear system that is in use
    level: jax.Array  # the multiplier of Σ β = k
    slacks: jax.Array  # β, and 1 − β
    multipliers: jax.Array  # Lagrange multipliers of the bounds


class _Search(NamedTuple):
    iterate: _Iterate
    best: Solution
    steps: jax.Array
    setbacks: jax.Array  # how many certificates were no better than the best before them


def solve(
    hessians: Hessians, baseline: Baseline, tol: jax.Array, max_steps: int
) -> tuple[Solution, jax.Array]:
    """The best `Solution` once its gap is safely under `tol`, and the number of Newton steps.

    The steps up to the first certificate use the cheaper, diagonal system if it is well enough
    conditioned. A certificate always takes its residuals from the problem itself, so the rounding
    in that system cannot make the gap look smaller than it is.
    """
    problem, eps = hessians.problem, jnp.finfo(tol.dtype).eps
    # The gap is itself rounded, so leave room for a check in float64 to agree.
    aim = jnp.maximum(0.75 * tol, 10 * eps)
    even = _even(hessians)

    def descend_and_certify(state: tuple[_Search, jax.Array]) -> tuple[_Search, jax.Array]:
        search, cheap = state
        system = either(cheap, diagonal_system(problem, baseline), whitened_system(hessians))
        near = jnp.where(cheap, jnp.maximum(aim, _DIAGONAL_ROUNDING * eps), aim)
        needed = (even.gap > near / 2) | jnp.isfinite(search.best.gap)
        iterate, best, steps, setbacks = _descend(problem, system, search, needed, near, max_steps)
        weights = _weights(problem, iterate)
        point = system.minimizer(weights, iterate.point)
        latest = Solution(point, weights, problem.shortfall(problem.features @ point, weights))
        iterate = tree_where(cheap, iterate._replace(point=point), iterate)
        iterate = tree_where(cheap & ~jnp.isfinite(latest.gap), start, iterate)
        better = latest.gap < best.gap
        search = _Search(iterate, tree_where(better, latest, best), steps, setbacks + ~better)
        return search, jnp.bool_(False)

    def unfinished(state: tuple[_Search, jax.Array]) -> jax.Array:
        search, _ = state
        may_go_on = (search.steps < max_steps) | jnp.isinf(search.best.gap)
        return (search.best.gap > aim) & may_go_on & (search.setbacks < 3)

    start, shares = _start(problem, even), problem.fixed * problem.candidates.sum()
    cheap = jnp.all(shares >= _LEAST_SHARE, where=problem.candidates)
    stationary = problem.share * even.weights * (problem.features @ even.point)
    first = start._replace(point=jnp.where(cheap, stationary, start.point))
    uncertified = even._replace(gap=jnp.full_like(even.gap, jnp.inf))
    search = _Search(first, uncertified, jnp.int32(0), jnp.int32(0))
    end, _ = jax.lax.while_loop(unfinished, descend_and_certify, (search, cheap))
    return end.best, end.steps


def _descend(
    problem: Problem,
    system: System,
    search: _Search,
    needed: jax.Array,
    aim: jax.Array,
    max_steps: int,
) -> _Search:
    """Step 2: Newton steps, if `needed`, until a certificate is likely to show a gap under `aim`.

    That is when the gap at the iterate itself is under aim / 2, or its complementarity under
    aim / 4.
    """

    def step(state: tuple[_Search, jax.Array]) -> tuple[_Search, jax.Array]:
        search, _ = state
        new = _newton_step(problem, system, search.iterate, floor=aim / 5)
        gap = problem.shortfall(system.ratios(new.point), _weights(problem, new))
        iterate = tree_where(jnp.isfinite(gap), new, search.iterate)
        go_on = (gap > aim / 2) & (_complementarity(problem, new) > aim / 4)
        return search._replace(iterate=iterate, steps=search.steps + 1), go_on

    def unfinished(state: tuple[_Search, jax.Array]) -> jax.Array:
        search, go_on = state
        return go_on & (search.steps < max_steps)

    end, _ = jax.lax.while_loop(unfinished, step, (search, needed))
    return end


def _even(hessians: Hessians) -> Solution:
    """An approximate solution for equal β on all candidates, by 20 steps of conjugate gradients.

    So few suffice because the whitened Hessian is well conditioned for an even mixture.
    """
    problem = hessians.problem
    features, weights = problem.features, problem.even_weights()

    def hessian(point: jax.Array) -> jax.Array:
        return features @ (problem.mixture(weights) * (features @ point)) + hessians.penalty @ point

    point, _ = cg(hessian, features @ problem.target, tol=1e-4, maxiter=20)
    return Solution(point, weights, problem.shortfall(features @ point, weights))


def _weights(problem: Problem, iterate: _Iterate) -> jax.Array:
    """The iterate's β, shape (n,), which is 0 outside the candidates."""
    return jnp.where(problem.candidates, jnp.minimum(iterate.slacks[0], 1), 0)


def _complementarity(problem: Problem, iterate: _Iterate) -> jax.Array:
    return jnp.sum(iterate.slacks * iterate.multipliers, where=problem.candidates)


def _start(problem: Problem, even: Solution) -> _Iterate:
    """The first iterate: equal β, with multipliers that make it stationary, well away from zero.

    The level is the k-th largest slope c₀ r_i² / 2.
    """
    ratios = problem.features @ even.point
    slopes = problem.share / 2 * ratios**2
    level = slopes[problem.top(ratios)[problem.k - 1]]
    slacks = jnp.where(problem.candidates, jnp.stack([even.weights, 1 - even.weights]), 0.5)
    excess = jnp.maximum(jnp.stack([level - slopes, slopes - level]), 0)
    center = even.gap / (2 * problem.candidates.sum())
    return _Iterate(even.point, level, slacks, excess + center / slacks)


def _newton_step(problem: Problem, system: System, iterate: _Iterate, floor: jax.Array) -> _Iterate:
    """One predictor-corrector step, which aims for a complementarity of at least `floor`.

    The predictor aims for 0. If it would take the complementarity from c to c', the corrector aims
    for c (c' / c)³, shared equally among the bounds, less the predictor's second-order term.
    """
    free = problem.candidates
    point, level, slacks, multipliers = iterate
    weights, ratios = _weights(problem, iterate), system.ratios(point)
    inverse_curvature = jnp.where(free, 1 / jnp.sum(multipliers / slacks, axis=0), 0)
    at = Linearization(point, weights, problem.share * ratios, inverse_curvature)
    respond = jax.vmap(partial(system.respond, at, system.factor(at)))

    def towards(products: jax.Array) -> _Iterate:
        """The Newton direction that would bring slacks × multipliers to `products`."""
        barrier = products[0] / slacks[0] - products[1] / slacks[1]
        # Solve for two right-hand sides, which costs no more than one: the residual of the
        # equations for β, and a change in the level. Then combine them so that Σ β = k.
        forces = jnp.stack([at.coupling * ratios / 2 - level + barrier, jnp.ones_like(ratios)])
        point_moves, moves = respond(forces, jnp.array([1, 0], ratios.dtype))
        rise = (moves[0].sum() + weights.sum() - problem.k) / moves[1].sum()
        move = moves[0] - rise * moves[1]
        slack_moves = jnp.stack([move, -move])
        multiplier_moves = jnp.where(
            free, (products - multipliers * slack_moves) / slacks - multipliers, 0
        )
        return _Iterate(point_moves[0] - rise * point_moves[1], rise, slack_moves, multiplier_moves)

    def attempt(products: jax.Array, _: None) -> tuple[jax.Array, _Iterate]:
        """Step towards `products`, and from how far that got, set the next aim."""
        direction = towards(products)
        reached = _advance(iterate, direction)
        now, hoped = _complementarity(problem, iterate), _complementarity(problem, reached)
        center = jnp.maximum(now * (hoped / now) ** 3, floor) / (2 * free.sum())
        return center - direction.slacks * direction.multipliers, reached

    # The first attempt is the predictor, and the second its corrector.
    _, attempts = jax.lax.scan(attempt, jnp.zeros_like(slacks), length=2)
    return jax.tree.map(lambda both: both[1], attempts)


def _advance(iterate: _Iterate, direction: _Iterate) -> _Iterate:
    """The iterate after a whole step along `direction`, or 99% of the way to the nearest bound.

    The slacks have one step length, and all the other variables share another.
    """
    primal = 0.99 / jnp.maximum(0.99, jnp.max(-direction.slacks / iterate.slacks))
    dual = 0.99 / jnp.maximum(0.99, jnp.max(-direction.multipliers / iterate.multipliers))
    lengths = _Iterate(dual, dual, primal, dual)
    return jax.tree.map(lambda x, length, move: x + length * move, iterate, lengths, direction)
