"""Logistic regression on the picks, and how far one more row would improve it on the pool."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.numerics import safe_divisor
from ._blocks import RowList
from ._examples import Examples

_RIDGE = 1 / 30
_STEPS = 4  # of conjugate gradients in a round, from the last round's weights
_LONGEST_STEP = 4  # in any logit, beyond which the quadratic model is not believed
_SHARPNESS = 2  # of the softmax whose probability for the right class stands for accuracy


class Logistic(NamedTuple):
    """A model, with the Hessian of its loss taken as diagonal along the principal axes."""

    weights: jax.Array  # (width + 1, classes)
    curvatures: jax.Array  # of the same shape
    known: jax.Array  # the classes that have a row in the pool

    def chances(self, inputs: jax.Array, sharpness: float = 1) -> jax.Array:
        logits = sharpness * inputs @ self.weights
        return jax.nn.softmax(jnp.where(self.known, logits, jnp.finfo(logits.dtype).min))


def untrained(examples: Examples, active: jax.Array) -> Logistic:
    labels, variances = examples.labels, examples.frame.variances
    zeros = jnp.zeros((len(variances) + 1, labels.classes), variances.dtype)
    known = jnp.zeros(labels.classes, bool).at[labels.codes].max(active)
    return Logistic(zeros, zeros + _RIDGE, known)


def _with_intercept(inputs: jax.Array) -> jax.Array:
    return jnp.pad(inputs, ((0, 0), (0, 1)), constant_values=1)


def refitted(model: Logistic, points: jax.Array, examples: Examples, picks: RowList) -> Logistic:
    """Preconditioned conjugate gradients (Polak and Ribière), with Newton's step along each."""
    Pair = tuple[jax.Array, jax.Array]
    State = tuple[Logistic, jax.Array, jax.Array]
    variances = jnp.append(examples.frame.variances, 1)[:, None]

    def step(_: jax.Array, state: State) -> State:
        model, direction, last = state

        def slopes(rows: jax.Array, real: jax.Array) -> Pair:
            inputs = _with_intercept(examples.frame(points[rows]))
            chances = model.chances(inputs)
            errors = real * (chances - examples.one_hot(examples.labels.codes[rows]))
            return inputs.T @ errors, jnp.sum(real * chances * (1 - chances), axis=0)

        gradient, spreads = picks.total(slopes)
        gradient, curvatures = gradient + _RIDGE * model.weights, variances * spreads + _RIDGE
        momentum = jnp.vdot(gradient / curvatures, gradient - last)
        momentum = jnp.maximum(momentum, 0) / safe_divisor(jnp.vdot(last / curvatures, last))
        direction = momentum * direction - gradient / curvatures

        def bend(found: Pair, rows: jax.Array) -> Pair:
            inputs = _with_intercept(examples.frame(points[rows]))
            chances, real = model.chances(inputs), (rows < len(points))[:, None]
            moves = real * inputs @ direction
            centered = moves - jnp.sum(chances * moves, axis=1, keepdims=True)
            return found[0] + jnp.sum(chances * centered**2), jnp.maximum(
                found[1], abs(moves).max()
            )

        start = _RIDGE * jnp.sum(direction**2), jnp.zeros((), direction.dtype)
        second, fastest = picks.fold(bend, start)
        length = -jnp.vdot(gradient, direction) / safe_divisor(second)
        length /= jnp.maximum(abs(length) * fastest / _LONGEST_STEP, 1)
        moved = Logistic(model.weights + length * direction, curvatures, model.known)
        return moved, direction, gradient

    zeros = jnp.zeros_like(model.weights)
    return jax.lax.fori_loop(0, _STEPS, step, (model, zeros, zeros))[0]


def influence(
    model: Logistic, points: jax.Array, examples: Examples, sample: RowList, targets: jax.Array
) -> Callable[[jax.Array, jax.Array], jax.Array]:
    """For standardised rows and their classes, what training on each would add to the accuracy.

    It is the first-order estimate of Koh and Liang (2017), for the `targets` of a `sample`.
    """

    def slopes(rows: jax.Array, real: jax.Array) -> jax.Array:
        inputs = _with_intercept(examples.frame(points[rows]))
        chances, wanted = model.chances(inputs, _SHARPNESS), examples.one_hot(targets[rows])
        right = jnp.sum(real * chances * wanted, axis=1, keepdims=True)
        return inputs.T @ (_SHARPNESS * right * (wanted - chances))

    ascent = sample.total(slopes) / model.curvatures / safe_divisor(sample.stop)

    def of(inputs: jax.Array, codes: jax.Array) -> jax.Array:
        inputs = _with_intercept(inputs)
        chances = model.chances(inputs)
        gains = jnp.sum(inputs @ ascent * (examples.one_hot(codes) - chances), axis=1)
        leverages = jnp.sum(inputs**2 @ (1 / model.curvatures) * chances * (1 - chances), axis=1)
        return gains / (1 + leverages)

    return of
