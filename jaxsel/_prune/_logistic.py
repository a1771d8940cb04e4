"""Logistic regression on the picks, and how far one more row would improve it on the pool.

The model minimises the picks' log loss plus λ ‖W‖² / 2. Its Hessian H is taken as diagonal along
the principal axes. Training on one more row, whose loss has the gradient g, then moves W by about
−H⁻¹ g. The row's influence is the change that this makes in the accuracy on the pool (Koh and Liang
2017).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.numerics import safe_divisor
from ._blocks import RowList
from ._examples import Examples
from ._features import with_intercept

_RIDGE = 1 / 30  # λ
_STEPS = 4  # of conjugate gradients in a round, from the last round's weights
_LONGEST_STEP = 4  # in any logit, beyond which the quadratic model is not believed
_SHARPNESS = 2  # of the softmax whose probability for the right class stands for accuracy


class Logistic(NamedTuple):
    """The weights W, and the diagonal of H."""

    weights: jax.Array  # (width + 1, classes)
    curvatures: jax.Array  # of the same shape
    known: jax.Array  # the classes that have a row in the pool

    def chances(self, inputs: jax.Array, sharpness: float = 1) -> jax.Array:
        logits = sharpness * inputs @ self.weights
        return jax.nn.softmax(jnp.where(self.known, logits, jnp.finfo(logits.dtype).min))


class _Descent(NamedTuple):
    model: Logistic
    direction: jax.Array  # of the last step
    gradient: jax.Array  # before it


def untrained(examples: Examples) -> Logistic:
    variances = examples.frame.variances
    zeros = jnp.zeros((len(variances) + 1, examples.classes), variances.dtype)
    return Logistic(zeros, zeros + _RIDGE, examples.known)


def refitted(model: Logistic, points: jax.Array, examples: Examples, picks: RowList) -> Logistic:
    """The model after a few steps towards the best fit to the picks.

    The directions are preconditioned conjugate gradients (Polak and Ribière 1969), and the length
    of each step is Newton's.
    """
    Pair = tuple[jax.Array, jax.Array]
    variances = jnp.append(examples.frame.variances, 1)[:, None]

    def step(_: jax.Array, state: _Descent) -> _Descent:
        model, direction, last = state

        def slopes(rows: jax.Array, real: jax.Array) -> Pair:
            inputs = with_intercept(examples.frame(points[rows]))
            chances = model.chances(inputs)
            errors = real * (chances - examples.targets(rows))
            return inputs.T @ errors, jnp.sum(real * chances * (1 - chances), axis=0)

        gradient, spreads = picks.total(slopes)
        gradient, curvatures = gradient + _RIDGE * model.weights, variances * spreads + _RIDGE
        momentum = jnp.vdot(gradient / curvatures, gradient - last)
        momentum = jnp.maximum(momentum, 0) / safe_divisor(jnp.vdot(last / curvatures, last))
        direction = momentum * direction - gradient / curvatures

        def bend(found: Pair, rows: jax.Array) -> Pair:
            """The loss's second derivative along the direction, and the fastest logit's speed."""
            inputs = with_intercept(examples.frame(points[rows]))
            chances, real = model.chances(inputs), (rows < len(points))[:, None]
            moves = real * inputs @ direction
            centered = moves - jnp.sum(chances * moves, axis=1, keepdims=True)
            second, fastest = found
            return second + jnp.sum(chances * centered**2), jnp.maximum(fastest, abs(moves).max())

        start = _RIDGE * jnp.sum(direction**2), jnp.zeros((), direction.dtype)
        second, fastest = picks.fold(bend, start)
        length = -jnp.vdot(gradient, direction) / safe_divisor(second)
        length /= jnp.maximum(abs(length) * fastest / _LONGEST_STEP, 1)
        moved = Logistic(model.weights + length * direction, curvatures, model.known)
        return _Descent(moved, direction, gradient)

    zeros = jnp.zeros_like(model.weights)
    return jax.lax.fori_loop(0, _STEPS, step, _Descent(model, zeros, zeros)).model


def influence(
    model: Logistic,
    points: jax.Array,
    examples: Examples,
    sample: RowList,
    targets: jax.Array,
    weights: jax.Array,
) -> Callable[[jax.Array, jax.Array], jax.Array]:
    """For standardised rows and their classes, what training on each would add to the accuracy.

    The accuracy is that on a `sample` of the pool, for each row's class in `targets` and its
    weight.
    """

    def slopes(rows: jax.Array, real: jax.Array) -> jax.Array:
        inputs = with_intercept(examples.frame(points[rows]))
        chances, wanted = model.chances(inputs, _SHARPNESS), examples.one_hot(targets[rows])
        right = jnp.sum(real * weights[rows, None] * chances * wanted, axis=1, keepdims=True)
        return inputs.T @ (_SHARPNESS * right * (wanted - chances))

    ascent = sample.total(slopes) / model.curvatures / safe_divisor(sample.stop)

    def of(inputs: jax.Array, codes: jax.Array) -> jax.Array:
        inputs = with_intercept(inputs)
        chances = model.chances(inputs)
        gains = jnp.sum(inputs @ ascent * (examples.one_hot(codes) - chances), axis=1)
        leverages = jnp.sum(inputs**2 @ (1 / model.curvatures) * chances * (1 - chances), axis=1)
        return gains / (1 + leverages)

    return of
