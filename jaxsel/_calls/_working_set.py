"""Running a selector on a *working set*: a sample of the rows that stands for a large pool.

`shrink` draws the sample, with a weight for each row, and cuts the input down to it. With a target,
it is the target's rows and those nearest to them instead. `expand` turns the picks made there back
into picks from the whole pool.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from .._constraints import as_mask, first_allowed
from .._core.compilation import OverLimit, compiled, largest, reserve
from .._core.inputs import Importance, Pool
from .._core.numerics import uniforms_at
from .._core.operators import DenseProducts, Operator, Radial, Scaled
from .._core.records import Mark, map_marked
from .._core.results import Picks
from .._neighbors import target_weights, top_rows
from .._optim import WorkingSet, draw_working_set
from ._method import Method
from ._request import Request
from ._route import grows_with_k


@contextlib.contextmanager
def explaining_refusals(sample: WorkingSet | None, k: int) -> Iterator[None]:
    """A context that rewords a refusal for want of memory, if the call is on a working set.

    A working set grows with k. If k has made it too large, no `exact` or `rank` can help.
    """
    try:
        yield
    except OverLimit as refusal:
        if sample is not None:
            refusal.way_out = (
                f"The working set grows with k, and k = {k} is the cause. Choose in rounds with a "
                "smaller k, passing the earlier picks as labeled; or use select or "
                "facility_location, with no rank."
                if grows_with_k(sample)
                else "That is on the working set. Pass a lower rank=."
            )
        raise


def shrink(
    method: Method, request: Request, sample: WorkingSet, slots: int, key: jax.Array
) -> tuple[Request, jax.Array]:
    """The request cut down to a working set of the size `sample`, and that set's row numbers."""
    if not method.staged:
        shape, way_out = (sample.rows, sample.rows), "Pass a lower rank=."
        reserve(2, shape, request.operator.dtype, "The working set", way_out)
    # Only what the draw depends on goes in, so that every method shares its program.
    weights = [x for n, x in request.values.items() if isinstance(method.keywords[n], Importance)]
    slots = slots if request.pool.limits else 0
    bare, importance = request._replace(values={}), next(iter(weights), None)
    small, rows = _draw(bare, importance, sample, slots, key)
    values = dict(request.values)
    for name, value in request.values.items():
        axis = method.keywords[name].row_axis
        if value is not None and (axis is not None or not hasattr(value, "shape")):
            values[name] = _take(value, axis, rows, small.pool.valid)
    return small._replace(values=values), rows


@compiled("sample", "slots")
def _draw(
    request: Request, importance: jax.Array | None, sample: WorkingSet, slots: int, key: jax.Array
) -> tuple[Request, jax.Array]:
    """Draw the working set. `slots` is 0, or with constraints, the room for rows that meet them."""
    operator, _, empty, _ = request
    whole = request.selectable()
    if whole.targets is None:
        rows, pool = draw_working_set(operator, whole, importance, sample, key)
    else:
        rows, pool = _around_target(operator, whole, importance, sample.rows, key)
    if slots:
        rows, pool = _with_feasible_rows(whole, rows, pool, slots, key)
    small = _take(operator, None, rows, pool.valid)
    return Request(small, pool, None if empty is None else empty[rows], {}), rows


def _around_target(
    kernel: Operator, pool: Pool, importance: jax.Array | None, count: int, key: jax.Array
) -> tuple[jax.Array, Pool]:
    """A working set of `count` rows for a target: their numbers, and their pool.

    Up to half are the target's own rows, sampled if need be. Up to a quarter are the labelled rows
    nearest to those, and the rest are the nearest candidates.
    """
    size, weights = kernel.size, target_weights(pool, importance, kernel.dtype)
    draws = jnp.where(weights > 0, uniforms_at(key, jnp.arange(len(weights))), -1)
    kept = largest(draws, min(len(weights), count // 2))
    pool = replace(pool, targets=jnp.where(weights[kept] > 0, pool.targets[kept], size))

    def closeness(among: jax.Array, most: int) -> jax.Array:
        turns = top_rows(kernel, pool.targets, among, most, True).turns(pool.targets < size, size)
        return jnp.where(among, turns + 1, 0)

    labeled = as_mask(largest(closeness(pool.labeled, count // 4), count // 4), size) & pool.labeled
    required = labeled | as_mask(pool.targets, size)
    rows = jnp.sort(largest(jnp.where(required, jnp.inf, closeness(pool.candidates, count)), count))
    valid = (required | pool.candidates)[rows]
    targets = jnp.where(pool.targets < size, jnp.searchsorted(rows, pool.targets), count)
    return rows, Pool(valid, labeled[rows], pool.candidates[rows], pool.k, targets=targets)


def _with_feasible_rows(
    whole: Pool, rows: jax.Array, pool: Pool, slots: int, key: jax.Array
) -> tuple[jax.Array, Pool]:
    """The working set, with the rows of one selection that meets the constraints added."""
    size = len(whole.valid)
    order = jnp.argsort(uniforms_at(key, jnp.arange(size))).astype(jnp.int32)
    added = as_mask(first_allowed(order, whole, slots), size)

    def spread(values: jax.Array) -> jax.Array:
        return jnp.zeros(size, values.dtype).at[rows].set(values)

    kept = spread(pool.valid) | added
    wider = jnp.sort(largest(kept.astype(jnp.float32), min(len(rows) + slots, size)))
    counts = None if pool.counts is None else jnp.maximum(spread(pool.counts), added)[wider]
    targets = pool.targets
    if targets is not None:
        targets = jnp.searchsorted(wider, rows.at[targets].get(mode="fill", fill_value=size))
    masks = kept[wider], spread(pool.labeled)[wider], (spread(pool.candidates) | added)[wider]
    return wider, Pool(*masks, pool.k, counts, _take(whole.limits, None, wider, masks[0]), targets)


@compiled("axis")
def _take(value: Any, axis: int | None, rows: jax.Array, valid: jax.Array) -> Any:
    """An operator, a record or a per-row array, on some rows. Those not `valid` become zero."""
    if isinstance(value, Radial):
        return replace(value, points=value.points.take(rows), valid=valid)
    if isinstance(value, DenseProducts):
        return jax.tree.map(lambda table: valid[:, None] * table, value.take(rows))
    if isinstance(value, Operator):
        return Scaled(value.take(rows), valid.astype(value.dtype))

    def take(array: Any, mark: Mark) -> Any:
        for each in mark.row_axes:
            taken = jnp.moveaxis(jnp.take(array, rows, axis=each), each, -1)
            array = jnp.moveaxis(jnp.where(valid, taken, jnp.zeros_like(taken)), -1, each)
        return array

    return map_marked(take, value) if axis is None else take(value, Mark((axis,)))


@compiled("size", quick=True)
def expand(picks: Picks, rows: Any, size: int, k: int) -> Picks:
    """Picks made among the `rows` of a sample, renumbered as picks from all `size` rows.

    Outside the sample, a per-row field of `info` gets 0, or k if it holds positions of picks.
    """

    def scatter(leaf: Any, mark: Mark) -> Any:
        if not mark.row_axes or mark.is_rank:
            return leaf
        blank = jnp.full((size, *leaf.shape[1:]), k if mark.holds_slots else 0, leaf.dtype)
        return blank.at[rows].set(leaf, mode="drop")

    indices = rows.at[picks.indices].get(mode="fill", fill_value=size)
    return replace(picks, indices=indices, info=map_marked(scatter, picks.info))
