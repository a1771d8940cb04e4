"""Rows of unit length, loaded a part at a time, each with a narrow head.

The product of two heads is no less than the rows' cosine, so only pairs whose heads pass a
threshold need be compared in full. For dense rows the head is their leading principal components,
and then the length of the rest: x · y ≤ head(x) · head(y) + ‖rest(x)‖ ‖rest(y)‖. For sparse rows it
holds the length within each bucket of columns, and the bound is again Cauchy and Schwarz's.
"""

import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from .._core.compilation import stage
from .._core.inputs import Features, is_bcoo
from .._core.numerics import safe_divisor
from .._core.operators import Bound, bind_compiled, clean, map_entries, row_peaks
from .._core.records import record, static
from .._neighbors import Table, bind_table, hashed, known, spread, when
from .._optim import leading_eigenpairs

BATCH = 1024  # the rows of a part are a multiple of this
_PART_ENTRIES = 2**25
_DENSE_WIDTHS, _SPARSE_WIDTHS = (16, 32, 48, 64, 96, 128), (256, 1024, 4096)
_SAMPLE = 1024  # rows that give the axes, and as many that try the widths
_FEWEST_PAIRS = 2**23  # fewer are compared in full before a width could be chosen
# In multiplications: what a pair costs beyond its heads' product; and comparing it in full, for
# each entry of a dense row or a sparse one.
_PAIR_COST, _DENSE_COST, _SPARSE_COST = 24, 40, 4000
_SLAB = 32  # entries of a sparse row that are looked up at once


@record
class Part:
    """Some rows, on the device.

    Attributes:
        rows: Their numbers, with the table's size in the spare places.
        heads: Zero in the spare places, and for a row of zeros.
        full: The whole rows.
        groups: Each one's group, if only rows of one group are compared.
        turns: Likewise, if a row is compared only with those of earlier turns.
        narrow: Whether the heads' products are too loose to find the nearest row by.
    """

    rows: jax.Array
    heads: jax.Array
    full: Any
    groups: jax.Array | None = None
    turns: jax.Array | None = None
    narrow: bool = static(default=False)

    @property
    def rounding(self) -> float:
        """More than any product of heads is off by."""
        width = self.full.shape[1] if self.narrow else self.heads.shape[1]
        return (width + 64) * float(jnp.finfo(self.heads.dtype).eps)

    def gaps(self, places: jax.Array, other: "Part", theirs: jax.Array) -> jax.Array:
        """One less the cosine for each pair, from the rows' difference: 0 for equal rows."""
        if isinstance(self.full, SparseRows):
            own, others = (self.full, self.rows[places]), (other.full, other.rows[theirs])
            return (_against(*own, *others) + _against(*others, *own)) / 2
        mine, yours = (x.full if x.narrow else x.heads for x in (self, other))
        halves = jnp.full(mine.shape[1], 0.5, mine.dtype)
        return jnp.square(mine[places] - yours[theirs]) @ halves


@record
class DenseRows:
    table: Table
    axes: jax.Array | None = None

    @property
    def size(self) -> int:
        return self.table.size

    @property
    def dtype(self) -> Any:
        return self.table.dtype

    @property
    def width(self) -> int:
        return self.table.width if self.axes is None else self.axes.shape[1] + 1

    @property
    def held(self) -> int:
        """The entries that a loaded row takes."""
        return self.table.width

    def load(self, rows: jax.Array) -> Part:
        return _load_dense(self.table.take(rows), rows, self.size, self.axes)

    def like(self, other: "DenseRows") -> "DenseRows":
        """With heads that can be multiplied by the other's."""
        return replace(self, axes=other.axes)

    def narrowed(self, among: jax.Array, limit: jax.Array) -> "DenseRows":
        widths = tuple(width for width in _DENSE_WIDTHS if width + _PAIR_COST < self.held)
        if not widths:
            return self
        rows = _sample(among, self.size)
        axes, costs = _try_axes(self.load(rows).heads, limit, widths)
        best = known(costs.argmin(), len(widths))
        return self if best == len(widths) else DenseRows(self.table, axes[:, : widths[best] - 1])


@stage(work="heavy")
def _load_dense(block: jax.Array, rows: jax.Array, size: int, axes: jax.Array | None) -> Part:
    block = jnp.where(jnp.isfinite(block) & (rows < size)[:, None], block, 0)
    peaks = row_peaks(block)
    block /= safe_divisor(peaks)[:, None]
    units = block * jax.lax.rsqrt(safe_divisor(jnp.einsum("ij,ij->i", block, block)))[:, None]
    if axes is None:
        return Part(rows, units, None)
    return Part(rows, _with_rest(units @ axes, peaks > 0, len(axes)), units, narrow=True)


