"""Extra weight for small groups of rows that lie far from all others, so that each gets a pick.

`select` measures each row by its own scale. With few picks, splitting a large cluster once more
would therefore always gain more than reaching a small one, however far away that is.

A row's *reach* is the distance within which it expects three picks. A small, far group has to reach
across empty space to find them, and that is how it is recognised:

1. A row's *group* is the rows within a fifth of its reach. The group is *apart* if it has at least
   two rows, and no other row lies within half of the reach.
2. It is *far* if the reach is also over five times the typical one of the rows that are not apart.
3. With G far groups and k picks, the other rows share k − G picks. A far group is raised to the
   weight that one of those picks serves; or if it has two rows, to two thirds of that.
4. Far rows are raised to half of the pool's weight at most, or thirtyfold if that is more. If G ≥ k
   they cannot all have a pick, so k stands for k − G, and only the first limit applies.

The code compares squared distances.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.inputs import Pool
from .._core.numerics import safe_divisor
from .._graph import FAR, typical_square

_EMPTY = 1 / 2  # of the reach, within which a group that is apart has no other row
_ROWS_FOR_A_PICK = 3
_LARGEST_SHARE, _ALLOWED_FACTOR = 0.5, 30  # the limits of step 4


class Groups(NamedTuple):
    """Step 1 for each row."""

    sizes: jax.Array  # how many rows its group has
    alone: jax.Array  # whether there is no other row within half of the reach


def groups_within(squares: jax.Array, counts: jax.Array, reach: jax.Array) -> Groups:
    """`Groups` from each row's squared distances to some others, shape (rows, others).

    Each of those others stands for as many rows as `counts` says, which broadcasts to that shape.
    """
    inside = FAR**2 * squares < reach[:, None]
    beyond = jnp.where(inside, jnp.inf, squares).min(axis=1)
    return Groups(jnp.where(inside, counts, 0).sum(axis=1), beyond >= _EMPTY**2 * reach)


def far_group_factors(
    groups: Groups, reach: jax.Array, counts: jax.Array, wild: jax.Array, pool: Pool
) -> jax.Array:
    """Steps 2 to 4: a factor for each row's weight, shape (n,), which is 1 outside far groups.

    `counts` says how many rows each row stands for. Those in the mask `wild` are never raised.
    """
    apart = groups.alone & (groups.sizes > 1) & (counts > 0) & ~wild
    far = apart & (reach > FAR**2 * typical_square(reach, (counts > 0) & ~apart))
    number = jnp.round(jnp.where(far, counts / safe_divisor(groups.sizes), 0).sum())
    picks = pool.k + pool.labeled.sum()
    enough = number < picks
    served = counts.sum() / safe_divisor(picks - enough * number)
    wanted = served / jnp.maximum(groups.sizes, _ROWS_FOR_A_PICK)
    most = _LARGEST_SHARE * counts.sum() / safe_divisor(far @ counts)
    return jnp.where(far, jnp.minimum(wanted, most.clip(enough * _ALLOWED_FACTOR)).clip(1), 1)
