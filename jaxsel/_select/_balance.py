"""Moving picks within their cells, if together they are far more typical than the pool.

A pick's cell is the rows that are nearest to it. On a table of categories, the best pick of every
cell lacks whatever most of its rows lack, such as a capital gain, and a model then sees too little
of it.

Let r_j be row j's principal components less their mean over its cell, in units in which ‖r‖²
averages 1. The bias of k picks is b = ‖Σ_picks r_j‖². Random members of the cells have b ≈ k, and
typical images and texts up to b₀ = k + 0.3 k^1.5. Up to that, the picks stand. Beyond it, each in
turn moves to the one of its cell's leading rows that most raises

    (the change in `select`'s objective) / (the cell's weight) − λ b,

where λ grows from 0 at b₀ to its full size at 2 b₀. Only the part of b that is also a bias from the
whole pool's mean counts there. This is balanced sampling (Deville and Tillé 2004), with a penalty
in place of the equations.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import stage
from .._core.numerics import safe_divisor
from .._graph import Replacements
from .._neighbors import move_centers, rounded, when
from ._constants import BALANCE, USUAL_BIAS

_LEADING = 10  # how many of a cell's rows may replace its pick: those that cost least
_SWEEPS = 2  # passes over the picks


class _Bias(NamedTuple):
    means: jax.Array  # each cell's mean of the components
    unit: jax.Array  # the root-mean-square distance from those
    penalty: jax.Array  # λ


class _Sweep(NamedTuple):
    chosen: jax.Array  # for each pick, which row it is now: 0 for itself, or a leading one from 1
    total: jax.Array  # Σ r


def balance(
    picks: jax.Array, offers: Replacements, components: jax.Array, weights: jax.Array
) -> jax.Array:
    """The picks, each kept or replaced in its position by a row of its cell.

    `offers` has each row's cell, and the change in the objective if it replaced that cell's pick.
    `components` has the rows' principal components, shape (n, c), and `weights` their weights.
    """
    bias, biased = _bias(picks, offers.cells, components, weights)
    return when(
        biased,
        lambda: _moved(picks, offers, components, weights, bias),
        lambda: picks,
        usually=False,
    )


@stage(work="light")
def _bias(
    picks: jax.Array, cells: jax.Array, components: jax.Array, weights: jax.Array
) -> tuple[_Bias, jax.Array]:
    """The cells' means, the unit of r and the penalty λ; and whether the bias exceeds b₀."""
    weights, filled = jnp.where(cells < len(picks), weights, 0), picks < len(weights)
    means = move_centers(components, weights, cells[:, None], components[picks])
    shares, k = weights / safe_divisor(weights.sum()), filled.sum().astype(means.dtype)
    variance = safe_divisor(rounded(shares @ jnp.sum((components - means[cells]) ** 2, axis=1)))
    total = filled.astype(means.dtype) @ components[picks]
    from_cells, from_pool = (
        total - filled.astype(means.dtype) @ means,
        total - k * (shares @ components),
    )
    # Where the cells' sizes already make up for the bias, there is none to correct.
    bias = jnp.minimum(from_cells @ from_cells, from_cells @ from_pool) / variance
    excess = bias / safe_divisor(k + USUAL_BIAS * k**1.5) - 1
    return _Bias(means, jnp.sqrt(variance), BALANCE * excess.clip(0, 1)), excess > 0


@stage(work="light")
def _moved(
    picks: jax.Array, offers: Replacements, components: jax.Array, weights: jax.Array, bias: _Bias
) -> jax.Array:
    """The picks, after each in turn has moved to the best of its cell's leading rows, if any."""
    slots = len(picks)
    rows = jnp.vstack([picks, _leading(offers, slots)]).T
    changes = offers.changes.at[rows].get(mode="fill", fill_value=-jnp.inf).at[:, 0].set(0)
    sizes = rounded(jax.ops.segment_sum(weights, offers.cells, slots))
    # A pick that has most of its cell's weight is there for its own sake, and stays.
    stays = (2 * weights[picks] > sizes)[:, None] & (jnp.arange(rows.shape[1]) > 0)
    changes = jnp.where(stays, -jnp.inf, changes / safe_divisor(sizes)[:, None])

    def residuals(rows: jax.Array, means: jax.Array) -> jax.Array:
        return (rows < len(weights))[:, None] * (components[rows] - means) / bias.unit

    def move(step: jax.Array, state: _Sweep) -> _Sweep:
        slot = step % slots
        choices = residuals(rows[slot], bias.means[slot])
        totals = state.total - choices[state.chosen[slot]] + choices
        best = jnp.argmax(changes[slot] - bias.penalty * jnp.sum(totals**2, axis=1))
        return _Sweep(state.chosen.at[slot].set(best.astype(jnp.int32)), totals[best])

    start = _Sweep(jnp.zeros(slots, jnp.int32), residuals(picks, bias.means).sum(axis=0))
    return rows[jnp.arange(slots), jax.lax.fori_loop(0, _SWEEPS * slots, move, start).chosen]


def _leading(offers: Replacements, slots: int) -> jax.Array:
    """Each cell's rows with the best changes, shape (10, slots), and n where they run out."""
    size = len(offers.cells)
    rows = jnp.arange(size, dtype=jnp.int32)

    def take_best(changes: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        peaks = jax.ops.segment_max(changes, offers.cells, slots)[offers.cells]
        best = jnp.where((changes == peaks) & (changes > -jnp.inf), rows, size)
        best = jnp.full(slots, size, jnp.int32).at[offers.cells].min(best, mode="drop")
        return changes.at[best].set(-jnp.inf, mode="drop"), best

    return jax.lax.scan(take_best, offers.changes, length=_LEADING)[1]
