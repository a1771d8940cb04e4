"""Two ways to run a solver's loop: quickly, or so that it has a reverse-mode derivative.

JAX cannot differentiate a `while_loop` in reverse mode. So a solver takes a `Loop` as an argument,
and iterates with its `run`. `QUICK_LOOP` is a plain `while_loop`. `UnrolledLoop` gives the same
values by a `scan` of fixed length, whose steps do nothing once the loop's condition has failed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from .._core.numerics import tree_where

T = TypeVar("T")


class Loop:
    """How a solver iterates: quickly, and with no reverse-mode derivative."""

    def run(
        self, condition: Callable[[T], jax.Array], step: Callable[[T], T], start: T, most: int
    ) -> T:
        """`jax.lax.while_loop`, for a `condition` that fails within `most` steps."""
        return jax.lax.while_loop(condition, step, start)

    def estimated(self, value: jax.Array) -> jax.Array:
        """`value` itself, marked as a step length or curvature estimated from the solver's moves.

        `UnrolledLoop` stops the derivative of such a value once the moves are only rounding.
        """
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
            branches = lambda old: tree_where(needed, step(old), old), lambda old: old
            return jax.lax.cond(_in_any_lane(needed), *branches, state), None

        return jax.lax.scan(advance, start, length=most)[0]

    def estimated(self, value: jax.Array) -> jax.Array:
        return jnp.where(self.settled, jax.lax.stop_gradient(value), value)


QUICK_LOOP = Loop()


@custom_vmap
def _in_any_lane(flag: jax.Array) -> jax.Array:
    """`flag` itself; or under `vmap`, one unbatched flag: whether any in the batch is set.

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
    """The derivative (d top − value · d bottom) / bottom, or 0 where 1 / bottom is not finite.

    JAX's own rule squares the divisor, which underflows for the tiny moves near a solution.
    """
    value, inverse = quotient(*primals), quotient(jnp.ones_like(primals[1]), primals[1])
    return value, (tangents[0] - value * tangents[1]) * inverse
