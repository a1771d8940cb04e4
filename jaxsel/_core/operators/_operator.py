"""`Operator`: the symmetric matrix L that a kernel becomes once its valid rows are known."""

import abc

import jax
import jax.numpy as jnp
import numpy as np

from ..compilation import reserve
from ..numerics import in_blocks, safe_divisor
from ..status import Diagnosis, healthy
from ._distances import squared_distances


class Operator(abc.ABC):
    """A kernel as a method sees it: a symmetric matrix, with zeros in the rows of padding.

    Its defaults, such as a bandwidth, are settled from the valid rows. Indices are JAX arrays.
    """

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The number of rows, padding included."""

    @abc.abstractmethod
    def diagonal(self) -> jax.Array:
        """Each row's similarity to itself, shape (n,)."""

    @abc.abstractmethod
    def columns(self, indices: jax.Array) -> jax.Array:
        """The given columns, shape (n, len(indices))."""

    @abc.abstractmethod
    def take(self, rows: jax.Array) -> "Operator":
        """The kernel among some distinct rows."""

    def column(self, index: jax.Array) -> jax.Array:
        """One column, shape (n,)."""
        return self.columns(index[None])[:, 0]

    def matmul(self, vectors: jax.Array) -> jax.Array:
        """The product with an array of shape (n, m), without forming n × n."""
        return in_blocks(lambda indices: self.columns(indices).T @ vectors, self.size, self.size)

    def matrix(self) -> jax.Array:
        """The whole n × n matrix."""
        return self.columns(jnp.arange(self.size))

    def shifted_matrix(self) -> tuple[jax.Array, float]:
        """L − c and a constant c, computed so that entries near c do not cancel.

        A Gaussian has c = 1, and so keeps the small differences between near rows.
        """
        return self.matrix(), 0.0

    def distances(self, indices: jax.Array) -> jax.Array:
        """L_ii + L_jj − 2 L_ij, the squared distances in feature space, shape (n, len(indices))."""
        squares = self.diagonal()
        return squared_distances(squares[:, None] + squares[indices], self.columns(indices))

    def distances_to_means(self, shares: jax.Array) -> jax.Array:
        """Squared distances in feature space to m weighted means of the items, shape (n, m).

        `shares` has shape (n, m), and each of its columns holds the weights of one mean.
        """
        crossed = self.matmul(shares)
        squares = self.diagonal()[:, None] + jnp.sum(shares * crossed, axis=0)
        return squared_distances(squares, crossed)

    @property
    def dtype(self) -> np.dtype:
        """The type of the entries."""
        types = [leaf.dtype for leaf in jax.tree.leaves(self)]
        return np.result_type(*(kind for kind in types if jnp.issubdtype(kind, jnp.floating)))

    @property
    def rank_bound(self) -> int:
        """A static upper bound on the rank."""
        return self.size

    def factor(self) -> jax.Array | None:
        """A dense F with L = F Fᵀ, if one is at hand."""
        return None

    def coordinates(self) -> jax.Array | None:
        """The kernel's own features, dense, if it has any. Columns of zeros may be left out."""
        return self.factor()

    def radial(self) -> "tuple[Operator, jax.Array] | None":
        """If this is exp(−rate ‖x − y‖²): the inner products of the points x, and the rate."""
        return None

    def check_definite(self) -> Diagnosis:
        """Check that L is positive semi-definite, where that is in doubt.

        It is costly, so only methods that decompose the kernel anyway call it.
        """
        return healthy()


def distances_to_means_in_blocks(kernel: Operator, shares: jax.Array) -> jax.Array:
    """`distances_to_means` from `distances` alone, and as accurate. It takes time n²."""
    size = kernel.size
    average = in_blocks(lambda indices: kernel.distances(indices).T @ shares, size, size)
    return jnp.maximum(average - jnp.sum(shares * average, axis=0) / 2, 0)


def standardized(kernel: Operator, mass: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The kernel's matrix for features that are centred and scaled to a total variance of 1.

    The mean and the variance are weighted by `mass`, shape (n,), and rows with none become zero.
    Also returns that variance, or 1 if it is only rounding, in which case the matrix is zero.
    """
    matrix, shares, valid = kernel.matrix(), mass / safe_divisor(mass.sum()), mass > 0
    means = matrix @ shares
    variance = shares @ (matrix.diagonal() - means)
    varies = variance > 8 * jnp.finfo(variance.dtype).eps * (shares @ means)
    unit = jnp.where(varies, variance, 1)
    centered = (matrix - means - means[:, None] + shares @ means) / unit
    return jnp.where(varies & valid & valid[:, None], centered, 0), unit


def reserve_square(copies: int, kernel: Operator, purpose: str) -> None:
    """Refuse a method, named `purpose`, whose `copies` n × n arrays exceed the memory limit."""
    way_out = (
        "Pass exact=False or a low rank= for the low-rank path of select, facility_location, ted, "
        "cted, dcted, rpe or mmd; or select from a subsample."
    )
    reserve(copies, (kernel.size, kernel.size), kernel.dtype, purpose, way_out)


def densifies(kernel: Operator) -> bool:
    """Whether the dense `factor` is over twice the size of what is stored, as for sparse data."""
    factor = jax.eval_shape(kernel.factor)
    return factor is not None and factor.size > 2 * sum(x.size for x in jax.tree.leaves(kernel))


def dense_factor(kernel: Operator, copies: int) -> jax.Array | None:
    """`kernel.factor()`, within the memory limit for a method that holds arrays of its size."""
    factor = kernel.factor()
    if factor is not None and densifies(kernel):
        way_out = "Pass kernels.low_rank(kernel, rank), which keeps the features sparse."
        reserve(copies, factor.shape, kernel.dtype, "Decomposing sparse features", way_out)
    return factor
