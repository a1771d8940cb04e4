"""A result names the caller's own rows, with their values intact, or the call is refused."""

import decimal
import pickle
import threading

import dask
import dask.array as da
import dask.dataframe as dd
import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster

import jaxsel
from jaxsel import SelectionError
from jaxsel._neighbors import concurrently

SIZE, SHARDS, THRESHOLD = 480, 12, 0.999
RNG = np.random.default_rng(0)
DOCUMENTS = RNG.permutation(np.arange(SIZE) % 400)  # 80 of them are stored twice
VECTORS = RNG.standard_normal((400, 16), np.float32)[DOCUMENTS]
COLUMNS = {
    "id": 2**60 + np.arange(SIZE),
    "document": DOCUMENTS,
    "day": RNG.integers(7, size=SIZE),
    "score": RNG.permutation(SIZE),
    "embedding": list(VECTORS),
}
FIRSTS = np.sort(np.unique(DOCUMENTS, return_index=True)[1])
OTHER_ORDER = "rows of the features in another order"


def write(folder, **columns):
    """Twelve shards, so that part.10 sorts before part.2 as text."""
    table, length = pa.table(COLUMNS | columns), SIZE // SHARDS
    for number in range(SHARDS):
        pq.write_table(table.slice(number * length, length), folder / f"part.{number}.parquet")
    return folder


