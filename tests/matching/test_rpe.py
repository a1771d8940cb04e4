import itertools

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer, load_digits, load_iris
from sklearn.preprocessing import scale

import jaxsel
from jaxsel import kernels
from tests.matching.reference import Paper, gaussian

POOL = scale(load_breast_cancer().data[np.random.default_rng(0).permutation(569)[:200]])
BANDWIDTH = np.sqrt(30)  # the default, for 30 standardised columns
MATRIX = gaussian(POOL, POOL, BANDWIDTH)
ALPHAS, RIDGES = np.arange(20) * 0.05, np.logspace(-5, 0, 6)


@pytest.mark.parametrize("ridge", RIDGES)
def test_the_papers_whole_grid_is_certified_in_float64(ridge):
    for alpha in ALPHAS:
        paper = Paper(MATRIX, 10, 2, alpha, ridge)
        refined = jaxsel.rpe(POOL, 10, **paper.options())
        beta = np.asarray(refined.info.weights, float)
        assert refined.info.gap <= 1e-4
        assert paper.primal(paper.theta(beta)) - paper.dual(beta) <= 1e-4
        assert beta.sum() == pytest.approx(10, abs=1e-4)
        assert beta.min() == beta[:2].max() == 0
        assert beta.max() <= 1

        literal = jaxsel.rpe(POOL, 10, refine=False, **paper.options())
        assert paper.divergence(refined.indices) <= paper.divergence(literal.indices) + 1e-6


@pytest.mark.parametrize(("alpha", "ridge"), [(0, 1e-5), (0, 1), (0.5, 1e-3), (0.95, 1e-5)])
@pytest.mark.parametrize("importance", [None, np.maximum(POOL[:, 0] + 1, 0)])
def test_matches_cvxpy(alpha, ridge, importance):
    paper = Paper(MATRIX, 10, 2, alpha, ridge, importance)
    info = jaxsel.rpe(POOL, 10, **paper.options()).info
    assert info.objective == pytest.approx(paper.optimum(), abs=1e-4)
    assert info.objective == pytest.approx(paper.primal(info.coefficients), abs=1e-4)


def test_a_tight_tolerance_in_x64(x64):
    paper = Paper(MATRIX, 10, 2, 0.3, 1e-3)
    info = jaxsel.rpe(POOL, 10, tol=1e-9, refine=False, **paper.options()).info
    assert paper.primal(info.coefficients) - paper.dual(info.weights) <= 1e-9


def test_a_tolerance_beyond_float32_ends_early_and_says_so():
    with pytest.warns(jaxsel.ConvergenceWarning, match="limit of float32"):
        info = jaxsel.rpe(POOL, 10, labeled=[0, 1], tol=1e-12).info
    assert info.gap < 1e-5


@pytest.mark.filterwarnings("ignore::jaxsel.ConvergenceWarning")
@pytest.mark.parametrize("alpha", [0, 0.1, 0.9])
def test_at_any_ridge_the_status_is_ok_only_near_the_optimum(alpha):
    """With four columns the kernel is singular in float32, and a tiny ridge fits its rounding."""
    pool = scale(load_iris().data)
    matrix = gaussian(pool, pool, 2)
    for ridge in [1e-6, 1e-8, 1e-10, 1e-12, 1e-13, 1e-14]:
        paper = Paper(matrix, 10, 2, alpha, ridge)
        selection = jaxsel.rpe(pool, 10, **paper.options())
        with jax.enable_x64():
            optimum = paper.dual(jaxsel.rpe(pool, 10, tol=1e-6, **paper.options()).info.weights)
        if selection.status == jaxsel.Status.OK:
            assert selection.info.objective == pytest.approx(optimum, abs=1e-4)
            assert paper.dual(selection.info.weights) == pytest.approx(optimum, abs=1e-4)
        else:
            assert ridge < 1e-8


