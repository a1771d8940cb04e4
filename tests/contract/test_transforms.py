"""Selectors under jit, vmap, x64 and export."""

import inspect
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jaxsel
from jaxsel import Status
from tests.contract.cases import (
    BLIND,
    CASES,
    FEATURES,
    OWN_COST,
    RANDOM,
    SEEDED,
    K,
    N,
    as_param,
    outcome,
)


def test_a_compilation_would_be_noticed(no_compilation):
    with pytest.raises(AssertionError), no_compilation():
        jax.jit(lambda x: x + 1)(1)


def test_signature(case):
    parameters = inspect.signature(case.selector).parameters
    assert list(parameters)[:5] == ["data", "k", "key", "labeled", "valid"]
    assert all(p.kind == p.KEYWORD_ONLY for p in list(parameters.values())[2:])


def test_result(case):
    selection = case(FEATURES, K)
    assert isinstance(selection, jaxsel.Selection)
    assert (selection.indices.shape, selection.indices.dtype) == ((K,), jnp.int32)
    assert (selection.filled.shape, selection.filled.dtype) == ((K,), bool)
    assert selection.status == Status.OK == 0
    assert selection.approximate is False
    np.testing.assert_array_equal(selection.take(FEATURES), FEATURES[selection.indices])


def test_features_get_the_documented_kernel(case):
    assert case.picks(FEATURES, K) == case.picks(case.default_kernel(FEATURES), K)


def test_only_random_selectors_depend_on_the_key(case):
    draws = {tuple(case.picks(FEATURES, K, key=jax.random.key(seed))) for seed in range(3)}
    assert len(draws) == (3 if case.traits & {RANDOM, SEEDED} else 1)
    assert case.picks(FEATURES, K, key=jax.random.PRNGKey(0)) == case.picks(FEATURES, K)


def test_plain_calls_share_programs_across_values_and_sizes(case, no_compilation):
    case(FEATURES, K, labeled=[1, 2], **{name: v[0] for name, v in case.sweeps.items()})
    case(FEATURES, K, labeled=[1])
    with no_compilation():
        case(FEATURES + 1, K, labeled=[3, 4], **{name: v[1] for name, v in case.sweeps.items()})
        case.picks(FEATURES[:27], K - 2, labeled=[3, 4, 9])
        case.picks(FEATURES[:28], K + 1, labeled=np.arange(28) < 4, valid=np.arange(28) != 7)


def test_jit_and_vmap_equal_plain_calls_and_isolate_failures(case, rng, no_compilation):
    sweep = jax.jit(jax.vmap(lambda x, key, labeled: case(x, K, key=key, labeled=labeled)))
    pools = np.stack([FEATURES, *rng.normal(size=(3, N, 6)).astype(np.float32)])
    keys = jax.random.split(jax.random.key(1), 4)
    labeled = np.where(rng.random((4, N - 1)) < 0.1, np.arange(N - 1), N)
    plain = [case(x, K, key=key, labeled=m) for x, key, m in zip(pools, keys, labeled, strict=True)]
    loop, swept = [each.indices.tolist() for each in plain], sweep(pools, keys, labeled).check()
    assert swept.indices.tolist() == loop
    first = jax.tree.map(lambda leaf: leaf[0], swept)
    chex.assert_trees_all_close(first, plain[0], rtol=1e-3, atol=1e-4)

    pools[1, 17, 2] = np.nan
    labeled[2] = np.arange(3, N + 2).clip(max=N)
    with no_compilation():
        result = sweep(pools, keys, labeled)
    assert result.status.tolist() == [0, Status.NOT_FINITE, Status.TOO_FEW_CANDIDATES, 0]
    assert result.indices.tolist() == [loop[0], [N] * K, [N] * K, loop[3]]
    assert result.filled.all(axis=1).tolist() == result.filled.any(axis=1).tolist() == [1, 0, 0, 1]
    with pytest.raises(ValueError, match=r"position \[1\]: Row 17"):
        result.check()
    with pytest.raises(ValueError, match=r"k = 5.* is 3\."):
        jax.tree.map(lambda leaf: leaf[2], result).check()


@pytest.mark.parametrize("case", [as_param(case) for case in CASES if case.sweeps])
def test_vmap_over_keywords_equals_a_loop(case, no_compilation):
    """The first lane has each keyword's first value, and each later lane changes one of them."""
    sweep = jax.vmap(lambda keywords: case(FEATURES, K, **keywords))
    first = {name: values[0] for name, values in case.sweeps.items()}
    lanes = [first, *(first | {name: values[1]} for name, values in case.sweeps.items())]
    stacked = {name: np.array([lane[name] for lane in lanes], np.float32) for name in first}
    loop = [case(FEATURES, K, **lane) for lane in lanes]
    swept = sweep(stacked).check()
    assert swept.indices.tolist() == [each.indices.tolist() for each in loop]
    np.testing.assert_allclose(outcome(swept), list(map(outcome, loop)), rtol=1e-4, atol=1e-7)

    for lane, name in enumerate(first, start=1):
        stacked[name][lane] = -1
    with no_compilation():
        swept = sweep(stacked)
    assert swept.status.tolist() == [Status.OK] + [Status.INVALID_ARGUMENT] * len(first)
    assert swept.indices.tolist() == [loop[0].indices.tolist()] + [[N] * K] * len(first)
    assert np.isnan(outcome(swept)[1:]).all()


def test_x64_follows_the_data(case):
    single = case.picks(FEATURES, K)
    with jax.enable_x64():
        double = case.picks(FEATURES.astype(np.float64), K)
        for dtype in (np.float32, np.float64):
            shapes = jax.eval_shape(lambda x: case(x, K, labeled=[1]), FEATURES.astype(dtype))
            assert shapes.indices.dtype == jnp.int32
            types = {x.dtype.type for x in jax.tree.leaves(shapes.info)}
            assert types <= {dtype, np.int32, np.bool_}
    assert RANDOM in case or double == single


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_lowers_for_accelerators_at_full_precision(case, container):
    kernel = case.default_kernel(container(FEATURES))
    call = jax.jit(lambda kernel, labeled: case(kernel, K, labeled=labeled).indices)
    module = jax.export.export(call, platforms=["cuda", "tpu"])(
        kernel, np.zeros(N, bool)
    ).mlir_module()
    products = re.findall(r"stablehlo\.dot_general.*", module)
    entrywise = jaxsel.ted, jaxsel.survey
    assert products or case.traits & {BLIND, OWN_COST} or case.selector in entrywise
    assert [line for line in products if "HIGHEST" not in line] == []
