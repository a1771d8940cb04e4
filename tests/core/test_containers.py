"""Other libraries' tables, as input and as what `rows` and `take` read."""

import datetime

import datasets
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR

import jaxsel
from jaxsel import SelectionError, dpp, kernels
from jaxsel._core.inputs import as_array, as_classes, as_ranks, as_real, stack_samples
from jaxsel._core.results import rows_at

# Whole numbers, so that every type holds them exactly.
X = np.random.default_rng(0).integers(0, 200, size=(40, 6)).astype(np.float32)
VALID = np.arange(40) != 3
IDS = np.arange(40) + 10**10
NAMES = [f"item {row}" for row in range(40)]
DATES = np.datetime64("2024-01-01", "us") + np.arange(40) * np.timedelta64(1, "D")


class Tensor:
    """A stand-in for PyTorch's. NumPy cannot read one in bfloat16, or with a gradient."""

    def __init__(self, values, dtype="torch.bfloat16", requires_grad=True):
        self.values, self.shape = values, values.shape
        self.dtype, self.requires_grad = dtype, requires_grad

    def detach(self):
        return Tensor(self.values, self.dtype, False)

    def cpu(self):
        return self

    def float(self):
        return Tensor(self.values, "torch.float32", self.requires_grad)

    def __getitem__(self, rows):
        return Tensor(self.values[rows], self.dtype, self.requires_grad)

    def __array__(self, dtype=None, copy=None):
        if self.requires_grad or self.dtype == "torch.bfloat16":
            raise TypeError("Got unsupported ScalarType, or a tensor that requires grad")
        return self.values


def picks(data, **keywords):
    return jaxsel.k_center(data, 5, **keywords).indices.tolist()


def arrow_backed(lists):
    return pd.Series(lists, dtype=pd.ArrowDtype(pa.list_(pa.float32())))


def fixed_size_lists():
    return pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), 6)


