"""Searches in cells, which check themselves on a sample and try harder until they reach a recall.

Heads have unit length, and are no farther apart than their rows. Cells only say which pairs are
looked at. Each is then compared in full, so a match is never wrong, though it may be missed.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from .._core.compilation import stage
from .._neighbors import Effort, Neighbors, fill_rows, known, members_of, nearest, order_by, spread
from ._forest import flattened, link
from ._match import NONE, Listing, Match, match_listing, no_match, parts_of
from ._rows import BATCH, Part, UnitRows
from ._sweep import sweep

_EFFORTS = tuple(Effort(2**14, probes) for probes in (3, 8, 24))
_NEIGHBORS = 4
_BLOCK = 16 * BATCH
_FEWEST_CHECKED, _CHECKED_SHARE = 2048, 0.01  # the most rows that are searched exactly
_MARGIN = 2  # standard errors


def quick_sweep(
    rows: UnitRows, listing: Listing, fixed: jax.Array, limit: jax.Array, recall: float
) -> Match | None:
    """`sweep`, within the sets of rows that near neighbours link. None if that misses too many."""
    size, heads = len(fixed), _heads(rows, len(fixed))
    turns, listed = _turns(listing)
    labels, kept, before = jnp.arange(size, dtype=jnp.int32), listed, None
    for effort in _EFFORTS:
        neighbors = nearest(heads, heads, _NEIGHBORS, kept, kept, effort)
        labels = _linked(labels, neighbors, 2 * limit, listing.groups)
        found = sweep(rows, _by_component(listing, labels), fixed, limit)
        kept = listed & (found.rows == NONE)
        others = Listing(
            listing.rows[members_of(kept[listing.rows])], kept.sum(), listing.groups, turns
        )

        def missed(part: Part, others: Listing = others) -> jax.Array:
            limits = jnp.full(len(part.rows), limit)
            return match_listing(part, limits, rows, others, True).rows < NONE

        count = known((listed & ~kept).sum(), None)
        doubted = (kept & ~fixed)[listing.rows]
        if _reaches(
            recall, count, before, rows, others._replace(rows=listing.rows), doubted, missed
        ):
            return found
        before = count
    return None


def quick_match(
    queries: UnitRows, references: UnitRows, limit: jax.Array, recall: float
) -> Match | None:
    """Each query's most similar reference among its neighbours. None if that misses too many."""
    size, before = queries.size, None
    heads = _heads(queries, size), _heads(references, references.size)
    asking, listed = (x.any(axis=1) for x in heads)
    everyone, others = (Listing(jnp.arange(x.size), x.size) for x in (queries, references))
    best = no_match(size, limit.dtype)
    for effort in _EFFORTS:
        candidates = nearest(*heads, _NEIGHBORS, asking, listed, effort).indices
        for part, _ in parts_of(queries, everyone):
            for column in candidates.T:
                # References come in the order of their queries, and so some come twice.
                unique, places = _distinct(column, part.rows, references.size)
                best = _compared(best, part, references.load(unique), places, limit)

        def missed(part: Part, best: Match = best) -> jax.Array:
            exact = match_listing(part, jnp.full(len(part.rows), limit), references, others, False)
            return exact.gaps < best.gaps[part.rows] - part.rounding

        count = known((best.rows < NONE).sum(), None)
        if _reaches(recall, count, before, queries, everyone, asking, missed):
            return best
        before = count
    return None


def _reaches(
    recall: float,
    found: int,
    before: int | None,
    rows: UnitRows,
    listing: Listing,
    doubted: jax.Array,
    missed: Callable[[Part], jax.Array],
) -> bool:
    """Whether few enough matches are `missed`, judged by a sample of the listing's `doubted` rows.

    Where matches are too rare for any sample to show that, the sample must show no miss, and trying
    harder must have added few to those found `before`.
    """
    total, allowed = known(doubted.sum(), None), found * (1 - recall) / recall
    most = min(max(_FEWEST_CHECKED, int(_CHECKED_SHARE * total)), total)
    enough = 2 * _MARGIN**2 * total / max(allowed, 1)
    room = max(-(-int(min(enough, most)) // BATCH), 1) * BATCH
    places, used = spread(doubted, room, room)
    sample = listing._replace(rows=listing.rows[places], length=used.sum())
    misses = sum(known(missed(part).sum(), None) for part, _ in parts_of(rows, sample))
    if room >= total:
        return misses <= allowed
    at_most = (math.sqrt(misses + _MARGIN**2 / 4) + _MARGIN / 2) ** 2 * total / room
    return at_most <= allowed or (misses == 0 and before is not None and found - before <= allowed)


def _heads(rows: UnitRows, size: int) -> jax.Array:
    def step(number: Any) -> tuple[jax.Array, jax.Array]:
        block = number * _BLOCK + jnp.arange(_BLOCK, dtype=jnp.int32)
        return block, rows.load(block).heads

    blank = jnp.zeros((size, rows.width), rows.dtype)
    return fill_rows(step, -(-size // _BLOCK), blank, title="Reading")


@stage()
def _turns(listing: Listing) -> tuple[jax.Array, jax.Array]:
    """Each row's place in a listing of all rows, and whether that counts."""
    places = jnp.arange(len(listing.rows), dtype=jnp.int32)
    turns = places.at[listing.rows].set(places)
    return turns, turns < listing.length


@stage()
def _linked(labels: jax.Array, found: Neighbors, radius: jax.Array, groups: Any) -> jax.Array:
    """Connected components, each named by its least row, once near neighbours are linked too."""
    rows = jnp.indices(found.indices.shape, jnp.int32)[0]
    near = found.distances <= radius + 64 * jnp.finfo(radius.dtype).eps
    near &= True if groups is None else groups[found.indices] == groups[:, None]
    return flattened(link(labels, rows, jnp.where(near, found.indices, rows)))


@stage()
def _by_component(listing: Listing, labels: jax.Array) -> Listing:
    """The rows that are not alone, with their components as groups."""
    size = len(labels)
    groups = jnp.where(jnp.bincount(labels, length=size)[labels] > 1, labels, size)
    return Listing(
        listing.rows[order_by(groups[listing.rows], size)], jnp.sum(groups < size), groups
    )


@stage()
def _distinct(candidates: jax.Array, rows: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    wanted = candidates.at[rows].get(mode="fill", fill_value=NONE).clip(max=size)
    return jnp.unique(wanted, return_inverse=True, size=len(rows), fill_value=size)


@stage()
def _compared(best: Match, part: Part, others: Part, places: jax.Array, limit: jax.Array) -> Match:
    gaps = part.gaps(jnp.arange(len(places)), others, places)
    better = (gaps <= limit) & (gaps < best.gaps[part.rows]) & others.heads[places].any(axis=1)
    rows = jnp.where(better, part.rows, len(best.rows))
    return jax.tree.map(
        lambda x, new: x.at[rows].set(new, mode="drop"), best, Match(others.rows[places], gaps)
    )