def test_ridge_is_on_the_kernel_as_given():
    paper = Paper(30 * MATRIX, 10, 2, 0.5, 1.0)
    info = jaxsel.rpe(kernels.Gram(paper.matrix), 10, **paper.options()).info
    assert info.ridge == pytest.approx(1)
    assert paper.primal(info.coefficients) - paper.dual(info.weights) <= 1e-4
    default = jaxsel.rpe(kernels.Gram(paper.matrix), 10, labeled=[0, 1]).info
    centring = np.eye(len(MATRIX)) - 1 / len(MATRIX)
    values = np.linalg.eigvalsh(centring @ MATRIX @ centring)
    ridge = 2e-6 * len(MATRIX) * values.sum() ** 2 / np.sum(values**2) / 12
    assert (default.alpha, default.ridge) == pytest.approx((0.9, ridge * 30**2), rel=1e-4)


def test_a_small_batch_with_the_default_ridge_has_typical_images_of_many_digits(rng):
    """With too small a ridge it crowds into a few digits, and leaves the others uncovered."""
    images, digits = load_digits(return_X_y=True)

    def judge(pool, picks):
        distances = cdist(images[pool], images[pool[picks]])
        right = digits[pool[picks]][distances.argmin(axis=1)] == digits[pool]
        return right.mean(), distances.min(axis=1).mean()

    pools = rng.permutation(len(digits))[:1600].reshape(8, 200)
    ours = np.mean([judge(x, jaxsel.rpe(images[x], 10).indices) for x in pools], axis=0)
    chance = np.mean([judge(x, rng.permutation(200)[:10]) for x in [*pools] * 10], axis=0)
    assert ours[0] > chance[0] + 0.1
    assert ours[1] < chance[1]


def test_the_papers_read_out_is_the_top_k_by_phi():
    selection = jaxsel.rpe(POOL, 10, refine=False, **Paper(MATRIX, 10, 2, 0.5, 1.0).options())
    phi = (MATRIX @ np.asarray(selection.info.coefficients, float)) ** 2
    np.testing.assert_allclose(phi[selection.indices], np.sort(phi[2:])[:-11:-1], atol=1e-5)


def test_the_batch_against_the_true_optimum():
    """No swap improves the batch, and it is nearly always the best of all 1,001."""
    optimal, regrets = [], []
    batches = list(itertools.combinations(range(2, 16), 4))
    for first, alpha, ridge in itertools.product(range(0, 80, 16), [0.1, 0.9], [1e-3, 0.1]):
        rows = np.s_[first : first + 16]
        paper = Paper(MATRIX[rows, rows], 4, 2, alpha, ridge)
        values = {batch: paper.divergence(batch) for batch in batches}
        picks = jaxsel.rpe(kernels.Gram(paper.matrix), 4, **paper.options()).indices.tolist()
        found, best = values[tuple(sorted(picks))], min(values.values())
        neighbours = [value for batch, value in values.items() if len({*batch, *picks}) == 5]
        assert found <= min(neighbours) + 1e-5
        optimal.append(found <= best + 1e-6)
        regrets.append((found - best) / (np.mean(list(values.values())) - best))
    assert np.mean(optimal) >= 0.8
    assert max(regrets) < 0.1


def test_a_sweep_is_certified_and_picks_as_plain_calls_do():
    def cell(ridge, alpha):
        return jaxsel.rpe(POOL, 10, labeled=np.arange(200) < 2, alpha=alpha, ridge=ridge)

    # α = 0 takes the whitened system, and the others the diagonal one.
    alphas, ridges = np.array([0, 0.05, 0.9]), np.array([1e-3, 1])
    swept = jax.vmap(jax.vmap(cell, (None, 0)), (0, None))(ridges, alphas).check()
    for (i, ridge), (j, alpha) in itertools.product(enumerate(ridges), enumerate(alphas)):
        paper, beta = Paper(MATRIX, 10, 2, alpha, ridge), swept.info.weights[i, j]
        assert paper.primal(paper.theta(beta)) - paper.dual(beta) <= 1e-4
        np.testing.assert_array_equal(swept.indices[i, j], cell(ridge, alpha).indices)


def test_the_batchs_own_objective_is_reported():
    paper = Paper(MATRIX, 10, 2, 0.5, 1e-3)
    picked = jaxsel.rpe(POOL, 10, **paper.options())
    expected = paper.dual(np.isin(np.arange(200), picked.indices))
    assert picked.info.batch_objective == pytest.approx(expected, abs=2e-5)
    assert picked.info.batch_objective < picked.info.objective
