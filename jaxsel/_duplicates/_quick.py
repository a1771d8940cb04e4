"""Approximate searches for matches, which check their recall on a sample and try harder if need be.

A pair matches if its gap, 1 − cosine, is at most `limit`. Each row has a *head*: a short unit
vector, and two heads are no farther apart than their unit rows (see `_rows.py`). So the heads of a
matching pair are within a squared distance of 2 × limit. For each of `_EFFORTS` in turn:

1. Find each head's `_NEIGHBORS` nearest by an approximate search, which splits the heads into
   k-means cells and looks only within the query's cell.
2. Compare those pairs in full (`quick_match`); or link the near ones, and run the exact sweep
   within each connected component (`quick_sweep`). A match is thus never false, though one may be
   missed.
3. Search exactly for a sample of the rows, and count the matches that were missed. Stop if that
   shows that the recall is reached.

If no effort is enough, the result is None, and the caller searches exactly.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import stage
from .._neighbors import (
    Effort,
    Neighbors,
    Table,
    fill_rows,
    known,
    members_of,
    nearest_neighbors,
    order_by,
    spread,
)
from ._forest import flattened, link
from ._match import NONE, Listing, Match, limit_for, match_listing, no_match, parts_of
from ._rows import BATCH, DenseRows, Part, UnitRows, narrowed
from ._sweep import sweep

# A query meets at most 2¹⁴ references, and each reference is listed in its 3, 8 or 24 nearest
# cells.
_EFFORTS = tuple(Effort(2**14, probes) for probes in (3, 8, 24))
_NEIGHBORS = 4
_BLOCK = 16 * BATCH  # rows whose heads are computed at once
# The sample of step 3 is capped at 2,048 rows or 1% of those in doubt, whichever is more.
_FEWEST_CHECKED, _CHECKED_SHARE = 2048, 0.01
_MARGIN = 2  # standard errors that are added to the sample's count of misses


def quick_sweep(
    rows: UnitRows, listing: Listing, fixed: jax.Array, limit: jax.Array, recall: float
) -> Match | None:
    """For each row, the earlier kept row that it is a copy of; or None if `recall` is not reached.

    The arguments and result are those of `sweep`. Each further effort seeks neighbours only among
    the rows still kept, and adds to the links. A miss is a kept row that matches an earlier one.
    """
    size, heads = len(fixed), _heads(rows, len(fixed))
    turns, listed = _turns(listing)
    labels, kept, before = jnp.arange(size, dtype=jnp.int32), listed, None
    for effort in _EFFORTS:
        neighbors = nearest_neighbors(heads, heads, _NEIGHBORS, kept, kept, effort)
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
    queries: UnitRows,
    everyone: Listing,
    references: UnitRows,
    others: Listing,
    limit: jax.Array,
    recall: float,
) -> Match | None:
    """Each query's most similar reference among its neighbours; or None if `recall` is not reached.

    A miss is a query for which the exact search finds a better match, by more than rounding.
    `everyone` and `others` list all the queries and all the references, in order, and then padding.
    """
    size, before = len(everyone.rows), None
    heads = _heads(queries, size), _heads(references, len(others.rows))
    asking, listed = (x.any(axis=1) for x in heads)
    best = no_match(size, limit.dtype)
    for effort in _EFFORTS:
        candidates = nearest_neighbors(*heads, _NEIGHBORS, asking, listed, effort).indices
        for part, _ in parts_of(queries, everyone):
            for column in candidates.T:
                # Queries may share a candidate, and a part must not hold a row twice.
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
    """Whether found / (found + missed) ≥ `recall`, judged by an exact search for a sample of rows.

    That allows found × (1 − recall) / recall misses. The sample's `most_misses` are scaled up to
    all the doubted rows.

    Where matches are too rare for any sample to show the recall, the sample must show no miss, and
    this effort must have added no more matches than the misses allowed.

    Args:
        recall: The share of the matches that must be found.
        found: How many matches were found.
        before: How many the previous effort found, or None for the first.
        rows: The data that the sample is loaded from.
        listing: Its rows, in order.
        doubted: A mask over the positions of the listing: the rows that may have a missed match.
        missed: Searches exactly for a part's rows, and gives a mask of those with a miss.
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
    at_most = most_misses(misses) * total / room
    return at_most <= allowed or (misses == 0 and before is not None and found - before <= allowed)


