"""Dense *points* of modest width, whose distances stand for those of any kernel or table.

- Dense features are shifted and scaled into a `Frame`. Up to 256 columns, that is all. Wider ones
  are projected onto 128 leading directions of a sample of the rows.
- A kernel with a factor F, L = F Fᵀ, of up to 256 columns is treated as the features F.
- Other sparse features are projected onto 128 leading directions of all the rows.
- Any other kernel is projected onto 128 directions in its feature space, which are combinations of
  up to 1,024 landmark rows, as in Nyström's method.

A projected point is scaled back to its row's own length. To *bind* data is to check its valid rows
and make the operator that a method computes with.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from .._core.compilation import stage
from .._core.numerics import safe_divisor
from .._core.operators import (
    Bound,
    DenseProducts,
    Operator,
    Radial,
    Scaled,
    SparseProducts,
    bind_compiled,
    check_scale,
    power_of_two,
)
from .._core.status import Diagnosis
from .._optim import leading_eigenpairs
from ._indexing import rounded, spread
from ._table import Table, check_rows, is_faulty

_WIDEST = 256  # wider features are projected
_COMPONENTS = 128  # as many as embeddings need to keep their classes apart
# The sample that gives a table's directions has about so many entries, and a number of rows in this
# range.
_SAMPLE_ENTRIES, _SAMPLE_ROWS = 2**24, (1024, 8192)
_LANDMARKS = 1024  # rows that give the directions of a kernel without features
_COLUMNS_AT_ONCE = 64
_MEDIAN_OF = 15  # rows whose medians give a frame
_NULL = 1e-3  # a singular value below this share of the largest may be rounding
_WILDEST = 1e15  # coordinates are clipped to this, so that squared distances stay finite


class Frame(NamedTuple):
    """An origin, shape (d,), and a unit of length. Both are medians, which no outlier can spoil."""

    origin: jax.Array
    unit: jax.Array

    def place(self, block: jax.Array) -> jax.Array:
        """(block − origin) / unit, for rows of shape (m, d). NaN and infinity become 0."""
        block = jnp.where(jnp.isfinite(block), block, self.origin)
        return (block / self.unit - self.origin / self.unit).clip(-_WILDEST, _WILDEST)


def frame_of(table: Table, valid: jax.Array) -> tuple[Table, Frame]:
    """The table, with any offset that saves its digits in float32; and a frame for its rows."""
    rows = _sample_of(valid, table.own_size, _MEDIAN_OF)[0]
    table = table.near_origin(rows)
    return table, _frame(table.take(rows))


@stage("room", work="light")
def _sample_of(valid: jax.Array, size: int, room: int) -> tuple[jax.Array, jax.Array]:
    """`room` row numbers, spread over the valid rows among the first `size`.

    If those are too few they repeat, and the mask that is also returned is False for the repeats.
    """
    rows, used = spread(valid & (jnp.arange(len(valid)) < size), room, room)
    return rows[jnp.arange(room) % used.sum().clip(1)], used


@stage(work="light")
def _frame(sample: jax.Array) -> Frame:
    sample = jnp.where(jnp.isfinite(sample), sample, 0)
    origin = jnp.sort(sample, axis=0)[_MEDIAN_OF // 2]
    peaks = jnp.sort(jnp.abs(sample - origin).max(axis=1))
    # If most of the sample is one row, any other sets the scale; failing that, the row itself.
    scales = jnp.stack([peaks[_MEDIAN_OF // 2], peaks[-1], jnp.abs(origin).max(), 1])
    return Frame(origin, power_of_two(scales[jnp.argmax(scales > 0)]))


def bind_points(source: Any, valid: jax.Array) -> Bound:
    """The data as a kernel on projected points, with its checks.

    A `Table` or a Gaussian kernel gives a Gaussian on the points. Any other kernel gives their
    inner products.
    """
    if isinstance(source, Table):
        points, _, diagnosis = _of_table(source, valid)
        return Bound(Radial(DenseProducts(points), _rate(points, valid), valid), None, diagnosis)
    kernel, empty, diagnosis = bind_compiled(source, valid, True)
    if not isinstance(kernel, Radial):
        return Bound(DenseProducts(_of_kernel(kernel, valid)), empty, diagnosis)
    points, unit = _in_units(kernel.points, valid)
    rate = kernel.rate * unit * unit if kernel.may_be_narrow else _rate(points, valid)
    return Bound(replace(kernel, points=DenseProducts(points), rate=rate), empty, diagnosis)


def bind_features(source: Any, valid: jax.Array) -> Bound:
    """The data as the inner products of points that have the distances of its feature space."""
    if isinstance(source, Table):
        points, unit, diagnosis = _of_table(source, valid)
        return Bound(DenseProducts(points * unit), None, diagnosis | _check_unit(unit))
    kernel, empty, diagnosis = bind_compiled(source, valid, True)
    return Bound(DenseProducts(_of_kernel(kernel, valid)), empty, diagnosis)


_check_unit = stage()(check_scale)


def points_of(kernel: Any) -> tuple[jax.Array, Any]:
    """The points of an operator from `bind_points`, shape (n, width), and its rate or None.

    The rate is that of a Gaussian, exp(−rate ‖x − y‖²).
    """
    products, rate = kernel.radial() or (kernel, None)
    return products.points, rate


@stage(work="light")
def _rate(points: jax.Array, valid: jax.Array) -> jax.Array:
    """1 / (2σ²), for the default Gaussian bandwidth σ: σ² is the valid points' total variance."""
    shares = valid.astype(points.dtype) / safe_divisor(valid.sum())
    variance = shares @ jnp.einsum("ij,ij->i", points, points) - jnp.sum((shares @ points) ** 2)
    return rounded(0.5 / safe_divisor(variance))


