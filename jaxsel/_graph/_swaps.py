"""Raising what clients get from their nearest pick, by many swaps a round.

Unlike in facility location, a client cannot turn to the pick that it values most. A pick near the
border between clusters therefore does harm, as it would to a classifier.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import stage, top_along_rows
from .._core.inputs import Pool
from .._neighbors import exact_units, repeat, uniforms_for
from ._edges import Edges

_CYCLE = 3  # one round in so many moves picks across the pool, and the others nearby
_SHARE = 0.6  # of the picks, that may move in one round
_NEVER = 2**30  # a loss that no gain makes up for


class _Search(NamedTuple):
    best: jax.Array
    value: jax.Array  # of `best`
    trial: jax.Array
    share: jax.Array
    rounds: jax.Array


def swap(edges: Edges, pool: Pool, picks: jax.Array, rounds: int) -> jax.Array:
    """Picks that are worth no less, each in the slot of the one that it replaced.

    Line i belongs to candidate i, and lists the nearest first.
    """
    edges, start = _start(edges, picks, rounds)
    arguments = edges, pool.labeled, pool.candidates, pool.limits
    return repeat(_round, lambda state: state.rounds, start, *arguments, title="Swaps").best


@stage(work="light")
def _start(edges: Edges, picks: jax.Array, rounds: int) -> tuple[Edges, _Search]:
    """In whole units. An edge that is worth less than one keeps one, since 0 is no edge."""
    values = exact_units(edges.values, edges.values.max(axis=1).sum())[0]
    edges = edges._replace(values=jnp.maximum(values, edges.values > 0))
    return edges, _Search(picks, jnp.int32(0), picks, jnp.float32(_SHARE), jnp.int32(rounds))


@stage(work="heavy")
def _round(
    state: _Search, edges: Edges, labeled: jax.Array, available: jax.Array, limits: Any
) -> _Search:
    """Judge the trial, and make the next from it. Swaps are priced one by one, so some fail."""
    picks, slots, size = state.trial, len(state.trial), len(available)
    free, width = slots + 1, edges.values.shape[1]
    numbers, lines = jnp.arange(slots, dtype=jnp.int32), jnp.arange(size, dtype=jnp.int32)
    holders = jnp.where(labeled, slots, free).astype(jnp.int32).at[picks].set(numbers, mode="drop")
    columns = jnp.arange(width, dtype=jnp.float32)  # which a CPU reduces sooner than integers
    held = jnp.where((edges.read(holders) < free) & (edges.values > 0), columns, width)
    first = held.min(axis=1)
    second = jnp.where(held > first[:, None], held, width).min(axis=1)
    places = jnp.stack([first, second], axis=1).astype(jnp.int32)
    now, without = jnp.where(places < width, edges.values[lines[:, None], places], 0).T
    owners = jnp.where(first < width, holders[edges.candidates[lines, places[:, 0]]], free)
    losses = jnp.zeros(slots, jnp.int32).at[owners].add(now - without, mode="drop")

    def changes(rank: jax.Array, worth: jax.Array) -> jax.Array:
        """What each edge adds to its client, if that has a pick of this rank and worth."""
        return jnp.where(
            (columns < rank[:, None]) & (edges.values > 0), edges.values - worth[:, None], 0
        )

    def in_place() -> jax.Array:
        """Nearby, a candidate replaces the pick that serves it, and competes with the second."""
        replaces = edges.read(owners) == jnp.where(owners < slots, owners, -1)[:, None]
        return jnp.where(replaces, changes(second, without), changes(first, now))

    nearby = state.rounds % _CYCLE != 0
    gains = edges.totals(jax.lax.cond(nearby, in_place, lambda: changes(first, now)), size)
    if limits is not None:
        available &= limits.may_replace(lines, picks[owners])
    gains = jnp.where(available & (holders == free), gains, -_NEVER)
    peaks = jnp.full(free + 1, -_NEVER, jnp.int32).at[owners].max(gains)
    leaders = jnp.full(free + 1, size, jnp.int32)
    leaders = leaders.at[owners].min(jnp.where(gains == peaks[owners], lines, size))

    # Across the pool, the best such candidates replace the picks that would be missed least.
    moving = uniforms_for(state.rounds.astype(jnp.uint32), numbers) < state.share
    losses = jnp.where(moving & (picks < size), losses, _NEVER)
    cheapest, best = (top_along_rows(x.astype(jnp.float32), slots)[1] for x in (-losses, peaks))
    offered = jnp.where(nearby, numbers, numbers.at[cheapest].set(best))
    if limits is not None:
        losses = jnp.where(limits.may_replace(leaders[offered], picks), losses, _NEVER)
    moved = jnp.where(peaks[offered] > losses, leaders[offered], picks)

    value = now.sum(dtype=jnp.int32)
    better = value >= state.value
    kept = jnp.where(better, picks, state.best)
    return _Search(
        kept,
        jnp.maximum(value, state.value),
        jnp.where(better, moved, kept),
        jnp.where(better, jnp.minimum(1.25 * state.share, _SHARE), state.share / 2),
        state.rounds - 1,
    )
