"""Eager calls share programs, and leave the rest of the process as it was."""

import gc
import importlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import jaxsel
from jaxsel import dpp, evaluate, kernels
from jaxsel._core.compilation import (
    _maps,
    _programs,
    _xla,
    coarse_slots,
    compiled,
    padded_size,
    peak_along,
)
from jaxsel.model_based import margin_importance

POINTS = np.random.default_rng(0).normal(size=(2700, 8)).astype(np.float32)


@pytest.fixture
def compiles(caplog, programs_kept):
    def whether(call, *args, **keywords):
        caplog.clear()
        with jax.log_compiles():
            call(*args, **keywords)
        return "Compiling" in caplog.text

    return whether


def test_a_growing_pool_seldom_compiles(compiles):
    sizes = np.linspace(2100, 2700, 20).astype(int)
    rounds = [
        compiles(jaxsel.select, POINTS[:size], 40 + i, labeled=np.arange(20 * i))
        for i, size in enumerate(sizes)
    ]
    assert 0 < sum(rounds) <= 3


def test_a_search_service_seldom_compiles(compiles, rng):
    def query(size, k):
        results = kernels.with_quality(kernels.cosine(POINTS[:size]), rng.random(size))
        assert jaxsel.dpp_map(results, k).indices.shape == (k,)

    assert 0 < sum(compiles(query, *rng.integers([50, 5], [301, 11])) for _ in range(200)) <= 8


def test_dpps_and_importance_share_programs_and_equal_jit(compiles):
    def use(points, k):
        spectrum = dpp.decompose(points)
        process = dpp.prepare(spectrum, k, labeled=[1])
        importance = margin_importance(np.full((len(points), 2), 0.5))
        return process, dpp.log_prob(points, np.arange(k)), importance, spectrum.eigenvectors

    def drawn(points):
        process, *rest = use(points, 4)
        return dpp.sample(process, jax.random.key(0)).indices, process.spectrum.eigenvalues, *rest

    for plain, jitted in zip(drawn(POINTS[:20]), jax.jit(drawn)(POINTS[:20]), strict=True):
        assert plain.shape == jitted.shape
        np.testing.assert_allclose(plain, jitted, atol=1e-3)
    assert not compiles(use, POINTS[:41], 7)


def test_padding_is_slight_and_spares_large_pools():
    for cost, most in [(1, 1.13), (2, 1.27), (3, 1.2)]:
        assert all(1 <= (padded_size(n, cost, None) / n) ** cost <= most for n in range(512, 9000))
    assert all(k <= coarse_slots(k) <= max(64, 1.25 * k) for k in range(1, 3000))
    assert padded_size(1_000_001, 1, None) == 1_000_001


@pytest.fixture
def room(monkeypatch):
    """Give jaxsel a limit that is this many maps above those in use. Returns the limit."""
    if sys.platform != "linux":
        pytest.skip("counts Linux's memory maps")

    def allow(maps):
        _programs._guard.free_ours()
        gc.collect()
        gc.freeze()  # or each purge would walk the whole suite's objects
        used = _maps.count_maps()
        monkeypatch.setattr(_maps, "map_limit", lambda: used + maps)
        monkeypatch.setattr(_maps, "_COUNT_INTERVAL", 0)
        monkeypatch.setattr(
            _programs, "_guard", _maps.MapGuard(_programs._guard.free_ours, 0, used)
        )
        return used + maps

    yield allow
    gc.unfreeze()


