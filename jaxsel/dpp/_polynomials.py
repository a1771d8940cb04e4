"""Elementary symmetric polynomials of eigenvalues, in logs, so that none overflows.

e_l(λ_1..λ_m) is the sum of all products of l of the first m eigenvalues, and e_0 = 1. Over all r
eigenvalues of a kernel L, e_k is Σ det L_S over the subsets S of k items: the normaliser of the
k-DPP. The table E[l, m] = log e_l(λ_1..λ_m) is built a row at a time, by

    e_l(λ_1..λ_m) = Σ_{j ≤ m} λ_j e_{l−1}(λ_1..λ_{j−1}),

so each row is a cumulative log-sum-exp of log λ plus the row above, shifted by one.
"""

from __future__ import annotations

from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from numpy.typing import ArrayLike

from .._core.compilation import compiled
from .._core.inputs import as_count, as_real, on_device
from .._core.status import SelectionError
from .._core.tracing import is_traced

# Stands in for log 0 inside the recurrence, where −inf would make every gradient NaN.
_LOG_ZERO = -1e30


def log_elementary_symmetric(eigenvalues: ArrayLike, k: int) -> jax.Array:
    """The table E[l, m] = log e_l(λ_1, …, λ_m), for l ≤ k and m ≤ len(eigenvalues).

    e_l is the elementary symmetric polynomial: the sum of all products of l of its arguments. The
    last entry, E[k, -1], is the log normaliser of the k-DPP. A polynomial that is zero gives −inf.

    Args:
        eigenvalues: Non-negative, shape (r,). Negative rounding errors count as zero.
        k: The highest degree.

    Returns:
        Shape (k + 1, r + 1).

    >>> import jax.numpy as jnp
    >>> print(f"{jnp.exp(log_elementary_symmetric([1, 2, 3], 2)[2, 3]):.1f}")
    11.0
    """
    eigenvalues = on_device(as_real(eigenvalues, "eigenvalues"))
    if eigenvalues.ndim != 1:
        raise SelectionError(f"eigenvalues must be 1-D, but has shape {eigenvalues.shape}.")
    table = _checked_table(eigenvalues, as_count(k, "k"))
    if not is_traced(table) and jnp.isnan(table[0, 0]):
        raise SelectionError("eigenvalues must be finite and non-negative.")
    return table


@compiled("k")
def _checked_table(eigenvalues: jax.Array, k: int) -> jax.Array:
    """The table E, or all NaN if an eigenvalue is not finite or is clearly negative."""
    rounding = 1e-4 * eigenvalues.max(initial=0)
    fine = jnp.all(jnp.isfinite(eigenvalues) & (eigenvalues >= -rounding))
    return jnp.where(fine, _table(jnp.maximum(eigenvalues, 0), k), jnp.nan)


def relative_table(eigenvalues: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """E in two parts: E[l, m] − E[l, -1], shape (k + 1, r + 1), and E[l, -1], shape (k + 1,).

    A draw needs only differences within a row. Without the row's last entry, which can be large,
    those keep their digits.
    """
    logs = jnp.maximum(jnp.log(eigenvalues), _LOG_ZERO)

    def next_row(row: jax.Array, _: None) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        # e_l(λ_1..λ_m) = Σ_{j ≤ m} λ_j e_{l−1}(λ_1..λ_{j−1})
        terms = jnp.pad(logs + row[:-1], (1, 0), constant_values=_LOG_ZERO)
        sums = jax.lax.cumlogsumexp(jnp.maximum(terms, _LOG_ZERO))
        row = sums - sums[-1]
        return row, (row, sums[-1])

    ones = jnp.zeros(len(logs) + 1, logs.dtype)
    _, (rows, growth) = jax.lax.scan(next_row, ones, length=k)
    return jnp.vstack([ones, rows]), jnp.pad(growth, (1, 0)).cumsum()


def _table(eigenvalues: jax.Array, k: int) -> jax.Array:
    """The table E, shape (k + 1, r + 1), with −inf where a polynomial is zero."""
    rows, totals = relative_table(eigenvalues, k)
    table = rows + totals[:, None]
    return jnp.where(table > _LOG_ZERO / 2, table, -jnp.inf)


def log_slopes(eigenvalues: jax.Array, degree: jax.Array | int, bound: int) -> jax.Array:
    """log(∂ log e_d / ∂λ_j) for d = `degree` and each j, shape (r,).

    The derivative is e_{d−1}(λ without λ_j) / e_d(λ). Its numerator is the sum over l of e_l of the
    eigenvalues before j times e_{d−1−l} of those after. `degree` may be traced, and `bound` is a
    static number that is at least as large.
    """
    before = _table(eigenvalues, bound)
    after = _table(eigenvalues[::-1], bound)[:, ::-1]
    rest = degree - 1 - jnp.arange(bound + 1)
    without = logsumexp(before[:, :-1] + after[rest, 1:], axis=0, where=rest[:, None] >= 0)
    return without - before[degree, -1]


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def log_polynomial(eigenvalues: jax.Array, degree: jax.Array, bound: int) -> jax.Array:
    """log e_degree(λ), with a derivative that also holds where some λ are zero.

    `degree` may be traced, and `bound` is a static number that is at least as large.
    """
    return _table(eigenvalues, bound)[degree, -1]


@log_polynomial.defjvp
def _log_polynomial_jvp(
    bound: int, primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    return log_polynomial(*primals, bound), jnp.exp(log_slopes(*primals, bound)) @ tangents[0]
