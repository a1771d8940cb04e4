"""DCTED_f: diversified convex transductive experimental design, with a fixed similarity.

The source is Shi and Shen 2016, eq. 3 (https://www.ijcai.org/Abstract/16/285). X holds the n items
as columns, and G = XᵀX is the kernel. Row aⁱ of A says how item i helps to reconstruct each item,
b_i ≥ 0 is that item's weight, and S holds the similarities between items.

    minimise  ‖X − XA‖² + Σ_i ‖aⁱ‖² / b_i + γ Σ_i b_i + α bᵀSb

That is convex if S is positive semi-definite. We first solve it for α = 0, which is CTED. That
solution sets the default α, and is the start for the whole problem. `_convex.py` solves both.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._calls import Paths, choose
from .._core.inputs import Count, Features, Switch
from .._core.numerics import rescale, unit_rows
from .._core.operators import Companion, Kernel
from .._core.results import Selection
from ..extend import Operator, Picks, Pool, Real, selector
from ._convex import MAX_STEPS, TOL, Penalty, solve
from ._cted import CtedInfo, convex_picks
from ._implicit import Inputs
from ._problem import DESIGN, DIVERSITY, default_kernel, make_problem


def dcted_fixed(
    data: Kernel | Features,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    sparsity: float | jax.Array | None = None,
    diversity: float | jax.Array | None = None,
    similarity: Kernel | None = None,
    refine: bool = True,
    tol: float | jax.Array = TOL,
    max_steps: int = MAX_STEPS,
    exact: bool | None = None,
    rank: int | None = None,
) -> Selection[CtedInfo]:
    """CTED, with a penalty on giving weight to similar items (Shi and Shen 2016, DCTED_f).

    Adds α bᵀSb to the objective of `cted`, which stays convex. The arguments not listed here
    are those of `cted`.

    Args:
        diversity: α ≥ 0. The default is γ / (2 max_i (S b)_i) at CTED's solution b, which
            doubles the penalty of the item with most weight near it.
        similarity: S, a kernel on the same items. The default is the squared cosine,
            S_ij = G_ij² / (G_ii G_jj).

    >>> import jaxsel, numpy as np
    >>> points = np.random.default_rng(0).normal(size=(40, 3))
    >>> similarity = jaxsel.kernels.Gaussian(points)
    >>> picked = jaxsel.dcted_fixed(points, 4, similarity=similarity)
    >>> bool(picked.info.objective > jaxsel.cted(points, 4).info.objective)
    True
    """
    return choose(
        _PATHS,
        data,
        k,
        key=key,
        labeled=labeled,
        valid=valid,
        exact=exact,
        rank=rank,
        sparsity=sparsity,
        diversity=diversity,
        similarity=similarity,
        refine=refine,
        tol=tol,
        max_steps=max_steps,
    )


@selector(
    slots=True,
    refine=Switch(True),
    differentiable=True,
    tol=Real(TOL, at_least=0),
    max_steps=Count(MAX_STEPS),
    diversity=DIVERSITY,
    similarity=Companion(),
    **DESIGN,
)
def _dcted_fixed(
    kernel: Operator,
    pool: Pool,
    slots: int,
    *,
    sparsity: jax.Array | None,
    diversity: jax.Array | None,
    similarity: Operator | None,
    refine: bool,
    tol: jax.Array,
    max_steps: int,
    exact: bool | None,
    rank: int | None,
) -> Picks:
    inputs = Inputs(kernel, sparsity, diversity, similarity)
    (kernel, sparsity, diversity, similarity), tol = jax.lax.stop_gradient((inputs, tol))
    problem, diagnosis = make_problem(kernel, pool, sparsity, exact, rank)
    if similarity is None:
        penalty = _squared_cosine(problem.factor)
    else:
        penalty = _given(similarity, kernel.dtype)
        diagnosis |= similarity.check_definite()

    start = solve(problem)[0].x
    if diversity is None:
        crowding = penalty.matvec(start).max()
        diversity = jnp.where(crowding > 0, problem.sparsity / (2 * crowding), 0)
    else:
        diversity = rescale(diversity, problem.unit, -3)
    penalty = penalty._replace(diversity=diversity)
    return convex_picks(
        inputs, problem, diagnosis, pool, slots, refine, tol, max_steps, penalty, start
    )


def _squared_cosine(factor: jax.Array) -> Penalty:
    """The penalty for S_ij = cos²(z_i, z_j) on the rows of `factor`, with α = 1.

    S is never formed. For unit rows, (S b)_i = z_iᵀ (Zᵀ diag(b) Z) z_i, which costs O(n r²).
    """
    rows = unit_rows(factor)
    return Penalty(1.0, lambda b: jnp.sum(rows @ ((rows.T * b) @ rows) * rows, axis=1), 1.0)


def _given(similarity: Operator, dtype: Any) -> Penalty:
    """The penalty for the caller's own S, with α = 1."""
    return Penalty(
        1.0,
        lambda b: similarity.matmul(b[:, None])[:, 0].astype(dtype),
        similarity.diagonal().astype(dtype),
    )


_PATHS = Paths(_dcted_fixed.method, default_kernel, truncates=True)
