"""Batch active learning by maximum mean discrepancy (MMD).

This is our reading of Chattopadhyay et al. 2012 (https://doi.org/10.1145/2339530.2339647). The
squared MMD between two weighted samples is wᵀ K w, for the kernel K and the difference w of their
weights. Here one sample is the n_l labelled items with the batch of k, and the other is the n_u
unlabelled items without it. If a is 1 on the batch and 0 elsewhere, then

    w = rate · (a − ideal),    rate = 1 / (n_l + k) + 1 / (n_u − k),

where `ideal` is the fixed vector a at which the two samples would be equal.

1. Relax a to 0 ≤ a ≤ 1 with Σ a = k, and minimise wᵀ K w by accelerated projected gradients.
2. Round a to a batch. The paper takes its k largest entries. By default we also build a batch
   greedily, improve it by swaps, and keep the better of the two (`_round`).
"""

from __future__ import annotations

from dataclasses import replace

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._calls import Paths, choose
from .._core.compilation import with_derivative
from .._core.inputs import Count, Features, Importance, Switch
from .._core.numerics import safe_divisor
from .._core.operators import Kernel, reserve_square, standardized
from .._core.results import Selection
from .._core.status import Status, check_solver, require
from .._optim import (
    Relaxed,
    best_exchange,
    greedy_steps,
    minimize_on_subsets,
    subset_shift,
    top_k,
)
from ..extend import Operator, Picks, Pool, Real, per_row, record, selector
from ..kernels import Gaussian

_TOL, _MAX_STEPS = 1e-3, 5000


@record
class MmdInfo:
    """The relaxed solution of `mmd`.

    On the exact path, `weights` and both objectives have derivatives in the data and `importance`.

    Attributes:
        weights: a, each item's relaxed membership of the batch, shape (n,): between 0 and 1,
            summing to k.
        objective: The squared MMD at a.
        gap: A bound on how far `objective` is above the optimum.
        steps: The gradient steps taken.
        batch_objective: The squared MMD of the batch returned. The relaxation bounds it from below.
    """

    weights: jax.Array = per_row()
    objective: jax.Array
    gap: jax.Array
    steps: jax.Array
    batch_objective: jax.Array


