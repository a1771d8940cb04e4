"""From what a source holds to the arrays of an archive. Nothing here reads a file or a URL."""

import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

Archive = dict[str, np.ndarray]
Embed = Callable[[list[str]], np.ndarray]

_MOST_WORDS = 8014  # as in the matrix of Yu, Bi and Tresp
_FIELD = re.compile(r"^(Package|Source|Section|Description): *(.+)$", re.MULTILINE)


def table(features: Any, labels: Any, dtype: type = float, test_rows: int = 0) -> Archive:
    """Dense features, which may come as strings. The last `test_rows` are marked."""
    return {"X": np.asarray(features, float).astype(dtype), **labelled(labels, test_rows)}


def heads(archive: Archive, training_rows: int, test_rows: int) -> Archive:
    """The first training rows, then the first test rows."""
    training, test = np.flatnonzero(~archive["is_test"]), np.flatnonzero(archive["is_test"])
    rows = np.append(training[:training_rows], test[:test_rows])
    return {name: values[rows] for name, values in archive.items()}


def projected(archive: Archive, components: int) -> Archive:
    """All rows on the leading components of the training rows."""
    features = archive["X"].astype(float)
    analysis = PCA(components, svd_solver="covariance_eigh").fit(features[~archive["is_test"]])
    return archive | {"X": rounded(analysis.transform(features))}


def faces(images: np.ndarray, people: np.ndarray) -> Archive:
    """Images from 0 to 1, as bytes at half the width and height, column by column."""
    count, height, width = images.shape
    halved = images.reshape(count, height // 2, 2, width // 2, 2).mean(axis=(2, 4))
    return table(np.rint(255 * halved).swapaxes(1, 2).reshape(count, -1), people, np.uint8)


def tf_idf(posts: list[str], groups: np.ndarray) -> Archive:
    weights = TfidfVectorizer(stop_words="english", max_features=_MOST_WORDS).fit_transform(posts)
    return _sparse(weights) | labelled(groups)


def word_counts(training: str, test: str) -> Archive:
    """From Cardoso-Cachopo's files, in which a line is a class and then its document's words."""
    lines = training.splitlines() + test.splitlines()
    classes, documents = zip(
        *((words[0], words[1:]) for words in map(str.split, lines)), strict=True
    )
    counter = CountVectorizer(analyzer=list, dtype=np.uint16)
    return {
        **_sparse(counter.fit_transform(documents)),
        **labelled(classes, len(test.splitlines())),
        "vocabulary": counter.get_feature_names_out().astype(str),
        "class_names": np.unique(classes),
    }


def intents(data_full: str, embed: Embed, components: int) -> Archive:
    """CLINC's in-scope requests. Its validation rows join the training rows."""
    parts = json.loads(data_full)
    requests, classes = zip(*parts["train"], *parts["val"], *parts["test"], strict=True)
    archive = table(embed(list(requests)), classes, test_rows=len(parts["test"]))
    return projected(archive, components)


def packages(index: str, embed: Embed) -> Archive:
    """The descriptions and sections of a random half of the sources in a Debian `Packages` file.

    A fifth of those are for testing. A source's packages are near-copies, so they stay together.
    """
    stanzas = (dict(_FIELD.findall(stanza)) for stanza in index.split("\n\n"))
    found = [x for x in stanzas if {"Package", "Section", "Description"} <= x.keys()]
    if not found:
        raise ValueError("the index has no entry with a Package, a Section and a Description")
    # Source is left out where it equals Package, and may end in a version.
    sources = _numbered([x.get("Source", x["Package"]).split()[0] for x in found])
    half = np.random.default_rng(0).permutation(sources.max() + 1)[::2]
    training, test = (
        np.flatnonzero(np.isin(sources, x)) for x in np.split(half, [len(half) * 4 // 5])
    )
    rows = np.append(training, test)
    sections = [found[row]["Section"].rpartition("/")[2] for row in rows]  # as in contrib/games
    return {
        "X": rounded(embed([found[row]["Description"] for row in rows])),
        **labelled(sections, len(test)),
        "source": _numbered(sources[rows]),
        "class_names": np.unique(sections),
    }


def labelled(labels: Any, test_rows: int = 0) -> Archive:
    classes = np.asarray(labels)
    if np.char.isdigit(classes.astype(str)).all():  # or "10" would sort before "2"
        classes = classes.astype(int)
    is_test = np.arange(len(classes)) >= len(classes) - test_rows
    return {"y": _numbered(classes)} | ({"is_test": is_test} if test_rows else {})


def _numbered(values: Any) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1].astype(np.int32)


def rounded(features: np.ndarray) -> np.ndarray:
    """In bytes, on one scale for all columns, which keeps angles and ratios of distances."""
    return np.rint(features * (127 / np.abs(features).max())).astype(np.int8)


def _sparse(matrix: Any) -> Archive:
    matrix = matrix.sorted_indices()
    return {x: np.asarray(getattr(matrix, x)) for x in ["data", "indices", "indptr", "shape"]}
