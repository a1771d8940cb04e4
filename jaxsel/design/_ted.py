"""Sequential transductive experimental design (TED).

The source is Yu et al. 2006 (https://doi.org/10.1145/1143844.1143980). Read the kernel G as the
covariance of the items' values, and let a label be a value plus noise of variance μ. Labelling item
i turns G into the posterior covariance G − G_:i G_i: / (G_ii + μ), which lowers the total variance,
tr G, by ‖G_:i‖² / (G_ii + μ).

1. Make that update for every labelled item.
2. Pick the candidate that lowers tr G most, and make its update. Repeat that k times.

With a `target`, only the variance of the target's rows counts. If G has a factor with r < n
columns, we keep G B, of shape (n, r), for an orthonormal basis B of its range, and form no n × n
array.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._calls import Paths, choose
from .._constraints import Constraints
from .._core.compilation import largest
from .._core.inputs import Features
from .._core.numerics import safe_divisor
from .._core.operators import Kernel, by_mass, dense_factor, refuse_distances, reserve_square
from .._core.results import Selection
from ..constraints import Budget, Quota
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
from ..kernels import Gaussian

_DEFAULT_RIDGE = 0.1  # for a kernel whose diagonal is 1
_BLOCK = 64  # labelled rows that are absorbed at once


@record
class TedInfo:
    """The steps of `ted`.

    Attributes:
        gains: The drop in total posterior variance from each pick, shape (k,).
        ridge: The μ used.
    """

    gains: jax.Array = per_pick()
    ridge: jax.Array


def ted(
    data: Kernel | Features,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    ridge: float | jax.Array | None = None,
    exact: bool | None = None,
    rank: int | None = None,
    target: Features | None = None,
    constraints: Quota | Budget | Sequence[Quota | Budget] | None = None,
) -> Selection[TedInfo]:
    """Greedily choose the items that leave a ridge regression least uncertain (Yu et al. 2006).

    Each step takes argmax ‖G_:i‖² / (G_ii + μ), then subtracts G_:i G_i: / (G_ii + μ) from G.

    Args:
        data: A kernel G, or features, which get `kernels.Gaussian(features)`.
        k: How many items to choose.
        key: Optional. It seeds the working set.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        ridge: μ > 0, the variance of a label's noise. The default is a tenth of G's mean diagonal.
        exact: False chooses from a working set, in time and memory linear in n. By default
            that happens beyond 10,000 rows.
        rank: The landmarks of the working set, which has 16 rows for each. The default is 256.
        target: Rows to serve in place of the pool, with its columns. They are never picked.
        constraints: A `constraints.Quota` or `Budget`, or a list of them.

    >>> import jaxsel
    >>> jaxsel.ted([[0], [1], [2], [9]], 2).indices.tolist()
    [1, 3]
    """
    return choose(
        _PATHS,
        data,
        k,
        key=key,
        labeled=labeled,
        valid=valid,
        exact=exact,
        rank=rank,
        target=target,
        constraints=constraints,
        ridge=ridge,
    )


class _Conditioning(NamedTuple):
    covariance: jax.Array  # the posterior so far
    left: jax.Array  # the mask of the labelled items that it does not yet account for


class _VarianceReduction(Objective):
    """The fall in total posterior variance, for greedy search.

    The state is the posterior covariance, shape (n, n), or its product with `basis`, shape (n, r).
    It is kept whole. Updating only its column norms would lose twice as many digits.

    Attributes:
        unit: The kernel's mean diagonal, by which the covariance is divided.
        noise: The variance of each label's noise, in that unit, shape (n,).
        rounding: A floor on each label's variance, at the level of rounding errors, shape (n,).
        basis: Orthonormal columns B that span the kernel, or None.
        served: None without a target. Otherwise the weight w of each row's variance, shape (n,),
            which is 0 outside the target; or with a basis, Bᵀ diag(w) B.
    """

    unit: jax.Array
    noise: jax.Array = per_row()
    rounding: jax.Array = per_row()
    basis: jax.Array | None = per_row()
    served: jax.Array | None

    def start(self, kernel: Operator, pool: Pool) -> jax.Array:
        return (kernel.matrix() if self.basis is None else kernel.matmul(self.basis)) / self.unit

    def gains(self, kernel: Operator, covariance: jax.Array) -> jax.Array:
        weighted = covariance
        if self.served is not None:
            weighted = covariance * self.served if self.basis is None else covariance @ self.served
        return jnp.sum(weighted * covariance, axis=1) / self._spreads(covariance)

    def add(self, kernel: Operator, covariance: jax.Array, item: jax.Array) -> jax.Array:
        row = covariance[item]
        column = row if self.basis is None else self.basis @ row
        return covariance - jnp.outer(column, row / self._spreads(covariance)[item])

    def add_labeled(self, kernel: Operator, covariance: jax.Array, labeled: jax.Array) -> jax.Array:
        """`add` for a block of rows at a time, with one pass over the covariance for each block."""
        width, basis = min(_BLOCK, kernel.size), self.basis

        def add_block(state: _Conditioning) -> _Conditioning:
            covariance, left = state
            items = largest(left.astype(covariance.dtype), width)

            def eliminate(place: jax.Array, rows: jax.Array) -> jax.Array:
                item, row = items[place], rows[place]
                column = row[items] if basis is None else basis[items] @ row
                spread = jnp.maximum(column[place] + self.noise[item], self.rounding[item])
                scale = left[item] * jax.lax.rsqrt(safe_divisor(spread))
                later = jnp.where(jnp.arange(width) > place, column * scale, 0)
                return (rows - jnp.outer(later, row * scale)).at[place].set(row * scale)

            rows = jax.lax.fori_loop(0, width, eliminate, covariance[items])
            columns = rows.T if basis is None else basis @ rows.T
            return _Conditioning(covariance - columns @ rows, left.at[items].set(False))

        start = _Conditioning(covariance, labeled)
        return jax.lax.while_loop(lambda state: state.left.any(), add_block, start).covariance

    def _spreads(self, covariance: jax.Array) -> jax.Array:
        """G_ii + μ for the posterior G: the variance of each item's label, shape (n,)."""
        basis = self.basis
        variances = covariance.diagonal() if basis is None else jnp.sum(covariance * basis, axis=1)
        return safe_divisor(jnp.maximum(variances + self.noise, self.rounding))