def _with_rest(components: jax.Array, real: jax.Array, width: int) -> jax.Array:
    """The length of the rest is rounded up, so that the bound holds."""
    rest = real * (1 + width * jnp.finfo(components.dtype).eps) - jnp.sum(components**2, axis=1)
    return jnp.column_stack([components, jnp.sqrt(rest.clip(0))])


@stage()
def _sample(among: jax.Array, size: int) -> jax.Array:
    rows, used = spread(among, 2 * _SAMPLE, 2 * _SAMPLE)
    return jnp.where(used, rows, size)


@stage("widths")
def _try_axes(units: jax.Array, limit: jax.Array, widths: tuple[int, ...]) -> Any:
    """Principal axes from half of a sample; what a pair costs at each width, and then in full."""
    fitted, tried, width = units[::2], units[1::2], units.shape[1]
    everywhere = jnp.ones(width, bool)
    axes, _ = leading_eigenpairs(
        lambda x: fitted.T @ (fitted @ x), everywhere, widths[-1], 2, units.dtype
    )
    components, real = tried @ axes, tried.any(axis=1)
    heads = [*(_with_rest(components[:, : x - 1], real, width) for x in widths), tried]
    costs = [x.shape[1] + _DENSE_COST * width * _passing(x, real, limit) for x in heads]
    return axes, jnp.stack(costs)


def _passing(heads: jax.Array, real: jax.Array, limit: jax.Array) -> jax.Array:
    """The share of the pairs that pass."""
    passes = jnp.where(heads[::2] @ heads[1::2].T >= 1 - limit, 1.0, 0.0).sum()
    return passes / safe_divisor(real[::2].sum() * real[1::2].sum())


@record
class SparseRows:
    """Entries sorted by row and column. Row i has those from `starts[i]` to `starts[i + 1]`."""

    values: jax.Array
    owners: jax.Array
    columns: jax.Array
    starts: jax.Array
    column_count: int = static()
    buckets: int = static(default=_SPARSE_WIDTHS[1])

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def width(self) -> int:
        return min(self.column_count, self.buckets)

    held = width

    def load(self, rows: jax.Array) -> Part:
        return Part(rows, _sparse_heads(self, rows), self)

    def like(self, other: "SparseRows") -> "SparseRows":
        return replace(self, buckets=other.buckets)

    def narrowed(self, among: jax.Array, limit: jax.Array) -> "SparseRows":
        best = known(_try_buckets(self, _sample(among, self.size), limit).argmin(), 1)
        return replace(self, buckets=_SPARSE_WIDTHS[best])


@stage()
def _sparse_heads(sparse: SparseRows, rows: jax.Array) -> jax.Array:
    """The rows themselves, if they have so few columns."""
    places = jnp.full(sparse.size, len(rows)).at[rows].set(jnp.arange(len(rows)), mode="drop")
    places = places.at[sparse.owners].get(mode="fill", fill_value=len(rows))
    heads = jnp.zeros((len(rows), sparse.width), sparse.dtype)
    if sparse.column_count <= sparse.buckets:
        return heads.at[places, sparse.columns].add(sparse.values, mode="drop")
    buckets = (hashed(sparse.columns) % sparse.buckets).astype(jnp.int32)
    return jnp.sqrt(heads.at[places, buckets].add(sparse.values**2, mode="drop"))


@stage()
def _try_buckets(sparse: SparseRows, rows: jax.Array, limit: jax.Array) -> jax.Array:
    heads = [_sparse_heads(replace(sparse, buckets=x), rows) for x in _SPARSE_WIDTHS]
    in_full = _SPARSE_COST * jnp.maximum(sparse.starts[-1] / sparse.size, _SLAB)
    return jnp.stack([x.shape[1] + in_full * _passing(x, x.any(axis=1), limit) for x in heads])