@pytest.fixture(autouse=True)
def small_parts():
    """One task for the pool, unlike the other files': here it is the reading that is tested."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("shards"))


@pytest.fixture(scope="module")
def copies(folder):
    return jaxsel.deduplicate(dd.read_parquet(folder).embedding, THRESHOLD)


@pytest.fixture(scope="module")
def picked():
    return jaxsel.uniform(VECTORS, 90, key=jax.random.key(0))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    local |= {"scheduler_kwargs": {"dashboard": False}}
    spills = tmp_path_factory.mktemp("workers")
    with LocalCluster(
        n_workers=2, threads_per_worker=1, local_directory=spills, **local
    ) as started:
        yield started


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    if request.param == "threads":
        yield None
    else:
        with Client(request.getfixturevalue("cluster")) as client:
            yield client


def assert_keeps_each_documents_best(frame):
    copies = jaxsel.deduplicate(frame.embedding, THRESHOLD, importance=frame.score)
    best = pd.Series(COLUMNS["score"]).groupby(DOCUMENTS).idxmax().to_numpy()
    assert sorted(copies.rows(frame).compute().id) == sorted(2**60 + best)
    assert sorted(copies.rows(frame.id).compute()) == sorted(2**60 + best)


def test_a_reordered_frame_gives_the_right_rows_or_is_refused(folder, scheduler):
    frame = dd.read_parquet(folder)
    days = dd.from_pandas(pd.DataFrame({"day": range(7), "weekend": 0}), npartitions=7)
    tied = [frame.sort_values("day"), frame.set_index("day")]
    hashed = [frame.shuffle("day"), frame.merge(days, on="day", broadcast=False)]
    # A cluster's shuffle keeps the order of its input, and that on the local disk does not.
    for unordered in tied + ([] if scheduler else hashed):
        with pytest.raises(SelectionError, match=r"another order. Call persist\(\)"):
            jaxsel.deduplicate(unordered.embedding, THRESHOLD)
    with pytest.raises(SelectionError, match=r"another order. Call persist\(\)"):
        jaxsel.k_center(tied[0].embedding, 3)
    assert_keeps_each_documents_best(tied[0].persist())
    assert_keeps_each_documents_best(hashed[1] if scheduler else frame.sort_values("score"))


def test_a_task_on_a_worker_starts_no_threads(cluster):
    def threads():
        return len(set(concurrently(threading.get_ident, threading.get_ident)))

    with Client(cluster) as client:
        assert client.submit(threads).result() == 1


@pytest.mark.parametrize(
    "step",
    [
        lambda frame: frame.repartition(partition_size="2kB"),
        lambda frame: frame.repartition(partition_size="50kB"),
        lambda frame: frame.set_index("id", drop=False),  # which the shards are sorted by
        lambda frame: frame.set_index("id", drop=False, sorted=True),
        lambda frame: frame.drop_duplicates("id"),
        lambda frame: dd.concat([frame[frame.day < 3], frame[frame.day >= 3]]),
    ],
)
def test_steps_that_keep_an_order_lose_no_row(folder, step):
    assert_keeps_each_documents_best(step(dd.read_parquet(folder)))


def test_a_collection_that_changes_between_readings_is_refused(folder, tmp_path):
    frame = dd.read_parquet(folder)
    restless = frame.map_partitions(lambda x: x.sample(frac=1), meta=frame._meta)
    array = da.from_array(VECTORS, (40, 16)).map_blocks(np.random.permutation, meta=VECTORS[:0])
    for data in restless.embedding, array:
        with pytest.raises(SelectionError, match=r"when it was read again.*persist"):
            jaxsel.deduplicate(data, THRESHOLD)

    frame = dd.read_parquet(write(tmp_path))
    copies = jaxsel.deduplicate(frame.embedding, THRESHOLD)
    kept = copies.rows(frame)
    write(tmp_path, embedding=list(-VECTORS))
    for late in kept.compute, lambda: copies.rows(frame):
        with pytest.raises(SelectionError, match="when it was read again"):
            late()


def test_another_readers_order_of_the_shards_is_refused(folder, copies):
    by_array = jaxsel.deduplicate(da.from_array(VECTORS, 40), THRESHOLD)
    whole = pd.read_parquet(folder)
    tables = whole, whole.embedding, pl.read_parquet(folder), pq.read_table(folder)
    for table in (*tables, np.stack(whole.embedding), da.from_array(np.stack(whole.embedding))):
        for result in copies, by_array, pickle.loads(pickle.dumps(copies)):
            with pytest.raises(SelectionError, match=OTHER_ORDER):
                result.rows(table)
    with pytest.raises(SelectionError, match=OTHER_ORDER):
        jaxsel.deduplicate(whole.embedding, THRESHOLD).rows(dd.read_parquet(folder))


@pytest.mark.parametrize("selector", [jaxsel.select, jaxsel.k_center, jaxsel.uniform])
def test_a_selection_knows_its_reading_too(folder, selector):
    frame, whole = dd.read_parquet(folder), pd.read_parquet(folder)
    picked = selector(frame.embedding, 12, key=jax.random.key(0))
    assert (picked.rows(frame).compute().id - 2**60).tolist() == picked.indices.tolist()
    for call in picked.rows, picked.take:
        with pytest.raises(SelectionError, match=OTHER_ORDER):
            call(whole.embedding)


def test_from_pandas_sorts_and_so_the_unsorted_frame_is_refused():
    table = pd.DataFrame(COLUMNS, index=RNG.permutation(SIZE))
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(table, npartitions=SHARDS)
    copies = jaxsel.deduplicate(frame.embedding, THRESHOLD)
    for unsorted in table, table.id, table[["id"]]:
        with pytest.raises(SelectionError, match=OTHER_ORDER):
            copies.rows(unsorted)
    with pytest.raises(SelectionError, match=f"importance has the {OTHER_ORDER}"):
        jaxsel.deduplicate(frame.embedding, THRESHOLD, importance=table.score)
    assert copies.rows(table.sort_index()).document.nunique() == 400


def test_tables_in_the_same_order_are_taken_by_position(folder, copies):
    frame, table = dd.read_parquet(folder), pd.DataFrame(COLUMNS, index=RNG.permutation(SIZE))
    expected = (2**60 + FIRSTS).tolist()
    assert copies.rows(COLUMNS["id"]).tolist() == expected
    for other in table, table.assign(embedding=list(2 * VECTORS)), table.assign(embedding="text"):
        assert copies.rows(other).id.tolist() == expected
    assert copies.rows(pl.DataFrame(COLUMNS))["id"].to_list() == expected
    assert copies.rows(frame.repartition(npartitions=5)).compute().id.tolist() == expected
    assert np.array_equal(copies.rows(da.from_array(VECTORS, 77)).compute(), VECTORS[FIRSTS])
    doubled = frame.embedding.map(lambda x: 2 * x, meta=("embedding", object))
    assert jaxsel.deduplicate(doubled, THRESHOLD).rows(frame).compute().id.tolist() == expected


def test_each_keyword_gets_its_own_value(folder):
    frame = dd.read_parquet(folder)
    given = {"valid": frame.day > 0, "groups": frame.day % 2}
    given["importance"] = da.from_array(COLUMNS["score"], 100)
    expected = jaxsel.deduplicate(VECTORS, THRESHOLD, **{x: y.compute() for x, y in given.items()})
    found = jaxsel.deduplicate(frame.embedding, THRESHOLD, **given)
    assert np.array_equal(found.original, expected.original)


def with_null(values, null=None):
    return [null if row == 130 else value for row, value in enumerate(values)]


def test_ids_beside_a_null_stay_intact_or_are_refused(tmp_path, picked, scheduler):
    ids = COLUMNS["id"].tolist()
    nested = with_null([{"id": x} for x in ids], {"id": None})
    frame = dd.read_parquet(write(tmp_path, parent=with_null(ids), nested=nested))
    for call in [
        lambda: picked.rows(frame[["parent"]]),
        lambda: picked.rows(frame.parent.to_dask_array()).compute(),
        lambda: jaxsel.deduplicate(frame.embedding, THRESHOLD, groups=frame.parent),
    ]:
        with pytest.raises(SelectionError, match='dtype_backend="numpy_nullable"'):
            call()
    with pytest.raises(SelectionError, match=r'nested.*dtype_backend="pyarrow"'):
        picked.rows(frame[["nested"]])
    for backend, name in ("numpy_nullable", "parent"), ("pyarrow", "nested"):
        cured = dd.read_parquet(tmp_path, columns=[name], dtype_backend=backend)
        found = pa.array(picked.rows(cured).compute()[name]).to_pylist()
        assert found == [
            {"parent": with_null(ids), "nested": nested}[name][x] for x in picked.indices.tolist()
        ]


def test_every_type_of_column_reaches_parquet_intact(tmp_path, picked):
    rows = range(SIZE)
    columns = {
        "counts": pa.array([[("a", x)] * (x > 99) for x in rows], pa.map_(pa.string(), pa.int64())),
        "kind": pa.array([f"kind {x // 50}" for x in rows]).dictionary_encode(),
        "price": [decimal.Decimal(x) / 4 for x in rows],
        "flag": with_null([x % 2 == 0 for x in rows]),
        # The shard with the null has small ids, so no digit is lost until it meets the others.
        "parent": with_null([x if x < 160 else 2**60 + x for x in rows]),
    }
    picked.rows(dd.read_parquet(write(tmp_path, **columns))).to_parquet(tmp_path / "out")
    found, expected = pq.read_table(tmp_path / "out"), pa.table(COLUMNS | columns)
    for name in expected.column_names:
        assert found[name].to_pylist() == expected[name].take(picked.indices.tolist()).to_pylist()
    assert len(pd.read_parquet(tmp_path / "out")) == 90


def test_rows_reads_once_at_the_call_and_then_only_what_it_needs(folder):
    frame, reads = dd.read_parquet(folder), []
    counted = frame.map_partitions(lambda x: reads.append(len(x)) or x, meta=frame._meta)
    picked = jaxsel.uniform(VECTORS, 9, key=jax.random.key(0), valid=np.arange(SIZE) < 40)
    rows = picked.rows(counted)
    assert len(reads) == SHARDS
    assert (rows.compute().id - 2**60).tolist() == picked.indices.tolist()
    assert len(reads) == SHARDS + 1


def test_no_spill_outlives_a_call(folder, tmp_path, picked):
    frame = dd.read_parquet(folder)
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        with dask.config.set({"jaxsel.part-rows": SIZE // 2}):
            jaxsel.deduplicate(frame.embedding, THRESHOLD, groups=np.arange(SIZE) % 2)
        jaxsel.deduplicate(frame.sort_values("score").embedding, THRESHOLD)
        picked.rows(frame).compute()
        assert dask.config.get("temporary-directory") == str(tmp_path)
    assert not list(tmp_path.iterdir())


def test_frames_are_aligned_by_name_and_a_large_column_is_named_once():
    table = pd.DataFrame(VECTORS).add_prefix("x")
    frame = dd.from_pandas(table, npartitions=SHARDS)
    assert jaxsel.nearest(frame[list(table)[::-1]], table, at_least=THRESHOLD).found.all()
    with pytest.warns(UserWarning, match="Column 'x3' is in far larger units") as caught:
        jaxsel.deduplicate(frame.assign(x3=frame.x3 + 1e9), THRESHOLD)
    assert len(caught) == 1
