import contextlib
import gc
import os

import jax
import numpy as np
import pytest

# Checks on small data mostly wait for the compiler, so the suite compiles with the least effort.
# tests/test_demo.py and the second pass of `make test` leave XLA_FLAGS empty, as users do.
QUICKEST = [
    "--xla_backend_optimization_level=0",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_llvm_disable_expensive_passes=true",
]
NEWER = {"xla_cpu_use_fusion_emitters": True} if jax.__version_info__ < (0, 11) else {}
QUICKEST += [f"--{name}=false" for name in NEWER]
os.environ.setdefault("XLA_FLAGS", " ".join(QUICKEST))
# Tracing makes many small objects, and a source location for each operation.
gc.set_threshold(200_000, 50, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)

# From these lengths of an axis, a program runs for longer than it takes to optimise.
WORTH_OPTIMISING = {None: 2000, "light": np.inf, "medium": 30_000, "heavy": 1000}


@pytest.fixture(scope="session", autouse=True)
def optimised_when_large():
    from jaxsel._core.compilation import _programs, _xla

    def options(*arguments, work=None):
        large = _xla.longest_axis(jax.tree.leaves(arguments)) >= WORTH_OPTIMISING[work]
        if not large or _xla.quick_options(*arguments, work="light") is None:
            return _xla.quick_options(*arguments, work=work)
        return {"xla_backend_optimization_level": 1} | (NEWER if work == "heavy" else {})

    with pytest.MonkeyPatch.context() as patch:
        if QUICKEST[0] in os.environ["XLA_FLAGS"]:
            patch.setattr(_programs, "quick_options", options)
        yield


@pytest.fixture
def programs_kept(monkeypatch):
    """Earlier tests' programs count towards a purge, which must wait until this test ends."""
    monkeypatch.setattr("jaxsel._core.compilation._programs._guard.next_count", np.inf)


@pytest.fixture
def no_compilation(caplog, programs_kept):
    @contextlib.contextmanager
    def context():
        with jax.log_compiles():
            yield
        assert "Compiling" not in caplog.text

    return context


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep a file's tests on one worker, where they share compilations."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
