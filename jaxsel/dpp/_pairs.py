"""The first and second derivatives of e_k(λ), for every pair of eigenvalues at once.

e_k is the elementary symmetric polynomial: the sum of all products of k of the r eigenvalues. Its
derivative by λ_i is e_{k−1} of the others, and by λ_i and λ_j it is e_{k−2} without both.

1. Imagine keeping each eigenvalue independently, with probability p_j = t λ_j / (1 + t λ_j). The
   chance of keeping l of them is tˡ e_l / Π (1 + t λ_j), and it is also the coefficient of zˡ in
   F(z) = Π (1 − p_j + p_j z).
2. Choose t so that about k are kept. The coefficients near zᵏ are then among the largest, and are
   not lost in rounding.
3. Evaluate F at the roots of unity. A discrete Fourier transform reads off one coefficient.
4. To leave out λ_j, divide F by its factor. For all pairs, that is one matrix product.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# With 2k + 31 roots, the transform adds the coefficient of z^(3k + 31) to that of zᵏ. The number
# kept has a mean and a variance under k, so it is that large with a chance below 1e-35.
_SPARE_ROOTS = 31
_BISECTIONS = 24


class Slopes(NamedTuple):
    """Elementary symmetric polynomials of λ / unit with some left out, divided by e_k of all.

    Attributes:
        unit: 1 / t, by which the eigenvalues are divided.
        first: e_{k−1} without λ_i, shape (r,).
        second: e_{k−2} without λ_i and λ_j, shape (r, r). Its diagonal is zero.
        divided: e_{k−1} without λ_i and λ_j, shape (r, r). Its diagonal has no meaning.
    """

    unit: jax.Array
    first: jax.Array
    second: jax.Array
    divided: jax.Array


def polynomial_slopes(eigenvalues: jax.Array, k: int) -> Slopes:
    """The `Slopes` of eigenvalues that are sorted largest first, by the four steps above."""
    unit = _balancing_unit(eigenvalues, k)
    dropped = unit / (unit + eigenvalues)
    # An odd number of roots leaves out z = −1, where a factor can vanish. Only the upper half of
    # the circle is evaluated, and each of its roots counts twice, for its conjugate too.
    count = 2 * k + _SPARE_ROOTS
    angles = 2 * np.pi * np.arange(count // 2 + 1) / count
    dtype = jnp.result_type(eigenvalues.dtype, jnp.complex64)
    roots = jnp.asarray(np.exp(1j * angles), dtype)
    factors = 1 + (eigenvalues / (unit + eigenvalues))[:, None] * (roots - 1)
    phases = jnp.asarray(np.where(angles > 0, 2, 1) * np.exp(-1j * k * angles), dtype)
    terms = factors.prod(axis=0) * phases
    terms /= terms.sum().real
    without = dropped[:, None] / factors

    def pairs(weights: jax.Array) -> jax.Array:
        left = without * weights
        return left.real @ without.real.T - left.imag @ without.imag.T

    first = jnp.sum(without * (terms * roots), axis=1).real
    second = jnp.where(jnp.eye(len(first), dtype=bool), 0, pairs(terms * roots**2))
    return Slopes(unit, first, second, pairs(terms * roots))


def _balancing_unit(eigenvalues: jax.Array, k: int) -> jax.Array:
    """The 1 / t for which Σ p_j = k − ½, found by bisection on its logarithm."""

    def halve(_: int, ends: jax.Array) -> jax.Array:
        middle = ends.mean()
        many = jnp.sum(eigenvalues / (jnp.exp(middle) + eigenvalues)) > k - 0.5
        return jnp.where(jnp.array([True, False]) == many, middle, ends)

    # At the lower end of the bracket, the k largest p_j alone sum to over k − ½. At the upper end,
    # all of them together sum to under ½.
    least = eigenvalues[min(k, len(eigenvalues)) - 1] / (2 * k)
    ends = jnp.log(jnp.stack([least, 2 * eigenvalues.sum()]))
    return jnp.exp(jax.lax.fori_loop(0, _BISECTIONS, halve, ends)[0])
