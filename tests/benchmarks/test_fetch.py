"""The conversions, on stand-ins for the sources. Nothing here reaches the network."""

import gzip
import json
import lzma
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from benchmarks import datasets, tasks
from benchmarks.fetch import convert, sources, tabular
from benchmarks.fetch.__main__ import main


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    for name in ["fetch_openml", "fetch_olivetti_faces", "fetch_20newsgroups"]:
        monkeypatch.setattr(sources, name, None)
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)


@pytest.fixture
def build(tmp_path):
    def run(name, *options):
        main(["--data", str(tmp_path / "data"), "--sets", name, *options])
        with np.load(tmp_path / "data" / f"{name}.npz") as file:
            return *datasets.load(tmp_path / "data", name), dict(file)

    return run


def serve_table(monkeypatch, features, labels):
    """As OpenML gives it, with the classes as strings."""
    table = features, np.asarray(labels).astype(str).astype(object)
    monkeypatch.setattr(sources, "fetch_openml", lambda **_: table)


def test_mnist_keeps_the_first_rows_of_each_part(monkeypatch, build):
    rows = np.arange(70_000)
    serve_table(monkeypatch, np.transpose(np.unravel_index(rows, (256,) * 3)), rows % 10)
    for name, training, test in [("mnist", 10_000, 5000), ("mnist_2k2k", 2000, 2000)]:
        features, labels, archive = build(name)
        expected = np.r_[:training, 60_000 : 60_000 + test]
        np.testing.assert_array_equal(features @ [256**2, 256, 1], expected)
        np.testing.assert_array_equal(labels, expected % 10)
        np.testing.assert_array_equal(archive["is_test"], expected >= 60_000)
        assert (archive["X"].dtype, labels.dtype) == (np.uint8, np.int32)


def test_usps_classes_from_1_to_10_become_the_digits(monkeypatch, build, rng):
    pixels, digits = rng.uniform(-1, 1, (9298, 2)), rng.integers(10, size=9298)
    serve_table(monkeypatch, pixels, digits + 1)
    features, labels, archive = build("usps")
    np.testing.assert_array_equal(features, pixels)
    np.testing.assert_array_equal(labels, digits)
    np.testing.assert_array_equal(archive["is_test"], np.arange(9298) >= 7291)


@pytest.mark.parametrize("name", ["australian", "heart", "sonar", "arcene"])
def test_a_table_may_have_categories_as_strings(monkeypatch, build, name):
    serve_table(monkeypatch, np.array([["1", 999.0], ["0", 3.0]], object), ["Rock", "Mine"])
    features, labels, archive = build(name)
    assert (features.tolist(), labels.tolist()) == ([[1, 999], [0, 3]], [1, 0])
    assert set(archive) == {"X", "y"}


def test_letter_loads_as_a_task(monkeypatch, build, tmp_path, rng):
    classes = rng.integers(3, size=4100)
    serve_table(monkeypatch, 15 * np.eye(3)[classes], np.array(list("ABZ"))[classes])
    build("letter")
    task = tasks.load(tmp_path / "data", "letter")
    np.testing.assert_array_equal(task.truth, classes[100:])
    assert task.accuracy(np.arange(100)) == 1


def test_components_come_from_the_training_rows_alone(rng):
    features = rng.normal(size=(60, 5)) * [9, 3, 1, 0.1, 0.1] + 7
    features[50:, 4] *= 100
    found = convert.projected(convert.table(features, np.arange(60) % 2, test_rows=10), 2)["X"]
    centred = features - features[:50].mean(axis=0)
    expected = centred @ np.linalg.svd(centred[:50])[2][:2].T
    expected *= np.sign(np.sum(expected * found, axis=0)) * 127 / np.abs(expected).max()
    np.testing.assert_allclose(found, expected, atol=0.5)
    assert found.dtype == np.int8


def test_faces_are_halved_and_stored_by_column(monkeypatch, build, rng):
    small = rng.integers(1, 255, (3, 32, 32))
    images = np.kron(small, np.ones((2, 2))) + np.tile([[1, -1], [0, 0]], (32, 32))
    faces = SimpleNamespace(images=np.float32(images / 255), target=np.array([0, 0, 1]))
    monkeypatch.setattr(sources, "fetch_olivetti_faces", lambda: faces)
    features, labels, _ = build("orl")
    np.testing.assert_array_equal(features[2].reshape(32, 32).T, small[2])
    assert labels.tolist() == [0, 0, 1]


