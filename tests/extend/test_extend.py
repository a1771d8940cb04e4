"""A user's own objective, kernel and selector."""

import itertools
import pickle
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR
from scipy.spatial.distance import cdist

import jaxsel
from jaxsel import SelectionError, Status, extend, kernels
from jaxsel.testing import check_selector

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.normal(size=(30, 6)).astype(np.float32), RNG.random(30)
GRAM = np.exp(-cdist(X, X, "sqeuclidean") / (2 * X.var(axis=0).sum()))


class Concave(extend.Objective):
    weights: jax.Array = extend.per_row()
    power: float = 0.5

    def start(self, kernel, pool):
        return jnp.zeros(kernel.size)

    def gains(self, kernel, covered):
        return ((covered + kernel.matrix()) ** self.power - covered**self.power) @ self.weights

    def add(self, kernel, covered, item):
        return covered + kernel.column(item)


class Lazy(Concave):
    def gains_of(self, kernel, covered, items):
        return self.gains(kernel, covered)[items]


class Unmarked(Concave):
    weights: jax.Array


@pytest.mark.parametrize("kind", [Concave, Lazy, Unmarked])
def test_maximize_matches_a_naive_search(kind):
    def value(items):
        return WEIGHTS @ GRAM[items].sum(axis=0) ** 0.3

    chosen = [4]
    for _ in range(5):
        chosen.append(max(set(range(30)) - set(chosen), key=lambda i: value([*chosen, i])))
    picked = jaxsel.maximize(kind(WEIGHTS, 0.3), X, 5, labeled=[4])
    assert picked.indices.tolist() == chosen[1:]
    np.testing.assert_allclose(picked.info.gains.sum(), value(chosen) - value([4]), rtol=1e-4)


def test_an_objective_gets_masks_and_shared_programs(no_compilation):
    expected = jaxsel.maximize(Concave(WEIGHTS[:25]), X[:25], 4).indices.tolist()
    weights, valid = np.where(np.arange(30) < 25, WEIGHTS, np.nan), np.arange(30) < 25
    with no_compilation():
        picked = jaxsel.maximize(Concave(list(weights)), X, 6, valid=valid)
    assert picked.indices.tolist()[:4] == expected


class Modular(extend.Objective):
    scores: jax.Array = extend.per_row()

    def start(self, kernel, pool):
        return None

    def gains(self, kernel, state):
        return self.scores

    def add(self, kernel, state, item):
        return None


def test_faulty_objectives_are_refused():
    assert jaxsel.maximize(Modular(np.arange(30)), X, 2).indices.tolist() == [29, 28]
    for objective, message in [
        (Modular(np.where(np.arange(30) == 3, np.nan, WEIGHTS)), "gains are NaN"),
        (Modular(WEIGHTS[:9]), r"30 rows.*\(9,\)"),
        (Modular(X), r"gains must have shape \(30,\)"),
        (Concave(WEIGHTS, "half"), "static"),
        (Concave, "an instance"),
    ]:
        with pytest.raises(SelectionError, match=message):
            jaxsel.maximize(objective, X, 2)


class Tags(extend.Objective):
    tags: BCOO = extend.per_row()

    def start(self, kernel, pool):
        return jnp.ones(self.tags.shape[1])

    def gains(self, kernel, unseen):
        return self.tags @ unseen

    def add(self, kernel, unseen, item):
        return unseen * (1 - self.tags[item].todense())


class Links(Tags):
    tags: BCOO = extend.per_row(0, 1)


class UnmarkedTags(Tags):
    tags: BCOO


def set_cover(tags, k, labeled=()):
    chosen = [*labeled]
    for _ in range(k):
        chosen.append(int((tags & ~tags[chosen].any(axis=0)).sum(axis=1).argmax()))
    return chosen[len(labeled) :]


def test_sparse_fields_and_no_kernel(rng):
    tags = rng.random((30, 90)) < 0.1
    expected, matrix = set_cover(tags, 5, [4]), scipy.sparse.csr_array(tags)
    narrow = BCOO.fromdense(tags.astype("f"), index_dtype=np.uint8)
    for field in (matrix, narrow, BCSR.from_scipy_sparse(matrix)):
        assert jaxsel.maximize(Tags(field), None, 5, labeled=[4]).indices.tolist() == expected
    assert jaxsel.maximize(UnmarkedTags(matrix), X, 5, labeled=[4]).indices.tolist() == expected
    traced = jax.jit(lambda field: jaxsel.maximize(Tags(field), None, 5, labeled=[4]))
    assert traced(narrow).indices.tolist() == expected
    links, valid = Links(matrix[:, :30]), np.arange(30) < 20
    picked = jaxsel.maximize(links, None, 3, valid=valid)
    assert picked.indices.tolist() == set_cover(tags[:20, :20], 3)
    with pytest.raises(SelectionError, match=r"uses kernel\.\w+, but data is None"):
        jaxsel.maximize(Concave(WEIGHTS), None, 2)
    with pytest.raises(SelectionError, match="needs a field marked"):
        jaxsel.maximize(Unmarked(WEIGHTS), None, 2)


