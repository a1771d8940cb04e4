"""Calling a selector's function, and putting its picks in their final form."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import compiled, stage, trim_rows
from .._core.inputs import Pool
from .._core.records import Mark, map_marked
from .._core.results import Picks, Selection, conclude
from .._core.status import Diagnosis, SelectionError, Status, require
from ._method import Method, Settings
from ._request import Request


def pick(
    method: Method, slots: int, settings: Settings, request: Request, key: jax.Array | None
) -> Picks:
    """Call the method for `slots` picks, of which the first `pool.k` count, and tidy its result.

    `slots` is k, perhaps rounded up. An eager call of a staged method runs this from Python, so all
    its array work beside the method itself is in compiled stages.
    """
    pool = request.selectable()
    keywords = {**request.values, **dict(settings), **({} if key is None else {"key": key})}

    def picks_for(slots: int) -> Picks:
        return _as_picks(method.function(request.operator, pool, slots, **keywords), slots)

    if slots == 0:
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: picks_for(1)))
        info = map_marked(lambda leaf, mark: leaf[:0] if mark.per_pick else leaf, blank.info)
        return replace(blank, indices=blank.indices[:0], info=info, informative=None)
    return _finish(picks_for(slots), pool, request.empty, method.is_ours)


pick_compiled = compiled("method", "slots", "settings", quick=True)(pick)


@stage("trusted", work="light")
def _finish(picks: Picks, pool: Pool, empty: jax.Array | None, trusted: bool) -> Picks:
    """Empty the slots past `pool.k`, check the picks, and move rows with no content last.

    Unless the method is `trusted`, as the built-in ones are, its picks are checked to be distinct.
    """
    checks = picks.diagnosis if trusted else picks.diagnosis | _check_distinct(picks.indices, pool)
    used = jnp.arange(len(picks.indices)) < pool.k
    indices = jnp.where(used, picks.indices, len(pool.valid)).astype(jnp.int32)
    if pool.limits is not None:
        checks |= pool.limits.check(indices, pool)
    picks = replace(picks, indices=indices, diagnosis=checks)
    return picks if empty is None else _empty_rows_last(picks, empty)


def _as_picks(result: Any, slots: int) -> Picks:
    picks = result if isinstance(result, Picks) else Picks(result)
    shape, dtype = getattr(picks.indices, "shape", None), getattr(picks.indices, "dtype", float)
    if shape != (slots,) or not jnp.issubdtype(dtype, jnp.integer):
        raise SelectionError(
            f"A selector's function must return k = {slots} integer indices, or extend.Picks, "
            f"not {picks.indices!r}."
        )
    return picks


def _check_distinct(indices: jax.Array, pool: Pool) -> Diagnosis:
    """Check that the picks are distinct candidates. Tests hold the built-in methods to this."""
    size = len(pool.candidates)
    filled = (jnp.arange(len(indices)) < pool.k) & (indices != size)
    picked = jnp.zeros(size, bool).at[jnp.where(filled & (indices >= 0), indices, size)].set(True)
    return require(
        jnp.sum(picked & pool.candidates) == filled.sum(),
        Status.INVALID_ARGUMENT,
        "The selector's function returned rows that are not distinct candidates. "
        "Mask its scores with pool.candidates.",
    )


def _empty_rows_last(picks: Picks, empty: jax.Array) -> Picks:
    """The picks and their `info`, reordered: rows with content, then `empty` ones, then no row."""
    kinds = jnp.asarray(empty, jnp.int32).at[picks.indices].get(mode="fill", fill_value=2)
    order = jnp.argsort(kinds, stable=True)

    def follow(leaf: Any, mark: Mark) -> Any:
        if mark.holds_slots:
            return jnp.append(jnp.argsort(order), len(order)).astype(leaf.dtype)[leaf]
        return leaf[order] if mark.per_pick else leaf

    indices, informative = jax.tree.map(lambda x: x[order], (picks.indices, picks.informative))
    return replace(
        picks, indices=indices, info=map_marked(follow, picks.info), informative=informative
    )


def first_slots(info: Any, slots: int, k: int) -> Any:
    """`info`, with its per-pick fields cut from the padded length `slots` to the caller's k."""

    def cut(leaf: Any, mark: Mark) -> Any:
        if slots > k and mark == Mark() and slots in np.shape(leaf):
            raise SelectionError("Mark each field of info that follows k with extend.per_pick().")
        return leaf[:k] if mark.per_pick else leaf

    return map_marked(cut, info)


@compiled("rows", "size")
def conclude_traced(picks: Picks, checks: Diagnosis, rows: int, size: int) -> Selection[Any]:
    """The `Selection` of a traced or sharded call, cut from `rows` rows to the caller's `size`.

    The `checks` on the input come before the method's own, so a fault there is the one reported.
    """
    info = trim_rows(picks.info, rows, size)
    return conclude(picks.indices, size, info, checks | picks.diagnosis, picks.approximate)
