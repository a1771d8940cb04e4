"""Linking every pair of rows that reaches a threshold, into a forest of connected components.

The forest is an array of each row's parent, and a tree's root is its first row (`_forest.py`). By
cosine, the pairs are met a tile at a time: `TILE` queries against `CHUNK` references. No list of
pairs is kept, so memory is linear in n. For each tile:

1. Multiply the rows' heads: short vectors whose products bound the cosines from above (`_rows.py`).
2. Pass over the pairs whose bound is too low, or whose rows are in one tree already.
3. While many pairs remain, as in a crowd of copies, try only each row's likeliest partner: the row
   of another tree with the highest bound. This is a round of Borůvka's algorithm for spanning
   trees. It at least halves the crowd's trees, and step 2 then passes over their pairs.
4. Compare the remaining pairs in full, and link those that reach the threshold.

Blocks of tiles run side by side, each on its own copy of the forest, and the copies are merged.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import peak_along, stage
from .._core.operators import Operator
from .._neighbors import Tile, fold_blocks, known, repeat, scan
from ._by_kernel import block_width, similar_to, with_entries
from ._forest import find_roots, flattened, link
from ._match import CHUNK, TILE, Listing, flag_pairs, for_flagged_pairs, parts_of, stretch_of_groups
from ._rows import Part, UnitRows

_TILES_IN_A_BLOCK = 8
_MANY_PAIRS = 4096  # with more open pairs in a tile, step 3 is cheaper than comparing them all


def cosine_components(rows: UnitRows, listing: Listing, limit: jax.Array) -> jax.Array:
    """Each row's root, where listed rows of one group are linked if 1 − cosine ≤ `limit`.

    The listing is loaded in parts, and each part meets itself and the earlier ones that can share a
    group with it. The result has shape (n + 1,), whose last entry stands for no row.
    """
    forest = _alone(listing)
    for queries, start in parts_of(rows, listing):
        length = len(queries.rows)
        skipped = known(_of_earlier_groups(listing, queries), 0) // length * length if start else 0
        earlier = itertools.islice(parts_of(rows, listing, skipped), (start - skipped) // length)
        for references, first in itertools.chain(earlier, [(queries, start)]):
            blocks = -(-length // (TILE * _TILES_IN_A_BLOCK))
            arguments = blocks, forest, queries, references, start - first, limit
            forest = fold_blocks(_link_block, _merged, blocks, forest, *arguments, title="Linking")
    return forest


@stage(work="light")
def _alone(listing: Listing) -> jax.Array:
    """The forest with no links: n roots, and one more for the row number n that pads a part."""
    return jnp.arange(len(listing.rows) + 1, dtype=jnp.int32)


@stage(work="light")
def _of_earlier_groups(listing: Listing, part: Part) -> jax.Array:
    """How many of the listed rows come before the group that a part starts in."""
    if listing.groups is None or part.groups is None:
        return jnp.int32(0)
    listed = jnp.arange(len(listing.rows)) < listing.length
    return jnp.sum(listed & (listing.groups[listing.rows] < part.groups[0]))


@stage()
def _merged(forest: jax.Array, other: jax.Array) -> jax.Array:
    """The forest with the links of both, in which each row's parent is its root."""
    return flattened(link(forest, jnp.arange(len(forest), dtype=jnp.int32), other))


class _Open(NamedTuple):
    """The pairs of a tile that may yet join two trees."""

    forest: jax.Array
    flags: jax.Array  # a bit for each such pair, from `flag_pairs`
    total: jax.Array  # how many they are
    shrinking: jax.Array  # whether they are fewer than before the last round


