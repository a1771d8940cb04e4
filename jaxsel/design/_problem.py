"""The design problem, reduced from the n × n kernel G to a factor Z with G = unit · Z Zᵀ.

The designs reconstruct the items X, as columns, from a few of them: they minimise ‖X − XA‖² plus a
penalty γ on using many rows of A. That depends on X only through G = XᵀX. `make_problem`:

1. finds G's eigenvectors and eigenvalues: all of them, or the leading r if the rank is truncated;
2. divides G by a `unit` that makes γ_max = max_i ‖G_:i‖² equal to 1. That is the least γ at which
   no item gets any weight;
3. gives each item its γ, of which a labelled item pays a quarter.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._calls import EXACT, RANK, Method, compute_with
from .._core.compilation import reserve
from .._core.inputs import Features
from .._core.numerics import in_blocks, rescale, safe_divisor, with_fixed_signs
from .._core.operators import Kernel, as_kernel, by_mass, densifies
from .._core.status import Diagnosis, SelectionError, healthy
from .._optim import check_decomposed, eigenpairs, leading_eigenpairs
from ..extend import Operator, Pool, Real, record, static
from ..kernels import cosine

_FULL_RANK_UP_TO = 512  # a step costs n r², so a higher rank is truncated unless the caller objects
_DEFAULT_RANK = 256
DEFAULT_SPARSITY = 0.1  # as a share of γ_max
LABELED_PENALTY = 0.25  # as a share of γ

# The keywords that `cted`, `dcted`, `dcted_fixed`, `alnr` and `arss` all take.
DESIGN: dict[str, Any] = {"sparsity": Real(above=0), "exact": EXACT, "rank": RANK}
DIVERSITY = Real(at_least=0)
REMEDY = "Bring sparsity and diversity nearer their defaults"


def default_kernel(features: Any) -> Kernel:
    return cosine(features, center=True)


def design_kernel(data: Kernel | Features) -> Kernel:
    return as_kernel(data, default_kernel)


@record
class Problem:
    """A design problem on the rescaled kernel G / unit = Z Zᵀ, for which γ_max is 1.

    In the paper's units γ scales as unit², and the weight α of a diversity penalty as unit³, which
    float32 soon cannot hold. On a working set, a weighted sample of the rows, ZᵀZ below stands for
    Zᵀ diag(m) Z, where m is how many rows each one stands for.

    Attributes:
        factor: Z, shape (n, r), with ZᵀZ = Σ² diagonal.
        singular_values: The diagonal of Σ, shape (r,).
        basis: Z Σ⁻¹, the kernel's eigenvectors, shape (n, r).
        sparsity: γ, for the rescaled kernel.
        penalties: Each item's own γ, which is lower for a labelled item, shape (n,).
        unit: The number by which G was divided.
        approximate: Whether the rank was truncated.
    """

    factor: jax.Array
    singular_values: jax.Array
    basis: jax.Array
    sparsity: jax.Array
    penalties: jax.Array
    unit: jax.Array
    approximate: bool = static()

    @property
    def diagonal(self) -> jax.Array:
        return jnp.sum(self.factor**2, axis=1)

    @property
    def nonzero_rows(self) -> jax.Array:
        """A mask of the items that may get weight: all but padding and rows of zeros."""
        return self.factor.any(axis=1)

    def row_penalties(self, penalty: jax.Array) -> jax.Array:
        """Each item's factor on ‖aⁱ‖, shape (n,): `penalty`, or half of it for a labelled item.

        A penalty on ‖aⁱ‖ corresponds to 2√γ, so a quarter of γ is half of it.
        """
        return penalty * jnp.sqrt(self.penalties / self.sparsity)


def make_problem(
    kernel: Operator, pool: Pool, sparsity: jax.Array | None, exact: bool | None, rank: int | None
) -> tuple[Problem, Diagnosis]:
    """The `Problem` for a kernel, and the checks on it. `sparsity` is γ in the paper's units."""
    rank = _truncation(kernel.rank_bound, exact, rank)
    targets = by_mass(kernel, pool)
    basis, singular = _decompose(targets) if rank is None else _truncate(targets, pool, rank)
    basis /= jnp.sqrt(safe_divisor(pool.mass(kernel.dtype)))[:, None]
    basis = with_fixed_signs(jnp.where(kernel.diagonal()[:, None] > 0, basis, 0))
    peak = safe_divisor(singular.max())
    # √unit = γ_max^¼, computed relative to the largest singular value so that nothing overflows.
    length = (
        peak * safe_divisor(jnp.sum((basis * (singular / peak) ** 2) ** 2, axis=1).max()) ** 0.25
    )
    singular, unit = singular / length, length**2
    if sparsity is None:
        sparsity = jnp.asarray(DEFAULT_SPARSITY, kernel.dtype)
    else:
        sparsity = rescale(sparsity, unit, -2)
    penalties = jnp.where(pool.labeled, LABELED_PENALTY * sparsity, sparsity)
    problem = Problem(
        basis * singular, singular, basis, sparsity, penalties, unit, rank is not None
    )
    return problem, kernel.check_definite() | check_decomposed(basis, singular)


