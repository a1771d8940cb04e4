import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.stats

import jaxsel
from jaxsel import Status, dpp, kernels
from jaxsel._core.numerics import uniforms_at
from tests.dpp.laws import DRAWS, KEYS, enumerate_law, p_value, sample_many

SIGNIFICANCE = 1e-4
TALL = np.random.default_rng(0).normal(size=(8, 5))
WIDE = np.random.default_rng(1).normal(size=(8, 20)) / 3
KERNELS = {
    "gram": (kernels.Gram(WIDE @ WIDE.T), WIDE @ WIDE.T),
    "singular gram": (kernels.Gram(TALL @ TALL.T), TALL @ TALL.T),
    "tall": (kernels.Linear(TALL), TALL @ TALL.T),
    "wide": (kernels.Linear(WIDE), WIDE @ WIDE.T),
    "sparse tall": (kernels.Linear(scipy.sparse.csr_array(TALL)), TALL @ TALL.T),
    "sparse wide": (kernels.Linear(scipy.sparse.csr_array(WIDE)), WIDE @ WIDE.T),
    "gaussian": (kernels.Gaussian(TALL, 2), np.exp(-np.sum((TALL[:, None] - TALL) ** 2, 2) / 8)),
}


def assert_law(process, law):
    size = len(process.spectrum.eigenvectors)
    assert p_value(sample_many(process, KEYS).check().indices, law, size) > SIGNIFICANCE
    marginals = [sum(p for subset, p in law.items() if i in subset) for i in range(size)]
    np.testing.assert_allclose(dpp.inclusion_probabilities(process), marginals, atol=2e-4)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("k", [3, None])
@pytest.mark.parametrize(("labeled", "padding"), [((), ()), ((1, 6), (3,))])
def test_draws_follow_the_enumerated_law(name, k, labeled, padding):
    kernel, matrix = KERNELS[name]
    valid = ~np.isin(np.arange(8), padding)
    process = dpp.prepare(kernel, k, labeled=labeled or None, valid=valid)
    assert_law(process, enumerate_law(matrix, k, labeled, padding))


def test_the_selector_follows_the_conditioned_law():
    kernel, matrix = KERNELS["gaussian"]
    draws = jax.vmap(lambda key: jaxsel.kdpp(kernel, 3, key=key, labeled=[2]).indices)(KEYS)
    assert p_value(draws, enumerate_law(matrix, 3, labeled=(2,)), 8) > SIGNIFICANCE


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
def test_every_type_of_key_gives_the_law(impl):
    kernel, matrix = KERNELS["gaussian"]
    process = dpp.prepare(kernel, 3)
    keys = jax.vmap(lambda seed: jax.random.key(seed, impl=impl))(np.arange(4000))
    draws = jax.vmap(dpp.sample, (None, 0))(process, keys).indices
    assert p_value(draws, enumerate_law(matrix, 3), 8) > SIGNIFICANCE
    assert dpp.sample(process, keys[7]).indices.tolist() == draws[7].tolist()
    uniforms = jax.vmap(uniforms_at, (0, None))(keys, np.arange(2))
    for values in (*uniforms.T, (uniforms[:, 0] - uniforms[:, 1]) % 1):
        assert scipy.stats.kstest(values, "uniform").pvalue > SIGNIFICANCE


def test_uniform_is_the_k_dpp_of_the_identity():
    draws = jax.vmap(lambda key: jaxsel.uniform(TALL, 3, key=key, labeled=[2]).indices)(KEYS)
    assert p_value(draws, enumerate_law(np.eye(8), 3, labeled=(2,)), 8) > SIGNIFICANCE


def test_the_check_catches_wrong_samplers(rng):
    kernel, matrix = KERNELS["gram"]
    law = enumerate_law(matrix, 3)
    ridged = dpp.prepare(kernels.Gram(matrix + 0.5 * np.eye(8)), 3)
    assert p_value(sample_many(ridged, KEYS).indices, law, 8) < SIGNIFICANCE
    weights = np.asarray(dpp.inclusion_probabilities(dpp.prepare(kernel, 3)))
    unrepelled = np.argsort(rng.exponential(size=(DRAWS, 8)) / weights)[:, :3]
    assert p_value(unrepelled, law, 8) < SIGNIFICANCE


def test_a_spectrum_serves_several_sizes_and_later_labels():
    kernel, matrix = KERNELS["gram"]
    spectrum = dpp.decompose(kernel, labeled=[1])
    for k in (1, 3):
        assert_law(dpp.prepare(spectrum, k), enumerate_law(matrix, k, (1,)))
    process = dpp.prepare(spectrum, 3, labeled=[4], valid=np.arange(8) != 7)
    assert_law(process, enumerate_law(matrix, 3, (1, 4), (7,)))


