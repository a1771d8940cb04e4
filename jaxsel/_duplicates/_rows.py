"""Unit rows, and a cheap upper bound on their cosines that keeps the search for copies exact.

Every row x, of d columns, is scaled to unit length, so that x · y is a cosine. The *gap* of a pair
is 1 − x · y = ‖x − y‖² / 2. A pair matches if its gap is at most `limit`, which is 1 − the
threshold of similarity, plus an allowance for rounding.

Each row also gets a *head* h(x): a unit vector of w entries, w ≤ d, such that

    h(x) · h(y) ≥ x · y    for every pair.

A search (`_match.py` has the loop) then takes two steps:

1. Multiply the heads of all pairs, as one matrix product, at w multiplications a pair. A pair with
   h(x) · h(y) < 1 − limit − `Part.rounding` cannot match, and is passed over.
2. For the few pairs that pass, compute the gap from the whole rows (`Part.gaps`), and compare it
   with `limit`.

So no match is missed and none is false, for any heads that keep the bound. They decide the time.

Both kinds of head rest on the Cauchy-Schwarz inequality, u · v ≤ ‖u‖ ‖v‖:

- Dense rows. Let A, of shape (d, w − 1), have orthonormal columns, and let r(x) = x − A Aᵀx be the
  rest of x, with ‖r(x)‖² = 1 − ‖Aᵀx‖². Then h(x) = (Aᵀx, ‖r(x)‖), since
  x · y = Aᵀx · Aᵀy + r(x) · r(y) ≤ Aᵀx · Aᵀy + ‖r(x)‖ ‖r(y)‖.
  The bound is tight when the rests are short, so A holds the leading principal axes, uncentred,
  of a sample of the rows.
- Sparse rows. The columns are hashed into w buckets, and h(x)_b = ‖x_b‖ is the length of x within
  bucket b. Then x · y = Σ_b x_b · y_b ≤ Σ_b ‖x_b‖ ‖y_b‖.

A wider head costs more in step 1, and lets fewer pairs through to step 2. `narrowed` tries a few
widths on a sample, and takes the one with the least w + (share of pairs that pass) × (cost of step
2 for a pair). No widths are tried if the search is small, or under `jit`, where its size is
unknown. Dense rows are then their own heads, h(x) = x, and sparse rows get 1,024 buckets. If d is
at most the number of buckets, sparse rows are their own heads too.

In an eager call, dense rows are loaded, scaled and given heads one `Part` at a time. Sparse entries
are scaled once, into a copy. A row of zeros has no cosine. Its head is zero, so step 1 passes over
it, and it matches nothing.
"""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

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
# The most numbers that one part holds in an eager call, unless it has only `BATCH` rows.
_PART_ENTRIES = 2**25
# The widths w of a head that are tried.
_DENSE_WIDTHS, _SPARSE_WIDTHS = (16, 32, 48, 64, 96, 128), (256, 1024, 4096)
_SAMPLE = 1024  # rows that give the axes, and as many that try the widths
# If step 1 takes at most this many multiplications, no widths are tried. Narrower heads would save
# hundredths of a second, and the programs that try them take a second to compile.
_FEWEST_PRODUCTS = 2**33
# Costs, counted in multiplications of step 1: the overhead of any pair; and step 2, for each entry
# of a dense row, and for each stored entry of a sparse one.
_PAIR_COST, _DENSE_COST, _SPARSE_COST = 24, 40, 4000
_SLAB = 32  # entries of a sparse row that are looked up at once


