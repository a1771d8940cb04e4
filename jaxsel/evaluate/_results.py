"""An experiment's scores, along named axes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.optional import import_extra
from .._core.status import SelectionError, Status
from ._frames import FIXED_AXES, read_frame
from ._statistics import holm, paired_test

if TYPE_CHECKING:
    from pandas import DataFrame

Axes = dict[str, tuple[Any, ...]]


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """Test scores, as NumPy arrays with named axes.

    A *budget* is a number of chosen rows. The *grid* holds the hyperparameters that were tried,
    and a *cell* of it is one value of each.

    Attributes:
        axes: The labels along each axis. In order: `selector` and `model` if they were given as
            dicts, `split`, the grid's keywords, and `budget`.
        scores: The `metric`; by default accuracy or R², or an estimator's own score. NaN
            where a cell failed.
        status: Each score's `Status`.
        indices: The labelled rows of `features` behind each score, along one more axis that is
            padded with n.
        tuned: Whether hyperparameters were chosen on the test data.
        validation_scores: The scores on the rows that `validation` set aside, or None.
    """

    axes: Axes
    scores: np.ndarray
    status: np.ndarray
    indices: np.ndarray
    tuned: bool = False
    validation_scores: np.ndarray | None = None

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {len(labels)}" for name, labels in self.axes.items())
        return f"Results({sizes}{', tuned on test' * self.tuned})"

    def at(self, **labels: Any) -> "Results":
        """The results at some labels, as in `at(selector="random", budget=(10, 20))`.

        An axis that is given one label drops out. One that is given a list keeps those labels.
        """
        results = self
        for name, wanted in labels.items():
            axis, many = results._axis(name), np.ndim(wanted) == 1
            places = [results._place(name, label) for label in (wanted if many else [wanted])]
            axes = {**results.axes, name: tuple(results.axes[name][i] for i in places)}
            axes = {other: x for other, x in axes.items() if many or other != name}
            part = places if many else places[0]
            results = results._mapped(axes, partial(np.take, indices=part, axis=axis))
        return results

    def average(self, axis: str) -> "Results":
        """The results with the scores averaged along an axis, such as `budget`.

        The axis drops out, `indices` becomes empty, and `status` is the highest code along it.
        """
        place = self._axis(axis)
        axes = {name: labels for name, labels in self.axes.items() if name != axis}
        without_indices = replace(self, indices=self.indices[..., :0])
        means = without_indices._mapped(axes, lambda x: x.mean(place))
        return replace(means, status=self.status.max(place), indices=means.indices.astype(np.int32))

    def tuned_on_validation(self, *, per_budget: bool = False) -> "Results":
        """For each split, the cell of the grid that is best on the validation rows.

        The test rows have no say in the choice, so their scores are not inflated by it.

        Args:
            per_budget: Whether each budget gets a cell of its own. By default the validation
                scores are averaged over budgets.
        """
        if self.validation_scores is None:
            raise SelectionError(
                "These results have no validation scores. Run the experiment with a share such "
                "as validation=0.3."
            )
        return self._best_cells(self.validation_scores, per_budget)

    def tuned_on_test(self, *, per_budget: bool = False) -> "Results":
        """For each split, the cell of the grid with the best test score, averaged over budgets.

        Papers often do this, and it inflates scores. Give random selection as many tries, with
        `grid={"seed": range(tries)}`.

        Args:
            per_budget: Whether each budget gets a cell of its own, which inflates them more.
        """
        return replace(self._best_cells(self.scores, per_budget), tuned=True)

    def mean(self) -> np.ndarray:
        """The mean over splits. It is NaN if any of them failed."""
        return self.scores.mean(self._axis("split"))

    def standard_error(self) -> np.ndarray:
        """The standard error of `mean`. It is NaN for a single split."""
        axis, count = self._axis("split"), len(self.axes["split"])
        if count == 1:
            return self.mean() * np.nan
        return self.scores.std(axis, ddof=1) / np.sqrt(count)

    def summary(self) -> "DataFrame":
        """A pandas DataFrame of `mean` and `standard_error`."""
        return self._frame({"split"}, mean=self.mean(), standard_error=self.standard_error())

    def compare(self, selector: str) -> "DataFrame":
        """A pandas DataFrame of each other selector's paired difference from this one.

        It has a row for each selector, model, cell of the grid and budget. For one row a selector,
        first narrow the results with `at` or `average("budget")`. The columns are:

        - `difference`: the mean over splits of the other's score less this one's;
        - `standard_error`: that of the mean;
        - `p`: of a two-sided paired t-test, corrected for the number of rows by Holm's method.

        A row is NaN if either selector failed in a split, and then does not count as a test.
        """
        rivals, differences = self._differences(selector)
        mean, error, p = paired_test(differences, self._axis("split"))
        return rivals._frame({"split"}, difference=mean, standard_error=error, p=holm(p))

    def win_loss(self, selector: str, *, level: float = 0.05) -> "DataFrame":
        """A pandas DataFrame of the share of budgets at which one selector beats each other one.

        That is the column `win`. The column `loss` is the share at which the other beats it.

        Args:
            selector: The name of the selector whose wins are counted.
            level: The p-value below which a two-sided paired t-test counts as a win or a loss.
                No correction is made for the number of tests.
        """
        if not 0 < level < 1:
            raise SelectionError(f"level must be in (0, 1), not {level}.")
        rivals, differences = self._differences(selector)
        lead, _, p = paired_test(-differences, self._axis("split"))
        clear = p < level
        verdicts = np.where(np.isnan(lead), np.nan, [clear & (lead > 0), clear & (lead < 0)])
        win, loss = verdicts.mean(axis=-1) if "budget" in self.axes else verdicts
        return rivals._frame({"split", "budget"}, win=win, loss=loss)

    def to_frame(self) -> "DataFrame":
        """A pandas DataFrame with a row for each score: its labels, `score` and `status`.

        Results that have them add the columns `validation_score` and `tuned_on_test`.
        """
        names = np.array([status.name for status in Status])[self.status]
        columns = {"score": self.scores, "status": names}
        if self.validation_scores is not None:
            columns["validation_score"] = self.validation_scores
        if self.tuned:
            columns["tuned_on_test"] = np.ones(np.shape(self.scores), bool)
        return self._frame(set(), **columns).reset_index(drop=not self.axes)

    @classmethod
    def from_frame(cls, frame: Any) -> "Results":
        """The inverse of `to_frame`, of any release, and also for scores made elsewhere.

        The result has no indices. Rows may come in any order, or twice, as after a resumed sweep.
        A cell that has no row scores NaN, with a warning.

        Args:
            frame: A pandas or polars DataFrame with a column `score`. `status` is optional. Any
                other column is an axis: `selector`, `model`, `split`, `budget` or a hyperparameter.

        >>> import pandas as pd
        >>> frame = pd.DataFrame({
        ...     "selector": ["random"] * 3 + ["mine"] * 3,
        ...     "split": [0, 1, 2] * 2,
        ...     "score": [0.70, 0.80, 0.75, 0.74, 0.83, 0.80],
        ... })
        >>> Results.from_frame(frame).compare("random").round(3).loc["mine"].tolist()
        [0.04, 0.006, 0.02]
        """
        axes, scores, status, tuned, validation = read_frame(frame)
        return cls(axes, scores, status, np.zeros((*scores.shape, 0), np.int32), tuned, validation)

    def _mapped(self, axes: Axes, change: Callable[[np.ndarray], np.ndarray]) -> "Results":
        """Results with these axes, and with `change` applied to each array.

        `change` must allow for the extra last axis of `indices`.
        """
        validation = None if self.validation_scores is None else change(self.validation_scores)
        scores, status, indices = map(change, (self.scores, self.status, self.indices))
        return Results(axes, scores, status, indices, self.tuned, validation)

    def _view(self, *block: range) -> "Results":
        """The results for a range of positions on each leading axis, in the same memory."""
        slices = tuple(slice(part.start, part.stop) for part in block)
        cut = {name: x[part] for (name, x), part in zip(self.axes.items(), slices, strict=False)}
        return self._mapped(self.axes | cut, lambda x: x[slices])

    def _best_cells(self, merit: np.ndarray, per_budget: bool) -> "Results":
        """Results without the grid's axes, keeping the cell of the grid whose `merit` is highest.

        `merit` has the shape of `scores`, and is averaged over budgets unless `per_budget`. Each
        selector, model and split gets its own cell. NaN, from a failure, counts as lowest.
        """
        swept = [place for place, name in enumerate(self.axes) if name not in FIXED_AXES]
        if not swept:
            raise SelectionError("These results have no grid to tune over.")
        cells = np.prod([merit.shape[place] for place in swept])

        def grid_first(array: np.ndarray) -> np.ndarray:
            moved = np.moveaxis(array, swept, range(len(swept)))
            return moved.reshape(cells, *moved.shape[len(swept) :])

        if "budget" in self.axes and not per_budget:
            merit = merit.mean(axis=-1, keepdims=True)
        best = np.nan_to_num(grid_first(merit), nan=-np.inf).argmax(axis=0)[None]

        def at_best(array: np.ndarray) -> np.ndarray:
            places = best if array.ndim == merit.ndim else best[..., None]
            return np.take_along_axis(grid_first(array), places, 0)[0]

        return self._mapped({n: x for n, x in self.axes.items() if n in FIXED_AXES}, at_best)

    def _differences(self, selector: str) -> tuple["Results", np.ndarray]:
        """The other selectors' results, and their scores less this one's."""
        if len(self.axes.get("split", ())) < 2:
            raise SelectionError("A t-test needs two or more splits.")
        ours = self.at(selector=[selector]).scores
        rivals = self.at(selector=[name for name in self.axes["selector"] if name != selector])
        return rivals, rivals.scores - ours

    def _axis(self, name: str) -> int:
        """The position of the axis of this name."""
        if name not in self.axes:
            raise SelectionError(f"These results have no axis {name!r}, only {list(self.axes)}.")
        return list(self.axes).index(name)

    def _place(self, name: str, label: Any) -> int:
        """The position of a label on an axis. A hyperparameter need match only to 1 part in 10⁶."""
        labels = self.axes[name]
        if label in labels:
            return labels.index(label)
        if name not in FIXED_AXES and np.isreal(label) and not isinstance(label, str):
            # 0.15 should find the 0.15000000000000002 of a linspace.
            for place in np.flatnonzero(np.isclose(labels, label, rtol=1e-6, atol=0)):
                return int(place)
        raise SelectionError(f"The axis {name} has no {label!r}, only {list(labels)}.")

    def _frame(self, without: set[str], **columns: np.ndarray) -> "DataFrame":
        """A DataFrame of the flattened `columns`, indexed by every axis not in `without`."""
        pandas = import_extra("pandas", "pandas")
        axes = {name: list(labels) for name, labels in self.axes.items() if name not in without}
        index = pandas.MultiIndex.from_product(axes.values(), names=axes) if axes else None
        index = index.get_level_values(0) if index is not None and len(axes) == 1 else index
        return pandas.DataFrame({name: np.ravel(x) for name, x in columns.items()}, index)


def stack(results: Mapping[str, Results]) -> Results:
    """The results of single selectors on the same splits, along a new `selector` axis.

    Results that lack an axis of another's grid, as a baseline's do, are repeated along it. Where
    grids share a keyword but not its values, first narrow them with `at`, or tune each.
    """
    parts = list(results.values())
    grid = {n: x for part in parts for n, x in part.axes.items() if n not in FIXED_AXES}
    fixed = {n: x for part in parts for n, x in part.axes.items() if n in FIXED_AXES}
    axes = {n: x for n, x in fixed.items() if n != "budget"} | grid | fixed  # the budget is last
    agree = all(fixed.items() <= part.axes.items() <= axes.items() for part in parts)
    if not parts or "selector" in axes or not agree:
        raise SelectionError(
            "stack needs results with equal axes, apart from hyperparameters that some lack, and "
            f"none for the selector, not {dict(results)}."
        )
    widths = {part.indices.shape[-1] for part in parts}
    if len(widths - {0}) > 1:
        raise SelectionError("stack needs results that labelled equally many rows.")
    # Results with no grid need no validation scores, since there is nothing in them to tune.
    validated = any(part.validation_scores is not None for part in parts) and all(
        part.validation_scores is not None or part.axes.keys() == fixed.keys() for part in parts
    )
    parts = [_repeated(part, axes) for part in parts]
    validation = [
        part.scores * np.nan if part.validation_scores is None else part.validation_scores
        for part in parts
    ]
    return Results(
        {"selector": tuple(results), **axes},
        np.stack([part.scores for part in parts]),
        np.stack([part.status for part in parts]),
        np.stack([part.indices[..., : min(widths)] for part in parts]),
        any(part.tuned for part in parts),
        np.stack(validation) if validated else None,
    )


def _repeated(results: Results, axes: Axes) -> Results:
    """The results broadcast to `axes`, which include their own, by repeating along the others."""
    shape = [len(labels) for labels in axes.values()]
    places = [list(axes).index(name) for name in results.axes]

    def repeat(array: np.ndarray) -> np.ndarray:
        added = len(shape) - len(places)
        array = np.moveaxis(np.asarray(array)[(None,) * added], range(added, len(shape)), places)
        return np.broadcast_to(array, (*shape, *array.shape[len(shape) :]))

    return results._mapped(axes, repeat)
