"""Extra weight for small groups of rows that lie far from all others, so that each gets a pick.

`select` measures each row by its own scale. With few picks, splitting a large cluster once more
would therefore always gain more than reaching a small one, however far away that is.

A row's *reach* is the radius around it that holds 3 / k of the pool, where k counts the new picks
and the labelled rows. A small, far group has to reach across empty space for that much, and that is
how it is recognised:

1. A row's *group* is the rows within a fifth of its reach, itself included. The group is *apart* if
   it has at least two rows, and no row lies between a fifth and a half of the reach.
2. It is *far* if the reach is also over five times the typical one of the rows that are not apart.
3. If G far groups each get a pick, k − G are left. So a far group is raised to 1 / (k − G) of the
   pool's weight, or a pair of rows to two thirds of that. If G ≥ k, the share is 1 / k.
4. The factors are capped at the one that would bring all far rows together to half of the pool's
   original weight. If G < k, that cap is at least 30. No weight is lowered.

In the code, `reach` and all distances are squared, and `FAR` is the 5 of steps 1 and 2.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.inputs import Pool
from .._core.numerics import safe_divisor
from .._graph import FAR, typical_square

_EMPTY = 1 / 2  # of the reach, within which a group that is apart has no other row
_ROWS_FOR_A_PICK = 3  # a smaller group gets only a part of step 3's share
_LARGEST_SHARE, _ALLOWED_FACTOR = 0.5, 30  # the limits of step 4


class Groups(NamedTuple):
    """Step 1 for each row."""

    sizes: jax.Array  # how many rows its group has
    alone: jax.Array  # whether every row within half of the reach is in its group


def groups_within(squares: jax.Array, counts: jax.Array, reach: jax.Array) -> Groups:
    """`Groups` from each row's squared distances to the rows near it, shape (rows, near rows).

    Each near row stands for as many rows as `counts` says, which broadcasts to that shape.
    """
    inside = FAR**2 * squares < reach[:, None]
    beyond = jnp.where(inside, jnp.inf, squares).min(axis=1)
    return Groups(jnp.where(inside, counts, 0).sum(axis=1), beyond >= _EMPTY**2 * reach)


def far_group_factors(
    groups: Groups, reach: jax.Array, counts: jax.Array, wild: jax.Array, pool: Pool
) -> jax.Array:
    """Steps 2 to 4: a factor for each row's weight, shape (n,), which is 1 outside far groups.

    `counts` says how many rows each row stands for. Those in the mask `wild`, which are far from
    even their nearest neighbour, are never raised.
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
