import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxsel
from jaxsel import dpp, kernels, train
from tests.dpp.laws import enumerate_law

FEATURES = np.random.default_rng(0).normal(size=(6, 4))
MATRIX = FEATURES @ FEATURES.T


@pytest.mark.parametrize("kernel", [kernels.Linear(FEATURES), kernels.Gram(MATRIX)])
@pytest.mark.parametrize("k", [0, 2, 4, None])
def test_matches_enumeration(kernel, k):
    law = enumerate_law(MATRIX, k, padding=(1,))
    subsets = np.array([[6, *subset] + [6] * (5 - len(subset)) for subset in law])
    valid = np.arange(6) != 1
    logs = [dpp.log_prob(kernel, row, fixed_size=k is not None, valid=valid) for row in subsets]
    np.testing.assert_allclose(np.exp(logs), list(law.values()), rtol=1e-3, atol=1e-8)


@pytest.mark.parametrize("kernel", [kernels.Linear(FEATURES), kernels.Gram(MATRIX)])
@pytest.mark.parametrize("k", [2, None])
def test_given_labelled_items_it_matches_enumeration(kernel, k):
    law = enumerate_law(MATRIX, k, labeled=(0, 4), padding=(1,))
    options = {"fixed_size": k is not None, "labeled": [0, 4], "valid": np.arange(6) != 1}
    logs = [dpp.log_prob(kernel, np.array(subset, int), **options) for subset in law]
    np.testing.assert_allclose(np.exp(logs), list(law.values()), rtol=1e-3, atol=1e-8)
    assert dpp.log_prob(kernel, [2, 4], **options) == -np.inf


@pytest.mark.parametrize("build", [kernels.Linear, lambda x: kernels.Gram(x @ x.T)])
def test_a_labelled_copy_changes_nothing(build):
    options = {"labeled": [0, 6], "valid": np.ones(7, bool)}
    found = dpp.log_prob(build(FEATURES[[*range(6), 0]]), [2, 3], **options)
    assert np.exp(found) == pytest.approx(enumerate_law(MATRIX, 2, labeled=(0,))[2, 3], rel=1e-3)


CLOUD = np.random.default_rng(0).normal(size=(100, 2)).astype(np.float32)


def in_float64(width, subset, ridge):
    matrix = np.exp(-cdist(CLOUD, CLOUD, "sqeuclidean") / (2 * width**2)) + ridge * np.eye(100)
    normalizer = np.poly(-np.linalg.eigvalsh(matrix))[len(subset)]
    return np.linalg.slogdet(matrix[subset][:, subset])[1] - np.log(normalizer)


@jax.jit
@jax.value_and_grad
def in_float32(width, subset, ridge):
    kernel = kernels.Gaussian(CLOUD, width) + ridge * kernels.Gram(jnp.eye(100))
    return dpp.log_prob(kernel, subset)


@pytest.mark.parametrize(("width", "ridge"), [(2.0, 0.0), (3.0, 0.0), (2.0, 1e-4), (9.0, 1e-4)])
def test_a_wide_kernel_gives_the_right_gradient_or_nan(rng, width, ridge):
    """Its own draws are within float32's reach. Random subsets are, with the ridge."""
    process = dpp.prepare(kernels.Gaussian(CLOUD, min(width, 3.0)), 15)
    drawn = [np.asarray(dpp.sample(process, jax.random.key(i)).indices) for i in range(5)]
    random = [rng.choice(100, 15, replace=False).astype(np.int32) for _ in range(10)]
    lost = []
    for subset in drawn + random:
        value, slope = in_float32(width, subset, ridge)
        lost.append(value == -np.inf)
        if lost[-1]:
            assert np.isnan(slope)
            continue
        up, down = (in_float64(width + step, subset, ridge) for step in (1e-3, -1e-3))
        assert value == pytest.approx((up + down) / 2, abs=0.1)
        assert slope == pytest.approx((up - down) / 2e-3, rel=0.05, abs=0.03)
    assert not any(lost[:5])
    assert any(lost) == (ridge == 0)


def test_what_is_made_from_a_kernel_is_not_taken_for_one():
    process, batches = dpp.prepare(FEATURES, 2), train.uniform(6, 2)
    for made in process, process.spectrum, batches:
        with pytest.raises(ValueError, match="Pass the kernel that it was made from"):
            dpp.log_prob(made, [0, 1])
    with pytest.raises(ValueError, match="Pass the kernel that it was made from"):
        jaxsel.kdpp(process, 2, key=jax.random.key(0))
    with pytest.raises(ValueError, match=r"train\.batch_at"):
        dpp.sample(batches, jax.random.key(0))


