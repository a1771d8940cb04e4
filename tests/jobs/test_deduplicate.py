"""`deduplicate` and `nearest`, against a brute force in float64."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from sklearn.datasets import load_wine
from sklearn.preprocessing import normalize

import jaxsel
from jaxsel import SelectionError, Status, kernels
from jaxsel._duplicates import _match, _quick, _rows

SIZE, WIDTH, THRESHOLD = 5120, 64, 0.95


def pool():
    """Pairs near the threshold, a crowd of near-copies, a long chain, and rows of zeros."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(SIZE, WIDTH)) * np.linspace(1.5, 0.2, WIDTH)
    points[1000:2000] = points[:1000] + rng.uniform(0, 0.4, (1000, 1)) * points[1000:2000]
    points[2000:2600] = points[2000] + 0.25 * points[2000:2600]
    angles = 0.02 * np.arange(300)[:, None]
    points[2600:2900] = np.cos(angles) * points[2600] + np.sin(angles) * points[2601]
    points[2900:2903] = 0
    points[4500:] = points[:620] + 0.3 * points[4500:]
    return points.astype(np.float32)


def documents():
    """Sparse and wide, with common words, edited copies, an empty row and a very long one."""
    rng = np.random.default_rng(0)
    words = np.minimum(rng.zipf(1.2, (SIZE, 40)), 30_000) - 1
    words[4000:] = np.where(rng.random((1120, 40)) < 0.03, words[4000:], words[:1120])
    counts = np.ones(words.size), (np.repeat(np.arange(SIZE), 40), words.ravel())
    counts = scipy.sparse.coo_array(counts).tolil()
    counts[5], counts[6, :3000], counts[7, :2900] = 0, 1, 1
    return counts.tocsr().sign()


POINTS = pool()


def cosines(first, second):
    products = normalize(first.astype(float)) @ normalize(second.astype(float)).T
    return products.toarray() if scipy.sparse.issparse(products) else products


def one_by_one(data, threshold=THRESHOLD, order=None, labeled=(), groups=None):
    """Each row's original. Rows that are not in the `order` have n."""
    similar, size = cosines(data, data) >= threshold, data.shape[0]
    similar &= True if groups is None else groups[:, None] == groups
    original, kept = np.full(size, size), np.array(labeled, int)
    original[kept] = kept
    for row in range(size) if order is None else order[~np.isin(order, labeled)]:
        original[row] = np.append(kept[similar[row, kept]], row)[0]
        kept = np.append(kept, row) if original[row] == row else kept
    return original


def assert_exact(found, data, expected):
    np.testing.assert_array_equal(found.original, expected)
    np.testing.assert_array_equal(found.keep, expected == np.arange(len(expected)))
    dropped = np.flatnonzero(~found.keep & (expected < len(expected)))
    assert len(dropped) > 100
    true = cosines(data[dropped], data[expected[dropped]]).diagonal()
    np.testing.assert_allclose(found.similarity[dropped], true, atol=1e-6)


@pytest.fixture(autouse=True)
def narrow_heads(monkeypatch):
    """A pool of `SIZE` rows is screened by narrow heads, as only larger ones otherwise are."""
    monkeypatch.setattr("jaxsel._duplicates._rows._FEWEST_PRODUCTS", 2**23 * WIDTH)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("jaxsel._duplicates._rows._PART_ENTRIES", 2048 * WIDTH)


@pytest.mark.parametrize("container", ["array", "sparse", "map", "kernel"])
def test_it_equals_the_sequential_method(container, tmp_path, small_parts):
    np.save(tmp_path / "pool.npy", POINTS)
    data = {
        "array": POINTS,
        "sparse": scipy.sparse.csr_matrix(POINTS),
        "map": np.load(tmp_path / "pool.npy", mmap_mode="r"),
        "kernel": kernels.Linear(normalize(POINTS)),
    }[container]
    found = jaxsel.deduplicate(data, THRESHOLD)
    assert_exact(found, POINTS, one_by_one(POINTS))
    assert found.approximate is False


def test_sparse_text_also_under_jit():
    words = documents()
    expected = one_by_one(words, 0.877)
    assert_exact(jaxsel.deduplicate(words, 0.877), words, expected)
    entries = BCOO.from_scipy_sparse(words.astype("f"))
    shuffled = BCOO(
        (entries.data[::-1], entries.indices[::-1]), shape=words.shape, unique_indices=True
    )
    assert_exact(jax.jit(jaxsel.deduplicate)(shuffled, 0.877), words, expected)


def test_labels_importance_and_groups_also_under_jit(rng, small_parts):
    labeled, valid = np.arange(1901, 2100, 2), np.arange(SIZE) % 10 > 0
    order, groups = rng.permutation(SIZE), rng.integers(3, size=SIZE)
    newest = pd.Series(pd.Timestamp("2025-01-01") - pd.to_timedelta(np.argsort(order), "ns"))
    points = np.where(valid[:, None], POINTS, np.nan)
    options = {"labeled": labeled, "valid": valid, "importance": newest}
    expected = one_by_one(POINTS, THRESHOLD, order[valid[order]], labeled, groups)
    names = np.array(["a", "b", "c"])[groups]
    assert_exact(jaxsel.deduplicate(points, THRESHOLD, groups=names, **options), POINTS, expected)

    traced = jax.jit(lambda x, groups: jaxsel.deduplicate(points, x, groups=groups, **options))
    assert_exact(traced(THRESHOLD, 7 * groups - 9), POINTS, expected)
    assert traced(95.0, groups).status == Status.INVALID_ARGUMENT
    assert not traced(95.0, groups).keep.any()


