"""Calls on Dask's local scheduler, against one process and against NumPy."""

import inspect
import pickle
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist

import jaxsel
from jaxsel import SelectionError


def test_every_cluster_gets_a_pick_however_the_rows_lie(pool, shards, rng):
    X, labels = pool
    picked = jaxsel.select(shards(X).embedding, 48)
    assert len(set(picked.indices.tolist())) == 48
    assert picked.approximate
    assert len(set(labels[picked.indices])) == 32  # 25 by chance
    assert np.array_equal(jaxsel.select(da.from_array(X, (77, 5)), 48).indices, picked.indices)
    order = rng.permutation(len(X))
    mixed = jaxsel.select(shards(X[order], fixed=False).embedding, 48, key=jax.random.key(1))
    assert len(set(labels[order][mixed.indices])) == 32


def test_a_pool_that_fits_a_task_gets_the_picks_of_one_process(pool):
    X = pool[0][:256]
    ours, theirs = (jaxsel.select(x, 12) for x in (da.from_array(X, 50), X))
    assert np.array_equal(ours.indices, theirs.indices)
    assert np.array_equal(ours.info.gains, theirs.info.gains)
    assert not ours.approximate
    assert jaxsel.select(da.from_array(X, 50), 0).indices.shape == (0,)


def test_picks_go_where_nothing_is_labelled(pool, shards):
    X, labels = pool
    done = (labels < 16) & (np.arange(1024) % 16 == 0)
    vectors = [*X, None, X[0, :3]]
    frame = shards(vectors, False, done=[*done, False, False], fine=np.arange(1026) < 1024)
    picked = jaxsel.select(frame.embedding, 24, labeled=frame.done, valid=frame.fine).indices
    assert not done[picked].any()
    assert set(labels[picked]) >= set(range(16, 32))


def test_picks_follow_importance_but_a_heavy_row_takes_only_one(pool):
    X, labels = pool
    importance = np.where(labels < 8, 1, 1e-3)
    importance[1000] = 1e4
    picked = jaxsel.select(da.from_array(X, 300), 16, importance=importance).indices
    assert 1000 in picked
    assert np.sum(labels[picked] < 8) >= 14


def test_a_sample_for_few_picks_keeps_the_heavy_rows(pool):
    importance = np.ones(1024)
    importance[[5, 900]] = 1e5
    picked = jaxsel.select(da.from_array(pool[0], 300), 2, importance=importance)
    assert set(picked.indices.tolist()) == {5, 900}


@pytest.mark.parametrize("jitter", [0, 1e-4])
def test_a_mass_of_copies_is_split_and_gets_no_share_of_the_picks(pool, rng, jitter, monkeypatch):
    X, labels = pool[0].astype(np.float32), pool[1]
    X[:768] = X[0] + jitter * rng.standard_normal((768, 16))
    sizes, select = [], jaxsel.select.__wrapped__
    monkeypatch.setattr(
        "jaxsel._select.select", lambda x, k, **kw: sizes.append(len(x)) or select(x, k, **kw)
    )
    picked = jaxsel.select(da.from_array(X, 300), 16).indices
    assert np.sum(picked < 768) <= 2
    assert set(labels[picked]) >= set(range(24, 32))
    assert max(sizes) == 256


def test_the_budget_is_spent_exactly_and_within_each_part(rng):
    from jaxsel._dask._budget import share_out

    parts = np.array_split(np.arange(60), 7)
    for _ in range(300):
        labeled, boxes = (
            rng.random(60) < rng.random() / 2,
            rng.integers(rng.integers(1, 200), size=60),
        )
        mass = rng.lognormal(0, 8, 60) * (rng.random(60) < rng.random())
        k = rng.integers(1, np.sum(~labeled) + 1)
        counts = share_out(k, parts, mass, labeled, boxes)
        assert counts.sum() == k
        assert all(0 <= x <= np.sum(~labeled[part]) for x, part in zip(counts, parts, strict=True))