def test_the_refusal_says_that_labelled_rows_use_up_the_rank():
    with pytest.raises(ValueError, match=r"rank 1 .* Each labelled row uses up"):
        jaxsel.kdpp(kernels.Linear(FEATURES), 2, key=jax.random.key(0), labeled=[0, 1, 2])


def test_impossible_and_bad_subsets():
    kernel = kernels.Linear(FEATURES)
    assert dpp.log_prob(kernel, [1, 1]) == -np.inf
    assert dpp.log_prob(kernel, [0, 1], valid=np.arange(6) > 0) == -np.inf
    assert dpp.log_prob(kernel, []) == 0
    assert dpp.log_prob(kernels.Linear(FEATURES[:2]), [0, 1]) == pytest.approx(0, abs=1e-5)
    with pytest.raises(ValueError, match="out of range"):
        dpp.log_prob(kernel, [0, -1])
    with pytest.raises(ValueError, match="rank 4"):
        dpp.log_prob(kernel, [0, 1, 2, 3, 4])
    assert np.isnan(jax.jit(dpp.log_prob)(kernel, np.array([0, 7])))


COINCIDING = FEATURES[[0, 0, 1, 2, 3, 3]]
GRADIENT_CASES = {
    "linear": (kernels.Linear, FEATURES),
    "repeated singular values": (kernels.Linear, np.linalg.qr(FEATURES)[0]),
    "deficient rank": (kernels.Linear, FEATURES[:, [0, 1, 2, 2]]),
    "repeated eigenvalues": (lambda x: kernels.Gram((x + x.T) / 2), np.eye(6)),
    "coinciding points": (kernels.Gaussian, COINCIDING),
    "coinciding in many dimensions": (kernels.Gaussian, np.tile(COINCIDING, 5)),
    "bandwidth": (lambda h: kernels.Gaussian(COINCIDING, h), np.array(1.5)),
    "bandwidth in many dimensions": (
        lambda h: kernels.Gaussian(np.tile(COINCIDING, 5), h),
        np.array(4.0),
    ),
    "cosine": (lambda x: kernels.cosine(x, center=True), COINCIDING),
}


@pytest.mark.parametrize("name", GRADIENT_CASES)
@pytest.mark.parametrize("fixed_size", [True, False])
def test_gradient_matches_finite_differences(x64, rng, name, fixed_size):
    build, point = GRADIENT_CASES[name]

    def likelihood(x):
        return dpp.log_prob(build(x), [0, 6, 2, 4], fixed_size=fixed_size)

    step = 1e-5 * rng.normal(size=point.shape)
    difference = (likelihood(point + step) - likelihood(point - step)) / 2
    assert np.vdot(jax.grad(likelihood)(point), step) == pytest.approx(float(difference), rel=1e-5)


def test_gradient_along_a_null_direction(x64):
    slope = jax.grad(lambda t: dpp.log_prob(kernels.Gram(MATRIX + t * np.eye(6)), [0, 1]))(0.0)
    logs = [np.log(enumerate_law(MATRIX + t * np.eye(6), 2)[0, 1]) for t in (1e-7, 0)]
    assert slope == pytest.approx((logs[0] - logs[1]) / 1e-7, rel=1e-4)


def test_polynomials_match_their_definition():
    values = np.array([0.5, 0.0, 3.0, 2.0, 1e-3])
    expected = [
        [sum(map(np.prod, itertools.combinations(values[:m], degree))) for m in range(6)]
        for degree in range(7)
    ]
    table = dpp.log_elementary_symmetric(values, 6)
    np.testing.assert_allclose(np.exp(table), expected, rtol=1e-5)
    np.testing.assert_array_equal(np.isneginf(table), np.equal(expected, 0))
    with pytest.raises(ValueError, match="non-negative"):
        dpp.log_elementary_symmetric([1.0, -1.0], 1)


def test_polynomials_are_differentiable():
    gradient = jax.grad(lambda v: dpp.log_elementary_symmetric(v, 2)[2, -1])(np.array([1.0, 2, 3]))
    np.testing.assert_allclose(gradient, np.array([5, 4, 3]) / 11, rtol=1e-5)