def most_misses(misses: int) -> float:
    """An upper bound on the expected count of misses in a sample, if m were seen.

    It is (√(m + z² / 4) + z / 2)², for z = `_MARGIN`: the score bound for a Poisson count.
    """
    return (math.sqrt(misses + _MARGIN**2 / 4) + _MARGIN / 2) ** 2


def has_earlier_copy(
    queries: np.ndarray, references: np.ndarray, turns: tuple[np.ndarray, ...], similarity: float
) -> np.ndarray:
    """Whether each query has a copy among the references of a lower turn, by an exact search.

    This is step 3 for one block of a pool that no process holds. Both tables are dense and finite,
    and `turns` has the rows' ranks: an array for the queries, and one for the references.
    """
    asking, listed = DenseRows(Table(queries)), DenseRows(Table(references))
    limit = limit_for(jnp.asarray(similarity, listed.dtype))
    everyone, others = (Listing(np.arange(len(x)), len(x), turns=x) for x in turns)  # type: ignore[arg-type]
    chosen = narrowed(listed, jnp.ones(listed.size, bool), limit, asking.size * listed.size)
    found = []
    for part, _ in parts_of(asking.like(chosen), everyone):  # type: ignore[arg-type]
        limits = np.where(np.asarray(part.turns) > turns[1].min(), limit, -1)  # to skip whole tiles
        found.append(match_listing(part, jnp.asarray(limits), chosen, others, True).rows)
    return np.concatenate(found)[: asking.size] < NONE


def _heads(rows: UnitRows, size: int) -> jax.Array:
    """The heads of all rows, shape (size, w), loaded a block at a time."""

    def step(number: Any) -> tuple[jax.Array, jax.Array]:
        block = number * _BLOCK + jnp.arange(_BLOCK, dtype=jnp.int32)
        return block, rows.load(block).heads

    blank = jnp.zeros((size, rows.width), rows.dtype)
    return fill_rows(step, -(-size // _BLOCK), blank, title="Reading")


@stage()
def _turns(listing: Listing) -> tuple[jax.Array, jax.Array]:
    """Each row's position in `listing.rows`, a permutation; and whether it is within the length."""
    places = jnp.arange(len(listing.rows), dtype=jnp.int32)
    turns = places.at[listing.rows].set(places)
    return turns, turns < listing.length


@stage()
def _linked(labels: jax.Array, found: Neighbors, radius: jax.Array, groups: Any) -> jax.Array:
    """Join the components `labels` of neighbours in one group within the squared distance `radius`.

    A label, before and after, is the least row number of the component.
    """
    rows = jnp.indices(found.indices.shape, jnp.int32)[0]
    near = found.distances <= radius + 64 * jnp.finfo(radius.dtype).eps
    near &= True if groups is None else groups[found.indices] == groups[:, None]
    return flattened(link(labels, rows, jnp.where(near, found.indices, rows)))


@stage()
def _by_component(listing: Listing, labels: jax.Array) -> Listing:
    """A listing of the rows whose component has two or more, with the components as its groups.

    Within a component, the rows keep their order.
    """
    size = len(labels)
    groups = jnp.where(jnp.bincount(labels, length=size)[labels] > 1, labels, size)
    return Listing(
        listing.rows[order_by(groups[listing.rows], size)], jnp.sum(groups < size), groups
    )


@stage()
def _distinct(candidates: jax.Array, rows: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    """The distinct values of `candidates[rows]`, padded with `size`; and where each row's is."""
    wanted = candidates.at[rows].get(mode="fill", fill_value=NONE).clip(max=size)
    return jnp.unique(wanted, return_inverse=True, size=len(rows), fill_value=size)


@stage()
def _compared(best: Match, part: Part, others: Part, places: jax.Array, limit: jax.Array) -> Match:
    """`best`, updated where query i of `part` has a closer match in `others`, at `places[i]`."""
    gaps = part.gaps(jnp.arange(len(places)), others, places)
    better = (gaps <= limit) & (gaps < best.gaps[part.rows]) & others.heads[places].any(axis=1)
    rows = jnp.where(better, part.rows, len(best.rows))
    return jax.tree.map(
        lambda x, new: x.at[rows].set(new, mode="drop"), best, Match(others.rows[places], gaps)
    )
