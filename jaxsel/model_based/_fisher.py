"""Batch active learning by Fisher information.

This is our reading of Hoi et al. 2006 (https://doi.org/10.1145/1143844.1143897). Item i has the
features x_i, the predicted probabilities p_i, and the weight w_i = (1 − Σ_c p_ic²) / 2, which is
large where the model is unsure. A set S of picked and labelled items gives the information

    I_i = δ + Σ_{j ∈ S} w_j cos²(x_i, x_j)

along the direction of x_i, for a ridge δ > 0. Each step adds to S the candidate that most lowers
Σ_{i ∉ S} w_i / I_i. The n × n matrix of the terms w_j cos²(x_i, x_j) is stored, and a step takes
time n².
"""

from __future__ import annotations

from dataclasses import replace

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._core.inputs import Features, Probabilities, keeps_origin
from .._core.numerics import safe_divisor
from .._core.operators import Kernel, Scaled, reserve_square
from .._core.results import Selection
from ..extend import (
    Objective,
    Operator,
    Picks,
    Pool,
    Real,
    greedy,
    per_pick,
    per_row,
    record,
    selector,
)
from ..kernels import cosine, feature_kernel

_DEFAULT_RIDGE = 0.1  # as a share of the mean of w


@record
class FisherInfo:
    """The steps of `fisher`.

    Attributes:
        gains: The drop in the objective from each pick, shape (k,).
        ridge: The δ used.
    """

    gains: jax.Array = per_pick()
    ridge: jax.Array


@keeps_origin
def fisher(
    data: Kernel | Features,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    probabilities: ArrayLike | None = None,
    ridge: float | jax.Array | None = None,
) -> Selection[FisherInfo]:
    """Choose the batch that holds most of a logistic model's information (Hoi et al. 2006).

    Greedily minimises Σ_{i ∉ S} w_i / (δ + Σ_{j ∈ S} w_j cos²(x_i, x_j)), where S includes the
    labelled items. The weight w = (1 − Σ_c p_c²) / 2 is the paper's p (1 − p) for two classes.

    Args:
        data: Features, which get `kernels.cosine(features)`; or a kernel other than `Gram`, in
            whose feature space the cosines are taken.
        k: How many items to choose.
        key: Unused; the result is deterministic.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        probabilities: The model's predictions, shape (n, classes). Required.
        ridge: δ > 0. The default is a tenth of the mean of w.

    >>> import jaxsel
    >>> predicted = [[0.5, 0.5], [0.6, 0.4], [0.7, 0.3]]
    >>> jaxsel.fisher([[1, 0], [1, 0], [0, 1]], 2, probabilities=predicted).indices.tolist()
    [0, 2]
    """
    kernel = feature_kernel(data, cosine, "fisher")
    return _fisher(
        kernel, k, key=key, labeled=labeled, valid=valid, probabilities=probabilities, ridge=ridge
    )


# w with zeros at the items of S, and the information I. Both have shape (n,).
_State = tuple[jax.Array, jax.Array]


class _Information(Objective):
    """The objective Σ_{i ∉ S} w_i / I_i, for greedy search. An item's gain is how far it falls.

    Attributes:
        weights: w, shape (n,).
        offers: Entry (j, i) is w_j cos²(x_i, x_j), which picking j adds to I_i. The shape is (n,
            n), and the diagonal is 0.
        ridge: δ, the value of every I_i while S is empty.
    """

    weights: jax.Array = per_row()
    offers: jax.Array = per_row(0, 1)
    ridge: jax.Array

    def start(self, kernel: Operator, pool: Pool) -> _State:
        return self.weights, jnp.full_like(self.weights, self.ridge)

    def gains(self, kernel: Operator, state: _State) -> jax.Array:
        outside, information = state
        terms = outside / information
        # Picking j removes its own term from the sum, and adds offers_ji to each other denominator.
        return terms + jnp.sum(terms * self.offers / (information + self.offers), axis=1)

    def add(self, kernel: Operator, state: _State, item: jax.Array) -> _State:
        outside, information = state
        return outside.at[item].set(0), information + self.offers[item]


@selector(slots=True, probabilities=Probabilities(), ridge=Real(above=0))
def _fisher(
    kernel: Operator, pool: Pool, slots: int, *, probabilities: jax.Array, ridge: jax.Array | None
) -> Picks:
    reserve_square(3, kernel, "Fisher selection")
    weights = jnp.sum(probabilities * jnp.maximum(1 - probabilities, 0), axis=1) / 2 * pool.valid
    if ridge is None:
        ridge = _DEFAULT_RIDGE * safe_divisor(weights.sum() / safe_divisor(pool.valid.sum()))
    scales = jax.lax.rsqrt(safe_divisor(kernel.diagonal()))
    offers = weights[:, None] * Scaled(kernel, scales).matrix() ** 2
    offers = jnp.fill_diagonal(offers, 0, inplace=False)
    picks = greedy(_Information(weights, offers, ridge), kernel, pool, slots)
    return replace(picks, info=FisherInfo(picks.info.gains, ridge))