@pytest.mark.parametrize(
    "data",
    [
        pd.Series(list(X), index=range(40, 0, -1)),
        pd.Series(X.tolist(), dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
        pd.DataFrame({"vector": list(X[:, :5]), "number": X[:, 5]}),
        pl.Series(X.tolist()),
        pl.Series(X),
        pl.DataFrame(X),
        pl.DataFrame({"vector": X[:, :5].tolist(), "number": X[:, 5].astype(int)}),
        fixed_size_lists(),
        pa.chunked_array([fixed_size_lists()[:7], fixed_size_lists()[7:]]),
        pa.table({"vector": fixed_size_lists()}),
        np.ma.masked_array(X),
        Tensor(X),
        [Tensor(row) for row in X],
        BCSR.fromdense(X),
        BCOO.fromdense(X, index_dtype=np.uint8),
        pd.concat([pd.DataFrame(X[:, :3]), pd.DataFrame(X[:, 3:].astype(int))], axis=1),
        pd.DataFrame(X).astype(pd.SparseDtype("f", 0)),
        pa.record_batch({"vector": fixed_size_lists()}),
        datasets.Dataset.from_dict({"vector": X[::-1]}).select(range(39, -1, -1))["vector"],
        datasets.Dataset.from_dict({"vector": X, "name": NAMES}).with_format(None, ["vector"]),
    ],
    ids=lambda data: type(data).__name__,
)
def test_features_are_their_plain_copy(data):
    assert picks(data) == picks(X)


def test_embeddings_come_out_of_parquet(tmp_path):
    path = tmp_path / "pool.parquet"
    pd.DataFrame({"name": NAMES, "embedding": list(X)}).to_parquet(path)
    for frame in (pd.read_parquet(path), pl.read_parquet(path)):
        assert list(jaxsel.k_center(frame["embedding"], 5).rows(frame)["name"]) == [
            NAMES[row] for row in picks(X)
        ]


def test_missing_cells_are_nan():
    frame = pd.DataFrame(X).astype({0: "Int64"})
    frame.iloc[3, 0] = pd.NA
    vectors = [None if row == 3 else X[row].tolist() for row in range(40)]
    masked = list(np.ma.masked_array(X, np.outer(~VALID, [0, 1, 0, 0, 0, 0])))
    for data in (frame, pd.Series(vectors), pl.Series(vectors), pa.array(vectors), vectors, masked):
        assert picks(data, valid=VALID) == picks(X, valid=VALID)
        with pytest.raises(SelectionError, match="Row 3 holds NaN"):
            picks(data)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_gap_is_named_by_its_column(frame):
    ages = [None if row == 7 else age for row, age in enumerate(X[:, 5].tolist())]
    vectors = [None if row == 3 else x for row, x in enumerate(X[:, :5].tolist())]
    with pytest.raises(SelectionError, match=r"Row 7 .* column '\{age\}'.*docs/label.md"):
        picks(frame({"vector": vectors, "{age}": ages}), valid=VALID)


def test_a_column_of_a_dataset_is_read_once():
    reads = []

    def doubled(batch):
        reads.extend(batch["vector"])
        return {"vector": 2 * np.array(batch["vector"])}

    column = datasets.Dataset.from_dict({"vector": X / 2}).with_transform(doubled)["vector"]
    assert jaxsel.select(column, 2).indices.tolist() == jaxsel.select(X, 2).indices.tolist()
    assert len(reads) == 40


LONG = [2**60 + 1, None, 2**60, 2**60 + 1]
WORDS = ["b", None, "a", "b"]
NANOSECONDS = pd.Series(LONG, dtype="Int64").astype("M8[ns]")
ORDERED = [
    LONG,
    [np.nan if x is None else x for x in LONG],
    np.ma.masked_equal([x or 0 for x in LONG], 0),
    list(np.ma.masked_equal([x or 0 for x in LONG], 0)),
    pd.array(LONG, "Int64"),
    pd.Series(LONG, dtype="Int64").astype("category"),
    pl.Series(LONG),
    pa.array(LONG),
    NANOSECONDS.to_numpy(),
    NANOSECONDS.dt.tz_localize("Europe/Paris"),
    list(NANOSECONDS),
    pl.Series(LONG).cast(pl.Datetime("ns", "Asia/Tokyo")),
    pa.array(LONG, pa.timestamp("ns", "UTC")),
    [x and datetime.datetime(2024, 1, 1 + x % 2, tzinfo=datetime.UTC) for x in LONG],
    jax.device_put(np.float32([np.inf, np.nan, -1, np.inf])),
]
TEXT = [
    WORDS,
    np.ma.masked_equal(["b", "", "a", "b"], ""),
    pd.Categorical(WORDS),
    pl.Series(WORDS, dtype=pl.Categorical),
    pa.chunked_array([pa.array(WORDS).dictionary_encode()]),
    pa.array(WORDS, pa.string_view()),
    pl.Series(WORDS, dtype=pl.Categorical).to_arrow(compat_level=pl.CompatLevel.newest()),
    datasets.Dataset.from_dict({"word": WORDS})["word"],
]


def test_a_missing_label_is_no_class_and_no_two_labels_merge():
    for labels in ORDERED + TEXT:
        assert as_classes(labels, None)[0].tolist() == [1, -1, 0, 1], labels


def test_numbers_and_times_have_exact_ranks():
    for values in ORDERED:
        np.testing.assert_array_equal(as_ranks(values, "importance"), [1, np.nan, 0, 1])
    assert jax.jit(lambda x: as_ranks(x, "importance"))(np.array([7, 3])).tolist() == [7, 3]
    with pytest.raises(SelectionError, match="importance must hold real numbers, dates"):
        as_ranks(WORDS, "importance")


def test_masked_arrays_as_masks():
    first = picks(X)[:2]
    mask = np.isin(np.arange(40), first)
    assert picks(X, valid=np.ma.masked_array(~mask)) == picks(X, valid=~mask)
    assert picks(X, valid=np.ma.masked_array(np.ones(40, bool), mask)) == picks(X, valid=~mask)
    for labeled in (np.ma.masked_array(mask), np.ma.masked_equal([*first, -1], -1)):
        assert picks(X, labeled=labeled) == picks(X, labeled=first)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"x": X[:, 0], "day": DATES}), "Column 'day'.*datetime64"),
        (pl.DataFrame({"x": X[:, 0], "day": DATES}), "datetime64"),
        (pl.DataFrame({"x": X[:, 0], "wait": DATES - DATES[0]}), "timedelta64"),
        (pa.table({"x": X[:, 0], "day": DATES.astype("M8[ns]")}), "datetime64"),
        (pd.DataFrame({"wait": DATES - DATES[0]}), "timedelta64"),
        (pl.DataFrame({"x": X[:, 0], "name": ["7"] * 40}), "Column 'name'.*text.*docs/label.md"),
        (pd.DataFrame({"x": X[:, 0], "{name}": pd.Categorical(NAMES)}), "Column '{name}'"),
        (pl.Series([[1.0, 2.0]] * 39 + [[1.0]]), r"row 39 has \(1,\)"),
        (pl.DataFrame({"x": [[1.0, 2.0]] * 39 + [[1.0]]}), r"row 39 has \(1,\)"),
        (scipy.sparse.coo_array(([1.0], ([0], [2**32 + 1])), shape=(40, 2**33)), "32-bit"),
    ],
)
def test_what_is_no_feature_is_refused(data, message):
    with pytest.raises(SelectionError, match=message):
        picks(data)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
