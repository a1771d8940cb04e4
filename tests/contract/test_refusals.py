"""Input that must be refused, with a message that names the cause."""

import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import jaxsel
from jaxsel import SelectionError, Status, kernels
from tests.contract.cases import (
    DECOMPOSES,
    FEATURES,
    LABELLED,
    NO_GRAM,
    OWN_COST,
    RANDOM,
    SQUARE,
    K,
    N,
    cases,
    each_kernel,
    once,
)

GRAM = np.eye(N, dtype=np.float32) + 0.1


def spoiled(array, position, value):
    array = array.copy()
    array[position] = value
    return array


@pytest.mark.parametrize(
    ("k", "keywords", "message"),
    [
        (31, {}, r"k = 31,.* is 30\."),
        (-1, {}, r"k = -1,.* is 30\."),
        (K, {"labeled": np.arange(27)}, r"k = 5,.* is 3\."),
        (K, {"valid": np.zeros(N, bool)}, r"k = 5,.* is 0\."),
        (2.5, {}, "k must be a Python int"),
        (K, {"labeled": np.zeros(N - 1, bool)}, r"shape \(30,\)"),
        (K, {"valid": np.ones(N + 1, bool)}, r"shape \(30,\)"),
        (K, {"valid": np.ones(N, int)}, "boolean mask"),
        (K, {"labeled": [-1]}, "0 to 29, or 30"),
        (K, {"labeled": [N + 1]}, "0 to 29, or 30"),
        (K, {"labeled": [2**32]}, "0 to 29, or 30"),
        (K, {"labeled": [1.0]}, "integer indices"),
        (K, {"labeled": np.arange(N) % 2}, "all 0 or 1.*boolean"),
        (K, {"key": 0}, r"jax\.random\.key\(seed\)"),
        (K, {"key": np.zeros((3, 2), np.uint32)}, "vmap for several keys"),
    ],
)
@once
def test_bad_arguments(case, k, keywords, message):
    with pytest.raises(SelectionError, match=message):
        case(FEATURES, k, **keywords)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FEATURES[:, 0], r"shape \(30,\)"),
        (FEATURES[None], r"shape \(1, 30, 6\)"),
        (FEATURES[:0], r"no rows.*\(0, 6\)"),
        ([[1, 2], [3]], "one length"),
        (FEATURES + 1j, "complex"),
        (scipy.sparse.csr_array(FEATURES + 1j), "complex"),
        (FEATURES.astype(str), "text"),
        (pd.DataFrame(FEATURES).assign(name="7"), "'7' of type str"),
        (spoiled(FEATURES, ([8, 20], 1), np.nan), "Row 8 holds NaN"),
        (spoiled(FEATURES, (9, 0), -np.inf), "Row 9 holds NaN or infinity"),
        (spoiled(FEATURES.astype(float), (9, 0), 1e300), "Row 9.*too large for float32"),
        (scipy.sparse.csr_array(spoiled(FEATURES, (4, 0), np.nan)), "Row 4"),
        (np.ma.masked_array(FEATURES, spoiled(FEATURES < 0, (3, 3), True)), "Row 3"),
        (kernels.Linear(FEATURES * 1e20), "Rescale"),
        (kernels.Linear(FEATURES * 1e-25), "Rescale"),
    ],
)
@each_kernel
def test_bad_data(case, data, message):
    with pytest.raises(SelectionError, match=message):
        case(data, K)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (spoiled(spoiled(GRAM, 6, np.nan), np.s_[:, 6], np.nan), "Row 6"),
        (spoiled(GRAM, (0, 1), 0.5), "asymmetric"),
        (1 - np.eye(N, dtype=np.float32), "indefinite.*not of distances"),
    ],
)
def test_bad_gram_matrices(case, matrix, message):
    with pytest.raises(SelectionError, match="needs features" if NO_GRAM in case else message):
        case(kernels.Gram(matrix), K)


