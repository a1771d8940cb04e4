import numpy as np
import pytest
from skactiveml.classifier import ParzenWindowClassifier
from skactiveml.pool import Badge, ParallelUtilityEstimationWrapper, SubSamplingWrapper
from skactiveml.utils import call_func
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression

import jaxsel
from jaxsel.integrations import SelectorStrategy

X, TRUTH = make_blobs(60, centers=3, random_state=0)
Y = np.where(np.arange(60) < 6, TRUTH, np.nan)


@pytest.mark.parametrize("selector", [None, jaxsel.uniform, jaxsel.fisher])
def test_runs_in_the_pool_loop(selector):
    strategy = clone(SelectorStrategy(selector, random_state=0))
    clf, y = ParzenWindowClassifier(classes=[0, 1, 2]), np.full(60, np.nan)
    for _ in range(4):
        picks = call_func(strategy.query, X=X, y=y, clf=clf, batch_size=4)
        y[picks] = TRUTH[picks]
    assert np.isfinite(y).sum() == 16
    assert clf.fit(X, y).score(X, TRUTH) > 0.8


def test_picks_and_utilities_are_the_selectors():
    strategy = SelectorStrategy(jaxsel.ted, keywords={"ridge": 2.0}, missing_label="?")
    names = np.where(np.isnan(Y), "?", TRUTH.astype(str))
    picks, utilities = strategy.query(X, names, batch_size=3, return_utilities=True)
    assert picks.tolist() == jaxsel.ted(X, 3, labeled=range(6), ridge=2.0).indices.tolist()
    np.testing.assert_array_equal(np.nanargmax(utilities, axis=1), picks)
    assert np.isnan(utilities).sum(axis=1).tolist() == [6, 7, 8]


def test_candidates_as_indices_or_as_rows():
    strategy, offered = SelectorStrategy(jaxsel.k_center), np.arange(30, 50)
    expected = jaxsel.k_center(np.vstack([X[:6], X[offered]]), 3, labeled=range(6)).indices - 6
    assert strategy.query(X, Y, candidates=offered, batch_size=3).tolist() == [*offered[expected]]
    picks, utilities = strategy.query(
        X, Y, candidates=X[offered], batch_size=3, return_utilities=True
    )
    assert (picks.tolist(), utilities.shape) == (expected.tolist(), (3, 20))
    wrapped = SubSamplingWrapper(strategy, max_candidates=10, random_state=0)
    assert len(set(wrapped.query(X, Y, batch_size=3)) - set(range(6))) == 3


def test_utilities_are_not_compared_between_chunks():
    strategy, options = SelectorStrategy(jaxsel.k_center), {"backend": "threading"}
    wrapped = ParallelUtilityEstimationWrapper(strategy, n_jobs=2, parallel_dict=options)
    with pytest.raises(jaxsel.SelectionError, match="between chunks"):
        wrapped.query(X, Y)


def test_a_list_of_classifiers_is_a_committee():
    members = [ParzenWindowClassifier(metric_dict={"gamma": gamma}) for gamma in (0.1, 1.0)]
    strategy = SelectorStrategy(jaxsel.query_by_committee)
    votes = [clone(member).fit(X, Y).predict_proba(X) for member in members]
    expected = jaxsel.query_by_committee(X, 3, labeled=range(6), probabilities=votes)
    assert strategy.query(X, Y, members, batch_size=3).tolist() == expected.indices.tolist()
    with pytest.raises(jaxsel.SelectionError, match="as clf"):
        strategy.query(X, Y)


def test_the_classifier_is_checked_as_badge_checks_it():
    y = np.where(np.isnan(Y), -1, TRUTH)
    faults = [
        ({"clf": LogisticRegression()}, TypeError),
        ({"clf": [10, 11]}, TypeError),
        ({"clf": ParzenWindowClassifier()}, ValueError),  # whose missing label is NaN
        ({"clf": ParzenWindowClassifier(missing_label=-1), "fit_clf": "no"}, TypeError),
    ]
    ours = [SelectorStrategy(selector, missing_label=-1) for selector in (jaxsel.badge, None)]
    for strategy in (Badge(missing_label=-1), *ours):
        for arguments, error in faults:
            with pytest.raises(error, match=r"clf|missing_label"):
                strategy.query(X, y, **arguments)


def test_negative_candidates_count_from_the_end():
    strategy = SelectorStrategy(jaxsel.k_center)
    assert sorted(strategy.query(X, Y, candidates=[-1, -2], batch_size=2)) == [58, 59]
    for candidates in ([-61], np.isnan(Y)):
        with pytest.raises(jaxsel.SelectionError, match="indices from -60 to 59"):
            strategy.query(X, Y, candidates=candidates)
