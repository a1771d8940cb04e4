"""A labelled pool as all the steps of `prune` see it: its targets, its copies and its features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import stage
from .._core.numerics import uniforms_at
from .._neighbors import order_by
from ..extend import Operator, Pool
from ._blocks import RowList
from ._features import LANDMARKS, Basis, Frame, features_of
from ._labels import Labels

SAMPLE = 2**15  # rows that stand for a larger pool, in fitting and in judging a model
_MATES = 30  # the most rows of its own group that vote on a row's label
# A cluster has at least 3 rows and a quarter of its class, or 30 rows and a hundredth of the pool.
_FEWEST, _CLASS_SHARE, _POOL_SHARE = 3, 0.25, 0.01


class Groups(NamedTuple):
    """Groups of equal or nearly equal rows, each of which has one leader. All have shape (n,).

    A group is taken for one record that was stored many times, whose rows may not vouch for each
    other. In two cases they were evidently labelled one by one, and so they may. One is a group
    whose labels differ. The other is a cluster: a large part of its class or of the pool, such as
    one face's photographs, or a common row of a table.
    """

    leaders: jax.Array  # the leader of each row's group
    independent: jax.Array  # whether the row's group was labelled one by one
    is_cluster: jax.Array  # whether it is a cluster
    order: jax.Array  # the rows by group, and at random within each
    places: jax.Array  # each row's position in `order`
    starts: jax.Array  # where each row's group starts in `order`
    sizes: jax.Array  # of each row's group

    def mates(self, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Other rows of each row's group, shape (rows, 30), and the mask of those that may vote."""
        steps, starts, sizes = jnp.arange(1, _MATES + 1), self.starts[rows], self.sizes[rows]
        offsets = ((self.places[rows] - starts)[:, None] + steps) % sizes[:, None].clip(1)
        votes = self.independent[rows, None] & (steps < sizes[:, None])
        return self.order[starts[:, None] + offsets], votes


class Examples(NamedTuple):
    """A pool with its labels. The points are kept apart from this, so that none is copied.

    A row's target is the vector that has `values[row]` at `codes[row]`, and 0 elsewhere. For
    classes that is the one-hot label. Real-valued labels have a single column.
    """

    codes: jax.Array
    values: jax.Array
    known: jax.Array  # a mask of the columns that some active row has, shape (classes,)
    groups: Groups
    shuffled: RowList  # the active rows, in a random order
    distinct: RowList  # the leaders of the groups, in that order
    frame: Frame  # standardises rows
    basis: Basis  # gives their Nyström features

    @property
    def classes(self) -> int:
        """The width of a target, which may include spare columns."""
        return len(self.known)

    def class_sizes(self, mask: jax.Array) -> jax.Array:
        """How many rows of a mask each class has, shape (classes,)."""
        return jnp.zeros(self.classes, jnp.int32).at[self.codes].add(mask)

    def one_hot(self, codes: jax.Array) -> jax.Array:
        return jax.nn.one_hot(codes, self.classes, dtype=self.values.dtype)

    def targets(self, rows: jax.Array) -> jax.Array:
        """The targets of some rows, shape (rows, classes)."""
        return self.values[rows, None] * self.one_hot(self.codes[rows])


@stage()
def examples_of(
    kernel: Operator, pool: Pool, labels: Labels, leaders: jax.Array, key: jax.Array
) -> Examples:
    """Shuffle the pool, and take its first distinct rows as the landmarks."""
    active, size = pool.active, kernel.size
    if labels.values is None:
        codes, values = labels.codes, jnp.ones(size, kernel.dtype)
    else:
        codes, values = jnp.zeros_like(labels.codes), labels.values
    draws = jnp.where(active, uniforms_at(key, jnp.cumsum(active)), 2)
    shuffled = RowList(jnp.argsort(draws).astype(jnp.int32), active.sum(dtype=jnp.int32))
    distinct = shuffled.within(active & (leaders == jnp.arange(size)))
    counts = jnp.zeros(labels.classes, jnp.int32).at[codes].add(active)
    groups = _groups(leaders, labels.codes, counts[codes], shuffled)
    frame, basis = features_of(kernel, pool.valid, distinct.block(0, min(LANDMARKS, size)))
    return Examples(codes, values, counts > 0, groups, shuffled, distinct, frame, basis)


def _groups(
    leaders: jax.Array, codes: jax.Array, class_sizes: jax.Array, shuffled: RowList
) -> Groups:
    size, rows = len(leaders), jnp.arange(len(leaders), dtype=jnp.int32)
    order = shuffled.order[order_by(leaders[shuffled.order], size)]
    sizes = jnp.zeros_like(rows).at[leaders].add(1)
    disagree = jnp.zeros(size, bool).at[leaders].max(codes != codes[leaders])
    is_cluster = sizes >= jnp.maximum(_FEWEST, _CLASS_SHARE * class_sizes)
    is_cluster |= sizes >= jnp.maximum(_MATES, _POOL_SHARE * shuffled.stop)
    kinds = (disagree | is_cluster)[leaders], is_cluster[leaders]
    places, starts = jnp.zeros_like(rows).at[order].set(rows), jnp.cumsum(sizes) - sizes
    return Groups(leaders, *kinds, order, places, starts[leaders], sizes[leaders])
