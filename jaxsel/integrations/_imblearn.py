"""An under-sampler for imbalanced-learn."""

from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any, ClassVar, Self

import numpy as np
from imblearn.under_sampling.base import BaseUnderSampler
from sklearn.utils import check_random_state

from .._core.inputs import as_matrix, has_vectors, rows_of
from .._core.records import Mark, map_marked
from ._calls import indices_from


class SelectorSampler(BaseUnderSampler):
    """Shrinks each large class to the rows that a selector chooses from it.

    Args:
        selector: Any function with a selector's signature. The default is `jaxsel.select`.
        keywords: More arguments for it. Those with an entry for each row are cut by class.
        sampling_strategy: How many rows each class keeps, as for imbalanced-learn's own
            under-samplers. By default all keep as many as the smallest has.
        random_state: Seeds the selector's keys.

    Attributes:
        sample_indices_: The rows kept, in their original order.

    >>> import jaxsel
    >>> sampler = SelectorSampler(jaxsel.facility_location)
    >>> sampler.fit_resample([[0], [1], [2], [9], [20], [21]], [0, 0, 0, 0, 1, 1])
    ([[1], [9], [20], [21]], [0, 0, 1, 1])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseUnderSampler._parameter_constraints,
        "selector": [callable, None],
        "keywords": [dict, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        selector: Callable[..., Any] | None = None,
        *,
        keywords: dict[str, Any] | None = None,
        sampling_strategy: Any = "auto",
        random_state: Any = None,
    ) -> None:
        super().__init__(sampling_strategy=sampling_strategy)
        self.selector = selector
        self.keywords = keywords
        self.random_state = random_state

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Check the input, and work out how many rows each class keeps."""
        return super().fit(as_matrix(X, "X") if has_vectors(X) else X, y, **params)

    def fit_resample(self, X: Any, y: Any, **params: Any) -> tuple[Any, Any]:
        """The rows kept, and their labels.

        A DataFrame keeps its index and its exact values, and a column of vectors stays one.
        """
        vectors = has_vectors(X)
        kept, labels = super().fit_resample(as_matrix(X, "X") if vectors else X, y, **params)
        if vectors or hasattr(X, "iloc"):
            kept = rows_of(X, self.sample_indices_)
        if hasattr(kept, "iloc") and hasattr(labels, "iloc"):
            labels.index = kept.index
        return kept, labels

    def _fit_resample(self, X: Any, y: np.ndarray) -> tuple[Any, np.ndarray]:
        random_state, kept = check_random_state(self.random_state), np.ones(len(y), bool)
        for label, count in self.sampling_strategy_.items():
            rows = np.flatnonzero(y == label)
            if count < len(rows):
                keywords = {
                    n: _of_class(n, x, rows, len(y)) for n, x in (self.keywords or {}).items()
                }
                picks = indices_from(self.selector, X[rows], count, random_state, **keywords)
                kept[np.delete(rows, picks)] = False
        self.sample_indices_ = np.flatnonzero(kept)
        return X[self.sample_indices_], y[self.sample_indices_]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.sampler_tags.sample_indices = True
        return tags


def _of_class(name: str, value: Any, rows: np.ndarray, size: int) -> Any:
    """A keyword for some of the rows, if it is given for all."""

    def cut(array: Any, mark: Mark) -> Any:
        for axis in mark.row_axes:
            array = np.take(array, rows, axis) if np.shape(array)[axis] == size else array
        return array

    if name == "target":  # other rows than the pool's, however many
        return value
    if any(map(is_dataclass, value if isinstance(value, list | tuple) else [value])):
        return map_marked(cut, value)
    if np.ndim(value) == 0:
        return value
    array = np.asarray(value)
    if name == "labeled" and array.dtype != bool:
        return np.isin(rows, array)
    return cut(array, Mark((-2 if name == "probabilities" else 0,)))
