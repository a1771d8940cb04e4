"""Scoring with scikit-learn's estimators, outside `jit`."""

from typing import Any

import numpy as np

from .._core.optional import import_extra
from .._core.status import SelectionError, warn
from ._models import Model


def is_regression(model: Any) -> bool:
    if isinstance(model, Model):
        return model.regression
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "score")):
        raise SelectionError(
            "A model must be evaluate.NearestNeighbors(), evaluate.KernelRidge() or an instance "
            f"of a scikit-learn estimator, not {model!r}."
        )
    return import_extra("sklearn.base", "sklearn").is_regressor(model)


def estimator_scores(
    estimator: Any, features: Any, targets: np.ndarray, pool_size: int, chosen: np.ndarray
) -> np.ndarray:
    """The test score for each set of rows along the last axis of `chosen`. NaN where it fails."""
    clone, regression = import_extra("sklearn.base", "sklearn").clone, is_regression(estimator)
    test = features[pool_size:], targets[pool_size:]

    def score(rows: np.ndarray) -> float:
        rows = rows[rows < pool_size]
        if len(rows) == 0:
            return np.nan
        if not regression and np.all(targets[rows] == targets[rows[0]]):
            return np.mean(test[1] == targets[rows[0]])  # most classifiers refuse a single class
        try:
            return clone(estimator).fit(features[rows], targets[rows]).score(*test)
        except Exception as error:
            warn(UserWarning(f"A model failed: {error}"))
            return np.nan

    # Neighbouring cells often choose the same rows.
    sets = np.sort(chosen, axis=-1).reshape(-1, chosen.shape[-1])
    distinct, places = np.unique(sets, axis=0, return_inverse=True)
    return np.array([score(rows) for rows in distinct])[places].reshape(chosen.shape[:-1])
