"""`duplicate_groups`, against SciPy's connected components of a brute force in float64."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupShuffleSplit
from sklearn.preprocessing import normalize

import jaxsel
from jaxsel import SelectionError, kernels

SIZE, WIDTH, THRESHOLD = 5120, 64, 0.95


def pool():
    """In random order: pairs near the threshold, crowds, a long chain, a star and rows of zeros."""
    rng = np.random.default_rng(1)
    points = rng.normal(size=(SIZE, WIDTH)) * np.geomspace(1.5, 0.2, WIDTH)
    points[1000:2000] = rng.normal(points[:1000], rng.uniform(0, 0.3, (1000, 1)))
    points[2000:2600] = points[2000] + points[2000:2600] / 4
    points[2600:3200] = points[2600]
    for row in range(3201, 3700):
        points[row] = 0.97 * points[row - 1] + 0.22 * points[row]
    points[3701:3760] = np.eye(WIDTH)[0] + 0.3 * np.eye(WIDTH)[1:60]
    points[3700], points[3760:3763] = np.eye(WIDTH)[0], 0
    return rng.permutation(points).astype(np.float32)


POINTS = pool()


def components(data, threshold=THRESHOLD, groups=None, valid=None):
    units, size = normalize(data.astype(float)), len(data)
    valid = np.ones(size, bool) if valid is None else valid
    linked = (units @ units.T >= threshold) & valid & valid[:, None]
    linked &= True if groups is None else groups[:, None] == groups
    labels = connected_components(scipy.sparse.csr_array(linked))[1]
    return np.where(valid, np.unique(labels, return_index=True)[1][labels], size)


@pytest.fixture(autouse=True)
def narrow_heads(monkeypatch):
    """A pool of `SIZE` rows is screened by narrow heads, as only larger ones otherwise are."""
    monkeypatch.setattr("jaxsel._duplicates._rows._FEWEST_PRODUCTS", 2**23 * WIDTH)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("jaxsel._duplicates._rows._PART_ENTRIES", 2048 * WIDTH)


@pytest.mark.parametrize(
    "container", [np.asarray, scipy.sparse.csr_array, lambda x: kernels.Linear(normalize(x))]
)
def test_it_equals_the_connected_components(container, small_parts):
    expected = components(POINTS)
    assert np.sum(np.bincount(expected) > 50) >= 4
    np.testing.assert_array_equal(jaxsel.duplicate_groups(container(POINTS), THRESHOLD), expected)


def test_groups_and_padding_also_under_jit(rng, small_parts):
    valid = np.arange(SIZE) % 10 > 0
    groups = np.where(rng.random(SIZE) < 0.5, 50, rng.integers(99, size=SIZE))
    points = np.where(valid[:, None], POINTS, np.nan)
    expected = components(POINTS, groups=groups, valid=valid)
    found = jaxsel.duplicate_groups(points, THRESHOLD, groups=groups.astype(str), valid=valid)
    np.testing.assert_array_equal(found, expected)
    traced = jax.jit(lambda x: jaxsel.duplicate_groups(points, x, groups=groups, valid=valid))
    np.testing.assert_array_equal(traced(THRESHOLD), expected)
    assert np.all(traced(95.0) == SIZE)


def test_a_graph_links_in_either_direction_and_within_groups():
    star = scipy.sparse.csr_array(([5, 5, 5, 3], ([0, 1, 2, 3], [4, 4, 4, 4])), shape=(5, 5))
    for graph in map(kernels.Graph, (star, star.T)):
        assert jaxsel.duplicate_groups(graph, 5).tolist() == [0, 0, 0, 3, 0]
    found = jaxsel.duplicate_groups(graph, 5, groups=[*"baaaa"], valid=np.arange(5) != 1)
    assert found.tolist() == [0, 5, 2, 3, 2]


def test_a_split_by_these_groups_has_no_leak(small_parts):
    def leaks(groups):
        splitter = GroupShuffleSplit(1, test_size=0.3, random_state=0)
        train, test = next(splitter.split(POINTS, groups=groups))
        return jaxsel.nearest(POINTS[test], POINTS[train], at_least=THRESHOLD).found.sum()

    assert leaks(jaxsel.duplicate_groups(POINTS, THRESHOLD)) == 0
    assert leaks(jaxsel.deduplicate(POINTS, THRESHOLD).original) > 20


def test_bad_input_is_refused_and_a_large_column_is_named():
    rows = POINTS[:90]
    for data, similarity, message in [
        (rows, None, "must be a number"),
        (rows, 95, r"similarity must be in \(0, 1\]"),
        (np.where(np.arange(90)[:, None] == 77, np.nan, rows), THRESHOLD, "Row 77 holds NaN"),
    ]:
        with pytest.raises(SelectionError, match=message):
            jaxsel.duplicate_groups(data, similarity)
    table = pd.DataFrame(rows[:, 1:]).assign(time=1.7e9 + np.arange(90)).astype("f")
    for call in jaxsel.duplicate_groups, jaxsel.deduplicate, lambda x, _: jaxsel.nearest(x, x):
        with pytest.warns(UserWarning, match="Column 'time' is in far larger units"):
            call(table, 1)
