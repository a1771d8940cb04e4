"""For each query, the first or the most similar reference within a limit on 1 − cosine."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import peak_along, stage
from .._core.status import warn
from .._neighbors import Tile, fill_rows, known, scan
from ._rows import Part, UnitRows, part_length

T = TypeVar("T")

NONE = np.iinfo(np.int32).max
TILE = 256  # queries
CHUNK = 1024  # references
_PAIRS_AT_ONCE = 64
_WORD = 16  # flags that are packed into one float
_PRODUCTS_A_MINUTE = 4e12  # multiplications, on a few CPU cores
_PATIENCE = 5  # minutes
_ROUNDINGS = 8  # in units of ε, that a gap's root may be off by


class Match(NamedTuple):
    rows: jax.Array  # NONE where there is none
    gaps: jax.Array  # 1 − cosine; infinite where there is none


class Listing(NamedTuple):
    """The first `length` of some rows, and any groups and turns that all rows have."""

    rows: jax.Array
    length: Any
    groups: jax.Array | None = None  # which must rise along the listing
    turns: jax.Array | None = None


@stage(work="light")
def limit_for(similarity: jax.Array) -> jax.Array:
    """The largest gap, 1 − cosine, that counts as reaching a threshold.

    A gap is half a squared distance between unit rows. Rounding moves its root by a few ε, and by
    more if the gap is large, since it is a long sum. That much is allowed, so a pair exactly at
    the threshold matches, as parallel rows do at 1.
    """
    gap, eps = 1 - similarity, jnp.finfo(similarity.dtype).eps
    gap += jnp.where(gap > 0, eps / 4, 0)  # the threshold's own rounding
    return (jnp.sqrt(gap) + _ROUNDINGS * eps * jnp.where(gap > 0, 0.5 + gap, 1)) ** 2


def no_match(size: int, dtype: Any) -> Match:
    return Match(jnp.full(size, NONE, jnp.int32), jnp.full(size, jnp.inf, dtype))


def announce(pairs: Any, rows: UnitRows, cure: str = "recall=0.99 asks for a quicker one.") -> None:
    """Say so if an exact search is going to take long."""
    minutes = known(pairs, 0) * rows.width / _PRODUCTS_A_MINUTE
    if minutes > _PATIENCE and jax.default_backend() == "cpu":
        message = (
            f"This exact search compares up to {known(pairs, 0):.1e} pairs of rows, which takes "
            f"about {minutes:,.0f} minutes on a few cores. {cure}"
        )
        warn(UserWarning(message))


def parts_of(rows: UnitRows, listing: Listing, first: int = 0) -> Any:
    """Each loaded part of a listing, from position `first` on, and where it starts."""
    length = part_length(rows, listing.length, len(listing.rows))
    for start in range(first, known(listing.length, 1), length):
        numbers, groups, turns = _stretch(listing, start, rows.size, length)
        yield replace(rows.load(numbers), groups=groups, turns=turns), start


@stage("length")
def _stretch(listing: Listing, start: int, size: int, length: int) -> Any:
    places = start + jnp.arange(length)
    rows = jnp.where(places < listing.length, listing.rows[places], size).astype(jnp.int32)
    groups = None if listing.groups is None else jnp.where(rows < size, listing.groups[rows], NONE)
    return rows, groups, None if listing.turns is None else listing.turns[rows]


def match_listing(
    queries: Part, limits: jax.Array, rows: UnitRows, listing: Listing, first: bool, skip: int = 0
) -> Match:
    """`match`, against the rows of a listing after the first `skip`."""
    best = no_match(len(limits), limits.dtype)
    for part, _ in parts_of(rows, listing, skip):
        places, count, remaining = _still_open(part, best, limits, first)
        found = match(queries, remaining, part, (places, count), 0, len(limits) // TILE, first)
        best = _better(best, found)
    return best


@stage("first")
def _still_open(part: Part, best: Match, limits: jax.Array, first: bool) -> Any:
    count = jnp.where(part.heads.any(axis=1), jnp.arange(len(part.rows)) + 1, 0).max()
    limits = jnp.where(first & (best.rows < NONE), -1, jnp.minimum(limits, best.gaps))
    return jnp.arange(len(part.rows), dtype=jnp.int32), count, limits


@stage()
def _better(best: Match, found: Match) -> Match:
    return jax.tree.map(partial(jnp.where, found.gaps < best.gaps), found, best)


def match(
    queries: Part,
    limits: jax.Array,
    references: Part,
    listed: tuple[jax.Array, Any],
    start: Any,
    tiles: int,
    first: bool,
) -> Match:
    """For some tiles of queries from `start` on, the `first` or else the most similar reference.

    `listed` has the references' places, and their count. A negative limit finds none.
    """
    step, blank = partial(_match_tile, first=first), no_match(tiles * TILE, limits.dtype)
    arguments = start, queries, limits, references, *listed
    return fill_rows(step, tiles, blank, *arguments, title="Comparing" if tiles > TILE else None)


@stage("first", work="heavy")
def _match_tile(
    number: jax.Array,
    start: jax.Array,
    queries: Part,
    limits: jax.Array,
    references: Part,
    listed: jax.Array,
    count: jax.Array,
    first: bool,
) -> tuple[jax.Array, Match]:
    offsets = number * TILE + jnp.arange(TILE, dtype=jnp.int32)
    own = start + offsets
    heads, limits = queries.heads[own].T, limits[own]
    limits = jnp.where(heads.any(axis=0), limits, -1)
    stretch = jnp.int32(0), jnp.where(limits.max() >= 0, count, 0)
    if references.groups is not None and queries.groups is not None:
        stretch = stretch_of_groups(queries.groups[own], references.groups, listed, stretch[1])

    def gaps(theirs: jax.Array, mine: jax.Array) -> jax.Array:
        allowed = references.heads[theirs].any(axis=1)
        if references.groups is not None and queries.groups is not None:
            allowed &= references.groups[theirs] == queries.groups[own[mine]]
        if references.turns is not None and queries.turns is not None:
            allowed &= references.turns[theirs] < queries.turns[own[mine]]
        return jnp.where(allowed, queries.gaps(own[mine], references, theirs), jnp.inf)

    def add_pairs(best: Match, theirs: jax.Array, mine: jax.Array) -> Match:
        """Of equals the earliest reference wins, and pairs come in that order for each query."""
        found = gaps(theirs, mine)
        found = jnp.where(found <= limits[mine], found, jnp.inf)
        if first:
            rows = best.rows.at[mine].min(jnp.where(found < jnp.inf, theirs, NONE), mode="drop")
            places = jnp.where(rows[mine] == theirs, mine, TILE)
            return Match(rows, best.gaps.at[places].set(found, mode="drop"))
        least = best.gaps.at[mine].min(found, mode="drop")
        winners = jnp.where((found == least[mine]) & (found < jnp.inf), theirs, NONE)
        rows = jnp.where(least < best.gaps, NONE, best.rows)
        return Match(rows.at[mine].min(winners, mode="drop"), least)

    def add_tile(best: Match, tile: Tile) -> Match:
        settled = best.rows < NONE if first else best.gaps <= limit_for(jnp.ones((), heads.dtype))
        reach = jnp.minimum(limits, best.gaps)
        if not (first or references.narrow):  # the likeliest pair spares most of the others
            likeliest = tile.rows[peak_along(tile.values, axis=0)[0]]
            reach = jnp.minimum(reach, gaps(likeliest, jnp.arange(TILE)))
        least = jnp.where(settled | (limits < 0), jnp.inf, 1 - reach - references.rounding)
        return for_passing_pairs(tile, least, add_pairs, best)

    def measure(places: jax.Array) -> jax.Array:
        return references.heads[places] @ heads

    best = scan(measure, add_tile, no_match(TILE, limits.dtype), listed, stretch, CHUNK)
    return offsets, best._replace(
        rows=jnp.where(best.rows < NONE, references.rows[best.rows], NONE)
    )


def stretch_of_groups(
    wanted: jax.Array, groups: jax.Array, listed: jax.Array, count: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Where the listed references lie whose groups are within the range of those `wanted`."""
    ends = jnp.stack([wanted.min() - 1, jnp.where(wanted < NONE, wanted, -1).max()])

    def halve(level: jax.Array, places: jax.Array) -> jax.Array:
        further = jnp.minimum(places + (1 << (depth - 1 - level)), count).astype(jnp.int32)
        return jnp.where(groups[listed[further - 1]] <= ends, further, places)

    depth = len(listed).bit_length()
    return tuple(jax.lax.fori_loop(0, depth, halve, jnp.zeros(2, jnp.int32)))


