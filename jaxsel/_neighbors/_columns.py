"""The most similar rows under any kernel, from whole columns of it."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import stage, top_along_rows
from .._core.inputs import Pool
from .._core.operators import Operator
from ._driver import fill_rows

_BLOCK_ENTRIES = 2**22
_FEWEST_COLUMNS = 32


class TopRows(NamedTuple):
    """For each query its best rows, best first. Where they run out, the score is −inf."""

    rows: jax.Array
    scores: jax.Array

    def totals(self, values: jax.Array, size: int) -> jax.Array:
        """For each row of the pool, the sum of the entries that name it."""
        return jax.ops.segment_sum(values.ravel(), self.rows.ravel(), size)

    def turns(self, wanted: jax.Array, size: int) -> jax.Array:
        """Higher for the rows that come sooner if each wanted query takes its next in turn."""
        count = self.rows.shape[1]
        listed = wanted[:, None] & (self.scores > -jnp.inf)
        turns = jnp.where(listed, count - jnp.arange(count, dtype=self.scores.dtype), 0)
        return jnp.zeros(size, turns.dtype).at[self.rows].max(turns)


def columns_at_once(size: int) -> int:
    """How many columns of a kernel fit in some tens of megabytes."""
    return min(size, max(_BLOCK_ENTRIES // size, _FEWEST_COLUMNS))


def top_rows(
    kernel: Operator, queries: jax.Array, among: jax.Array, count: int, by_distance: bool = False
) -> TopRows:
    """For each of some rows, the `count` rows of a mask that are most similar, or else nearest.

    A query that equals the kernel's size finds none.
    """
    shape, width = (len(queries), min(count, kernel.size)), columns_at_once(kernel.size)
    blank = TopRows(jnp.zeros(shape, jnp.int32), jnp.zeros(shape, kernel.dtype))
    step = partial(_block, count=shape[1], by_distance=by_distance)
    blocks = -(-len(queries) // width)
    return fill_rows(step, blocks, blank, kernel, queries, among, title="Neighbours")


@stage("count", "by_distance")
def _block(
    number: jax.Array,
    kernel: Operator,
    queries: jax.Array,
    among: jax.Array,
    count: int,
    by_distance: bool,
) -> tuple[jax.Array, TopRows]:
    width = min(columns_at_once(kernel.size), len(queries))
    places = number * width + jnp.arange(width)
    rows = jnp.minimum(queries[places], kernel.size - 1)
    scores = -kernel.distances(rows) if by_distance else kernel.columns(rows)
    counted = among & (queries[places] < kernel.size)[:, None]
    scores, found = top_along_rows(jnp.where(counted, scores.T, -jnp.inf), count)
    return places, TopRows(found, scores)


def target_weights(pool: Pool, importance: jax.Array | None, dtype: np.dtype) -> jax.Array:
    """A weight for each entry of `pool.targets`."""
    weights = pool.reference(dtype) if importance is None else importance
    return weights.at[pool.targets].get(mode="fill", fill_value=0)
