"""Independent draws in proportion to weights.

The weights are the leaves of a binary tree in which each node holds the sum of its two children. A
draw walks down from the root, and takes each child in proportion to its sum, so it costs log n.
A search in one cumulative sum would be as quick, but in float32 that cannot tell neighbouring items
apart once n nears a million.
"""

from __future__ import annotations

from dataclasses import field

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._core.compilation import compiled
from .._core.inputs import Importance, Rows, as_count, as_real, as_valid, on_device
from .._core.numerics import rescale
from .._core.records import record
from .._core.status import Diagnosis, SelectionError, reported
from ._sampler import Sampler


def weighted(weights: ArrayLike, k: int, *, valid: ArrayLike | None = None) -> Sampler:
    """Batches of k independent draws, each in proportion to the weights. An item may come twice.

    With a k-DPP's inclusion probabilities as the weights, this is the control for DM-SGD: it
    minimises the same risk, but the items of a batch do not repel each other.

    Args:
        weights: Non-negative, shape (n,). Only their proportions matter.
        k: The size of a batch.
        valid: A mask whose False rows are padding.

    >>> from jaxsel import train
    >>> process = train.diversified([[1, 0], [1, 0], [1, 0], [0, 1]], 2)
    >>> control = train.weighted(1 / train.unbiased_weights(process), 2)
    >>> print(train.class_shares(control, ["cat", "cat", "cat", "bee"]))
    class    data   batch
    bee     25.0%   50.0%
    cat     75.0%   50.0%
    """
    weights, k = as_real(weights, "weights"), as_count(k, "k", minimum=1)
    if weights.ndim != 1 or not weights.size:
        raise SelectionError(f"weights must have shape (n,), one per item, not {weights.shape}.")
    mask = as_valid(valid, len(weights))
    mask = on_device(np.ones(len(weights), bool)) if mask is None else mask
    return reported(_with_tree(on_device(weights), mask, k))


@record
class Weighted(Sampler):
    """Batches of independent draws."""

    # The root is node 1, and node i has the children 2i and 2i + 1. The second half are the leaves.
    _tree: jax.Array = field(repr=False)

    def _probabilities(self) -> jax.Array:
        """Each item's expected count in a batch."""
        leaves = self._tree[len(self._tree) // 2 :]
        return self.k * leaves[: self.size] / self._tree[1]

    def _draw(self, key: jax.Array) -> tuple[jax.Array, Diagnosis]:
        leaves = len(self._tree) // 2

        def descend(nodes: jax.Array, quantiles: jax.Array) -> tuple[jax.Array, None]:
            left, right = self._tree[2 * nodes], self._tree[2 * nodes + 1]
            goes_right = (quantiles * (left + right) >= left) & (right > 0)
            return 2 * nodes + goes_right, None

        quantiles = jax.random.uniform(key, (leaves.bit_length() - 1, self.k), self._tree.dtype)
        nodes, _ = jax.lax.scan(descend, jnp.ones(self.k, jnp.int32), quantiles)
        return nodes - leaves, self._diagnosis


@compiled("k")
def _with_tree(weights: jax.Array, valid: jax.Array, k: int) -> Weighted:
    """The sampler with its tree of sums. The leaves are padded with zeros to a power of two."""
    size = len(weights)
    weights, diagnosis = Importance().validate(weights, "weights", Rows(size, valid, weights.dtype))
    # Divide by the largest weight, so that no sum overflows. It is done as two divisions by the
    # square root, since XLA multiplies by the reciprocal, and a huge weight's is flushed to 0.
    shares = rescale(weights, jnp.sqrt(weights.max()), -2)
    levels = [jnp.pad(shares, (0, 2 ** (size - 1).bit_length() - size))]
    while len(levels[0]) > 1:
        levels.insert(0, levels[0].reshape(-1, 2).sum(axis=1))
    return Weighted(k, valid, diagnosis, jnp.pad(jnp.concatenate(levels), (1, 0)))