def test_many_small_groups(rng, small_parts):
    data, groups = POINTS[rng.integers(20, size=SIZE)], rng.integers(700, size=SIZE)
    found = jaxsel.deduplicate(data, THRESHOLD, groups=groups)
    assert_exact(found, data, one_by_one(data, groups=groups))


def test_a_threshold_of_one_drops_equal_rows_and_no_others(rng):
    bits = rng.integers(2, size=(300, 1536))
    for data in np.vstack([bits, 3 * bits]), scipy.sparse.csr_array(np.vstack([bits, bits])):
        assert jaxsel.deduplicate(data, 1).original.tolist() == [*range(300)] * 2
    assert jaxsel.deduplicate(load_wine().data, 1).keep.all()
    assert jaxsel.nearest(bits[::-1], bits, at_least=1).indices.tolist() == [*range(300)][::-1]


def test_a_traced_threshold_of_one_finds_parallel_rows():
    rows = POINTS[:45]
    assert jaxsel.nearest(rows, 3 * rows, at_least=1).found.all()
    copies = jax.jit(jaxsel.deduplicate)(np.vstack([rows, 3 * rows]), 1.0)
    assert copies.original.tolist() == [*range(45)] * 2


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_a_pair_exactly_at_the_threshold_matches(container, rng):
    """Each pair of rows has so many ones, of which it shares a known number."""
    cases = np.array([(10, 8), (10, 7), (3, 1), (50, 49), (700, 630), (700, 35), (760, 759)])
    pairs, (ones, shared) = np.arange(600) % 300, cases[np.arange(300) % 7].T[..., None]
    places = rng.permuted(np.tile(np.arange(1536), (300, 1)), axis=1)
    rows = places < ones, (places >= ones - shared) & (places < 2 * ones - shared)
    data, cosines = container(np.vstack(rows).astype(int)), (shared / ones)[:, 0]
    for cosine in cosines[:7]:
        copies = jaxsel.deduplicate(data, cosine, groups=pairs)
        np.testing.assert_array_equal(~copies.keep[300:], cosines >= cosine)
        assert copies.similarity.min() >= np.float32(cosine)
        above = jaxsel.deduplicate(data, cosine + 5e-6, groups=pairs)
        np.testing.assert_array_equal(~above.keep[300:], cosines > cosine)


def test_one_hot_rows_that_agree_in_8_of_10_fields_match_at_four_fifths(rng):
    fields = rng.integers(2, size=(90, 10))
    rows = np.pad(np.eye(2, dtype="f")[fields].reshape(90, 20), ((0, 0), (0, WIDTH - 20)))
    agree = (fields[:, None] == fields).sum(axis=2) >= 8
    found = jaxsel.nearest(rows[:45], rows[45:], at_least=0.8).found
    assert found.tolist() == agree[:45, 45:].any(axis=1).tolist()
    for data in rows, kernels.Linear(normalize(rows)):
        assert jaxsel.deduplicate(data, 0.8).original.tolist() == one_by_one(rows, 0.79).tolist()


def test_the_search_uses_no_arithmetic_that_a_gpu_rounds_differently(rng):
    words = BCOO.from_scipy_sparse(scipy.sparse.csr_array(POINTS[:9]))
    assert " pow " not in str(jax.make_jaxpr(lambda x: jaxsel.deduplicate(x, 1).keep)(words))
    terms, owners = rng.random(6000, np.float32) ** 8, np.arange(6000) % 2
    sums = [
        _rows._exact_sums(terms[x], owners[x], 2, 3000) for x in (np.s_[:], rng.permutation(6000))
    ]
    np.testing.assert_array_equal(*sums)
    np.testing.assert_allclose(sums[0], np.bincount(owners, terms), rtol=2e-7)


def test_a_mass_of_equal_rows_leaves_the_newest(rng):
    data, age = np.where(np.arange(SIZE)[:, None] < 4000, POINTS[0], POINTS), rng.permutation(SIZE)
    keep = jaxsel.deduplicate(data, 1, importance=age).keep
    assert np.flatnonzero(keep[:4000]).tolist() == [age[:4000].argmax()]


def test_chains_do_not_merge_and_a_graph_counts_either_direction():
    chain = [[np.cos(angle), np.sin(angle)] for angle in (0, 0.25, 0.5, 0.5)]
    copies = jaxsel.deduplicate(chain, 0.95)
    assert copies.original.tolist() == [0, 0, 2, 2]
    assert copies.rows(pd.DataFrame({"name": list("abcd")})).name.tolist() == ["a", "c"]
    upper = scipy.sparse.csr_array([[0, 5, 0], [0, 0, 5], [0, 0, 0]])
    for matrix in upper, upper.T:
        assert jaxsel.deduplicate(kernels.Graph(matrix), 4).original.tolist() == [0, 0, 2]


