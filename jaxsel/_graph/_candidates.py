"""For each row, the candidates that could serve it: enough to hold about 3 picks, whatever k is.

Each row lists at most `WIDTH` = 30 near candidates. With many picks, its 30 nearest rows hold 3 of
them. With fewer they would mostly hold none. So only a *shortlist* of 10 rows for each pick or
labelled row may be picked, and each row lists its nearest among those:

1. Give each row random log odds, higher if it is *typical*, meaning denser than most of its
   neighbours, and if it and its neighbours are heavy.
2. Let each row follow its neighbours uphill in those odds for a few hops, to a *peak*. Peaks get a
   bonus, so that even a small, isolated cluster has a row on the shortlist.
3. Shortlist the rows with the highest odds, and search for each row's nearest among them.
4. Cut each list to about 3 picks' worth. The squared distance to its last is the row's *reach*.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import stage
from .._core.inputs import Pool
from .._core.numerics import safe_divisor
from .._neighbors import Neighbors, members_of, nearest_neighbors, seed_of, uniforms_for, when
from ._copies import WIDTH, Merged
from ._scales import FAR, typical_square

PICKS_IN_REACH = 3  # how many picks a row's list should hold, on average
NARROWEST = 16  # the fewest neighbours that a list is cut to, however many the picks are
_ROWS_PER_PICK = WIDTH // PICKS_IN_REACH  # the shortlist's length, for each pick
_CLOSEST = 11  # a row and the neighbours that measure its density, and that peaks spread along
_HOPS = 6
# A row's log odds for the shortlist: this times the log of the share of its neighbours that are
# less dense, and this much for each hop within which it has the best odds.
_TYPICALITY, _PEAK_BONUS = 6.0, 2.0
_LEAST_SHARE = 0.03  # so that the least typical rows keep some odds
_CERTAIN = 200.0  # log odds that no typicality outweighs


class Neighborhoods(NamedTuple):
    """The graph from `neighborhoods`. A row that was merged into a near-copy has no neighbours.

    Attributes:
        serving: Shape (n, 32). Each row's 30 nearest shortlisted or labelled rows. Then come its
            peak, and its nearest labelled row, either of which may be farther. An unused entry has
            an infinite distance.
        reach: Shape (n,). The squared distance to the last of the 30 that is used.
        weights: Shape (n,). Each row's weight, with those of the copies merged into it.
        priority: Shape (n,). A random number between 0 and 1 that breaks ties, lowest for copies.
        copies: The mask of the rows that were merged into others.
        shortlisted: Whether the picks are so few that the shortlist leaves rows out.
    """

    serving: Neighbors
    reach: jax.Array
    weights: jax.Array
    priority: jax.Array
    copies: jax.Array
    shortlisted: jax.Array

    @property
    def on_merit(self) -> jax.Array:
        """The rows whose pick counts as informative even if its gain rounds to 0.

        They are those with any weight, and merged copies, which come only after the distinct rows.
        """
        return _on_merit(self.weights, self.copies)


@stage(work="light")
def _on_merit(weights: jax.Array, copies: jax.Array) -> jax.Array:
    return copies | (weights > 0)


def neighborhoods(
    points: jax.Array, pool: Pool, merged: Merged, key: jax.Array | None
) -> Neighborhoods:
    """The graph on which to pick `pool.k` of the `points`, once their near-copies are `merged`."""
    local, left = merged.local, merged.left
    listed, priority, peaks, shortlisted, labeled = _shortlist(points, pool, merged, key)
    serving = when(
        shortlisted, lambda: nearest_neighbors(points, points, WIDTH, left, listed), lambda: local
    )
    # A labelled row outside the search's reach must count too.
    to_labeled = when(
        labeled,
        lambda: nearest_neighbors(points, points, WIDTH, left, pool.labeled),
        lambda: serving,
    )
    serving, reach, copies = _within_reach(pool, left, listed, serving, peaks, to_labeled)
    return Neighborhoods(serving, reach, merged.weights, priority, copies, shortlisted)


@stage(work="light")
def random_priority(pool: Pool, key: jax.Array | None) -> jax.Array:
    """A random number in (0, 1) for each row, from an optional key. Padding changes none."""
    seed, ranks = jnp.uint32(0) if key is None else seed_of(key), jnp.arange(len(pool.valid))
    return (
        jnp.zeros(len(ranks), jnp.float32)
        .at[members_of(pool.active)]
        .set(uniforms_for(seed, ranks))
    )


class _Shortlist(NamedTuple):
    listed: jax.Array  # the mask of the shortlisted and labelled rows
    priority: jax.Array  # as in `Neighborhoods`
    peaks: Neighbors  # each row's peak, shape (n, 1)
    is_partial: jax.Array  # whether a candidate is left out
    has_labeled: jax.Array  # whether any row is labelled


class _Climb(NamedTuple):
    peaks: jax.Array  # for each row, the one with the highest odds that it has reached
    odds: jax.Array  # each row's log odds, with its bonuses so far


@stage(work="light")
def _shortlist(points: jax.Array, pool: Pool, merged: Merged, key: jax.Array | None) -> _Shortlist:
    """Steps 1 and 2, and the choice of the shortlist."""
    size, rows = len(points), jnp.arange(len(points), dtype=jnp.int32)
    local, distinct, uniforms = (
        merged.local,
        merged.left & pool.candidates,
        random_priority(pool, key),
    )
    real = merged.left[:, None] & (local.indices < size)
    others = jnp.where(real, local.indices, rows[:, None])
    wanted = _ROWS_PER_PICK * (pool.k + pool.labeled.sum()).astype(jnp.float32)

    sparsity = jnp.where(real, local.distances, 0)[:, :_CLOSEST].sum(axis=1)
    typical = jnp.mean(sparsity[others] > sparsity[:, None], axis=1) + _LEAST_SHARE
    shares = merged.weights / safe_divisor(merged.weights.sum())
    mass = shares + shares[others[:, :_CLOSEST]].mean(axis=1) + jnp.finfo(jnp.float32).tiny
    odds = _TYPICALITY * jnp.log(typical) + jnp.log(mass) - jnp.log(-jnp.log(uniforms))
    # A row with over twice the weight that one entry of the shortlist stands for is always on it.
    odds = jnp.where(distinct, odds + _CERTAIN * (shares * wanted > 2), -jnp.inf).astype(
        jnp.float32
    )

    # The best row of an isolated cluster stays the best at every hop. In a cluster of under 11 rows
    # that needs the links that lead far out of it to be cut.
    has_copies = jnp.bincount(merged.leaders, length=size) > 1
    nearest = jnp.where(has_copies, 0, local.distances[:, :2].max(axis=1))
    usual = jnp.maximum(nearest, typical_square(local.farthest(), merged.left))
    is_cut = local.distances[:, :_CLOSEST] > FAR**2 * usual[:, None]
    links = jnp.where(is_cut, rows[:, None], others[:, :_CLOSEST])

    def hop(state: _Climb, _: None) -> tuple[_Climb, None]:
        peaks, bonus = state
        around = peaks[links]
        heights = odds[around]
        best = jnp.where(heights == heights.max(axis=1, keepdims=True), around, size).min(axis=1)
        peaks = jnp.where(odds[best] > odds[peaks], best, peaks)
        return _Climb(peaks, bonus + _PEAK_BONUS * (peaks == rows)), None

    peaks, odds = jax.lax.scan(hop, _Climb(rows, odds), length=_HOPS)[0]
    if pool.limits is None:
        listed = distinct & _among_largest(odds, wanted)
    else:
        listed = pool.limits.shortlist(odds, distinct, wanted, _ROWS_PER_PICK)
    priority = (distinct + uniforms).astype(points.dtype) / 2
    to_peak = jnp.square(points - points[peaks]) @ jnp.ones(points.shape[1], points.dtype)
    to_peak = jnp.where(distinct[peaks] & merged.left, to_peak, jnp.inf)
    peak = Neighbors(peaks[:, None], to_peak[:, None])
    is_partial = jnp.any(distinct & ~listed)
    return _Shortlist(listed | pool.labeled, priority, peak, is_partial, pool.labeled.any())


def _among_largest(odds: jax.Array, count: jax.Array) -> jax.Array:
    """A mask of the `count` highest odds. Positive floats sort as their bits do, and far sooner."""
    bits = (odds.clip(-2 * _CERTAIN) + 2 * _CERTAIN).view(jnp.int32)
    return bits >= jnp.sort(bits, stable=False)[jnp.maximum(len(odds) - count, 0).astype(int)]


@stage(brief=True)
def _within_reach(
    pool: Pool,
    left: jax.Array,
    listed: jax.Array,
    serving: Neighbors,
    peaks: Neighbors,
    to_labeled: Neighbors,
) -> tuple[Neighbors, jax.Array, jax.Array]:
    """Step 4. Returns the fields `serving`, `reach` and `copies` of `Neighborhoods`."""
    per_pick = listed.sum() / (pool.k + pool.labeled.sum())
    used = jnp.arange(WIDTH) < jnp.maximum(PICKS_IN_REACH * per_pick, NARROWEST)
    used &= left[:, None] & jnp.isfinite(serving.distances)
    distances = jnp.where(used, serving.distances, jnp.inf)
    reach = jnp.where(used, serving.distances, 0).max(axis=1)
    labeled = jnp.where(left[:, None] & pool.labeled.any(), to_labeled.distances[:, :1], jnp.inf)
    extras = jnp.hstack([peaks.indices, to_labeled.indices[:, :1]])
    known = jnp.any(used[..., None] & (serving.indices[..., None] == extras[:, None]), axis=1)
    further = jnp.where(known, jnp.inf, jnp.hstack([peaks.distances, labeled]))
    serving = Neighbors(jnp.hstack([serving.indices, extras]), jnp.hstack([distances, further]))
    return serving, reach, pool.active & ~left
