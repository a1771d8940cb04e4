"""An order of the points in which neighbours are alike, by bisecting 2-means.

A *run* is a stretch of the order. All the points start as one run, and each level splits every run
in two, until none is longer than asked:

1. Centre the run, and estimate its leading principal direction by power iteration.
2. From the two sides of that direction, take a few steps of Lloyd's method with two centres. Each
   point's score is its signed distance, up to a factor, from the border between them.
3. Flip the scores if need be, so that they rise from the run before towards the run after.
4. Sort the run by score, and cut it at 0, but leave at least an eighth on either side.

The final order is thus a *path* through the points that seldom jumps.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.numerics import safe_divisor

_POWER_STEPS = 2  # towards a run's leading direction, from which Lloyd's method starts
_LLOYD_STEPS = 4
# A cut leaves over 1 / 8 of a run on either side, or outliers would be split off one by one.
_LEAST_SHARE = 8
_MOST_LEVELS = 24  # a run that is still too long then stays sorted along its last direction


class _Parts(NamedTuple):
    """The rows in their order so far, cut into runs. All the runs of a level are split at once."""

    rows: jax.Array  # the point at each place of the order
    numbers: jax.Array  # the run that each place is in, counted from 0
    level: jax.Array  # how many times the runs have been split


class _Halves(NamedTuple):
    """How each run is to be split."""

    scores: jax.Array  # shape (m,). The sign says which half a point joins.
    directions: jax.Array  # shape (m, d), by the run's number. The scores rise along them.


def positions_along_path(points: jax.Array, count: jax.Array, run: jax.Array) -> jax.Array:
    """Each point's place in the order, shape (m,), for `points` of shape (m, d).

    Only the first `count` points are real, and the others keep their places at the end. Splitting
    stops once no run has more than `run` points.
    """
    places = jnp.arange(len(points), dtype=jnp.int32)
    real = places < count

    def unfinished(parts: _Parts) -> jax.Array:
        sizes = _totals(real.astype(jnp.int32), parts.numbers)
        return (sizes.max() > run) & (parts.level < _MOST_LEVELS)

    start = _Parts(places, jnp.where(real, 0, len(points) - 1).astype(jnp.int32), jnp.int32(0))
    rows = jax.lax.while_loop(unfinished, lambda x: _split(points, real, x), start).rows
    return jnp.zeros_like(places).at[rows].set(places)


def _totals(values: jax.Array, numbers: jax.Array) -> jax.Array:
    """The sum of `values` over each run, indexed by the run's number."""
    return jax.ops.segment_sum(values, numbers, len(numbers), indices_are_sorted=True)


def _split(points: jax.Array, real: jax.Array, parts: _Parts) -> _Parts:
    """One level: steps 1 to 4 for every run at once. `real` masks the places before the padding."""
    rows, numbers, level = parts.rows, parts.numbers, parts.level
    places = jnp.arange(len(rows), dtype=jnp.int32)
    sizes = _totals(real.astype(jnp.int32), numbers)
    size, rank = sizes[numbers], places - (jnp.cumsum(sizes, dtype=jnp.int32) - sizes)[numbers]
    points = jnp.where(real[:, None], points[rows], 0)
    means = _totals(points, numbers) / safe_divisor(sizes)[:, None]
    found = _two_means(points - means[numbers], numbers, sizes, real, rank == 0)

    # Each half goes to the side of the neighbouring run that it is nearer to, so the path has
    # fewer jumps for a stratum to straddle.
    before, after = (places - 1).clip(0), (places + 1).clip(max=jnp.sum(sizes > 0) - 1)
    forwards = jnp.sum(found.directions * (means[after] - means[before]), axis=1) >= 0
    # The first run has no neighbour, and rounding must not decide for it.
    scores = jnp.where(forwards[numbers] | (level == 0), found.scores, -found.scores)

    below = _totals((real & (scores < 0)).astype(jnp.int32), numbers)[numbers]
    least = size // _LEAST_SHARE + 1
    cut = jnp.where((below > 0) & (below < size), below.clip(least, size - least), size // 2)
    rows = jax.lax.sort((numbers, jnp.where(real, scores, 0), rows), num_keys=2)[-1]
    starts = jnp.cumsum((rank == 0) | (rank == cut), dtype=jnp.int32)
    return _Parts(rows, jnp.where(real, starts - 1, numbers), level + 1)


def _two_means(
    centered: jax.Array, numbers: jax.Array, sizes: jax.Array, real: jax.Array, first: jax.Array
) -> _Halves:
    """Steps 1 and 2, for points that are `centered` on their run's mean.

    `sizes` are those of the runs. The power iteration starts from the point that the mask `first`
    marks in each run.
    """
    # With entries of at most 1 in each run, so few power steps can neither overflow nor vanish, and
    # the directions need no normalising.
    peaks = jax.ops.segment_max(abs(centered).max(axis=1), numbers, len(numbers))
    centered = jnp.where(real[:, None], centered, 0) / safe_divisor(peaks)[numbers, None]

    def step(number: jax.Array, last: _Halves) -> _Halves:
        # In a centred run, the sum of one half points from the other half's mean to its own.
        lloyd, side = number > _POWER_STEPS, (real & (last.scores > 0)).astype(centered.dtype)
        directions = _totals(jnp.where(lloyd, side, last.scores)[:, None] * centered, numbers)
        scores = jnp.sum(centered * directions[numbers], axis=1)
        # A run's scores add up to 0, so one half's sum gives the means of both.
        sums, counts = _totals(jnp.stack([side * scores, side], axis=1), numbers).T
        middles = (sums / safe_divisor(counts) - sums / safe_divisor(sizes - counts)) / 2
        return _Halves(scores - jnp.where(lloyd, middles[numbers], 0), directions)

    start = _Halves((first & real).astype(centered.dtype), jnp.zeros_like(centered))
    return jax.lax.fori_loop(0, 1 + _POWER_STEPS + _LLOYD_STEPS, step, start)
