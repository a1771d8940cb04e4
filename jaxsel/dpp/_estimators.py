"""Gradients of a loss f on a drawn subset S, with respect to the kernel L of the DPP that drew it.

A draw has no derivative, so each of the two estimators attaches one.

- `expectation` uses the score function: ∇ E f(S) = E[(f(S) − b) ∇ log P(S)]. The baseline b of each
  draw is the mean of f over the other draws, which lowers the variance and adds no bias.
- `straight_through` returns the draw as a mask of 0s and 1s, and gives it the derivative of its
  expectation, the inclusion probabilities (Ahmed et al. 2023; https://arxiv.org/abs/2210.01941).

Both reach L through its `Parts`: the eigenvalues λ, the eigenvectors U, and a matrix of zeros that
carries the derivative between equal eigenvalues. Some functions here are passed to
`with_derivative`, which uses only their derivative and ignores their value.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from numpy.typing import ArrayLike

from .._calls import Adapter
from .._core.compilation import compiled, with_derivative
from .._core.inputs import Features, as_count, as_key
from .._core.operators import Kernel
from .._core.status import SelectionError, reported
from .._core.tracing import is_traced
from ._polynomials import log_polynomial
from ._process import Process, prepare
from ._sample import sample, sample_sorted
from ._spectrum import Spectrum
from ._tangents import Parts, inclusion_change

T = TypeVar("T")


def expectation(
    function: Callable[[jax.Array], T],
    kernel: Kernel | Features | Spectrum | Process,
    k: int | None,
    key: jax.Array,
    *,
    draws: int = 8,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
) -> T:
    """The mean of `function(indices)` over draws from a k-DPP, with an unbiased gradient.

    The gradient in the kernel is the mean of (f(S) − b) ∇ log P(S), where b is the mean of the
    other draws. Whatever `function` closes over gets its ordinary gradient. Under a
    transformation, a fault gives NaN.

    Args:
        function: Takes k indices in rising order, and returns an array or a pytree of arrays. It
            runs under `vmap`, so it must index JAX arrays, not NumPy's. It need not be
            differentiable.
        kernel: A kernel, features, a `Spectrum`, or a `Process` with this k.
        k: The size of a draw. None gives the DPP of variable size, whose empty slots hold n.
        key: A JAX key.
        draws: How many subsets to draw. One alone has no b, and a far noisier gradient.
        labeled: Items known to be in the draw. They are not among the indices.
        valid: A mask whose False rows are padding.

    >>> import jax, jax.numpy as jnp
    >>> from jaxsel import dpp, kernels
    >>> def mean_index(quality):
    ...     kernel = kernels.with_quality(kernels.Gram(jnp.eye(3)), quality)
    ...     return dpp.expectation(jnp.sum, kernel, 1, jax.random.key(0), draws=100)
    >>> first, _, last = jax.grad(mean_index)(jnp.ones(3))
    >>> bool(first < 0 < last)
    True
    """
    if not callable(function):
        raise SelectionError(
            f"The first argument must be a function of the indices, not {type(function).__name__}."
        )
    draws, key = as_count(draws, "draws", minimum=1), as_key(key)
    process = _prepared(kernel, k, labeled, valid)
    # The order of a draw depends on the kernel, so a function that saw it would be biased.
    indices, statuses, diagnosis = sample_sorted(process, key, draws)
    reported(indices, diagnosis)
    try:
        values = jax.vmap(function)(indices)
    except jax.errors.TracerArrayConversionError as error:
        raise SelectionError(
            "function gets traced indices, which NumPy cannot read. Convert the arrays that it "
            "indexes with jax.numpy.asarray, and compute with jax.numpy."
        ) from error
    dtype = process.spectrum.eigenvalues.dtype
    return _average(process.k, _traced_parts(process), dtype, indices, statuses, values)


def _prepared(
    kernel: Kernel | Features | Spectrum | Process,
    k: int | None,
    labeled: ArrayLike | None,
    valid: ArrayLike | None,
) -> Process:
    """The argument `kernel` as a `Process`. One that is prepared already must have this k."""
    if not isinstance(kernel, Process):
        return prepare(kernel, k, labeled=labeled, valid=valid)
    if k != kernel.k or labeled is not None or valid is not None:
        raise SelectionError(
            f"This process has k = {kernel.k}. For another k, labeled or valid, pass its spectrum."
        )
    return kernel


def _traced_parts(process: Process) -> Parts | None:
    """The spectrum's `Parts`; or None if they can have no derivative, so that n keys no program."""
    parts = process.spectrum._parts
    return parts if is_traced(parts) else None