def test_posts_are_sparse_rows_of_unit_length(monkeypatch, build):
    posts = ["the puck", "a bike", "bike and puck"], np.array([3, 1, 1])
    monkeypatch.setattr(sources, "fetch_20newsgroups", lambda **_: posts)
    features, labels, _ = build("newsgroups4")
    np.testing.assert_allclose(features.toarray(), [[0, 1], [1, 0], [0.5**0.5] * 2])
    assert labels.tolist() == [1, 0, 0]


def test_word_counts_keep_empty_documents_and_short_words(monkeypatch, build, tmp_path):
    (tmp_path / "train.txt").write_text("trade\tu s trade trade \nearn\t\n")
    (tmp_path / "test.txt").write_bytes(b"earn\tnet u\r\n")
    monkeypatch.setattr(sources, "_R8", str(tmp_path / "{}.txt"))
    features, labels, archive = build("r8")
    assert archive["vocabulary"].tolist() == ["net", "s", "trade", "u"]
    assert features.toarray().tolist() == [[0, 1, 2, 1], [0, 0, 0, 0], [1, 0, 0, 1]]
    assert archive["class_names"][labels].tolist() == ["trade", "earn", "earn"]
    assert archive["is_test"].tolist() == [False, False, True]


def test_clinc_pools_validation_rows_and_drops_those_out_of_scope(
    monkeypatch, build, tmp_path, rng
):
    vectors = rng.normal(size=(160, 3)) @ rng.normal(size=(3, 130))
    rows = [[str(row), ["timer", "alarm"][row % 2]] for row in range(160)]
    parts = {
        "oos_val": [["0", "oos"]],
        "val": rows[120:140],
        "train": rows[:120],
        "test": rows[140:],
    }
    (tmp_path / "full.json").write_text(json.dumps(parts))
    monkeypatch.setattr(sources, "_CLINC", str(tmp_path / "full.json"))
    monkeypatch.setattr(sources, "embed", lambda texts: vectors[list(map(int, texts))])
    features, labels, archive = build("clinc")
    assert features.shape == (160, 128)
    assert np.corrcoef(pdist(features), pdist(vectors))[0, 1] > 0.999
    np.testing.assert_array_equal(labels, 1 - np.arange(160) % 2)
    np.testing.assert_array_equal(archive["is_test"], np.arange(160) >= 140)


@pytest.mark.parametrize(
    ("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".xz", lzma.compress)]
)
def test_debian_keeps_each_source_on_one_side(monkeypatch, build, tmp_path, suffix, pack):
    index = "".join(
        f"Package: p{i}\nDescription: café: {2 * i}\nTag: a::b\nSection: contrib/games\n\n"
        f"Package: p{i}-doc\nSource: p{i} (1.0-{i})\nDescription: manual: {2 * i + 1}\n"
        " Section: in a longer description\nSection: doc\n\n"
        for i in range(40)
    )
    path = tmp_path / f"Packages #1{suffix}"
    path.write_bytes(pack(index.encode()))
    monkeypatch.setattr(sources, "embed", lambda x: np.array([[int(t.split()[1]), 127] for t in x]))
    features, labels, archive = build("debian", "--debian-index", str(path))
    source, is_manual = np.divmod(features[:, 0].astype(int), 2)
    np.testing.assert_array_equal(
        archive["class_names"][labels], np.where(is_manual, "doc", "games")
    )
    np.testing.assert_array_equal(*(x[:, None] == x for x in (source, archive["source"])))
    np.testing.assert_array_equal(archive["is_test"], np.arange(40) >= 32)
    assert np.bincount(archive["source"]).tolist() == [2] * 20
    assert not set(source[:32]) & set(source[32:])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<html>Not found</html>", "no entry with a Package"),
        ("Package: a\nSection: doc\nDescription: b\n", "sentence_transformers"),
    ],
)
def test_a_failure_names_its_cause_and_spares_the_other_sets(tmp_path, capsys, text, cause):
    (tmp_path / "Packages").write_text(text)
    index = ["--debian-index", str(tmp_path / "Packages")]
    with pytest.raises(SystemExit, match="Not built: debian"):
        main(["--data", str(tmp_path), "--sets", "debian", "iris", *index])
    assert cause in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["Packages", "iris.npz"]


