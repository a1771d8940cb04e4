"""RPE's saddle problem: its objective, gradient and duality gap. `_rpe.py` gives the algorithm.

The problem is max over β and min over θ of

    J(θ, β) = ½ Σ_i w_i(β) r_i² − Σ_i p_i r_i + ½ λ ‖θ‖².

    K       the kernel on n items, of which n_l are labelled and k are to be chosen
    r       K θ, the estimated density ratio at the items, with the coefficients θ and the ridge λ
    β       which candidates are in the batch, relaxed to 0 ≤ β ≤ 1 with Σ β = k
    p       the distribution to match: even on the pool or on a `target`, times any `importance`
    w(β)    the *mixture* α p + c₀ (labeled + β), where c₀ = (1 − α) / (n_l + k)

G(θ) is max over β of J, which puts β = 1 on the k candidates with the largest φ_i = r_i².
"""

from typing import Any

import jax
import jax.numpy as jnp

from .._core.compilation import without_derivative
from .._core.inputs import Importance
from .._core.numerics import rescale, safe_divisor
from .._core.operators import reserve_square
from .._optim import top_k
from ..extend import Operator, Pool, Real, per_row, record, static

ALPHA = 0.9
RPE: dict[str, Any] = {
    "alpha": Real(ALPHA, at_least=0, below=1),
    "ridge": Real(above=0),
    "importance": Importance(),
}
# The constants of `_default_ridge`. They were chosen on 16 sets of images, embeddings and tables.
_RIDGE_SCALE, _MOST_DIMENSIONS = 2e-6, 25
_LEAST_RIDGE = 1e-7  # for each basis function. With less, float32 cannot certify the solution.


@record
class RpeInfo:
    """The relaxed solution of RPE.

    RPE solves max over β and min over θ of J(θ, β). θ holds the coefficients of an estimated
    density ratio, β says which candidates are in the batch, and J is the ratio's squared error, up
    to a constant, with a ridge.

    On `rpe`'s exact path, all but `gap`, `steps` and `batch_objective` have derivatives in the data
    and the keywords.

    Attributes:
        weights: β, shape (n,): between 0 and 1, summing to k.
        coefficients: θ, shape (n,). The density ratio at the items is K θ. With a
            target the basis functions sit on its rows, so the pool's all have zero.
        objective: G(θ) = max over β of J(θ, β).
        gap: G(θ) − min over θ of J(θ, β), which bounds how far `objective` is above the optimum.
        steps: The solver's steps.
        alpha: The α used.
        ridge: The λ used.
        batch_objective: min over θ of J(θ, β), for the β that is 1 on the batch returned. The
            relaxation bounds it from above. None for `rpe_subgradient`.
    """

    weights: jax.Array = per_row()
    coefficients: jax.Array = per_row()
    objective: jax.Array
    gap: jax.Array
    steps: jax.Array
    alpha: jax.Array
    ridge: jax.Array
    batch_objective: jax.Array | None = None


@record
class Problem:
    """The saddle problem in coordinates u, with θ = transform u / unit and r = features u.

    The methods take u as `point`, β as `weights` and r as `ratios`, each of shape (n,).

    Attributes:
        features: The symmetric matrix from u to r, shape (n, n). With no transform it is K / unit.
        transform: A symmetric matrix, shape (n, n), or None for the identity.
        target: p, shape (n,).
        labeled: How many labelled rows each row stands for, shape (n,). It is 0 or 1, except on a
            working set, which is a weighted sample of the rows.
        share: c₀, the weight of one labelled or chosen row in the mixture.
        candidates: The mask of the rows that may be chosen.
        alpha: α.
        ridge: λ / (mean_count · unit²).
        unit: The kernel's mean diagonal.
        mean_count: How many of the caller's rows a row stands for, on average.
        k: The size of the batch, which may be traced.
        slots: A static number that is at least k: the length of an array of picks.
    """

    features: jax.Array
    transform: jax.Array | None
    target: jax.Array
    labeled: jax.Array
    share: jax.Array
    candidates: jax.Array
    alpha: jax.Array
    ridge: jax.Array
    unit: jax.Array
    mean_count: jax.Array
    k: jax.Array
    slots: int = static()

    @property
    def fixed(self) -> jax.Array:
        """w(0) = α p + c₀ labeled: the part of the mixture that does not depend on β."""
        return self.alpha * self.target + self.share * self.labeled

    def mixture(self, weights: jax.Array) -> jax.Array:
        """w(β), shape (n,)."""
        return self.fixed + self.share * weights

    def even_weights(self) -> jax.Array:
        """The β that is equal on all candidates, and sums to k."""
        return self.candidates * (self.k / safe_divisor(self.candidates.sum())).astype(
            self.unit.dtype
        )

    def top(self, ratios: jax.Array) -> jax.Array:
        """The k candidates with the largest φ = r²."""
        return top_k(ratios**2, self.candidates, self.k, self.slots)

    def best_weights(self, ratios: jax.Array) -> jax.Array:
        """The β that maximises J for these ratios: 1 on the k candidates with the largest r²."""
        return jnp.zeros_like(ratios).at[self.top(ratios)].set(1)

    def shortfall(self, ratios: jax.Array, weights: jax.Array) -> jax.Array:
        """G(θ) − J(θ, β): the duality gap, if θ is the best for β."""
        scores, best = ratios**2, self.top(ratios)
        # Both β and the best β sum to k, so subtracting the k-th largest score from all changes
        # nothing. It keeps the two sums small, so that their difference does not cancel.
        scores -= scores[best[self.k - 1]]
        largest_sum = scores.at[best].get(mode="fill", fill_value=0).sum()
        return self.share / 2 * (largest_sum - weights @ scores)

    def value(self, point: jax.Array, weights: jax.Array) -> jax.Array:
        """J(θ, β), at u = `point` and β = `weights`."""
        ratios, theta = self.features @ point, self.untransformed(point)
        fit = (self.mixture(weights) * ratios / 2 - self.target) @ ratios
        return fit + self.ridge / 2 * theta @ theta

    def gradient(self, point: jax.Array, weights: jax.Array) -> jax.Array:
        """The gradient of J in u."""
        misfit = self._misfit(point, weights)
        return self.features @ misfit + self.ridge * self.untransformed(self.untransformed(point))

    def rounding_error(self, point: jax.Array, weights: jax.Array) -> jax.Array:
        """An estimate of how far the rounding of K's entries moves J, to first order.

        The duality gap is computed from the same rounded K, so it cannot show this error.
        """
        misfit, theta = self._misfit(point, weights), self.untransformed(point)
        return jnp.finfo(point.dtype).eps * jnp.linalg.norm(misfit) * jnp.linalg.norm(theta)

    def _misfit(self, point: jax.Array, weights: jax.Array) -> jax.Array:
        """The gradient of J in r."""
        return self.mixture(weights) * (self.features @ point) - self.target

    def untransformed(self, point: jax.Array) -> jax.Array:
        """transform u, which is θ · unit."""
        return point if self.transform is None else self.transform @ point

    def info(
        self, point: jax.Array, weights: jax.Array, gap: jax.Array, steps: jax.Array
    ) -> RpeInfo:
        return RpeInfo(
            weights=weights,
            coefficients=self.untransformed(point) / self.unit,
            objective=self.value(point, self.best_weights(self.features @ point)),
            gap=jnp.maximum(gap, 0),
            steps=steps,
            alpha=self.alpha,
            ridge=self.given_ridge(),
        )

    def given_ridge(self) -> jax.Array:
        """λ, in the caller's units."""
        return self.ridge * self.mean_count * self.unit * self.unit


