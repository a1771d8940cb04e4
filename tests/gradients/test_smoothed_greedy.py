"""Smoothed greedy search on coverage, against every sequence of picks in NumPy."""

import itertools
from collections import Counter

import jax
import numpy as np
import pytest
from scipy.special import log_softmax
from scipy.stats import chisquare

import jaxsel
from jaxsel import SelectionError, Status, kernels
from jaxsel._optim import Coverage
from tests.gradients.differences import differences
from tests.matching.reference import gaussian

SIZE, K, LABELED, PADDING = 7, 2, 1, 6
POINTS = np.random.default_rng(0).normal(size=(SIZE, 2))
VALID = np.arange(SIZE) != PADDING
FREE = [0, 2, 3, 4, 5]
SEQUENCES = list(itertools.permutations(FREE, K))
KEYS = jax.random.split(jax.random.key(0), 4000)
# A weight for each row, then the bandwidth and the temperature.
PARAMS = np.r_[np.linspace(1, 2, SIZE), 0.8, 0.7]


def log_prob(params, sequence):
    matrix = gaussian(POINTS, POINTS, params[-2]) * VALID
    covered, left, total = matrix[LABELED], FREE.copy(), 0
    for pick in sequence:
        gains = np.maximum(matrix[left] - covered, 0) @ params[:SIZE]
        total += log_softmax(gains / params[-1])[left.index(pick)]
        covered = np.maximum(covered, matrix[pick])
        left.remove(pick)
    return total


def draw(params, key, smoothed=True):
    objective = Coverage(params[:SIZE], np.zeros(SIZE))
    kernel = kernels.Gaussian(np.where(VALID[:, None], POINTS, np.nan), params[-2])
    options = {
        "labeled": [LABELED],
        "valid": VALID,
        "temperature": params[-1] if smoothed else None,
    }
    return jaxsel.maximize(objective, kernel, K, key=key, **options)


@jax.jit
def draws(params):
    def scored(params, key):
        picked = draw(params, key)
        return picked.info.log_prob, picked

    return jax.vmap(jax.grad(scored, has_aux=True), (None, 0))(params, KEYS)


def test_the_law_the_log_probability_and_its_gradient():
    gradients, picked = jax.device_get(draws(PARAMS))
    drawn = [tuple(sequence) for sequence in picked.indices.tolist()]
    counts, law = Counter(drawn), np.exp([log_prob(PARAMS, x) for x in SEQUENCES])
    observed = [counts[sequence] for sequence in SEQUENCES]
    assert chisquare(observed, len(KEYS) * law).pvalue > 1e-4
    assert chisquare(observed).pvalue < 1e-4
    for sequence in counts:
        row = drawn.index(sequence)
        assert picked.info.log_prob[row] == pytest.approx(log_prob(PARAMS, sequence), abs=1e-4)
        expected = differences(lambda x, sequence=sequence: log_prob(x, sequence), PARAMS)
        np.testing.assert_allclose(gradients[row], expected, atol=1e-4)


def test_a_low_temperature_gives_the_greedy_picks():
    gradients, picked = draws(np.r_[PARAMS[:-1], 1e-6])
    greedy = draw(PARAMS, None, smoothed=False)
    assert (picked.indices == greedy.indices).all()
    np.testing.assert_allclose(picked.info.gains[0], greedy.info.gains, rtol=1e-5)
    assert not picked.info.log_prob.any()
    assert not gradients.any()


def test_a_plain_call_draws_as_a_traced_one():
    plain, traced = draw(PARAMS, KEYS[3]), draws(PARAMS)[1]
    np.testing.assert_array_equal(plain.indices, traced.indices[3])
    np.testing.assert_allclose(plain.info.log_prob, traced.info.log_prob[3], atol=1e-5)


def test_facility_location_draws_as_maximize_does():
    def located(params, key):
        kernel = kernels.Gaussian(np.where(VALID[:, None], POINTS, np.nan), params[-2])
        options = {"labeled": [LABELED], "valid": VALID, "importance": params[:SIZE]}
        return jaxsel.facility_location(kernel, K, key=key, temperature=params[-1], **options)

    expected = draws(PARAMS)[1]
    for row in range(5):
        picked = located(PARAMS, KEYS[row])
        np.testing.assert_array_equal(picked.indices, expected.indices[row])
        np.testing.assert_allclose(picked.info.gains, expected.info.gains[row], rtol=1e-4)
        truth = log_prob(PARAMS, picked.indices.tolist())
        assert picked.info.log_prob == pytest.approx(truth, abs=1e-4)
    cold = jaxsel.facility_location(POINTS, K, key=KEYS[0], temperature=1e-6)
    plain = jaxsel.facility_location(POINTS, K)
    np.testing.assert_array_equal(cold.indices, plain.indices)
    np.testing.assert_allclose(cold.info.gains, plain.info.gains, rtol=1e-5)
    with pytest.raises(SelectionError, match="only on the exact path"):
        jaxsel.facility_location(POINTS, K, key=KEYS[0], temperature=1, target=POINTS)


def test_faults():
    with pytest.raises(SelectionError, match="key"):
        draw(PARAMS, None)
    with pytest.raises(SelectionError, match="temperature must be finite and positive"):
        draw(np.r_[PARAMS[:-1], 0], KEYS[0])
    assert (draws(np.r_[np.nan, PARAMS[1:]])[1].status == Status.OUT_OF_PRECISION).all()
