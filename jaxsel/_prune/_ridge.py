"""Kernel ridge regression of the targets Y on Nyström features Φ: W = (ΦᵀΦ + λI)⁻¹ ΦᵀY.

Φ = S R, where S has the rows' similarities to the landmarks and R is the basis's whitening. Most of
the time goes into products with R, which is triangular, and into ΦᵀΦ, which is symmetric. Both are
computed in panels of columns, which skips three eighths of the work for 1,024 landmarks.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ._blocks import BLOCK, RowList
from ._examples import Examples
from ._features import Basis

_RIDGE = 0.1  # λ
_PANEL = 256  # columns


class Moments(NamedTuple):
    """ΦᵀΦ and YᵀΦ, summed over the rows that are fitted."""

    gram: tuple[jax.Array, ...]  # for each panel of columns, the part from the diagonal down
    crossed: jax.Array  # shape (classes, landmarks)


class Ridge(NamedTuple):
    """A fitted regression."""

    weights: jax.Array  # R W: a row with similarities s to the landmarks is predicted as s R W
    factor: jax.Array  # the lower Cholesky factor of ΦᵀΦ + λI


def no_moments(examples: Examples, basis: Basis) -> Moments:
    """The moments of no rows."""
    size, dtype = len(basis.landmarks), basis.landmarks.dtype
    gram = tuple(jnp.zeros((size - start, stop - start), dtype) for start, stop in _panels(size))
    return Moments(gram, jnp.zeros((examples.classes, size), dtype))


def with_rows(
    moments: Moments,
    points: jax.Array,
    examples: Examples,
    basis: Basis,
    listed: RowList,
    length: int = BLOCK,
) -> Moments:
    """The `moments` with the `listed` rows added, in blocks of `length`."""

    def terms(rows: jax.Array, real: jax.Array) -> Moments:
        similarities = basis.similarities(examples.frame(points[rows]))
        features = jnp.where(real, _times_upper(similarities, basis.whitening), 0)
        gram = tuple(features[:, a:].T @ features[:, a:b] for a, b in _panels(features.shape[1]))
        return Moments(gram, examples.targets(rows).T @ features)

    return listed.total(terms, moments, length)


def solved(moments: Moments, basis: Basis) -> Ridge:
    """The regression that the moments give."""
    size = len(basis.landmarks)
    lower = jnp.hstack([jnp.pad(x, ((size - len(x), 0), (0, 0))) for x in moments.gram])
    lower += _RIDGE * jnp.eye(size, dtype=lower.dtype)
    factor = jnp.linalg.cholesky(lower, symmetrize_input=False)
    weights = jax.scipy.linalg.cho_solve((factor, True), moments.crossed.T)
    return Ridge(basis.whitening @ weights, factor)


def leverage_map(ridge: Ridge, basis: Basis) -> jax.Array:
    """The upper triangular M for `leverages_of`: R times the inverse transpose of the factor."""
    return jax.scipy.linalg.solve_triangular(ridge.factor, basis.whitening.T, lower=True).T


def leverages_of(similarities: jax.Array, to_leverage: jax.Array) -> jax.Array:
    """φᵀ(ΦᵀΦ + λI)⁻¹φ = ‖s M‖² for each fitted row, from its similarities s and the map M."""
    return jnp.sum(_times_upper(similarities, to_leverage) ** 2, axis=1)


def gaps_of(scores: jax.Array, codes: jax.Array) -> jax.Array:
    """Each row's *gap*: its score for its class, less the best other score if that is positive."""
    is_own = codes[:, None] == jnp.arange(scores.shape[1])
    return jnp.sum(is_own * scores, axis=1) - jnp.max(~is_own * scores, axis=1)


def _panels(size: int) -> list[tuple[int, int]]:
    """Where each panel of `size` columns starts and stops."""
    return [(start, min(start + _PANEL, size)) for start in range(0, size, _PANEL)]


def _times_upper(rows: jax.Array, upper: jax.Array) -> jax.Array:
    """`rows @ upper`, for an upper triangular matrix."""
    return jnp.hstack([rows[:, :b] @ upper[:b, a:b] for a, b in _panels(len(upper))])