def test_a_gram_matrix_in_16_bits_may_be_as_rough_as_its_type(dtype):
    gram = (X / 100) @ (X / 100).T
    rough = gram.astype(dtype)
    assert np.linalg.eigvalsh(rough.astype(float))[0] < -1e-5 * np.linalg.norm(gram)
    found = dpp.decompose(kernels.Gram(rough)).eigenvalues[:6]
    np.testing.assert_allclose(found, np.linalg.eigvalsh(gram)[:-7:-1], rtol=0.01)


@pytest.fixture(scope="module")
def picked():
    return jaxsel.k_center(X, 5)


def test_rows_keeps_the_container_and_its_types(picked):
    chosen, columns = np.array(picks(X)), {"id": IDS, "name": NAMES, "day": DATES}
    wanted = {name: np.array(column)[chosen] for name, column in columns.items()}
    frame = picked.rows(pd.DataFrame(columns, index=-np.arange(40)))
    pd.testing.assert_frame_equal(frame, pd.DataFrame(wanted, index=-chosen))
    assert picked.rows(pl.DataFrame(columns)).equals(pl.DataFrame(wanted))
    assert picked.rows(pa.table(columns)).equals(pa.table(wanted))
    assert picked.rows(NAMES) == picked.rows(pl.Series(NAMES)).to_list() == [*wanted["name"]]
    np.testing.assert_array_equal(picked.rows(IDS), IDS[chosen], strict=True)
    np.testing.assert_array_equal(picked.rows(Tensor(X)).values, X[chosen])
    for table in (scipy.sparse.coo_matrix(X), scipy.sparse.csc_array(X), BCOO.fromdense(X)):
        assert type(picked.rows(table)) is type(table)
        np.testing.assert_array_equal(picked.rows(table).todense(), X[chosen])
    assert isinstance(picked.rows(jnp.asarray(X)), jax.Array)
    with pytest.raises(SelectionError, match=r"from 40 rows.*has 39"):
        picked.rows(NAMES[1:])
    with pytest.raises(SelectionError, match="use take"):
        jax.jit(lambda picked: picked.rows(X))(picked)


@pytest.mark.parametrize("mask", [np.arange(40) % 3 > 0, np.zeros(40, bool)])
def test_rows_filter_any_table(mask):
    columns = {"name": NAMES, "tags": [[x] for x in NAMES], "about": [{"by": x} for x in NAMES]}
    view = pa.string_view()
    types = {"name": view, "tags": pa.list_(view), "about": pa.struct({"by": view})}
    views = pa.table(columns, pa.schema(types))
    dataset = datasets.Dataset.from_dict(columns)
    kept, positions = np.array(NAMES)[mask].tolist(), np.flatnonzero(mask)
    for table in (views, views.to_batches()[0], pl.DataFrame(columns), dataset):
        found = rows_at(table, positions, 40)
        assert type(found) is type(table)
        assert getattr(found, "schema", None) == getattr(table, "schema", None)
        assert np.array(found["name"]).tolist() == kept
    assert rows_at(dataset["name"], positions, 40) == kept
    assert rows_at(pd.DataFrame(columns), positions, 40).equals(pd.DataFrame(columns)[mask])


def test_take_changes_no_id_and_sends_text_to_rows(picked):
    for ids in (IDS, IDS.astype(np.uint64), IDS + 0.5):
        np.testing.assert_array_equal(picked.take(ids), ids[picks(X)], strict=True)
    with pytest.raises(SelectionError, match="need 64 bits"):
        jax.jit(lambda picked: picked.take(IDS))(picked)
    for table in (NAMES, DATES, pd.DataFrame({"x": IDS, "name": NAMES})):
        with pytest.raises(SelectionError, match=r"Use rows\(table\)"):
            picked.take(table)


