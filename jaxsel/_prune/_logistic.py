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
from ._blocks import SHORT_BLOCK, RowList
from ._examples import Examples
from ._features import with_intercept

_RIDGE = 1 / 30  # λ
_STEPS = 4  # of conjugate gradients in a round, from the last round's weights
_LONGEST_STEP = 4  # in any logit, beyond which the quadratic model is not believed
_SHARPNESS = 2  # of the softmax whose probability for the right class stands for accuracy


class Logistic(NamedTuple):
    """The weights W, and H = axes diag(curvatures[:, c]) axesᵀ for each class c."""

    weights: jax.Array  # shape (d + 1, classes); the last row is the intercept
    axes: jax.Array  # the principal axes and that of the intercept, shape (d + 1, d + 1)
    curvatures: jax.Array  # shape (d + 1, classes)
    known: jax.Array  # a mask of the classes that have a row in the pool

    def chances(self, inputs: jax.Array, sharpness: float = 1) -> jax.Array:
        """The probabilities of the classes, for standardised rows with a last column of ones."""
        barred = jnp.where(self.known, 0, jnp.finfo(inputs.dtype).min / 2).astype(inputs.dtype)
        return jax.nn.softmax(inputs @ (sharpness * self.weights) + barred)

    def newton(self, gradient: jax.Array) -> jax.Array:
        """H⁻¹ g, for a gradient g of the shape of W."""
        return self.axes @ (self.axes.T @ gradient / self.curvatures)


class _Descent(NamedTuple):
    model: Logistic
    direction: jax.Array  # of the last step
    gradient: jax.Array  # before it


class _Slopes(NamedTuple):
    """Sums over the picks, at the present weights."""

    gradient: jax.Array  # of the log loss
    spreads: jax.Array  # p (1 − p) for each class


class _Bend(NamedTuple):
    """How the loss changes along a direction."""

    second: jax.Array  # its second derivative
    fastest: jax.Array  # the largest rate of change of any pick's logit


def untrained(examples: Examples) -> Logistic:
    """The model whose weights are all 0."""
    axes = jnp.pad(examples.frame.axes, (0, 1)).at[-1, -1].set(1)
    zeros = jnp.zeros((len(axes), examples.classes), axes.dtype)
    return Logistic(zeros, axes, zeros + _RIDGE, examples.known)


def refitted(model: Logistic, points: jax.Array, examples: Examples, picks: RowList) -> Logistic:
    """The model after a few steps towards the best fit to the picks.

    The directions are preconditioned conjugate gradients (Polak and Ribière 1969), and the length
    of each step is Newton's.
    """
    variances, zeros = (
        jnp.append(examples.frame.variances, 1)[:, None],
        jnp.zeros_like(model.weights),
    )

    def step(_: jax.Array, state: _Descent) -> _Descent:
        model, last = state.model, state.gradient

        def slopes(rows: jax.Array, real: jax.Array) -> _Slopes:
            inputs = with_intercept(examples.frame(points[rows]))
            chances = model.chances(inputs)
            errors = real * (chances - examples.targets(rows))
            return _Slopes(inputs.T @ errors, jnp.sum(real * chances * (1 - chances), axis=0))

        found = picks.total(slopes, _Slopes(zeros, zeros[0]), SHORT_BLOCK)
        gradient = found.gradient + _RIDGE * model.weights
        model = model._replace(curvatures=variances * found.spreads + _RIDGE)
        scaled = model.newton(gradient)
        momentum = jnp.maximum(jnp.sum(scaled * (gradient - last)), 0)
        momentum /= safe_divisor(jnp.sum((model.axes.T @ last) ** 2 / model.curvatures))
        direction = momentum * state.direction - scaled

        def bend(found: _Bend, rows: jax.Array) -> _Bend:
            inputs = with_intercept(examples.frame(points[rows]))
            chances, real = model.chances(inputs), (rows < len(points))[:, None]
            moves = real * inputs @ direction
            centered = moves - jnp.sum(chances * moves, axis=1, keepdims=True)
            second = found.second + jnp.sum(chances * centered**2)
            return _Bend(second, jnp.maximum(found.fastest, abs(moves).max()))

        start = _Bend(_RIDGE * jnp.sum(direction**2), jnp.zeros((), direction.dtype))
        along = picks.fold(bend, start, SHORT_BLOCK)
        length = -jnp.sum(gradient * direction) / safe_divisor(along.second)
        length /= jnp.maximum(abs(length) * along.fastest / _LONGEST_STEP, 1)
        moved = model._replace(weights=model.weights + length * direction)
        return _Descent(moved, direction, gradient)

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

    ascent = model.newton(sample.total(slopes, jnp.zeros_like(model.weights)))
    ascent /= safe_divisor(sample.stop)

    def of(inputs: jax.Array, codes: jax.Array) -> jax.Array:
        inputs = with_intercept(inputs)
        chances = model.chances(inputs)
        gains = jnp.sum(inputs @ ascent * (examples.one_hot(codes) - chances), axis=1)
        lengths = (inputs @ model.axes) ** 2 @ (1 / model.curvatures)  # xᵀ H⁻¹ x for each class
        leverages = jnp.sum(lengths * chances * (1 - chances), axis=1)
        return gains / (1 + leverages)

    return of
