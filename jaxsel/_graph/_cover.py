"""The *cover*: greedy facility location on a sparse graph, with many picks a round.

Each of n rows is a *client* i, with edges to a few *candidates* j, each with a worth w_ij ≥ 0. The
aim is the set S of k candidates that maximises Σ_i max_{j ∈ S} w_ij, where labelled rows count as
in S already. With c_i the most that client i gets so far, candidate j's *gain* is
g_j = Σ_i max(w_ij − c_i, 0). `edges.values` holds w in *lines* of one width. A client with many
edges has several lines, over all of which `edges.best` takes a maximum.

The greedy method (Nemhauser et al. 1978; https://doi.org/10.1007/BF01588971) takes the highest gain
k times, which would be k passes over the edges. We depart from it by taking, in one pass, many
candidates that hardly compete for clients. With m picks still wanted, a round is:

1. Compute every gain, and rank the candidates by g_j (1 + `loss` × their `priority`, a number
   between 0 and 1). The *batch* is the first `batch` × m of them.
2. Give each client to the first candidate of the batch that would raise its c_i. A candidate's
   *kept* gain is the part of g_j that comes from the clients given to it. It gains at least that
   much, whichever of those ranked above it are picked.
3. Accept, in rank order, up to `accepted` × m candidates whose kept gain is at least (1 − `loss`)
   g_j, and whose g_j is over 1 / 1024 of the first's. The first always qualifies, so every round
   makes progress. For the last sixteenth of the picks, up to m are accepted.
4. Raise each c_i to what the new picks give.

`batch`, `accepted` and `loss` make up a `Tolerance`. With `loss` = 0 and `batch` = 1 the picks are
those of the greedy method. In the end they are sorted by their gains at the start of the round
that picked them. `with_gains` finds what each adds to those before it, which need not fall in
order.

Gains are summed as integers, so that the order of the additions cannot change a pick. Once every
gain is 0, the remaining picks are made by `priority`. With quotas or budgets, each round picks only
rows that they allow, and with a budget, passes that rank by gain per cost are tried too.
"""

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

_ACCEPTED_ON_A_BUDGET = 0.2  # the most that `Tolerance.accepted` may be, under a budget
# `accepted` does not limit this last share of the picks, or the rounds would be twice as many.
_LAST_SHARE = 1 / 16
# A gain this many times below a round's best has too few digits as an integer, and waits.
_RESOLVED = 2**10


class Tolerance(NamedTuple):
    """How far a round may depart from choosing one pick at a time."""

    batch: float  # how many candidates it tries, for each pick still wanted
    accepted: float  # the most that it accepts, for each pick still wanted
    loss: float  # the share of its gain that a pick may lose to those ranked above it


# A candidate that shares no client with a better one has a gain that none of those can lower, and
# any other's gain only falls. So this gives the very picks of the sequential method.
SEQUENTIAL = Tolerance(1, 1, 0)
# This takes a few dozen rounds at any k, and loses little of the objective.
FINE = Tolerance(1, 0.5, 0.02)
# This takes about 15, and classifiers do as well on its picks.
ROUGH = Tolerance(3, 0.5, 0.2)


class _Cover(NamedTuple):
    """The state between rounds."""

    covered: jax.Array  # c: for each line of the edges, the most that its client gets
    available: jax.Array  # a mask of the candidates not yet picked
    picks: jax.Array  # shape (slots,), in the order of picking, with n in an unused slot
    gains: jax.Array  # of those picks when they were made, with −1 in an unused slot
    wanted: jax.Array  # m: how many picks are still to be made


def cover(
    edges: Edges, pool: Pool, priority: jax.Array, slots: int, tolerance: Tolerance
) -> jax.Array:
    """`pool.k` picks by falling gain, in an array of length `slots` whose unused entries hold n.

    `priority` has a number between 0 and 1 for each row. Once nothing is left to gain, the
    candidates with the highest follow. If the tolerance allows a loss, it also breaks near-ties
    between gains, and must then be random.
    """
    start = _start(edges, pool, slots)
    if pool.limits is not None:
        return _by_gain(*_within_limits(start, edges, priority, pool, tolerance))
    step = partial(_round, tolerance=tolerance)
    end = repeat(step, lambda state: state.wanted, start, edges, priority, title="Picks")
    return _by_gain(end.picks, end.gains)


def cover_given(edges: Edges, pool: Pool, key: Any, slots: int, tolerance: Tolerance) -> Picks:
    """`cover` as a selector's result, for edges that come with no priority, such as a `Graph`'s.

    The priority is random if the tolerance allows a loss, and otherwise is each row's centrality.
    """
    priority = random_priority(pool, key) if tolerance.loss else _centrality(edges, pool)
    return with_gains(edges, pool, cover(edges, pool, priority, slots, tolerance))


@stage()
def _centrality(edges: Edges, pool: Pool) -> jax.Array:
    """Each candidate's total worth to all clients, Σ_i w_ij, as a share of the largest."""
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
    """The picks and gains of the best run of rounds that meets `pool.limits`."""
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


