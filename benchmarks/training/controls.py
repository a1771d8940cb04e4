"""How much of a k-DPP's gain is repulsion, and how much is reweighting.

The control draws each item of a batch independently, with the k-DPP's own marginals. Both minimise
the same risk, so only the repulsion within a batch sets them apart. Each task's best k-DPP, by the
saved accuracies, gets a control from the same seeds.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxsel import train

from . import data, measure, results, tasks
from .tasks import Task

_NOT_DETERMINANTAL = {"uniform", "stratified", "w = 1"}
_SIZES = 10, 100  # of the softmax sweep

Accuracies = dict[str, list[list[float]]]  # by sampler, seed and checkpoint


def _tasks(folder: Path) -> Iterator[tuple[Task, Accuracies]]:
    """Each task, with what was saved for it."""
    for k in _SIZES:
        task = tasks.softmax(folder, k, measure.WEIGHTS, (1000,))
        yield task, results.load("sweep")["sizes"][str(k)]
    intents, (known, _, test) = results.load("intents"), data.intents(folder)
    for k in measure.INTENT_SIZES:
        task = tasks.intents((known, test), k, measure.INTENT_WEIGHTS, intents["rate"])
        yield task, intents["sizes"][str(k)]
    for name in "cnn-tailed", "cnn", "topics":
        yield tasks.TASKS[name](folder), results.load(name)["accuracy"]


def _control(task: Task, saved: Accuracies) -> dict[str, Any]:
    final = {name: np.array(curves)[:, -1] for name, curves in saved.items()}
    best = max(final.keys() - _NOT_DETERMINANTAL, key=lambda name: final[name].mean())
    process = task.samplers[best]()
    control = train.weighted(1 / train.unbiased_weights(process), process.k)
    at_the_end = task._replace(checkpoints=task.checkpoints[-1:])
    matrices = measure.confusions(at_the_end, control, len(final[best]), "independent")
    return {
        "sampler": best,
        "uniform": final["uniform"].tolist(),
        "k-DPP": final[best].tolist(),
        "independent": task.accuracy(matrices[:, -1]).round(2).tolist(),
    }


def controls(folder: Path) -> dict[str, Any]:
    """By task: the name of its best k-DPP, and each seed's final accuracies."""
    return {"tasks": {task.title: _control(task, saved) for task, saved in _tasks(folder)}}
