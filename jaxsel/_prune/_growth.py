"""Growing the first picks in rounds, by what three models fitted to them have yet to learn.

The three are a vote of the nearest picks, kernel ridge regression and logistic regression. They are
to classify, or *serve*, one row of each group of copies, or a sample of those rows. Only a served
row can be picked, and only if its label is at least 0.4 times as likely as any other class.
Each round:

1. Refit kernel ridge regression and logistic regression to the picks so far.
2. A row's gap is its class's score less the best other. Its shortfall is how far the kernel model's
   gap falls short of its held-out gap, squared (after Mindermann et al. 2022). The held-out gap is
   taken in absolute value, and kept between 0.1 and 0.6.
3. Score each candidate by the rows that a vote of the nearest picks would newly classify rightly,
   weighted by their shortfalls; by its own shortfall; and by its influence on the logistic model.
4. Take the best candidates, starting with the best of each class that has no pick.

Such picks find the borders between classes quickly. They hold no unlikely labels, though, so a
model that has many of them becomes too sure. `growth_count` says when to stop.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._constraints import as_mask
from .._core.compilation import compiled, stage
from .._core.numerics import safe_divisor, uniforms_at
from .._neighbors import nearest_neighbors, repeat, when
from ..extend import Pool
from . import _logistic
from ._audit import SUSPECT, Verdicts
from ._blocks import RowList
from ._examples import SAMPLE, Examples
from ._order import relative_costs
from ._ridge import Moments, gaps_of, moments_of, weights_of
from ._votes import Voting

_TRUSTED = -0.6  # the least lead of a label that is taken as the class of its row
_UNLIKELY_PER_CLASS = 20  # labels, from which a model can learn how often they occur
_ROUNDS = 8, 32  # the fewest and the most
_ROW_ROUNDS = 2**21  # rows times rounds, between those bounds
_WARM_UP = 0.18  # the share of the picks that the votes choose alone
_LANDMARKS = 512  # of the kernel model
_WANTED_GAPS = 0.1, 0.6  # the least and the most that the kernel model is asked to reach
# A row's score is in rows classified rightly by the votes. The other models enter by these weights.
_SHORTFALL_SHARE = 0.8  # of the weight of a row that is served
_OWN_SHORTFALL = 0.05
_INFLUENCE = 1.25  # times the root of the share picked, since early estimates overshoot
_TIES = 1e-4  # the largest tie-break, which outweighs the rounding of a small gain
_BARRED, _FIRST_OF_CLASS = -2, 2  # scores are mapped into (−1, 1); these lie below and lift above


class _Plan(NamedTuple):
    """How many rows to pick, and which rows they are to serve.

    With more rows to a pick than a row has neighbours, most rows would see no pick. A sample is
    then served, on a graph of its own.
    """

    goal: jax.Array
    served: RowList
    is_sample: jax.Array
    queries: jax.Array  # the served rows, as a mask
    references: jax.Array  # those, and the rows that are kept already


class _Problem(NamedTuple):
    examples: Examples
    pool: Pool
    voting: Voting
    gaps: jax.Array  # each row's held-out score for its label, less the best other
    weights: jax.Array  # of each group of copies, at its leader, with a mean of 1
    eligible: jax.Array  # the rows that may be picked
    tie_breaks: jax.Array
    goal: jax.Array  # how many to pick


class _State(NamedTuple):
    picks: jax.Array  # with a slot for every row, so that all k share a program
    left: jax.Array  # rounds
    fitted: jax.Array  # the rows behind the moments
    moments: Moments
    logistic: _logistic.Logistic


class _Ranking(NamedTuple):
    bids: jax.Array  # positive for the rows that are likely to be picked in this round
    rows: jax.Array  # best first


def grow(
    points: jax.Array,
    examples: Examples,
    pool: Pool,
    verdicts: Verdicts,
    neighbors: jax.Array,
    weights: jax.Array,
) -> jax.Array:
    """The picks in the order of their rounds, shape (n,), with n in the slots that are left.

    `neighbors` and `weights` are those of the groups of copies, held at their leaders.
    """
    width = neighbors.shape[1]
    plan = _plan(examples, pool, verdicts, width)
    graph = when(
        plan.is_sample,
        lambda: nearest_neighbors(points, points, width, plan.queries, plan.references).indices,
        lambda: neighbors,
    )
    problem, state = _start(examples, pool, verdicts, plan, graph, weights)
    del graph
    return repeat(_round, lambda state: state.left, state, points, problem, title="Picks").picks


def growth_count(examples: Examples, pool: Pool, verdicts: Verdicts) -> jax.Array:
    """How many of the k picks to grow: until a random sample would hold enough unlikely labels.

    Under about 20 of them for each class but one, they are only noise to a model. If a share s of
    the labels that are not suspect lose to another class, and the labels have the entropy H, the
    effective number of classes is exp(H), and the count is 20 (exp(H) − 1) / s.
    """
    believed, dtype = pool.active & (verdicts.margins >= SUSPECT), verdicts.margins.dtype
    counts = examples.class_sizes(believed)
    total = safe_divisor(counts.sum(dtype=dtype))
    classes = jnp.exp(jax.scipy.special.entr(counts.astype(dtype) / total).sum())
    losing = jnp.sum(believed & (verdicts.leads < 0), dtype=dtype) / total
    enough = jnp.where(losing > 0, _UNLIKELY_PER_CLASS * (classes - 1) / losing, jnp.inf)
    enough -= pool.labeled.sum(dtype=dtype)
    return jnp.minimum(jnp.clip(enough, 0, len(believed)).astype(jnp.int32), pool.k)


@stage("width")
def _plan(examples: Examples, pool: Pool, verdicts: Verdicts, width: int) -> _Plan:
    size, goal = len(pool.valid), growth_count(examples, pool, verdicts)
    total = goal + pool.labeled.sum(dtype=jnp.int32)
    served = examples.distinct.first(width * jnp.minimum(total, size // width + 1))
    is_sample = (served.stop < examples.distinct.stop) & (goal > 0)
    queries = as_mask(served.block(0, size), size)
    return _Plan(goal, served, is_sample, queries, queries | pool.labeled)


@stage()
def _start(
    examples: Examples,
    pool: Pool,
    verdicts: Verdicts,
    plan: _Plan,
    neighbors: jax.Array,
    weights: jax.Array,
) -> tuple[_Problem, _State]:
    size, codes, dtype = len(pool.valid), examples.codes, weights.dtype
    goal, served, trusted = plan.goal, plan.served, verdicts.leads >= _TRUSTED
    voting = Voting(served, neighbors, codes, jnp.where(trusted, codes, verdicts.suggested))
    weights = weights * examples.distinct.stop.astype(dtype) / safe_divisor(weights.sum())
    eligible = trusted & (weights > 0) & plan.queries
    tie_breaks = _TIES * uniforms_at(jax.random.key(0), jnp.cumsum(pool.active)).astype(dtype)
    rounds = jnp.clip(_ROW_ROUNDS // safe_divisor(served.stop), *_ROUNDS)
    rounds = jnp.minimum(rounds, goal).astype(jnp.int32)
    if pool.limits is not None:
        pool = replace(pool, limits=pool.limits.prepared())
    width = min(_LANDMARKS, size)
    moments = Moments(*(jnp.zeros((width, x), dtype) for x in (width, examples.classes)))
    picks, logistic = jnp.full(size, size, jnp.int32), _logistic.untrained(examples)
    state = _State(picks, rounds, jnp.zeros(size, bool), moments, logistic)
    problem = _Problem(examples, pool, voting, verdicts.gaps, weights, eligible, tie_breaks, goal)
    return problem, state


@compiled(quick=True)
def _round(state: _State, points: jax.Array, problem: _Problem) -> _State:
    pool, size = problem.pool, len(points)
    picked = as_mask(state.picks, size)
    chosen, left = picked | pool.labeled, pool.candidates & ~picked
    count = picked.sum(dtype=jnp.int32)
    wanted = -((count - problem.goal) // state.left)
    allowed = left if pool.limits is None else pool.limits.allowed(picked, left, pool.k)
    allowed &= problem.eligible
    state, weights, own_gains = _consult_models(state, points, problem, chosen)

    def rank(_: jax.Array, last: _Ranking) -> _Ranking:
        gains = problem.voting.gains(weights, chosen, last.bids) + own_gains
        priorities = _priorities(gains, problem, chosen, allowed)
        rows = jnp.argsort(-priorities).astype(jnp.int32)
        bar = priorities[rows[jnp.minimum(2 * wanted, problem.goal - 1)]]
        return _Ranking(jnp.where(allowed, jnp.maximum(priorities - bar, 0), 0), rows)

    # Rank twice. The second time, a row that the first one's leaders would serve is worth less.
    rows = jax.lax.fori_loop(0, 2, rank, _Ranking(jnp.zeros_like(weights), state.picks)).rows
    taken = allowed[rows]
    if pool.limits is not None:
        taken = pool.limits.accepts(picked, left, pool.k, rows, taken)
    turns = jnp.cumsum(taken)
    places = jnp.where(taken & (turns <= wanted), count + turns - 1, size)
    return state._replace(picks=state.picks.at[places].set(rows, mode="drop"), left=state.left - 1)


def _consult_models(
    state: _State, points: jax.Array, problem: _Problem, chosen: jax.Array
) -> tuple[_State, jax.Array, jax.Array]:
    """Steps 1 and 2: the new state, each row's weight in the vote, and its own gain as a pick."""
    examples, voting = problem.examples, problem.voting
    basis, served = examples.basis.first(_LANDMARKS), voting.served
    fresh = moments_of(points, examples, basis, RowList.of(chosen & ~state.fitted))
    moments = jax.tree.map(jnp.add, state.moments, fresh)
    kernel_weights = weights_of(moments, basis)
    logistic = _logistic.refitted(state.logistic, points, examples, RowList.of(chosen))

    warm = chosen.sum() >= _WARM_UP * (problem.goal + problem.pool.labeled.sum())
    scored = served.first(warm * served.stop)
    influence = _logistic.influence(
        logistic, points, examples, scored.first(SAMPLE), voting.targets, problem.weights
    )

    def appraise(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        inputs = examples.frame(points[rows])
        gaps = gaps_of(basis.similarities(inputs) @ kernel_weights, voting.targets[rows])
        wanted = jnp.clip(abs(problem.gaps[rows]), *_WANTED_GAPS)
        return jnp.maximum(wanted - gaps, 0) ** 2, influence(inputs, voting.codes[rows])

    zeros = jnp.zeros_like(problem.weights)
    shortfalls, influences = scored.fill(appraise, (zeros, zeros))
    shortfalls *= served.stop / safe_divisor(shortfalls.sum())
    weights = jnp.where(warm, _SHORTFALL_SHARE * shortfalls + 1 - _SHORTFALL_SHARE, 1)
    in_rows = jnp.sqrt(chosen.sum().astype(zeros.dtype) * served.stop)
    gains = _OWN_SHORTFALL * problem.weights * shortfalls + _INFLUENCE * in_rows * influences
    state = state._replace(fitted=chosen, moments=moments, logistic=logistic)
    return state, problem.weights * weights, gains


def _priorities(
    gains: jax.Array, problem: _Problem, chosen: jax.Array, allowed: jax.Array
) -> jax.Array:
    """Ranks, as numbers: the best row of each class that has no pick, and then others by gain."""
    pool, codes, classes = problem.pool, problem.examples.codes, problem.examples.classes
    gains = jnp.where(gains > 0, gains / relative_costs(pool), gains) + problem.tie_breaks
    priorities = jnp.where(allowed, gains / (1 + abs(gains)), _BARRED)
    best = jax.ops.segment_max(priorities, codes, classes)
    has_pick = jnp.zeros(classes, bool).at[codes].max(chosen)
    leading = allowed & ~has_pick[codes] & (priorities == best[codes])
    # Only one for each class, should two tie.
    rows = jnp.where(leading, jnp.arange(len(gains)), len(gains))
    firsts = jax.ops.segment_min(rows, codes, classes)
    return priorities.at[firsts].add(_FIRST_OF_CLASS, mode="drop")
