"""The *swaps*: improving k picks on a sparse graph by local search, with many swaps a round.

Each row i is a *client*, with a *line*: a list of candidates j, nearest first, each with a worth
w_ij > 0. (A worth of 0 marks an unused place.) A client is served by the first pick or labelled row
on its line, and gets 0 if there is none. The objective is the sum of what the clients get. Worths
need not fall along a line, and unlike in facility location, a client cannot turn to the pick that
it values most. So a pick near the border between clusters does harm, as it would to a classifier.

A *slot* is a position among the picks, and a pick's *cell* is the rows that it serves. The rows
that labelled rows serve form one more cell, and the unserved rows another.

As in FasterPAM (Schubert and Rousseeuw 2021; https://arxiv.org/abs/2008.05171), swaps are priced
from each client's nearest and second-nearest pick. We depart from it by making many at once. Two
rounds in three are *nearby* ones, and the third moves picks *across the pool*. A round is:

1. Find each client's two nearest picks. A slot's *loss* is what its clients would lose by falling
   back on their second.
2. Find every candidate's *gain*: the change for the clients that would turn to it, being nearer to
   it than to their pick. In a nearby round, the pick of the candidate's own cell is first removed.
   The candidate of a cell with the highest gain is its *leader*.
3. Draw a random `share` of the slots, which may move. Give each a leader, and swap if the leader's
   gain exceeds the slot's loss.
   - Nearby, a slot gets its own cell's leader. Gain − loss is then the exact change from that swap.
   - Across the pool, the leaders with the highest gains go to the slots with the least losses.
4. Swaps that were priced one by one may do harm together, so the result is only a *trial*, which
   the next round evaluates. If the objective fell, the search returns to the best picks so far and
   halves `share`. Otherwise it keeps the trial, and raises `share` by a quarter, up to 0.6. A
   failure costs a round, since the next one evaluates the best picks again before it makes a new
   trial.

After a fixed number of rounds, the best picks that were evaluated are returned. The worths are made
integers first, so that the order of the additions cannot change a swap. Under quotas or budgets,
the `limits`, a row may replace only a pick of its own groups that costs no less, so that any set of
swaps is safe. To lead a cell, it must be allowed to replace that cell's pick.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import stage, top_along_rows
from .._core.inputs import Pool
from .._neighbors import exact_units, repeat, uniforms_for
from ._edges import Edges

_CYCLE = 3  # one round in so many moves picks across the pool, and the others nearby
_SHARE = 0.6  # the largest share of the picks that may move in one round
_NEVER = 2**30  # a loss that no gain makes up for


class _Search(NamedTuple):
    """The state between rounds."""

    best: jax.Array  # the best picks so far, with n in an empty slot
    value: jax.Array  # their objective, in integer units
    trial: jax.Array  # the picks that the next round evaluates
    share: jax.Array  # the chance that a slot may move
    rounds: jax.Array  # how many are left


class Replacements(NamedTuple):
    """For each row, the effect of swapping it for the pick that serves it. Both have shape (n,)."""

    cells: jax.Array  # that pick's slot, or a number past the slots if there is none
    changes: jax.Array  # what the objective would gain; −inf if the row may not take that place


class _Service(NamedTuple):
    """How k picks serve the clients. A labelled row counts as in slot k, any other as in k + 1."""

    holders: jax.Array  # the slot that each row holds
    owners: jax.Array  # the slot of each client's nearest pick
    first: jax.Array  # that pick's position on the client's line, or the line's length if none
    second: jax.Array  # the position of the second-nearest pick, in the same way
    now: jax.Array  # what the client gets from the first
    without: jax.Array  # what it would get from the second
    losses: jax.Array  # for each slot, what its clients would lose with no pick in it


def swap(edges: Edges, pool: Pool, picks: jax.Array, rounds: int) -> jax.Array:
    """The picks after so many `rounds` of swaps. Their objective is no lower than before.

    Each new pick takes the slot of the one that it replaced. Line i of the `edges` must be that of
    row i, and list its nearest candidates first.
    """
    edges, start = _start(edges, picks, rounds)
    arguments = edges, pool.labeled, pool.candidates, pool.limits
    return repeat(_round, lambda state: state.rounds, start, *arguments, title="Swaps").best


@stage(work="light")
def _start(edges: Edges, picks: jax.Array, rounds: int) -> tuple[Edges, _Search]:
    start = _Search(picks, jnp.int32(0), picks, jnp.float32(_SHARE), jnp.int32(rounds))
    return _in_units(edges)[0], start


def _in_units(edges: Edges) -> tuple[Edges, jax.Array]:
    """The edges with integer worths, and their unit. No edge rounds to 0, which means none."""
    values, unit = exact_units(edges.values, edges.values.max(axis=1).sum())
    return edges._replace(values=jnp.maximum(values, edges.values > 0)), unit


@stage(brief=True)
def replacements(edges: Edges, pool: Pool, picks: jax.Array) -> Replacements:
    """The change in the objective if a row replaced the pick that serves it, for every row.

    The `edges` are as for `swap`.
    """
    (edges, unit), slots, size = _in_units(edges), len(picks), len(pool.valid)
    service = _service(edges, picks, pool.labeled)
    gains = edges.totals(_in_place(edges, service), size) - service.losses[service.owners]
    allowed = pool.candidates & (service.holders > slots) & (service.owners < slots)
    if pool.limits is not None:
        allowed &= pool.limits.may_replace(jnp.arange(size), picks[service.owners])
    return Replacements(service.owners, jnp.where(allowed, unit * gains, -jnp.inf))


def _service(edges: Edges, picks: jax.Array, labeled: jax.Array) -> _Service:
    """Step 1: each client's two nearest picks or labelled rows, and each slot's loss."""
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
    """The positions 0, 1, ... on a line, as floats, which a CPU reduces faster than integers."""
    return jnp.arange(edges.values.shape[1], dtype=jnp.float32)


def _changes(edges: Edges, place: jax.Array, worth: jax.Array) -> jax.Array:
    """For each edge, what its client would gain if its candidate were picked. It may be negative.

    The client now gets `worth` from the pick at position `place` on its line. Only a nearer
    candidate changes that.
    """
    nearer = (_columns(edges) < place[:, None]) & (edges.values > 0)
    return jnp.where(nearer, edges.values - worth[:, None], 0)


def _in_place(edges: Edges, service: _Service) -> jax.Array:
    """`_changes`, with the pick that serves each candidate removed.

    The clients of that pick then compare the candidate with their second-nearest.
    """
    owners = jnp.where(service.owners < len(service.losses), service.owners, -1)
    return jnp.where(
        edges.read(service.owners) == owners[:, None],
        _changes(edges, service.second, service.without),
        _changes(edges, service.first, service.now),
    )


@stage(work="heavy", brief=True)
def _round(
    state: _Search, edges: Edges, labeled: jax.Array, available: jax.Array, limits: Any
) -> _Search:
    """Evaluate the trial as in step 4, and if it is kept, make the next from it by steps 1 to 3."""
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
    # Step 2: each cell's best gain, and the first row that has it.
    peaks = jnp.full(free + 1, -_NEVER, jnp.int32).at[owners].max(gains)
    leaders = jnp.full(free + 1, size, jnp.int32)
    leaders = leaders.at[owners].min(jnp.where(gains == peaks[owners], lines, size))

    # Step 3. An empty slot stays empty.
    moving = uniforms_for(state.rounds.astype(jnp.uint32), numbers) < state.share
    losses = jnp.where(moving & (picks < size), service.losses, _NEVER)
    # Across the pool, the leaders of the richest cells replace the picks that are missed least.
    cheapest, richest = (top_along_rows(x.astype(jnp.float32), slots)[1] for x in (-losses, peaks))
    offered = jnp.where(nearby, numbers, numbers.at[cheapest].set(richest))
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