class Polynomial(extend.PairwiseKernel):
    offset: float = 1.0
    degree: int = extend.static(default=2)

    def evaluate(self, x, y):
        return (self.offset + x @ y) ** self.degree


def test_a_kernel_of_one_method_has_values_and_gradients():
    expected = (2 + X @ X.T) ** 3
    np.testing.assert_allclose(Polynomial(X, 2.0, 3).matrix(), expected, rtol=1e-4, atol=1e-4)
    slope = jax.grad(lambda offset: Polynomial(X, offset).diagonal().sum())(2.0)
    np.testing.assert_allclose(slope, 2 * np.sum(2 + (X**2).sum(axis=1)), rtol=1e-5)
    picks = [jaxsel.k_center(x, 5).indices for x in (Polynomial(X, 2.0, 3), kernels.Gram(expected))]
    np.testing.assert_array_equal(*picks)


def test_kernel_arithmetic():
    gaussian, linear = kernels.Gaussian(X), kernels.Linear(scipy.sparse.csr_array(X))
    mixed = sum([np.float32(2) * gaussian * linear, gaussian * 0.5])
    expected = 2 * GRAM * (X @ X.T) + 0.5 * GRAM
    np.testing.assert_allclose(mixed.matrix(), expected, atol=1e-4)
    picks = [jaxsel.k_center(x, 5).indices for x in (mixed, kernels.Gram(expected))]
    np.testing.assert_array_equal(*picks)
    swept = jax.vmap(lambda factor: (factor * gaussian).diagonal()[0])(jnp.array([3.0, -1.0]))
    np.testing.assert_allclose(swept, [3, np.nan], rtol=1e-6)
    with pytest.raises(SelectionError, match="non-negative"):
        -1 * gaussian
    with pytest.raises(SelectionError, match="30 and 9"):
        gaussian + kernels.Linear(X[:9])


@extend.record
class Densities:
    everyone: jax.Array = extend.per_row()
    picked: jax.Array = extend.per_pick()


@extend.selector(
    slots=True, power=extend.Real(1, above=0), boost=extend.PerRow(), sign=extend.Static(1)
)
def densest(kernel, pool, k, *, power, boost, sign):
    density = (kernel.matrix() ** power).sum(axis=1) + (0 if boost is None else boost)
    indices = jax.lax.top_k(jnp.where(pool.candidates, sign * density, -jnp.inf), k)[1]
    return extend.Picks(indices, Densities(density, density[indices]))


def test_a_selector_gets_its_keywords_and_its_info_cut_to_size():
    picked, expected = densest(X, 3, power=2, boost=WEIGHTS, sign=-1), (GRAM**2).sum(1) + WEIGHTS
    assert picked.indices.tolist() == np.argsort(expected)[:3].tolist()
    np.testing.assert_allclose(picked.info.everyone, expected, rtol=1e-4)
    np.testing.assert_allclose(picked.info.picked, np.sort(expected)[:3], rtol=1e-4)
    assert pickle.loads(pickle.dumps(densest)) is densest
    with pytest.raises(SelectionError, match="power must be finite and positive"):
        densest(X, 3, power=0)
    with pytest.raises(TypeError, match="powr"):
        densest(X, 3, powr=2)
    with pytest.raises(SelectionError, match="Declare the parameter scale"):
        extend.selector()(lambda kernel, pool, k, *, scale: None)


def test_a_selector_that_returns_wrong_rows_fails():
    @extend.selector(reads_kernel=False, rows=extend.Static())
    def fixed(kernel, pool, k, *, rows):
        return jnp.array(rows)

    assert fixed(X, 2, rows=(5, 1)).indices.tolist() == [5, 1]
    for rows in [(5, 5), (5, 4), (-1, 2), (5, 40)]:
        with pytest.raises(SelectionError, match="not distinct candidates"):
            fixed(X, 2, rows=rows, labeled=[4])


def ignoring(name):
    return lambda data, k, **keywords: densest(data, k, **{**keywords, name: None})


def impure(data, k, count=itertools.count(), **keywords):  # noqa: B008
    picked = densest(data, k, **keywords)
    return replace(picked, indices=np.roll(picked.indices, next(count)))


@pytest.mark.parametrize(
    ("selector", "rule"),
    [
        (lambda data, k: None, "It takes"),
        (lambda data, k, **keywords: densest(data, k, **keywords).indices, "returns a Selection"),
        (impure, "same arguments"),
        (ignoring("labeled"), "labelled"),
        (ignoring("valid"), "not valid"),
        (lambda data, k, **keywords: densest(np.nan_to_num(data), k, **keywords), "NaN"),
        (lambda data, k, **keywords: densest(np.asarray(data), k, **keywords), "Under jit"),
    ],
)
def test_check_selector_names_the_broken_rule(selector, rule):
    with pytest.raises(AssertionError, match=rule):
        check_selector(selector)


def test_check_selector_passes_a_sound_selector():
    assert check_selector(densest) is None
    assert densest(X, 3).status == Status.OK
