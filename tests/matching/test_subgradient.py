from functools import partial

import jax
import numpy as np
import pytest

import jaxsel
from jaxsel import kernels, matching
from tests.matching.reference import Paper, gaussian

POINTS = np.random.default_rng(0).normal(size=(40, 3))
PAPER = Paper(3 * gaussian(POINTS, POINTS, 1.0), 5, 2, 0.5, 0.1)


def test_the_objective_and_its_subgradient(x64, rng):
    kernel, theta = kernels.Gram(PAPER.matrix), rng.normal(size=40)
    value = matching.rpe_objective(kernel, 5, theta, **PAPER.options())
    assert value == pytest.approx(PAPER.primal(theta))
    slopes = [(PAPER.primal(theta + h) - PAPER.primal(theta - h)) / 2e-6 for h in 1e-6 * np.eye(40)]
    stepped = matching.rpe_step(kernel, 5, theta, 0.01, **PAPER.options())
    np.testing.assert_allclose(stepped, theta - 0.01 * np.array(slopes), atol=1e-8)


@pytest.mark.parametrize("whiten", [True, False])
def test_it_starts_from_equation_26(whiten):
    options = {"steps": 0, "whiten": whiten, **PAPER.options()}
    info = matching.rpe_subgradient(kernels.Gram(PAPER.matrix), 5, **options).info
    np.testing.assert_allclose(info.coefficients, np.linalg.solve(PAPER.base, PAPER.b), atol=1e-4)


@pytest.mark.parametrize(("whiten", "accuracy"), [(True, 2e-4), (False, 5e-3)])
def test_it_approaches_cvxpys_optimum(whiten, accuracy):
    options = {"steps": 3000, "whiten": whiten, **PAPER.options()}
    selection = matching.rpe_subgradient(kernels.Gram(PAPER.matrix), 5, **options)
    info, error = selection.info, selection.info.objective - PAPER.optimum()
    assert info.objective == pytest.approx(PAPER.primal(info.coefficients), abs=1e-5)
    assert -1e-6 < error < accuracy
    assert info.gap == pytest.approx(float(info.objective) - PAPER.dual(info.weights), abs=1e-5)
    phi = (PAPER.matrix @ np.asarray(info.coefficients, float)) ** 2
    np.testing.assert_allclose(phi[selection.indices], np.sort(phi[2:])[:-6:-1], atol=1e-5)


def test_the_start_and_the_scores(x64, rng):
    kernel, theta = kernels.Gram(PAPER.matrix), rng.normal(size=40)
    start = matching.rpe_init(kernel, 5, **PAPER.options())
    np.testing.assert_allclose(start, np.linalg.solve(PAPER.base, PAPER.b), atol=1e-10)
    scores, weights = matching.rpe_scores(kernel, 5, theta, **PAPER.options())
    phi = np.append([0, 0], (PAPER.matrix[2:] @ theta) ** 2)
    np.testing.assert_allclose(scores, phi)
    np.testing.assert_array_equal(weights, phi >= np.sort(phi)[-5])


def test_algorithm_1_is_rebuilt_from_public_names():
    def algorithm_1(data, k, steps, **options):
        objective = jax.jit(partial(matching.rpe_objective, data, k, **options))
        step = jax.jit(partial(matching.rpe_step, data, k, **options))
        theta = best = matching.rpe_init(data, k, **options)
        for t in range(1, steps + 1):
            theta += (step(theta) - theta) / t**0.5
            best = min(best, theta, key=objective)
        return matching.rpe_round(data, k, best, refine=False, **options)

    start, picked = (
        algorithm_1(kernels.Gram(PAPER.matrix), 5, steps, **PAPER.options()) for steps in (0, 1000)
    )
    theta, optimum = np.asarray(picked.info.coefficients, float), PAPER.optimum()
    assert picked.info.objective == pytest.approx(PAPER.primal(theta), abs=1e-5)
    assert 0 < picked.info.objective - optimum < 0.02 * (start.info.objective - optimum)
    lower = PAPER.dual(np.isin(np.arange(40), picked.indices))
    assert picked.info.gap == pytest.approx(PAPER.primal(theta) - lower, abs=1e-5)
    phi = (PAPER.matrix @ theta) ** 2
    np.testing.assert_allclose(phi[picked.indices], np.sort(phi[2:])[:-6:-1], atol=1e-5)


@pytest.mark.parametrize("refine", [True, False])
def test_rounding_rpes_solution_gives_its_batch(refine):
    kernel = kernels.Gram(PAPER.matrix)
    for alpha, ridge in (0.9, 1e-5), (0.5, 1e-3), (0.1, 0.1):
        options = PAPER.options() | {"alpha": alpha, "ridge": ridge, "refine": refine}
        whole = jaxsel.rpe(kernel, 5, **options)
        again = matching.rpe_round(kernel, 5, whole.info.coefficients, **options)
        assert again.indices.tolist() == whole.indices.tolist()
        assert again.info.batch_objective == pytest.approx(float(whole.info.batch_objective))


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_the_default_step_is_safe_at_any_scale(scale):
    """On a wide kernel, where a fixed step of 0.1 diverges."""
    paper = Paper(scale * 3 * gaussian(POINTS, POINTS, 3.0), 5, 2, 0.5, 0.1 * scale**2)
    kernel, theta = kernels.Gram(paper.matrix), np.zeros(40, np.float32)
    for _ in range(100):
        theta = matching.rpe_step(kernel, 5, theta, **paper.options())
    unscaled = Paper(paper.matrix / scale, 5, 2, 0.5, 0.1)
    assert paper.primal(theta) < 0.9 * unscaled.optimum() < 0