def mmd(
    data: Kernel | Features,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    importance: ArrayLike | None = None,
    refine: bool = True,
    tol: float | jax.Array = _TOL,
    max_steps: int = _MAX_STEPS,
    exact: bool | None = None,
    rank: int | None = None,
    target: Features | None = None,
) -> Selection[MmdInfo]:
    """Choose a batch so that the labelled items resemble the rest (Chattopadhyay et al. 2012).

    Minimises the squared maximum mean discrepancy (MMD) between labeled ∪ batch and the items left
    unlabelled: the squared distance between their means in the kernel's feature space. Each
    candidate's membership of the batch is relaxed to a weight 0 ≤ a ≤ 1 with Σ a = k, which gives a
    quadratic programme.

    Args:
        data: A kernel, or features, which get `kernels.Gaussian(features)`.
        k: How many items to choose.
        key: Optional. It seeds the working set, a weighted sample that stands in for a large pool.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        importance: A non-negative weight for each item, which reweights the unlabelled ones.
        refine: False gives the paper's top k by a. With nothing labelled and no `importance`
            every a is equal, and those are the first k rows. True rounds a by herding, then makes
            up to 10 k exchanges that each lower the MMD.
        tol: The duality gap at which to stop, relative to the objective plus a hundredth of the
            kernel's variance.
        max_steps: The most steps to take.
        exact: False chooses from a working set, in time and memory linear in n. By default
            that happens beyond 10,000 rows.
        rank: The landmarks of the working set, which has 16 rows for each. The default is 256.
        target: Rows to serve in place of the pool, with its columns. They are never picked.
            `importance` then has an entry for each of them.

    >>> import jaxsel
    >>> points = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2]]
    >>> jaxsel.mmd(points, 1, labeled=[1]).indices.item() in (3, 4, 5)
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
        target=target,
        importance=importance,
        refine=refine,
        tol=tol,
        max_steps=max_steps,
    )


@selector(
    slots=True,
    differentiable=True,
    importance=Importance(),
    refine=Switch(True),
    tol=Real(_TOL, at_least=0),
    max_steps=Count(_MAX_STEPS),
)
def _mmd(
    kernel: Operator,
    pool: Pool,
    slots: int,
    *,
    importance: jax.Array | None,
    refine: bool,
    tol: jax.Array,
    max_steps: int,
) -> Picks:
    reserve_square(3, kernel, "MMD selection")
    k, mass = pool.k, pool.mass(kernel.dtype)
    matrix, unit = standardized(kernel, mass)  # centring changes no MMD
    labeled, unlabeled = mass * pool.labeled, pool.reference(kernel.dtype) * ~pool.labeled
    target = unlabeled if importance is None else unlabeled * importance / importance.max()
    has_target = require(
        target.any(), Status.INVALID_ARGUMENT, "importance must be positive on some unlabelled row."
    )
    target /= safe_divisor(target.sum())
    # The two samples differ by the signed weights rate · (a − ideal).
    gained, lost = 1 / (labeled.sum() + k), 1 / safe_divisor(unlabeled.sum() - k)
    if pool.targets is not None:  # the batch is not taken out of a `target`
        lost = jnp.zeros_like(lost)
    rate = gained + lost
    ideal = ((1 + k * lost) * target - gained * labeled) / rate
    inputs = matrix, ideal, unit
    matrix, ideal, unit, tol = jax.lax.stop_gradient((*inputs, tol))

    def value_and_gradient(weights: jax.Array) -> tuple[jax.Array, jax.Array]:
        witness = rate**2 * (matrix @ (weights - ideal))
        return witness @ (weights - ideal), 2 * witness

    def unfinished(point: Relaxed) -> jax.Array:
        return point.gap > tol * (point.objective + 0.01)

    curvature = 2 * rate**2 * safe_divisor(jnp.linalg.norm(matrix))
    point, steps = minimize_on_subsets(
        value_and_gradient, curvature, unfinished, ideal, pool.candidates, k, slots, max_steps
    )
    if refine:
        indices = _round(matrix, ideal, point.x, pool, slots)
    else:
        ranking = jnp.where(point.x > 0, point.x, -1 - point.gradient)
        indices = top_k(ranking, pool.candidates, k, slots)
    outcome = check_solver(point.objective, ~unfinished(point), steps, max_steps, "Raise tol")
    solution = point.x, jnp.maximum(point.objective, 0) * unit
    constants = point.x, rate, pool.candidates, k
    solution = with_derivative(_model, solution, inputs, constants)
    batch = (
        jnp.zeros_like(ideal).at[indices].add(jnp.where(jnp.arange(slots) < k, 1, 0), mode="drop")
    )
    misfit = batch - inputs[1]
    achieved = jnp.maximum(rate**2 * inputs[2] * (misfit @ inputs[0] @ misfit), 0)
    info = MmdInfo(*solution, point.gap * unit, steps, achieved)
    return Picks(indices, info, has_target | kernel.check_definite() | outcome)


def _model(
    inputs: tuple[jax.Array, ...], constants: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    """A function whose derivatives are those of the relaxed weights a and of the objective.

    Its value is not used. `inputs` holds the standardised kernel, `ideal` and the kernel's unit.
    """
    (matrix, ideal, unit), (weights, rate, candidates, k) = inputs, constants
    witness = matrix @ (weights - ideal)
    shift = subset_shift(weights, witness, matrix, candidates, k)
    return shift, rate**2 * unit * witness @ (weights - ideal)


def _round(
    matrix: jax.Array, ideal: jax.Array, relaxed: jax.Array, pool: Pool, slots: int
) -> jax.Array:
    """A batch whose mask z has a small (z − ideal)ᵀ K (z − ideal), no larger than the top k's.

    One batch is built by herding from the `relaxed` weights, and improved by up to 10 k swaps. The
    other is the top k by those weights. The better one is put in order by herding again.
    """
    candidates, k = pool.candidates, pool.k
    pull, share, diagonal = matrix @ ideal, matrix @ relaxed / k, matrix.diagonal()

    def herd(allowed: jax.Array) -> jax.Array:
        """k picks among `allowed`. Each replaces a k-th of the relaxed weights, at least cost."""
        return greedy_steps(
            lambda witness: -(2 * (witness - share) + diagonal) - diagonal.max(),
            lambda witness, pick: witness + matrix[pick] - share,
            k * share - pull,
            replace(pool, candidates=allowed),
            slots,
        )[0]

    def costs(batch: jax.Array) -> tuple[jax.Array, jax.Array]:
        """zᵀ K z − 2 zᵀ K ideal for the batch; and the same with item i in slot j, as a table."""
        rows = matrix.at[batch].get(mode="fill", fill_value=0)
        witness = rows.sum(axis=0) - pull
        cost = (witness - pull).at[batch].get(mode="fill", fill_value=0).sum()
        leaving = (diagonal - 2 * witness)[batch]
        return cost, cost + leaving[:, None] + diagonal + 2 * (witness - rows)

    starts = [herd(candidates), top_k(relaxed, candidates, k, slots)]
    # Exchanges from the top k would not be reproducible, since rounding decides its ties.
    return herd(best_exchange(costs, starts, candidates, [10 * k, 0]))


_PATHS = Paths(_mmd.method, Gaussian)
