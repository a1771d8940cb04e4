"""The derivative of the solution of a smooth convex problem with bounds, in the problem's data.

At the minimiser x, the gradient g is zero in the *free* entries, those that are off their bounds.
If the data change g by dg, the implicit function theorem moves the free entries by dx = −H⁺ dg,
where H is the Hessian among them. The other entries stay where they are.

H may be singular, as when two items are copies. Directions in which it has no curvature are *flat*,
and the pseudo-inverse H⁺ makes no move along them. We apply it with one Cholesky factorisation of
H + δI, for a tiny δ (`_pseudo_solve`).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from .._core.compilation import tangent
from .._core.numerics import safe_divisor

# Shapes are static, but the number of free entries is not. So there is a solve for each of the
# sizes n, n / 4, n / 16 and so on, down to no less than 64, and only the smallest that fits is run.
_LEAST_SIZE = 64
_SIZE_RATIO = 4
# δ is eps to this power, times the Hessian's norm. Curvature well below δ counts as flat.
_FLAT_POWER = 5 / 6
# A Gram matrix may be indefinite by more than rounding. So a factorisation that fails is tried
# again with a larger δ: the most attempts, and δ's growth from each to the next.
_ATTEMPTS = 8
_SHIFT_GROWTH = 16
# How many factors 1 − R come before the solve in `_pseudo_solve`, and again after it. Each shrinks
# the rounding errors along flat directions.
_PROJECTIONS = 3


def solution_shift(
    gradient: jax.Array,
    hessian: Callable[[jax.Array], jax.Array],
    free: jax.Array,
    fixed_sum: bool = False,
) -> jax.Array:
    """Zeros of shape (n,), whose derivative is that of the minimiser: −H⁺ dg on the free entries.

    `gradient` is the objective's at the minimiser, and carries the derivative dg in the problem's
    data. `hessian(rows)` is the Hessian among some distinct rows, and must carry none. Only the
    entries of the mask `free` move, so the cost is cubic in their number alone. With `fixed_sum`,
    their moves sum to zero. Where the objective is flat, the move is the shortest one.
    """

    def solve(_: Callable[[jax.Array], jax.Array], force: jax.Array) -> jax.Array:
        order, count = jnp.argsort(~free), free.sum()
        move, size = jnp.zeros_like(force), len(free)
        while size:
            smaller = size // _SIZE_RATIO if size >= _SIZE_RATIO * _LEAST_SIZE else 0
            rows, fits = order[:size], (smaller < count) & (count <= size)
            move = move.at[rows].add(_solve_if(fits, hessian, rows, free, force, fixed_sum))
            size = smaller
        return move

    # The matrix is a constant, so JAX never asks for its product: the identity stands in.
    return -jax.lax.custom_linear_solve(lambda x: x, tangent(gradient), solve, symmetric=True)


class _Attempt(NamedTuple):
    """The state of the tries at a Cholesky factor, each with a larger shift δ."""

    number: jax.Array  # how many were made
    needed: jax.Array  # whether another is, since the last gave NaN
    move: jax.Array  # the solution by the last factor


def _solve_if(
    needed: jax.Array,
    hessian: Callable[[jax.Array], jax.Array],
    rows: jax.Array,
    free: jax.Array,
    force: jax.Array,
    fixed_sum: bool,
) -> jax.Array:
    """The pseudo-inverse of the Hessian on the free `rows`, times `force`; zero if not `needed`.

    With `fixed_sum`, the Hessian and the force are first centred over the free rows. The attempts
    are a `while_loop` that runs no step if not `needed`. Under `vmap`, a `cond` would run anyway.
    """
    free = free[rows]
    shares = free.astype(force.dtype) / safe_divisor(free.sum())

    def feasible(vector: jax.Array) -> jax.Array:
        return jnp.where(free, vector - shares @ vector if fixed_sum else vector, 0)

    def attempt(state: _Attempt) -> _Attempt:
        number = state.number
        # `minimum(number, 0)` is always 0. It makes the Hessian depend on the loop's counter, or
        # XLA would move that costly part out of the loop, and compute it even when it is not
        # needed.
        block = jnp.where(free & free[:, None], hessian(rows + jnp.minimum(number, 0)), 0)
        # δ is relative to the block before centring, since centring leaves that block's rounding
        # errors behind.
        shift = jnp.finfo(block.dtype).eps ** _FLAT_POWER * safe_divisor(jnp.linalg.norm(block))
        shift *= _SHIFT_GROWTH**number
        if fixed_sum:
            means = block @ shares - shares @ block @ shares / 2
            block = jnp.where(free & free[:, None], block - means - means[:, None], 0)
        # The transpose is the same matrix, already in the order that LAPACK reads.
        shifted = (block + shift * jnp.eye(len(rows), dtype=block.dtype)).T
        root = jax.lax.linalg.cholesky(shifted, symmetrize_input=False)
        move = feasible(_pseudo_solve(root, shift, feasible(force[rows])))
        return _Attempt(number + 1, jnp.isnan(root[-1, -1]), move)

    start = _Attempt(jnp.int32(0), needed, jnp.zeros(len(rows), force.dtype))
    return jax.lax.while_loop(lambda x: x.needed & (x.number < _ATTEMPTS), attempt, start).move


def _pseudo_solve(root: jax.Array, shift: jax.Array, vector: jax.Array) -> jax.Array:
    """H⁺ vector, from the lower Cholesky factor `root` of H + δI, where δ is `shift`.

    R = δ (H + δI)⁻¹ is nearly 1 where H is flat and nearly 0 elsewhere, and H⁻¹ = R (1 − R)⁻¹ / δ.
    So R (1 − R)ᵖ (1 + (p + 1) R) / δ is H⁻¹ but for terms in R³, and vanishes where H is flat. Here
    p = 2 `_PROJECTIONS`. Each factor a + b R is a row (a, b) of `factors`, and costs one solve.
    """
    projections = [(1, -1)] * _PROJECTIONS
    factors = jnp.array([*projections, (0, 1), *projections, (1, 2 * _PROJECTIONS + 1)], root.dtype)

    def apply(vector: jax.Array, factor: jax.Array) -> tuple[jax.Array, None]:
        return factor[0] * vector + factor[1] * cho_solve((root, True), shift * vector), None

    return jax.lax.scan(apply, vector, factors)[0] / shift
