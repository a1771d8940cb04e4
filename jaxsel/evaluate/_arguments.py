"""Reading an experiment's models: whether they classify or regress, and the rows that they get."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from .._core.inputs import as_real, is_sparse
from .._core.operators import Kernel
from .._core.optional import import_extra
from .._core.status import SelectionError
from ._models import Compiled, Model, NearestNeighbors
from ._task import has_fractions


class Models(NamedTuple):
    """An experiment's models, checked.

    Attributes:
        scored: The models whose test scores are reported, by name. One that was given alone, and
            not in a dict, has the name None.
        guide: The model that predicts for the selectors in active learning, if one was given.
        regression: Whether the targets are real values, rather than classes.
    """

    scored: dict[Any, Any]
    guide: Compiled | None
    regression: bool


def as_flat_rows(features: Any, *models: Any) -> tuple[Any, tuple[int, ...]]:
    """The features as a table of shape (n, d), and the shape that one row had before.

    Only the caller's own `Model` takes rows of any shape, such as images. If none of `models` is
    one, or is a dict that holds one, the features are returned as they are, with the shape ().
    """
    given = [x for model in models for x in _by_name(model).values()]
    if isinstance(features, Kernel) or not any(isinstance(model, Model) for model in given):
        return features, ()
    array = features if is_sparse(features) else as_real(features, "features")
    return array.reshape(len(array), -1) if array.ndim > 2 else features, array.shape[1:]


def as_models(
    model: Any, guide: Any, targets: Any, labels: int, row_shape: tuple[int, ...]
) -> Models:
    """The arguments `model` and `guide`, checked to be all classifiers or all regressors.

    If every model is a `Model` that leaves `regression` unset, the task is regression if the
    targets have fractions, or if the first model predicts one real number a row. To see that, it is
    traced on `labels` rows of shape `row_shape`, about as many as it will be fitted to. With no
    model, the nearest neighbour is scored.
    """
    if not isinstance(guide, Compiled | None):
        raise SelectionError(
            "guide runs inside the compiled loop, so it must be an evaluate.Model, KernelRidge or "
            f"NearestNeighbors, not {guide!r}."
        )
    named = _by_name(model)
    given: list[Any] = [*named.values(), *_by_name(guide).values()]
    kinds = set(map(_is_regression, given)) - {None}
    if len(kinds) > 1 or not (named or model is None):
        raise SelectionError(
            "Pass one or more models, all classifiers or all regressors, and a guide of that kind. "
            "Ours take regression=True."
        )
    if kinds or not given:
        regression = True in kinds
    else:
        first = replace(given[0], _row_shape=row_shape)
        regression = has_fractions(targets) or first._predicts_numbers(labels)

    def settled(model: Any) -> Any:
        is_own = isinstance(model, Model)
        return replace(model, regression=regression, _row_shape=row_shape) if is_own else model

    scored = {name: settled(x) for name, x in named.items()}
    return Models(
        scored or {None: NearestNeighbors(regression=regression)}, settled(guide), regression
    )


def _by_name(model: Any) -> dict[Any, Any]:
    """A dict of models as it is, a single model under the name None, and None as no models."""
    return dict(model) if isinstance(model, Mapping) else {} if model is None else {None: model}


def _is_regression(model: Any) -> bool | None:
    """Whether a model predicts real values, or None for a `Model` that does not say."""
    if isinstance(model, Compiled):
        return model.regression
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "score")):
        raise SelectionError(
            "A model must be an evaluate.Model, NearestNeighbors() or KernelRidge(), or an "
            f"instance of a scikit-learn estimator, not {model!r}."
        )
    return import_extra("sklearn.base", "sklearn").is_regressor(model)
