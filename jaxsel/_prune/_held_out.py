"""Predicting each row's target from the other rows, without the row itself or its copies.

1. Fit kernel ridge regression to one row of each group of copies. With that row's leverage h, its
   target y and its fitted value f, the fit without it predicts (f − h y) / (1 − h).
2. Let the ten nearest other groups vote, the r-th with a weight of 1 / r.
3. Take two thirds of the first and one third of the second.
4. If a row's group was labelled row by row, average that with the targets of its other rows. In a
   group that is a whole cluster, those alone count.

The caller's own held-out probabilities can stand in for all this.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import stage
from .._core.numerics import safe_divisor
from .._core.status import Diagnosis, Status, require
from ._examples import SAMPLE, Examples
from ._ridge import leverage_map, leverages_of, no_moments, solved, with_rows

_NEIGHBORS = 10  # the nearest other groups, which vote in step 2
_VOTE_SHARE = 1 / 3  # of the prediction, in step 3
_OUTSIDE_VOTES = 4  # in step 4, the prediction from other groups counts as this many rows
_MOST_LEVERAGE = 0.99  # against rounding; the ridge keeps it lower


class HeldOut(NamedTuple):
    """The fitted parts of steps 1 and 2. Calling it gives the predictions of step 4."""

    weights: jax.Array  # of the ridge regression, shape (landmarks, classes)
    leverages: jax.Array  # shape (n,), and 0 for a row that was not fitted
    neighbors: jax.Array  # each leader's nearest leaders, shape (n, 11), and n where there is none

    def __call__(self, points: jax.Array, examples: Examples, rows: jax.Array) -> jax.Array:
        """The predicted targets of some rows, shape (rows, classes)."""

        def add(scores: jax.Array, voters: jax.Array, weights: jax.Array) -> jax.Array:
            places = jnp.arange(len(rows))[:, None], examples.codes[voters]
            return scores.at[places].add(weights * examples.values[voters])

        leaders = examples.groups.leaders[rows]
        fitted = examples.basis.similarities(examples.frame(points[leaders])) @ self.weights
        leverage = self.leverages[leaders, None]
        ridge = (fitted - leverage * examples.targets(leaders)) / (1 - leverage)

        voters = self.neighbors[leaders]
        counted = (voters != leaders[:, None]) & (voters < len(points))
        votes = counted.astype(points.dtype) / safe_divisor(jnp.cumsum(counted, axis=1))
        votes *= _VOTE_SHARE / safe_divisor(votes.sum(axis=1, keepdims=True))
        outside = add((1 - _VOTE_SHARE) * ridge, voters, votes)

        mates, counted = examples.groups.mates(rows)
        weight = _OUTSIDE_VOTES * ~examples.groups.is_cluster[rows, None]
        total = (weight + counted.sum(axis=1, keepdims=True)).astype(points.dtype)
        return add(weight * outside, mates, counted) / total


class Given(NamedTuple):
    """The caller's predictions."""

    probabilities: jax.Array  # shape (n, columns)
    columns: jax.Array  # the column of each class, shape (classes,)

    def __call__(self, points: jax.Array, examples: Examples, rows: jax.Array) -> jax.Array:
        """The probabilities of some rows, shape (rows, classes)."""
        return jnp.where(examples.known, self.probabilities[rows][:, self.columns], 0)


Predictor = HeldOut | Given


@stage()
def held_out(points: jax.Array, examples: Examples, neighbors: jax.Array) -> HeldOut:
    """Fit the ridge regression. In a pool of over 32,768 groups, a sample of them does."""
    basis, sample = examples.basis, examples.distinct.first(SAMPLE)
    ridge = solved(with_rows(no_moments(examples, basis), points, examples, basis, sample), basis)
    to_leverage = leverage_map(ridge, basis)

    def leverages(rows: jax.Array) -> jax.Array:
        similarities = basis.similarities(examples.frame(points[rows]))
        return jnp.minimum(leverages_of(similarities, to_leverage), _MOST_LEVERAGE)

    found = sample.fill(leverages, jnp.zeros(len(points), points.dtype))
    return HeldOut(ridge.weights, found, neighbors[:, : _NEIGHBORS + 1])


def given(
    probabilities: jax.Array, examples: Examples, count: jax.Array
) -> tuple[Given, Diagnosis]:
    """Match the caller's columns to the `count` classes, or to just those that valid rows have."""
    columns, check = _columns(examples.known, count, probabilities.shape[1])
    return Given(probabilities, columns), check


@stage(work="light")
def _columns(known: jax.Array, count: jax.Array, width: int) -> tuple[jax.Array, Diagnosis]:
    columns = jnp.where(width == count, jnp.arange(len(known)), jnp.cumsum(known) - 1)
    return columns.clip(0, width - 1), require(
        (width == count) | (width == known.sum()),
        Status.INVALID_ARGUMENT,
        "probabilities has {0} columns, but labels has {1} classes. It needs a column for each of "
        "numpy.unique(labels), in that order.",
        width,
        count,
    )
