"""Growing the first picks in rounds, by what three models fitted to them have yet to learn.

The three are a vote of the nearest picks, kernel ridge regression and logistic regression. They are
to classify, or *serve*, one row of each group of copies, or a sample of those rows.

A label is *trusted* if it is at least 0.4 times as likely as any other class. That is stricter than
not being suspect. Only a served row with a trusted label can be picked. A row whose label is not
trusted is still served, and the models are to give it its likeliest class. Each round:

1. Refit kernel ridge regression and logistic regression to the picks so far.
2. A row's *gap* is a model's score for its class less the best other score. Its *shortfall* is how
   far the kernel model's gap falls short of its held-out gap, squared (after Mindermann et al.
   2022). The held-out gap is taken in absolute value, and kept between 0.1 and 0.6. Its *influence*
   is what it would add to the logistic model's accuracy (`_logistic.py`).
3. Score each candidate by the rows that a vote of the nearest picks would newly classify rightly,
   weighted by their shortfalls (`_votes.py`); by its own shortfall; and by its influence.
4. Take the best candidates, starting with the best of each class that has no pick.

Such picks find the borders between classes quickly. They hold no unlikely labels, though, so a
model that has many of them becomes too sure. `growth_count` says when to stop.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._constraints import as_mask
from .._core.compilation import limited_blas, stage
from .._core.numerics import safe_divisor
from .._neighbors import (
    concurrently,
    fold_blocks,
    nearest_neighbors,
    order_by,
    repeat,
    uniforms_for,
    when,
)
from ..extend import Pool
from . import _logistic
from ._audit import Verdicts
from ._blocks import SHORT_BLOCK, RowList
from ._examples import SAMPLE, Examples
from ._order import relative_costs
from ._ridge import Moments, gaps_of, no_moments, solved, with_rows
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
_RANKINGS = 2  # in a round. In the second, a row that the first one's best would serve counts less.
_ROWS_PER_PART = 2**16  # whose votes are counted on one thread
_TIES = 1e-4  # the largest tie-break, which outweighs the rounding of a small gain
_BARRED, _FIRST_OF_CLASS = -2, 2  # scores are mapped into (−1, 1); these lie below and lift above
_SORT_UNITS = 2**28  # priorities are sorted as whole multiples of 1 over this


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
    parts: jax.Array  # into which the served rows are cut


class _Turn(NamedTuple):
    """The picks so far."""

    picks: jax.Array  # with a slot for every row, so that all k share a program
    chosen: jax.Array  # a mask of those, and of the rows that were passed as `labeled`
    left: jax.Array  # how many rounds are still to come
    is_warm: jax.Array  # whether the picks are enough for the fitted models to have a say


class _KernelModel(NamedTuple):
    fitted: jax.Array  # a mask of the rows behind the moments
    moments: Moments
    shortfalls: jax.Array  # shape (n,), with a mean of 1 over the served rows; 0 until warm


class _LinearModel(NamedTuple):
    logistic: _logistic.Logistic
    influences: jax.Array  # shape (n,); 0 until warm


class _State(NamedTuple):
    turn: _Turn
    kernel: _KernelModel
    linear: _LinearModel


class _Ranking(NamedTuple):
    """Step 3 of one round. The arrays by row have shape (n,)."""

    wanted: jax.Array  # how many rows the round picks
    allowed: jax.Array  # a mask of those that it may
    weights: jax.Array  # what it counts to classify each row rightly
    own_gains: jax.Array  # each row's score for its shortfall and its influence
    bids: jax.Array  # positive for the rows that are likely to be picked
    rows: jax.Array  # best first
    left: jax.Array  # how many more times the rows are to be ranked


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
        usually=False,
    )
    problem, state = _start(examples, pool, verdicts, plan, graph, weights)
    del graph
    with limited_blas(1):  # its threads would wait on the core that the other model is using
        return repeat(
            _round, lambda x: x.turn.left, state, points, problem, title="Picks"
        ).turn.picks


def growth_count(examples: Examples, pool: Pool, verdicts: Verdicts) -> jax.Array:
    """How many of the k picks to grow: until a random sample would hold enough unlikely labels.

    Under about 20 of them for each class but one, they are only noise to a model. If a share s of
    the labels that are not suspect lose to another class, and the labels have the entropy H, the
    effective number of classes is exp(H), and the count is 20 (exp(H) − 1) / s.
    """
    believed, dtype = verdicts.believed, verdicts.margins.dtype
    counts = examples.class_sizes(believed)
    total = safe_divisor(counts.sum(dtype=dtype))
    classes = jnp.exp(jax.scipy.special.entr(counts.astype(dtype) / total).sum())
    losing = jnp.sum(believed & (verdicts.leads < 0), dtype=dtype) / total
    enough = jnp.where(losing > 0, _UNLIKELY_PER_CLASS * (classes - 1) / losing, jnp.inf)
    enough -= pool.labeled.sum(dtype=dtype)
    return jnp.minimum(jnp.clip(enough, 0, len(believed)).astype(jnp.int32), pool.k)


@stage("width", work="light")
def _plan(examples: Examples, pool: Pool, verdicts: Verdicts, width: int) -> _Plan:
    size, goal = len(pool.valid), growth_count(examples, pool, verdicts)
    total = goal + pool.labeled.sum(dtype=jnp.int32)
    served = examples.distinct.first(width * jnp.minimum(total, size // width + 1))
    is_sample = (served.stop < examples.distinct.stop) & (goal > 0)
    queries = as_mask(served.block(0, size), size)
    return _Plan(goal, served, is_sample, queries, queries | pool.labeled)


@stage(work="light")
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
    tie_breaks = _TIES * uniforms_for(jnp.uint32(0), jnp.cumsum(pool.active)).astype(dtype)
    rounds = jnp.clip(_ROW_ROUNDS // safe_divisor(served.stop), *_ROUNDS)
    rounds = jnp.minimum(rounds, goal).astype(jnp.int32)
    if pool.limits is not None:
        pool = replace(pool, limits=pool.limits.prepared())
    parts = -(-served.stop // _ROWS_PER_PART)
    problem = _Problem(
        examples, pool, voting, verdicts.gaps, weights, eligible, tie_breaks, goal, parts
    )
    turn = _turn(jnp.full(size, size, jnp.int32), rounds, problem)
    moments, zeros = no_moments(examples, examples.basis.first(_LANDMARKS)), jnp.zeros(size, dtype)
    kernel = _KernelModel(jnp.zeros(size, bool), moments, zeros)
    return problem, _State(turn, kernel, _LinearModel(_logistic.untrained(examples), zeros))


def _turn(picks: jax.Array, left: jax.Array, problem: _Problem) -> _Turn:
    chosen = as_mask(picks, len(picks)) | problem.pool.labeled
    is_warm = chosen.sum() >= _WARM_UP * (problem.goal + problem.pool.labeled.sum())
    return _Turn(picks, chosen, left, is_warm)


def _round(state: _State, points: jax.Array, problem: _Problem) -> _State:
    """Steps 1 to 4, once."""
    kernel, linear = concurrently(_refit_kernel, _refit_linear, state, points, problem)
    ranking = _unranked(state.turn, kernel.shortfalls, linear.influences, problem)
    ranking = repeat(_rank, lambda x: x.left, ranking, state.turn.chosen, problem, title=None)
    return _State(_take(state.turn, ranking, problem), kernel, linear)


@stage()
def _refit_kernel(state: _State, points: jax.Array, problem: _Problem) -> _KernelModel:
    """Steps 1 and 2 for kernel ridge regression."""
    examples, voting, turn, model = problem.examples, problem.voting, state.turn, state.kernel
    basis, fresh = examples.basis.first(_LANDMARKS), RowList.of(turn.chosen & ~model.fitted)
    moments = with_rows(model.moments, points, examples, basis, fresh, SHORT_BLOCK)
    weights = solved(moments, basis).weights

    def shortfalls(rows: jax.Array) -> jax.Array:
        scores = basis.similarities(examples.frame(points[rows])) @ weights
        wanted = jnp.clip(abs(problem.gaps[rows]), *_WANTED_GAPS)
        return jnp.maximum(wanted - gaps_of(scores, voting.targets[rows]), 0) ** 2

    scored = voting.served.first(turn.is_warm * voting.served.stop)
    found = scored.fill(shortfalls, jnp.zeros_like(model.shortfalls))
    return _KernelModel(turn.chosen, moments, found * (scored.stop / safe_divisor(found.sum())))


@stage()
def _refit_linear(state: _State, points: jax.Array, problem: _Problem) -> _LinearModel:
    """Steps 1 and 2 for logistic regression."""
    examples, voting, turn, model = problem.examples, problem.voting, state.turn, state.linear
    logistic = _logistic.refitted(model.logistic, points, examples, RowList.of(turn.chosen))
    scored = voting.served.first(turn.is_warm * voting.served.stop)
    influence = _logistic.influence(
        logistic, points, examples, scored.first(SAMPLE), voting.targets, problem.weights
    )

    def influences(rows: jax.Array) -> jax.Array:
        return influence(examples.frame(points[rows]), voting.codes[rows])

    return _LinearModel(logistic, scored.fill(influences, jnp.zeros_like(model.influences)))


@stage(work="light")
def _unranked(
    turn: _Turn, shortfalls: jax.Array, influences: jax.Array, problem: _Problem
) -> _Ranking:
    """What step 3 starts from."""
    pool, picked = problem.pool, turn.chosen & ~problem.pool.labeled
    left = pool.candidates & ~picked
    allowed = left if pool.limits is None else pool.limits.allowed(picked, left, pool.k)
    needs = jnp.where(turn.is_warm, _SHORTFALL_SHARE * shortfalls + 1 - _SHORTFALL_SHARE, 1)
    in_rows = jnp.sqrt(turn.chosen.sum().astype(needs.dtype) * problem.voting.served.stop)
    return _Ranking(
        wanted=-((picked.sum(dtype=jnp.int32) - problem.goal) // turn.left),
        allowed=allowed & problem.eligible,
        weights=problem.weights * needs,
        own_gains=_OWN_SHORTFALL * problem.weights * shortfalls + _INFLUENCE * in_rows * influences,
        bids=jnp.zeros_like(needs),
        rows=turn.picks,
        left=jnp.int32(_RANKINGS),
    )


def _rank(last: _Ranking, chosen: jax.Array, problem: _Problem) -> _Ranking:
    """Step 3, given the `last` ranking's bids."""
    arguments = problem.voting, last.weights, chosen, last.bids
    gains = fold_blocks(_vote_gains, _add, problem.parts, last.own_gains, *arguments, title=None)
    return _ranked(gains, last, chosen, problem)


