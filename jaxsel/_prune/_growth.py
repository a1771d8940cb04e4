"""Growing the picks in rounds, by what three models that are fitted to them have yet to learn."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._constraints import as_mask, first_allowed
from .._core.compilation import compiled, stage
from .._core.numerics import safe_divisor, uniforms_at
from .._neighbors import nearest, repeat
from ..extend import Pool
from . import _logistic
from ._audit import Audit
from ._blocks import RowList
from ._examples import SAMPLE, Examples
from ._ridge import Moments, moments_of, own_and_rival, weights_of
from ._votes import NEIGHBORS, Voting

_ROUNDS = 8, 32  # the fewest and the most
_ROW_ROUNDS = 2**21  # rows times rounds, between those bounds
_WARM_UP = 0.18  # the share of the picks that the votes choose alone
_LANDMARKS = 512  # of the kernel model
_WANTED_GAPS = 0.2, 0.6  # the least and the most that the kernel model is asked to reach
# A row's score is in rows classified rightly by the votes. The other models enter by these weights.
_SHORTFALL_SHARE = 0.8  # of the weight of a row that is served
_OWN_SHORTFALL = 0.05
_INFLUENCE = 1.25  # times the root of the share picked, since early estimates overshoot
_TIES = 1e-4  # the largest tie-break, which outweighs rounding
_BARRED, _FIRST_OF_CLASS = -6, 6  # a priority below all tiers, and a rise above them all


class _Problem(NamedTuple):
    examples: Examples
    pool: Pool
    audit: Audit
    voting: Voting
    eligible: jax.Array  # the trusted rows of the graph, but for copies
    tie_breaks: jax.Array
    rounds: jax.Array


class _State(NamedTuple):
    picks: jax.Array  # with a slot for every row, so that all k share a program
    left: jax.Array  # rounds
    fitted: jax.Array  # the rows behind the moments
    moments: Moments
    logistic: _logistic.Logistic
    priorities: jax.Array


def grow(
    points: jax.Array, examples: Examples, pool: Pool, audit: Audit, neighbors: jax.Array, k: int
) -> jax.Array:
    """k slots of picks, in the order of their rounds."""
    served, asking, listed = _thinned(examples, pool)
    thinned = nearest(points, points, NEIGHBORS, asking, listed).indices
    problem, state = _start(examples, pool, audit, served, asking, neighbors, thinned)
    del neighbors, thinned
    state = repeat(_round, lambda state: state.left, state, points, problem, title="Picks")
    return _finish(state.picks, state.priorities, problem.pool, k)


@stage()
def _thinned(examples: Examples, pool: Pool) -> tuple[RowList, jax.Array, jax.Array]:
    """The rows to serve. If they are a sample, also the queries and references of a new graph.

    With more rows to a pick than a row has neighbours, most rows would see no pick.
    """
    size, total = len(pool.valid), pool.k + pool.labeled.sum(dtype=jnp.int32)
    served = examples.shuffled.first(NEIGHBORS * jnp.minimum(total, size // NEIGHBORS + 1))
    is_sample = served.stop < examples.shuffled.stop
    asking = is_sample & as_mask(served.block(0, size), size)
    return served, asking, asking | (is_sample & pool.labeled)


@stage()
def _start(
    examples: Examples,
    pool: Pool,
    audit: Audit,
    served: RowList,
    sampled: jax.Array,
    whole: jax.Array,
    thinned: jax.Array,
) -> tuple[_Problem, _State]:
    size, codes, dtype = len(pool.valid), examples.labels.codes, audit.leniency.dtype
    neighbors = jnp.where(sampled.any(), thinned, whole)
    targets = jnp.where(audit.trusted, codes, audit.verdicts.rivals)
    voting = Voting(served, neighbors, codes, targets, 2 - audit.leniency)
    first = neighbors[:, 0]
    is_copy = (first != jnp.arange(size)) & (codes[first] == codes)
    eligible = audit.trusted & (first < size) & ~is_copy
    tie_breaks = _TIES * uniforms_at(jax.random.key(0), jnp.cumsum(pool.active)).astype(dtype)
    rounds = jnp.clip(_ROW_ROUNDS // safe_divisor(examples.shuffled.stop), *_ROUNDS)
    rounds = jnp.minimum(rounds, pool.k).astype(jnp.int32)
    if pool.limits is not None:
        pool = replace(pool, limits=pool.limits.prepared())
    width = min(_LANDMARKS, size)
    moments = Moments(*(jnp.zeros((width, x), dtype) for x in (width, examples.labels.classes)))
    logistic, picks = _logistic.untrained(examples, pool.active), jnp.full(size, size, jnp.int32)
    state = _State(picks, rounds, jnp.zeros(size, bool), moments, logistic, tie_breaks)
    return _Problem(examples, pool, audit, voting, eligible, tie_breaks, rounds), state


@compiled(quick=True)
def _round(state: _State, points: jax.Array, problem: _Problem) -> _State:
    pool, size = problem.pool, len(points)
    picked = as_mask(state.picks, size)
    chosen, left = picked | pool.labeled, pool.candidates & ~picked
    count = picked.sum(dtype=jnp.int32)
    wanted = -((count - pool.k) // state.left)
    allowed = left if pool.limits is None else pool.limits.allowed(picked, left, pool.k)
    state, weights, own_gains = _consult_models(state, points, problem, chosen)

    def rank(_: jax.Array, last: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        gains = problem.voting.gains(weights, chosen, last[0]) + own_gains
        priorities = _priorities(gains, problem, chosen, allowed)
        rows = jnp.argsort(-priorities).astype(jnp.int32)
        bids = jnp.maximum(priorities - priorities[rows[jnp.minimum(2 * wanted, pool.k - 1)]], 0)
        return jnp.where(allowed, bids, 0), priorities, rows

    # Once with no bids, and again with those of the rows that then lead.
    blank = jnp.zeros_like(weights), state.priorities, state.picks
    _, priorities, rows = jax.lax.fori_loop(0, 2, rank, blank)
    taken = allowed[rows]
    if pool.limits is not None:
        taken = pool.limits.accepts(picked, left, pool.k, rows, taken)
    turns = jnp.cumsum(taken)
    places = jnp.where(taken & (turns <= wanted), count + turns - 1, size)
    picks = state.picks.at[places].set(rows, mode="drop")
    return state._replace(picks=picks, left=state.left - 1, priorities=priorities)


def _consult_models(
    state: _State, points: jax.Array, problem: _Problem, chosen: jax.Array
) -> tuple[_State, jax.Array, jax.Array]:
    """Refit the kernel and logistic models, for each row's weight and its gain as a pick."""
    examples, pool, audit, voting = problem[:4]
    basis, served = examples.basis.first(_LANDMARKS), voting.served
    fresh = moments_of(points, examples, basis, RowList.of(chosen & ~state.fitted))
    moments = jax.tree.map(jnp.add, state.moments, fresh)
    kernel_weights = weights_of(moments, basis)
    logistic = _logistic.refitted(state.logistic, points, examples, RowList.of(chosen))

    warm = chosen.sum() >= _WARM_UP * (pool.k + pool.labeled.sum())
    scored = served.first(warm * served.stop)
    influence = _logistic.influence(
        logistic, points, examples, scored.first(SAMPLE), voting.targets
    )

    def appraise(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        inputs, gaps = examples.frame(points[rows]), audit.verdicts.gaps[rows]
        scores = basis.similarities(inputs) @ kernel_weights
        own, other, _ = own_and_rival(scores, voting.targets[rows])
        # What the whole pool can learn and the picks have not (Mindermann et al. 2022).
        goal = jnp.clip(abs(gaps), audit.leniency * _WANTED_GAPS[0], _WANTED_GAPS[1])
        return jnp.maximum(goal - own + other, 0) ** 2, influence(inputs, voting.codes[rows])

    zeros = jnp.zeros_like(state.priorities)
    shortfalls, influences = scored.fill(appraise, (zeros, zeros))
    shortfalls *= served.stop / safe_divisor(shortfalls.sum())
    weights = jnp.where(warm, _SHORTFALL_SHARE * shortfalls + 1 - _SHORTFALL_SHARE, 1)
    reach = jnp.sqrt(chosen.sum().astype(zeros.dtype) * served.stop)
    gains = _OWN_SHORTFALL * shortfalls + _INFLUENCE * reach * influences
    return state._replace(fitted=chosen, moments=moments, logistic=logistic), weights, gains


def _priorities(
    gains: jax.Array, problem: _Problem, chosen: jax.Array, allowed: jax.Array
) -> jax.Array:
    """The best row of each class that has no pick, then the eligible rows, then by margin."""
    pool, labels = problem.pool, problem.examples.labels
    if pool.limits is not None and pool.limits.budgets:
        # A row pays for costing more than one slot's share of the budget.
        gains /= jnp.where(gains > 0, jnp.maximum(pool.k * pool.limits.shares(), 1), 1)
    values = jnp.where(problem.eligible, gains, problem.audit.verdicts.margins) + problem.tie_breaks
    # Within (−1, 1), so that tiers 2 apart cannot overlap.
    tiers = jnp.where(problem.eligible, 0, jnp.where(problem.audit.trusted, -2, -4))
    priorities = jnp.where(allowed, values / (1 + abs(values)) + tiers, _BARRED)
    best = jax.ops.segment_max(priorities, labels.codes, labels.classes)
    has_pick = jnp.zeros(labels.classes, bool).at[labels.codes].max(chosen)
    leading = allowed & ~has_pick[labels.codes] & (priorities == best[labels.codes])
    # Only one for each class, should two tie.
    rows = jnp.where(leading, jnp.arange(len(gains)), len(gains))
    leaders = jax.ops.segment_min(rows, labels.codes, labels.classes)
    return priorities.at[leaders].add(_FIRST_OF_CLASS, mode="drop")


@stage("k")
def _finish(picks: jax.Array, priorities: jax.Array, pool: Pool, k: int) -> jax.Array:
    """Under constraints, this also fills the slots that they held back, and repairs a dead end."""
    if pool.limits is None:
        return picks[:k]
    size = len(picks)
    turns = jnp.full(size, size).at[picks].set(jnp.arange(size), mode="drop")
    return first_allowed(jnp.lexsort((-priorities, turns)).astype(jnp.int32), pool, k)