@pytest.mark.parametrize("mask", [[0, 0], [1, 1]])
@once
def test_an_integer_mask_on_two_rows(case, mask):
    with pytest.raises(SelectionError, match="all 0 or 1"):
        case(FEATURES[:2], 1, labeled=mask)


@cases(DECOMPOSES)
def test_an_indefinite_matrix_is_refused_where_it_is_decomposed(case):
    with pytest.raises(SelectionError, match="indefinite"):
        case(kernels.Gram(spoiled(GRAM, ([0, 1], [1, 0]), 2)), K)


def test_keywords_out_of_range(case):
    allowed = {"alpha": r"\[0, 1\)", "ridge": r"\(0, inf\)", "sparsity": r"\(0, inf\)"}
    allowed |= {"power": r"\(0, 1\]", "probabilities": "sum to 1"}
    for name, (good, _) in case.sweeps.items():
        for bad in (-0.1, np.nan, np.inf, *([1.0] if name == "alpha" else [])):
            with pytest.raises(SelectionError, match=f"{name} must be.*{allowed.get(name, 'inf')}"):
                case(FEATURES, K, **{name: np.full_like(good, bad)})
        with pytest.raises(SelectionError, match=f"{name} must.*shape"):
            case(FEATURES, K, **{name: [0.1, 0.2]})


def test_a_missing_key(case):
    if RANDOM in case:
        with pytest.raises(SelectionError, match=r"key=jax\.random\.key"):
            case(FEATURES, K, key=None)
    else:
        assert case.picks(FEATURES, K, key=None) == case.picks(FEATURES, K)


def test_shapes_and_static_arguments_are_checked_under_jit(case):
    with pytest.raises(SelectionError, match="static_argnames='k'"):
        jax.jit(lambda k: case(FEATURES, k))(K)
    with pytest.raises(SelectionError, match=r"k = 31.*30"):
        jax.jit(lambda data: case(data, 31))(FEATURES)
    with pytest.raises(SelectionError, match="2-D"):
        jax.jit(lambda data: case(data, K))(FEATURES[0])


@each_kernel
def test_a_symmetric_array_is_features_with_a_warning(case):
    with pytest.warns(UserWarning, match=r"kernels\.Gram") as caught:
        jax.eval_shape(lambda: case(GRAM, K))
    assert caught[0].filename.endswith("cases.py")
    jax.eval_shape(lambda: case(np.triu(GRAM) + 1e6, K))


@cases(without=[OWN_COST, LABELLED])
def test_too_much_memory_is_refused_before_allocating(case, monkeypatch):
    huge = jnp.zeros((1_000_000, 2))
    if SQUARE not in case:
        assert case(huge, K).filled.all()
        return
    if "exact" in inspect.signature(case.selector).parameters:
        case = partial(case, exact=True)
    with pytest.raises(SelectionError, match=r"needs about [\d,]+ GB.*low-rank.*MEMORY_LIMIT_GB"):
        case(huge, K)
    monkeypatch.setenv("JAXSEL_MEMORY_LIMIT_GB", "1e6")
    assert jax.eval_shape(lambda: case(huge, K)).indices.shape == (K,)
    monkeypatch.setenv("JAXSEL_MEMORY_LIMIT_GB", "1e-9")
    with pytest.raises(SelectionError, match="limit of 1e-09 GB"):
        case(FEATURES, K)


def test_running_out_of_steps_warns_and_gives_a_usable_result(case):
    if "max_steps" not in inspect.signature(case.selector).parameters:
        pytest.skip("not iterative")
    with pytest.warns(jaxsel.ConvergenceWarning, match="max_steps"):
        selection = case(FEATURES, K, labeled=[0], tol=1e-9, max_steps=1)
    assert selection.status == Status.NOT_CONVERGED
    assert selection.info.steps == 1
    assert selection.filled.all()
    assert len(set(selection.indices.tolist())) == K