TRANSFORMS = {
    "eager": lambda function: function,
    "vmap": jax.vmap,  # which compiles for each length, but traces only once
    "grad": lambda function: jax.grad(lambda x: function(x).sum()),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_process_never_runs_out_of_maps(name, room):
    function = TRANSFORMS[name](compiled()(lambda x: jnp.sin(x) + 1))
    function(np.ones(1, np.float32))
    limit = room(80)
    for size in range(2, 50):  # each program holds at least two maps
        function(np.ones(size, np.float32))
        assert _maps.count_maps() < limit


def test_the_callers_programs_stay_while_there_is_room(room, compiles, monkeypatch):
    theirs, ours = jax.jit(jnp.cos), compiled()(lambda x: jnp.sin(x) + 1)
    room(60_000)
    monkeypatch.setattr(_maps, "_MOST_GROWTH", 20)
    assert compiles(theirs, POINTS[:3])
    assert compiles(ours, POINTS[:3])
    for size in range(4, 20):
        jax.vmap(ours)(POINTS[:size])
    assert compiles(ours, POINTS[:3])
    assert not compiles(theirs, POINTS[:3])


def threads():
    """CVXPY's solvers bring a BLAS that is built without threads."""
    libraries = [x for x in threadpool_info() if x["user_api"] == "blas"]
    return {x["num_threads"] for x in libraries if x["threading_layer"] != "disabled"}


def test_another_threads_limit_that_overlaps_a_call_leaves_no_trace():
    importlib.import_module("scipy.linalg")
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as other:
        limits = other.submit(list).result()  # which starts the thread

        @compiled(quick=True)
        def overlapped(rows):
            jax.debug.callback(lambda: limits.append(other.submit(threadpool_limits, 2).result()))
            return rows + 1

        jax.block_until_ready(overlapped(POINTS[:9]))
        other.submit(limits[-1].restore_original_limits).result()
        assert threads() == {3}


def test_small_problems_factorise_on_one_thread(monkeypatch):
    monkeypatch.setattr("threading.active_count", lambda: 1)  # earlier tests leave some idle
    seen = []

    @compiled(quick=True)
    def factorise(rows):
        jax.debug.callback(lambda: seen.append(threads()))
        return jnp.linalg.eigh(rows.T @ rows)

    def first(data, k, key):
        factorise(data)
        return jnp.arange(k)

    importlib.import_module("scipy.linalg")
    with threadpool_limits(3, "blas"):
        factorise(POINTS[:500])
        assert threads() == {3}
        jax.block_until_ready(factorise(POINTS))
        evaluate.one_shot(first, POINTS[:40], np.arange(40) % 2, budgets=[2], splits=1)
        assert threads() == {3}
    assert [min(each) for each in seen] == [1, 3, 1]


def test_calls_work_under_a_transfer_guard():
    key, points = jax.random.key(0), jax.device_put(POINTS[:20])
    calls = [
        lambda: jaxsel.kdpp(points, 4, key=key, labeled=[1]),
        lambda: dpp.sample(dpp.prepare(points, 4, labeled=[1]), key),
    ]
    for call in calls:
        with jax.transfer_guard("disallow"):
            guarded = call()
        assert guarded.indices.tolist() == call().indices.tolist()


def test_peaks_are_found_beyond_the_integers_of_their_type():
    for dtype, place in [(jnp.float32, 2**24 + 1), (jnp.bfloat16, 257)]:
        find = jax.jit(lambda x, dtype=dtype: peak_along(x.astype(dtype), 0)[0])
        assert find(np.arange(place + 2, dtype=np.int32) >= place) == place


def test_a_second_process_with_more_rows_compiles_nothing(tmp_path):
    script = """if True:
        import sys, numpy as np, jaxsel
        points = np.random.default_rng(0).normal(size=(int(sys.argv[1]), 4))
        jaxsel.facility_location(points, len(points) // 20, labeled=range(len(points) // 50))
    """
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "XLA_FLAGS": ""}
    environment = {**os.environ, **cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}

    def programs_after(size):
        subprocess.run([sys.executable, "-c", script, str(size)], env=environment, check=True)
        return set(tmp_path.glob("*-cache"))

    first = programs_after(197)
    assert first
    assert programs_after(203) == first


def test_a_compile_option_that_xla_has_dropped_is_left_out(monkeypatch):
    options = {"xla_option_that_is_gone": True, "xla_cpu_enable_fast_math": False}
    monkeypatch.setitem(_xla._OPTIONS, "medium", options)
    assert _xla.quick_options(POINTS, work="medium") == {"xla_cpu_enable_fast_math": False}
    assert compiled(quick=True)(lambda x: x + 1)(np.float32(1)) == 2