@stage("tolerance", work="heavy", brief=True)
def _round(
    state: _Cover,
    edges: Edges,
    priority: jax.Array,
    tolerance: Tolerance,
    pool: Any = None,
    divisor: Any = 1,
) -> _Cover:
    """Steps 1 to 4. With a `pool`, picks keep to its limits, and rank by gain / `divisor`."""
    size, slots, allowed = len(state.available), len(state.picks), state.available
    if pool is not None:
        so_far = pool.candidates & ~state.available, state.available, pool.k
        allowed = pool.limits.allowed(*so_far)
    uncovered = jnp.maximum(edges.values.max(axis=1) - state.covered, 0).sum()
    offers, unit = exact_units(jnp.maximum(edges.values - state.covered[:, None], 0), uncovered)
    gains = edges.totals(offers, size)
    # A random factor breaks ties. In a chain of overlapping candidates with equal gains, each would
    # otherwise wait a round for the one before it.
    shuffled = gains * (1 + tolerance.loss * priority) / divisor
    # `priority` − 2 is negative, so a candidate that gains nothing ranks below all others.
    scores = jnp.where(allowed, jnp.where(gains > 0, shuffled, priority - 2), -jnp.inf)
    room = min(math.ceil(tolerance.batch * slots), size)
    scores, batch = top_along_rows(scores, room)
    tried = (jnp.arange(room) < tolerance.batch * state.wanted) & (scores > -jnp.inf)

    # Step 2. A client's owner is the first in the batch that has anything to offer it. The rank
    # `room` stands for none.
    ranks = jnp.full(size, room, priority.dtype)
    ranks = ranks.at[batch].set(jnp.where(tried, jnp.arange(room), room).astype(ranks.dtype))
    edge_ranks = jnp.where(offers > 0, edges.read(ranks, offers > 0), room)
    owner_ranks = -edges.best(-edge_ranks)
    owner_gains = (
        jnp.where(edge_ranks == owner_ranks[:, None], edges.values, 0).max(axis=1) - state.covered
    )
    owner_gains = exact_units(owner_gains.clip(0), uncovered)[0]
    kept = (
        jnp.zeros(room, jnp.int32).at[owner_ranks.astype(jnp.int32)].add(owner_gains, mode="drop")
    )

    accepted = tried & _keep_their_gain(gains[batch], kept, tolerance)
    # Candidates that gain nothing wait until none gains anything, and then fill the slots at once.
    wanted, made = state.wanted, jnp.sum(state.picks < size)
    at_once = (gains[batch[0]] == 0) | (wanted <= _LAST_SHARE * (wanted + made))
    most = jnp.where(at_once, wanted, jnp.ceil(tolerance.accepted * wanted))
    accepted &= jnp.cumsum(accepted) <= most
    if pool is not None:
        accepted = pool.limits.accepts(*so_far, batch, accepted)
        wanted *= allowed.any()  # if the limits allow no row, the cover ends short of k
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
    """Step 3's test: a mask of the batch, best first, that may become picks. The first may.

    `kept` is the part of each gain that comes from clients that no better candidate of the batch
    would serve. If even the best gain is 0, all pass.
    """
    enough = (gains - kept <= tolerance.loss * gains) & (gains > gains[0] // _RESOLVED)
    return enough | (gains[0] == 0) | (jnp.arange(len(gains)) == 0)


class _Credit(NamedTuple):
    """The state of `with_gains`, which credits each rise in a client's c to the pick behind it."""

    covered: jax.Array  # c
    gains: jax.Array  # each pick's credit so far
    moved: jax.Array  # whether any client's c rose in the last step


@stage(brief=True)
def with_gains(edges: Edges, pool: Pool, picks: jax.Array, on_merit: Any = False) -> Picks:
    """The `picks` as a selector's result, with each one's gain over labelled and earlier rows.

    A pick counts as informative, rather than made by a tie rule, if its gain is positive or its row
    is in the mask `on_merit`.
    """
    slots, size = len(picks), len(pool.valid)
    turns = jnp.where(pool.labeled, -1, jnp.full(size, slots, edges.values.dtype))
    turns = edges.read(turns.at[picks].set(jnp.arange(slots, dtype=turns.dtype), mode="drop"))

    def improve(state: _Credit) -> _Credit:
        """Each client moves on to the first pick that betters what it has."""
        covered, gains, _ = state
        turn = -edges.best(-jnp.where(edges.values > covered[:, None], turns, slots))
        worths = jnp.where((turns == turn[:, None]) & (turns < slots), edges.values, 0).max(axis=1)
        places = jnp.where(turn < 0, slots, turn).astype(jnp.int32)
        gains = gains.at[places].add(jnp.maximum(worths - covered, 0), mode="drop")
        covered = jnp.maximum(covered, edges.best(worths[:, None]))
        return _Credit(covered, gains, jnp.any(turn < slots))

    none = jnp.zeros_like(edges.values[:, 0]), jnp.zeros(slots, turns.dtype)
    gains = jax.lax.while_loop(lambda x: x.moved, improve, _Credit(*none, jnp.bool_(True))).gains
    informative = (gains > 0) | jnp.broadcast_to(on_merit, size)[picks]
    return Picks(picks, GreedyInfo(gains), check_gains(gains), informative=informative)