@record
class Part:
    """A batch of m unit rows with their heads, on the device. Unused places at the end are spare.

    A *place* is a position in a part, from 0 to m − 1, as opposed to a row's number in the data.

    Attributes:
        rows: Shape (m,). Each place's row number, or n in a spare place.
        heads: Shape (m, w). Zero in a spare place, and for a row of zeros.
        full: Where the whole rows are: an array of shape (m, d) if `narrow`; the whole `SparseRows`
            for sparse data; or None if the heads are the rows themselves.
        groups: Shape (m,). Each row's group, if only rows of one group are compared.
        turns: Shape (m,). Each row's rank in the order of the search, if a row is compared only
            with those of a lower rank.
        narrow: Whether these are dense heads with w < d. The largest product of heads is then a
            poor guess at the most similar row.
    """

    rows: jax.Array
    heads: jax.Array
    full: Any
    groups: jax.Array | None = None
    turns: jax.Array | None = None
    narrow: bool = static(default=False)

    @property
    def rounding(self) -> float:
        """An upper bound on the rounding error in a product of two heads."""
        # Narrow heads are computed from all d columns, so their error grows with d.
        terms = self.full.shape[1] if self.narrow else self.heads.shape[1]
        return (terms + 64) * float(jnp.finfo(self.heads.dtype).eps)

    def gaps(self, places: jax.Array, other: "Part", theirs: jax.Array) -> jax.Array:
        """1 − cosine for each pair (this part's `places[i]`, the other's `theirs[i]`).

        It is computed as ‖x − y‖² / 2, which has no cancellation and is exactly 0 for equal rows.
        """
        if isinstance(self.full, SparseRows):
            own, others = (self.full, self.rows[places]), (other.full, other.rows[theirs])
            return (_against(*own, *others) + _against(*others, *own)) / 2
        mine, yours = (x.full if x.narrow else x.heads for x in (self, other))
        halves = jnp.full(mine.shape[1], 0.5, mine.dtype)
        return jnp.square(mine[places] - yours[theirs]) @ halves


@record
class DenseRows:
    """Dense features of shape (n, d), from which parts are loaded.

    Attributes:
        table: The features as the caller gave them, in memory or in a file.
        axes: A, of shape (d, w − 1); or None if each unit row is its own head.
    """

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
        """w, the length of a head."""
        return self.table.width if self.axes is None else self.axes.shape[1] + 1

    @property
    def held(self) -> int:
        """How many numbers a loaded row counts as, when the length of a part is chosen."""
        return self.table.width

    def load(self, rows: jax.Array) -> Part:
        """The part that holds these row numbers. A number from n on makes a spare place."""
        return _load_dense(self.table.take(rows), rows, self.size, self.axes)

    def like(self, other: "DenseRows") -> "DenseRows":
        """These rows with the other's axes. The bound holds only if both heads use the same."""
        return replace(self, axes=other.axes)

    def narrowed(self, among: jax.Array, limit: jax.Array) -> "DenseRows":
        """These rows with the cheapest width of head, judged on a sample of the mask `among`."""
        widths = tuple(width for width in _DENSE_WIDTHS if width + _PAIR_COST < self.held)
        if not widths:
            return self
        rows = _sample(among, self.size)
        axes, cheapest = _try_axes(self.load(rows).heads, limit, widths)
        best = known(cheapest, len(widths))
        return self if best == len(widths) else DenseRows(self.table, axes[best])


@stage(work="heavy")
def _load_dense(block: jax.Array, rows: jax.Array, size: int, axes: jax.Array | None) -> Part:
    """Scale a block of shape (m, d) to unit rows, and compute their heads.

    Each row is first divided by its largest magnitude, so that its squares cannot overflow.
    """
    block = jnp.where(jnp.isfinite(block) & (rows < size)[:, None], block, 0)
    peaks = row_peaks(block)
    block /= safe_divisor(peaks)[:, None]
    units = block * jax.lax.rsqrt(safe_divisor(jnp.einsum("ij,ij->i", block, block)))[:, None]
    if axes is None:
        return Part(rows, units, None)
    return Part(rows, _with_rest(units @ axes, peaks > 0, len(axes)), units, narrow=True)


def _with_rest(components: jax.Array, real: jax.Array, column_count: int) -> jax.Array:
    """Dense heads (Aᵀx, ‖r(x)‖), shape (m, w), from the `components` Aᵀx, shape (m, w − 1).

    ‖r(x)‖² = 1 − ‖Aᵀx‖² is raised by d ε, with d = `column_count`, so that the bound survives
    rounding. `real` is False for rows of zeros, whose heads stay zero.
    """
    allowance = column_count * jnp.finfo(components.dtype).eps
    rest = real * (1 + allowance) - jnp.sum(components**2, axis=1)
    return jnp.column_stack([components, jnp.sqrt(rest.clip(0))])


@stage()
def _sample(among: jax.Array, size: int) -> jax.Array:
    """The numbers of 2 × `_SAMPLE` rows spread over the mask `among`, with n if it runs out."""
    rows, used = spread(among, 2 * _SAMPLE, 2 * _SAMPLE)
    return jnp.where(used, rows, size)


