"""People's real mistakes, in NoisyAG-News. The truth is AG News's own label."""

from pathlib import Path

import numpy as np

import jaxsel

from ..tables import listed, show
from . import embeddings, overlap, peers

_NAME = "agnews_noisy"


def compare(folder: Path) -> None:
    with np.load(folder / f"{_NAME}.npz") as file:
        truth, is_test = file["reference"], file["is_test"]
    task = overlap.load(folder, _NAME)
    rows = np.arange(len(task.pool))
    # The same order as that of the pool, which `overlap.load` shuffles.
    wrong = task.labels != truth[np.random.default_rng(0).permutation(np.flatnonzero(~is_test))]
    task = task._replace(truth=truth[is_test])
    issues, counts = peers.cleanlab_issues(task), [int(x * len(rows)) for x in embeddings.SHARES]
    kept = [jaxsel.prune(task.pool, k, labels=task.labels) for k in counts]
    ranks = np.argsort(np.argsort(kept[0].info.margins))

    def detection(flagged: np.ndarray) -> list[str]:
        hits = np.sum(flagged & wrong)
        return [
            listed([100 * x]) for x in (flagged.mean(), hits / wrong.sum(), hits / flagged.sum())
        ]

    flags = {
        "prune's suspects": np.asarray(kept[0].info.suspect),
        "as many of prune's lowest margins as cleanlab flags": ranks < issues.sum(),
        "cleanlab": issues,
    }
    print(f"\n{wrong.mean():.1%} of the labels are wrong.")
    header = ["rows", "flagged, %", "wrong labels found, %", "precision, %"]
    show(header, ([name, *detection(flagged)] for name, flagged in flags.items()))
    picks = {
        "stratified": [peers.stratified(task.labels, rows, k) for k in counts],
        "cleanlab, then stratified": [
            peers.stratified(task.labels, rows[~issues], k) for k in counts
        ],
        "prune": [np.asarray(x.indices) for x in kept],
    }
    show(
        ["accuracy, trees / logistic", *(f"{share:.0%}" for share in embeddings.SHARES)],
        (
            [name, *(listed(overlap.scores(task, x)[0]) for x in sets)]
            for name, sets in picks.items()
        ),
    )