def _of_kernel(kernel: Operator, valid: jax.Array) -> jax.Array:
    """Points whose distances stand for those of the kernel's feature space, at the same scale."""
    points, unit = _in_units(kernel, valid)
    return points * unit


def _in_units(kernel: Operator, valid: jax.Array) -> tuple[jax.Array, Any]:
    """Points, and the length that their unit has in the kernel's feature space."""
    if isinstance(kernel, SparseProducts) and kernel.masked:
        # A shift changes no distance, and zero is the median of a sparse column.
        kernel = replace(kernel, center=jnp.zeros_like(kernel.center))
    if isinstance(kernel, DenseProducts):
        return _of_table(Table(kernel.points), valid)[:2]
    factor = jax.eval_shape(kernel.factor)
    if factor is not None and factor.shape[1] <= _WIDEST:
        return _of_table(Table(_factor(kernel)), valid)[:2]
    return _by_kernel(kernel, valid), 1


@stage()
def _factor(kernel: Operator) -> Any:
    return kernel.factor()


def _of_table(table: Table, valid: jax.Array) -> tuple[jax.Array, jax.Array, Diagnosis]:
    """A table's points, the unit of their frame, and the check that its valid rows are finite."""
    table, frame = frame_of(table, valid)
    basis = None
    if table.width > _WIDEST:
        count = min(max(_SAMPLE_ENTRIES // table.width, _SAMPLE_ROWS[0]), _SAMPLE_ROWS[1])
        rows, used = _sample_of(valid, table.own_size, min(count, len(valid)))
        basis = _basis(table.take(rows), used, frame)
    blank = _blank(len(valid), table.width if basis is None else basis.shape[1], table.dtype)
    points, faulty = table.map_rows(_project, blank, valid, frame, basis)
    return _on_every_device(points), frame.unit, check_rows(faulty, valid, table.dtype)


@stage("size", "width", "dtype", work="light")
def _blank(size: int, width: int, dtype: Any) -> tuple[jax.Array, jax.Array]:
    return jnp.zeros((size, width), dtype), jnp.zeros(size, bool)


@stage()
def _basis(sample: jax.Array, used: jax.Array, frame: Frame) -> jax.Array:
    """The directions onto which wide rows are projected, as the columns of a (d, 128) array."""
    sample = used[:, None] * frame.place(sample)
    # Every row has the same say, so that a wild one cannot take all directions.
    sample /= safe_divisor(jnp.abs(sample).max(axis=1, keepdims=True))
    sample /= safe_divisor(jnp.linalg.norm(sample, axis=1, keepdims=True))
    return sample.T @ _directions(DenseProducts(sample), used)


def _directions(kernel: Operator, used: jax.Array) -> jax.Array:
    """Orthonormal directions in the feature space, as combinations of the kernel's rows.

    One step of subspace iteration finds the strong components, and a random blend of the weak
    ones. Exact components would hold 128 topics of a corpus, and nothing of all the others.
    """
    width = min(_COMPONENTS, len(used))
    vectors, singular = leading_eigenpairs(kernel.matmul, used, width, 1, kernel.dtype)
    return jnp.where(singular > _NULL * singular[0], vectors / safe_divisor(singular), 0)


@stage()
def _project(
    block: jax.Array, rows: jax.Array, valid: jax.Array, frame: Frame, basis: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """A block's points, with zero in the padding; and which of its rows are not finite."""
    points = valid[rows, None] * frame.place(block)
    if basis is not None:
        points = _at_length(points @ basis, jnp.sum(points**2, axis=1))
    return points, is_faulty(block)


def _at_length(points: jax.Array, squares: jax.Array) -> jax.Array:
    """The points, rescaled to the squared lengths `squares` that they had before projection.

    Otherwise all rows that lie far from the directions would meet at the origin.
    """
    return points * jnp.sqrt(squares.clip(0) / safe_divisor(jnp.sum(points**2, axis=1)))[:, None]


@stage()
def _by_kernel(kernel: Operator, valid: jax.Array) -> jax.Array:
    """Points of up to 128 columns, for sparse features or a kernel with no narrow factor."""
    if isinstance(kernel, SparseProducts):
        points = kernel.matmul(_directions(kernel, valid))
    else:
        rows, used = spread(valid, _LANDMARKS, min(_LANDMARKS, len(valid)))
        weights = _directions(Scaled(kernel.take(rows), used.astype(kernel.dtype)), used)
        spare = 0, -len(rows) % _COLUMNS_AT_ONCE
        blocks = jnp.pad(rows, spare).reshape(-1, _COLUMNS_AT_ONCE)
        weights = jnp.pad(weights, (spare, (0, 0))).reshape(*blocks.shape, -1)
        start = jnp.zeros((kernel.size, weights.shape[2]), kernel.dtype)
        points, _ = jax.lax.scan(
            lambda x, y: (x + kernel.columns(y[0]) @ y[1], None), start, (blocks, weights)
        )
    return _on_every_device(_at_length(points, kernel.diagonal()))


def _on_every_device(points: jax.Array) -> jax.Array:
    """The points, replicated over the mesh, since a search gathers from all over the pool."""
    mesh = jax.sharding.get_abstract_mesh()
    return jax.lax.with_sharding_constraint(points, PartitionSpec()) if mesh.auto_axes else points