@stage("widths")
def _try_axes(units: jax.Array, limit: jax.Array, widths: tuple[int, ...]) -> Any:
    """Fit principal axes to half of a sample of unit rows, and cost each width on the other half.

    Returns the axes for each of `widths`, and the position of the cheapest among those. It is past
    their end if each row had best be its own head.
    """
    fitted, tried, column_count = units[::2], units[1::2], units.shape[1]
    everywhere = jnp.ones(column_count, bool)
    axes, _ = leading_eigenpairs(
        lambda x: fitted.T @ (fitted @ x), everywhere, widths[-1], 2, units.dtype
    )
    components, real = tried @ axes, tried.any(axis=1)
    heads = [*(_with_rest(components[:, : x - 1], real, column_count) for x in widths), tried]
    costs = [x.shape[1] + _DENSE_COST * column_count * _passing(x, real, limit) for x in heads]
    return [axes[:, : x - 1] for x in widths], jnp.stack(costs).argmin()


def _passing(heads: jax.Array, real: jax.Array, limit: jax.Array) -> jax.Array:
    """The share of pairs that would reach step 2, among even rows of `heads` against odd ones."""
    passes = jnp.where(heads[::2] @ heads[1::2].T >= 1 - limit, 1.0, 0.0).sum()
    return passes / safe_divisor(real[::2].sum() * real[1::2].sum())


@record
class SparseRows:
    """Sparse unit rows, as stored entries sorted by row and then by column.

    Attributes:
        values: Each entry's value, after its row has been scaled to unit length.
        owners: Each entry's row.
        columns: Each entry's column.
        starts: Shape (n + 1,). Row i has the entries from `starts[i]` up to `starts[i + 1]`.
        column_count: d.
        buckets: How many buckets the columns are hashed into, if d is more than that.

    Its properties and methods mean what those of `DenseRows` do.
    """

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
    """The heads of these rows, shape (m, w): each bucket's length, or if d ≤ w the row itself."""
    places = jnp.full(sparse.size, len(rows)).at[rows].set(jnp.arange(len(rows)), mode="drop")
    places = places.at[sparse.owners].get(mode="fill", fill_value=len(rows))
    heads = jnp.zeros((len(rows), sparse.width), sparse.dtype)
    if sparse.column_count <= sparse.buckets:
        return heads.at[places, sparse.columns].add(sparse.values, mode="drop")
    buckets = (hashed(sparse.columns) % sparse.buckets).astype(jnp.int32)
    return jnp.sqrt(heads.at[places, buckets].add(sparse.values**2, mode="drop"))


@stage()
def _try_buckets(sparse: SparseRows, rows: jax.Array, limit: jax.Array) -> jax.Array:
    """The cost of a pair for each of `_SPARSE_WIDTHS`, judged on these sampled rows."""
    heads = [_sparse_heads(replace(sparse, buckets=x), rows) for x in _SPARSE_WIDTHS]
    in_full = _SPARSE_COST * jnp.maximum(sparse.starts[-1] / sparse.size, _SLAB)
    return jnp.stack([x.shape[1] + in_full * _passing(x, x.any(axis=1), limit) for x in heads])


class _Bisection(NamedTuple):
    """Binary searches that run side by side, each for one column among the entries of one row."""

    step: jax.Array  # how far each tries to advance next: a power of two, or 0 at the end
    places: jax.Array  # the last entry so far whose column is not beyond the one sought


