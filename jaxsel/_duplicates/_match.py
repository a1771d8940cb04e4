"""The exact search: for each query, the first or the most similar reference within a limit.

Rows have unit length. A pair's *gap* is 1 − cosine, and it matches if that is at most the query's
*limit*. A row's *head* is a short vector, and the product of two heads is at least the rows' cosine
(`_rows.py` shows why). Rows are loaded in batches, each a `Part`, and a *place* is a position in
one.

For each tile of `TILE` queries, and each chunk of `CHUNK` references in their order:

1. Multiply the heads, which gives an upper bound on each pair's cosine.
2. Flag the pairs whose bound is at least 1 − reach, less rounding. A query's *reach* is the largest
   gap that still interests it: its limit, or the gap of its best match so far.
3. Compute the flagged pairs' true gaps, `_PAIRS_AT_ONCE` at a time, and keep each query's first or
   best match.

The number of flagged pairs varies, and compiled code has fixed shapes. So the flags are packed into
bits, and a loop of as many steps as are needed looks the pairs up by their rank.
"""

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

# The row number that means no match. It is above every real one, so a minimum ignores it.
NONE = np.iinfo(np.int32).max
TILE = 256  # queries that are searched together
CHUNK = 1024  # references that a tile of queries meets at once
_PAIRS_AT_ONCE = 64
WORD = 16  # flags that are packed into one integer
_PRODUCTS_A_MINUTE = 4e12  # multiplications, on a few CPU cores
_PATIENCE = 5  # minutes, beyond which an exact search warns that it will be slow
_ROUNDINGS = 8  # how far rounding may move the square root of a gap, in units of ε


class Match(NamedTuple):
    """For each query, the reference that it matched."""

    rows: jax.Array  # NONE where there is none
    gaps: jax.Array  # 1 − cosine; infinite where there is none


class Listing(NamedTuple):
    """An ordered list of rows to search: `rows[:length]`.

    Attributes:
        rows: Row numbers. Those after the first `length` only fill the array.
        length: How many are listed. It may be traced.
        groups: Each row's group, indexed by row number; only rows of one group are compared. The
            list must be sorted by group.
        turns: Each row's rank, indexed by row number; a query is compared only with references of a
            lower rank.
    """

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


@stage("size", "dtype", work="light")
def no_match(size: int, dtype: Any) -> Match:
    return Match(jnp.full(size, NONE, jnp.int32), jnp.full(size, jnp.inf, dtype))


def announce(pairs: Any, rows: UnitRows, cure: str = "recall=0.99 asks for a quicker one.") -> None:
    """Warn if an exact search of so many `pairs` will take long on a CPU. `cure` is the advice."""
    minutes = known(pairs, 0) * rows.width / _PRODUCTS_A_MINUTE
    if minutes > _PATIENCE and jax.default_backend() == "cpu":
        message = (
            f"This exact search compares up to {known(pairs, 0):.1e} pairs of rows, which takes "
            f"about {minutes:,.0f} minutes on a few cores. {cure}"
        )
        warn(UserWarning(message))


def parts_of(rows: UnitRows, listing: Listing, first: int = 0) -> Any:
    """Load a listing from position `first` on. Yields each `Part` and the position it starts at."""
    length = part_length(rows, listing.length, len(listing.rows))
    for start in range(first, known(listing.length, 1), length):
        numbers, groups, turns = _stretch(listing, start, rows.size, length)
        yield replace(rows.load(numbers), groups=groups, turns=turns), start


@stage("length", work="light")
def _stretch(listing: Listing, start: int, size: int, length: int) -> Any:
    """The row numbers, groups and turns at `length` positions of a listing, from `start` on.

    Past the listing's end, the row number is `size` and the group is `NONE`.
    """
    places = start + jnp.arange(length)
    rows = jnp.where(places < listing.length, listing.rows[places], size).astype(jnp.int32)
    groups = None if listing.groups is None else jnp.where(rows < size, listing.groups[rows], NONE)
    return rows, groups, None if listing.turns is None else listing.turns[rows]


