"""Derivatives of objectives, and of the solutions of the convex selectors."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsel
from jaxsel import design, kernels, matching
from tests.gradients.differences import assert_matches_differences

pytestmark = pytest.mark.usefixtures("x64")

POINTS = np.random.default_rng(3).normal(size=(14, 4))
COPIES = POINTS[[*range(12), 4, 5]]
ANGLES = 2 * np.pi * np.arange(14) / 14
RING = np.column_stack([f(m * ANGLES) for m in (1, 2) for f in (np.cos, np.sin)])
IMPORTANCE = np.linspace(1, 2, 14)
EXACTLY = {"labeled": [0], "refine": False, "tol": 1e-12}
CONVEX = [jaxsel.cted, jaxsel.dcted_fixed, jaxsel.rpe, jaxsel.mmd]


def solution(selector, data, **keywords):
    info = selector(data, 3, **EXACTLY | keywords).info
    return info.weights, info.objective


def test_cted():
    def solve(features, sparsity):
        return solution(jaxsel.cted, kernels.Gaussian(features, 2.0), sparsity=sparsity)

    assert_matches_differences(solve, [POINTS, RING], 0.5, step=1e-4, rtol=2e-3)


def test_cted_follows_its_defaults():
    # Not on the ring, where the default γ is a maximum over ties, and so has a kink.
    assert_matches_differences(partial(solution, jaxsel.cted), [POINTS], step=1e-4, rtol=2e-3)


def test_dcted_fixed():
    def solve(features, sparsity, diversity, width):
        keywords = {"sparsity": sparsity, "diversity": diversity}
        similarity = kernels.Gaussian(POINTS, width)
        return solution(jaxsel.dcted_fixed, features, similarity=similarity, **keywords)

    assert_matches_differences(solve, [POINTS, RING], 0.5, 0.3, 1.0, step=1e-4, rtol=2e-3)


def test_dcted_fixed_follows_its_defaults():
    # The default α comes from a CTED that is solved to 1e-4 only, hence the long step.
    solve = partial(solution, jaxsel.dcted_fixed)
    assert_matches_differences(solve, [POINTS], step=3e-3, rtol=3e-2)


def test_rpe():
    def solve(features, width, alpha, ridge, importance):
        keywords = {"alpha": alpha, "ridge": ridge, "importance": importance}
        info = jaxsel.rpe(kernels.Gaussian(features, width), 3, **EXACTLY, **keywords).info
        return info.weights, info.objective, info.coefficients

    inputs = 1.5, 0.4, 0.01, IMPORTANCE
    assert_matches_differences(solve, [POINTS, RING], *inputs, step=1e-4, rtol=2e-3)


def test_mmd():
    def solve(features, width, importance):
        kernel = kernels.Gaussian(features, width)
        return solution(jaxsel.mmd, kernel, importance=importance, labeled=[0, 1, 2, 3])

    assert_matches_differences(solve, [POINTS, RING], 1.0, IMPORTANCE, step=1e-4, rtol=2e-3)


@pytest.mark.parametrize("selector", CONVEX, ids=lambda selector: selector.__name__)
def test_copies_padding_vmap_and_float32(selector):
    """Copies that move together have a total weight with a derivative, though each has none."""
    owners = np.array([*range(12), 4, 5, 12])

    def score(points, tol):
        features = jnp.vstack([points[owners[:-1]], jnp.full((1, 4), jnp.nan, points.dtype)])
        weights, _ = solution(selector, features, valid=owners < 12, tol=tol, **options)
        return weights @ np.cos(owners).astype(points.dtype)

    options = {"diversity": 0.3} if selector is jaxsel.dcted_fixed else {}
    options |= {"ridge": 0.01} if selector is jaxsel.rpe else {}
    points = POINTS[:12]
    assert_matches_differences(partial(score, tol=1e-12), [points], step=1e-4, rtol=2e-3)
    move = np.random.default_rng(0).normal(size=points.shape)
    stack = np.stack([points, points + 1e-2 * move, points - 1e-2 * move]).astype(np.float32)
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(partial(score, tol=1e-6))))(stack)
    assert np.isfinite(gradients).all()
    np.testing.assert_allclose(np.sum(gradients[0] * move), (values[1] - values[2]) / 2e-2, 0.1)


@pytest.mark.parametrize("selector", CONVEX, ids=lambda selector: selector.__name__)
def test_memory_does_not_grow_with_the_steps(selector):
    def saved(steps):
        weights = partial(solution, selector, max_steps=steps)
        pullback = jax.eval_shape(lambda x: jax.vjp(weights, x)[1], POINTS)
        return sum(leaf.size for leaf in jax.tree.leaves(pullback))

    assert saved(10) == saved(10_000) > 0


def test_divergences():
    def measures(first, second, alpha, ridge, width):
        divergence = matching.pearson_divergence(first, second, alpha=alpha, ridge=ridge)
        return divergence, matching.mmd_squared(first, second, bandwidth=width)

    assert_matches_differences(measures, [POINTS, COPIES, RING], POINTS[3:7], 0.4, 0.01, 1.5)


def test_the_dcted_objective():
    state = design.dcted_init(POINTS, sparsity=0.01)
    names = "weights", "scales", "directions", "sparsity", "diversity"

    def objective(*values):
        return design.dcted_objective(replace(state, **dict(zip(names, values, strict=True))))

    others = (getattr(state, name) for name in names[1:])
    assert_matches_differences(objective, [state.weights + 0.5], *others)


def test_a_loss_on_the_chosen_rows_has_a_gradient():
    gradient = jax.grad(lambda x: jaxsel.facility_location(x, 3).take(x).sum())(POINTS)
    picks = jaxsel.facility_location(POINTS, 3).indices
    np.testing.assert_array_equal(gradient[:, 0], np.isin(np.arange(14), picks))
