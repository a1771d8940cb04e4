"""Exact de-duplication by cosine: drop, in order, each row that matches an earlier kept row.

A pair matches if its gap, 1 − cosine, is at most `limit`. Rows are loaded in parts, and each part
is settled `BATCH` rows at a time:

1. Match the whole part against the rows kept from earlier parts.
2. Match the next batch against the rows kept from this part's earlier batches.
3. Find the matching pairs within the batch. Go through the rows that have one, in order, and drop
   each that matches a row still kept.

The result is that of taking the rows one by one. Dropped rows take no further part, so a crowd of
copies costs later batches no more than one row. Every comparison first screens the pairs by the
products of their heads, which bound the cosines from above (see `_rows.py`).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import stage
from .._neighbors import Tile, compiles_ahead, known, members_of, repeat
from ._match import (
    NONE,
    TILE,
    WORD,
    Listing,
    Match,
    flag_pairs,
    for_flagged_pairs,
    match,
    match_listing,
    no_match,
    parts_of,
)
from ._rows import BATCH, Part, UnitRows


class _Progress(NamedTuple):
    """The state of the sweep within one part. A place is a position in that part."""

    found: Match  # for each place, the kept row that it copies; NONE if there is none so far
    kept: jax.Array  # the places of those kept so far
    length: jax.Array  # how many those are
    done: jax.Array  # how many places are settled
    left: jax.Array  # how many listed rows are not


def sweep(rows: UnitRows, listing: Listing, fixed: jax.Array, limit: jax.Array) -> Match:
    """For each of the n rows, the first kept row of the listing that it is a copy of.

    That is `NONE` for a row that is kept, or not listed. Rows of the mask `fixed` are always kept.
    """
    found, kept = no_match(len(fixed), limit.dtype), listing._replace(length=np.int32(0))
    for part, start in parts_of(rows, listing):
        limits, state, skip = _start(part, fixed, limit, kept, listing.length, start)
        if start:
            earlier = match_listing(part, limits, rows, kept, True, known(skip, 0))
            state, limits = state._replace(found=earlier), _waiting(earlier, limits)
        found, kept = _record(found, kept, _settle_part(state, part, limits), part.rows)
    return found


@compiles_ahead
def _settle_part(state: _Progress, part: Part, limits: jax.Array) -> _Progress:
    """Steps 2 and 3, for each batch of a part."""

    def step(state: _Progress, part: Part, limits: jax.Array) -> _Progress:
        kept = state.kept, state.length
        earlier = match(part, limits, part, kept, state.done, BATCH // TILE, True)
        return _settle(state, part, limits, earlier)

    return repeat(step, lambda x: x.left, state, part, limits, title="Rows settled")


@stage(work="light")
def _start(
    part: Part, fixed: jax.Array, limit: jax.Array, kept: Listing, total: Any, start: int
) -> Any:
    """What the sweep starts from, for the part at position `start` of the `total` listed rows.

    Returns each place's limit, which is −1 for a fixed row so that it matches nothing; the empty
    state; and how many of the rows `kept` so far are in earlier groups, and so can be skipped.
    """
    size, skip = len(part.rows), jnp.int32(0)
    if part.groups is not None and kept.groups is not None:
        listed = jnp.arange(len(kept.rows)) < kept.length
        skip = jnp.sum(listed & (kept.groups[kept.rows] < part.groups[0]))
    found, places = no_match(size, limit.dtype), jnp.zeros(size, jnp.int32)
    zero, left = jnp.int32(0), jnp.minimum(total - start, size).astype(jnp.int32)
    state = _Progress(found, places, zero, zero, left)
    return jnp.where(fixed[part.rows], -1, limit), state, skip


@stage(work="light")
def _waiting(found: Match, limits: jax.Array) -> jax.Array:
    """The limits, with −1 for the rows that have a match already and need no further search."""
    return jnp.where(found.rows < NONE, -1, limits)


@stage()
def _settle(state: _Progress, part: Part, limits: jax.Array, earlier: Match) -> _Progress:
    """Step 3 for the next batch, given its matches among the rows kept `earlier` in the part."""
    turns = jnp.arange(BATCH, dtype=jnp.int32)
    places = state.done + turns
    found = jax.tree.map(lambda old, new: jnp.minimum(old[places], new), state.found, earlier)
    heads, limits = part.heads[places], limits[places]
    alive = (found.rows == NONE) & heads.any(axis=1)
    least = jnp.where(alive & (limits >= 0), 1 - limits - part.rounding, jnp.inf)
    flags = flag_pairs(Tile(heads @ heads.T, turns, turns, alive), least) & _flags_below(turns)
    if part.groups is not None:  # which rise, so a row's group starts after all the lower ones
        flags &= ~_flags_below(jnp.searchsorted(part.groups[places], part.groups[places]))

    def add(gaps: jax.Array, theirs: jax.Array, mine: jax.Array) -> jax.Array:
        found = part.gaps(places[mine], part, places[theirs])
        return gaps.at[mine, theirs].set(
            jnp.where(found <= limits[mine], found, jnp.inf), mode="drop"
        )

    # gaps[i, j] is finite if row i of the batch matches an earlier row j that is not yet dropped.
    gaps = for_flagged_pairs(flags, turns, add, jnp.full((BATCH, BATCH), jnp.inf, limits.dtype))
    contested = gaps.min(axis=1) < jnp.inf
    waiting = members_of(contested)

    def decide(number: jax.Array, firsts: jax.Array) -> jax.Array:
        """Set `firsts` for one row: the first kept row that it matches, or BATCH to keep it."""
        turn = waiting[number]
        return firsts.at[turn].set(
            jnp.where((gaps[turn] < jnp.inf) & (firsts == BATCH), turns, BATCH).min()
        )

    firsts = jax.lax.fori_loop(0, contested.sum(), decide, jnp.full(BATCH, BATCH, jnp.int32))
    dropped = firsts < BATCH
    within = Match(part.rows[places[firsts]], gaps[turns, firsts])
    found = jax.tree.map(lambda new, old: jnp.where(dropped, new, old), within, found)
    stays = alive & ~dropped
    return _Progress(
        jax.tree.map(lambda x, new: x.at[places].set(new), state.found, found),
        state.kept.at[state.length + turns].set(places[members_of(stays)], mode="drop"),
        state.length + stays.sum(dtype=jnp.int32),
        state.done + BATCH,
        state.left - BATCH,
    )


def _flags_below(stops: jax.Array) -> jax.Array:
    """Words like those of `flag_pairs`, which flag for query j the references below `stops[j]`."""
    counts = stops.astype(jnp.int32) - jnp.arange(0, BATCH, WORD, dtype=jnp.int32)[:, None]
    return (1 << counts.clip(0, WORD)) - 1


@stage(work="light")
def _record(found: Match, kept: Listing, state: _Progress, rows: jax.Array) -> Any:
    """Write a settled part's matches into `found`, and append its kept rows to `kept`."""
    found = jax.tree.map(lambda x, new: x.at[rows].set(new, mode="drop"), found, state.found)
    listed = kept.rows.at[kept.length + jnp.arange(len(rows))].set(rows[state.kept], mode="drop")
    return found, kept._replace(rows=listed, length=kept.length + state.length)
