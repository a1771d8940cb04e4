"""Stratified and uniform batches: the baselines for k-DPP batches.

`diversified` uses them too, where its kernel is of the labels alone and k exceeds the number of
classes. Uniform batches are stratified batches of one class. With n_c items in class c:

1. Find the *level*: the largest L ≤ k with Σ_c min(n_c, L) ≤ k. Class c always gives min(n_c, L)
   items, its *quota*.
2. For each batch, give the slots that are left over to random classes that have more, one each.
3. Draw each class's items without replacement by Floyd's algorithm. To draw q of n positions: for j
   from n − q to n − 1, draw t uniformly from 0 to j, and take t, or j if t is taken already.

A draw takes time k², plus a shuffle of the classes, and makes no pass over the items.
"""

from __future__ import annotations

from dataclasses import field

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._core.compilation import compiled
from .._core.inputs import as_classes, as_count, as_valid, check_classes, check_count, refuse_count
from .._core.records import record
from .._core.status import Diagnosis, reported
from ._sampler import Sampler


@record
class Strata(Sampler):
    """Batches that take equally many items from each class, as far as the classes have them."""

    _members: jax.Array = field(repr=False)  # the rows, class by class, and then the padding
    _sizes: jax.Array = field(repr=False)  # the number of valid rows in each class
    _level: jax.Array = field(repr=False)  # every class gives this many, or all that it has

    def _quotas(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Each class's quota, a mask of the classes that have more items, and k − Σ quotas."""
        quotas = jnp.minimum(self._sizes, self._level)
        return quotas, self._sizes > quotas, self.k - quotas.sum()

    def _probabilities(self) -> jax.Array:
        quotas, has_more, spare = self._quotas()
        expected = quotas + has_more * spare / jnp.maximum(has_more.sum(), 1)
        chances = jnp.append(expected / jnp.maximum(self._sizes, 1), 0)
        classes = jnp.searchsorted(self._sizes.cumsum(), jnp.arange(len(self._members)), "right")
        return jnp.zeros(len(classes)).at[self._members].set(chances[classes])

    def _draw(self, key: jax.Array) -> tuple[jax.Array, Diagnosis]:
        """One batch, shape (k,), by steps 2 and 3 above; and the checks on the arguments."""
        first, second = jax.random.split(key)
        quotas, has_more, spare = self._quotas()
        order = jax.random.permutation(first, len(quotas))
        quotas = quotas.at[order].add(has_more[order] & (has_more[order].cumsum() <= spare))

        # Positions are in `_members`. Each slot of the batch belongs to a class, and has Floyd's j
        # as `newest` and t as `proposed`.
        slots = jnp.arange(self.k)
        classes = jnp.repeat(jnp.arange(len(quotas)), quotas, total_repeat_length=self.k)
        ends = self._sizes.cumsum()[classes]
        newest = ends - (quotas.cumsum()[classes] - slots)
        proposed = jax.random.randint(second, (self.k,), ends - self._sizes[classes], newest + 1)

        def settle(slot: jax.Array, positions: jax.Array) -> jax.Array:
            taken = jnp.any((slots < slot) & (positions == positions[slot]))
            return positions.at[slot].set(jnp.where(taken, newest[slot], positions[slot]))

        return self._members[jax.lax.fori_loop(0, self.k, settle, proposed)], self._diagnosis


def stratified(
    labels: ArrayLike, k: int, *, classes: int | None = None, valid: ArrayLike | None = None
) -> Sampler:
    """Batches of k distinct items, shared equally among the classes.

    A class that is smaller than its share gives all it has, and the others make up the rest.
    Slots that do not divide evenly go to different classes, chosen anew for each batch.

    Args:
        labels: One class per item: integers, strings or the like.
        k: The size of a batch.
        classes: The number of classes, needed only if `labels` is traced.
        valid: A mask whose False rows are padding.

    >>> import jax
    >>> from jaxsel import train
    >>> process = train.stratified(["cat", "cat", "cat", "bee"], 2)
    >>> 3 in train.batch_at(process, jax.random.key(0), 0).indices
    True
    """
    codes, names = as_classes(labels, classes)
    k, mask = as_count(k, "k", minimum=1), as_valid(valid, len(codes))
    mask = jax.device_put(np.ones(len(codes), bool)) if mask is None else mask
    refuse_count(k, mask)
    return reported(strata_of(codes, mask, len(names), k))


def uniform(size: int, k: int, *, valid: ArrayLike | None = None) -> Sampler:
    """Batches of k distinct items out of `size`, all equally likely: plain SGD or SVI.

    This is the k-DPP of the identity, without its decomposition.

    >>> import jax
    >>> from jaxsel import train
    >>> sorted(train.batch_at(train.uniform(3, 3), jax.random.key(0), 0).indices.tolist())
    [0, 1, 2]
    """
    one_class = np.zeros(as_count(size, "size", minimum=1), np.int32)
    return stratified(one_class, k, classes=1, valid=valid)


@compiled("classes", "k")
def strata_of(codes: jax.Array, valid: jax.Array, classes: int, k: int) -> Strata:
    """The sampler of stratified batches, from each row's class as an integer below `classes`."""
    diagnosis = check_classes(codes >= 0, valid) | check_count(k, valid)
    codes = jnp.where(valid, codes, classes)
    sizes = jnp.bincount(codes, length=classes)
    # Σ_c min(n_c, L) for L = 1, …, k. It never falls, so the level is the count of those up to k.
    totals = jnp.minimum(sizes[:, None], jnp.arange(1, k + 1)).sum(axis=0)
    members = jnp.argsort(codes).astype(jnp.int32)
    return Strata(k, valid, diagnosis, members, sizes, jnp.sum(totals <= k))