@pytest.mark.parametrize("columns", [(), ("importance", "labeled", "valid", "groups")])
def test_deduplicate_decides_as_one_process_does(pool, shards, rng, columns):
    X = rng.permutation(pool[0])
    X[:300:2], X[7] = X[1], 0
    groups = np.where(rng.random(1024) < 0.6, "large", rng.integers(9, size=1024).astype(str))
    given = {
        "importance": rng.integers(50, size=1024).astype("datetime64[s]"),
        "labeled": rng.random(1024) < 0.1,
        "valid": rng.random(1024) < 0.9,
        "groups": groups,
    }
    frame = shards(X, **given)
    ours = jaxsel.deduplicate(frame.embedding, 0.93, **{x: frame[x] for x in columns})
    theirs = jaxsel.deduplicate(X, 0.93, **{x: given[x] for x in columns})
    assert 200 < ours.keep.sum() < 800
    assert np.array_equal(ours.original, theirs.original)
    assert np.array_equal(ours.keep, theirs.keep)
    assert np.allclose(ours.similarity, theirs.similarity, atol=1e-6)
    assert not ours.approximate


def test_deduplicate_with_a_recall(pool):
    quick = jaxsel.deduplicate(da.from_array(pool[0], 300), 0.93, recall=0.9)
    assert quick.approximate
    assert np.mean(~quick.keep[~jaxsel.deduplicate(pool[0], 0.93).keep]) >= 0.9
    cosines = 1 - cdist(pool[0], pool[0][quick.original], "cosine").diagonal()
    assert cosines.min() >= 0.93


@pytest.mark.parametrize("swapped", [False, True])
def test_nearest_is_the_first_of_the_most_similar(pool, shards, swapped):
    X = pool[0]
    X[900] = X[3]
    arrays, given = [X[1:600:2], X], [X[1:600:2], shards(X).embedding]
    step = -1 if swapped else 1
    cosines = 1 - cdist(*arrays[::step], "cosine")
    matches, found = jaxsel.nearest(*given[::step], at_least=0.9), cosines.max(axis=1) >= 0.9
    assert np.array_equal(matches.found, found)
    assert np.array_equal(matches.indices, np.where(found, cosines.argmax(1), cosines.shape[1]))
    assert np.allclose(matches.similarity, np.where(found, cosines.max(axis=1), -np.inf))


def test_explain_agrees_with_one_process(pool, shards):
    X, picks, valid = pool[0], [900, 3, 1024, 500, 3, 77], np.arange(1024) % 7 != 1
    ours, theirs = (jaxsel.explain(x, picks, valid=valid) for x in (shards(X).embedding, X))
    assert np.array_equal(ours.nearest, theirs.nearest)
    assert np.array_equal(ours.counts, theirs.counts)
    assert np.allclose(ours.distances, theirs.distances, rtol=1e-5)
    assert np.allclose(ours.curve, theirs.curve, rtol=1e-5)


def test_rows_come_in_the_order_of_the_picks_and_survive_parquet(pool, shards, tmp_path):
    X, labels = pool
    frame = shards(X, name=[f"class {x}" for x in labels], tags=[[x] for x in labels])
    picked = jaxsel.uniform(X, 40, key=jax.random.key(0))
    rows, kept = np.asarray(picked.indices, np.int64), picked.rows(frame)
    assert isinstance(kept, dd.DataFrame)
    kept.to_parquet(tmp_path, write_index=False)
    back = dd.read_parquet(tmp_path).compute().reset_index(drop=True)
    pd.testing.assert_frame_equal(back, frame.compute().iloc[rows].reset_index(drop=True))
    assert np.array_equal(np.stack(back.embedding), X[rows])
    assert np.array_equal(picked.rows(frame.id).compute(), 2**60 + rows)
    assert np.array_equal(picked.rows(frame.id.to_dask_array()).compute(), 2**60 + rows)
    with pytest.raises(SelectionError, match="from 1024 rows, but the array has 32"):
        picked.rows(frame[frame.name == "class 1"])


