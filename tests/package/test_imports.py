"""Optional dependencies are loaded late, and named when they are missing."""

import subprocess
import sys

import numpy as np
import pytest

import jaxsel
from jaxsel import evaluate, integrations, plot

OPTIONAL = {"dask", "imblearn", "matplotlib", "pandas", "skactiveml", "sklearn", "tqdm"}
RESULTS = evaluate.Results({"split": (0,)}, np.ones(1), np.zeros(1, int), np.zeros((1, 0), int))


def test_importing_loads_no_optional_dependency():
    command = [sys.executable, "-c", "import sys; from jaxsel import *; print(*sys.modules)"]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert {f"jaxsel.{name}" for name in ("evaluate", "integrations", "plot")} <= loaded
    assert not loaded & OPTIONAL


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("imblearn", "imblearn", lambda: integrations.SelectorSampler),
        ("skactiveml", "skactiveml", lambda: integrations.SelectorStrategy),
        ("matplotlib.pyplot", "plot", lambda: plot.class_balance([0, 1], [0])),
        ("pandas", "pandas", RESULTS.to_frame),
        (
            "tqdm.auto",
            "progress",
            lambda: evaluate.one_shot(
                jaxsel.uniform, np.eye(4, 3), [0, 1] * 2, budgets=[1], progress=True
            ),
        ),
    ],
)
def test_a_missing_dependency_is_named_with_its_extra(module, extra, use, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"needs {module.split('.')[0]}.*jaxsel\[{extra}\]"):
        use()


def test_a_dense_call_loads_no_slow_module():
    script = "import sys, jax, jaxsel; jaxsel.k_center([[0], [1]], 1); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"narwhals", "optax", "pandas", "scipy.sparse", "jax.experimental.sparse"}
