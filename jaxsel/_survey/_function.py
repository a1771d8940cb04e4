"""The interval of a smooth function f of several means m, by the delta method (Woodruff 1971).

Pick i adds an error term to each mean, as `_interval.py` defines it; call their vector u_i.
With g = ∇f(m), those terms combine into one, g · u_i, which gets the score interval
of `_interval.py`. Three things are added for what the gradient does not see:

1. Rows that the sample missed. They are taken to be like the picks that pull f(m) that way.
2. Means whose answers are all equal, and so have no error terms. Their own intervals count instead.
3. The bias of f(m), which is ½ Σ vᵀ ∇²f(m) v over the steps v between neighbouring u. It matters
   where many means each rest on a few picks, as in the macro-F1 of dozens of classes.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from .._core.compilation import compiled
from .._core.numerics import safe_divisor
from .._core.status import SelectionError
from ._interval import SIDES, Design, Mean, score_margins


def function_of(
    function: Callable[[jax.Array], jax.Array], shape: tuple[int, ...], design: Design, means: Mean
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """f(m), the lower and upper ends of its interval, and its standard error.

    `means` is a flat stack, which is reshaped to `shape` for f. f is not compiled, so that a new
    lambda costs nothing, and sees its variables as they are now.
    """

    def flat(mean: jax.Array) -> jax.Array:
        return jnp.asarray(function(mean.reshape(shape)), mean.dtype)

    def bend(step: jax.Array) -> jax.Array:
        """vᵀ ∇²f(m) v, for the step v."""
        return jax.jvp(lambda x: jax.jvp(flat, [x], [step])[1], [means.mean], [step])[1]

    try:
        value, gradients = flat(means.mean), jax.jacrev(flat)(means.mean)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise SelectionError(
            "function must be differentiable by JAX. Write it with jax.numpy in place of NumPy, "
            "and without float()."
        ) from error
    return _intervals(design, means, value, gradients, jax.vmap(bend)(_steps(design, means)))


@compiled(quick=True)
def _steps(design: Design, means: Mean) -> jax.Array:
    """The steps v, shape (steps, means): scaled differences between neighbouring picks' terms."""
    return design.steps(means.terms.T)


@compiled(quick=True)
def _intervals(
    design: Design, means: Mean, value: jax.Array, gradients: jax.Array, bends: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """`_interval` for each entry of f(m), given its Jacobian, and vᵀ ∇²f(m) v for each step v."""
    gradients, bias = gradients.reshape(value.size, -1), bends.sum(axis=0).ravel() / 2
    ends, errors = jax.vmap(partial(_interval, design, means))(value.ravel(), gradients, bias)
    low, high = ends.T
    return value, low.reshape(value.shape), high.reshape(value.shape), errors.reshape(value.shape)


def _interval(
    design: Design, means: Mean, value: jax.Array, gradient: jax.Array, bias: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The ends and the standard error of one entry of f(m)."""
    used = gradient != 0

    def by_side(pairs: jax.Array) -> jax.Array:
        """Each mean's (lower, upper) pair, swapped where f falls as that mean rises."""
        return jnp.where(gradient[:, None] < 0, pairs[:, ::-1], pairs)

    freedom = means.freedom.min(where=used, initial=design.freedom)
    bounded = by_side(means.bounded).all(axis=0, where=used[:, None])
    margins = score_margins(design, gradient @ (means.stretch * means.terms), freedom, bounded)

    # Addition 1: on each side, how far missed rows like each pick would move f, averaged with the
    # weights w · shift. For a single share, that is the shift to its bound.
    shifts = (SIDES[:, None] * (gradient @ means.shifts)).clip(0)
    pulls = design.weight * shifts
    missed = jnp.sum(pulls / safe_divisor(pulls.sum(axis=1, keepdims=True)) * shifts, axis=1)

    # Addition 2: the constant means' own margins, scaled by the gradient and added in quadrature.
    own = by_side(jnp.abs(means.ends - means.mean[:, None])) * gradient[:, None]
    own = jnp.linalg.norm(jnp.where((used & means.constant)[:, None], own, 0), axis=0)
    margins = jnp.hypot(jnp.maximum(margins, missed), own) + (-SIDES * bias).clip(0)
    known = jnp.isfinite(value) & ~jnp.isnan(margins)
    error = design.deviation_and_slope(gradient @ means.terms)[0]
    return jnp.where(known, value + SIDES * margins, SIDES * jnp.inf), error
