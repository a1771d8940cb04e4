"""A query strategy for scikit-activeml."""

import inspect
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
from skactiveml.base import SingleAnnotatorPoolQueryStrategy, SkactivemlClassifier
from skactiveml.pool import ParallelUtilityEstimationWrapper
from skactiveml.utils import (
    MISSING_LABEL,
    check_equal_missing_label,
    check_scalar,
    check_type,
    is_labeled,
)
from sklearn.base import clone

from .._core.inputs import asks_for
from .._core.status import SelectionError
from ._calls import indices_from


class SelectorStrategy(SingleAnnotatorPoolQueryStrategy):
    """A pool-based query strategy that asks a selector for each batch.

    Args:
        selector: Any function with a selector's signature. The default is `jaxsel.select`.
        keywords: More arguments for it.
        missing_label: The label of unlabelled rows.
        random_state: Seeds the selector's key.

    >>> import jaxsel, numpy as np
    >>> strategy = SelectorStrategy(jaxsel.k_center)
    >>> strategy.query([[0], [1], [3], [9]], [0, np.nan, np.nan, np.nan], batch_size=2).tolist()
    [3, 2]
    """

    def __init__(
        self,
        selector: Callable[..., Any] | None = None,
        *,
        keywords: dict[str, Any] | None = None,
        missing_label: Any = MISSING_LABEL,
        random_state: Any = None,
    ) -> None:
        super().__init__(missing_label=missing_label, random_state=random_state)
        self.selector = selector
        self.keywords = keywords

    def query(
        self,
        X: Any,
        y: Any,
        clf: Any = None,
        fit_clf: bool = True,
        candidates: Any = None,
        batch_size: int = 1,
        return_utilities: bool = False,
    ) -> Any:
        """The rows to label next, best first.

        Args:
            X: Features, with one row per item.
            y: Labels, with `missing_label` where there is none yet.
            clf: A `SkactivemlClassifier` with this `missing_label`, or a list of them as a
                committee. Its predictions go to a selector that has a parameter `probabilities`.
            fit_clf: Whether to first fit a copy of it to `X` and `y`.
            candidates: The indices to choose among, or new rows of features, which the result then
                indexes. Other unlabelled rows have no effect. The default is all unlabelled rows.
            batch_size: How many to choose.
            return_utilities: Whether to also return scikit-activeml's utilities, with a row for
                each pick. In it that pick has 1, the candidates that remain have 0, and all other
                items have NaN.
        """
        _refuse_chunks()
        if candidates is not None and np.ndim(candidates) == 1:
            candidates = _as_positions(np.asarray(candidates), len(X))
        X, y, candidates, k, return_utilities = self._validate_data(
            X, y, candidates, batch_size, return_utilities
        )
        check_scalar(fit_clf, "fit_clf", bool)
        for member in [] if clf is None else clf if isinstance(clf, list | tuple) else [clf]:
            check_type(member, "clf", SkactivemlClassifier)
            check_equal_missing_label(member.missing_label, self.missing_label_)
        rows, labeled, first = X, is_labeled(y, self.missing_label_), 0
        if candidates is None:
            offered = ~labeled
        elif candidates.ndim == 1:
            offered = np.isin(np.arange(len(X)), candidates)
        else:
            rows, first = np.concatenate([X, candidates]), len(X)
            labeled, offered = np.pad(labeled, (0, len(candidates))), np.arange(len(rows)) >= first
        keywords = {"labeled": labeled & ~offered, **(self.keywords or {})}
        if not np.all(labeled | offered):
            keywords["valid"] = labeled | offered
        if self.selector and asks_for(self.selector, "probabilities"):
            if clf is None and "probabilities" not in keywords:
                raise SelectionError("This selector needs predictions. Pass a classifier as clf.")
            if clf is not None:
                keywords["probabilities"] = _predict(clf, (X, y) if fit_clf else None, rows)
        flat = rows.reshape(len(rows), -1)
        picks = indices_from(self.selector, flat, k, self.random_state_, **keywords) - first
        if not return_utilities:
            return picks
        utilities = np.tile(np.where(offered[first:], 0, np.nan), (len(picks), 1))
        utilities[:, picks] = np.eye(len(picks)) + np.where(np.tri(len(picks), k=-1), np.nan, 0)
        return picks, utilities


def _refuse_chunks() -> None:
    """Raise if `query` was called by scikit-activeml's `ParallelUtilityEstimationWrapper`.

    That wrapper queries chunks of the candidates separately, and compares their utilities, but ours
    are only 0 and 1. Its calls look like any other, so we look for it on the call stack, where it
    shows in a parallel worker too.
    """
    wrapper = ParallelUtilityEstimationWrapper.__name__
    callers = (
        frame.f_code.co_qualname for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    if any(name.startswith(f"{wrapper}.") for name in callers):
        raise SelectionError(
            f"{wrapper} compares utilities between chunks of the candidates, but a selector "
            "weighs its candidates against each other. Call SelectorStrategy.query directly."
        )


def _as_positions(candidates: np.ndarray, size: int) -> np.ndarray:
    """Row indices with each negative one counted from the end, as in NumPy. A mask is refused."""
    if candidates.dtype == bool or np.any(candidates < -size):
        raise SelectionError(
            f"candidates must be indices from {-size} to {size - 1}, or rows of features. "
            "For a mask, pass numpy.flatnonzero(mask)."
        )
    return np.where(candidates < 0, candidates + size, candidates)


def _predict(clf: Any, training: tuple[Any, Any] | None, rows: np.ndarray) -> np.ndarray:
    """A classifier's probabilities for `rows`, or for a list of classifiers, a stack of them.

    If `training` is a pair (X, y), a clone of each classifier is first fitted to it.
    """
    if isinstance(clf, list | tuple):
        return np.stack([_predict(member, training, rows) for member in clf])
    return (clf if training is None else clone(clf).fit(*training)).predict_proba(rows)
