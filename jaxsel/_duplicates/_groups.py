"""`duplicate_groups`: the families of near-copies, which a split must keep together."""

from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp

from .._calls import Method, compute_with, warn_of_large_column
from .._core.compilation import stage
from .._core.inputs import Pool, Real, in_memory
from .._core.operators import Kernel, Operator
from .._core.records import record, row_per_row
from .._core.status import Diagnosis, healthy
from .._core.tracing import is_traced
from .._neighbors import Table, as_table
from ..kernels import cosine
from ._components import cosine_components, kernel_components
from ._deduplicate import Groups, in_turn, is_by_cosine, require_threshold
from ._match import announce, limit_for
from ._rows import UnitRows, bind_rows, narrowed


def duplicate_groups(
    data: Any, similarity: Any, *, groups: Any = None, valid: Any = None
) -> jax.Array:
    """For each row, the first row of its family of near-copies, as groups for a split.

    Two rows are linked if they are at least `similarity` similar, and a family is a connected
    component. So chains merge, as they do not in `deduplicate`, and no two rows of different
    families reach the threshold. The search is exact, and its memory is linear in n.

    Args:
        data: Features, which get `kernels.cosine(features)`; or a kernel, a `Graph` included.
        similarity: The threshold, above 0. For a cosine it is at most 1.
        groups: Each row's group: numbers, strings or dates. Rows of different groups are never
            linked.
        valid: A mask whose False rows are padding, and link nothing.

    Returns:
        int32, shape (n,). A row of zeros is alone. Padding gets n, and so does every row after a
        fault under `jit`.

    >>> import jaxsel
    >>> jaxsel.duplicate_groups([[1, 0], [0, 1], [1, 0.6], [1, 0.3]], 0.95).tolist()
    [0, 1, 0, 0]
    """
    require_threshold(similarity)
    source = as_table(data := in_memory(data), cosine)
    warn_of_large_column(data, source, valid, by_angle=True)
    return find_groups(source, similarity, groups=groups, valid=valid)


def find_groups(source: Kernel | Table, similarity: Any, **keywords: Any) -> jax.Array:
    """`duplicate_groups`, for a kernel or a `Table`, with no warning about a large column."""
    method = _BY_COSINE if is_by_cosine(source) else _BY_KERNEL
    found = compute_with(method, source, similarity=similarity, **keywords)
    return _unless_faulty(found) if is_traced(found) else found.firsts


@record
class _Families:
    """For each row, the first row of its connected component, or n for padding; and the checks."""

    firsts: jax.Array = row_per_row()
    _diagnosis: Diagnosis = field(default_factory=healthy)


@stage()
def _unless_faulty(found: _Families) -> jax.Array:
    """The families, or n for every row if a check failed: a traced call cannot raise."""
    return jnp.where(found._diagnosis.usable, found.firsts, len(found.firsts))


@stage(work="light")
def _from_roots(roots: jax.Array, valid: jax.Array) -> _Families:
    return _Families(jnp.where(valid, roots[: len(valid)], len(valid)))


def _by_cosine(
    rows: UnitRows, pool: Pool, *, similarity: jax.Array, groups: jax.Array | None
) -> tuple[_Families, Diagnosis]:
    (listing, pairs), limit = in_turn(pool, None, groups), limit_for(similarity)
    rows = narrowed(rows, pool.valid, limit, pairs)
    announce(pairs, rows, "groups= would confine it to the rows of each group.")
    return _from_roots(cosine_components(rows, listing, limit), pool.valid), healthy()


def _by_kernel(
    kernel: Operator, pool: Pool, *, similarity: jax.Array, groups: jax.Array | None
) -> tuple[_Families, Diagnosis]:
    roots = kernel_components(kernel, pool.valid, groups, similarity)
    return _from_roots(roots, pool.valid), healthy()


_BY_KERNEL = Method(_by_kernel, {"similarity": Real(above=0), "groups": Groups()}, 2, staged=True)
_COSINE_KEYWORDS = {"similarity": Real(above=0, at_most=1), "groups": Groups()}
_BY_COSINE = Method(_by_cosine, _COSINE_KEYWORDS, 1, staged=True, bind=bind_rows)
