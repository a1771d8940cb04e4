"""`labeled` and `valid`."""

import inspect

import jax
import numpy as np
import pytest

import jaxsel
from jaxsel import SelectionError
from tests.contract.cases import (
    BLIND,
    FEATURES,
    LABELLED,
    NESTED,
    ORIGIN,
    RANDOM,
    UNBIASED,
    K,
    N,
    cases,
    outcome,
)


def test_cold_start(case):
    for nothing in ([], np.zeros(N, bool), [N, N]):
        picks = case.picks(FEATURES, K, labeled=nothing)
        assert RANDOM in case or picks == case.picks(FEATURES, K)


def test_indices_and_masks_agree(case):
    expected = case.picks(FEATURES, K, labeled=np.isin(np.arange(N), [2, 9, 11]))
    for indices in ([2, 9, 11], [11, N, 2, 9, 2], np.array([2, 9, 11], np.uint8), {2, 9, 11}):
        assert case.picks(FEATURES, K, labeled=indices) == expected


def test_rounds_feed_back_as_positions_in_the_whole_array(case):
    labeled = []
    for _ in range(N // K):
        labeled += case.picks(FEATURES, K, labeled=labeled)
    assert sorted(labeled) == list(range(N))


@cases(NESTED)
def test_two_rounds_equal_one(case):
    first = case.picks(FEATURES, K)
    assert case.picks(FEATURES, K, labeled=first[:3])[:2] == first[3:]


def test_labels_steer_the_choice(case, rng):
    """Of six clusters, one is labelled; with five picks left, the rest get one each."""
    cluster = np.arange(N) % 6
    features = (np.eye(6)[cluster] + 0.003 * rng.normal(size=(N, 6))).astype(np.float32)
    # A model predicts alike for rows that are alike. Otherwise their gradients are not.
    model = {} if case.predictions is None else {"probabilities": case.predictions[..., cluster, :]}
    model |= {"labels": cluster % 2} if LABELLED in case else {}
    picks = case.picks(features, K, labeled=[0], **model)
    assert 0 not in picks
    if not case.traits & {BLIND, UNBIASED}:
        assert sorted(cluster[picks]) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("filler", [np.nan, np.inf, 1e30, 0.0])
def test_padding_has_no_effect(case, filler, assert_same):
    padded = np.vstack([FEATURES, np.full((7, 6), filler, np.float32)])
    assert_same(padded, FEATURES, valid=np.arange(N + 7) < N)


def test_padding_may_lie_anywhere_and_be_labelled(case):
    valid = np.ones(N + 7, bool)
    valid[[0, 1, 5, 13, 14, 20, 36]] = False
    padded = np.full((N + 7, 6), np.nan, np.float32)
    padded[valid] = FEATURES
    selection = case(padded, K, valid=valid, labeled=~valid)
    assert valid[selection.indices].all()
    if RANDOM not in case:
        plain = case(FEATURES, K)
        np.testing.assert_array_equal(selection.indices, np.flatnonzero(valid)[plain.indices])
        np.testing.assert_allclose(outcome(selection), outcome(plain), rtol=1e-4, atol=1e-9)
    if hasattr(selection.info, "weights"):
        assert not selection.info.weights[~valid].any()


@cases(without=[ORIGIN])
def test_padding_does_not_spoil_a_large_offset(case, assert_same):
    padded = np.vstack([FEATURES.astype(np.float64) / 64 + 1e8, np.zeros((7, 6))])
    assert_same(padded, FEATURES, valid=np.arange(N + 7) < N)


def test_inputs_are_left_alone(case):
    inputs = {"data": FEATURES.astype(float), "labeled": np.array([1]), "valid": np.arange(N) > 2}
    before = jax.tree.map(np.copy, inputs)
    case(k=K, **inputs)
    jax.tree.map(np.testing.assert_array_equal, inputs, before)


def test_masks_hold_on_a_working_set(case, rng):
    if "rank" not in inspect.signature(case.selector).parameters:
        pytest.skip("has no working set")
    # More than the smallest working set of any selector. These two only cut the kernel's rank.
    size = 120 if case.selector in (jaxsel.alnr, jaxsel.arss) else 4200
    features, rows = rng.normal(size=(size, 6)).astype(np.float32), np.arange(size)
    valid, labeled = rows % 3 > 0, rows % 100 == 1
    features[~valid] = np.nan
    picked = case(features, K, valid=valid, labeled=labeled, exact=False, rank=8)
    assert picked.approximate
    assert len(set(picked.indices.tolist()) & set(rows[valid & ~labeled])) == K
    with pytest.raises(SelectionError, match="Row 0 holds NaN"):
        case(features, K, exact=False, rank=8)
