"""Derivatives of results that come from loops and decompositions, and refusals of the rest."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ..status import SelectionError
from ._programs import compiled, numerical_settings

T = TypeVar("T")

_FIRST_ONLY = "Only first derivatives are supported. Take differences of the gradient for more."
_FORWARD_MODE = (
    "In forward mode (jvp, jacfwd, hessian), jax.lax.stop_gradient belongs on the arguments, and "
    "not on the result."
)


def with_derivative(model: Callable[[Any, Any], T], result: T, inputs: Any, constants: Any) -> T:
    """`result`, with the derivative in `inputs` of `model(inputs, constants)`.

    The model runs only under differentiation, and its value is ignored. It must not close over
    arrays. A second derivative is refused.
    """
    result, constants = jax.lax.stop_gradient((result, constants))
    # `vmap` decides from a result alone whether its tangent is batched. So even a constant result
    # has to be batched if anything that the model reads is.
    result = _plus(result, _zero_from((jax.lax.stop_gradient(inputs), constants)))
    return _follow(model, result, constants, inputs)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _follow(model: Callable[[Any, Any], T], result: T, constants: Any, inputs: Any) -> T:
    """`result`, under a rule that takes its tangent from `model`."""
    return result


@_follow.defjvp
def _follow_jvp(
    model: Callable[[Any, Any], T], primals: tuple[T, Any, Any], tangents: tuple[T, Any, Any]
) -> tuple[T, T]:
    _, constants, inputs = primals
    # The rule is traced after the function that it belongs to, so it needs the settings again.
    with numerical_settings():
        _, change = jax.jvp(lambda x: model(x, constants), (inputs,), (tangents[2],))
        one = without_derivative(_FIRST_ONLY, jnp.float32(1), inputs)
        return _follow(model, *primals), jax.tree.map(lambda leaf: one * leaf, change)


@compiled("reason")
def without_derivative(reason: str, result: T, inputs: Any) -> T:
    """`result`, which raises `reason` if its derivative in `inputs` is used, in either mode."""
    return _plus(jax.lax.stop_gradient(result), _refusing(reason, _zero_from(inputs)))


def tangent(value: jax.Array) -> jax.Array:
    """Zero, with the derivative of `value`."""
    return value - jax.lax.stop_gradient(value)


def _zero_from(tree: Any) -> jax.Array:
    """A scalar 0 that JAX's transformations take to depend on every leaf. XLA folds it away."""
    total = sum(jnp.sum(leaf).astype(jnp.float32) for leaf in jax.tree.leaves(tree))
    return jnp.where(False, total, jnp.float32(0))


def _plus(tree: T, zero: jax.Array) -> T:
    """`tree`, with `zero` added to its floating-point leaves."""

    def add(leaf: jax.Array) -> jax.Array:
        return leaf + zero.astype(leaf.dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(add, tree)


# A JVP rule cannot know whether its tangent will be used. So the rule of `_refusing` only puts this
# primitive on the tangent, and that raises once it is run, compiled or transposed.
_refused_tangent = Primitive("jaxsel_refused_tangent")


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _refusing(reason: str, value: jax.Array) -> jax.Array:
    """`value`, whose tangent raises `reason` if it is ever used."""
    return value


@_refusing.defjvp
def _refusing_jvp(
    reason: str, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    return _refusing(reason, *primals), _refused_tangent.bind(*tangents, reason=reason)


def _refuse_forward(*_: object, reason: str) -> NoReturn:
    raise SelectionError(f"{reason} {_FORWARD_MODE}")


def _refuse_reverse(cotangent: object, _: object, *, reason: str) -> NoReturn:
    """`deflinear2` does not call this for a cotangent that is known to be zero."""
    raise SelectionError(reason)


_refused_tangent.def_abstract_eval(lambda aval, reason: aval)
_refused_tangent.def_impl(_refuse_forward)
mlir.register_lowering(_refused_tangent, _refuse_forward)
ad.deflinear2(_refused_tangent, _refuse_reverse)
batching.defvectorized(_refused_tangent)