@compiled("k", "dtype")
def _average(
    k: int | None,
    parts: Parts | None,
    dtype: jnp.dtype,
    indices: jax.Array,
    statuses: jax.Array,
    values: Any,
) -> Any:
    """The mean of `values` over the draws, with the score-function term added to its derivative.

    Each leaf of `values` holds f(S) for each row S of `indices`. If any draw failed, all is NaN.
    """
    # Multiply a failure by NaN, so that its gradient is NaN too. `where` would make it zero.
    sound = jnp.where(statuses.any(), jnp.nan, 1)
    values = jax.tree.map(lambda x: x.astype(jnp.result_type(x, dtype)), values)
    means = jax.tree.map(lambda x: x.mean(axis=0), values)
    scores = jax.tree.map(jnp.zeros_like, means)
    if parts is not None:
        scores = with_derivative(partial(_score_term, k), scores, parts, (indices, values))
    return jax.tree.map(lambda mean, score: sound * (mean + score), means, scores)


def _score_term(k: int | None, parts: Parts, constants: tuple[jax.Array, Any]) -> Any:
    """A function whose derivative is the mean over the draws of (f(S) − b) ∇ log P(S).

    `constants` holds each draw's indices S and its f(S). For a single draw, b is 0.
    """
    indices, values = constants
    draws, scores = len(indices), jax.vmap(partial(_log_det, parts))(indices)
    if draws > 1:
        # (f − b) / draws equals (f − mean f) / (draws − 1). These weights sum to zero, so the
        # normaliser of P, which is the same for every draw, drops out.
        weights = jax.tree.map(lambda x: (x - x.mean(axis=0)) / (draws - 1), values)
    elif k is None:
        weights, scores = values, scores - jnp.log1p(parts[0]).sum()
    else:
        weights, scores = values, scores - log_polynomial(parts[0], jnp.int32(k), k)
    return jax.tree.map(lambda x: jnp.tensordot(scores, x, 1).astype(x.dtype), weights)


def _log_det(parts: Parts, indices: jax.Array) -> jax.Array:
    """A function whose derivative is that of log det L_S, which is tr(L_S⁻¹ dL_S).

    S is `indices`, in which n marks an empty slot. The value itself is not log det L_S.
    """
    values, vectors, coupling = parts
    rows = vectors.at[indices].get(mode="fill", fill_value=0)
    empty = jnp.diag(indices == len(vectors)).astype(rows.dtype)
    # Get L_S = RᵀR by a QR decomposition of the factor U_S √λ, whose condition number is only the
    # square root of that of L_S. Each empty slot adds a 1 to the diagonal.
    factor = jax.lax.stop_gradient(jnp.hstack([rows * jnp.sqrt(values), empty]))
    whitened = solve_triangular(jnp.linalg.qr(factor.T, mode="r"), rows, trans="T")
    return jnp.sum((whitened * values + whitened @ coupling) * whitened)


def straight_through(
    kernel: Kernel | Features | Spectrum | Process,
    k: int | None,
    key: jax.Array,
    *,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
) -> jax.Array:
    """A draw as a mask of exact 0s and 1s, with the derivative of the inclusion probabilities.

    For a loss that is linear in the mask, the gradient is that of the expected loss, whatever
    the draw. For any other it is biased, but far less noisy than that of `expectation`. On a
    diagonal kernel this is SIMPLE (Ahmed et al. 2023). Under a transformation, a fault gives NaN.

    Args:
        kernel: A kernel, features, a `Spectrum`, or a `Process` with this k.
        k: The size of the draw. None gives the DPP of variable size.
        key: A JAX key. The draw is that of `sample` with this key.
        labeled: Items known to be in the draw. Their entries are 0.
        valid: A mask whose False rows are padding.

    Returns:
        Floats of shape (n,).

    >>> import jax
    >>> from jaxsel import dpp, kernels
    >>> kernel = kernels.Linear([[1, 0], [0, 0], [1, 1]])
    >>> dpp.straight_through(kernel, 2, jax.random.key(0)).tolist()
    [1.0, 0.0, 1.0]
    """
    process = _prepared(kernel, k, labeled, valid)
    subset, vectors = sample(process, key), process.spectrum.eigenvectors
    adapter = Adapter(len(vectors), (subset.indices, vectors), cost=1)
    blank = jax.ShapeDtypeStruct((adapter.rows,), vectors.dtype)
    mask = _mask(process.k, _traced_parts(process), blank, subset.indices, subset.status)
    return adapter.restore(mask)


@compiled("k", "blank")
def _mask(
    k: int | None,
    parts: Parts | None,
    blank: jax.ShapeDtypeStruct,
    indices: jax.Array,
    status: jax.Array,
) -> jax.Array:
    """A draw as 0s and 1s, shaped like `blank`, with the inclusion probabilities' derivative."""
    mask = jnp.zeros(blank.shape, blank.dtype).at[indices].set(1, mode="drop")
    if k != 0 and parts is not None:
        mask = with_derivative(partial(inclusion_change, k), mask, parts, None)
    return mask * jnp.where(status > 0, jnp.nan, 1)