def test_adult_is_encoded_by_its_training_rows(monkeypatch, build, tmp_path):
    row = "{}, {}, 999, a, 1, b, c, d, e, f, 0, 0, 40, g, {}\n".format
    (tmp_path / "data.txt").write_text(row(20, "Private", "<=50K") + row(40, "?", ">50K") + "\n")
    (tmp_path / "test.txt").write_text("|1x3 Cross validator\n" + row(60, "Private", ">50K."))
    monkeypatch.setattr(sources, "_ADULT", str(tmp_path / "{}.txt"))
    features, labels, archive = build("adult")
    assert features.shape == (3, 5 + 2 + 7)
    assert features[:, [0, 5, 6]].tolist() == [[-1, 0, 1], [1, 1, 0], [3, 0, 1]]
    assert (labels.tolist(), archive["is_test"].tolist()) == ([0, 1, 1], [False, False, True])


def test_kdd_has_kinds_of_attack_and_logarithms_of_counts():
    attacks = {0: "normal", 9: "smurf", 99: "rootkit"}
    lines = [f"{count},tcp,{'0.5,' * 39}{attack},21\n" for count, attack in attacks.items()]
    archive = tabular.connections("".join(lines * 9), 20, 4)
    assert archive["X"].shape == (24, 41)
    kinds = archive["class_names"][archive["y"]]
    low, middle, high = (archive["X"][kinds == x, 0].mean() for x in ["normal", "dos", "u2r"])
    assert high - middle == pytest.approx(middle - low, abs=0.01)


def test_shuffling_keeps_each_target_with_its_row(monkeypatch, build, tmp_path):
    (tmp_path / "rare.csv").write_text("".join(f"{i},'{i // 4990 * 2 - 1}'\n" for i in range(5000)))
    monkeypatch.setattr(sources, "_MAMMOGRAPHY", str(tmp_path / "rare.csv"))
    features, labels, _ = build("mammography")
    np.testing.assert_array_equal(labels, features[:, 0] >= 4990)

    text = "".join(f"{i},{i / 2}\n" for i in range(21_000))
    (tmp_path / "pol.gz").write_bytes(gzip.compress(text.encode()))
    monkeypatch.setattr(sources, "_REGRESSION", str(tmp_path / "{}.gz"))
    features, targets, archive = build("pol")
    np.testing.assert_array_equal(targets, features[:, 0] / 2)
    np.testing.assert_array_equal(archive["is_test"], np.arange(20_000) >= 16_000)
    assert features[archive["is_test"]].min() < 100


def test_texts_of_one_topic_share_their_features_and_keep_their_labels():
    lines = ['0,4,0,1,3,2,"kind,\nwords"\n', "1,3,0,3,0,1,rude words\n"] * 5
    header = ",count,hate_speech,offensive_language,neither,class,tweet\n"
    archive = tabular.tweets(header + "".join(lines), 2, test_rows=3)
    is_kind = archive["class_names"][archive["y"]] == "neither"
    np.testing.assert_array_equal(archive["agreement"], np.where(is_kind, 0.75, 1))
    np.testing.assert_array_equal(pdist(archive["X"]) > 0, pdist(is_kind[:, None]) > 0)

    header, lines = "label,gt,text,group\n", "0,0,peace talks,6\n0,1,cup final,2\n"
    archive = tabular.news(header + 2 * lines, header + "1,1,cup final,A\n", 2)
    assert (archive["y"].tolist(), archive["is_test"].sum()) == ([0, 0, 0, 0, 1], 1)
    assert archive["reference"].tolist() == [0, 1, 0, 1, 1]
    np.testing.assert_array_equal(archive["X"][4], archive["X"][1])


def test_debian_needs_its_index(build, capsys):
    with pytest.raises(SystemExit):
        build("debian")
    assert "debian needs --debian-index" in capsys.readouterr().err


def test_an_archive_that_exists_is_kept(build, tmp_path):
    assert build("iris")[0].shape == (150, 4)
    np.savez(tmp_path / "data" / "iris.npz", X=[[1]], y=[0])
    assert build("iris")[0].shape == (1, 1)
