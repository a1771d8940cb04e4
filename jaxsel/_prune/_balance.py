"""A balanced sample: rows that teach a model what the whole pool would (Deville and Tillé 2004).

A row's chance depends on its features alone, so the sample keeps the law of the labels given the
features, and needs no weights. The labels only serve to cancel the sample's noise.

1. Scale the chances to add up to k. The caller divides the rows into strata, such as the likely
   and the unlikely labels of a class. Lower each stratum's total by its rows that are kept already.
2. Sort the rows by stratum and by prediction, cut them into cells whose chances add up to about
   1, and draw one row from each cell.
3. A row with residuals r and features z pulls a model's weights along r ⊗ z. Let E be the sum of
   those pulls over the kept rows, less its expected value. In three sweeps over the cells, swap
   each pick for the one of 15 other rows of its cell that leaves ‖E‖² least, if any does better.
   In a large sample, 4,096 of the cells take part.

The features z are the standardised row, a constant and the first Nyström features. They are
whitened by the information that the sample holds, so ‖E‖² is about the loss that its noise would
cause.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._constraints import as_mask
from .._core.compilation import stage
from .._core.numerics import safe_divisor
from .._neighbors import order_by, uniforms_for, when
from ..extend import Pool
from ._examples import SAMPLE, Examples
from ._features import inverse_root, with_intercept
from ._order import relative_costs

NYSTROM_FEATURES = 192
RIDGE = 1 / 30  # added to the information before whitening
_SWEEPS = 3
_CONTENDERS = 16  # the rows of a cell that one sweep compares
_CELLS_AT_ONCE = 32  # whose contenders' features are computed together
_MOST_CELLS = 4096  # that take part in the swaps; they suffice to cancel the noise of all
_LEAST_KEPT = 1e-3  # of a stratum's chances, however many of its rows are kept already
_HALVINGS = 32  # in the search for the scale of the chances
_LARGEST_LOG = 60  # bounds that search, and the logarithms of the keys that order the rows


class Design(NamedTuple):
    """What a sample is to be drawn by, and balanced on. The first five have shape (n,)."""

    appeals: jax.Array  # chances are in proportion to these, up to 1
    strata: jax.Array  # each row's stratum, numbered below max(n, 2 classes)
    predictions: jax.Array  # the order within a stratum
    variances: jax.Array  # of each row's label given its features, up to a factor
    outputs: jax.Array  # shape (n, m): which m of a model's outputs the residuals belong to
    residuals: jax.Array  # shape (n, m)
    # For each output, whether its residuals are from a linear fit to the whole pool. If so, only
    # the linear features count, and the goal for its part of the sum of pulls is 0 and not the
    # expected value. At 0, a linear fit to the sample equals the fit to the pool.
    is_linear: jax.Array


class Sample(NamedTuple):
    """A sample, and an order in which to add to it. Both have shape (n,)."""

    drawn: jax.Array  # a mask
    keys: jax.Array  # lowest first, they give a random order in which likely rows come early


class _Shares(NamedTuple):
    """What step 1 starts from. The arrays by row have shape (n,)."""

    missing: jax.Array  # how many rows are still to be drawn
    kept: jax.Array  # a mask of the rows that were grown, or passed as `labeled`
    wanted: jax.Array  # each row's chance, as if nothing were kept yet


class _Cells(NamedTuple):
    """Cell c has the rows `order[starts[c] : starts[c] + sizes[c]]`, in a random order."""

    order: jax.Array
    starts: jax.Array
    sizes: jax.Array


class _Swaps(NamedTuple):
    picks: jax.Array  # of each cell
    error: jax.Array  # E, shape (outputs, features)


def features(points: jax.Array, examples: Examples, rows: jax.Array) -> jax.Array:
    """z before whitening, shape (rows, d + 1 + 192). The linear features come first."""
    inputs, basis = examples.frame(points[rows]), examples.basis.first(NYSTROM_FEATURES)
    return jnp.hstack([with_intercept(inputs), basis.similarities(inputs) @ basis.whitening])


def information(points: jax.Array, examples: Examples, weights: jax.Array) -> jax.Array:
    """Σ weight z zᵀ over the active rows, estimated from a sample of them if they are many."""

    def terms(rows: jax.Array, real: jax.Array) -> jax.Array:
        block = features(points, examples, rows)
        return (real * weights[rows, None] * block).T @ block

    sample = examples.shuffled.first(SAMPLE)
    scale = examples.shuffled.stop / safe_divisor(sample.stop)
    width = points.shape[1] + 1 + min(NYSTROM_FEATURES, len(examples.basis.landmarks))
    return scale.astype(points.dtype) * sample.total(terms, jnp.zeros((width, width), points.dtype))


def whitening_of(gram: jax.Array) -> jax.Array:
    """An upper triangular R with R Rᵀ = (gram + λI)⁻¹, where λ is at least the gram's rounding."""
    rounding = len(gram) * jnp.finfo(gram.dtype).eps * jnp.diag(gram)
    return inverse_root(gram + jnp.diag(rounding), RIDGE)


