"""Kernel ridge regression on one-hot labels."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import peak_along
from ._blocks import RowList
from ._examples import Basis, Examples, inverse_root

_RIDGE = 0.1


class Moments(NamedTuple):
    """ΦᵀΦ and ΦᵀY, for the features Φ and the labels Y of some rows."""

    gram: jax.Array
    crossed: jax.Array


def moments_of(points: jax.Array, examples: Examples, basis: Basis, listed: RowList) -> Moments:
    def terms(rows: jax.Array, real: jax.Array) -> Moments:
        features = real * basis.similarities(examples.frame(points[rows])) @ basis.whitening
        labels = examples.one_hot(examples.labels.codes[rows])
        return Moments(features.T @ features, features.T @ labels)

    return listed.total(terms)


def weights_of(moments: Moments, basis: Basis) -> jax.Array:
    """W such that a row with similarities s to the landmarks has the class scores s W."""
    ridge = _RIDGE * jnp.eye(len(moments.gram), dtype=moments.gram.dtype)
    return basis.whitening @ jax.scipy.linalg.solve(
        moments.gram + ridge, moments.crossed, assume_a="pos"
    )


def leverage_map(moments: Moments, basis: Basis) -> jax.Array:
    """M such that a fitted row with similarities s has the leverage ‖s M‖²."""
    return basis.whitening @ inverse_root(moments.gram, _RIDGE)


def own_and_rival(scores: jax.Array, codes: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The score of each row's class; the best other score, or 0 if that is more; and its class."""
    is_own = codes[:, None] == jnp.arange(scores.shape[1])
    rivals, best = peak_along(jnp.where(is_own, -jnp.inf, scores), 1)
    return jnp.sum(is_own * scores, axis=1), jnp.maximum(best, 0), rivals
