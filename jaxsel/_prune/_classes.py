"""The design of the balanced sample for classes.

A row's chance is in proportion to 0.25 + 0.75 u / mean(u), where u is the standard deviation of its
one-hot class given its features. Rows where classes meet are thus drawn most. Each class has two
strata, for its likely and its unlikely labels, so the sample makes up for the unlikely ones that
growth left out. The residuals are the one-hot label less the chances of the classes.
"""

import jax
import jax.numpy as jnp

from .._core.compilation import stage
from .._core.numerics import safe_divisor
from ..extend import Pool
from ._audit import Verdicts
from ._balance import Design
from ._examples import Examples

_EVEN_SHARE = 0.25  # of the chances, which is spread evenly over the rows


@stage(work="light")
def design_for_classes(
    examples: Examples, pool: Pool, verdicts: Verdicts, importance: jax.Array
) -> Design:
    """The chances, strata and residuals that this file's opening describes."""
    codes, doubts, dtype = examples.codes, verdicts.doubts, verdicts.doubts.dtype
    believed = verdicts.believed
    total = safe_divisor(believed.sum(dtype=dtype))
    mean = jnp.sum(believed * doubts) / total
    appeals = believed * importance * (_EVEN_SHARE * mean + (1 - _EVEN_SHARE) * doubts)
    appeals = jnp.where(mean > 0, appeals, believed * importance)

    outputs = jnp.column_stack([codes, verdicts.rivals])
    missed = verdicts.rival_chances.sum(axis=1)
    residuals = believed[:, None] * jnp.column_stack([missed, -verdicts.rival_chances])
    # Each class's residuals are scaled by its information, which is the sum of their squares.
    squares = jnp.zeros(examples.classes, dtype).at[outputs].add(appeals[:, None] * residuals**2)
    residuals *= jax.lax.rsqrt(pool.k * squares / safe_divisor(appeals.sum()) + 1)[outputs]

    strata = 2 * codes + (verdicts.leads < 0)
    variances = doubts**2 / safe_divisor(examples.known.sum(dtype=dtype))
    is_linear = jnp.zeros(examples.classes, bool)
    return Design(appeals, strata, missed, variances, outputs, residuals, is_linear)
