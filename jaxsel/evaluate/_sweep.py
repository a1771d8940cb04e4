"""Running an experiment for every selector, split and setting of the hyperparameters.

A *cell* is one run of a selector: one split, with one value of each hyperparameter in the *grid*. A
*block* is a range of positions along the splits and along each axis of the grid. For each selector:

1. Make a function of one cell. It picks rows from the split's pool, as the *protocol* says: at
   once, or in rounds. For each *budget*, or number of picks, it then fits the models that JAX can
   trace, and predicts the test rows.
2. Compile that function, and run it a block at a time. If the selector cannot be traced, run it
   from Python, a cell at a time.
3. On the host, score each block's predictions, fit and score any scikit-learn estimators, and write
   the scores into one `Results`.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from .._core.progress import progress_bar
from .._core.status import SelectionError, Status, warn
from ._bound_selector import BoundSelector
from ._chunks import Axis, Block, Untraceable, run_in_blocks
from ._failures import Failures, usable
from ._grid import Grid, check_use
from ._models import Compiled, Model
from ._programs import compiled_once
from ._protocols import OneShot, Outcome, Rounds, fit_key
from ._results import Results
from ._scoring import Scoring
from ._task import Task, Trial


class _Cell(NamedTuple):
    """What a cell sends to the host. Each array has an axis of budgets, after any of a block.

    Attributes:
        chosen: The indices of the pool's labelled rows, padded with the pool's size.
        status: The `Status` of the picks.
        predictions: Each compiled model's predictions for the test rows, by the model's position in
            `Sweep.models`.
    """

    chosen: Any
    status: Any
    predictions: dict[int, Any]


@dataclass(frozen=True)
class Sweep:
    """An experiment. A selector or model given alone has the name None, and gets no axis."""

    protocol: OneShot | Rounds
    scoring: Scoring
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

    @property
    def task(self) -> Task:
        return self.scoring.task

    @property
    def guide(self) -> Compiled | None:
        return self.protocol.guide if isinstance(self.protocol, Rounds) else None

    def run(
        self,
        selectors: Mapping[Any, Callable[..., Any]],
        progress: Any,
        on_chunk: Callable[[Results], Any] | None,
    ) -> Results:
        """Run every cell for every selector, and call `on_chunk` with the results of each block."""
        bound = {name: BoundSelector(selector) for name, selector in selectors.items()}
        check_use(self.grid, bound.values())
        axes = {"selector": tuple(selectors), "model": tuple(self.models)}
        axes |= {"split": tuple(self.task.splits), **self.grid, "budget": self.protocol.budgets}
        shape = tuple(map(len, axes.values()))
        indices = np.empty((*shape, self.protocol.most_labeled), np.int32)
        validation = None if self.scoring.validation is None else np.empty(shape)
        whole = Results(
            axes, np.empty(shape), np.empty(shape, np.int32), indices, False, validation
        )
        total = len(selectors) * math.prod(shape[2:-1])
        failures = [Failures("A model") for _ in self.models]
        with progress_bar(progress, "Sweep", total, unit="cell") as advance:
            for row, selector in enumerate(bound.values()):
                for block, cells in self._chunks(selector):
                    chunk = whole._view(range(row, row + 1), range(len(self.models)), *block)
                    self._fill(chunk, cells, failures)
                    advance(math.prod(map(len, block)))
                    if on_chunk is not None:
                        on_chunk(_without_nameless_axes(chunk))
        for each in failures:
            each.report()
        self._report_statuses(whole.status)
        return _without_nameless_axes(whole)

    def _chunks(self, selector: BoundSelector) -> Iterator[tuple[Block, _Cell]]:
        """Run one selector, and yield each block with the results of its cells."""
        # A hyperparameter that this selector does not take is run at its first value alone. Below,
        # the block is widened to that whole axis, over which the results then broadcast.
        grid = {name: x if selector.takes(name) else x[:1] for name, x in self.grid.items()}
        splits = list(self.task.splits)
        trial = lru_cache(1)(lambda i: self.task.trial(splits[i], self.key))
        axes = [Axis(len(splits), trial), *(_axis(name, x) for name, x in grid.items())]
        try:
            guess, budget = self._bytes_per_cell(trial(0)), self.memory_gb * 1e9
            cell = partial(self._cell_function(selector), None)
            # The caller's own code may run for long, however small the data.
            trains = any(isinstance(x, Model) for x in (self.guide, *self.models.values()))
            pure, light = selector.is_built_in, selector.is_built_in and not trains
            blocks = run_in_blocks(cell, axes, guess, budget, self.mesh, pure, light)
        except Untraceable as refusal:
            blocks = self._plain_blocks(selector, axes, refusal.__cause__)
        for (numbers, *places), cells in blocks:
            places = [
                part if selector.takes(name) else range(len(values))
                for part, (name, values) in zip(places, self.grid.items(), strict=True)
            ]
            yield (numbers, *places), cells

    def _cell_function(self, selector: BoundSelector) -> Callable[..., _Cell]:
        """The function `cell(pool, trial, *values)` that runs one cell.

        `trial` holds the split's rows, and `values` one value for each axis of the grid. `pool` is
        None, or for a selector that cannot be traced, the pool's features as a host array.
        """
        play = self.protocol.prepare(selector)
        predict = compiled_once(self._predictions) if selector.plain else self._predictions

        def cell(pool: Any, trial: Trial, *values: Any) -> _Cell:
            keywords = {n: x for n, x in zip(self.grid, values, strict=True) if selector.takes(n)}
            key = jax.random.wrap_key_data(trial.key, impl=jax.random.key_impl(self.key))
            key = jax.random.fold_in(key, keywords.pop("seed", 0))
            data = trial.pool if pool is None else pool
            outcome = play(replace(selector, data=data, keywords=keywords), trial, key)
            return _Cell(outcome.chosen, outcome.status, predict(trial, outcome, key))

        return cell

    def _predictions(self, trial: Trial, outcome: Outcome, key: jax.Array) -> dict[int, jax.Array]:
        """Each compiled model's predictions for the test rows at every budget, by its position.

        They are cut down by `Scoring.condensed`. A model that also guided the selector has
        predicted for every budget but the last already, and is fitted only for that one.
        """
        budgets, condensed = jnp.array(self.protocol.budgets), self.scoring.condensed

        def of_model(model: Compiled) -> jax.Array:
            def at(place: jax.Array) -> jax.Array:
                fitted = model._fitted(trial, outcome.chosen[place], fit_key(key, budgets[place]))
                return condensed(fitted.predict(slice(trial.pool_size, None)))

            if outcome.predictions is None or model != self.guide:
                return jax.lax.map(at, jnp.arange(len(budgets)))
            return jnp.concatenate([condensed(outcome.predictions), at(jnp.int32(-1))[None]])

        models = enumerate(self.models.values())
        return {place: of_model(model) for place, model in models if isinstance(model, Compiled)}

    def _plain_blocks(
        self, selector: BoundSelector, axes: list[Axis], cause: BaseException | None
    ) -> Iterator[tuple[Block, _Cell]]:
        """Run a selector that cannot be traced from Python, and yield blocks of one cell each.

        `cause` is the error that tracing it raised, if any. It is quoted in a note on any error
        that the selector goes on to raise.
        """
        note = f"The selector got NumPy arrays, since with JAX's it raised {cause!r}"
        failures = Failures("A selector", note if cause else "")
        cell = self._cell_function(replace(selector, failures=failures))
        for place in itertools.product(*(range(axis.size) for axis in axes)):
            trial, *values = (axis.value(i) for axis, i in zip(axes, place, strict=True))
            pool = self.task.rows(list(self.task.splits)[place[0]])[0][: self.task.pool_size]
            result = cell(pool, trial, *values)
            widened = jax.tree.map(lambda x: np.asarray(x)[(None,) * len(axes)], result)
            yield tuple(range(i, i + 1) for i in place), widened
        failures.report()

    def _fill(self, chunk: Results, cells: _Cell, failures: list[Failures]) -> None:
        """Score a block's cells, and write the scores, statuses and picks into `chunk`.

        `chunk` is a view of the whole results. The picks are turned from positions in the pool into
        row numbers of the caller's features. `failures` has an entry for each model.
        """
        task, scoring, picked = self.task, self.scoring, usable(cells.status)
        chosen = np.where(picked[..., None], cells.chosen, task.pool_size)
        for i, split in enumerate(chunk.axes["split"]):
            chunk.indices[0, :, i] = np.append(task.splits[split][0], task.size)[chosen[i]]
            for j, model in enumerate(self.models.values()):
                if j in cells.predictions:
                    scores = scoring.of_predictions(
                        model, split, cells.predictions[j][i], picked[i]
                    )
                else:
                    scores = scoring.of_estimator(model, split, chosen[i], failures[j])
                unscored = picked[i] & np.isnan(scores[..., 0])
                chunk.status[0, j, i] = np.where(unscored, Status.INVALID_ARGUMENT, cells.status[i])
                chunk.scores[0, j, i] = scores[..., 0]
                if chunk.validation_scores is not None:
                    chunk.validation_scores[0, j, i] = scores[..., 1]

    def _bytes_per_cell(self, trial: Trial) -> float:
        """A guess at one cell's memory, which sets the first size of block to try.

        It is generous for our own selectors and models. If it is too low, the blocks are made
        smaller and compiled again.
        """
        data = sum(leaf.nbytes for leaf in jax.tree.leaves(trial))
        scoring = len(trial.targets) * (self.protocol.most_labeled + trial.encoded.shape[1])
        return 4 * data + 24 * trial.rows.dtype.itemsize * (self.task.pool_size**2 + scoring)

    def _report_statuses(self, status: np.ndarray) -> None:
        """Warn once of all the scores that failed, with the names of their statuses."""
        failed = status[~usable(status)]
        if not failed.size:
            return
        causes = ", ".join(Status(code).name for code in np.unique(failed))
        message = (
            f"{failed.size} of {status.size} scores are NaN, because of {causes}. "
            "The results' status says which."
        )
        if any(isinstance(model, Model) for model in (self.guide, *self.models.values())):
            message += " A Model's outputs must be finite, and probabilities rather than logits."
        warn(UserWarning(message))


def _axis(name: str, values: tuple[Any, ...]) -> Axis:
    dtype = np.uint32 if name == "seed" else jnp.result_type(float)
    return Axis(len(values), np.array(values, dtype).__getitem__)


def _without_nameless_axes(results: Results) -> Results:
    """The results without the axis of a selector or a model that was given alone."""
    return results.at(**{name: None for name, x in results.axes.items() if x == (None,)})
