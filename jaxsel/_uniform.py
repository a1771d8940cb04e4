"""Uniform random selection."""

from typing import Any

import jax
import jax.numpy as jnp

from ._constraints import Constraints, first_allowed
from ._core.numerics import bits_at
from ._core.results import Selection
from .extend import Operator, Pool, selector


def uniform(
    data: Any,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: Any = None,
    valid: Any = None,
    constraints: Any = None,
) -> Selection[None]:
    """Draw k candidates uniformly, without replacement: the baseline for every other selector.

    Args:
        data: Features or a kernel. It is checked like any selector's, and otherwise unused.
        k: How many items to choose.
        key: A JAX key. Required.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        constraints: A `constraints.Quota` or `Budget`, or a list of them.

    >>> import jax, jaxsel
    >>> picked = jaxsel.uniform([[1], [2], [3]], 2, key=jax.random.key(0), labeled=[1])
    >>> sorted(picked.indices.tolist())
    [0, 2]
    """
    return _uniform(data, k, key=key, labeled=labeled, valid=valid, constraints=constraints)


@selector(cost=1, slots=True, reads_kernel=False, constraints=Constraints())
def _uniform(kernel: Operator, pool: Pool, slots: int, *, key: jax.Array) -> jax.Array:
    # Sort the candidates first, in the order of a random 64-bit number for each row, and take the
    # first k that the constraints allow. The number is two 32-bit words, since in a large pool one
    # word would tie.
    first, second = bits_at(key, jnp.arange(kernel.size))
    order = jnp.arange(kernel.size, dtype=jnp.int32)
    order = jax.lax.sort((~pool.candidates, first, second, order), num_keys=3)[-1]
    return order[:slots] if pool.limits is None else first_allowed(order, pool, slots)
