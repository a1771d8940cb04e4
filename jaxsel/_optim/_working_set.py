"""The *working set*: a weighted sample that stands in for a large pool of rows.

A method that is too costly for all n rows runs on the sample, where each row's weight, or *count*,
says how many rows it stands for. Drawing it takes time and memory linear in n.

1. Draw some *landmarks* in a few rounds, favouring rows far from the earlier ones (`_landmarks`).
   The rows that share a nearest landmark form a *cell*.
2. Give each candidate odds that are the sum of four shares, each of which totals 1: an equal one,
   one by importance, one by squared distance from its landmark, and one by 1 / the size of its
   cell. Rare clusters thus keep some rows, at a low weight.
3. Sample the candidates by those odds without replacement, and add the labelled rows, as far as
   there is room (`_priority_sample`).
4. Scale the weights so that each cell's sum to its true size, and then so that the candidates and
   the labelled rows each have their true total.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import largest, peak_along, running_totals
from .._core.inputs import Pool
from .._core.numerics import safe_divisor
from .._core.operators import Operator

_ROUND = 32  # landmarks drawn at once
_FEWEST_ROUNDS = 4  # only the rounds after the first can seek out rare clusters


class WorkingSet(NamedTuple):
    """The size of a working set: how many landmarks are drawn, and how many rows are kept."""

    landmarks: int
    rows: int


def draw_working_set(
    kernel: Operator, pool: Pool, importance: jax.Array | None, size: WorkingSet, key: jax.Array
) -> tuple[jax.Array, Pool]:
    """The sample's row numbers, distinct and ascending, shape (size.rows,); and its `Pool`.

    That pool's `counts` say how many of the original rows each one stands for. A row whose count is
    0 only fills the array, and is not valid.
    """
    active = pool.active
    first, second = jax.random.split(key)
    rounds = max(-(-size.landmarks // _ROUND), _FEWEST_ROUNDS)
    width = -(-size.landmarks // rounds)
    cells, distances = _landmarks(kernel, active, rounds, width, first)
    # Labelled rows form cells of their own, so that their total weight is kept exactly.
    spare = rounds * width
    cells = jnp.where(pool.candidates, cells, spare + cells)

    def totals(values: jax.Array, cells: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(values, cells, 2 * spare)

    sizes = totals(active.astype(jnp.int32), cells).astype(distances.dtype)
    even = jnp.ones_like(distances)
    parts = (
        even,
        even if importance is None else importance,
        distances,
        1 / safe_divisor(sizes)[cells],
    )
    odds = jax.vmap(_shares)(jnp.where(pool.candidates, jnp.stack(parts), 0)).sum(axis=0)
    uniforms = _uniforms(second, active, odds.dtype)
    rows, weights = _priority_sample(kernel, odds, pool, size.rows, uniforms)
    # Each cell's true size is known, which takes most of the noise out of the weights.
    counts = weights * (sizes / safe_divisor(totals(weights, cells[rows])))[cells[rows]]
    kept = counts > 0
    labeled, candidates = kept & pool.labeled[rows], kept & pool.candidates[rows]
    for part, total in (candidates, sizes[:spare].sum()), (labeled, sizes[spare:].sum()):
        counts *= jnp.where(part, total / safe_divisor(jnp.sum(counts, where=part)), 1)
    return rows, Pool(kept, labeled, candidates, pool.k, counts)


def _landmarks(
    kernel: Operator, active: jax.Array, rounds: int, width: int, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The number of each row's nearest landmark, and its squared distance from it.

    As in k-means‖ (Bahmani et al. 2012), each of the `rounds` draws `width` landmarks at once, from
    the mask `active`. The first round is uniform, and the others favour far rows.
    """
    State = tuple[jax.Array, jax.Array]

    def add_round(number: jax.Array, state: State) -> State:
        cells, nearest = state
        # The odds are the fourth power of the squared distance. Distances concentrate in high
        # dimensions, so k-means‖'s own odds, the squared distance, would miss a rare cluster.
        odds = jnp.where(number == 0, 1, (nearest / safe_divisor(nearest.max())) ** 4 + 1e-20)
        uniforms = _uniforms(jax.random.fold_in(key, number), active, nearest.dtype)
        drawn = largest(jnp.where(active, odds / uniforms, 0), width)
        distances = kernel.distances(jnp.where(active[drawn], drawn, drawn[0]))
        place, nearness = peak_along(-distances, axis=1)
        cell, closest = (number * width + place).astype(jnp.int32), jnp.where(active, -nearness, 0)
        return jnp.where(closest < nearest, cell, cells), jnp.minimum(closest, nearest)

    start = jnp.zeros(kernel.size, jnp.int32), jnp.full(kernel.size, jnp.inf, kernel.dtype)
    return jax.lax.fori_loop(0, rounds, add_round, start)


def _priority_sample(
    kernel: Operator, odds: jax.Array, pool: Pool, count: int, uniforms: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`count` rows in ascending order and their weights, by priority sampling.

    A candidate's priority is odds / a uniform number, and the highest are kept. With τ the highest
    priority left out, the weight max(1, τ / odds) is unbiased (Duffield et al. 2007).

    Labelled rows come first, with the weight 1, but leave half of the places to the candidates if
    there are so many. If not all fit, those nearest to the drawn candidates are preferred, so that
    no candidate seems far from every label only because its labelled neighbour was left out.
    """
    quota = jnp.maximum(count // 2, count - pool.candidates.sum())
    priorities = jnp.where(pool.candidates, odds / uniforms, 0)
    drawn = jnp.where(pool.labeled.sum() > quota, count - quota, 0)
    needed = _nearest_labeled(kernel, pool.labeled, largest(priorities, count), drawn)
    labeled = largest(jnp.where(pool.labeled, uniforms + needed, 0), count)
    admitted = pool.labeled[labeled] & (jnp.arange(count) < quota)
    priorities = priorities.at[labeled].max(jnp.where(admitted, jnp.inf, 0))
    rows = jnp.sort(largest(priorities, count))
    threshold = priorities.at[rows].set(0).max()
    weights = jnp.where(pool.labeled[rows], 1, jnp.maximum(1, threshold / safe_divisor(odds[rows])))
    return rows, jnp.where(priorities[rows] > 0, weights, 0)


def _nearest_labeled(
    kernel: Operator, labeled: jax.Array, rows: jax.Array, count: jax.Array
) -> jax.Array:
    """A mask of the labelled rows that are nearest to the first `count` of `rows`."""

    def mark(number: jax.Array, needed: jax.Array) -> jax.Array:
        block = rows[jnp.minimum(number * _ROUND + jnp.arange(_ROUND), count - 1)]
        nearness = jnp.where(labeled[:, None], -kernel.distances(block), -jnp.inf)
        return needed.at[peak_along(nearness, axis=0)[0]].set(True)

    return jax.lax.fori_loop(0, -(-count // _ROUND), mark, jnp.zeros_like(labeled))


def _uniforms(key: jax.Array, active: jax.Array, dtype: Any) -> jax.Array:
    """A uniform number in (0, 1] for each row, shape (n,).

    It depends on the row's rank among the `active` rows, so padding changes none of theirs.
    """
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, running_totals(active))
    return (1 - jax.vmap(lambda key: jax.random.uniform(key, (), jnp.float32))(keys)).astype(dtype)


def _shares(weights: jax.Array) -> jax.Array:
    """The weights scaled to sum to 1. They are divided by the largest first, against overflow."""
    weights /= safe_divisor(weights.max())
    return weights / safe_divisor(weights.sum())
