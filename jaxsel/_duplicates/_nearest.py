"""`nearest`: for each query, the most similar row of another set, by cosine.

This file reads the input and chooses the search: the exact one in `_match.py`, or for a large call
with a `recall` below 1, the one in `_quick.py`.
"""

from dataclasses import field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from .._calls import Method, compute_with, second_input, warn_of_large_column
from .._core.compilation import placed_like, stage
from .._core.inputs import (
    Features,
    Pool,
    Real,
    Static,
    aligned,
    as_real,
    in_memory,
    is_sparse,
    naming_gaps,
)
from .._core.operators import Bound, Kernel
from .._core.records import per_row, record, static
from .._core.status import Diagnosis, SelectionError, Status, WithStatus, healthy
from .._core.tracing import is_traced
from .._neighbors import Table, known, table_of
from ..kernels import cosine
from ._deduplicate import QUICK_PAIRS, as_recall
from ._match import NONE, Listing, Match, announce, limit_for, match_listing, no_match, parts_of
from ._quick import quick_match
from ._rows import UnitRows, bind_rows, narrowed

_AT_LEAST = Real(at_least=-1, at_most=1)
_ANY_COSINE = -2.0  # a threshold that every cosine reaches, whatever the rounding


@record
class Matches(WithStatus):
    """The result of `nearest`, with an entry for each query. After a fault, none is found.

    Attributes:
        indices: int32. The most similar reference, or the number of references if none is found.
        similarity: Its cosine with the query, or −inf if none is found.
        found: bool. Whether there is one. A row of zeros resembles nothing.
        approximate: Whether a match may have been missed, as a `recall` below 1 allows.
    """

    indices: jax.Array = per_row()
    similarity: jax.Array = per_row()
    found: jax.Array = per_row()
    approximate: bool = static()
    _diagnosis: Diagnosis = field(repr=False)


def nearest(
    queries: Features,
    references: Features,
    *,
    at_least: float | jax.Array | None = None,
    recall: float = 1.0,
) -> Matches:
    """For each query, the most similar reference by cosine. Of equals, it is the first.

    The search is exact, and its time goes as the queries times the references.

    Args:
        queries: Features, dense or sparse, with one row per item.
        references: Features with the same columns. Those of two frames are matched by name.
        at_least: The least cosine that counts as a match. The higher it is, the quicker the search.
        recall: Below 1, a quicker search finds at least this share of the matches. It checks that
            on a sample of the queries. Under `jit` the search stays exact.

    >>> import jaxsel
    >>> matches = jaxsel.nearest([[0, 3], [1, 1]], [[1, 0], [0, 1]], at_least=0.9)
    >>> matches.found.tolist(), matches.indices.tolist()
    ([True, False], [1, 2])
    """
    references = in_memory(references)
    queries = aligned(in_memory(queries), references, "queries")
    sparse = is_sparse(queries) or is_sparse(references)
    given = {"queries": queries, "references": references}
    sources = [_as_source(table, name, sparse) for name, table in given.items()]
    widths = [x.features.shape[1] for x in sources]
    if widths[0] != widths[1]:
        raise SelectionError(f"queries and references must have the same columns, not {widths}.")
    larger = int(sources[1].size >= sources[0].size)
    warn_of_large_column((queries, references)[larger], sources[larger], None, by_angle=True)
    with naming_gaps(given):
        return find_nearest(sources[0], sources[1], at_least, recall)


def find_nearest(
    queries: Table | Kernel, references: Table | Kernel, at_least: Any, recall: float
) -> Matches:
    """`nearest`, for two tables or two cosine kernels of sparse rows, with the same columns."""
    at_least, recall = _AT_LEAST.read(at_least, "at_least"), as_recall(recall)
    _AT_LEAST.check(at_least, "at_least", jnp.float32)
    if is_traced(queries, references, at_least):
        queries, references, at_least = jax.lax.stop_gradient((queries, references, at_least))
    listed = second_input(_REFERENCES, references, queries)
    found = compute_with(_QUERIES, queries, *listed, at_least=at_least, recall=recall)
    return _emptied(found, references.size) if is_traced(found) else found


