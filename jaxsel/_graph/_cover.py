"""Greedy facility location on a sparse graph, with many picks a round."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._constraints import Pass, constrained
from .._core.compilation import stage, top_along_rows
from .._core.inputs import Pool
from .._core.numerics import safe_divisor
from .._core.results import Picks
from .._neighbors import exact_units, repeat
from .._optim import GreedyInfo, check_gains
from ._candidates import random_priority
from ._edges import Edges

_ACCEPTED_ON_A_BUDGET = 0.2
_LAST_SHARE = 1 / 16  # of the picks, made at once, since halving them would double the rounds
_RESOLVED = 2**10  # a gain this many times below a round's best has too few digits, and waits


class Tolerance(NamedTuple):
    """How far a round may depart from choosing one pick at a time."""

    batch: float  # the candidates that it tries, for each pick still wanted
    accepted: float  # likewise
    loss: float  # the share of its gain that a pick may lose to better ones


# A candidate that shares no client with a better one has a gain that none of those can lower, and
# any other's gain only falls. So this gives the very picks of the sequential method.
SEQUENTIAL = Tolerance(1, 1, 0)
# This takes a few dozen rounds at any k, and loses little of the objective.
FINE = Tolerance(1, 0.5, 0.02)
# This takes about 15, and classifiers do as well on its picks.
ROUGH = Tolerance(3, 0.5, 0.2)


class _Cover(NamedTuple):
    """The state between rounds."""

    covered: jax.Array  # for each line, what its client has
    available: jax.Array
    picks: jax.Array  # the number of candidates in an unused slot
    gains: jax.Array
    wanted: jax.Array


def cover(
    edges: Edges, pool: Pool, priority: jax.Array, slots: int, tolerance: Tolerance
) -> jax.Array:
    """`pool.k` candidates by falling gain, in `slots` slots.

    Clients start with what labelled rows give them. Once nothing is left to gain, candidates follow
    by `priority`, which lies between 0 and 1. A tolerance that allows a loss needs it to be random.
    """
    start = _start(edges, pool, slots)
    if pool.limits is not None:
        return _by_gain(*_within_limits(start, edges, priority, pool, tolerance))
    step = partial(_round, tolerance=tolerance)
    end = repeat(step, lambda state: state.wanted, start, edges, priority, title="Picks")
    return _by_gain(end.picks, end.gains)


def cover_given(edges: Edges, pool: Pool, key: Any, slots: int, tolerance: Tolerance) -> Picks:
    """`cover` for edges that have no `Neighborhoods`. Sequentially, central rows come last."""
    priority = random_priority(pool, key) if tolerance.loss else _centrality(edges, pool)
    return with_gains(edges, pool, cover(edges, pool, priority, slots, tolerance))


@stage()
def _centrality(edges: Edges, pool: Pool) -> jax.Array:
    totals = edges.totals(exact_units(edges.values, edges.values.sum())[0], len(pool.valid))
    return (totals / safe_divisor(totals.max())).astype(edges.values.dtype)


@stage("slots", work="light")
def _start(edges: Edges, pool: Pool, slots: int) -> _Cover:
    blank = jnp.full(slots, len(pool.valid), jnp.int32), jnp.full(slots, -1, edges.values.dtype)
    wanted = jnp.minimum(pool.k, pool.candidates.sum()).astype(jnp.int32)
    return _Cover(edges.served_by(pool.labeled), pool.candidates, *blank, wanted)


@stage(work="light")
def _by_gain(picks: jax.Array, gains: jax.Array) -> jax.Array:
    return picks[jnp.argsort(-gains, stable=True)]


@stage("tolerance")
def _within_limits(
    start: _Cover, edges: Edges, priority: jax.Array, pool: Pool, tolerance: Tolerance
) -> tuple[jax.Array, jax.Array]:
    if pool.limits.budgets:  # which may run out at a fraction of k
        tolerance = tolerance._replace(accepted=min(tolerance.accepted, _ACCEPTED_ON_A_BUDGET))

    def search(pool: Pool, divisor: jax.Array, barred: jax.Array) -> Pass:
        def step(state: _Cover) -> _Cover:
            return _round(state, edges, priority, tolerance, pool, divisor)

        first = start._replace(available=pool.candidates)
        end = jax.lax.while_loop(lambda state: state.wanted > 0, step, first)
        return Pass(end.picks, jnp.maximum(end.gains, 0), jnp.bool_(True))

    found = constrained(search, pool, additive=True, restarts=False)
    return found.indices, jnp.where(found.indices < len(pool.valid), found.gains, -1)


@stage("tolerance", work="heavy")
def _round(
    state: _Cover,
    edges: Edges,
    priority: jax.Array,
    tolerance: Tolerance,
    pool: Any = None,
    divisor: Any = 1,
) -> _Cover:
    """With a `pool`, the picks keep to its limits, and are ranked by their gains over `divisor`."""
    size, slots, allowed = len(state.available), len(state.picks), state.available
    if pool is not None:
        so_far = pool.candidates & ~state.available, state.available, pool.k
        allowed = pool.limits.allowed(*so_far)
    uncovered = jnp.maximum(edges.values.max(axis=1) - state.covered, 0).sum()
    offers, unit = exact_units(jnp.maximum(edges.values - state.covered[:, None], 0), uncovered)
    gains = edges.totals(offers, size)
    # Along a line of equal gains, each candidate would otherwise wait for the one before it.
    shuffled = gains * (1 + tolerance.loss * priority) / divisor
    scores = jnp.where(allowed, jnp.where(gains > 0, shuffled, priority - 2), -jnp.inf)
    room = min(math.ceil(tolerance.batch * slots), size)
    scores, batch = top_along_rows(scores, room)
    tried = (jnp.arange(room) < tolerance.batch * state.wanted) & (scores > -jnp.inf)

    # Each client goes to the best of the batch that has anything to offer it.
    ranks = jnp.full(size, room, priority.dtype)
    ranks = ranks.at[batch].set(jnp.where(tried, jnp.arange(room), room).astype(ranks.dtype))
    rivals = jnp.where(offers > 0, edges.read(ranks, offers > 0), room)
    taken = -edges.best(-rivals)
    support = jnp.where(rivals == taken[:, None], edges.values, 0).max(axis=1) - state.covered
    support = exact_units(support.clip(0), uncovered)[0]
    kept = jnp.zeros(room, jnp.int32).at[taken.astype(jnp.int32)].add(support, mode="drop")

    accepted = tried & _keep_their_gain(gains[batch], kept, tolerance)
    # Candidates that gain nothing wait until all do, and then fill the slots at once.
    wanted, made = state.wanted, jnp.sum(state.picks < size)
    at_once = (gains[batch[0]] == 0) | (wanted <= _LAST_SHARE * (wanted + made))
    most = jnp.where(at_once, wanted, jnp.ceil(tolerance.accepted * wanted))
    accepted &= jnp.cumsum(accepted) <= most
    if pool is not None:
        accepted = pool.limits.accepts(*so_far, batch, accepted)
        wanted *= allowed.any()
    places = jnp.where(accepted, made + jnp.cumsum(accepted) - 1, slots)
    chosen = jnp.zeros(size, bool).at[batch].set(accepted)
    return _Cover(
        jnp.maximum(state.covered, edges.served_by(chosen, edges.values > state.covered[:, None])),
        state.available & ~chosen,
        state.picks.at[places].set(batch, mode="drop"),
        state.gains.at[places].set(unit * gains[batch], mode="drop"),
        wanted - accepted.sum(dtype=jnp.int32),
    )


def _keep_their_gain(gains: jax.Array, kept: jax.Array, tolerance: Tolerance) -> jax.Array:
    """Which of a round's batch, best first, may become picks. The first always may.

    `kept` is the part of a gain that comes from clients with no better one in the batch.
    """
    enough = (gains - kept <= tolerance.loss * gains) & (gains > gains[0] // _RESOLVED)
    return enough | (gains[0] == 0) | (jnp.arange(len(gains)) == 0)


@stage()
def with_gains(edges: Edges, pool: Pool, picks: jax.Array, on_merit: Any = False) -> Picks:
    """A selector's result, with what each pick adds to the labelled rows and the picks before it.

    A pick is informative if it adds something, or if its row is `on_merit`.
    """
    slots, size = len(picks), len(pool.valid)
    turns = jnp.where(pool.labeled, -1, jnp.full(size, slots, edges.values.dtype))
    turns = edges.read(turns.at[picks].set(jnp.arange(slots, dtype=turns.dtype), mode="drop"))
    State = tuple[jax.Array, jax.Array, jax.Array]

    def improve(state: State) -> State:
        """Each client moves on to the first pick that betters what it has."""
        covered, gains, _ = state
        turn = -edges.best(-jnp.where(edges.values > covered[:, None], turns, slots))
        offers = jnp.where((turns == turn[:, None]) & (turns < slots), edges.values, 0).max(axis=1)
        places = jnp.where(turn < 0, slots, turn).astype(jnp.int32)
        gains = gains.at[places].add(jnp.maximum(offers - covered, 0), mode="drop")
        return jnp.maximum(covered, edges.best(offers[:, None])), gains, jnp.any(turn < slots)

    start = jnp.zeros_like(edges.values[:, 0]), jnp.zeros(slots, turns.dtype), jnp.bool_(True)
    gains = jax.lax.while_loop(lambda state: state[2], improve, start)[1]
    informative = (gains > 0) | jnp.broadcast_to(on_merit, size)[picks]
    return Picks(picks, GreedyInfo(gains), check_gains(gains), informative=informative)
