"""A low-rank approximation L ≈ F Fᵀ of any kernel, by randomly pivoted Cholesky.

The source is Chen et al. 2022 (https://arxiv.org/abs/2207.06503). Start with no columns in F, and
the residual R = L − F Fᵀ, of which only the diagonal is kept. Then, `rank` times:

1. Draw an item p with probability ∝ R_pp.
2. Append the column R_:p / √R_pp to F, which takes one column of L.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp

from .._core.compilation import reserve
from .._core.inputs import Features, as_count, as_key
from .._core.numerics import draw_index, uniforms_at
from .._core.operators import Bound, DenseProducts, Kernel, Operator, as_kernel, bind
from .._core.records import static
from .._optim import Cholesky, add_pivot, start_cholesky
from ._gaussian import Gaussian


def low_rank(data: Kernel | Features, rank: int, *, key: jax.Array | None = None) -> Kernel:
    """A Nyström approximation F Fᵀ, by randomly pivoted Cholesky (Chen et al. 2022).

    It reads only `rank` columns of the kernel, takes O(n rank²) time, and is exact if the
    kernel's own rank is no higher. With it, a DPP on a Gaussian kernel never forms n × n.

    Args:
        data: A kernel, or features, which get `kernels.Gaussian(features)`.
        rank: The columns of F. A Python int.
        key: A JAX key for the pivots. The default is a fixed one.

    >>> from jaxsel import kernels
    >>> kernels.low_rank(kernels.Linear([[1], [2]]), 1).matrix().round(3).tolist()
    [[1.0, 2.0], [2.0, 4.0]]
    """
    key = jax.random.key(0) if key is None else as_key(key)
    return LowRank(as_kernel(data, Gaussian), as_count(rank, "rank", minimum=1), key)


class LowRank(Kernel):
    """The kernel that `low_rank` returns. F is computed in each call, from the valid rows."""

    base: Kernel
    rank: int = static()
    key: jax.Array

    @property
    def size(self) -> int:
        return self.base.size

    def _bind(self, valid: jax.Array) -> Bound[Operator]:
        base, empty, diagnosis = bind(self.base, valid)
        rank = min(self.rank, base.rank_bound)
        reserve(2, (self.size, rank), base.dtype, "A low-rank factor", "Pass a lower rank.")

        def step(state: Cholesky, quantile: jax.Array) -> tuple[Cholesky, None]:
            return add_pivot(base, state, draw_index(state.variances, quantile)), None

        quantiles = uniforms_at(self.key, jnp.arange(rank))
        state, _ = jax.lax.scan(step, start_cholesky(base, rank), quantiles)
        return Bound(DenseProducts(state.factor.T), empty, diagnosis)
