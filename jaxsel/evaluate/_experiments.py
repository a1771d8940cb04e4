"""The two experiments: choosing once, and choosing in rounds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from .._core.compilation import sends_to_device
from .._core.inputs import as_count, as_key, as_switch
from .._core.status import SelectionError
from ._arguments import as_flat_rows, as_models
from ._grid import as_grid
from ._models import Compiled, KernelRidge
from ._protocols import OneShot, Rounds
from ._results import Results
from ._scoring import Metric, Scoring
from ._sweep import Sweep
from ._task import Task

Selectors = Callable[..., Any] | Mapping[str, Callable[..., Any]]


@sends_to_device
def one_shot(
    selectors: Selectors,
    features: Any,
    targets: Any,
    *,
    budgets: Sequence[int],
    prefixes: bool = False,
    splits: Any = 10,
    grid: Mapping[str, Any] | None = None,
    model: Any = None,
    metric: Metric | None = None,
    validation: float | None = None,
    standardize: bool = False,
    key: jax.Array | None = None,
    memory_gb: float = 4,
    mesh: Mesh | None = None,
    progress: bool | None = None,
    on_chunk: Callable[[Results], Any] | None = None,
) -> Results:
    """Choose rows without seeing their labels, fit a model to them, and score it on test rows.

    This is repeated for each *split* of the rows into a *pool*, to choose from, and a test set. A
    *cell* is one split with one value of each keyword of `grid`. Cells are run together, in
    *chunks* that fit in memory.

    Args:
        selectors: A function with a selector's signature, or a dict that names several. It may
            return bare indices. One that JAX cannot trace runs a cell at a time, on NumPy arrays.
        features: Dense or sparse, with one row per item. A `Model` gets them as dense floats, and
            its rows may have any shape, such as that of an image. All else gets them flattened.
        targets: A class or a number for each row.
        budgets: How many rows to choose.
        prefixes: Whether one call for the largest budget serves them all, by its first picks.
            That is quicker, and for a greedy method the same.
        splits: How many random splits into halves to make; or the result of `random_splits`; or
            pairs (pool, test) of row indices.
        grid: A list of real values for each keyword, all of whose combinations are tried. A keyword
            goes to the selectors that take it. `bandwidth` gives the others a Gaussian kernel of
            that bandwidth in place of the features, and `seed` varies every selector's key.
        model: Your own `Model`, `NearestNeighbors`, `KernelRidge`, a scikit-learn estimator, or a
            dict that names several. The default is the nearest neighbour.
        metric: `metric(targets, predictions)` in place of accuracy or R², with higher better. It
            gets NumPy arrays: each class as its position in `np.unique(targets)`, and
            probabilities of shape (rows, classes); or real values in the targets' units.
        validation: The share of each split's test rows to set aside, and to score separately, for
            `Results.tuned_on_validation`.
        standardize: Whether to give each column mean 0 and variance 1 over each pool.
        key: The key from which each split's is derived. The default is a fixed one.
        memory_gb: The most that a chunk of cells may take on each device.
        mesh: Devices to spread the chunks over.
        progress: Whether a long run shows a bar. By default, on a terminal or in a notebook.
        on_chunk: Called with the `Results` of each chunk as it finishes.
    """
    counts = sorted({as_count(k, "A budget", minimum=1) for k in np.ravel(budgets).tolist()})
    if not counts:
        raise SelectionError("budgets is empty.")
    features, row_shape = as_flat_rows(features, model)
    models, _, regression = as_models(model, None, targets, counts[-1], row_shape)
    scoring = Scoring(Task(features, targets, splits, standardize, regression), metric, validation)
    protocol = OneShot(tuple(counts), bool(as_switch(prefixes, "prefixes")))
    sweep = Sweep(protocol, scoring, models, as_grid(grid), *_as_resources(key, memory_gb, mesh))
    return sweep.run(_as_selectors(selectors), progress, on_chunk)


@sends_to_device
def active_learning(
    selectors: Selectors,
    features: Any,
    targets: Any,
    *,
    batch_size: int,
    rounds: int,
    start: int | None = None,
    guide: Compiled | None = None,
    splits: Any = 10,
    grid: Mapping[str, Any] | None = None,
    model: Any = None,
    metric: Metric | None = None,
    validation: float | None = None,
    standardize: bool = False,
    key: jax.Array | None = None,
    memory_gb: float = 4,
    mesh: Mesh | None = None,
    progress: bool | None = None,
    on_chunk: Callable[[Results], Any] | None = None,
) -> Results:
    """Label a batch from each pool in every round, in one compiled loop, and score after each.

    Each round fits a model, the *guide*, to the rows labelled so far, and then asks the selector
    for a batch. The selector gets those rows as the mask `labeled`. If it has a parameter
    `probabilities`, that gets the guide's predictions for the pool; one called `committee` gets
    those of five bootstrapped guides, as `query_by_committee` does. If the guide has `embed`, the
    selector's data is the pool's embedding. The other arguments are those of `one_shot`.

    Args:
        batch_size: The rows chosen in a round.
        rounds: How many rounds. The results' budgets count the rows chosen so far.
        start: How many random rows are labelled beforehand. The default is one of each class, or
            two rows for regression.
        guide: The `Model`, `KernelRidge` or `NearestNeighbors` that is fitted in each round, to
            predict for the selectors. The default is `KernelRidge()`. One that is the `model`
            too is fitted once for both jobs.
    """
    k, rounds = as_count(batch_size, "batch_size", 1), as_count(rounds, "rounds", 1)
    start = None if start is None else as_count(start, "start")
    features, row_shape = as_flat_rows(features, model, guide)
    labels = (start or 0) + k * rounds
    models, guide, regression = as_models(model, guide, targets, labels, row_shape)
    guide = KernelRidge(regression=regression) if guide is None else guide
    task = Task(features, targets, splits, standardize, regression)
    by_class = start is None and not regression
    if start is None:
        start = int(task.numbers.max()) + 1 if by_class else 2
    budgets = tuple(range(k, k * rounds + 1, k))
    protocol = Rounds(budgets, start, by_class, guide, guide in models.values())
    scoring = Scoring(task, metric, validation)
    sweep = Sweep(protocol, scoring, models, as_grid(grid), *_as_resources(key, memory_gb, mesh))
    return sweep.run(_as_selectors(selectors), progress, on_chunk)


def _as_selectors(selectors: Any) -> dict[Any, Callable[..., Any]]:
    """The selectors by name. One that was given alone has the name None."""
    named = dict(selectors) if isinstance(selectors, Mapping) else {None: selectors}
    if not named or not all(map(callable, named.values())):
        raise SelectionError(f"selectors must be a function or a dict of them, not {selectors!r}.")
    return named


def _as_resources(key: Any, memory_gb: float, mesh: Any) -> tuple[jax.Array, float, Mesh | None]:
    """The arguments `key`, `memory_gb` and `mesh`, checked. The default key has the seed 0."""
    if not 0 < memory_gb < np.inf:
        raise SelectionError(f"memory_gb must be finite and positive, not {memory_gb}.")
    if not isinstance(mesh, Mesh | None):
        raise SelectionError(f"mesh must be a jax.sharding.Mesh, not {mesh!r}.")
    return jax.random.key(0) if key is None else as_key(key), memory_gb, mesh
