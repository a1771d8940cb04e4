"""Savings against a simple random sample, and how often and how wide the intervals are."""

from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np

from .. import datasets, tables, tasks
from . import peers
from .pools import Pool, pool_of, quantities, useless_models
from .simulation import estimates, holds, squared_error, surveys, width

_SETS = ["clinc", "letter", "mnist_pca", "debian"]


class Outcome(NamedTuple):
    error: float  # mean squared
    simple_error: float  # that of a simple random sample
    held: float  # the share of intervals that held the truth, for the worst of the quantities
    width: float

    @property
    def saving(self) -> float:
        return self.simple_error / self.error


Outcomes = dict[str, Outcome]


class Trials:
    """Many surveys of each of some pools, which are padded to one shape to share their programs."""

    def __init__(self, pools: dict[str, Pool], draws: int) -> None:
        self.pools, self._draws = pools, draws
        shapes = [(*x.features.shape, x.probabilities.shape[1]) for x in pools.values()]
        self._rows, self._width, self._classes = np.max(shapes, axis=0)

    def run(self, pool: Pool, k: int, probabilities: np.ndarray | None) -> Outcomes:
        def padded(table: np.ndarray, columns: int) -> np.ndarray:
            extra = (0, self._rows - len(table)), (0, columns - table.shape[1])
            return np.pad(table.astype(np.float32), extra)

        kinds = quantities(pool)
        values, within = (np.hstack(x) for x in zip(*kinds.values(), strict=True))
        samples = surveys(
            padded(pool.features, self._width),
            k,
            self._draws,
            valid=np.arange(self._rows) < len(pool.labels),
            probabilities=None if probabilities is None else padded(probabilities, self._classes),
        )
        found = estimates([samples], *(padded(x, x.shape[1]) for x in (values, within)), (0, 1))
        truth = np.sum(values * within, axis=0) / within.sum(axis=0).clip(1)
        simple, ours = peers.simple_variance(values, k), squared_error(found, truth)
        held, widths = holds(found, truth).mean(axis=0), width(found)
        columns = np.array([name for name, (x, _) in kinds.items() for _ in x.T])
        return {
            name: Outcome(ours[x].sum(), simple[x].sum(), held[x].min(), widths[x].mean())
            for name in kinds
            for x in [columns == name]
        }

    def at(self, k: int, model: bool) -> list[Outcomes]:
        return [self.run(x, k, x.probabilities if model else None) for x in self.pools.values()]


def _savings(trials: Trials, k: int, tuned: list[Outcomes], plain: list[Outcomes]) -> dict:
    def peer(variance: Any, pool: Pool) -> float:
        return peers.simple_variance(pool.right, k) / variance(pool.right, pool.confidence, k)

    def with_useless_features(pool: Pool) -> float:
        noise = np.random.default_rng(3).normal(size=pool.features.shape)
        return trials.run(pool._replace(features=noise), k, None)["class shares"].saving

    def with_useless_model(pool: Pool) -> float:
        """The worst case, whether its own accuracy is measured or that of the good model."""
        return min(
            trials.run(measured, k, x)["accuracy"].saving
            for x in useless_models(pool)
            for measured in (pool, pool._replace(predicted=x.argmax(axis=1)))
        )

    def each(measure: Any, *arguments: Any) -> list[float]:
        return [measure(*arguments, pool) for pool in trials.pools.values()]

    def by_width(name: str, outcomes: list[Outcomes]) -> list[float]:
        return [
            peers.labels_for_width(quantities(pool)[name][0], x[name].width) / k
            for pool, x in zip(trials.pools.values(), outcomes, strict=True)
        ]

    savings = {
        "accuracy: prediction-powered inference": each(peer, peers.prediction_powered_variance),
        "accuracy: strata by confidence": each(peer, peers.neyman_variance),
        "accuracy: `survey` with the model": [x["accuracy"].saving for x in tuned],
        "accuracy: the same, by width": by_width("accuracy", tuned),
        "accuracy: `survey` without it": [x["accuracy"].saving for x in plain],
        "accuracy: `survey` with a useless model": each(with_useless_model),
        "class shares: `survey`": [x["class shares"].saving for x in plain],
        "class shares: the same, by width": by_width("class shares", plain),
        "class shares: `survey` on useless features": each(with_useless_features),
    }
    rows = ([name, *(f"{x:.2f}" for x in (*row, np.mean(row)))] for name, row in savings.items())
    tables.show([f"saving at {k} labels", *trials.pools, "mean"], rows)
    return savings


def _intervals(tuned: dict[int, list[Outcomes]], plain: dict[int, list[Outcomes]]) -> float:
    """Show the worst over the pools, with the model and without, and return the worst of all."""
    kinds = next(iter(tuned.values()))[0]
    held = {name: [min(x[name].held for x in tuned[k] + plain[k]) for k in tuned] for name in kinds}
    rows = ([name, *(f"{100 * x:.1f}" for x in row)] for name, row in held.items())
    tables.show(["% of intervals that hold, at worst", *(f"{k:,} labels" for k in tuned)], rows)
    return min(map(min, held.values()))


def _plot(trials: Trials, tuned: dict, plain: dict, path: Path) -> None:
    figure, axes = plt.subplots(2, 2, figsize=(6.5, 5), sharex=True, layout="constrained")
    for number, (ax, (name, pool)) in enumerate(zip(axes.flat, trials.pools.items(), strict=True)):
        curves = {
            "simple random sample": [peers.simple_width(pool.right, k) for k in tuned],
            "survey": [x[number]["accuracy"].width for x in plain.values()],
            "survey with the model": [x[number]["accuracy"].width for x in tuned.values()],
        }
        for label, widths in curves.items():
            ax.loglog(list(tuned), 100 * np.array(widths), "o-", markersize=3, label=label)
        ax.set_title(f"{name}, {pool.right.mean():.0%} accurate", fontsize="medium")
        ax.set_xticks(list(tuned), map(str, tuned))
        ax.set_yticks(ticks := [1, 2, 5, 10, 20], map(str, ticks))
        ax.minorticks_off()
        ax.grid(alpha=0.3)
    figure.supxlabel("labels", fontsize="medium")
    figure.supylabel("width of the 95% interval for accuracy, in points", fontsize="medium")
    axes[0, 0].legend(frameon=False, fontsize="small")
    figure.savefig(path, dpi=110)


def report(folder: Path, figures: Path) -> None:
    trials = Trials({name: pool_of(tasks.load(folder, name), 2000) for name in _SETS}, 2000)
    tuned, plain = ({k: trials.at(k, model) for k in (50, 300, 2000)} for model in (True, False))
    _intervals(tuned, plain)
    _plot(trials, tuned, plain, figures / "measure.png")
    _savings(trials, 300, tuned[300], plain[300])


def miniature() -> None:
    """The same tables from one small set. It fails if the intervals or the savings do."""
    features, labels = datasets.load_scaled(Path(), "digits")
    features = ((features - features.mean(axis=0)) / 2).astype(np.float32)
    trials = Trials({"digits": pool_of(tasks.Task(features, labels, features, labels), 100)}, 1000)
    tuned, plain = trials.at(100, True), trials.at(100, False)
    held, savings = _intervals({100: tuned}, {100: plain}), _savings(trials, 100, tuned, plain)
    ours, theirs = (
        savings["accuracy: `survey` with the model"],
        savings["accuracy: strata by confidence"],
    )
    if not (held >= 0.935 and ours > theirs and savings["class shares: `survey`"][0] > 2.4):
        raise SystemExit("survey falls short on the digits.")