def _against(own: SparseRows, rows: jax.Array, other: SparseRows, theirs: jax.Array) -> jax.Array:
    """Each row's part of a squared difference: its own columns, and half of the shared ones."""
    first, last = own.starts[rows, None], own.starts[rows + 1, None]
    start, stop = other.starts[theirs, None], other.starts[theirs + 1, None]

    def add_slab(slab: jax.Array, total: jax.Array) -> jax.Array:
        entries = first + slab * _SLAB + jnp.arange(_SLAB)
        values, columns = jnp.where(entries < last, own.values[entries], 0), own.columns[entries]

        def halve(state: Any) -> Any:
            step, places = state
            further = jnp.minimum(places + step, stop - 1)
            return step // 2, jnp.where(other.columns[further] <= columns, further, places)

        longest = jnp.maximum(stop - start, 1).max()
        search = jnp.int32(1) << (31 - jax.lax.clz(longest)), jnp.broadcast_to(start, entries.shape)
        places = jax.lax.while_loop(lambda state: state[0] > 0, halve, search)[1]
        shared = (entries < last) & (start < stop) & (other.columns[places] == columns)
        terms = jnp.where(shared, (values - other.values[places]) ** 2 / 2, values**2)
        return total + terms.sum(axis=1)

    slabs = -(-(last - first).max() // _SLAB)
    return jax.lax.fori_loop(0, slabs, add_slab, jnp.zeros(len(rows), own.dtype))


UnitRows = DenseRows | SparseRows


def bind_rows(source: Any, valid: jax.Array) -> Bound:
    """The rows of a `Table`, of sparse features or of a cosine kernel, once they are checked."""
    if getattr(source, "_center", False):
        kernel, _, diagnosis = bind_compiled(source, valid, True)
        return Bound(DenseRows(Table(kernel.coordinates())), None, diagnosis)  # type: ignore[arg-type]
    features = getattr(source, "features", source)
    if is_bcoo(features):
        entries, in_order, diagnosis = _unit_entries(features, valid)
        entries = when(in_order, lambda: entries, lambda: _sorted(entries))
        return Bound(_sparse_rows(entries, *features.shape), None, diagnosis)  # type: ignore[arg-type]
    return Bound(DenseRows(Table(features)), None, bind_table(Table(features), valid).diagnosis)  # type: ignore[arg-type]


@stage()
def _unit_entries(features: Features, valid: jax.Array) -> Any:
    features, diagnosis = clean(features, valid)
    peaks = safe_divisor(row_peaks(features))
    features = map_entries(lambda x, rows: x / peaks[rows], features)
    owners, columns = features.indices.T.astype(jnp.int32)
    lengths = jnp.sqrt(safe_divisor(_exact_sums(features.data**2, owners, *features.shape)))
    steps = jnp.where(jnp.diff(owners) == 0, jnp.diff(columns), jnp.diff(owners))
    return (owners, columns, features.data / lengths[owners]), jnp.all(steps >= 0), diagnosis


def _exact_sums(terms: jax.Array, owners: jax.Array, size: int, width: int) -> jax.Array:
    """Each row's sum of at most `width` terms from 0 to 1, whatever the order of the additions.

    A GPU adds scattered floats in any order, which would give equal rows different lengths. So the
    terms are cut into digits, in a base small enough that each digit's sum fits an int32.
    """
    carried = min(width, len(terms)).bit_length()
    bits, sums = max(31 - carried, 1), []
    for place in range(1, -(-(jnp.finfo(terms.dtype).nmant + 1 + carried) // bits) + 1):
        digits, terms = jnp.floor(terms * 2.0**bits), terms * 2.0**bits
        total = jax.ops.segment_sum(digits.astype(jnp.int32), owners, size)
        sums.append(total.astype(terms.dtype) * 2.0 ** (-bits * place))
        terms -= digits
    return functools.reduce(jnp.add, reversed(sums))


@stage()
def _sorted(entries: Any) -> Any:
    return tuple(jax.lax.sort(entries, num_keys=2))


@stage("size", "width")
def _sparse_rows(entries: Any, size: int, width: int) -> SparseRows:
    # One blank entry, so that even a matrix of zeros has one to read.
    owners, columns, values = (
        jnp.append(x, jnp.array(y, x.dtype)) for x, y in zip(entries, (size, width, 0), strict=True)
    )
    starts = jnp.searchsorted(owners, jnp.arange(size + 1)).astype(jnp.int32)
    return SparseRows(values, owners, columns, starts, width)


def narrowed(rows: UnitRows, among: jax.Array, limit: jax.Array, pairs: Any) -> UnitRows:
    """With the heads at which so many pairs are compared soonest, if their number is known."""
    return rows.narrowed(among, limit) if known(pairs, 0) > _FEWEST_PAIRS else rows


def part_length(rows: UnitRows, count: Any, bound: int) -> int:
    """How many of `count` rows are loaded at once. If that is traced, all `bound` are."""
    if (count := known(count, None)) is None:
        return -(-bound // BATCH) * BATCH
    step = max(2 ** int(count).bit_length() // 16, BATCH)  # so that similar sizes share programs
    return max(min(-(-count // step) * step, _PART_ENTRIES // rows.held // BATCH * BATCH), BATCH)
