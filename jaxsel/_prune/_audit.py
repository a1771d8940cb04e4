"""Judging each label by the other rows: by a kernel model, and by the vote of its neighbours."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import compiled, stage
from .._core.numerics import safe_divisor
from .._neighbors import repeat
from ..extend import Pool
from ._blocks import RowList
from ._examples import SAMPLE, Examples
from ._ridge import leverage_map, moments_of, own_and_rival, weights_of

_VOTERS = 10
_VOTE_SHARE = 1 / 3  # of a score. The model has the rest.
_SUSPECT = -0.7  # the margin below which a label is suspect
_HARD_SHARE = 0.03  # about this share of right labels lose to another class, but are not suspect
_MOST_LEVERAGE = 0.99  # against rounding; the ridge keeps it lower
_ROWS_PER_SLICE = 2**16


class Verdicts(NamedTuple):
    """What the other rows say of each row's label. All is zero for a row that is not active."""

    gaps: jax.Array  # the label's score, less that of the best other class
    margins: jax.Array  # the gap, over the larger of the two
    rivals: jax.Array  # that other class


class Audit(NamedTuple):
    """Which labels to believe."""

    verdicts: Verdicts
    suspect: jax.Array
    trusted: jax.Array
    leniency: jax.Array  # from 0 to 1: how far a label that narrowly loses is believed


class _Progress(NamedTuple):
    verdicts: Verdicts
    left: jax.Array


def audit(points: jax.Array, examples: Examples, pool: Pool, neighbors: jax.Array) -> Audit:
    weights, leverages, start = _fit(points, examples)
    arguments = points, examples, neighbors, weights, leverages
    done = repeat(_judge, lambda state: state.left, start, *arguments, title="Labels")
    return _conclude(done.verdicts, examples, pool)


@stage()
def _fit(points: jax.Array, examples: Examples) -> tuple[jax.Array, jax.Array, _Progress]:
    basis, sample = examples.basis, examples.shuffled.first(SAMPLE)
    moments = moments_of(points, examples, basis, sample)
    to_leverage, zeros = leverage_map(moments, basis), jnp.zeros(len(points), points.dtype)

    def leverages(rows: jax.Array) -> jax.Array:
        mapped = basis.similarities(examples.frame(points[rows])) @ to_leverage
        return jnp.minimum(jnp.sum(mapped**2, axis=1), _MOST_LEVERAGE)

    start = _Progress(Verdicts(zeros, zeros, zeros.astype(jnp.int32)), examples.shuffled.stop)
    return weights_of(moments, basis), sample.fill(leverages, zeros), start


@compiled(quick=True)
def _judge(
    state: _Progress,
    points: jax.Array,
    examples: Examples,
    neighbors: jax.Array,
    weights: jax.Array,
    leverages: jax.Array,
) -> _Progress:
    codes = examples.labels.codes

    def verdicts(rows: jax.Array) -> Verdicts:
        fitted = examples.basis.similarities(examples.frame(points[rows])) @ weights
        # The prediction of the model fitted without the row itself, in closed form.
        leverage = leverages[rows, None]
        held_out = (fitted - leverage * examples.one_hot(codes[rows])) / (1 - leverage)
        voters = neighbors[rows, : _VOTERS + 1]
        counted = (voters != rows[:, None]) & (voters < len(points))
        votes = counted.astype(points.dtype) / safe_divisor(jnp.cumsum(counted, axis=1))
        votes *= _VOTE_SHARE / safe_divisor(votes.sum(axis=1, keepdims=True))
        places = jnp.arange(len(rows))[:, None], codes[voters]
        scores = ((1 - _VOTE_SHARE) * held_out).at[places].add(votes)
        own, other, rivals = own_and_rival(scores, codes[rows])
        return Verdicts(own - other, (own - other) / safe_divisor(jnp.maximum(own, other)), rivals)

    left = jnp.maximum(state.left - _ROWS_PER_SLICE, 0)
    listed = RowList(examples.shuffled.order, start=left, stop=state.left)
    return _Progress(listed.fill(verdicts, state.verdicts), left)


@stage()
def _conclude(verdicts: Verdicts, examples: Examples, pool: Pool) -> Audit:
    margins, codes = verdicts.margins, examples.labels.codes
    # If no row of a small class is recognised, it may just have too few to be learnt.
    counts = jnp.zeros(examples.labels.classes, jnp.int32)
    small = counts.at[codes].add(pool.active) <= _VOTERS
    excused = small & (counts.at[codes].add(margins > 0) == 0)
    suspect = (margins < _SUSPECT) & ~excused[codes]
    # Where few labels lose narrowly, they are the hard cases. Where many do, the classes overlap,
    # and such labels would only mislead a model.
    narrow = jnp.sum((margins < 0) & (margins >= _SUSPECT))
    leniency = jnp.minimum(_HARD_SHARE * pool.active.sum() / safe_divisor(narrow), 1)
    trusted = pool.active & (margins >= leniency * _SUSPECT)
    return Audit(verdicts, suspect, trusted, leniency.astype(margins.dtype))
