"""What three models learn from the rows kept, with the labels as they are and with some changed."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np

import jaxsel

from .. import datasets, tasks
from ..tables import show
from . import models, peers

SETS = ["clinc", "letter", "mnist_pca", "debian"]
SHARES = [0.03, 0.1, 0.3]
METHODS = ["random", "prune", "CCS, tuned on test", "cleanlab, then random"]
_MOST_ROWS = 20_000
_REDRAWN = 0.15


class Result(NamedTuple):
    name: str
    changed: np.ndarray  # the rows whose label is not the original one
    accuracies: np.ndarray  # by share, method and model
    every_row: np.ndarray  # by model
    flagged: tuple[np.ndarray, np.ndarray]  # by prune, and by cleanlab

    @property
    def title(self) -> str:
        return f"{self.name}, changed" if self.changed.any() else self.name

    @property
    def gains(self) -> np.ndarray:
        """Over random rows, by share, other method and model."""
        return self.accuracies[:, 1:] - self.accuracies[:, :1]


def load(folder: Path, name: str) -> tasks.Task:
    task = tasks.load(folder, name)
    rows = np.sort(np.random.default_rng(0).permutation(len(task.pool))[:_MOST_ROWS])
    return task._replace(pool=task.pool[rows], labels=task.labels[rows])


def digits() -> tasks.Task:
    features, labels = datasets.load(Path(), "digits")
    pool, test = datasets.split(len(labels), 0, 2 / 3)
    features = features - features[pool].mean(axis=0)
    features = (features / np.sqrt(np.sum(features[pool] ** 2) / len(pool))).astype(np.float32)
    return tasks.Task(features[pool], labels[pool], features[test], labels[test])


def measure(name: str, clean: tasks.Task, steps: int) -> Iterator[Result]:
    rng, size = np.random.default_rng(1), len(clean.pool)
    redrawn = rng.random(size) < _REDRAWN
    noisy = np.where(redrawn, rng.integers(clean.labels.max() + 1, size=size), clean.labels)
    for labels in (clean.labels, noisy.astype(clean.labels.dtype)):
        task = clean._replace(labels=labels)
        yield Result(name, labels != clean.labels, *_compare(task, steps))


def _compare(task: tasks.Task, steps: int) -> tuple[np.ndarray, np.ndarray, tuple]:
    def score(rows: np.ndarray) -> np.ndarray:
        return models.accuracies(task, rows, steps)

    rows, found = np.arange(len(task.pool)), []
    areas, issues = peers.areas_under_margin(task, steps), peers.cleanlab_issues(task)
    for k in (int(share * len(rows)) for share in SHARES):
        kept = jaxsel.prune(task.pool, k, labels=task.labels)
        ccs = np.max([score(peers.ccs(areas, k, cut_off)) for cut_off in peers.CUT_OFFS], axis=0)
        random, cleaned = (peers.stratified(task.labels, x, k) for x in (rows, rows[~issues]))
        found.append([score(random), score(np.asarray(kept.indices)), ccs, score(cleaned)])
    return np.array(found), score(rows), (np.asarray(kept.info.suspect), issues)


def report(results: list[Result]) -> None:
    def listed(values: np.ndarray) -> str:
        return " / ".join(f"{value:.1f}".replace("-", "−") for value in values)

    def gains(x: Result) -> list[str]:
        network = [*x.accuracies[-1, :2, -1], x.every_row[-1]]
        return [x.title, *map(listed, x.gains.mean(axis=2).T), listed(np.array(network))]

    def detection(x: Result) -> list[str]:
        hits = [np.sum(flagged & x.changed) for flagged in x.flagged]
        f1 = [2 * h / (f.sum() + x.changed.sum()) for h, f in zip(hits, x.flagged, strict=True)]
        recall = listed(100 * np.array(hits) / x.changed.sum())
        return [x.name, recall, " / ".join(f"{value:.2f}" for value in f1)]

    clean, noisy = results[::2], results[1::2]
    header = ["set", *METHODS[1:], "network: random 30% / prune's / every row"]
    show(header, map(gains, clean + noisy))
    show(
        ["prune / cleanlab", "changed labels found, %", "F1", "flagged before the change, %"],
        (
            [*detection(after), listed(100 * np.mean(before.flagged, axis=1))]
            for before, after in zip(clean, noisy, strict=True)
        ),
    )
    for title, group in [("As they are", clean), ("Changed", noisy)]:
        every = np.array([x.gains for x in group])
        behind = np.mean([x.accuracies[-1, 1, -1] - x.every_row[-1] for x in group])
        means = zip(METHODS[1:], every.mean(axis=(0, 1, 3)), strict=True)
        print(f"\n{title}: mean gains are " + "; ".join(f"{x} {mean:.2f}" for x, mean in means))
        print(
            f"prune's gains for {' / '.join(models.NAMES)}: {listed(every[:, :, 0].mean((0, 1)))}"
        )
        print(f"Its least gain for any set, share and model: {every[:, :, 0].min():.2f}")
        print(f"The network on its 30%, against every row: {behind:+.2f}")


def draw(results: list[Result], path: Path) -> None:
    columns, percents = len(results) // 2, 100 * np.array(SHARES)
    size = 1.5 + 2 * columns, 4.8
    figure, axes = plt.subplots(2, columns, figsize=size, sharex=True, layout="constrained")
    for ax, result in zip(axes.T.ravel(), results, strict=True):
        curves = result.accuracies.mean(axis=2).T
        for method, color, curve in zip(METHODS, ["C7", "C0", "C1", "C2"], curves, strict=True):
            ax.plot(percents, curve, f".-{color}", label=method)
        ax.plot(percents, np.full(len(SHARES), result.every_row.mean()), "k:", label="every row")
        ax.set(title=result.title, xscale="log")
        ax.set_xticks(percents, [f"{percent:.0f}%" for percent in percents])
        ax.minorticks_off()
    figure.supylabel("test accuracy, mean of three models", fontsize="medium")
    figure.supxlabel("share of the rows kept", fontsize="medium")
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False
    )
    figure.savefig(path, dpi=100)