@pytest.mark.parametrize("at_least", [None, 0.9])
@pytest.mark.parametrize("sparse", [False, True])
def test_nearest_equals_a_brute_force(at_least, sparse, small_parts):
    data = documents() if sparse else POINTS
    queries, references = data[2800:], data[:4000]
    true, matches = (
        cosines(queries, references),
        jaxsel.nearest(queries, references, at_least=at_least),
    )
    best, found = true.max(axis=1), np.asarray(matches.found)
    clear = np.abs(best - (at_least or 0)) > 1e-6
    np.testing.assert_array_equal(found[clear], (best >= (at_least or -1))[clear])
    assert np.all(matches.indices[~found] == 4000)
    np.testing.assert_allclose(true[found, matches.indices[found]], best[found], atol=1e-6)
    np.testing.assert_allclose(matches.similarity[found], best[found], atol=1e-6)


def test_nearest_under_transforms_and_between_containers():
    queries, references = POINTS[1000:1050], POINTS[:90]
    expected = jaxsel.nearest(queries, references)
    assert expected.indices.tolist() == list(range(50))
    mixed = jaxsel.nearest(queries, scipy.sparse.csr_array(references))
    assert mixed.indices.tolist() == list(range(50))
    sweep = jax.vmap(lambda x: jaxsel.nearest(queries, references, at_least=x))(np.r_[0.97, 2])
    assert sweep.found[0].tolist() == (expected.similarity >= 0.97).tolist()
    assert sweep.status.tolist() == [Status.OK, Status.INVALID_ARGUMENT]


@pytest.fixture
def weak_cells(monkeypatch):
    """At first a search too weak for its recall, which the check has to notice."""
    efforts, tried, search = [(2**10, 1), (2**10, 3)], [], _quick.nearest_neighbors
    monkeypatch.setattr(_quick, "_EFFORTS", [_quick.Effort(*x) for x in efforts])
    monkeypatch.setattr(
        _quick, "nearest_neighbors", lambda *x: tried.append(x[-1].probes) or search(*x)
    )
    for module in "_deduplicate", "_nearest":
        monkeypatch.setattr(f"jaxsel._duplicates.{module}.QUICK_PAIRS", 0)
    return tried


def test_a_quick_search_tries_harder_until_it_reaches_its_recall(weak_cells):
    true = np.sum(one_by_one(POINTS) != np.arange(SIZE))
    for recall, tried in (0.5, [1]), (0.97, [1, 1, 3]):
        found = jaxsel.deduplicate(POINTS, THRESHOLD, recall=recall)
        assert (found.approximate, weak_cells) == (True, tried)
        keep, original = np.asarray(found.keep), np.asarray(found.original)
        assert keep[original].all()
        assert cosines(POINTS[~keep], POINTS[original[~keep]]).diagonal().min() >= THRESHOLD
        assert np.sum(~keep) >= recall * true


def test_a_quick_nearest_reaches_its_recall(weak_cells):
    queries, references = POINTS[1000:2000], np.delete(POINTS, np.s_[1000:2000], axis=0)
    true = cosines(queries, references)
    matches = jaxsel.nearest(queries, references, at_least=0.9, recall=0.9)
    assert weak_cells[:2] == [1, 3]
    assert np.mean(matches.indices == true.argmax(axis=1), where=true.max(axis=1) >= 0.9) >= 0.9


def test_a_long_exact_search_says_so(monkeypatch):
    monkeypatch.setattr(_match, "_PRODUCTS_A_MINUTE", 1)
    with pytest.warns(UserWarning, match=r"minutes.*recall=0\.99"):
        jaxsel.deduplicate(POINTS[:50], THRESHOLD)


def test_bad_input_is_refused():
    broken = np.where(np.arange(90)[:, None] == 77, np.nan, POINTS[:90])
    for call, message in [
        (lambda: jaxsel.deduplicate(POINTS[:90], 95), r"similarity must be in \(0, 1\]"),
        (lambda: jaxsel.deduplicate(POINTS[:90], 1, recall=99), r"recall must be in \(0, 1\]"),
        (lambda: jaxsel.deduplicate(POINTS[:90], 1, groups=[1, 2]), r"groups must have shape"),
        (lambda: jaxsel.deduplicate(POINTS[:90], 1, groups=[None, *range(89)]), "row 0"),
        (lambda: jaxsel.deduplicate(broken, THRESHOLD), "Row 77 holds NaN"),
        (lambda: jaxsel.deduplicate(scipy.sparse.csr_array(broken), 1), "Row 77 holds NaN"),
        (lambda: jaxsel.nearest(POINTS[:50], broken), "Row 77 of references holds NaN"),
        (lambda: jaxsel.nearest(POINTS[:, :3], POINTS), r"same columns, not \[3, 64\]"),
        (lambda: jaxsel.nearest(POINTS, POINTS, at_least=95), r"at_least must be in \[-1, 1\]"),
    ]:
        with pytest.raises(SelectionError, match=message):
            call()