def _truncation(bound: int, exact: bool | None, rank: int | None) -> int | None:
    """The rank to truncate to, or None for the exact path."""
    reduces = rank is not None and rank < bound
    if exact and reduces:
        raise SelectionError(f"exact=True needs the full rank, {bound}. Leave out rank={rank}.")
    if exact is None:
        exact = bound <= _FULL_RANK_UP_TO if rank is None else not reduces
    return None if exact else min(rank or _DEFAULT_RANK, bound)


def _decompose(kernel: Operator) -> tuple[jax.Array, jax.Array]:
    """All the kernel's eigenvectors, and the square roots of their eigenvalues, largest first."""
    shape = (kernel.size, kernel.rank_bound)
    reserve(12, shape, kernel.dtype, "The exact path", "Pass exact=False or a low rank=.")
    factor = kernel.factor()
    if factor is None:
        return eigenpairs(kernel.matrix())
    basis, singular, _ = jnp.linalg.svd(factor, full_matrices=False)
    return basis, singular


def _truncate(kernel: Operator, pool: Pool, rank: int) -> tuple[jax.Array, jax.Array]:
    """The first `rank` eigenvectors, and the square roots of their eigenvalues.

    They are found by subspace iteration on 16 more vectors, so that the last ones converge too.
    """
    width = min(rank + 16, kernel.rank_bound)
    reserve(12, (kernel.size, width), kernel.dtype, "The low-rank path", "Pass a lower rank=.")
    basis, singular = leading_eigenpairs(kernel.matmul, pool.valid, width, 4, kernel.dtype)
    return basis[:, :rank], singular[:rank]


def max_sparsity(data: Kernel | Features, *, valid: ArrayLike | None = None) -> jax.Array:
    """γ_max = max_i ‖G_:i‖², the least `sparsity` at which CTED gives no item any weight.

    It is the natural scale for a sweep over `sparsity`.

    Args:
        data: A kernel G, or features, which get `kernels.cosine(features, center=True)`.
        valid: A mask whose False rows are padding.

    >>> from jaxsel import kernels
    >>> float(max_sparsity(kernels.Gram([[2, 1], [1, 3]])))
    10.0
    """
    return compute_with(_MAX_SPARSITY, design_kernel(data), valid=valid)


def _max_sparsity(kernel: Operator, _: Pool) -> tuple[jax.Array, Diagnosis]:
    factor = kernel.factor()
    if factor is not None and kernel.rank_bound < kernel.size and not densifies(kernel):
        squares = jnp.sum(factor @ (factor.T @ factor) * factor, axis=1)
    else:
        squares = in_blocks(
            lambda indices: jnp.sum(kernel.columns(indices) ** 2, axis=0), kernel.size, kernel.size
        )
    return squares.max(), healthy()


_MAX_SPARSITY = Method(_max_sparsity, {}, cost=2)