def match_listing(
    queries: Part, limits: jax.Array, rows: UnitRows, listing: Listing, first: bool, skip: int = 0
) -> Match:
    """`match` for all of a part's queries, against a listing from position `skip` on.

    The references are loaded one part at a time. `limits` has an entry for each query.
    """
    best = no_match(len(limits), limits.dtype)
    for part, _ in parts_of(rows, listing, skip):
        places, count, remaining = _still_open(part, best, limits, first)
        found = match(queries, remaining, part, (places, count), 0, len(limits) // TILE, first)
        best = _better(best, found)
    return best


@stage("first")
def _still_open(part: Part, best: Match, limits: jax.Array, first: bool) -> Any:
    """The arguments of `match` for the next part of references, given the `best` matches so far.

    Returns the part's places, how many there are up to its last nonzero row, and each query's new
    limit: no more than its best gap, and −1 if it wants the `first` match and has one.
    """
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
    """For each query, the first or the most similar reference whose gap is within its limit.

    Args:
        queries: The part that holds the queries.
        limits: The largest gap for each place of that part. A negative one finds no match.
        references: The part that holds the references.
        listed: The places of the references to search, in rising order, and how many they are.
        start: The place of the first query.
        tiles: How many tiles of queries are searched.
        first: Whether the earliest match is wanted, rather than the most similar.

    Returns:
        A `Match` of length `tiles * TILE`, whose rows are row numbers of the references' data.
    """
    step, blank = partial(_match_tile, first=first), no_match(tiles * TILE, limits.dtype)
    arguments = start, queries, limits, references, *listed
    return fill_rows(step, tiles, blank, *arguments, title="Comparing" if tiles > TILE else None)


@stage("first", work="heavy")
def _match_tile(
    number: jax.Array,
    offset: jax.Array,
    queries: Part,
    limits: jax.Array,
    references: Part,
    listed: jax.Array,
    count: jax.Array,
    first: bool,
) -> tuple[jax.Array, Match]:
    """Steps 1 to 3 for the queries of tile `number`. Returns their offsets and their matches.

    `mine` are positions in the tile, and `theirs` are places among the references.
    """
    offsets = number * TILE + jnp.arange(TILE, dtype=jnp.int32)
    own = offset + offsets
    heads, limits = queries.heads[own].T, limits[own]
    limits = jnp.where(heads.any(axis=0), limits, -1)
    start, stop = jnp.int32(0), jnp.where(limits.max() >= 0, count, 0)
    if references.groups is not None and queries.groups is not None:
        start, stop = stretch_of_groups(queries.groups[own], references.groups, listed, stop)

    def gaps(theirs: jax.Array, mine: jax.Array) -> jax.Array:
        """The pairs' true gaps; infinite for a zero reference, or one barred by groups or turns."""
        allowed = references.heads[theirs].any(axis=1)
        if references.groups is not None and queries.groups is not None:
            allowed &= references.groups[theirs] == queries.groups[own[mine]]
        if references.turns is not None and queries.turns is not None:
            allowed &= references.turns[theirs] < queries.turns[own[mine]]
        return jnp.where(allowed, queries.gaps(own[mine], references, theirs), jnp.inf)

    def add_pairs(best: Match, theirs: jax.Array, mine: jax.Array) -> Match:
        """Update the matches with a batch of flagged pairs.

        Ties go to the earliest reference, as each query's pairs come in the references' order.
        """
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
        """Steps 2 and 3 for one chunk, whose products of heads are `tile.values`."""
        # No later reference can beat a first match, or a match at a cosine of 1.
        settled = best.rows < NONE if first else best.gaps <= limit_for(jnp.ones((), heads.dtype))
        reach = jnp.minimum(limits, best.gaps)
        # The true gap of the pair with the highest bound cuts the reach, and so flags fewer pairs.
        if not (first or references.narrow):
            likeliest = tile.rows[peak_along(tile.values, axis=0)[0]]
            reach = jnp.minimum(reach, gaps(likeliest, jnp.arange(TILE)))
        least = jnp.where(settled | (limits < 0), jnp.inf, 1 - reach - references.rounding)
        return for_flagged_pairs(flag_pairs(tile, least), tile.rows, add_pairs, best)

    def measure(places: jax.Array) -> jax.Array:
        return references.heads[places] @ heads

    best = scan(measure, add_tile, no_match(TILE, limits.dtype), listed, (start, stop), CHUNK)
    return offsets, best._replace(
        rows=jnp.where(best.rows < NONE, references.rows[best.rows], NONE)
    )


def stretch_of_groups(
    wanted: jax.Array, groups: jax.Array, listed: jax.Array, count: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The start and stop in `listed[:count]` of the references that could share a query's group.

    `wanted` has the queries' groups, and `groups[listed]` rises, so two binary searches find the
    references whose groups lie between the least and the greatest wanted.
    """
    ends = jnp.stack([wanted.min() - 1, jnp.where(wanted < NONE, wanted, -1).max()])

    def halve(level: jax.Array, places: jax.Array) -> jax.Array:
        further = jnp.minimum(places + (1 << (depth - 1 - level)), count).astype(jnp.int32)
        return jnp.where(groups[listed[further - 1]] <= ends, further, places)

    depth = len(listed).bit_length()
    return tuple(jax.lax.fori_loop(0, depth, halve, jnp.zeros(2, jnp.int32)))


def flag_pairs(tile: Tile, least: jax.Array) -> jax.Array:
    """A bit for each pair whose value is at least `least`, which has an entry for each query.

    The result has shape (chunk / 16, queries), and bit b of word i is for reference 16 i + b. The
    16 bits are joined one by one, which XLA fuses into one pass. For a sum over them it would write
    a second array as large as the tile.
    """
    values = tile.values.reshape(-1, WORD, len(least))
    least = jnp.broadcast_to(least, (len(values), 1, len(least)))
    words = jnp.zeros(least.shape, jnp.int32)
    for column in reversed(jax.lax.split(values, [1] * WORD, axis=1)):
        flags = jax.lax.convert_element_type(jax.lax.ge(column, least), jnp.int32)
        words = jax.lax.add(jax.lax.add(words, words), flags)
    real = jnp.where(tile.real, 1 << tile.positions % WORD, 0).reshape(-1, WORD)
    return words[:, 0] & real.sum(axis=1, keepdims=True, dtype=jnp.int32)


def for_flagged_pairs(
    words: jax.Array, references: jax.Array, add: Callable[[T, jax.Array, jax.Array], T], state: T
) -> T:
    """Fold `add(state, references, queries)` over batches of the pairs that `flag_pairs` marked.

    The pairs are ranked by query and then by reference, and a batch holds `_PAIRS_AT_ONCE` ranks.
    Running counts of the set bits lead from a rank to its query, then its word, then its bit. `add`
    gets entries of `references`, and the queries' positions in the tile. In the unused end of the
    last batch that position is out of range, so that a write to it is dropped.
    """
    bits = jnp.arange(WORD, dtype=jnp.int32)
    counts = jax.lax.population_count(words).astype(jnp.float32)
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
        set_bits = words[places, queries][:, None] >> bits & 1
        within = locate(running(set_bits.astype(ranks.dtype)), ranks)[0]
        return add(state, references[WORD * places + within], queries)

    batches = jnp.ceil(totals[-1] / _PAIRS_AT_ONCE).astype(jnp.int32)
    return jax.lax.fori_loop(0, batches, add_batch, state)
