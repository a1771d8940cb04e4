"""What classifiers learn from picks of large pools, beside random picks and FAISS's k-means."""

from collections.abc import Callable
from pathlib import Path

import faiss
import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxsel

from .. import tasks
from ..tables import show

BUDGETS = {
    "clinc": [150, 450, 1800, 5400],
    "letter": [100, 500, 1600, 4800],
    "mnist_pca": [100, 1000, 6000, 18_000],
    "debian": [300, 1000, 2000, 6000],
}
_FEWEST = [10, 30]  # for the figure, and not for the mean
_NOISY_UP_TO = 1000  # picks; smaller budgets are averaged over several seeds
_MODELS = ["logistic", "1-NN"]


def faiss_picks(pool: np.ndarray, k: int, seed: int = 0) -> np.ndarray:
    """The row nearest each centre after 25 rounds. Repeats are filled at random."""
    clustering = faiss.Kmeans(pool.shape[1], k, niter=25, seed=seed, min_points_per_centroid=1)
    clustering.train(pool)
    picks = np.unique(faiss.knn(clustering.centroids, pool, 1)[1])
    others = np.random.default_rng(seed).permutation(np.setdiff1d(np.arange(len(pool)), picks))
    return np.append(picks, others[: k - len(picks)])


def _random(pool: np.ndarray, k: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(len(pool))[:k]


def _select(pool: np.ndarray, k: int, seed: int, exact: bool | None = None) -> np.ndarray:
    return np.asarray(jaxsel.select(pool, k, key=jax.random.key(seed), exact=exact).indices)


def accuracies(task: tasks.Task, method: Callable, k: int, seeds: int) -> np.ndarray:
    """Of each model, in percent."""

    def score(picks: np.ndarray) -> list[float]:
        nearest = picks[faiss.knn(task.test, task.pool[picks], 1)[1][:, 0]]
        return [task.accuracy(picks), np.mean(task.labels[nearest] == task.truth)]

    return 100 * np.mean([score(method(task.pool, k, seed)) for seed in range(seeds)], axis=0)


def compare(folder: Path, figures: Path, with_exact: bool) -> None:
    gains: dict[str, dict[int, np.ndarray]] = {name: {} for name in BUDGETS}

    def row(name: str, k: int) -> list[str]:
        task, seeds = tasks.load(folder, name), 5 if k <= _NOISY_UP_TO else 2
        chance = accuracies(task, _random, k, 2 * seeds)
        found = [accuracies(task, method, k, seeds) - chance for method in (faiss_picks, _select)]
        gains[name][k] = np.array(found)
        if with_exact and len(task.pool) < 20_000 and k in BUDGETS[name][:2]:
            found.append(accuracies(task, lambda *x: _select(*x, exact=True), k, 1) - chance)
        cells = [f"{linear:.1f} / {nearest:.1f}" for linear, nearest in [chance, *found]]
        return [name, f"{k:,}", *cells, ""][:6]

    header = ["set", "k", "random, logistic / 1-NN", "k-means", "select", "exact=True"]
    show(header, (row(name, k) for name in BUDGETS for k in _FEWEST + BUDGETS[name]))
    theirs, ours = np.mean([gains[x][k] for x in BUDGETS for k in BUDGETS[x]], axis=(0, 2))
    print(f"\nFrom 100 picks on, select leads k-means by {ours - theirs:.2f} points on average.")
    _draw(gains, figures / "budgets.png")


def _draw(gains: dict[str, dict[int, np.ndarray]], path: Path) -> None:
    figure, axes = plt.subplots(1, len(gains), figsize=(11, 2.9), layout="constrained")
    for ax, (name, by_budget) in zip(axes, gains.items(), strict=True):
        curves = np.array(list(by_budget.values()))
        for method, (label, color) in enumerate([("k-means", "C1"), ("select", "C0")]):
            for model, line, values in zip(_MODELS, ["-", "--"], curves[:, method].T, strict=True):
                ax.plot(list(by_budget), values, f".{line}{color}", label=f"{label}, {model}")
        ax.axhline(0, color="gray", linewidth=0.8)
        ax.set(title=name, xscale="log", xlabel="labels")
    axes[0].set_ylabel("points of accuracy over random")
    axes[-1].legend(frameon=False, fontsize="small")
    figure.savefig(path, dpi=110)
