"""Input that must work as well as clean input does."""

from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO

from jaxsel import kernels
from tests.contract.cases import (
    BLIND,
    ENTRYWISE,
    FEATURES,
    LABELLED,
    NEEDS_RANK,
    NO_GRAM,
    ORIGIN,
    RANDOM,
    UNBIASED,
    K,
    N,
    cases,
    each_kernel,
)


def test_informative_items_run_out(case, rng):
    group = np.arange(N) // 10
    features = rng.normal(size=(3, 6)).astype(np.float32)[group]
    if NEEDS_RANK in case:
        with pytest.raises(ValueError, match=r"rank 3 .*smaller k, another kernel.*ridge"):
            case(features, K)
    else:
        picks = case.picks(features, K)
        assert case.traits & {RANDOM, BLIND} or set(group[picks[:3]]) == {0, 1, 2}


def test_every_point_of_a_wide_kernel(case, rng):
    points = rng.normal(size=(500, 2))
    kernel = points if ENTRYWISE in case else kernels.Gaussian(points, bandwidth=10)
    if NEEDS_RANK in case:
        with pytest.raises(ValueError, match="rank"):
            case(kernel, 500)
    else:
        assert sorted(case.picks(kernel, 500)) == list(range(500))


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_scale(case, scale, assert_same):
    assert_same(FEATURES * np.float32(scale), FEATURES)
    features = (FEATURES - 100) / 100
    assert_same(kernels.Linear(features * np.float32(scale)), kernels.Linear(features))


@cases(without=[NO_GRAM])
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_scale_of_a_gram_matrix(case, scale, assert_same):
    gram = np.asarray(kernels.Gaussian(FEATURES).matrix())
    assert_same(kernels.Gram(gram * np.float32(scale)), kernels.Gram(gram))


@cases(without=[ORIGIN])
def test_offset(case, assert_same):
    features = FEATURES.astype(np.float64) / 64
    assert_same(features + 1e8, features)
    assert_same(case.default_kernel(features + 1e8), features)
    assert_same(FEATURES.astype(np.int64) + 10**10, features)


@cases(without=[NO_GRAM])
def test_rounding_in_a_gram_matrix(case, rng, assert_same):
    features = (FEATURES - 100) / 100
    gram = features @ features.T
    rough = gram + np.float32(1e-7) * rng.normal(size=gram.shape).astype(np.float32)
    assert np.linalg.eigvalsh(rough).min() < 0
    assert_same(kernels.Gram(rough), kernels.Gram(gram))
    assert_same(kernels.Gram(rough), kernels.Linear(features))


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, bool, np.float16, jnp.bfloat16])
@each_kernel
def test_integer_and_low_precision_types(case, dtype):
    features = (FEATURES > 100 if dtype is bool else FEATURES).astype(dtype)
    expected = case.picks(features.astype(np.float32), K)
    assert case.picks(features, K) == case.picks(jnp.asarray(features), K) == expected


@each_kernel
def test_dense_containers(case, rng, tmp_path):
    np.save(tmp_path / "features.npy", FEATURES)
    containers = [
        FEATURES.tolist(),
        list(FEATURES),
        [[Decimal(int(entry)) for entry in row] for row in FEATURES],
        np.asfortranarray(FEATURES),
        pd.DataFrame(FEATURES, index=rng.permutation(N)),
        pd.DataFrame(FEATURES).astype({0: "Int64", 1: "Float32", 2: np.uint8}),
        np.load(tmp_path / "features.npy", mmap_mode="r"),
    ]
    for container in containers:
        assert case.picks(container, K) == case.picks(FEATURES, K)


@each_kernel
def test_sparse_containers(case, assert_same):
    features = FEATURES * (FEATURES > 60)
    whole = scipy.sparse.coo_array(features)
    # Each entry stored as two halves, which SciPy reads as their sum.
    halves = (np.tile(whole.data / 2, 2), tuple(np.tile(whole.coords, 2)))
    for container in (
        scipy.sparse.csr_matrix(features),
        scipy.sparse.csc_array(features.astype(np.uint8)),
        scipy.sparse.coo_array(halves, shape=features.shape),
        BCOO.fromdense(features),
    ):
        assert_same(container, features)


def test_sparse_text_stays_sparse_equals_dense_and_puts_empty_rows_last(case):
    size, width = 300, 5_000_000  # 6 GB if it were dense
    counts = np.vstack([np.zeros((3, 6), np.float32), np.tile(FEATURES * (FEATURES > 60), (10, 1))])
    rows, words = np.nonzero(counts[:size])
    text = scipy.sparse.csr_array(
        (counts[rows, words], (rows, words * (width // 6))), (size, width)
    )
    kernel = case.default_kernel(text)
    valid = (np.arange(size) >= 3) & (np.arange(size) < 3 + N)
    hints = {} if case.predictions is None else {"probabilities": case.probabilities(text, valid)}
    hints = {name: np.nan_to_num(value, nan=1 / 3) for name, value in hints.items()}
    hints |= {"labels": case.labels(text, valid)} if LABELLED in case else {}
    compiled = jax.jit(lambda kernel, valid: case(kernel, K, valid=valid, **hints))
    compiled = compiled.lower(kernel, np.ones(size, bool)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 0.3e9
    dense = case.picks(counts[: N + 3], K, valid=valid[: N + 3])
    assert compiled(kernel, valid).check().indices.tolist() == dense
    if UNBIASED in case:
        return
    assert compiled(kernel, np.arange(size) < 9).check().indices.min() >= 3
    picks = compiled(kernel, np.arange(size) < 7).check().indices.tolist()
    assert sorted(picks[:4]) == [3, 4, 5, 6]


@cases(without=[UNBIASED])
def test_empty_rows_come_last_with_a_cosine_kernel(case):
    features = np.where(np.arange(N)[:, None] < 20, 0, FEATURES - 100)
    assert min(case.picks(kernels.cosine(features), K)) >= 20


def test_degenerate_rows_and_columns(case):
    features = FEATURES.copy()
    features[:, 1], features[4:7] = 7, 0
    case.picks(features, K)
    for equal in (np.zeros_like(FEATURES), np.full_like(FEATURES, 0.1)):
        if NEEDS_RANK in case:
            with pytest.raises(ValueError, match="rank 1"):
                case(equal, K)
        else:
            case.picks(equal, K)


@pytest.mark.parametrize(("shape", "k"), [((N, 6), 0), ((1, 6), 1), ((N, 1), 1), ((4, 1), 4)])
def test_edges(case, shape, k):
    assert set(case.picks(FEATURES[: shape[0], : shape[1]], k)) <= set(range(shape[0]))
