"""The objective of `rerank`."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from .._optim import Cholesky, add_pivot, start_cholesky
from ..extend import Objective, Operator, Pool, per_row, static

# A copy's variance counts as this much, so that past the kernel's rank the scores still decide.
_LEAST_VARIANCE = 1e-4
_EXTREME = 1e30


class Ranking(Objective):
    """The state is a Cholesky factorisation of the cosines, and the number of results shown."""

    additive: ClassVar[bool] = False
    standardized: Any = per_row()
    places: Any = per_row()  # by score, from 0
    diversity: Any
    slots: int = static(default=0)  # for the labelled rows and the picks

    def start(self, kernel: Operator, pool: Pool) -> tuple[Cholesky, jax.Array]:
        return start_cholesky(kernel, self.slots), jnp.int32(0)

    def gains(self, kernel: Operator, state: tuple[Cholesky, jax.Array]) -> jax.Array:
        cholesky, count = state
        gains = self.offers(jnp, cholesky.variances, kernel.diagonal() > 0, count)
        # Where all tie, the priority gives the order of the scores.
        return jnp.where((count == 0) | (self.diversity == 0), 0, gains)

    def add(self, kernel: Operator, state: Any, item: jax.Array) -> tuple[Cholesky, jax.Array]:
        return add_pivot(kernel, state[0], item), state[1] + 1

    def priority(self, kernel: Operator, pool: Pool) -> jax.Array:
        return -self.places.astype(kernel.dtype)

    def offers(self, xp: Any, variances: Any, embedded: Any, count: Any) -> Any:
        """The gains. A row with no embedding waits for its place, and then comes at once."""
        novelty = xp.log(xp.maximum(variances, _LEAST_VARIANCE))
        gains = (1 - self.diversity) * self.standardized + self.diversity * novelty
        if embedded is None:
            return gains
        return xp.where(embedded, gains, xp.where(self.places <= count, _EXTREME, -_EXTREME))
