from dataclasses import replace

import numpy as np
import pytest
import scipy.stats

from jaxsel import SelectionError, evaluate


@pytest.fixture
def results(rng):
    axes = {"selector": ("a", "b"), "split": tuple(range(8)), "alpha": (0.1 + 0.2, 0.5, 0.9)}
    axes["budget"] = (5, 10, 15, 20)
    scores = rng.random((2, 8, 3, 4))
    indices = np.arange(scores.size).reshape(*scores.shape, 1)
    return evaluate.Results(axes, scores, np.zeros(scores.shape, int), indices)


def test_labels_address_the_scores(results):
    part = results.at(selector="b", alpha=0.3, budget=[20, 5])
    assert part.axes == {"split": tuple(range(8)), "budget": (20, 5)}
    np.testing.assert_array_equal(part.scores, results.scores[1, :, 0][:, [3, 0]])
    with pytest.raises(SelectionError, match=r"no 0.4, only \[0.3"):
        results.at(alpha=0.4)
    with pytest.raises(SelectionError, match="no axis 'ridge'"):
        results.at(ridge=1)


def test_frames_agree_with_pandas(results):
    frame = results.to_frame()
    assert list(frame) == ["selector", "split", "alpha", "budget", "score", "status"]
    assert frame.iloc[-2].tolist() == ["b", 7, 0.9, 15, results.scores[1, 7, 2, 2], "OK"]
    expected = frame.groupby(["selector", "alpha", "budget"]).score.agg(["mean", "sem"])
    np.testing.assert_allclose(results.summary(), expected)
    overall = results.average("budget").at(selector="a", alpha=0.5).summary()
    assert overall["mean"].item() == pytest.approx(results.scores[0, :, 1].mean())


def test_tuning_on_test_takes_the_best_cell_that_did_not_fail(results):
    results.scores[0, 0, results.scores[0, 0].mean(axis=1).argmax()] = np.nan
    tuned, each = results.tuned_on_test(), results.tuned_on_test(per_budget=True)
    assert (tuned.tuned, results.tuned) == (True, False)
    np.testing.assert_allclose(tuned.scores.mean(2), np.nanmax(results.scores.mean(3), axis=2))
    np.testing.assert_array_equal(each.scores, np.nanmax(results.scores, axis=2))
    np.testing.assert_array_equal(results.scores.ravel()[tuned.indices[..., 0]], tuned.scores)
    with pytest.raises(SelectionError, match="no grid"):
        tuned.tuned_on_test()


def test_wins_and_losses_are_paired(results, rng):
    base = results.at(selector="a", alpha=0.5)
    noise = 0.01 * rng.normal(size=(8, 4))
    ours = replace(base, scores=base.scores + noise - noise.mean(axis=0) + [0.05, 0.05, 0, -0.05])
    assert scipy.stats.ttest_ind(ours.scores, base.scores).pvalue.min() > 0.05
    broken = replace(base, scores=np.where(np.eye(8, 4), np.nan, base.scores))
    both = evaluate.stack({"base": base, "ours": ours, "copy": ours, "broken": broken})
    table = both.win_loss("ours")
    assert table.index.tolist() == ["base", "copy", "broken"]
    np.testing.assert_array_equal(table, [[0.5, 0.25], [0, 0], [np.nan, np.nan]])


def test_only_like_results_stack(results):
    one = results.at(selector="a")
    with pytest.raises(SelectionError, match="equal axes"):
        evaluate.stack({"all": one, "some": one.at(split=[0, 1])})
    with pytest.raises(SelectionError, match="equal axes"):
        evaluate.stack({"all": one, "some": one.at(alpha=[0.5, 0.9])})
    with pytest.raises(SelectionError, match="equal axes"):
        evaluate.stack({"all": one, "mean": one.average("budget")})


def test_a_baseline_without_a_grid_is_repeated_along_it(results):
    swept = replace(results, validation_scores=-results.scores).at(selector="a")
    baseline = results.at(selector="b", alpha=0.5)
    both = evaluate.stack({"baseline": baseline, "swept": swept})
    assert list(both.axes) == list(results.axes)
    for alpha in results.axes["alpha"]:
        np.testing.assert_array_equal(both.at(alpha=alpha).scores[0], baseline.scores)
        np.testing.assert_array_equal(both.at(alpha=alpha).indices[0], baseline.indices)
    expected = [baseline.scores, swept.tuned_on_validation().scores]
    np.testing.assert_array_equal(both.tuned_on_validation().scores, expected)
    loaded = evaluate.Results.from_frame(baseline.to_frame())
    np.testing.assert_array_equal(evaluate.stack({"b": loaded, "s": swept}).scores, both.scores)
    unvalidated = evaluate.stack({"a": swept, "b": results.at(selector="b")})
    with pytest.raises(SelectionError, match="no validation scores"):
        unvalidated.tuned_on_validation()


def test_tuning_on_validation_never_looks_at_the_test_scores(results, rng):
    results = replace(results, validation_scores=rng.random(results.scores.shape))
    frame, cell = results.to_frame(), ["selector", "split"]
    frame["mean"] = frame.groupby([*cell, "alpha"]).validation_score.transform("mean")
    tuned = results.tuned_on_validation()
    best = frame[frame["mean"] == frame.groupby(cell)["mean"].transform("max")]
    assert tuned.scores.ravel().tolist() == best.score.tolist()
    assert not tuned.tuned
    best = frame.loc[frame.groupby([*cell, "budget"]).validation_score.idxmax()]
    assert results.tuned_on_validation(per_budget=True).scores.ravel().tolist() == [*best.score]


def test_comparisons_agree_with_scipy_and_with_holms_procedure(results):
    results.scores[1] += np.linspace(0, 0.9, 12).reshape(3, 4)
    table = results.compare("a")
    assert list(table) == ["difference", "standard_error", "p"]
    assert table.index.names == ["selector", "alpha", "budget"]
    test = scipy.stats.ttest_rel(results.scores[1], results.scores[0])
    np.testing.assert_allclose(table.difference, (results.mean()[1] - results.mean()[0]).ravel())
    np.testing.assert_allclose(table.difference / table.standard_error, test.statistic.ravel())

    def rejected(level):
        left = sorted(test.pvalue.flat)
        while left and left[0] <= level / len(left):
            left.pop(0)
        return ~np.isin(test.pvalue.ravel(), left)

    # An adjusted p-value is the least level at which the procedure rejects.
    assert table.p.min() < 0.01 < 0.5 < table.p.max() <= 1
    for row, p in enumerate(table.p):
        assert not rejected(p * (1 - 1e-9))[row]
        assert p == 1 or rejected(p * (1 + 1e-9))[row]


def test_equal_scores_are_a_draw_and_a_failure_is_no_test(results):
    base, other = (results.at(selector=name, alpha=0.5, budget=5) for name in "ab")
    broken = replace(base, scores=np.append(np.nan, base.scores[1:]))
    other = replace(other, scores=other.scores + 0.5)
    stacked = evaluate.stack({"base": base, "copy": base, "broken": broken, "other": other})
    p = scipy.stats.ttest_rel(other.scores, base.scores).pvalue
    np.testing.assert_allclose(stacked.compare("base").p, [1, np.nan, 2 * p])
    with pytest.raises(SelectionError, match="two or more splits"):
        stacked.at(split=[0]).compare("base")