def balanced_sample(
    points: jax.Array,
    examples: Examples,
    pool: Pool,
    design: Design,
    grown: jax.Array,
    seed: jax.Array,
) -> Sample:
    """Draw what the `grown` picks, a list of rows, leave of the k."""
    shares, empty, is_needed = _shares(pool, design, grown, seed)
    arguments = points, examples, design, shares, empty.keys, seed

    def drawn() -> Sample:
        return Sample(_draw(*arguments), empty.keys)

    # Growth often makes every pick. `_draw` is slow to compile, so it waits until it is needed.
    return when(is_needed, drawn, lambda: empty, usually=False)


@stage(work="light")
def _shares(
    pool: Pool, design: Design, grown: jax.Array, seed: jax.Array
) -> tuple[_Shares, Sample, jax.Array]:
    """The shares; a sample of no rows, with its keys; and whether any rows are to be drawn."""
    picked, dtype = as_mask(grown, len(grown)), design.residuals.dtype
    kept, count = picked | pool.labeled, pool.k - picked.sum(dtype=jnp.int32)
    appeals = jnp.where(pool.active, design.appeals / relative_costs(pool), 0).astype(dtype)
    wanted = _scaled(appeals, count + kept.sum(dtype=jnp.int32))
    # The lowest of such keys falls on each row in proportion to its chance.
    waits = -jnp.log(uniforms_for(seed, jnp.cumsum(pool.active))).astype(dtype)
    keys = jnp.log(waits / safe_divisor(jnp.where(kept, 0, wanted)))
    empty = Sample(jnp.zeros_like(kept), jnp.clip(keys, -_LARGEST_LOG, _LARGEST_LOG))
    return _Shares(count, kept, wanted), empty, count > 0


