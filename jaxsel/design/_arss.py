"""ARSS: accelerated robust subset selection.

This is our reading of Zhu et al. 2015 (https://arxiv.org/abs/1409.3660). X holds the n items as
columns, and row aⁱ of the n × n matrix A says how item i helps to reconstruct each item.

    minimise  Σ |X − XA|^p + γ Σ_i ‖aⁱ‖,    with the first sum over all entries and 0 < p ≤ 1

A small p lets a few entries be far off at little cost. We give the residual a copy E, and enforce
E = X − XA by an augmented Lagrangian with the multiplier Λ and the penalty parameter ρ, here
`stiffness`. Each step is:

1. Set E to X − XA + Λ / ρ, with each entry shrunk towards 0 (`_shrink`).
2. Replace each ‖aⁱ‖ by the parabola that touches it at its present length, and solve the resulting
   least-squares problem for A. With XᵀX = Z Zᵀ, that is a system of the size of Z's rank, r.
3. Add ρ (X − XA − E) to Λ, and multiply ρ by 1.05.

The paper then takes the k rows of A with the largest 1-norms. By default we choose k items that
cover the directions of those rows.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from numpy.typing import ArrayLike

from .._calls import truncation
from .._core.compilation import reserve
from .._core.inputs import Count, Features, Switch, keeps_origin
from .._core.numerics import in_blocks, safe_divisor
from .._core.operators import Kernel
from .._core.results import Selection
from .._core.status import SelectionError, check_solver
from ..extend import Operator, Picks, Pool, Real, per_row, record, selector
from ..kernels import feature_kernel
from ._problem import DESIGN, Problem, default_kernel, make_problem
from ._readout import read_out, shortened

_TOL, _MAX_STEPS = 1e-4, 500
_DEFAULT_POWER = 0.5
# The factor by which ρ grows at each step.
_GROWTH = 1.05


@record
class ArssInfo:
    """The solution of `arss`, in the paper's units.

    Attributes:
        weights: The 1-norms of the rows of A, shape (n,).
        objective: The paper's objective. In place of X − XA it has the solver's sparse copy of that
            residual, which agrees with it to within `tol`.
        steps: The steps taken.
        sparsity: The γ used.
        power: The p used.
    """

    weights: jax.Array = per_row()
    objective: jax.Array
    steps: jax.Array
    sparsity: jax.Array
    power: jax.Array


@keeps_origin
def arss(
    data: Kernel | Features,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    sparsity: float | jax.Array | None = None,
    power: float | jax.Array = _DEFAULT_POWER,
    refine: bool = True,
    tol: float | jax.Array = _TOL,
    max_steps: int = _MAX_STEPS,
    exact: bool | None = None,
    rank: int | None = None,
) -> Selection[ArssInfo]:
    """Choose the items that reconstruct the others despite corrupted entries (Zhu et al. 2015).

    Minimises Σ |X − XA|^p + γ Σ_i ‖aⁱ‖ by an augmented Lagrangian; to a local minimum if p < 1.
    The arguments not listed here are those of `cted`, except that no working set is used, and so
    no key.

    Args:
        data: Features, which get `kernels.cosine(features, center=True)`; or a kernel made of
            features, such as `kernels.Linear`. The residual is dense even if they are sparse.
        sparsity: γ > 0. The default is an average item's Σ |x|^p, times √(n / r) for a kernel of
            effective rank r = (tr G)² / ‖G‖². Labelled items pay half.
        power: p in (0, 1].
        refine: False gives the paper's top k by ‖aⁱ‖₁. True rounds as `cted` does.
        tol: The solver keeps a sparse copy E of X − XA. It stops once ‖X − XA − E‖ ≤ tol ‖X‖, and a
            step changes the objective by at most this share of itself.
        max_steps: The most steps to take.

    >>> import jaxsel
    >>> two_triples = [[1, 0], [1, 0.1], [1, -0.1], [0, 1], [0.1, 1], [-0.1, 1]]
    >>> sorted(index // 3 for index in jaxsel.arss(two_triples, 2).indices.tolist())
    [0, 1]
    """
    kernel = feature_kernel(data, default_kernel, "arss")
    return _arss(
        kernel,
        k,
        key=key,
        labeled=labeled,
        valid=valid,
        sparsity=sparsity,
        power=power,
        refine=refine,
        tol=tol,
        max_steps=max_steps,
        **truncation(kernel.size, exact, rank),
    )


@selector(
    slots=True,
    refine=Switch(True),
    power=Real(_DEFAULT_POWER, above=0, at_most=1),
    tol=Real(_TOL, at_least=0),
    max_steps=Count(_MAX_STEPS),
    **DESIGN,
)
def _arss(
    kernel: Operator,
    pool: Pool,
    slots: int,
    *,
    sparsity: jax.Array | None,
    power: jax.Array,
    refine: bool,
    tol: jax.Array,
    max_steps: int,
    exact: bool | None,
    rank: int | None,
) -> Picks:
    features = kernel.coordinates()
    if features is None:
        raise SelectionError(
            "arss needs features, since it measures errors entry by entry, and this kernel has "
            "none. Pass the features themselves, kernels.Linear or kernels.cosine."
        )
    reserve(8, features.shape, features.dtype, "ARSS", "Pass fewer rows, or low-rank features.")
    problem, diagnosis = make_problem(kernel, pool, None, exact, rank)
    unit = jnp.sqrt(problem.unit)
    features, count = features / unit, safe_divisor(pool.valid.sum())
    if sparsity is None:
        powers = problem.singular_values**2
        inverse_rank = jnp.sum((powers / safe_divisor(powers.sum())) ** 2)
        sparsity = safe_divisor(
            jnp.sum(jnp.abs(features) ** power) * jnp.sqrt(inverse_rank / count)
        )
    else:
        sparsity /= unit**power

    penalties = problem.row_penalties(sparsity)
    end = _solve(problem, features, penalties, power, tol, max_steps)
    objective, converged = end.objective, end.stopping_error <= tol
    diagnosis |= check_solver(objective, converged, end.steps, max_steps, "Raise sparsity")

    correlations = problem.factor @ shortened(end.code)
    rows = end.scales[:, None] * problem.factor
    weights = in_blocks(lambda i: jnp.abs(rows[i] @ end.code).sum(axis=1), len(rows), len(rows))
    indices = read_out(weights, jnp.zeros_like(weights), correlations, pool, slots, refine)
    info = ArssInfo(weights, objective * unit**power, end.steps, sparsity * unit**power, power)
    return Picks(indices, info, diagnosis, problem.approximate)


class _State(NamedTuple):
    """The solver's state. A = diag(scales) Z code, which has the rank of Z and is never formed.

    `scales` has shape (n,) and `code` (r, n). `multiplier` is Λ, and `stiffness` is ρ.
    """

    scales: jax.Array
    code: jax.Array
    lengths: jax.Array  # ‖aⁱ‖
    residual: jax.Array  # X − XA, with a row for each item
    objective: jax.Array
    multiplier: jax.Array
    stiffness: jax.Array
    stopping_error: jax.Array  # the larger of ‖X − XA − E‖ / ‖X‖ and the objective's change
    steps: jax.Array


def _solve(
    problem: Problem,
    features: jax.Array,
    penalties: jax.Array,
    power: jax.Array,
    tol: jax.Array,
    max_steps: int,
) -> _State:
    """Repeat steps 1 to 3. `features` is Xᵀ, shape (n, d), and `penalties` holds each row's γ."""
    factor, singular, total = problem.factor, problem.singular_values, jnp.linalg.norm(features)
    eps, identity = jnp.finfo(features.dtype).eps, jnp.eye(len(singular), dtype=features.dtype)
    # The right singular vectors of the features, shape (d, r), so that features ≈ Z axesᵀ. Those
    # whose singular value is only rounding are zero.
    real = singular > 100 * eps * singular.max()
    axes = features.T @ problem.basis * jnp.where(real, 1 / safe_divisor(singular), 0)

    def step(state: _State) -> _State:
        slack = state.multiplier / state.stiffness
        errors = _shrink(state.residual + slack, 1 / state.stiffness, power)
        # One reweighted least-squares step on A, in which ‖aⁱ‖ gives way to a parabola.
        scales = state.stiffness * (state.lengths + eps * state.lengths.max()) / penalties
        system = factor.T @ (scales[:, None] * factor)
        root = jnp.linalg.cholesky(system + (1 + 8 * eps * system.diagonal()) * identity)
        code = cho_solve((root, True), ((features - errors + slack) @ axes).T)
        residual = features - code.T @ (system @ axes.T)
        squares = jnp.sum(factor @ (code @ code.T) * factor, axis=1)
        lengths = scales * jnp.sqrt(jnp.maximum(squares, 0))
        objective = jnp.sum(jnp.abs(errors) ** power) + penalties @ lengths
        mismatch = jnp.linalg.norm(residual - errors) / safe_divisor(total)
        return _State(
            scales=scales,
            code=code,
            lengths=lengths,
            residual=residual,
            objective=objective,
            multiplier=state.multiplier + state.stiffness * (residual - errors),
            stiffness=_GROWTH * state.stiffness,
            stopping_error=jnp.maximum(
                mismatch, jnp.abs(objective - state.objective) / safe_divisor(objective)
            ),
            steps=state.steps + 1,
        )

    # The first ρ is so small that step 1 shrinks nearly every entry of E to 0.
    stiffness = safe_divisor(total**2 / safe_divisor(jnp.sum(jnp.abs(features)))) ** (power - 2) / 3
    zeros, lengths = jnp.zeros_like(features), problem.nonzero_rows.astype(features.dtype)
    infinite, steps = jnp.full_like(tol, jnp.inf), jnp.int32(0)
    start = _State(
        lengths, 0 * factor.T, lengths, zeros, 0 * total, zeros, stiffness, infinite, steps
    )
    return jax.lax.while_loop(
        lambda state: (state.stopping_error > tol) & (state.steps < max_steps), step, start
    )


def _shrink(values: jax.Array, weight: jax.Array, power: jax.Array) -> jax.Array:
    """argmin_e ½ (e − value)² + weight |e|^p, by generalised shrinkage (Zuo et al. 2013)."""
    least = (2 * weight * (1 - power)) ** (1 / (2 - power))  # the smallest answer other than zero
    threshold = least + weight * power * least ** (power - 1)
    sizes = magnitudes = jnp.maximum(jnp.abs(values), threshold)
    for _ in range(3):
        sizes = magnitudes - weight * power * sizes ** (power - 1)
    return jnp.where(jnp.abs(values) > threshold, jnp.sign(values) * sizes, 0)
