"""What an iterative solver needs so that JAX can differentiate its steps in reverse mode."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from .._core.numerics import choose

T = TypeVar("T")


class Loop:
    """How a solver iterates: quickly, and with no reverse-mode derivative."""

    def run(
        self, condition: Callable[[T], jax.Array], step: Callable[[T], T], start: T, most: int
    ) -> T:
        """`jax.lax.while_loop`, for a `condition` that fails within `most` steps."""
        return jax.lax.while_loop(condition, step, start)

    def estimated(self, value: jax.Array) -> jax.Array:
        """Marks a step length or a curvature that the solver has estimated from its own moves."""
        return value


@dataclass(frozen=True)
class UnrolledLoop(Loop):
    """The same iteration, with a reverse-mode derivative.

    Attributes:
        settled: Whether the moves are down to rounding. What is estimated from them is then noise,
            whose derivative would grow without bound, so it is held constant.
    """

    settled: jax.Array

    def run(
        self, condition: Callable[[T], jax.Array], step: Callable[[T], T], start: T, most: int
    ) -> T:
        # Only the states are kept for the backward pass, and not each step's arrays.
        @partial(jax.checkpoint, prevent_cse=False)
        def advance(state: T, _: None) -> tuple[T, None]:
            needed = condition(state)
            branches = lambda old: choose(needed, step(old), old), lambda old: old
            return jax.lax.cond(_in_any_lane(needed), *branches, state), None

        return jax.lax.scan(advance, start, length=most)[0]

    def estimated(self, value: jax.Array) -> jax.Array:
        return jnp.where(self.settled, jax.lax.stop_gradient(value), value)


QUICK_LOOP = Loop()


@custom_vmap
def _in_any_lane(flag: jax.Array) -> jax.Array:
    """One flag for all of a `vmap`'s lanes.

    With a flag for each, `cond` would run both branches, and JAX could not transpose its tangent.
    """
    return flag


@_in_any_lane.def_vmap
def _in_any_lane_vmap(_: int, __: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return _in_any_lane(flags.any()), False


@jax.custom_jvp
def quotient(top: jax.Array, bottom: jax.Array) -> jax.Array:
    """top / bottom, or 0 where that is not finite, as when a solver has stopped moving."""
    value = top / bottom
    return jnp.where(jnp.isfinite(value), value, 0)


@quotient.defjvp
def _quotient_jvp(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """JAX's own rule squares the divisor, which underflows for the tiny moves near a solution."""
    value, inverse = quotient(*primals), quotient(jnp.ones_like(primals[1]), primals[1])
    return value, (tangents[0] - value * tangents[1]) * inverse