@selector(slots=True, ridge=Real(above=0), constraints=Constraints())
def _ted(kernel: Operator, pool: Pool, slots: int, *, ridge: jax.Array | None) -> Picks:
    # On a working set, a weighted sample of the rows, row i stands for m_i of them. Scaling the
    # kernel to √m G √m counts its variance m_i times. Its noise is scaled by m_i too, so that its
    # label still tells as much as one label.
    kernel, mass = by_mass(kernel, pool), pool.mass(kernel.dtype)
    unit = safe_divisor(kernel.diagonal().sum() / safe_divisor(mass.sum()))
    noise = jnp.full_like(unit, _DEFAULT_RIDGE) if ridge is None else ridge / unit
    refuse_distances(kernel)
    factor, basis = dense_factor(kernel, 5), None
    if factor is None or kernel.rank_bound == kernel.size:
        reserve_square(3, kernel, "TED")
    else:
        basis = jnp.linalg.qr(factor)[0]
    rounding = 16 * jnp.finfo(unit.dtype).eps * kernel.diagonal() / unit
    served = None if pool.targets is None else pool.reference(kernel.dtype)
    if served is not None and basis is not None:
        served = basis.T @ (served[:, None] * basis)
    picks = greedy(
        _VarianceReduction(unit, noise * mass, rounding, basis, served), kernel, pool, slots
    )
    # The ridge keeps every gain positive, so gains cannot say which picks were informative.
    return replace(picks, info=TedInfo(picks.info.gains * unit, noise * unit), informative=None)


_PATHS = Paths(_ted.method, Gaussian)