@pytest.mark.parametrize(
    ("vector", "fault"),
    [
        (None, "is null"),
        (np.ones(3, np.float16), "has length 3, where most have 16"),
        (np.full(16, np.nan, np.float16), "holds NaN"),
    ],
)
@pytest.mark.parametrize(("row", "place"), [(0, "0 of partition 1"), (105, "5 of partition 4")])
def test_a_faulty_vector_is_named_with_its_partition(pool, shards, vector, fault, row, place):
    vectors = list(pool[0])
    vectors[row] = vector
    with pytest.raises(SelectionError, match=rf"row {place} \(row {row} of the whole\) {fault}"):
        jaxsel.select(shards(vectors, fixed=False).embedding, 5)


@pytest.mark.parametrize("keyword", ["exact", "rank", "target", "constraints"])
def test_what_is_not_supported_is_refused_before_any_reading(keyword):
    unreadable = da.from_delayed(dask.delayed(pytest.fail)("read"), (9, 2), float)
    with pytest.raises(SelectionError, match=f"{keyword}= on a Dask"):
        jaxsel.select(unreadable, 2, **{keyword: False})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: jaxsel.select(x, 9, labeled=[0]), "k = 9, but the number of candidates"),
        (lambda x: jaxsel.select(x, 2, labeled=[11]), "labeled has an index out of range"),
        (lambda x: jaxsel.select(x, 2, importance=-np.ones(9)), "importance must be"),
        (lambda x: jaxsel.select(x, 2, valid=np.ones(8, bool)), "valid must be a boolean mask"),
        (lambda x: jaxsel.select(x[:, 0], 2), "must be 2-D"),
        (lambda x: jaxsel.select(x[:0], 2), "has 0 rows"),
        (lambda x: jaxsel.select(x * 1j, 2), "real numbers"),
        (lambda x: jaxsel.select(dd.from_pandas(pd.Series(["a", "b"])), 1), "has text"),
        (lambda x: jaxsel.deduplicate(x, 1.5), r"similarity must be in \(0, 1\]"),
        (lambda x: jaxsel.deduplicate(x, 0.9, groups=[*"abcdefgh", None]), "row 8 is missing"),
        (lambda x: jaxsel.nearest(x, np.ones((2, 3))), "the same columns"),
        (lambda x: jaxsel.explain(x, [0], valid=np.arange(9) > 0), "Row 0 is a pick"),
        (lambda x: jaxsel.select("shards/", 2), "dask.dataframe.read_parquet"),
        (lambda x: jaxsel.deduplicate([Path("a"), Path("b")], 0.9), "dask.dataframe.read_parquet"),
        (lambda x: jaxsel.select([np.ones((3, 2)), np.ones((4, 2))], 2), "dask.array.concatenate"),
        (lambda x: jaxsel.nearest([np.ones((3, 2))] * 2, [[1, 2]]), "dask.array.concatenate"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(SelectionError, match=message):
        call(da.ones((9, 2), chunks=4))


def test_other_selectors_still_read_a_collection_or_a_list_of_rows_whole(pool, shards):
    X, key = pool[0], jax.random.key(0)
    for data in da.from_array(X, 300), shards(X).embedding, list(X):
        picked = jaxsel.uniform(data, 40, key=key)
        assert np.array_equal(picked.indices, jaxsel.uniform(X, 40, key=key).indices)


@pytest.mark.parametrize("name", ["select", "deduplicate", "nearest", "explain"])
def test_the_public_functions_still_pickle_and_show_their_signatures(name):
    function = getattr(jaxsel, name)
    assert pickle.loads(pickle.dumps(function)) is function
    assert next(iter(inspect.signature(function).parameters)) in ("data", "queries")
    assert "Args:" in function.__doc__


def test_every_layout_of_the_same_numbers_gives_the_same_copies(pool, shards):
    X = pool[0]
    lists = pd.Series(list(X), dtype=pd.ArrowDtype(pa.list_(pa.float16())))
    layouts = [
        dd.from_pandas(lists, npartitions=3),
        dd.from_pandas(pd.DataFrame(X), npartitions=3),
        shards(X)[["embedding"]],
        dd.from_pandas(pd.DataFrame(X), npartitions=3).to_dask_array(),  # of unknown lengths
        da.from_array(X.astype(np.float64), 300),
    ]
    expected = jaxsel.deduplicate(X, 0.93).original
    for data in layouts:
        assert np.array_equal(jaxsel.deduplicate(data, 0.93).original, expected)
