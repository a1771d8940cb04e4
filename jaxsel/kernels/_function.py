"""A kernel given by the caller's own function."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from .._core.inputs import Features, as_features, is_sparse
from .._core.numerics import in_blocks
from .._core.operators import (
    Bound,
    Kernel,
    Operator,
    Stored,
    check_scale,
    check_similarities,
    clean,
    keep_faulty_frame,
)
from .._core.records import per_row, record, with_fields
from .._core.status import Diagnosis, SelectionError, Status, require

_SAMPLE = 256  # rows on which symmetry and definiteness are checked


def from_function(function: Callable[[jax.Array, jax.Array], Any], features: Features) -> Kernel:
    """L_ij = function(x_i, x_j), computed in blocks.

    Args:
        function: Maps two rows to one number, using JAX. It must be symmetric and positive
            semi-definite. Each new function compiles anew; to vary its parameters without
            that, bind them with `jax.tree_util.Partial`.
        features: Dense, with one row per item.

    >>> from jaxsel import kernels
    >>> kernels.from_function(lambda x, y: (1 + x @ y) ** 2, [[1], [2]]).matrix().tolist()
    [[4.0, 9.0], [9.0, 25.0]]
    """
    if not callable(function):
        raise SelectionError("from_function takes the function first, then the features.")
    return FromFunction(features, function if isinstance(function, Partial) else Partial(function))


class PairwiseKernel(Kernel):
    """The base of a kernel that is a function of two rows. A subclass is a frozen dataclass.

    Its first field is `features`, dense, with one row per item. Those that a subclass adds are the
    kernel's parameters, which may be traced, unless they are marked `static()`.

    >>> import jax.numpy as jnp
    >>> from jaxsel import extend
    >>> class Laplacian(extend.PairwiseKernel):
    ...     scale: float = 1.0
    ...     def evaluate(self, x, y):
    ...         return jnp.exp(-jnp.abs(x - y).sum() / self.scale)
    >>> print(f"{Laplacian([[0], [2]], scale=2).matrix()[0, 1]:.3f}")
    0.368
    """

    features: Any = per_row()

    def __post_init__(self) -> None:
        if is_sparse(self.features):
            raise SelectionError("This kernel needs dense features. Pass features.toarray().")
        given = self.features
        features = vars(self)["features"] = as_features(given)
        keep_faulty_frame(self, given)
        row = jax.ShapeDtypeStruct(features.shape[1:], features.dtype)
        result = jax.eval_shape(self.evaluate, row, row)
        if getattr(result, "shape", None) != ():
            raise SelectionError(f"The function must map two rows to one number, not to {result}.")

    @abc.abstractmethod
    def evaluate(self, x: jax.Array, y: jax.Array) -> jax.Array:
        """The similarity of two rows, in JAX. It must be symmetric and positive semi-definite."""

    @property
    def size(self) -> int:
        return self.features.shape[0]

    def _bind(self, valid: jax.Array) -> Bound[Operator]:
        finite = clean(self.features, valid)[1]
        # Padding copies a real row, since the function may be undefined at zero.
        features = jnp.where(valid[:, None], self.features, self.features[jnp.argmax(valid)])
        operator = _Pairwise(with_fields(self, features=None), features, valid)
        diagonal, sample = operator.diagonal(), operator.sample()
        defined = require(
            jnp.isfinite(diagonal).all() & jnp.isfinite(sample).all(),
            Status.NOT_FINITE,
            "The kernel's function gives NaN or infinity on valid rows.",
        )
        sound = defined | check_scale(jnp.abs(diagonal).max() ** 0.5) | check_similarities(sample)
        return Bound(operator, None, finite | sound)


class FromFunction(PairwiseKernel):
    """The kernel that `from_function` returns."""

    function: Partial

    def evaluate(self, x: jax.Array, y: jax.Array) -> jax.Array:
        return self.function(x, y)


@record
class _Pairwise(Operator):
    """A `PairwiseKernel` as a matrix that is evaluated as it is read, and is 0 in the padding."""

    kernel: PairwiseKernel  # for its `evaluate` and its parameters; its own features are None
    features: jax.Array
    valid: jax.Array

    @property
    def size(self) -> int:
        return len(self.valid)

    @property
    def dtype(self) -> np.dtype:
        return self.features.dtype

    def diagonal(self) -> jax.Array:
        values = jax.vmap(self.kernel.evaluate)(self.features, self.features)
        return jnp.where(self.valid, values, 0).astype(self.features.dtype)

    def columns(self, indices: jax.Array) -> jax.Array:
        return self._between(indices, jnp.arange(self.size)).T

    def take(self, rows: jax.Array) -> Operator:
        return _Pairwise(self.kernel, self.features[rows], self.valid[rows])

    def matrix(self) -> jax.Array:
        return self._between(jnp.arange(self.size), jnp.arange(self.size))

    def sample(self) -> jax.Array:
        """The kernel among the first valid rows."""
        rows = jnp.flatnonzero(self.valid, size=min(self.size, _SAMPLE))
        return self._between(rows, rows)

    def check_definite(self) -> Diagnosis:
        return Stored(self.sample()).check_definite()

    def _between(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        """The block of the matrix with shape (len(rows), len(columns)), some rows at a time."""
        pairwise = jax.vmap(jax.vmap(self.kernel.evaluate, (None, 0)), (0, None))
        others = self.features[columns]
        values = in_blocks(
            lambda block: pairwise(self.features[rows[block]], others), len(rows), others.size
        )
        both_valid = self.valid[rows, None] & self.valid[columns]
        return jnp.where(both_valid, values, 0).astype(self.features.dtype)
