"""`deduplicate` with a recall, on pools too large for a task, against a brute force in float64."""

import dask
import dask.array as da
import numpy as np
import pytest
from sklearn.preprocessing import normalize

import jaxsel
from jaxsel._dask import _deduplicate

SIZE, WIDTH, PART, THRESHOLD, RECALL = 4000, 32, 1024, 0.95, 0.98


@pytest.fixture(autouse=True)
def small_parts():
    with dask.config.set({"jaxsel.part-rows": PART}):
        yield


@pytest.fixture
def passes(monkeypatch):
    """The number of probes in each pass over the cells."""
    probes, find = [], _deduplicate.find_links
    monkeypatch.setattr(
        _deduplicate, "find_links", lambda *x: probes.append(x[2].probes) or find(*x)
    )
    return probes


def planted(rng, rows, count=SIZE // 4):
    """The first rows become copies of the last, all barely over the threshold."""
    rows = normalize(rows)
    originals, noise = rows[-count:], rng.normal(size=(count, WIDTH))
    noise = normalize(noise - originals * np.sum(noise * originals, axis=1, keepdims=True))
    rows[:count] = 0.951 * originals + np.sqrt(1 - 0.951**2) * noise
    return rows


def awkward(name, rng):
    noise = rng.normal(size=(SIZE, WIDTH))
    if name == "in a narrow cone":
        return planted(rng, noise + 1.5)
    if name == "in sorted clusters":
        return planted(rng, noise + 1.5 * noise[np.arange(SIZE) // 500])
    rows = planted(rng, noise, 5 if name == "with few copies" else 600)
    if name == "with a crowd larger than a task":
        rows[600:1300], rows[1300:2000] = rows[600], rows[600] + 0.02 * noise[1300:2000]
    if name == "with a chain longer than a task":
        for row in range(601, 2000):
            rows[row] = normalize(rows[[row - 1]] + 0.03 * noise[row])
    if name == "with zeros and wild scales":
        rows *= 10.0 ** rng.integers(-25, 25, (SIZE, 1))
        rows[600:1800] = 0
    return rows


def assert_reaches_recall(found, rows, order=range(SIZE), labeled=(), groups=None):
    units = normalize(rows / np.abs(rows).max(axis=1, keepdims=True).clip(1e-300))
    cosines, exact = units @ units.T, np.zeros(SIZE, bool)
    cosines *= 1 if groups is None else groups[:, None] == groups
    for row in order:
        exact[row] = row in labeled or not np.any(cosines[row, exact] >= THRESHOLD)
    keep, original, order = np.asarray(found.keep), np.asarray(found.original), np.array(order)
    turns = np.full(SIZE, SIZE)
    turns[order] = np.arange(len(order))
    dropped = order[~keep[order]]
    assert found.approximate
    assert keep[list(labeled)].all()
    assert not keep[turns == SIZE].any()
    assert keep[original[dropped]].all()
    assert np.all(turns[original[dropped]] < turns[dropped])
    assert cosines[dropped, original[dropped]].min() >= THRESHOLD - 1e-6
    similarity = np.asarray(found.similarity)
    np.testing.assert_allclose(similarity[dropped], cosines[dropped, original[dropped]], atol=1e-6)
    assert np.all(similarity[keep] == 1)
    assert np.mean(~keep[order][~exact[order]]) >= RECALL


@pytest.mark.parametrize(
    "name",
    [
        "in a narrow cone",
        "in sorted clusters",
        "with few copies",
        "with a crowd larger than a task",
        "with a chain longer than a task",
        "with zeros and wild scales",
    ],
)
def test_cells_reach_the_recall_and_drop_only_true_copies(name, rng, passes):
    rows = awkward(name, rng)
    found = jaxsel.deduplicate(da.from_array(rows, 700), THRESHOLD, recall=RECALL)
    assert passes
    assert_reaches_recall(found, rows)


def test_cells_respect_labels_importance_groups_and_padding(rng, passes):
    rows, valid = planted(rng, rng.normal(size=(SIZE, WIDTH))), rng.random(SIZE) < 0.95
    labeled, importance = valid & (rng.random(SIZE) < 0.1), rng.permutation(SIZE)
    groups = np.where(rng.random(SIZE) < 0.8, 0, rng.integers(5, size=SIZE))
    options = {"labeled": labeled, "valid": valid, "importance": importance, "groups": groups}
    data = da.from_array(np.where(valid[:, None], rows, np.nan), 700)
    found = jaxsel.deduplicate(data, THRESHOLD, recall=RECALL, **options)
    order = np.lexsort((-importance, ~labeled))
    assert passes
    assert_reaches_recall(found, rows, order[valid[order]], np.flatnonzero(labeled), groups)


@pytest.mark.parametrize("most", [1, 32])
def test_too_few_probes_are_noticed_and_doubled_or_given_up(most, rng, passes, monkeypatch):
    rows, fit = planted(rng, rng.normal(size=(SIZE, WIDTH))), _deduplicate.fit_cells
    monkeypatch.setattr(_deduplicate, "fit_cells", lambda *x: fit(*x)._replace(probes=1))
    monkeypatch.setattr("jaxsel._dask._overlap.MOST_PROBES", most)
    found = jaxsel.deduplicate(da.from_array(rows, 700), THRESHOLD, recall=RECALL)
    assert passes[:2] == ([1] if most == 1 else [1, 2])
    assert_reaches_recall(found, rows)


@pytest.mark.parametrize(("value", "kept"), [(0, 1500), (1, 1)])
def test_a_pool_of_one_row_over_and_over(value, kept):
    found = jaxsel.deduplicate(da.full((1500, WIDTH), value, chunks=700), 1, recall=RECALL)
    assert np.flatnonzero(found.keep).tolist() == list(range(kept))