def _against(own: SparseRows, rows: jax.Array, other: SparseRows, theirs: jax.Array) -> jax.Array:
    """x's share of ‖x − y‖², for each pair x = `own[rows[i]]` and y = `other[theirs[i]]`.

    It sums over the columns j stored in x: (x_j − y_j)² / 2 if y stores j too, and otherwise x_j².
    Adding y's share gives the whole. The entries of x are taken `_SLAB` at a time, and each is
    looked up among the sorted columns of y by binary search.
    """
    first, last = own.starts[rows, None], own.starts[rows + 1, None]
    start, stop = other.starts[theirs, None], other.starts[theirs + 1, None]

    def add_slab(slab: jax.Array, total: jax.Array) -> jax.Array:
        entries = first + slab * _SLAB + jnp.arange(_SLAB)
        values, columns = jnp.where(entries < last, own.values[entries], 0), own.columns[entries]

        def halve(state: _Bisection) -> _Bisection:
            further = jnp.minimum(state.places + state.step, stop - 1)
            places = jnp.where(other.columns[further] <= columns, further, state.places)
            return _Bisection(state.step // 2, places)

        longest = jnp.maximum(stop - start, 1).max()
        step = jnp.int32(1) << (31 - jax.lax.clz(longest))
        search = _Bisection(step, jnp.broadcast_to(start, entries.shape))
        places = jax.lax.while_loop(lambda state: state.step > 0, halve, search).places
        shared = (entries < last) & (start < stop) & (other.columns[places] == columns)
        terms = jnp.where(shared, (values - other.values[places]) ** 2 / 2, values**2)
        return total + terms.sum(axis=1)

    slabs = -(-(last - first).max() // _SLAB)
    return jax.lax.fori_loop(0, slabs, add_slab, jnp.zeros(len(rows), own.dtype))


UnitRows = DenseRows | SparseRows


def bind_rows(source: Any, valid: jax.Array) -> Bound[UnitRows]:
    """Check that the `valid` rows are finite, and wrap the data as `DenseRows` or `SparseRows`.

    `source` is a `Table`, sparse features or a cosine kernel. The rows come back in the place of
    `Bound.operator`, beside the diagnosis of the check.
    """
    if getattr(source, "_center", False):
        kernel, _, diagnosis = bind_compiled(source, valid, True)
        return Bound(DenseRows(Table(kernel.coordinates())), None, diagnosis)
    features = getattr(source, "features", source)
    if is_bcoo(features):
        entries, in_order, diagnosis = _unit_entries(features, valid)
        entries = when(in_order, lambda: entries, lambda: _sorted(entries))
        return Bound(_sparse_rows(entries, *features.shape), None, diagnosis)
    return Bound(DenseRows(Table(features)), None, bind_table(Table(features), valid).diagnosis)


@stage()
def _unit_entries(features: Features, valid: jax.Array) -> Any:
    """Scale sparse rows to unit length.

    Returns the entries as (rows, columns, values), whether they are sorted already, and the
    diagnosis of the check for NaN and infinity.
    """
    features, diagnosis = clean(features, valid)
    peaks = safe_divisor(row_peaks(features))
    features = map_entries(lambda x, rows: x / peaks[rows], features)
    owners, columns = features.indices.T.astype(jnp.int32)
    lengths = jnp.sqrt(safe_divisor(_exact_sums(features.data**2, owners, *features.shape)))
    steps = jnp.where(jnp.diff(owners) == 0, jnp.diff(columns), jnp.diff(owners))
    return (owners, columns, features.data / lengths[owners]), jnp.all(steps >= 0), diagnosis


def _exact_sums(terms: jax.Array, owners: jax.Array, size: int, most: int) -> jax.Array:
    """Each row's sum of up to `most` terms from 0 to 1, whatever the order of the additions.

    A GPU adds scattered floats in any order, which would give equal rows different lengths. So the
    terms are cut into digits, in a base small enough that each digit's sum fits an int32.
    """
    carried = min(most, len(terms)).bit_length()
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


@stage("size", "column_count")
def _sparse_rows(entries: Any, size: int, column_count: int) -> SparseRows:
    blank = size, column_count, 0  # an entry, so that even a matrix of zeros has one to read
    owners, columns, values = (
        jnp.append(x, jnp.array(y, x.dtype)) for x, y in zip(entries, blank, strict=True)
    )
    starts = jnp.searchsorted(owners, jnp.arange(size + 1)).astype(jnp.int32)
    return SparseRows(values, owners, columns, starts, column_count)


def narrowed(rows: UnitRows, among: jax.Array, limit: jax.Array, pairs: Any) -> UnitRows:
    """The rows with the cheapest width of head for a search of so many `pairs`.

    They are left as they are if the search is small, or that number is traced.
    """
    small = known(pairs, 0) * rows.width <= _FEWEST_PRODUCTS
    return rows if small else rows.narrowed(among, limit)


def part_length(rows: UnitRows, count: Any, bound: int) -> int:
    """The length m of each part, a multiple of `BATCH`, when `count` rows are to be loaded.

    A traced `count` cannot set a shape, so one part then holds `bound` rows, the most it can be.
    """
    if (count := known(count, None)) is None:
        return -(-bound // BATCH) * BATCH
    step = max(2 ** int(count).bit_length() // 16, BATCH)  # so that similar sizes share programs
    return max(min(-(-count // step) * step, _PART_ENTRIES // rows.held // BATCH * BATCH), BATCH)