def test_eigenvalues_over_six_decades_with_k_near_the_rank(rng):
    left, right = (np.linalg.qr(rng.normal(size=(n, 6)))[0] for n in (8, 6))
    features = (left * np.logspace(0, -3, 6) @ right).astype(np.float32)
    matrix = features.astype(float) @ features.astype(float).T
    assert_law(dpp.prepare(kernels.Linear(features), 5), enumerate_law(matrix, 5))


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_scale_leaves_the_law_alone(scale):
    _, matrix = KERNELS["singular gram"]
    assert_law(dpp.prepare(kernels.Gram(scale * matrix), 3), enumerate_law(matrix, 3))


@pytest.mark.parametrize("kernel", [kernels.Linear, lambda rows: kernels.Gram(rows @ rows.T)])
def test_copies_and_empty_rows(kernel):
    rows = TALL[[0, 0, 1, 1, 2, 3, 4, 5]] * (np.arange(8) != 4)[:, None]
    assert_law(dpp.prepare(kernel(rows), 3), enumerate_law(rows @ rows.T, 3))
    # A second copy among the labelled items tells the process nothing new.
    law = enumerate_law(rows @ rows.T, 3, labeled=(0,), padding=(1,))
    assert_law(dpp.prepare(kernel(rows), 3, labeled=[0, 1]), law)


def test_x64(x64):
    assert_law(dpp.prepare(kernels.Linear(TALL), 3), enumerate_law(TALL @ TALL.T, 3))


def test_polynomials_do_not_overflow():
    process = dpp.prepare(kernels.Gram(np.diag(np.repeat([1.0, 100.0], 1000))), 500)
    # The count of heavy items is Fisher's non-central hypergeometric.
    heavy = scipy.stats.nchypergeom_fisher(2000, 1000, 500, 100)
    counts = [np.sum(dpp.sample(process, key).indices >= 1000) for key in KEYS[:20]]
    assert np.mean(counts) == pytest.approx(heavy.mean(), abs=4 * heavy.std() / 20**0.5)
    expected = dpp.inclusion_probabilities(process)[1000:].sum()
    assert expected == pytest.approx(heavy.mean(), rel=1e-4)


def test_draws_that_need_many_batches_match_their_marginals(rng):
    features = rng.normal(size=(150, 70)) * rng.uniform(0.2, 2, size=(150, 1))
    process = dpp.prepare(kernels.Linear(features), 64)
    draws = np.asarray(sample_many(process, KEYS[:4000]).check().indices)
    assert (np.diff(np.sort(draws)) > 0).all()
    p = np.asarray(dpp.inclusion_probabilities(process))
    scores = (np.bincount(draws.ravel(), minlength=150) / 4000 - p) / np.sqrt(p * (1 - p) / 4000)
    assert np.abs(scores).max() < 4.5
    assert scores.std() < 1.25


def test_single_items_stay_resolved_among_a_million():
    """One item holds most of the mass, so a one-level float32 sum would skip the others."""
    features = np.full((1_000_000, 1), 1e-4, np.float32)
    features[0], features[1::2] = 0.5, 0
    draws = np.asarray(sample_many(dpp.prepare(kernels.Linear(features), 1), KEYS).indices)
    light = draws[draws > 0]
    assert (draws % 2 == 0).all()
    assert len(light) / DRAWS == pytest.approx(0.005 / 0.255, rel=0.15)
    assert scipy.stats.kstest(light / 1e6, "uniform").pvalue > SIGNIFICANCE


def test_a_draw_that_overflows_its_slots_is_a_status():
    process = dpp.prepare(kernels.Gram(np.eye(8)), max_size=4)
    draws = sample_many(process, KEYS)
    overflowed = np.asarray(draws.status == Status.TOO_MANY_ITEMS)
    assert overflowed.mean() == pytest.approx(scipy.stats.binom(8, 0.5).sf(4), abs=0.01)
    assert (draws.indices[overflowed] == 8).all()
    with pytest.raises(ValueError, match=r"[5-8] items, but max_size is 4"):
        dpp.sample(process, KEYS[overflowed.argmax()])


def test_a_failed_process_gives_empty_draws_under_jit():
    process = jax.jit(lambda rows: dpp.prepare(kernels.Linear(rows), 6))(TALL)
    draws = sample_many(process, KEYS[:2])
    assert (draws.status == Status.RANK_TOO_LOW).all()
    assert not draws.filled.any()
    assert np.isnan(dpp.inclusion_probabilities(process)).all()
    with pytest.raises(ValueError, match="rank 5"):
        dpp.sample(process, KEYS[0])


def test_an_empty_draw():
    process = dpp.prepare(TALL, 0)
    assert dpp.sample(process, KEYS[0]).indices.shape == (0,)
    assert not dpp.inclusion_probabilities(process).any()


def test_misuse_is_named():
    with pytest.raises(ValueError, match=r"dpp\.prepare"):
        dpp.sample(dpp.decompose(TALL), KEYS[0])
    with pytest.raises(ValueError, match="not both"):
        dpp.prepare(TALL, 2, max_size=3)
    with pytest.raises(ValueError, match=r"k = -1.* is 8"):
        dpp.prepare(TALL, -1)
    with pytest.raises(ValueError, match=r"k = 7.* is 6"):
        dpp.prepare(TALL, 7, labeled=[0, 1])