@stage(work="heavy")
def _link_block(
    number: jax.Array,
    blocks: int,
    forest: jax.Array,
    queries: Part,
    references: Part,
    lead: int,
    limit: jax.Array,
) -> jax.Array:
    """Link every `blocks`-th tile of queries to the references that are listed before its end.

    The first query is listed `lead` places after the first reference.

    This block starts at tile `number`. Later tiles have more references, so taking every
    `blocks`-th shares the work evenly. `mine` are positions in a tile of queries, and `theirs` are
    positions in the part of references.
    """
    places = jnp.arange(len(references.rows), dtype=jnp.int32)
    nonzero = references.heads.any(axis=1)

    def link_tile(turn: jax.Array, forest: jax.Array) -> jax.Array:
        own = (number + turn * blocks) * TILE + jnp.arange(TILE, dtype=jnp.int32)
        heads = queries.heads[own].T
        asking = heads.any(axis=0)
        least = jnp.where(asking, 1 - limit - references.rounding, jnp.inf)
        stop = jnp.where(asking.any(), jnp.minimum(lead + own[-1] + 1, len(places)), 0)
        start, stop = jnp.int32(0), stop.astype(jnp.int32)
        if references.groups is not None and queries.groups is not None:
            start, stop = stretch_of_groups(queries.groups[own], references.groups, places, stop)

        def allowed(theirs: jax.Array, mine: jax.Array) -> jax.Array:
            if references.groups is None or queries.groups is None:
                return nonzero[theirs]
            return nonzero[theirs] & (references.groups[theirs] == queries.groups[own[mine]])

        def link_if_near(forest: jax.Array, theirs: jax.Array, mine: jax.Array) -> jax.Array:
            near = queries.gaps(own[mine], references, theirs) <= limit
            near &= asking[mine] & allowed(theirs, mine)
            rows = queries.rows[own[mine]]
            return link(forest, rows, jnp.where(near, references.rows[theirs], rows))

        def link_chunk(forest: jax.Array, tile: Tile) -> jax.Array:
            rows = jnp.concatenate([references.rows[tile.rows], queries.rows[own]])

            def bounds(roots: jax.Array) -> jax.Array:
                """The tile's bounds, with −inf for the pairs that share a tree or may not link."""
                apart = roots[:-TILE, None] != roots[-TILE:]
                apart &= allowed(tile.rows[:, None], jnp.arange(TILE))
                return jnp.where(apart, tile.values, -jnp.inf)

            def still_open(forest: jax.Array, before: jax.Array) -> _Open:
                forest, roots = find_roots(forest, rows)
                flags = flag_pairs(tile._replace(values=bounds(roots)), least)
                total = jax.lax.population_count(flags).sum(dtype=jnp.int32)
                return _Open(forest, flags, total, total < before)

            def link_likeliest(state: _Open) -> _Open:
                theirs, mine = _likeliest_pairs(bounds(state.forest[rows]))
                return still_open(link_if_near(state.forest, tile.rows[theirs], mine), state.total)

            state = jax.lax.while_loop(
                lambda state: state.shrinking & (state.total > _MANY_PAIRS),
                link_likeliest,
                still_open(forest, jnp.int32(tile.values.size + 1)),
            )
            return for_flagged_pairs(state.flags, tile.rows, link_if_near, state.forest)

        return scan(
            lambda x: references.heads[x] @ heads, link_chunk, forest, places, (start, stop), CHUNK
        )

    turns = -(-(len(queries.rows) // TILE - number) // blocks)
    return jax.lax.fori_loop(0, jnp.int32(turns), link_tile, forest)


def _likeliest_pairs(scores: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The (rows, columns) of the highest entry in each row of `scores`, and then in each column."""
    rows, columns = (jnp.arange(length, dtype=jnp.int32) for length in scores.shape)
    best_rows, best_columns = (peak_along(scores, axis)[0] for axis in (0, 1))
    return jnp.concatenate([rows, best_rows]), jnp.concatenate([best_columns, columns])


class _Columns(NamedTuple):
    forest: jax.Array
    left: jax.Array  # how many of a kernel's columns are yet to be read


def kernel_components(
    kernel: Operator, valid: jax.Array, groups: jax.Array | None, threshold: jax.Array
) -> jax.Array:
    """Each row's root, shape (n,), where rows are linked if the kernel reaches the `threshold`.

    The kernel is read a block of columns at a time. While the block has a similar pair in different
    trees, each row and each column is linked to one such partner.
    """
    start = _Columns(*jax.device_put((np.arange(len(valid), dtype=np.int32), np.int32(len(valid)))))
    arguments = with_entries(kernel), valid, groups, threshold
    return repeat(_link_columns, lambda x: x.left, start, *arguments, title="Linking").forest


@stage()
def _link_columns(
    state: _Columns,
    kernel: Operator,
    valid: jax.Array,
    groups: jax.Array | None,
    threshold: jax.Array,
) -> _Columns:
    """Link all the similar pairs in the last block of columns that has not been read."""
    width = block_width(len(valid))
    block = jnp.maximum(state.left - 1 - jnp.arange(width, dtype=jnp.int32), 0)
    similar = similar_to(kernel, block, threshold, groups)[0] & valid[:, None] & valid[block]

    def still_open(roots: jax.Array) -> jax.Array:
        return similar & (roots[:, None] != roots[block])

    def link_some(roots: jax.Array) -> jax.Array:
        rows, columns = _likeliest_pairs(still_open(roots).astype(jnp.float32))
        return flattened(link(roots, rows, jnp.where(similar[rows, columns], block[columns], rows)))

    roots = jax.lax.while_loop(lambda x: still_open(x).any(), link_some, state.forest)
    return _Columns(roots, state.left - width)
