import jax
import numpy as np
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

import jaxsel
from jaxsel import SelectionError, evaluate, mmd, plot, uniform


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def results(rng):
    axes = {"split": (0, 1, 2), "alpha": (0.1, 0.9), "ridge": (1e-3, 0.1, 1), "budget": (5, 10)}
    scores = rng.random((3, 2, 3, 2))
    return evaluate.Results(axes, scores, np.zeros(scores.shape, int), scores[..., None])


def test_learning_curves(results, ax):
    assert plot.learning_curves(results.at(ridge=0.1), ax=ax) is ax
    assert [line.get_label() for line in ax.lines] == ["alpha = 0.1", "alpha = 0.9"]
    scores = results.scores[:, 1, 1]
    np.testing.assert_allclose(ax.lines[1].get_xydata().T, [[5, 10], scores.mean(axis=0)])
    top = ax.collections[1].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(np.max(scores.mean(axis=0) + scores.std(axis=0, ddof=1) / 3**0.5))
    assert "tuned on test" in plot.learning_curves(results.tuned_on_test()).get_ylabel()


def test_heat_map(results, ax):
    plot.heat_map(results, ax=ax)
    np.testing.assert_allclose(ax.images[0].get_array(), results.scores.mean(axis=(0, 3)))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("ridge", "alpha")
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["0.001", "0.1", "1"]
    with pytest.raises(SelectionError, match="two axes"):
        plot.heat_map(results.at(alpha=0.1))


def test_convergence(rng, ax):
    points = rng.normal(size=(30, 2))
    sweep = jax.vmap(lambda tol: mmd(points, 3, labeled=[0], tol=tol))(np.array([1e-3, 1e-1]))
    plot.convergence({"mmd": sweep, "mine": [3, 2, 1]}, ax=ax)
    expected = np.flip([sweep.info.steps, sweep.info.gap], axis=1)
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, expected)
    assert ax.lines[1].get_xydata().tolist() == [[1, 3], [2, 2], [3, 1]]
    with pytest.raises(SelectionError, match="neither a gap"):
        plot.convergence(uniform(points, 3, key=jax.random.key(0)), ax=ax)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_projection(container, rng, ax):
    features = rng.normal(size=(40, 5)) * [1, 2, 3, 4, 5] + 7
    plot.projection(container(features), [3, 40, 8], labels=["x", "y"] * 20, ax=ax)
    expected = np.abs(PCA(2).fit_transform(features))
    np.testing.assert_allclose(np.abs(ax.collections[1].get_offsets()), expected[1::2])
    np.testing.assert_allclose(np.abs(ax.collections[2].get_offsets()), expected[[3, 8]])


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_projection_leaves_out_rows_with_gaps(container, rng, ax):
    features = rng.normal(size=(40, 5)) * [1, 2, 3, 4, 5] + 7
    features[0, 1], features[1, 4] = np.nan, np.inf
    drawn = plot.projection(container(features), [3], ax=ax).collections[0].get_offsets()
    assert np.ma.getmaskarray(np.ma.masked_invalid(drawn[:2])).all()
    np.testing.assert_allclose(np.abs(drawn[2:]), np.abs(PCA(2).fit_transform(features[2:])))


@pytest.mark.parametrize("colors", [(), (1,), (3,)])
def test_image_grid(colors, ax):
    images = np.stack([np.full((2, 3, *colors), shade, np.uint8) for shade in (0, 50, 100, 200)])
    sheet = plot.image_grid(images, [3, 0, 1], columns=2, ax=ax).images[0].get_array()
    assert np.atleast_3d(sheet)[::3, ::4, 0].tolist() == [[1, 0], [0.25, 1]]
    with pytest.raises(SelectionError, match="reshape"):
        plot.image_grid(images.reshape(4, -1), [0])


def test_class_balance(ax):
    plot.class_balance(list("aaab"), {"batches": [[0, 3], [3, 4]]}, ax=ax)
    assert [bar.get_height() for bar in ax.patches] == pytest.approx([3 / 4, 1 / 4, 1 / 3, 2 / 3])
    with pytest.raises(SelectionError, match="from 3 rows, but there are 4"):
        plot.class_balance(list("aaab"), uniform([[1], [2], [3]], 1, key=jax.random.key(0)))


def test_explanation(ax):
    plot.explanation(jaxsel.explain([[0], [1], [2], [9]], [1, 3, 4]), ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[1, 2.5], [2, 0.5]], rtol=1e-5)
    assert ax.figure.axes[1].patches[0].get_data().values.tolist() == [3, 1]


def test_class_names_are_not_read_as_formulas():
    prices = ["$10^^$20", "$5_to_$10", "free"]  # as formulas, the first two would not parse
    bars, dots = Figure().subplots(2)
    plot.class_balance(prices, [0], ax=bars)
    plot.projection(np.eye(3), [0], labels=prices, ax=dots)
    bars.figure.draw_without_rendering()
    for texts in bars.get_xticklabels(), dots.get_legend().get_texts():
        assert [text.get_text().replace(r"\$", "$") for text in texts] == prices
