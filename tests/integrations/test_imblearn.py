import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse
from imblearn.pipeline import make_pipeline
from imblearn.utils.estimator_checks import parametrize_with_checks
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.preprocessing import StandardScaler

import jaxsel
from jaxsel.integrations import SelectorSampler

X, Y = make_classification(600, weights=[0.93], class_sep=0.7, flip_y=0, random_state=1)


def test_a_pipeline_finds_more_of_the_rare_class():
    """A test set has only about twenty rare rows, so the recall is the mean over six sets."""

    def recall(seed, *steps):
        options = {"weights": [0.93], "class_sep": 0.7, "flip_y": 0, "random_state": seed}
        rows, labels = make_classification(600, **options)
        model = clone(make_pipeline(StandardScaler(), *steps, LogisticRegression()))
        return recall_score(labels[300:], model.fit(rows[:300], labels[:300]).predict(rows[300:]))

    assert np.mean([recall(seed, SelectorSampler()) - recall(seed) for seed in range(1, 7)]) > 0.15


def test_each_class_keeps_the_selectors_picks(rng):
    sampler = SelectorSampler(jaxsel.ted, keywords={"ridge": 2.0}, sampling_strategy={"common": 7})
    index, common = rng.permutation(600), np.flatnonzero(Y == 0)
    frame, names = pd.DataFrame(X, index).add_prefix("x"), np.where(Y, "rare", "common")
    kept, labels = sampler.fit_resample(frame, pd.Series(names, index))
    expected = np.sort([*common[jaxsel.ted(X[common], 7, ridge=2.0).indices], *np.flatnonzero(Y)])
    np.testing.assert_array_equal(sampler.sample_indices_, expected)
    np.testing.assert_array_equal(kept, X[expected])
    assert (list(kept), labels.tolist()) == (list(frame), names[expected].tolist())


def test_sparse_features_and_seeds():
    def rows(seed):
        sampler = SelectorSampler(jaxsel.uniform, random_state=seed)
        kept, labels = sampler.fit_resample(scipy.sparse.csr_matrix(X), Y)
        assert scipy.sparse.issparse(kept)
        assert labels.mean() == 0.5
        return sampler.sample_indices_.tolist()

    assert rows(0) == rows(0) != rows(1)


def test_a_frame_keeps_its_index_and_its_ids(rng):
    frame = pd.DataFrame({"x": X[:, 0], "id": 2**60 + np.arange(600)}, rng.permutation(600))
    sampler = SelectorSampler(jaxsel.uniform, random_state=0)
    kept, labels = sampler.fit_resample(frame, pd.Series(Y, frame.index))
    pd.testing.assert_frame_equal(kept, frame.iloc[sampler.sample_indices_])
    pd.testing.assert_series_equal(labels, pd.Series(Y, frame.index).loc[kept.index])


def test_a_column_of_vectors_gives_the_rows_of_its_table(rng):
    sampler = SelectorSampler(jaxsel.uniform, random_state=0)
    expected, column = sampler.fit_resample(X, Y)[0], pd.Series(list(X), rng.permutation(600))
    for data in column, column.to_frame("embedding"), pl.Series(X):
        kept, labels = sampler.fit(data, Y).fit_resample(data, Y)
        assert (type(kept), labels.mean()) == (type(data), 0.5)
        np.testing.assert_array_equal(np.stack(getattr(kept, "embedding", kept)), expected)


def test_keywords_with_an_entry_for_each_row_are_cut_by_class(rng):
    def heaviest(data, k, *, key, importance, probabilities, labeled):
        np.testing.assert_array_equal(probabilities[1], data[:, :2])
        return np.argsort(labeled - importance)[:k]

    weights, common = rng.random(600), np.flatnonzero(Y == 0)
    best = common[np.argsort(-weights[common])]
    keywords = {"importance": weights, "probabilities": [X[:, 2:4], X[:, :2]], "labeled": best[:2]}
    sampler = SelectorSampler(heaviest, keywords=keywords, sampling_strategy={0: 7})
    sampler.fit_resample(X, Y)
    assert set(sampler.sample_indices_) == {*best[2:9], *np.flatnonzero(Y)}


def test_the_rows_kept_stand_for_every_part_of_their_class(rng):
    """Random rows would miss several of the small parts."""
    parts = np.repeat(np.arange(8), [46, 2, 2, 2, 2, 2, 2, 2])
    features = np.vstack([10 * np.eye(8)[parts], np.zeros((8, 8))]) + rng.normal(0, 0.1, (68, 8))

    def parts_kept(selector):
        sampler = SelectorSampler(selector, random_state=0)
        sampler.fit_resample(features, np.arange(68) >= 60)
        return len(set(parts[sampler.sample_indices_[:8]]))

    assert parts_kept(None) == 8 > parts_kept(jaxsel.uniform) + 2


class FirstRows:
    """The checks are of the sampler, and would compile a real selector for many widths."""

    def __call__(self, data, k, *, key):
        return np.arange(k)

    def __repr__(self):
        return "first_rows"  # a function's holds its address, which differs between workers


@parametrize_with_checks([SelectorSampler(FirstRows(), random_state=0)])
def test_the_checks_of_imbalanced_learn(estimator, check):
    check(estimator)