def test_take_and_rows_compile_nothing(picked, no_compilation):
    table = jax.device_put(X[:, :4])
    with no_compilation():
        for found in (picked.take(table), picked.rows(table), picked.take(X[:, :4])):
            np.testing.assert_array_equal(found, X[picks(X), :4])


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array, arrow_backed])
@pytest.mark.parametrize("odd", [[], [1.0], [1.0] * 9])
def test_a_vector_of_another_length_may_be_left_out(column, odd):
    vectors = column([odd if row == 3 else x for row, x in enumerate(X.tolist())])
    assert picks(vectors, valid=VALID) == picks(X, valid=VALID)
    for call in (lambda: jaxsel.nearest(X, vectors), lambda: jaxsel.rerank(vectors, X[:, 0], 2)):
        with pytest.raises(SelectionError, match=rf"\(6,\) and row 3 has \({len(odd)},\)"):
            call()


def test_arrows_vectors_are_read_without_a_copy():
    for lists in fixed_size_lists(), fixed_size_lists().cast(pa.list_(pa.float32())):
        assert np.shares_memory(as_array(lists[5:]), lists.values.to_numpy())
        np.testing.assert_array_equal(as_array(lists[5:]), X[5:])


def test_cells_may_have_further_axes_or_nulls():
    images = X.reshape(40, 2, 3)
    for column in pd.Series(list(images)), pl.Series(images), pa.array(images.tolist()):
        np.testing.assert_array_equal(as_array(column), images)
    for column in pd.Series, pl.Series, pa.array:
        found = as_real(column([[1, None], None, [3, 4]]), "features")
        np.testing.assert_array_equal(found, [[1, np.nan], [np.nan, np.nan], [3, 4]])


def test_a_query_must_be_collected_first(picked):
    table = pa.table({"vector": fixed_size_lists()})
    for query, cure in (pl.DataFrame(table).lazy(), "collect"), (ds.dataset(table), "to_table"):
        for call in picks, picked.rows, lambda x: jaxsel.nearest(x, X):
            with pytest.raises(SelectionError, match=rf"Collect it first, with \.{cure}\(\)"):
                call(query)


@pytest.mark.parametrize(
    "frame", [pd.DataFrame, pl.DataFrame, pa.table, datasets.Dataset.from_dict]
)
def test_frames_are_compared_by_the_names_of_their_columns(frame):
    columns = dict(zip("abcdef", X.T, strict=True))
    turned = frame(dict(reversed(columns.items())))
    assert jaxsel.nearest(turned, frame(columns), at_least=1).indices.tolist() == [*range(40)]
    stacked, _ = stack_samples([frame(columns), turned], ["one", "another"])
    np.testing.assert_array_equal(stacked, np.vstack([X, X]))
    assert jaxsel.nearest(
        frame(dict(zip("uvwxyz", X.T, strict=True))), frame(columns), at_least=1
    ).found.all()
    with pytest.raises(SelectionError, match="Column 'b' of queries is in another place"):
        jaxsel.nearest(frame(dict(zip("bcdefg", X.T, strict=True))), frame(columns))


@pytest.mark.parametrize(
    "frame", [pd.DataFrame, pl.DataFrame, pa.table, datasets.Dataset.from_dict]
)
def test_rows_refuses_the_features_in_another_order(frame):
    columns = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2]}
    copies = jaxsel.deduplicate(frame(columns), 0.999)
    named = {"name": NAMES, "c": X[:, 2], "a": X[:, 0], "b": X[:, 1]}
    assert len(copies.rows(frame(named))) == copies.keep.sum()
    with pytest.raises(SelectionError, match="in another order"):
        copies.rows(frame({name: column[::-1] for name, column in named.items()}))


def test_a_target_is_matched_by_the_names_of_its_columns():
    frame = pd.DataFrame(X, columns=[*"abcdef"])
    picked = jaxsel.facility_location(frame, 3, target=frame.iloc[5:8, ::-1])
    assert sorted(picked.indices.tolist()) == [5, 6, 7]


@pytest.mark.parametrize("name", ["alnr", "arss", "badge", "dpp_map", "fisher", "kdpp"])
def test_selectors_that_build_their_own_kernel_know_the_order_too(name):
    frame, odds = pd.DataFrame(X), np.full((40, 2), 0.5)
    keywords = {"probabilities": odds} if name in ("badge", "fisher") else {}
    picked = getattr(jaxsel, name)(frame, 3, key=jax.random.key(0), **keywords)
    with pytest.raises(SelectionError, match="in another order"):
        picked.rows(frame[::-1])
