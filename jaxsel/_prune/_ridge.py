"""Kernel ridge regression of the targets Y on Nyström features Φ: W = (ΦᵀΦ + λI)⁻¹ ΦᵀY."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ._blocks import RowList
from ._examples import Examples
from ._features import Basis, inverse_root

_RIDGE = 0.1  # λ


class Moments(NamedTuple):
    """ΦᵀΦ and ΦᵀY for some rows. Those of two sets of rows add up."""

    gram: jax.Array
    crossed: jax.Array


def moments_of(points: jax.Array, examples: Examples, basis: Basis, listed: RowList) -> Moments:
    def terms(rows: jax.Array, real: jax.Array) -> Moments:
        features = real * basis.similarities(examples.frame(points[rows])) @ basis.whitening
        return Moments(features.T @ features, features.T @ examples.targets(rows))

    return listed.total(terms)


def weights_of(moments: Moments, basis: Basis) -> jax.Array:
    """A, such that a row with similarities s to the landmarks has the prediction s A."""
    ridge = _RIDGE * jnp.eye(len(moments.gram), dtype=moments.gram.dtype)
    return basis.whitening @ jax.scipy.linalg.solve(
        moments.gram + ridge, moments.crossed, assume_a="pos"
    )


def leverage_map(moments: Moments, basis: Basis) -> jax.Array:
    """M, such that a fitted row with similarities s has the leverage φᵀ(ΦᵀΦ + λI)⁻¹φ = ‖s M‖²."""
    return basis.whitening @ inverse_root(moments.gram, _RIDGE)


def gaps_of(scores: jax.Array, codes: jax.Array) -> jax.Array:
    """Each row's score for its class, less the best other score if that is positive."""
    is_own = codes[:, None] == jnp.arange(scores.shape[1])
    return jnp.sum(is_own * scores, axis=1) - jnp.max(~is_own * scores, axis=1)
