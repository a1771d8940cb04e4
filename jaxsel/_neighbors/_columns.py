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
    """For each query its best rows and their scores, best first, both of shape (queries, count).

    Where the rows run out, the score is −inf.
    """

    rows: jax.Array
    scores: jax.Array

    def totals(self, values: jax.Array, size: int) -> jax.Array:
        """For each of `size` rows, the sum of `values` over the places where it is listed."""
        return jax.ops.segment_sum(values.ravel(), self.rows.ravel(), size)

    def turns(self, wanted: jax.Array, size: int) -> jax.Array:
        """A priority for each of `size` rows, higher the earlier it stands on a `wanted` list.

        It is count − its best position, or 0 if it is on no such list. Taking rows by falling
        priority thus lets the queries take turns.
        """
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
    """For each row number in `queries`, the `count` most similar rows of the mask `among`.

    With `by_distance` they are the nearest, and a score is minus a squared distance. A query that
    equals the kernel's size finds none.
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
    """The weight of each entry of `pool.targets`: its importance, or 1; and 0 if it is unused."""
    weights = pool.reference(dtype) if importance is None else importance
    return weights.at[pool.targets].get(mode="fill", fill_value=0)