def for_passing_pairs(
    tile: Tile, least: jax.Array, add: Callable[[T, jax.Array, jax.Array], T], state: T
) -> T:
    """Call `add(state, references, queries)` on batches of the pairs that reach `least`."""
    return for_flagged_pairs(flag_pairs(tile, least), tile.rows, add, state)


def flag_pairs(tile: Tile, least: jax.Array) -> jax.Array:
    """A bit for each pair that reaches `least`, in words of shape (references / 16, queries).

    The words are floats, which a CPU sums soonest. They stay whole and below 2¹⁶, so any device
    adds them exactly. The bits come from a shift, since a GPU's `pow` need not be exact.
    """
    bits = jnp.where(tile.real, 1 << tile.positions % _WORD, 0).astype(jnp.float32)
    flags = jnp.where(tile.values >= least, bits[:, None], 0)
    return flags.reshape(-1, _WORD, flags.shape[1]).sum(axis=1)


def for_flagged_pairs(
    words: jax.Array, references: jax.Array, add: Callable[[T, jax.Array, jax.Array], T], state: T
) -> T:
    """Call `add(state, references, queries)` on batches of the pairs that `flag_pairs` marked.

    A spare pair's query is past the end.
    """
    bits = jnp.arange(_WORD, dtype=jnp.int32)
    counts = jax.lax.population_count(words.astype(jnp.int32)).astype(jnp.float32)
    totals = jnp.cumsum(counts.sum(axis=0))

    def running(counts: jax.Array) -> jax.Array:
        return counts @ np.tri(counts.shape[1], dtype=np.float32).T

    def locate(ends: jax.Array, ranks: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Which entry of its row holds each rank, and the rank within it, from running counts."""
        before = ends <= ranks[:, None]
        places = jnp.where(before, 1.0, 0.0).sum(axis=1).astype(jnp.int32)
        return places, ranks - jnp.where(before, ends, 0).max(axis=1)

    def add_batch(batch: jax.Array, state: T) -> T:
        ranks = (batch * _PAIRS_AT_ONCE + jnp.arange(_PAIRS_AT_ONCE)).astype(jnp.float32)
        queries, ranks = locate(totals[None], ranks)
        places, ranks = locate(running(counts[:, queries].T), ranks)
        set_bits = words[places, queries].astype(jnp.int32)[:, None] >> bits & 1
        within = locate(running(set_bits.astype(ranks.dtype)), ranks)[0]
        return add(state, references[_WORD * places + within], queries)

    batches = jnp.ceil(totals[-1] / _PAIRS_AT_ONCE).astype(jnp.int32)
    return jax.lax.fori_loop(0, batches, add_batch, state)