@stage()
def _vote_gains(
    part: jax.Array, voting: Voting, weights: jax.Array, chosen: jax.Array, bids: jax.Array
) -> jax.Array:
    """What each row would gain from one `part` of the served rows."""
    served = voting.served._replace(start=part * _ROWS_PER_PART).first(_ROWS_PER_PART)
    return voting._replace(served=served).gains(weights, chosen, bids)


@stage(work="light")
def _add(total: jax.Array, part: jax.Array) -> jax.Array:
    return total + part


@stage()
def _ranked(gains: jax.Array, last: _Ranking, chosen: jax.Array, problem: _Problem) -> _Ranking:
    """Sort the rows by their `gains`. Twice as many as are wanted make a bid."""
    priorities, top = _priorities(gains, problem, chosen, last.allowed), _FIRST_OF_CLASS + 1
    keys = top * _SORT_UNITS - (priorities * _SORT_UNITS).astype(jnp.int32)
    rows = order_by(keys, (top - _BARRED) * _SORT_UNITS)
    bar = priorities[rows[jnp.minimum(2 * last.wanted, problem.goal - 1)]]
    bids = jnp.where(last.allowed, jnp.maximum(priorities - bar, 0), 0)
    return last._replace(bids=bids, rows=rows, left=last.left - 1)


@stage(work="light")
def _take(turn: _Turn, ranking: _Ranking, problem: _Problem) -> _Turn:
    """Step 4."""
    pool, size, picked = problem.pool, len(turn.picks), turn.chosen & ~problem.pool.labeled
    rows, taken = ranking.rows, ranking.allowed[ranking.rows]
    if pool.limits is not None:
        taken = pool.limits.accepts(picked, pool.candidates & ~picked, pool.k, rows, taken)
    counts = jnp.cumsum(taken)
    places = picked.sum(dtype=jnp.int32) + counts - 1
    places = jnp.where(taken & (counts <= ranking.wanted), places, size)
    return _turn(turn.picks.at[places].set(rows, mode="drop"), turn.left - 1, problem)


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
