"""`nearest`: for each query, the most similar row of another set, by cosine.

This file reads the input and chooses the search: the exact one in `_match.py`, or for a large call
with a `recall` below 1, the one in `_quick.py`.
"""

from dataclasses import field
from typing import Any, Self

import jax
import jax.numpy as jnp
import scipy

from .._calls import run_staged, warn_of_large_column
from .._core.compilation import stage
from .._core.inputs import (
    Features,
    Real,
    Rows,
    aligned,
    as_features,
    as_real,
    in_memory,
    is_sparse,
    naming_odd_vectors,
)
from .._core.operators import Kernel
from .._core.records import record, static
from .._core.status import Diagnosis, SelectionError, Status, healthy
from .._core.tracing import is_traced
from .._neighbors import Table, known, table_of
from ._deduplicate import QUICK_PAIRS, as_recall
from ._match import NONE, Listing, Match, announce, limit_for, match_listing, no_match, parts_of
from ._quick import quick_match
from ._rows import UnitRows, bind_rows, narrowed

_AT_LEAST = Real(at_least=-1, at_most=1)
_ANY_COSINE = -2.0  # a threshold that every cosine reaches, whatever the rounding


@record
class Matches:
    """The result of `nearest`, with an entry for each query.

    Attributes:
        indices: int32. The most similar reference, or the number of references if none is found.
        similarity: Its cosine with the query, or −inf if none is found.
        found: bool. Whether there is one. A row of zeros resembles nothing.
        approximate: Whether a match may have been missed, as a `recall` below 1 allows.
    """

    indices: jax.Array
    similarity: jax.Array
    found: jax.Array
    approximate: bool = static()
    _diagnosis: Diagnosis = field(repr=False)

    @property
    def status(self) -> jax.Array:
        """As in a `Selection`. After a fault under `jit`, nothing is found."""
        return self._diagnosis.status

    def check(self) -> Self:
        """Raise as an eager call would have, after `jit` or `vmap`. Returns `self`."""
        self._diagnosis.report()
        return self


def nearest(queries: Any, references: Any, *, at_least: Any = None, recall: float = 1.0) -> Matches:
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
    tables = _as_rows(queries, "queries", sparse), _as_rows(references, "references", sparse)
    features = [x.features if isinstance(x, Table) else x for x in tables]
    widths = [x.shape[1] for x in features]
    if widths[0] != widths[1]:
        raise SelectionError(f"queries and references must have the same columns, not {widths}.")
    larger = int(features[1].shape[0] >= features[0].shape[0])
    warn_of_large_column(
        (queries, references)[larger], Table(features[larger]), None, by_angle=True
    )
    with naming_odd_vectors(queries), naming_odd_vectors(references):
        return find_nearest(*tables, at_least, recall)


def find_nearest(
    queries: Table | Features, references: Table | Features, at_least: Any, recall: float
) -> Matches:
    """`nearest`, for two tables or two sparse matrices that are known to have the same columns."""
    at_least = _AT_LEAST.read(at_least, "at_least")
    _AT_LEAST.check(at_least, "at_least", jnp.float32)
    return run_staged(_nearest, queries, references, at_least, recall=as_recall(recall))


def _as_rows(data: Any, name: str, sparse: bool) -> Any:
    """Dense data as a `Table`; or as a sparse matrix, if either of the two sets is `sparse`."""
    if isinstance(data, Kernel):
        raise SelectionError(f"{name} must be features, with one row per item, not a kernel.")
    if is_sparse(data):
        return as_features(data)
    table = table_of(data, name)
    if not sparse:
        return table
    from jax.experimental.sparse import BCOO

    if is_traced(table):
        return as_features(BCOO.fromdense(table.features, nse=table.features.size))
    return as_features(scipy.sparse.csr_array(as_real(jax.device_get(table.features), name)))


def _nearest(first: Any, second: Any, at_least: Any, *, recall: float) -> Matches:
    """Search the references, `second`, for each of the queries, `first`."""
    (queries, own), (references, theirs) = _bound(first, "queries"), _bound(second, "references")
    limit, in_range = _limit(at_least, jnp.result_type(queries.dtype, references.dtype))
    checks = own | theirs | in_range
    found, pairs = no_match(queries.size, limit.dtype), jnp.float32(queries.size * references.size)
    if not known(checks.usable, True):
        return _conclude(found, references.size, checks, at_least, False)
    if at_least is not None:
        references = narrowed(references, jnp.ones(references.size, bool), limit, pairs)
        queries = queries.like(references)  # type: ignore[arg-type]
    if recall < 1 and known(pairs, 0) > QUICK_PAIRS:
        quick = quick_match(queries, references, limit, recall)
        if quick is not None:
            return _conclude(quick, references.size, checks, at_least, True)
    announce(pairs, references)
    asking, listed = (Listing(jnp.arange(x.size), jnp.int32(x.size)) for x in (queries, references))
    for part, _ in parts_of(queries, asking):
        matched = match_listing(part, jnp.full(len(part.rows), limit), references, listed, False)
        found = _record(found, matched, part.rows)
    return _conclude(found, references.size, checks, at_least, recall < 1)


def _bound(source: Any, name: str) -> tuple[UnitRows, Diagnosis]:
    """The data as unit rows, and its check for NaN and infinity, with a message that names it."""
    size = source.size if isinstance(source, Table) else source.shape[0]
    rows, _, diagnosis = bind_rows(source, jnp.ones(size, bool))
    message = f"Row {{0}} of {name} holds NaN or infinity. Repair it, or leave it out."
    return rows, Diagnosis(diagnosis.code, ((Status.NOT_FINITE, message),))  # type: ignore[return-value]


@stage("dtype")
def _limit(at_least: Any, dtype: Any) -> tuple[jax.Array, Diagnosis]:
    """The largest 1 − cosine that counts as a match, and the check that `at_least` is in range."""
    if at_least is None:
        return limit_for(jnp.array(_ANY_COSINE, dtype)), healthy()
    at_least, in_range = _AT_LEAST.validate(at_least, "at_least", Rows(0, None, dtype))
    return limit_for(at_least), in_range


@stage()
def _record(found: Match, matched: Match, rows: jax.Array) -> Match:
    """`found`, with the matches of one part of the queries written at their `rows`."""
    return jax.tree.map(lambda x, new: x.at[rows].set(new, mode="drop"), found, matched)


@stage("approximate")
def _conclude(
    matched: Match, size: int, checks: Diagnosis, at_least: Any, approximate: bool
) -> Matches:
    """The public result, for `size` references. After a failed check, nothing is found."""
    found = (matched.rows < NONE) & checks.usable
    # Rounding may have left a cosine just short of the least that it can be.
    least = jnp.asarray(-1 if at_least is None else at_least, matched.gaps.dtype)
    similarity = jnp.where(found, jnp.maximum(1 - matched.gaps, least), -jnp.inf)
    indices = jnp.where(found, matched.rows, size).astype(jnp.int32)
    return Matches(indices, similarity, found, approximate, checks)
