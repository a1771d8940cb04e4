import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.preprocessing import KernelCenterer, normalize

import jaxsel
from jaxsel._neighbors import Neighbors
from jaxsel._select._diffusion import landmarks_of, principal_components, soft_clusters
from jaxsel._select._prototypes import Votes, improve, in_order, replacements
from jaxsel.extend import Pool


@pytest.mark.parametrize(("k", "labeled"), [(1, []), (4, []), (4, [2, 9])])
def test_swaps_and_ranking_match_brute_force(rng, k, labeled):
    size = 25
    nearness, agreement, weights = *rng.random((2, size, size)), rng.random(size)
    mask = jnp.asarray(np.isin(np.arange(size), labeled))
    pool = Pool(jnp.ones(size, bool), mask, ~mask, k)

    def objective(picks):
        items = np.array([*labeled, *picks], int)
        nearest = items[nearness[items].argmax(axis=0)] if len(items) else None
        return 0 if nearest is None else agreement[nearest, np.arange(size)] @ weights

    def votes(items):
        return Votes(jnp.asarray(nearness)[items], jnp.asarray(agreement)[items])

    # With a single block, each of the k + 1 steps makes the best of all swaps.
    expected = start = list(range(10, 10 + k))
    for _ in range(k + 1):
        outside = set(range(size)) - {*labeled, *expected}
        swaps = [[*expected[:j], item, *expected[j + 1 :]] for j in range(k) for item in outside]
        expected = max([expected, *swaps], key=objective)
    picks = improve(votes, jnp.asarray(weights), pool, jnp.array(start))
    assert picks.tolist() == expected != start

    cells, changes = replacements(votes, jnp.asarray(weights), pool, picks)
    items = np.array([*expected, *labeled])
    np.testing.assert_array_equal(cells, nearness[items].argmax(axis=0).clip(max=k))
    for item, cell in enumerate(cells.tolist()):
        swapped = [item if slot == cell else pick for slot, pick in enumerate(expected)]
        change = objective(swapped) - objective(expected)
        allowed = item not in items and cell < k
        assert changes[item] == pytest.approx(change if allowed else -np.inf, abs=1e-5)

    ordered, gains = in_order(votes, jnp.asarray(weights), pool, picks)
    assert ordered[0] == max(expected, key=lambda item: objective([item]))
    values = [objective(ordered[:j].tolist()) for j in range(k + 1)]
    np.testing.assert_allclose(gains, np.diff(values), atol=1e-5)


def test_diffusion_matches_dense_matrix_powers(rng):
    points = rng.normal(size=(90, 8)) + 2 * np.eye(8)[np.arange(90) % 4]
    distances = cdist(points, points, "sqeuclidean")
    order, nearest = np.argsort(distances, axis=1)[:, :30], np.sort(distances, axis=1)[:, :30]
    walk = np.eye(90)
    for item, shortlist in enumerate(order[:, 1:]):
        scores = distances[item, shortlist] - nearest[shortlist, 1:11].mean(axis=1) / 2
        walk[item, shortlist[np.argsort(scores)[:10]]] = 1 / np.arange(1, 11)
    scales = 1 / np.mean(1 / (distances + nearest[:, -1:]), axis=1)
    kernel = np.exp(-distances / np.sqrt(np.outer(scales, scales)))
    values, vectors = np.linalg.eigh(KernelCenterer().fit_transform(kernel))
    singular, vectors = np.sqrt(values[:-65:-1]), vectors[:, :-65:-1]
    start = normalize((kernel - kernel.mean(axis=0)) @ vectors / singular)
    start *= singular / (singular + singular[0] / 100) ** 1.5
    signals = np.linalg.matrix_power(normalize(walk, "l1"), 90 // (4 * 3)) @ start
    expected = normalize(signals - signals.mean(axis=0))

    @jax.jit
    def clusters_of(distances, local, every):
        landmarks = landmarks_of(look_up, distances, local, every)
        components = principal_components(look_up, distances, landmarks)
        return soft_clusters(components, landmarks, Pool(every, ~every, every, 3), local, every)

    def look_up(distances, rows, others):
        return distances[rows[:, None], others]

    clusters = clusters_of(distances, Neighbors(order, nearest), np.ones(90, bool))
    np.testing.assert_allclose(clusters @ clusters.T, expected @ expected.T, atol=2e-3)


def test_it_labels_digits_better_than_facility_location_and_chance():
    images, digits = load_digits(return_X_y=True)
    orders = np.stack([np.random.default_rng(seed).permutation(1797) for seed in range(4)])

    def accuracy(selector):
        scores = []
        for pool, test in zip(orders[:, :600], orders[:, 600:], strict=True):
            chosen = pool[selector(images[pool], 20, key=jax.random.key(0)).indices]
            guesses = digits[chosen][cdist(images[test], images[chosen]).argmin(axis=1)]
            scores.append(np.mean(guesses == digits[test]))
        return np.mean(scores)

    assert accuracy(jaxsel.select) > accuracy(jaxsel.facility_location)
    assert accuracy(jaxsel.select) > accuracy(jaxsel.uniform) + 0.15


@pytest.mark.parametrize("name", ["select", "facility_location", "kmeans", "mmd", "rpe"])
def test_importance_moves_the_picks_and_its_scale_does_not(rng, name):
    left = np.arange(40) < 20
    points = rng.normal(size=(40, 2)) + 6 * left[:, None]

    def picks(importance):
        return getattr(jaxsel, name)(points, 4, importance=importance).indices.tolist()

    weights = np.where(left, 1, 0.001)
    assert left[picks(np.ones(40))].sum() == 2
    assert left[picks(weights)].sum() >= 3
    assert picks(weights * 2.0**-30) == picks(weights)


@pytest.mark.parametrize(
    ("size", "small", "k"),
    [(256, 2, 16), (256, 5, 8), (256, 20, 8), (6000, 5, 16), (6000, 40, 16), (6000, 100, 8)],
)
def test_each_of_seven_far_groups_gets_a_pick(rng, size, small, k):
    parts = np.repeat(np.arange(8), [size - 7 * small] + 7 * [small])
    picked = jaxsel.select(10 * np.eye(8)[parts] + rng.normal(0, 0.1, (size, 8)), k)
    assert picked.approximate == (size == 6000)
    assert set(parts[picked.indices]) == set(range(8))


def test_a_far_group_too_small_to_widen_the_bandwidth_gets_one_pick(rng):
    features = rng.normal(size=(256, 8))
    features[:3, 0] += 30
    assert np.sum(jaxsel.select(features, 8).indices < 3) == 1


def test_far_pairs_too_many_for_the_picks_do_not_take_most(rng):
    features = rng.normal(size=(256, 8))
    features[:32] += np.repeat(100 * rng.normal(size=(16, 8)), 2, axis=0)
    assert np.sum(jaxsel.select(features, 8).indices < 32) <= 4
