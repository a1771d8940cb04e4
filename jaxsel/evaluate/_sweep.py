"""Running a protocol for every selector, split and cell of the grid."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from .._core.compilation import compiled
from .._core.progress import progress_bar
from .._core.status import SelectionError, Status, warn
from ._bound_selector import BoundSelector, usable
from ._chunks import Axis, Block, Untraceable, run_in_blocks
from ._estimators import estimator_scores
from ._grid import Grid, check_use
from ._models import Model, score
from ._protocols import OneShot, Rounds
from ._results import Results
from ._task import Task, Trial


@dataclass(frozen=True)
class Sweep:
    """An experiment. A selector or model given alone has the name None, and gets no axis."""

    protocol: OneShot | Rounds
    task: Task
    models: Mapping[Any, Any]
    grid: Grid
    key: jax.Array
    memory_gb: float
    mesh: Mesh | None

    def __post_init__(self) -> None:
        if self.protocol.most_labeled > self.task.pool_size:
            raise SelectionError(
                f"The experiment would label {self.protocol.most_labeled} rows, but a pool has "
                f"{self.task.pool_size}. Choose fewer, or split with a larger pool_share."
            )

    def run(
        self,
        selectors: Mapping[Any, Callable[..., Any]],
        progress: Any,
        on_chunk: Callable[[Results], Any] | None,
    ) -> Results:
        bound = {name: BoundSelector(selector) for name, selector in selectors.items()}
        check_use(self.grid, bound.values())
        axes = {"selector": tuple(selectors), "model": tuple(self.models)}
        axes |= {"split": tuple(self.task.splits), **self.grid, "budget": self.protocol.budgets}
        shape = tuple(map(len, axes.values()))
        indices = np.empty((*shape, self.protocol.most_labeled), np.int32)
        whole = Results(axes, np.empty(shape), np.empty(shape, np.int32), indices)
        total = len(selectors) * math.prod(shape[2:-1])
        with progress_bar(progress, "Sweep", total, unit="cell") as advance:
            for row, selector in enumerate(bound.values()):
                for block, parts in self._chunks(selector):
                    chunk = whole._view(range(row, row + 1), range(len(self.models)), *block)
                    chunk.scores[:], chunk.status[:], chunk.indices[:] = parts
                    advance(math.prod(map(len, block)))
                    if on_chunk is not None:
                        on_chunk(_without_nameless_axes(chunk))
        _report_failures(whole.status)
        return _without_nameless_axes(whole)

    def _chunks(self, selector: BoundSelector) -> Iterator[tuple[Block, tuple[np.ndarray, ...]]]:
        """Blocks of splits × grid, each with its scores, statuses and indices for every model."""
        # One value stands for all of an axis that is not this selector's, and is then repeated.
        grid = {name: x if selector.takes(name) else x[:1] for name, x in self.grid.items()}
        splits = list(self.task.splits)
        trial = lru_cache(1)(lambda i: self.task.trial(splits[i], self.key))
        axes = [Axis(len(splits), trial), *(_axis(name, x) for name, x in grid.items())]
        try:
            guess, budget = self._bytes_per_cell(trial(0)), self.memory_gb * 1e9
            cell = partial(self._cell, selector)
            blocks = run_in_blocks(cell, axes, guess, budget, self.mesh, selector.is_built_in)
        except Untraceable:
            blocks = self._plain_blocks(replace(selector, plain=True), axes)
        for (numbers, *cells), outcome in blocks:
            cells = [
                part if selector.takes(name) else range(len(values))
                for part, (name, values) in zip(cells, self.grid.items(), strict=True)
            ]
            yield (numbers, *cells), self._finish([splits[i] for i in numbers], *outcome)

    def _cell(self, selector: BoundSelector, trial: Trial, *values: Any) -> tuple[Any, ...]:
        keywords = {n: x for n, x in zip(self.grid, values, strict=True) if selector.takes(n)}
        key = jax.random.wrap_key_data(trial.key, impl=jax.random.key_impl(self.key))
        key = jax.random.fold_in(key, keywords.pop("seed", 0))
        pool = selector.data if selector.plain else trial.pool
        chosen, status = self.protocol(selector.on(pool, keywords), trial, key)
        inside = tuple(model for model in self.models.values() if isinstance(model, Model))
        return chosen, status, _scores(inside, trial, chosen)

    def _plain_blocks(
        self, selector: BoundSelector, axes: list[Axis]
    ) -> Iterator[tuple[Block, Any]]:
        """A cell at a time, for a selector that cannot be traced."""
        for place in itertools.product(*(range(axis.size) for axis in axes)):
            trial, *values = (axis.value(i) for axis, i in zip(axes, place, strict=True))
            pool = self.task.rows(list(self.task.splits)[place[0]])[0][: self.task.pool_size]
            outcome = self._cell(replace(selector, data=pool), trial, *values)
            widened = jax.tree.map(lambda x: np.asarray(x)[(None,) * len(axes)], outcome)
            yield tuple(range(i, i + 1) for i in place), widened

    def _finish(
        self, splits: list[int], chosen: np.ndarray, status: np.ndarray, inside: list[np.ndarray]
    ) -> tuple[np.ndarray, ...]:
        """Score what is left to scikit-learn, and turn to the caller's row numbers."""
        task, done = self.task, iter(inside)
        chosen = np.where(usable(status)[..., None], chosen, task.pool_size)
        pairs = list(zip(splits, chosen, strict=True))
        scores = np.array(
            [
                next(done)
                if isinstance(model, Model)
                else [estimator_scores(model, *task.rows(s), task.pool_size, x) for s, x in pairs]
                for model in self.models.values()
            ],
            float,
        )
        status = np.where(usable(status) & np.isnan(scores), Status.INVALID_ARGUMENT, status)
        indices = np.array([np.append(task.splits[s][0], task.size)[x] for s, x in pairs])
        return np.where(usable(status), scores, np.nan), status, indices

    def _bytes_per_cell(self, trial: Trial) -> float:
        """Generous for our own selectors. If it is too low, the sweep compiles again."""
        data = sum(leaf.nbytes for leaf in jax.tree.leaves(trial))
        scoring = len(trial.targets) * (self.protocol.most_labeled + trial.targets.shape[1])
        return 4 * data + 24 * trial.rows.dtype.itemsize * (self.task.pool_size**2 + scoring)


def _axis(name: str, values: tuple[Any, ...]) -> Axis:
    dtype = np.uint32 if name == "seed" else jax.numpy.result_type(float)
    return Axis(len(values), np.array(values, dtype).__getitem__)


@compiled("models")
def _scores(models: tuple[Model, ...], trial: Trial, chosen: jax.Array) -> list[jax.Array]:
    return [jax.lax.map(partial(score, model, trial), chosen) for model in models]


def _without_nameless_axes(results: Results) -> Results:
    return results.at(**{name: None for name, x in results.axes.items() if x == (None,)})


def _report_failures(status: np.ndarray) -> None:
    failed = status[~usable(status)]
    if failed.size:
        causes = ", ".join(Status(code).name for code in np.unique(failed))
        warn(
            UserWarning(
                f"{failed.size} of {status.size} scores are NaN, because of {causes}. "
                "The results' status says which."
            )
        )
