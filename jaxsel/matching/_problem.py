"""RPE's saddle problem, max over β and min over θ of

    J(θ, β) = ½ Σ_i w_i(β) r_i² − Σ_i p_i r_i + ½ λ ‖θ‖²,    r = K θ,

where p is the target distribution and w(β) = α p + c₀ (labeled + β) is the mixture. `_rpe.py`
gives the algorithm.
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
_RIDGE_PER_ROW = 1e-7  # for a kernel whose diagonal is 1; so that copying every row changes nothing


@record
class RpeInfo:
    """The relaxed solution of RPE.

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
    """The problem in coordinates u, with θ = transform u / unit and r = features u.

    `transform` is None for the identity. Both it and `features` are symmetric.
    """

    features: jax.Array
    transform: jax.Array | None
    target: jax.Array  # p
    labeled: jax.Array  # how many labelled rows each row stands for
    share: jax.Array  # c₀
    candidates: jax.Array
    alpha: jax.Array
    ridge: jax.Array  # λ / (mean_count · unit²)
    unit: jax.Array
    mean_count: jax.Array  # how many of the caller's rows a row stands for, on average
    k: jax.Array
    slots: int = static()  # at least k

    @property
    def fixed(self) -> jax.Array:
        """w(0)."""
        return self.alpha * self.target + self.share * self.labeled

    def mixture(self, weights: jax.Array) -> jax.Array:
        return self.fixed + self.share * weights

    def even_weights(self) -> jax.Array:
        return self.candidates * (self.k / safe_divisor(self.candidates.sum())).astype(
            self.unit.dtype
        )

    def top(self, ratios: jax.Array) -> jax.Array:
        """The k candidates with the largest φ = r²."""
        return top_k(ratios**2, self.candidates, self.k, self.slots)

    def best_weights(self, ratios: jax.Array) -> jax.Array:
        """The β that maximises J."""
        return jnp.zeros_like(ratios).at[self.top(ratios)].set(1)

    def shortfall(self, ratios: jax.Array, weights: jax.Array) -> jax.Array:
        """G(θ) − J(θ, β): the duality gap, if θ is the best for β."""
        scores, best = ratios**2, self.top(ratios)
        # Both sets of weights sum to k, so a common level can go, and its rounding with it.
        scores -= scores[best[self.k - 1]]
        largest_sum = scores.at[best].get(mode="fill", fill_value=0).sum()
        return self.share / 2 * (largest_sum - weights @ scores)

    def value(self, point: jax.Array, weights: jax.Array) -> jax.Array:
        """J."""
        ratios, theta = self.features @ point, self.untransformed(point)
        fit = (self.mixture(weights) * ratios / 2 - self.target) @ ratios
        return fit + self.ridge / 2 * theta @ theta

    def gradient(self, point: jax.Array, weights: jax.Array) -> jax.Array:
        """The gradient of J in u."""
        misfit = self._misfit(point, weights)
        return self.features @ misfit + self.ridge * self.untransformed(self.untransformed(point))

    def rounding_error(self, point: jax.Array, weights: jax.Array) -> jax.Array:
        """How far the rounding of K's entries moves J, to first order. No gap can show it."""
        misfit, theta = self._misfit(point, weights), self.untransformed(point)
        return jnp.finfo(point.dtype).eps * jnp.linalg.norm(misfit) * jnp.linalg.norm(theta)

    def _misfit(self, point: jax.Array, weights: jax.Array) -> jax.Array:
        """The gradient of J in r."""
        return self.mixture(weights) * (self.features @ point) - self.target

    def untransformed(self, point: jax.Array) -> jax.Array:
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
    # In a working set, a coefficient does the work of several, which together would cost less.
    mean_count = safe_divisor(mass.sum()) / rows
    bases = rows if pool.targets is None else pool.reference(kernel.dtype).sum()
    ridge = _RIDGE_PER_ROW * bases if ridge is None else rescale(ridge, unit, -2) / mean_count
    target = pool.reference(kernel.dtype)
    target = target if importance is None else target * (importance / importance.max())
    target /= safe_divisor(target.sum())
    share = (1 - alpha) / safe_divisor(mass @ pool.labeled + pool.k)
    matrix = (kernel.matrix() if pool.targets is None else _on_target(kernel, pool)) / unit
    return Problem(
        matrix,
        None,
        target,
        mass * pool.labeled,
        share,
        pool.candidates,
        alpha,
        ridge,
        unit,
        mean_count,
        pool.k,
        slots,
    )


def _on_target(kernel: Operator, pool: Pool) -> jax.Array:
    """(B Bᵀ)^½ for the basis functions B on the target's rows: symmetric, and the same problem."""
    basis = kernel.columns(jnp.minimum(pool.targets, kernel.size - 1)) * (
        pool.targets < kernel.size
    )
    left, singular, _ = jnp.linalg.svd(jax.lax.stop_gradient(basis), full_matrices=False)
    reason = "With a target, rpe has no gradient in the data."
    return without_derivative(reason, (left * singular) @ left.T, basis)
