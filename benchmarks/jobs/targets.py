"""Adding 100 labels to 500, to serve 50 examples of shifted digits or of a rare one."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import pairwise_distances

import jaxsel

from .. import datasets, tables, tasks
from ..tasks import Task

_LABELED, _PLAIN, _SHIFTED, _TARGET, _PICKS = 500, 7400, 600, 50, 100
_TRAINING_ROWS = {"mnist": 10_000, "usps": 7291}
_COPIES, _COPY_NOISE = 5, 0.02
_RARE, _RARE_LABELED, _RARE_POOL = 8, 3, 80
_LARGE_CLASS, _TESTED = 120, 25  # the fewest training and test rows of a class that is made rare
_CLASSES_PER_SEED = 6


def _shift(images: np.ndarray) -> np.ndarray:
    side = math.isqrt(images.shape[1])
    return np.roll(images.reshape(-1, side, side), 2, axis=2).reshape(len(images), -1)


def build(folder: Path, name: str, rare: bool, copies: bool, seed: int) -> tuple[Task, np.ndarray]:
    """A task whose first 500 rows are labelled, and its target."""
    images, digits = datasets.load_scaled(folder, name)
    images, rng = images.astype(np.float32), np.random.default_rng(seed)
    training = _TRAINING_ROWS[name]
    order, test = rng.permutation(training), np.arange(training, len(digits))
    if rare:
        few, common = order[digits[order] == _RARE], order[digits[order] != _RARE]
        target, few = images[few[:_TARGET]], few[_TARGET : _TARGET + _RARE_LABELED + _RARE_POOL]
        rows = np.concatenate(
            [few[:_RARE_LABELED], common[: _LABELED + _PLAIN], few[_RARE_LABELED:]]
        )
        pool, test = images[rows], test[digits[test] == _RARE]
        test_images = images[test]
    else:
        rows = order[:-_TARGET][: _LABELED + _PLAIN + _SHIFTED]
        target = _shift(images[order[-_TARGET:]])
        pool, test_images = images[rows], _shift(images[test])
        pool[-_SHIFTED:] = _shift(pool[-_SHIFTED:])
    if copies:
        noise = rng.standard_normal((_COPIES, *pool[_LABELED:].shape), np.float32)
        pool = np.vstack([pool, *(pool[_LABELED:] + _COPY_NOISE * noise)])
        rows = np.concatenate([rows, *[rows[_LABELED:]] * _COPIES])
    return Task(pool, digits[rows], test_images, digits[test]), target


def build_rare(whole: Task, seed: int) -> tuple[Task, np.ndarray]:
    """Likewise from any task, with one of its larger classes made rare."""
    rng = np.random.default_rng(seed)
    sizes, tested = np.bincount(whole.labels), np.bincount(whole.truth)
    rare = rng.choice(np.flatnonzero((sizes[: len(tested)] >= _LARGE_CLASS) & (tested >= _TESTED)))
    order = rng.permutation(len(whole.pool))
    few, common = order[whole.labels[order] == rare], order[whole.labels[order] != rare]
    target, few = few[:_TARGET], few[_TARGET : _TARGET + _RARE_LABELED + _RARE_POOL]
    rows = np.concatenate([few[:_RARE_LABELED], common[: _LABELED + _PLAIN], few[_RARE_LABELED:]])
    test = whole.truth == rare
    task = Task(whole.pool[rows], whole.labels[rows], whole.test[test], whole.truth[test])
    return task, whole.pool[target]


def retrieve(pool: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Each target row takes its nearest free row, in turn."""
    distances, picks = pairwise_distances(target, pool), []
    distances[:, :_LABELED] = np.inf
    for turn in range(_PICKS):
        picks.append(distances[turn % len(target)].argmin())
        distances[:, picks[-1]] = np.inf
    return np.array(picks)


def accuracies(task: Task, target: np.ndarray, seed: int) -> list[float]:
    labeled = np.arange(_LABELED)
    batches = [
        np.random.default_rng(seed).choice(
            np.arange(_LABELED, len(task.pool)), _PICKS, replace=False
        ),
        retrieve(task.pool, target),
        jaxsel.select(task.pool, _PICKS, labeled=labeled, target=target).indices,
    ]
    return [task.accuracy(np.append(labeled, batch)) for batch in batches]


def report(folder: Path, seeds: int) -> None:
    def row(name: str, build: Callable[[int], Any], count: int) -> list[str]:
        scores = np.array([accuracies(*build(seed), seed) for seed in range(count)])
        lead = tables.with_error(scores[:, 2] - scores[:, 1], "+")
        return [name, *map(tables.short, scores.mean(axis=0)), lead]

    def rows() -> Iterator[list[str]]:
        for rare, copies in itertools.product((False, True), repeat=2):
            name = ("a rare digit" if rare else "shifted digits") + ", with near-copies" * copies
            yield row(name, partial(build, folder, "mnist", rare, copies), seeds)
        yield row("shifted digits of usps", partial(build, folder, "usps", False, False), seeds)
        for name in "clinc", "debian":
            whole = tasks.load(folder, name)
            yield row(
                f"a rare class of {name}", partial(build_rare, whole), _CLASSES_PER_SEED * seeds
            )

    tables.show(["accuracy on the target's kind", "random", "retrieval", "select", "lead"], rows())
