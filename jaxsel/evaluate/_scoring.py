"""Scoring on the host: the predictions of a compiled model, and scikit-learn's estimators.

A split's rows are a *pool*, whose chosen rows a model is fitted to, and a test set. The test set is
scored in one or two *parts*: the rows that give the test score, and then any that are set aside for
validation. Every array of scores here has a last axis for those parts.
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
    """How an experiment scores its models.

    Attributes:
        task: The features, targets and splits.
        metric: The caller's `metric(targets, predictions)`, or None for accuracy or R².
        validation: The share of each test set that is set aside and scored separately, or None.
    """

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
        """Predictions, cut down on the device to what the score needs.

        For accuracy, probabilities of shape (..., rows, classes) become each row's likeliest class,
        as a float, or NaN if they are not finite. For R² or a `metric`, they stay as they are.
        """
        if self.metric is not None or self.task.regression:
            return predictions
        likeliest = predictions.argmax(axis=-1).astype(jnp.float32)
        return jnp.where(jnp.isfinite(predictions).all(axis=-1), likeliest, jnp.nan)

    def of_predictions(
        self, model: Compiled, split: int, predictions: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        """The scores of a compiled model on one split, shape (*wanted.shape, parts).

        `predictions` holds the result of `condensed` for the test rows, for each entry of the mask
        `wanted`. The score is NaN where `wanted` is False, or a prediction is not finite.
        """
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
        """The scores of a scikit-learn estimator on one split, shape (*chosen.shape[:-1], parts).

        A clone is fitted to each set of the pool's rows along the last axis of `chosen`, where the
        pool's size is padding. The score is NaN for an empty set, and where the estimator raises an
        error that `failures` collects.
        """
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

        # Similar hyperparameters often choose the same rows, so fit each distinct set only once.
        sets = np.sort(chosen, axis=-1).reshape(-1, chosen.shape[-1])
        distinct, places = np.unique(sets, axis=0, return_inverse=True)
        return np.array([score(rows) for rows in distinct])[places].reshape(*chosen.shape[:-1], -1)

    def _parts(self, split: int) -> list[np.ndarray]:
        """For each part, the positions of its rows within the split's test set.

        The rows for validation are drawn at random, with the split's number as the seed.
        """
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
        """The caller's metric, or by default R² for regression and accuracy for classes."""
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
