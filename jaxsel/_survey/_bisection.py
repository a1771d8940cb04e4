"""An order of the rows in which neighbours are alike, by bisecting 2-means."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.numerics import safe_divisor

_POWER_STEPS = 2  # towards a part's leading direction, from which Lloyd's method starts
_LLOYD_STEPS = 4
_LEAST_SHARE = 8  # a cut leaves a row in so many on either side, or outliers would go one by one
_MOST_LEVELS = 24  # a part that is still too long then stays sorted along its last direction


class _Parts(NamedTuple):
    """The rows in their order so far, cut into runs. All the runs of a level are split at once."""

    rows: jax.Array
    numbers: jax.Array  # of the run that each place is in, counted from 0
    level: jax.Array


def positions_along_path(points: jax.Array, count: jax.Array, run: jax.Array) -> jax.Array:
    """The place of each of the first `count` points, settled down to runs of `run` rows."""
    places = jnp.arange(len(points), dtype=jnp.int32)
    real = places < count

    def unfinished(parts: _Parts) -> jax.Array:
        sizes = _totals(real.astype(jnp.int32), parts.numbers)
        return (sizes.max() > run) & (parts.level < _MOST_LEVELS)

    start = _Parts(places, jnp.where(real, 0, len(points) - 1).astype(jnp.int32), jnp.int32(0))
    rows = jax.lax.while_loop(unfinished, lambda x: _split(points, real, x), start).rows
    return jnp.zeros_like(places).at[rows].set(places)


def _totals(values: jax.Array, numbers: jax.Array) -> jax.Array:
    return jax.ops.segment_sum(values, numbers, len(numbers), indices_are_sorted=True)


def _split(points: jax.Array, real: jax.Array, parts: _Parts) -> _Parts:
    rows, numbers, level = parts
    places = jnp.arange(len(rows), dtype=jnp.int32)
    sizes = _totals(real.astype(jnp.int32), numbers)
    size, rank = sizes[numbers], places - (jnp.cumsum(sizes, dtype=jnp.int32) - sizes)[numbers]
    points = jnp.where(real[:, None], points[rows], 0)
    means = _totals(points, numbers) / safe_divisor(sizes)[:, None]
    scores, directions = _two_means(points - means[numbers], numbers, real, rank == 0)

    # Each half goes to the side of the neighbouring run that it is nearer to, so the path has
    # fewer jumps for a stratum to straddle.
    before, after = (places - 1).clip(0), (places + 1).clip(max=jnp.sum(sizes > 0) - 1)
    forwards = jnp.sum(directions * (means[after] - means[before]), axis=1) >= 0
    # The first run has no neighbour, and rounding must not decide for it.
    scores = jnp.where(forwards[numbers] | (level == 0), scores, -scores)

    below = _totals((real & (scores < 0)).astype(jnp.int32), numbers)[numbers]
    least = size // _LEAST_SHARE + 1
    cut = jnp.where((below > 0) & (below < size), below.clip(least, size - least), size // 2)
    rows = jax.lax.sort((numbers, jnp.where(real, scores, 0), rows), num_keys=2)[-1]
    starts = jnp.cumsum((rank == 0) | (rank == cut), dtype=jnp.int32)
    return _Parts(rows, jnp.where(real, starts - 1, numbers), level + 1)


def _two_means(
    centered: jax.Array, numbers: jax.Array, real: jax.Array, first: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each row's score, whose sign says which half of its run it joins, and the directions."""

    def mean_within(scores: jax.Array, side: jax.Array) -> jax.Array:
        weights = (side & real).astype(scores.dtype)
        sums, counts = _totals(jnp.stack([weights * scores, weights], axis=1), numbers).T
        return (sums / safe_divisor(counts))[numbers]

    def step(number: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        # In a centred run, the sum of one half points from the other half's mean to its own.
        lloyd, side = number > _POWER_STEPS, state[0] > 0
        directions = _totals(jnp.where(lloyd, side, state[0])[:, None] * centered, numbers)
        directions /= safe_divisor(jnp.abs(directions).max(axis=1, keepdims=True))
        scores = jnp.where(real, jnp.sum(centered * directions[numbers], axis=1), 0)
        middle = (mean_within(scores, side) + mean_within(scores, ~side)) / 2
        return scores - jnp.where(lloyd, middle, 0), directions

    start = (first & real).astype(centered.dtype), jnp.zeros_like(centered)
    return jax.lax.fori_loop(0, 1 + _POWER_STEPS + _LLOYD_STEPS, step, start)
