"""Tables and texts whose classes are rare or overlap, scored by four measures."""

from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import f1_score, roc_auc_score

import jaxsel

from ..tables import listed, show
from ..tasks import Task
from . import peers

SETS = ["adult", "adult, rare", "mammography", "hate", "kdd"]
SHARES = [0.03, 0.1, 0.3, 0.9]  # means are over the first three
MEASURES = ["accuracy", "macro-F1", "AUC", "log loss, %"]
TREES = {"max_iter": 60, "max_leaf_nodes": 15, "early_stopping": False}
_MOST_ROWS = 12_000
_RARE = 0.1  # the share of its positives that "adult, rare" keeps
_SAMPLES = 3
_LEAST_CHANCE = 1e-15  # in the log loss
_LARGE_CLASS = 50  # rows


def load(folder: Path, name: str) -> Task:
    """Up to 12,000 training rows, centred and scaled to a root-mean-square length of one."""
    with np.load(folder / f"{name.removesuffix(', rare')}.npz") as file:
        features, labels, is_test = file["X"].astype(float), file["y"], file["is_test"]
    rng = np.random.default_rng(0)
    if name.endswith(", rare"):
        kept = (labels == 0) | (rng.random(len(labels)) < _RARE)
        features, labels, is_test = features[kept], labels[kept], is_test[kept]
    pool = rng.permutation(np.flatnonzero(~is_test))[:_MOST_ROWS]
    features -= features[pool].mean(axis=0)
    features = (features / np.sqrt(np.sum(features[pool] ** 2) / len(pool))).astype(np.float32)
    return Task(features[pool], labels[pool], features[is_test], labels[is_test])


def scores(task: Task, rows: np.ndarray, penalty: float = 0) -> np.ndarray:
    """Shape (measure, model), for boosted trees and the logistic model. Log loss is in nats."""
    trees = HistGradientBoostingClassifier(**TREES, l2_regularization=penalty)
    trees.fit(task.pool[rows], task.labels[rows])
    found, classes = [], task.labels.max() + 1
    for model in (trees, task.fit(rows)):
        chances = np.zeros((len(task.test), classes))
        chances[:, model.classes_] = model.predict_proba(task.test)
        guesses, right = chances.argmax(axis=1), chances[np.arange(len(chances)), task.truth]
        auc = np.mean([roc_auc_score(task.truth == c, chances[:, c]) for c in range(classes)])
        points = np.mean(guesses == task.truth), f1_score(task.truth, guesses, average="macro"), auc
        found.append([*np.multiply(points, 100), -np.log(right.clip(_LEAST_CHANCE)).mean()])
    return np.transpose(found)


def _gains(found: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Points gained, and the change in log loss in percent."""
    return np.vstack([found[:-1] - baseline[:-1], 100 * (found[-1] / baseline[-1] - 1)])


def compare(sets: dict[str, Task], penalty: float = 0) -> None:
    """Against the mean of three stratified samples. `penalty` is the L2 one on trees' leaves."""
    gains, others = [], []
    for name, task in sets.items():
        rows, found = np.arange(len(task.pool)), []
        for k in (int(share * len(rows)) for share in SHARES):
            samples = (peers.stratified(task.labels, rows, k, seed) for seed in range(_SAMPLES))
            baseline = np.mean([scores(task, sample, penalty) for sample in samples], axis=0)
            kept = jaxsel.prune(task.pool, k, labels=task.labels)
            found.append((scores(task, np.asarray(kept.indices), penalty), baseline))
        gains.append([_gains(*pair) for pair in found])
        counts = np.bincount(task.labels)
        suspect = (np.bincount(task.labels, kept.info.suspect) / counts)[counts >= _LARGE_CLASS]
        losses = [found[2][0][-1], found[2][1][-1], scores(task, rows, penalty)[-1]]
        others.append([name, *(listed(x, digits=3) for x in losses), f"{100 * suspect.max():.1f}"])

    gains = np.array(gains)
    means = [*gains[:, :3].mean(axis=1), gains[:, :3].mean(axis=(0, 1)), gains[:, 3].mean(axis=0)]
    worst = [
        *gains[:, :3, -1].max(axis=1),
        gains[:, :3, -1].max(axis=(0, 1)),
        gains[:, 3, -1].max(0),
    ]
    names = [*sets, "mean", "mean, keeping 90%"]
    show(
        ["trees / logistic", *MEASURES, "at worst"],
        ([x, *map(listed, y), listed(z)] for x, y, z in zip(names, means, worst, strict=True)),
    )
    header = ["prune's 30%", "a stratified 30%", "every row", "most suspect class, %"]
    show(["log loss, trees / logistic", *header], others)