def _as_source(data: Any, name: str, sparse: bool) -> Any:
    """Dense data as a `Table`; or the cosine kernel of sparse rows, if either set is `sparse`."""
    if isinstance(data, Kernel):
        raise SelectionError(f"{name} must be features, with one row per item, not a kernel.")
    if is_sparse(data):
        return cosine(data)
    table = table_of(data, name)
    if not sparse:
        return table
    from jax.experimental.sparse import BCOO

    if is_traced(table):
        return cosine(BCOO.fromdense(table.features, nse=table.features.size))
    rows = scipy.sparse.csr_array(as_real(jax.device_get(table.features), name))
    return placed_like(cosine(rows), table.features)


def _bind(name: str, source: Table | Kernel, valid: jax.Array) -> Bound[UnitRows]:
    """`bind_rows`, with a message for NaN and infinity that says which of the two sets it is."""
    bound = bind_rows(source, valid)
    message = f"Row {{0}} of {name} holds NaN or infinity. Repair it, or leave it out."
    return bound._replace(
        diagnosis=Diagnosis(bound.diagnosis.code, ((Status.NOT_FINITE, message),))
    )


def _nearest(
    queries: UnitRows,
    pool: Pool,
    references: Any,
    valid: jax.Array,
    checks: Diagnosis,
    *,
    at_least: jax.Array | None,
    recall: float,
) -> tuple[Matches, Diagnosis]:
    """Search the references for each query. `valid` is their mask, and `checks` theirs too."""
    asking, listed = _listing(pool.valid), _listing(valid)
    dtype = jnp.result_type(queries.dtype, references.dtype)
    least: Any = np.array(_ANY_COSINE, dtype) if at_least is None else at_least
    limit = limit_for(least).astype(dtype)
    pairs = known(asking.length, 0) * known(listed.length, 0)
    if at_least is not None:
        references = narrowed(references, valid, limit, pairs)
        queries = queries.like(references)
    if recall < 1 and pairs > QUICK_PAIRS:
        quick = quick_match(queries, asking, references, listed, limit, recall)
        if quick is not None:
            return _conclude(quick, listed.length, at_least, True), checks
    announce(pairs, references)
    found = no_match(len(pool.valid), dtype)
    for part, _ in parts_of(queries, asking):
        matched = match_listing(part, jnp.full(len(part.rows), limit), references, listed, False)
        found = _record(found, matched, part.rows)
    return _conclude(found, listed.length, at_least, recall < 1), checks


_KEYWORDS = {"at_least": _AT_LEAST, "recall": Static()}
_QUERIES = Method(_nearest, _KEYWORDS, 0, staged=True, bind=partial(_bind, "queries"))
_REFERENCES = replace(_QUERIES, keywords={}, bind=partial(_bind, "references"))


@stage(work="light")
def _listing(valid: jax.Array) -> Listing:
    """All the caller's rows in their order, given their mask, in which they precede the padding."""
    return Listing(jnp.arange(len(valid)), valid.sum(dtype=jnp.int32))


@stage()
def _record(found: Match, matched: Match, rows: jax.Array) -> Match:
    """`found`, with the matches of one part of the queries written at their `rows`."""
    return jax.tree.map(lambda x, new: x.at[rows].set(new, mode="drop"), found, matched)


@stage("approximate")
def _conclude(matched: Match, size: jax.Array, at_least: Any, approximate: bool) -> Matches:
    """The public result, for `size` references."""
    found = matched.rows < NONE
    # Rounding may have left a cosine just short of the least that it can be.
    least = jnp.asarray(-1 if at_least is None else at_least, matched.gaps.dtype)
    similarity = jnp.where(found, jnp.maximum(1 - matched.gaps, least), -jnp.inf)
    indices = jnp.where(found, matched.rows, size).astype(jnp.int32)
    return Matches(indices, similarity, found, approximate, healthy())


@stage()
def _emptied(matches: Matches, size: int) -> Matches:
    """The result with nothing found if a check failed, since a traced call cannot raise."""
    found = matches.found & matches._diagnosis.usable
    similarity = jnp.where(found, matches.similarity, -jnp.inf)
    indices = jnp.where(found, matches.indices, size)
    return replace(matches, indices=indices, similarity=similarity, found=found)
