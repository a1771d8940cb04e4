"""Scoring on the host: the predictions of a compiled model, and scikit-learn's estimators.

Scores have a last axis of parts: the test rows, and then any validation rows.
"""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.optional import import_extra
from .._core.status import SelectionError
from ._failures import Failures
from ._models import Compiled, Smoother
from ._task import Task

Metric = Callable[[np.ndarray, np.ndarray], Any]


@dataclass(frozen=True)
class Scoring:
    """How an experiment scores. `validation` is the share of the test rows that is set aside."""

    task: Task
    metric: Metric | None
    validation: float | None

    def __post_init__(self) -> None:
        if not (self.metric is None or callable(self.metric)):
            raise SelectionError(
                f"metric must be a function of (targets, predictions), not {self.metric!r}."
            )
        share, split = self.validation, next(iter(self.task.splits))
        in_range = isinstance(share, numbers.Real) and 0 < float(share) < 1
        if share is not None and not (in_range and all(map(len, self._parts(split)))):
            raise SelectionError(
                "validation must be a share in (0, 1) that sets aside some but not all of the "
                f"{len(self.task.splits[split][1])} test rows, not {share!r}."
            )

    def condensed(self, predictions: jax.Array) -> jax.Array:
        """As much of some predictions as the score needs: for accuracy, the likeliest class."""
        if self.metric is not None or self.task.regression:
            return predictions
        likeliest = predictions.argmax(axis=-1).astype(jnp.float32)
        return jnp.where(jnp.isfinite(predictions).all(axis=-1), likeliest, jnp.nan)

    def of_predictions(
        self, model: Compiled, split: int, predictions: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        """The scores of `condensed` predictions, for the cells in the mask `wanted`; else NaN."""
        if isinstance(model, Smoother) and model.regression:
            origin, unit = self.task.scale
            predictions = origin + unit * predictions.astype(np.float64)
        truth, parts = self.task.numbers[self.task.splits[split][1]], self._parts(split)
        scores = np.full((*wanted.shape, len(parts)), np.nan)
        for cell in map(tuple, np.argwhere(wanted)):
            predicted = predictions[cell]
            if np.isfinite(predicted).all():
                scores[cell] = [self._score(truth[part], predicted[part]) for part in parts]
        return scores

    def of_estimator(
        self, estimator: Any, split: int, chosen: np.ndarray, failures: Failures
    ) -> np.ndarray:
        """The scores for each set of pool rows along the last axis of `chosen`. NaN if it fails."""
        task, clone = self.task, import_extra("sklearn.base", "sklearn").clone
        (features, targets), size = task.rows(split), task.pool_size
        truth = task.numbers[np.concatenate(task.splits[split])]
        parts = [size + part for part in self._parts(split)]

        def answers(rows: np.ndarray) -> list[Any]:
            """For each part, the estimator's own score; or for a metric, its predictions."""
            fitted = clone(estimator)
            if not task.regression and np.all(truth[rows] == truth[rows[0]]):
                # Most classifiers refuse a single class.
                fitted = import_extra("sklearn.dummy", "sklearn").DummyClassifier()
            fitted.fit(features[rows], targets[rows])
            if self.metric is None:
                return [fitted.score(features[part], targets[part]) for part in parts]
            return [self._predictions(fitted, features[part]) for part in parts]

        def score(rows: np.ndarray) -> list[float]:
            rows = rows[rows < size]
            found: list[Any] = failures.attempt(partial(answers, rows), []) if len(rows) else []
            if self.metric is None or not found:
                return found or [np.nan] * len(parts)
            return [self._score(truth[part], x) for part, x in zip(parts, found, strict=True)]

        # Neighbouring cells often choose the same rows.
        sets = np.sort(chosen, axis=-1).reshape(-1, chosen.shape[-1])
        distinct, places = np.unique(sets, axis=0, return_inverse=True)
        return np.array([score(rows) for rows in distinct])[places].reshape(*chosen.shape[:-1], -1)

    def _parts(self, split: int) -> list[np.ndarray]:
        """Positions among a split's test rows. Those for validation are drawn by its number."""
        count = len(self.task.splits[split][1])
        if self.validation is None:
            return [np.arange(count)]
        aside = np.random.default_rng([split, 2]).permutation(count) < round(
            self.validation * count
        )
        return [np.flatnonzero(~aside), np.flatnonzero(aside)]

    def _predictions(self, fitted: Any, features: Any) -> np.ndarray:
        """An estimator's real values, or its probabilities with a column for every class."""
        if self.task.regression:
            return np.ravel(fitted.predict(features))
        classes = self.task.targets[np.unique(self.task.numbers, return_index=True)[1]]
        if hasattr(fitted, "predict_proba"):
            return fitted.predict_proba(features) @ (fitted.classes_[:, None] == classes)
        return (fitted.predict(features)[:, None] == classes).astype(float)

    def _score(self, truth: np.ndarray, predicted: np.ndarray) -> float:
        if self.metric is None and self.task.regression:
            return 1 - np.mean((predicted - truth.astype(float)) ** 2) / (
                truth.var(dtype=float) or 1
            )
        if self.metric is None:
            return np.mean(predicted == truth)
        try:
            score = self.metric(truth, predicted)
        except Exception as error:
            hint = "" if self.task.regression else " For classes, take predictions.argmax(axis=1)."
            error.add_note(
                f"The metric got targets of shape {truth.shape} and predictions of shape "
                f"{predicted.shape}.{hint}"
            )
            raise
        if np.shape(score) != () or score is None:
            raise SelectionError(f"metric must return one number, not {score!r}.")
        return float(score)
