"""The manual's recipe for regression, end to end on a small problem."""

from sklearn.datasets import make_friedman1
from sklearn.preprocessing import scale

import jaxsel
from benchmarks.jobs.regression import ON_GRADIENTS, minus_log_rmse
from jaxsel import evaluate


def test_choosing_by_gradients_beats_random_labels():
    features, targets = map(scale, make_friedman1(1000, 5, noise=0.1, random_state=0))
    results = evaluate.active_learning(
        {"ted": jaxsel.ted, "lcmd": jaxsel.lcmd, "random": jaxsel.uniform},
        features,
        targets,
        start=32,
        batch_size=32,
        rounds=1,
        splits=8,
        model=ON_GRADIENTS,
        guide=ON_GRADIENTS,
        metric=minus_log_rmse,
    )
    table = results.compare("random")
    assert all(table.difference > 0.1)
    assert all(table.p < 0.05)
