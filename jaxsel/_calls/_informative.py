"""Noticing picks that a tie rule made, although distinct rows remained.

A pick is *informative* unless it was made that way. A greedy method says itself which picks gained
nothing. For the others, the sign is that the kernel cannot tell many picks from earlier ones, their
*twins*, although their features differ. Such picks count against the selection only if enough rows
are left over, and one of them is no copy of a chosen or labelled row.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import compiled, entry, numerical_settings
from .._core.operators import Operator, fingerprints, hash_rows
from .._core.results import Picks, Selection
from .._core.status import Diagnosis, Status, require
from .._core.tracing import namespace
from .._neighbors import Table, points_of
from ._request import Call, Request

# Two rows are alike to a kernel if their squared distance is within this many roundings of it.
_ROUNDINGS = 64
_MOST_COMPARED = 1024  # picks that are compared; any further ones count as informative
# A representative sample may hold a few rows that are alike, but not this share of it.
_MOST_ALIKE = 0.25
# With fewer rows left over than this share of k, the choice hardly matters.
_FEWEST_LEFT = 0.25
_MOST_GROUPS = 256  # groups of copies that a traced call looks through for a distinct row

_WARNING = (
    "Only {0} of the {1} picks are informative. The others were made by a tie rule, although "
    "distinct rows remain. The likely cause is that "
)
_WEIGHTS = (
    "importance or target leaves too few rows to serve. Lower k, or give every row a little "
    "importance. Otherwise, look for a wild value that makes the default bandwidth too wide."
)
_KERNEL = (
    "the kernel cannot tell the rows apart. One wild value, such as a sentinel, or clusters far "
    "apart make the default bandwidth too wide: clip or standardise the columns, or pass "
    "kernels.Gaussian(X, bandwidth). If k exceeds the kernel's rank, or the scores are all equal, "
    "lower k."
)


class _Evidence(NamedTuple):
    """What the picks are judged by. `candidates`, `labeled` and `empty` are masks of the rows."""

    filled: Any  # a mask of the caller's k slots; the next three fields may be padded beyond k
    indices: Any
    informative: Any  # for each pick, by the method's own account; or None
    twins: Any  # for each pick, the first slot whose row the kernel cannot tell from it; or None
    candidates: Any
    labeled: Any
    empty: Any
    weights: Any  # `importance`, or None


def with_informative(
    selection: Selection[Any], call: Call, request: Request, picks: Picks
) -> Selection[Any]:
    """The selection, with its count of informative picks, and a warning if that falls short."""
    twins = None
    if picks.informative is None:
        if not (call.method.compares_rows and len(selection.indices)):
            return selection
        operator = request.operator if call.eager else jax.lax.stop_gradient(request.operator)
        twins = _twins(operator, picks.indices)
    pool, weights = request.pool, request.values.get("importance")
    masks = pool.candidates, pool.labeled, request.empty
    evidence = _Evidence(selection.filled, picks.indices, picks.informative, twins, *masks, weights)
    kernel = call.source
    if isinstance(kernel, Table):  # which is not read again
        kernel = Table(points_of(request.operator)[0])
    if call.on_host:
        count, warning = _judge(kernel, jax.device_get(evidence), call.targets > 0)
    else:
        count, warning = _judge_compiled(kernel, evidence, call.targets > 0)
    # The status stays apart from this, so that XLA drops it all unless the caller reads it.
    with numerical_settings():
        return replace(selection, _informative=count, _diagnosis=selection._diagnosis | warning)


@compiled(quick=True)
def _twins(kernel: Operator, indices: jax.Array) -> jax.Array:
    """For each pick, the position of the first pick that the kernel cannot tell from it."""
    rows = indices[:_MOST_COMPARED]
    matrix = kernel.take(rows).matrix()
    squares = matrix.diagonal()[:, None] + matrix.diagonal()
    alike = squares - 2 * matrix <= _ROUNDINGS * jnp.finfo(matrix.dtype).eps * squares
    return jnp.arange(len(indices)).at[: len(rows)].min(alike.argmax(axis=1))


def _judge(kernel: Any, evidence: _Evidence, targeted: bool) -> tuple[Any, Diagnosis]:
    """The number of informative picks, and a warning that names the likely cause if it is short."""
    xp, indices, twins = namespace(evidence), evidence.indices, evidence.twins
    filled = xp.pad(evidence.filled, (0, len(indices) - len(evidence.filled)))
    k = filled.sum(dtype=np.int32)
    suspects = filled & (~evidence.informative if twins is None else twins < xp.arange(len(twins)))
    count = k
    if xp is jnp or suspects.any():
        is_table = isinstance(kernel, Table)
        prints = hash_rows(kernel.features, xp) if is_table else fingerprints(kernel, xp)
        if twins is not None:
            own = prints[xp.where(filled, indices, 0)]
            suspects &= own != own[twins]
            suspects &= suspects.sum() > _MOST_ALIKE * k
        count = k - suspects.sum(dtype=np.int32) * _distinct_rows_remain(
            prints, evidence, k, suspects.any()
        )
    weights = evidence.weights
    unweighted = targeted or (weights is not None and xp.any(evidence.candidates & (weights == 0)))
    first = require(
        (count == k) | xp.logical_not(unweighted), Status.OK, _WARNING + _WEIGHTS, count, k
    )
    return count, first | require(count == k, Status.OK, _WARNING + _KERNEL, count, k)


_judge_compiled = compiled("targeted")(_judge)


class _Copies(NamedTuple):
    """The state of a search through the groups of copies among the rows that were not picked."""

    left: jax.Array  # the mask of the rows whose group is yet to be looked at
    unchosen: jax.Array  # whether the last group has no picked or labelled row
    groups: jax.Array  # how many have been looked at


def _distinct_rows_remain(prints: Any, evidence: _Evidence, k: Any, wanted: Any) -> Any:
    """Whether many candidates are left, of which one is no copy of a chosen or labelled row.

    `prints` has a hash of each row's features. Unless the answer is `wanted`, it is False.
    """
    xp, size = namespace(evidence), len(prints)
    if xp is np:
        picked: Any = np.isin(np.arange(size), evidence.indices)
    else:
        picked = jnp.zeros(size, bool).at[evidence.indices].set(True, mode="drop")
    chosen, left = picked | evidence.labeled[:size], evidence.candidates[:size] & ~picked
    left = left if evidence.empty is None else left & ~evidence.empty[:size]
    many = wanted & (left.sum() >= _FEWEST_LEFT * k)
    if xp is np:
        return many and not np.isin(prints[left], prints[chosen]).all()

    # A group of copies at a time, since sorting would gather a sharded pool.
    def drop_group(state: _Copies) -> _Copies:
        copies = prints == entry(prints, jnp.argmax(state.left))
        return _Copies(state.left & ~copies, ~jnp.any(copies & chosen), state.groups + 1)

    return jax.lax.while_loop(
        lambda state: state.left.any() & ~state.unchosen & (state.groups < _MOST_GROUPS),
        drop_group,
        _Copies(left & many, jnp.bool_(False), jnp.int32(0)),
    ).unchosen
