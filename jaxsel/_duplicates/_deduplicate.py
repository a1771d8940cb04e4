"""`deduplicate`: its result, its keywords and its choice of search.

A cosine is searched exactly in `_sweep.py`, or in `_quick.py` for a large call with a `recall`
below 1. Any other kernel is searched in `_by_kernel.py`.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._calls import Method, compute_with, warn_of_large_column
from .._core.compilation import stage
from .._core.inputs import (
    Keyword,
    PerRow,
    Pool,
    Real,
    Rows,
    Static,
    as_array,
    as_classes,
    as_ranks,
    check_classes,
    is_bcoo,
    keeps_origin,
)
from .._core.operators import Kernel, Operator
from .._core.records import per_row, record, row_per_row, static
from .._core.results import rows_at
from .._core.status import Diagnosis, SelectionError, WithStatus, healthy
from .._core.tracing import is_traced
from .._neighbors import Table, as_table, known
from ..kernels import Cosine, cosine
from ._by_kernel import sweep_kernel
from ._match import NONE, Listing, Match, announce, limit_for
from ._quick import quick_sweep
from ._rows import UnitRows, bind_rows, narrowed
from ._sweep import sweep

QUICK_PAIRS = 2**27  # with no more pairs, the exact search beats setting up the approximate one


@record
class Duplicates(WithStatus):
    """The result of `deduplicate`. After a fault under `jit`, no row is kept.

    Attributes:
        original: int32, shape (n,). The kept row that stands for each row: itself if it is kept,
            and n for padding.
        keep: bool, shape (n,). False for near-copies and for padding.
        similarity: Shape (n,). Each row's similarity to its original, and 0 for padding.
        approximate: Whether a copy may have been missed, as a `recall` below 1 allows.
    """

    original: jax.Array = row_per_row()
    keep: jax.Array = per_row()
    similarity: jax.Array = per_row()
    approximate: bool = static(default=False)
    _diagnosis: Diagnosis = field(default_factory=healthy, repr=False)

    def rows(self, table: Any) -> Any:
        """The kept rows, in their order and in the table's own container. Not under `jit`.

        The table is taken and checked as by `Selection.rows`.
        """
        if is_traced(self.keep) or self.keep.ndim != 1:
            raise SelectionError("rows takes one result, outside jit and vmap. Use the mask keep.")
        positions = np.flatnonzero(np.asarray(self.keep))
        return rows_at(table, positions, len(self.keep), getattr(self, "_origin", None))


@keeps_origin
def deduplicate(
    data: Any,
    similarity: Any,
    *,
    labeled: Any = None,
    valid: Any = None,
    importance: Any = None,
    groups: Any = None,
    recall: float = 1.0,
) -> Duplicates:
    """Drop each row that is at least `similarity` similar to a row that is kept.

    Rows are taken in turn: labelled ones, then by falling importance, then in their order. A row
    is dropped only for its own similarity to an earlier kept row, so chains do not merge. The
    search is exact. A pair exactly at the threshold matches, and equal rows always do, unless they
    are all zero. To split data without leaks, use `duplicate_groups`.

    Args:
        data: Features, which get `kernels.cosine(features)`; or a kernel, a `Graph` included.
        similarity: The threshold, above 0. For a cosine it is at most 1.
        labeled: Rows that are always kept, as a mask or as indices.
        valid: A mask whose False rows are padding.
        importance: A number, date or time for each row. Of two copies, the higher is kept.
        groups: Each row's group: numbers, strings or dates. Rows of different groups are never
            copies.
        recall: Below 1, a quicker search by cosine finds at least this share of the copies. It
            checks that on a sample of the rows. Under `jit` the search stays exact.

    >>> import jaxsel
    >>> copies = jaxsel.deduplicate([[1, 0], [0, 1], [2, 0.1]], 0.95)
    >>> copies.keep.tolist(), copies.original.tolist()
    ([True, True, False], [0, 1, 0])
    """
    require_threshold(similarity)
    source, recall = as_table(data, cosine), as_recall(recall)
    warn_of_large_column(data, source, valid, by_angle=True)
    options = {"labeled": labeled, "valid": valid, "importance": importance, "groups": groups}
    return find_copies(source, similarity, recall=recall, **options)


def find_copies(
    source: Kernel | Table,
    similarity: Any,
    *,
    importance: Any = None,
    recall: float = 1.0,
    **keywords: Any,
) -> Duplicates:
    """`deduplicate`, for data that is a kernel or a `Table` already.

    It gives no warning about a column that outweighs the others: that is left to the caller.
    """
    by_cosine = is_by_cosine(source)
    importance = None if importance is None else as_ranks(importance, "importance")
    keywords |= {"similarity": similarity, "importance": importance, "recall": recall}
    found = compute_with(_BY_COSINE if by_cosine else _BY_KERNEL, source, **keywords)
    found = replace(found, approximate=by_cosine and recall < 1)
    return _emptied(found) if is_traced(found) else found


def require_threshold(similarity: Any) -> None:
    if similarity is None:
        raise SelectionError("similarity must be a number, such as 0.95, not None.")


def is_by_cosine(source: Kernel | Table) -> bool:
    """Whether the rows can be searched as unit vectors: a `Table`, or a cosine kernel.

    A centred cosine of sparse features is left out, since centring would make them dense.
    """
    return isinstance(source, Table) or (
        isinstance(source, Cosine) and not (source._center and is_bcoo(source.features))
    )


def as_recall(recall: Any) -> float:
    """`recall` as a Python float, checked to lie in (0, 1]."""
    if is_traced(recall):
        raise SelectionError("recall is traced, but must be a Python number.")
    kind = Real(1.0, above=0, at_most=1)
    kind.check(number := kind.read(recall, "recall"), "recall", np.float64)
    return float(number)


@stage()
def _emptied(found: Duplicates) -> Duplicates:
    """The result with no row kept if a check failed, since a traced call cannot raise."""
    usable = found._diagnosis.usable
    original = jnp.where(usable, found.original, len(found.keep))
    return replace(found, original=original, keep=found.keep & usable)


@dataclass(frozen=True)
class Groups(Keyword):
    """The keyword `groups`: a label of any type for each row, passed on as an integer code.

    Equal labels get equal codes. A missing label gets −1, which is refused in a valid row.
    """

    row_axis = 0

    def convert(self, value: Any, name: str, size: int) -> Any:
        if is_traced(value):
            labels = as_array(value)
            codes = jnp.unique(labels, return_inverse=True, size=labels.size)[1]
            codes = jnp.where(labels == labels, codes, -1).astype(jnp.int32)
        else:
            codes = as_classes(value, None)[0]
        if codes.shape != (size,):
            raise SelectionError(f"{name} must have shape ({size},), not {codes.shape}.")
        return codes

    def validate(self, value: Any, name: str, rows: Rows) -> tuple[Any, Diagnosis]:
        return value, check_classes(value >= 0, rows.valid, name)


@stage()
def in_turn(pool: Pool, importance: Any, groups: Any) -> tuple[Listing, jax.Array]:
    """The order in which rows are taken, and about how many pairs share a group: Σ size² / 2.

    The valid rows are sorted by group. Within one, labelled rows come first, and then the others by
    falling importance. Ties keep the order of the data.
    """
    size = len(pool.valid)
    later = None if importance is None else jnp.where(pool.labeled, 0, -importance)
    keys = [key for key in (~pool.valid, groups, ~pool.labeled, later) if key is not None]
    order = jax.lax.sort((*keys, jnp.arange(size, dtype=jnp.int32)), num_keys=len(keys))[-1]
    sizes = pool.valid.astype(jnp.int32)
    sizes = sizes.sum() if groups is None else jax.ops.segment_sum(sizes, groups, size)
    pairs = jnp.sum(sizes.astype(jnp.float32) ** 2) / 2
    return Listing(order, pool.valid.sum(dtype=jnp.int32), groups), pairs


def _by_cosine(
    rows: UnitRows, pool: Pool, *, similarity: Any, importance: Any, groups: Any, recall: float
) -> tuple[Duplicates, Diagnosis]:
    (listing, pairs), limit = in_turn(pool, importance, groups), limit_for(similarity)
    rows, found = narrowed(rows, pool.valid, limit, pairs), None
    if recall < 1 and known(pairs, 0) > QUICK_PAIRS:
        found = quick_sweep(rows, listing, pool.labeled, limit, recall)
    if found is None:
        announce(pairs, rows)
        found = sweep(rows, listing, pool.labeled, limit)
    return _from_matches(found, pool.valid, similarity), healthy()


@stage(work="light")
def _from_matches(found: Match, valid: jax.Array, threshold: jax.Array) -> Duplicates:
    """The public result, from each row's match with an earlier kept row."""
    keep, rows = valid & (found.rows == NONE), jnp.arange(len(valid), dtype=jnp.int32)
    original = jnp.where(keep, rows, jnp.minimum(found.rows, len(valid)))
    cosines = jnp.maximum(1 - found.gaps, threshold)  # which rounding may have left just short
    return Duplicates(original, keep, jnp.where(found.rows < NONE, cosines, keep))


def _by_kernel(
    kernel: Operator, pool: Pool, *, similarity: Any, importance: Any, groups: Any, recall: float
) -> tuple[Duplicates, Diagnosis]:
    listing = in_turn(pool, importance, groups)[0]
    original, values = sweep_kernel(kernel, listing, pool.labeled, similarity)
    return Duplicates(original, original == jnp.arange(len(original)), values), healthy()


_KEYWORDS = {"importance": PerRow(), "groups": Groups(), "recall": Static()}
_BY_KERNEL = Method(_by_kernel, _KEYWORDS | {"similarity": Real(above=0)}, 2, staged=True)
_COSINE_KEYWORDS = _KEYWORDS | {"similarity": Real(above=0, at_most=1)}
_BY_COSINE = Method(_by_cosine, _COSINE_KEYWORDS, 1, staged=True, bind=bind_rows)