def make_problem(
    kernel: Operator,
    pool: Pool,
    slots: int,
    *,
    alpha: jax.Array,
    ridge: jax.Array | None,
    importance: jax.Array | None,
) -> Problem:
    """The problem on a kernel rescaled to a mean diagonal of one."""
    reserve_square(12, kernel, "RPE")
    mass, rows = pool.mass(kernel.dtype), safe_divisor(pool.valid.sum()).astype(kernel.dtype)
    unit = safe_divisor(kernel.diagonal() @ mass / safe_divisor(mass.sum()))
    # On a working set, one coefficient stands for those of m rows, and so is m times as large as
    # each. Its square is then m times their sum of squares, so λ is divided by the mean m.
    mean_count = safe_divisor(mass.sum()) / rows
    target = pool.reference(kernel.dtype)
    target = target if importance is None else target * (importance / importance.max())
    target /= safe_divisor(target.sum())
    sample = safe_divisor(mass @ pool.labeled + pool.k)
    matrix = kernel.matrix() / unit
    if ridge is None:
        # λ grows with the number of basis functions, so that repeating every row changes nothing.
        bases = rows if pool.targets is None else pool.reference(kernel.dtype).sum()
        ridge = bases * _default_ridge(matrix, target, sample)
    else:
        ridge = rescale(ridge, unit, -2) / mean_count
    return Problem(
        matrix if pool.targets is None else _on_target(kernel, pool) / unit,
        None,
        target,
        mass * pool.labeled,
        (1 - alpha) / sample,
        pool.candidates,
        alpha,
        ridge,
        unit,
        mean_count,
        pool.k,
        slots,
    )


def _default_ridge(matrix: jax.Array, target: jax.Array, sample: jax.Array) -> jax.Array:
    """λ / n = max(2e-6 min(d, 25) / (n_l + k), 1e-7), for a kernel whose mean diagonal is 1.

    With too small a λ, the batch crowds into the tightest cluster. That is worse in many
    dimensions d. With too large a λ, the batch is drawn to the pool's centre. That is worse for a
    large `sample`, n_l + k.

    d is the effective rank (Σ μ)² / Σ μ², for the eigenvalues μ of the kernel `matrix` once it is
    centred and weighted by the distribution `target`.
    """
    means = matrix @ target
    centered = matrix - means[:, None] - means + means @ target
    dimensions = (centered.diagonal() @ target) ** 2 / safe_divisor(target @ centered**2 @ target)
    return jnp.maximum(_RIDGE_SCALE * dimensions.clip(max=_MOST_DIMENSIONS) / sample, _LEAST_RIDGE)


def _on_target(kernel: Operator, pool: Pool) -> jax.Array:
    """The matrix that takes the place of K when the basis functions sit on a target's rows.

    With B the kernel's columns for those rows, the ratios are r = B θ. The symmetric n × n matrix
    (B Bᵀ)^½ reaches the same ratios at the same least ‖θ‖², so it gives the same problem in β.
    """
    basis = kernel.columns(jnp.minimum(pool.targets, kernel.size - 1)) * (
        pool.targets < kernel.size
    )
    left, singular, _ = jnp.linalg.svd(jax.lax.stop_gradient(basis), full_matrices=False)
    reason = "With a target, rpe has no gradient in the data."
    return without_derivative(reason, (left * singular) @ left.T, basis)