@stage()
def _draw(
    points: jax.Array,
    examples: Examples,
    design: Design,
    shares: _Shares,
    keys: jax.Array,
    seed: jax.Array,
) -> jax.Array:
    """Steps 1 to 3, which give the mask of the sample."""
    size, count, kept, wanted = len(points), shares.missing, shares.kept, shares.wanted
    free, strata = jnp.where(kept, 0, wanted), max(size, 2 * examples.classes)

    def of_stratum(values: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(values, design.strata, strata)[design.strata]

    owed = jnp.maximum(of_stratum(wanted - kept), _LEAST_KEPT * of_stratum(wanted))
    chances = _scaled(free * owed / safe_divisor(of_stratum(free)), count)
    cells = _cells(chances, count, keys, design, examples.groups.leaders)
    picks = jnp.where(cells.sizes > 0, cells.order[cells.starts], size)
    drawn = as_mask(picks, size)

    whitening = whitening_of(information(points, examples, wanted * design.variances))
    linear = jnp.arange(len(whitening)) <= points.shape[1]
    masks = (~design.is_linear[:, None] | linear).astype(points.dtype)
    included = (drawn | kept).astype(points.dtype)

    def pulls(rows: jax.Array, real: jax.Array) -> jax.Array:
        outputs = design.outputs[rows]
        excess = included[rows, None] - ~design.is_linear[outputs] * wanted[rows, None]
        dense = jnp.zeros((len(rows), len(masks)), points.dtype)
        dense = dense.at[jnp.arange(len(rows))[:, None], outputs].add(
            excess * design.residuals[rows]
        )
        return (real * dense).T @ features(points, examples, rows)

    error = masks * (examples.shuffled.total(pulls, jnp.zeros_like(masks)) @ whitening)
    picks = _swap(_Swaps(picks, error), cells, points, examples, design, whitening, masks, seed)
    return as_mask(picks, size)


def _scaled(appeals: jax.Array, count: jax.Array) -> jax.Array:
    """min(1, t appeals) for the t at which they add up to `count`, or as near as they can."""
    appeals = appeals / safe_divisor(appeals.max())

    def halve(step: jax.Array, log_scale: jax.Array) -> jax.Array:
        trial = log_scale + _LARGEST_LOG * 0.5 ** step.astype(appeals.dtype)
        return jnp.where(jnp.minimum(jnp.exp(trial) * appeals, 1).sum() <= count, trial, log_scale)

    log_scale = jax.lax.fori_loop(0, _HALVINGS, halve, jnp.array(-_LARGEST_LOG, appeals.dtype))
    return (count > 0) * jnp.minimum(jnp.exp(log_scale) * appeals, 1)


def _cells(
    chances: jax.Array, count: jax.Array, keys: jax.Array, design: Design, leaders: jax.Array
) -> _Cells:
    """Step 2. A cell that holds the leader of a group of copies offers only leaders."""
    size, rows = len(chances), jnp.arange(len(chances), dtype=jnp.int32)
    order = jnp.lexsort((leaders, design.predictions, design.strata))
    middles = jnp.cumsum(chances[order]) - chances[order] / 2
    cells = jnp.zeros_like(rows).at[order].set(jnp.minimum(middles.astype(jnp.int32), count - 1))
    cells = jnp.where(chances > 0, cells, size)
    has_leader = jnp.zeros(size, bool).at[cells].max(leaders == rows, mode="drop")
    cells = jnp.where((leaders == rows) | ~has_leader[cells], cells, size)
    sizes = jnp.zeros_like(rows).at[cells].add(1, mode="drop")
    return _Cells(jnp.lexsort((keys, cells)).astype(jnp.int32), jnp.cumsum(sizes) - sizes, sizes)


def _swap(
    start: _Swaps,
    cells: _Cells,
    points: jax.Array,
    examples: Examples,
    design: Design,
    whitening: jax.Array,
    masks: jax.Array,
    seed: jax.Array,
) -> jax.Array:
    """Step 3, which gives each cell's pick. Each sweep compares it with other rows of the cell."""
    size, has_choice = len(points), cells.sizes > 1
    lots = (uniforms_for(seed + 1, jnp.arange(size)) * _MOST_CELLS**2).astype(jnp.int32)
    turns = order_by(jnp.where(has_choice, lots, _MOST_CELLS**2), _MOST_CELLS**2)
    total = jnp.minimum(has_choice.sum(dtype=jnp.int32), _MOST_CELLS)
    blocks = -(-total // _CELLS_AT_ONCE)

    def improve(error: jax.Array, cell: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        """Contender 0 is the pick. With E′ = E − g₀, adding g changes ‖E′‖² by 2 g·E′ + ‖g‖²."""
        outputs, pulls = cell
        error = error.at[outputs[0]].add(-pulls[0])
        best = jnp.argmin(jnp.sum(pulls * (2 * error[outputs] + pulls), axis=(1, 2)))
        return error.at[outputs[best]].add(pulls[best]), best

    def block(number: jax.Array, state: _Swaps) -> _Swaps:
        sweep, first = number // blocks, number % blocks * _CELLS_AT_ONCE
        places = first + jnp.arange(_CELLS_AT_ONCE)
        chosen, used = turns[places], places < total
        offsets = 1 + sweep * (_CONTENDERS - 1) + jnp.arange(_CONTENDERS - 1)
        others = cells.order[
            cells.starts[chosen, None] + offsets % cells.sizes[chosen, None].clip(1)
        ]
        rows = jnp.hstack([state.picks[chosen, None], others])
        whitened = (features(points, examples, rows.ravel()) @ whitening).reshape(
            *rows.shape, 1, -1
        )
        outputs, residuals = design.outputs[rows], used[:, None, None] * design.residuals[rows]
        pulls = residuals[..., None] * masks[outputs] * whitened
        error, best = jax.lax.scan(improve, state.error, (outputs, pulls))
        better = rows[jnp.arange(_CELLS_AT_ONCE), best]
        return _Swaps(state.picks.at[jnp.where(used, chosen, size)].set(better, mode="drop"), error)

    return jax.lax.fori_loop(0, _SWEEPS * blocks, block, start).picks
