"""The facility-location objective."""

import jax
import jax.numpy as jnp

from .._core.inputs import Pool
from .._core.operators import Operator
from .._core.records import per_row
from ._objective import Objective


class Coverage(Objective):
    """Σ_i weights_i max_{j ∈ S} L_ji, for a set S of picks and the kernel L.

    The state, `covered`, is each row's similarity to its best pick so far, shape (n,).

    Attributes:
        weights: How much each row counts, shape (n,).
        tiebreak: Among equal gains, as when nothing is left to gain, the highest entry wins.
        floor: Each row's `covered` while S is empty.
    """

    weights: jax.Array = per_row()
    tiebreak: jax.Array = per_row()
    floor: jax.Array | float = 0.0

    def start(self, kernel: Operator, pool: Pool) -> jax.Array:
        return jnp.full_like(self.weights, self.floor)

    def gains(self, kernel: Operator, covered: jax.Array) -> jax.Array:
        return jnp.maximum(kernel.matrix() - covered, 0) @ self.weights

    def gains_of(self, kernel: Operator, covered: jax.Array, items: jax.Array) -> jax.Array:
        return jnp.maximum(kernel.columns(items).T - covered, 0) @ self.weights

    def add(self, kernel: Operator, covered: jax.Array, item: jax.Array) -> jax.Array:
        similarities = kernel.column(item)
        # Count the rows as covered by a few eps more than they are. A copy of this item then gains
        # exactly nothing, whatever the rounding.
        slack = 8 * jnp.finfo(covered.dtype).eps * jnp.abs(similarities[item])
        return jnp.maximum(covered, similarities + slack)

    def priority(self, kernel: Operator, pool: Pool) -> jax.Array:
        return self.tiebreak
