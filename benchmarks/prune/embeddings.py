"""What three models learn from pruned embeddings, with the labels as they are and some changed."""

import itertools
import sys
from pathlib import Path

import numpy as np

import jaxsel

from .. import datasets, tasks
from ..tables import listed, show
from . import models, peers

SETS = ["clinc", "letter", "mnist_pca", "debian"]
SHARES = [0.03, 0.1, 0.3]
_MOST_ROWS = 20_000
_REDRAWN = 0.15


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


def changed(clean: tasks.Task) -> tasks.Task:
    """The task with 15% of its labels drawn again at random."""
    rng, size = np.random.default_rng(1), len(clean.pool)
    redrawn = rng.random(size) < _REDRAWN
    labels = np.where(redrawn, rng.integers(clean.labels.max() + 1, size=size), clean.labels)
    return clean._replace(labels=labels.astype(clean.labels.dtype))


def compare(sets: dict[str, tasks.Task], steps: int, with_peers: bool) -> None:
    """Gains in accuracy over a stratified sample, and the changed labels that are found."""
    gains, flagged, rows = {False: [], True: []}, {}, []
    for noisy in (False, True):
        for name, clean in sets.items():
            task = changed(clean) if noisy else clean
            found, networks, flagged[name, noisy] = _measure(task, steps, with_peers)
            gains[noisy].append(found[0])
            title = f"{name}, changed" if noisy else name
            rows.append([title, *map(listed, found.mean(axis=2)), *map(listed, networks)])
            print(rows[-1], file=sys.stderr, flush=True)
    others = ["CCS, tuned on test", "cleanlab, then random"] * with_peers
    trained = [f"network, {x:,} steps: prune's 30% / every row" for x in (steps, _few(steps))]
    show(["set", "prune", *others, *trained], rows)

    def detection(name: str, clean: tasks.Task) -> list[str]:
        wrong, found = changed(clean).labels != clean.labels, flagged[name, True]
        hits = np.sum(found & wrong, axis=1)
        f1 = listed(2 * hits / (found.sum(axis=1) + wrong.sum()), digits=2)
        return [
            name,
            listed(100 * hits / wrong.sum()),
            f1,
            listed(100 * flagged[name, False].mean(1)),
        ]

    header = ["changed labels found, %", "F1", "flagged before the change, %"]
    show(
        ["prune / cleanlab" if with_peers else "prune", *header],
        itertools.starmap(detection, sets.items()),
    )
    for title, found in zip(["As they are", "Changed"], map(np.array, gains.values()), strict=True):
        by_model = f"{' / '.join(models.NAMES)}: {listed(found.mean(axis=(0, 1)))}"
        print(f"\n{title}: prune gains {found.mean():.2f} ({by_model}), at least {found.min():.2f}")


def _few(steps: int) -> int:
    """The steps for as many passes over the largest share as `steps` make over every row."""
    return round(SHARES[-1] * steps)


def _measure(task: tasks.Task, steps: int, with_peers: bool) -> tuple[np.ndarray, list, np.ndarray]:
    """Gains by method, share and model; the networks' accuracies; and each method's suspects.

    Batches from every row are what a fresh random subset in each epoch gives.
    """

    def score(rows: np.ndarray) -> np.ndarray:
        return models.accuracies(task, rows, steps)

    rows, found = np.arange(len(task.pool)), []
    if with_peers:
        areas, issues = peers.areas_under_margin(task, steps), peers.cleanlab_issues(task)
    for k in (int(share * len(rows)) for share in SHARES):
        kept = jaxsel.prune(task.pool, k, labels=task.labels)
        picks = np.asarray(kept.indices)
        scores = [score(peers.stratified(task.labels, rows, k)), score(picks)]
        if with_peers:
            scores.append(np.max([score(peers.ccs(areas, k, x)) for x in peers.CUT_OFFS], axis=0))
            scores.append(score(peers.stratified(task.labels, rows[~issues], k)))
        found.append(np.array(scores[1:]) - scores[0])
    networks = [
        [scores[1][-1], models.network_accuracy(task, rows, steps)],
        [models.network_accuracy(task, x, _few(steps)) for x in (picks, rows)],
    ]
    suspects = [kept.info.suspect, issues] if with_peers else [kept.info.suspect]
    return np.stack(found, axis=1), networks, np.array(suspects)
