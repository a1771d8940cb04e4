"""The objective of `rerank`: (1 − diversity) · z + diversity · log v for each next result.

z is its standardised score, and v the share of its unit embedding that the results shown do not
span, which is its variance in a Cholesky factorisation of the cosines (Chen et al. 2018;
https://arxiv.org/abs/1709.05135).

Once the results span every direction, v is 0 for all, and would leave the order to the scores. So
where v is too small to trust, it is replaced by a small multiple of 1 − c², for the highest cosine
c with any one result shown. A copy, with c = 1, comes after every distinct result.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from .._optim import Cholesky, add_pivot, start_cholesky
from ..extend import Objective, Operator, Pool, per_row, static

_LEAST_VARIANCE = 1e-4  # the least v that is trusted, well above rounding
_COPY = 1e-5  # a row whose 1 − c² is at most this counts as a copy
# Gains that no score outweighs. All copies tie, and so come in the order of their scores.
_GAIN_OF_A_COPY, _EXTREME = -1e20, 1e30


class _Shown(NamedTuple):
    """What is known of the results shown so far."""

    cholesky: Cholesky
    closest: jax.Array  # each row's highest cosine with any of them, or 0
    total: jax.Array  # how many they are


class Ranking(Objective):
    """The objective, for `greedy`. The search in NumPy calls its `offers` too.

    Attributes:
        standardized: Shape (n,). Each row's z.
        places: Shape (n,). Each row's rank by falling score, from 0.
        diversity: The weight of log v, from 0 to 1.
        slots: The room in the Cholesky factor, for the labelled rows and the picks.
    """

    additive: ClassVar[bool] = False
    standardized: Any = per_row()
    places: Any = per_row()
    diversity: Any
    slots: int = static(default=0)

    def start(self, kernel: Operator, pool: Pool) -> _Shown:
        closest = jnp.zeros(kernel.size, kernel.dtype)
        return _Shown(start_cholesky(kernel, self.slots), closest, jnp.int32(0))

    def gains(self, kernel: Operator, state: _Shown) -> jax.Array:
        cholesky, closest, count = state
        gains = self.offers(jnp, cholesky.variances, closest, kernel.diagonal() > 0, count)
        # Where all tie, the priority gives the order of the scores.
        return jnp.where((count == 0) | (self.diversity == 0), 0, gains)

    def add(self, kernel: Operator, state: _Shown, item: jax.Array) -> _Shown:
        closest = jnp.maximum(state.closest, kernel.column(item))
        return _Shown(add_pivot(kernel, state.cholesky, item), closest, state.total + 1)

    def priority(self, kernel: Operator, pool: Pool) -> jax.Array:
        return -self.places.astype(kernel.dtype)

    def offers(self, xp: Any, variances: Any, closest: Any, embedded: Any, count: Any) -> Any:
        """Each row's gain, once `count` results are shown. `xp` is NumPy or `jax.numpy`.

        `variances` holds v and `closest` holds c. `embedded` is False for a row of zeros, or is
        None if there is no such row. That row comes last until `count` reaches its rank by score,
        and then first.
        """
        apart = xp.maximum(1 - closest * closest, _COPY)
        novelty = xp.log(xp.where(variances > _LEAST_VARIANCE, variances, _LEAST_VARIANCE * apart))
        gains = (1 - self.diversity) * self.standardized + self.diversity * novelty
        gains = xp.where(apart > _COPY, gains, _GAIN_OF_A_COPY)
        if embedded is None:
            return gains
        return xp.where(embedded, gains, xp.where(self.places <= count, _EXTREME, -_EXTREME))
