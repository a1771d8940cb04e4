"""Sparse similarities: the caller's own, or those of each row's nearest neighbours.

A `Graph` stores its matrix as `Edges`, in *lines* of one width. A line holds some entries of one
row of the matrix, which is the line's *client*: their column numbers, or *candidates*, and their
values. A row with many entries takes several lines. An unused place has the candidate n. Every row
has a place for its diagonal entry, even if that is zero.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._calls import Method, compute_with
from .._core.compilation import placed_like, stage
from .._core.inputs import (
    Count,
    Features,
    Pool,
    as_count,
    as_features,
    as_matrix,
    as_real,
    is_jax_sparse,
    is_scipy,
)
from .._core.operators import Bound, DenseProducts, Kernel, Operator, check_finite, with_frame
from .._core.records import per_row, record, static, with_fields
from .._core.status import SelectionError, healthy
from .._core.tracing import is_traced
from .._graph import Edges, SparseSimilarities
from .._neighbors import Effort, Table, as_table, bind_points, nearest_neighbors, top_rows
from ._cosine import Cosine
from ._gaussian import Gaussian

# The most entries in a line. XLA takes two passes to reduce along a longer one.
_WIDEST_LINE = 32
# The search for `neighbors` compares each row with up to 2¹⁵ others, so up to that n it is exact.
_THOROUGH = Effort(longest=2**15, probes=16, exact=True)
# Dense features with more entries than this are projected to fewer columns for the search.
_MOST_LOADED_ENTRIES = 2**28


class Graph(Kernel):
    """Sparse similarities that stay sparse: entry (i, j) is how well j stands for i.

    The matrix need not be symmetric or definite, so only `select`, `facility_location`, `survey`
    and `deduplicate` take it. A missing or zero diagonal counts as the row's largest entry, and a
    negative entry as none.

    Args:
        matrix: Square: SciPy sparse, `BCOO` or dense. Turn distances into similarities first.

    >>> import jaxsel, scipy.sparse
    >>> links = scipy.sparse.csr_array([[0, 0.9, 0], [0, 1, 0], [0, 0.5, 0]])
    >>> jaxsel.facility_location(jaxsel.kernels.Graph(links), 1).indices.tolist()
    [1]
    """

    _is_graph = True

    _edges: Edges  # each row has one slot for its diagonal
    _size: int = static()
    _readable: bool = static()  # whether it may be read as a matrix: only by its own methods

    def __init__(self, matrix: Features) -> None:
        if not (is_scipy(matrix) or is_jax_sparse(matrix)):
            matrix = as_matrix(matrix, "A Graph's matrix")
        shape = matrix.shape
        if len(shape) != 2 or not shape[0] == shape[1] > 0:
            raise SelectionError(f"A Graph's matrix must be square, but has shape {shape}.")
        if is_jax_sparse(matrix):
            edges = _from_entries(as_features(matrix))
        elif is_traced(matrix):
            rows = jnp.arange(shape[0], dtype=jnp.int32)
            edges = Edges(jnp.broadcast_to(rows, shape), matrix, rows)
        else:
            edges = Edges(*placed_like(_from_rows(matrix), matrix))
        vars(self).update(_edges=edges, _size=shape[0], _readable=False)

    @property
    def size(self) -> int:
        return self._size

    def _bind(self, valid: jax.Array) -> Bound[Operator]:
        edges = self._edges
        candidates, values, clients = edges
        real = valid[clients][:, None] & edges.read(valid) & (candidates < self.size)
        broken = jnp.any(real & ~jnp.isfinite(values), axis=1)
        values = jnp.where(real & jnp.isfinite(values), values.clip(0), 0)
        missing = real & (candidates == clients[:, None]) & (values == 0)
        values = jnp.where(missing, edges.best(values)[:, None], values)
        operator = SparseSimilarities(edges._replace(values=values), valid)
        finite = check_finite(jnp.zeros_like(valid).at[clients].max(broken), values.dtype)
        return Bound(operator.entries() if self._readable else operator, None, finite)

    def _evaluate(self, method: Any, *args: jax.Array) -> jax.Array:
        return Kernel._evaluate(with_fields(self, _readable=True), method, *args)


def _from_rows(matrix: Any) -> Any:
    """The candidates, values and clients of the `Edges` of a SciPy or dense matrix, in NumPy.

    A long row takes several lines, so that it does not widen the others.
    """
    import scipy.sparse

    entries = scipy.sparse.coo_array(matrix if is_scipy(matrix) else np.asarray(matrix))
    size, own = entries.shape[0], np.arange(entries.shape[0], dtype=np.int32)
    values = as_real(entries.data, "A Graph's matrix")
    positions = tuple(np.append(axis, own) for axis in entries.coords)
    rows = scipy.sparse.csr_array((np.append(values, np.zeros(size, values.dtype)), positions))
    lengths = np.diff(rows.indptr)
    # Choose the width w that stores the fewest numbers. A line counts as w + 1, for its client.
    width = min(range(1, _WIDEST_LINE + 1), key=lambda w: (w + 1) * int(np.sum(-(-lengths // w))))
    lines = -(-lengths // width)
    places = np.arange(rows.nnz) + np.repeat(
        width * (lines.cumsum() - lines) - rows.indptr[:-1], lengths
    )
    candidates = np.full((lines.sum(), width), size, np.int32)
    values = np.zeros(candidates.shape, jax.dtypes.canonicalize_dtype(values.dtype))
    with np.errstate(over="ignore"):
        candidates.ravel()[places], values.ravel()[places] = rows.indices, rows.data
    return candidates, values, np.repeat(own, lines)


@stage()
def _from_entries(matrix: Any) -> Edges:
    """The `Edges` of a BCOO matrix: a line for each diagonal entry, and for each stored entry.

    The lines have width 1, since a traced matrix does not tell the lengths of its rows.
    """
    size, (rows, columns) = matrix.shape[0], matrix.indices.T.astype(jnp.int32)
    own = jnp.arange(size, dtype=jnp.int32)
    diagonal = (
        jnp.zeros(size, matrix.dtype)
        .at[jnp.where(rows == columns, rows, size)]
        .add(matrix.data, mode="drop")
    )
    columns = jnp.where((rows == columns) | (rows >= size), size, columns)
    candidates, values = jnp.append(own, columns), jnp.append(diagonal, matrix.data)
    return Edges(candidates[:, None], values[:, None], jnp.append(own, rows.clip(max=size - 1)))


def neighbors(data: Kernel | Features, count: int, *, valid: ArrayLike | None = None) -> Graph:
    """The `Graph` of each row's similarities to itself and its `count` nearest other rows.

    Passing it to several calls saves building it again. For k picks, `count` should be about
    3 n / k or more. Dense features are searched in time linear in n. That is exact up to 32,768
    rows, unless they have over 2²⁸ entries: those are first projected to fewer columns, so their
    neighbours and similarities are approximate. Sparse features and other kernels are searched
    exactly, in time n².

    Args:
        data: Features, which get `kernels.Gaussian(features)`; or a kernel.
        count: How many neighbours each row has, at most n − 1.
        valid: A mask whose False rows are padding.

    >>> from jaxsel import kernels
    >>> (kernels.neighbors([[0], [1], [3]], 1).matrix() > 0).astype(int).tolist()
    [[1, 1, 0], [1, 1, 0], [0, 1, 1]]
    """
    source, count = as_table(data, Gaussian), as_count(count, "count", minimum=1)
    if count >= source.size:
        raise SelectionError(f"count must be below the {source.size} rows, but is {count}.")
    method = _BY_COSINE if isinstance(source, Cosine) else _BY_KERNEL
    if isinstance(source, Table) and source.size * source.width > _MOST_LOADED_ENTRIES:
        method = _ON_POINTS
    elif isinstance(source, Table):
        source = with_frame(Gaussian(source.features), data)
    lists = compute_with(method, source, valid=valid, count=count)
    graph = object.__new__(Graph)
    edges = Edges(lists.rows, lists.values, lists.own)
    vars(graph).update(_edges=edges, _size=source.size, _readable=False)
    return graph


@record
class _Lists:
    """For each row: its neighbours and similarities, shape (n, count + 1), and its own number."""

    rows: jax.Array = per_row()
    values: jax.Array = per_row()
    own: jax.Array = per_row()


def _search(kernel: Operator, pool: Pool, *, count: int, unit_rows: bool = False) -> Any:
    """Each row's `count` most similar rows and itself, as `_Lists`; and an empty list of checks.

    A Gaussian kernel on dense features is searched by distance, and so is a cosine, for which
    `unit_rows` is set. Any other kernel is read whole.
    """
    products, rate = kernel.radial() or (kernel, None)
    if not isinstance(products, DenseProducts) or (rate is None and not unit_rows):
        found = top_rows(kernel, jnp.arange(kernel.size), pool.valid, count + 1)
        return _with_diagonal(kernel, pool.valid, *found), healthy()
    points, rows = products.points, kernel.diagonal() > 0
    indices, distances = nearest_neighbors(points, points, count + 1, rows, rows, _THOROUGH)
    values = 1 - distances / 2 if rate is None else jnp.exp(-rate * distances)
    return _with_diagonal(kernel, pool.valid, indices, values), healthy()


_BY_KERNEL = Method(_search, {"count": Count()}, 1, staged=True)
_BY_COSINE = replace(_BY_KERNEL, function=partial(_search, unit_rows=True))
_ON_POINTS = replace(_BY_KERNEL, bind=bind_points)


@stage()
def _with_diagonal(
    kernel: Operator, valid: jax.Array, indices: jax.Array, values: jax.Array
) -> _Lists:
    """The lists, with each row in its own: in place of its last neighbour, unless it is there."""
    rows = jnp.arange(len(indices), dtype=jnp.int32)
    indices = jnp.where(valid[:, None] & (values > -jnp.inf), indices, len(rows))
    absent = ~jnp.any(indices == rows[:, None], axis=1)
    indices = indices.at[:, -1].set(jnp.where(absent, rows, indices[:, -1]))
    values = jnp.where(indices == rows[:, None], kernel.diagonal()[:, None], values)
    return _Lists(indices, values.clip(0), rows)
