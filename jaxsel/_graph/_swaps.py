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


class Replacements(NamedTuple):
    """What each row would do in the place of the pick that is nearest to it."""

    cells: jax.Array  # that pick's slot, or a number past the slots if there is none
    changes: jax.Array  # what the objective would gain; −inf if the row may not take that place


class _Service(NamedTuple):
    """How some picks serve the clients. Labelled rows have the slot k, and other rows k + 1."""

    holders: jax.Array  # each candidate's slot
    owners: jax.Array  # the slot of each client's nearest pick
    first: jax.Array  # where that pick stands in the client's line, or the width
    second: jax.Array  # likewise for the next nearest
    now: jax.Array  # what the client gets from the first
    without: jax.Array  # and from the second
    losses: jax.Array  # for each slot, what its clients would lose with no pick in it


def swap(edges: Edges, pool: Pool, picks: jax.Array, rounds: int) -> jax.Array:
    """Picks that are worth no less, each in the slot of the one that it replaced.

    Line i belongs to candidate i, and lists the nearest first.
    """
    edges, start = _start(edges, picks, rounds)
    arguments = edges, pool.labeled, pool.candidates, pool.limits
    return repeat(_round, lambda state: state.rounds, start, *arguments, title="Swaps").best


@stage(work="light")
def _start(edges: Edges, picks: jax.Array, rounds: int) -> tuple[Edges, _Search]:
    start = _Search(picks, jnp.int32(0), picks, jnp.float32(_SHARE), jnp.int32(rounds))
    return _in_units(edges)[0], start


def _in_units(edges: Edges) -> tuple[Edges, jax.Array]:
    """Edges in whole units, and the unit. One worth less keeps one unit, since 0 is no edge."""
    values, unit = exact_units(edges.values, edges.values.max(axis=1).sum())
    return edges._replace(values=jnp.maximum(values, edges.values > 0)), unit


@stage()
def replacements(edges: Edges, pool: Pool, picks: jax.Array) -> Replacements:
    """The price of each swap within a cell, for edges as in `swap`."""
    (edges, unit), slots, size = _in_units(edges), len(picks), len(pool.valid)
    service = _service(edges, picks, pool.labeled)
    gains = edges.totals(_in_place(edges, service), size) - service.losses[service.owners]
    allowed = pool.candidates & (service.holders > slots) & (service.owners < slots)
    if pool.limits is not None:
        allowed &= pool.limits.may_replace(jnp.arange(size), picks[service.owners])
    return Replacements(service.owners, jnp.where(allowed, unit * gains, -jnp.inf))


def _service(edges: Edges, picks: jax.Array, labeled: jax.Array) -> _Service:
    slots, (size, width) = len(picks), edges.values.shape
    free, lines = slots + 1, jnp.arange(size, dtype=jnp.int32)
    holders = jnp.where(labeled, slots, free).astype(jnp.int32)
    holders = holders.at[picks].set(jnp.arange(slots, dtype=jnp.int32), mode="drop")
    held = jnp.where((edges.read(holders) < free) & (edges.values > 0), _columns(edges), width)
    first = held.min(axis=1)
    second = jnp.where(held > first[:, None], held, width).min(axis=1)
    places = jnp.stack([first, second], axis=1).astype(jnp.int32)
    now, without = jnp.where(places < width, edges.values[lines[:, None], places], 0).T
    owners = jnp.where(first < width, holders[edges.candidates[lines, places[:, 0]]], free)
    losses = jnp.zeros(slots, jnp.int32).at[owners].add(now - without, mode="drop")
    return _Service(holders, owners, first, second, now, without, losses)


def _columns(edges: Edges) -> jax.Array:
    """The places in a line, as floats, which a CPU reduces sooner than integers."""
    return jnp.arange(edges.values.shape[1], dtype=jnp.float32)


def _changes(edges: Edges, place: jax.Array, worth: jax.Array) -> jax.Array:
    """What each edge adds to its client, if that has a pick at this place and of this worth."""
    nearer = (_columns(edges) < place[:, None]) & (edges.values > 0)
    return jnp.where(nearer, edges.values - worth[:, None], 0)


def _in_place(edges: Edges, service: _Service) -> jax.Array:
    """`_changes`, where a candidate replaces the pick that serves it, and so meets the second."""
    owners = jnp.where(service.owners < len(service.losses), service.owners, -1)
    return jnp.where(
        edges.read(service.owners) == owners[:, None],
        _changes(edges, service.second, service.without),
        _changes(edges, service.first, service.now),
    )


@stage(work="heavy")
def _round(
    state: _Search, edges: Edges, labeled: jax.Array, available: jax.Array, limits: Any
) -> _Search:
    """Judge the trial, and make the next from it. Swaps are priced one by one, so some fail."""
    picks, slots, size = state.trial, len(state.trial), len(available)
    numbers, lines = jnp.arange(slots, dtype=jnp.int32), jnp.arange(size, dtype=jnp.int32)
    free, service = slots + 1, _service(edges, picks, labeled)
    owners, nearby = service.owners, state.rounds % _CYCLE != 0
    changes = jax.lax.cond(
        nearby,
        lambda: _in_place(edges, service),
        lambda: _changes(edges, service.first, service.now),
    )
    gains = edges.totals(changes, size)
    if limits is not None:
        available &= limits.may_replace(lines, picks[owners])
    gains = jnp.where(available & (service.holders == free), gains, -_NEVER)
    peaks = jnp.full(free + 1, -_NEVER, jnp.int32).at[owners].max(gains)
    leaders = jnp.full(free + 1, size, jnp.int32)
    leaders = leaders.at[owners].min(jnp.where(gains == peaks[owners], lines, size))

    # Across the pool, the best such candidates replace the picks that would be missed least.
    moving = uniforms_for(state.rounds.astype(jnp.uint32), numbers) < state.share
    losses = jnp.where(moving & (picks < size), service.losses, _NEVER)
    cheapest, best = (top_along_rows(x.astype(jnp.float32), slots)[1] for x in (-losses, peaks))
    offered = jnp.where(nearby, numbers, numbers.at[cheapest].set(best))
    if limits is not None:
        losses = jnp.where(limits.may_replace(leaders[offered], picks), losses, _NEVER)
    moved = jnp.where(peaks[offered] > losses, leaders[offered], picks)

    value = service.now.sum(dtype=jnp.int32)
    better = value >= state.value
    kept = jnp.where(better, picks, state.best)
    return _Search(
        kept,
        jnp.maximum(value, state.value),
        jnp.where(better, moved, kept),
        jnp.where(better, jnp.minimum(1.25 * state.share, _SHARE), state.share / 2),
        state.rounds - 1,
    )
