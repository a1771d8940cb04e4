"""The guide's recipes beyond a plain share: aims, functions, more labels, groups and amounts."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
import scipy.stats

import jaxsel

from .. import datasets, tables, tasks
from . import peers
from .pools import Pool, pool_of
from .simulation import estimates, holds, squared_error, surveys, width

_K, _DRAWS = 300, 2000
_ROUND, _MOST_ROUNDS = 100, 8
_NORMAL_WIDTH = 2 * scipy.stats.norm.ppf(0.975)  # of a 95% interval, in standard deviations

Row = tuple[str, float, str]  # the case, the share of its intervals that hold, and a remark


def _draw(
    pool: Pool, k: int, seed: int = 0, model: bool = False, **given: np.ndarray
) -> jaxsel.Selection:
    """Surveys that all have `valid` and `importance`, so that they share their programs."""
    every = np.ones(len(pool.labels), bool)
    return surveys(
        pool.features,
        k,
        _DRAWS,
        seed,
        valid=given.get("valid", every),
        importance=given.get("importance", every).astype(np.float32),
        probabilities=pool.probabilities if model else None,
    )


def _macro_f1(means: jax.Array) -> jax.Array:
    hits, true, called = means
    return (2 * hits / (true + called)).mean()


def _of_a_classifier(pool: Pool, tuned: jaxsel.Selection, plain: jaxsel.Selection) -> Iterator[Row]:
    true, called = (x[:, None] == np.unique(pool.labels) for x in (pool.labels, pool.predicted))
    rare = true.sum(axis=0).argmin()
    aimed = _draw(pool, _K, importance=called[:, rare])
    for name, group in ("precision", called[:, rare]), ("recall", true[:, rare]):
        found, before = (estimates([x], pool.right, group) for x in (aimed, plain))
        remark = f"{100 * width(found):.1f} points wide; {100 * width(before):.1f} with no aim"
        held = holds(found, pool.right[group].mean()).mean()
        yield f"the rare class's {name}, aimed at its predictions", held, remark

    differ, gain = pool.predicted != pool.rival, 1.0 * pool.right - (pool.rival == pool.labels)
    found = estimates([_draw(pool, _K, valid=differ)], gain, bounds=(-1, 1))
    simple = _NORMAL_WIDTH * np.sqrt(peers.simple_variance(gain, _K))
    remark = f"{100 * differ.mean() * width(found):.1f} points wide; {100 * simple:.1f} at random"
    yield "B − A, from the rows where they differ", holds(found, gain[differ].mean()).mean(), remark

    counts = np.stack([true & called, true, called], axis=1)
    truth = _macro_f1(counts.mean(axis=0))
    for name, samples in ("macro-F1", plain), ("macro-F1, with the model", tuned):
        found = estimates([samples], counts, function=_macro_f1)
        excess = width(found) / (_NORMAL_WIDTH * np.sqrt(squared_error(found, truth)))
        yield name, holds(found, truth).mean(), f"{excess:.2f} times as wide as its errors need"


def _misled(pool: Pool) -> Iterator[Row]:
    """The errors are only where the importance is 0, and so few that a survey may draw none."""
    chance, held = np.random.default_rng(4).random((2, len(pool.labels))), []
    for ignored in ~pool.right, chance[0] < 0.5:
        samples = _draw(pool, _K, importance=~ignored)
        picks = ignored[samples.indices].sum(axis=1).mean()
        for drawn in 1, 2, 3, 5, picks:
            wrong = ignored & (chance[1] < drawn / picks)
            held.append(holds(estimates([samples], wrong), wrong.mean()).mean())
    yield "accuracy, aimed away from the errors", min(held), "the worst of ten cases"


def _growing(pool: Pool, first: jaxsel.Selection) -> Iterator[Row]:
    truth = pool.right.mean()
    pooled = estimates([first, _draw(pool, 200, 1, model=True)], pool.right)
    single = estimates([_draw(pool, _K + 200, 2, model=True)], pool.right)
    ratio = squared_error(pooled, truth) / squared_error(single, truth)
    remark = f"{ratio:.2f} times the squared error of one survey of {_K + 200}"
    yield f"accuracy, from surveys of {_K} and 200", holds(pooled, truth).mean(), remark

    rounds = [_draw(pool, _ROUND, 3 + number, model=True) for number in range(_MOST_ROUNDS)]
    found = [estimates(rounds[: number + 1], pool.right) for number in range(_MOST_ROUNDS)]
    widths, held = (
        np.array([x.high - x.low for x in found]),
        np.array([holds(x, truth) for x in found]),
    )
    shares = []
    for wanted in np.linspace(widths[-1].max(), np.median(widths[0]), 20):
        shares.append(held[np.argmax(widths <= wanted, axis=0), np.arange(_DRAWS)].mean())
    yield f"adding {_ROUND} labels until it is narrow enough", min(shares), "the worst of 20 widths"


def _amounts(size: int, samples: jaxsel.Selection, k: int) -> Iterator[Row]:
    """Generated values, which have nothing to do with the features."""
    rng = np.random.default_rng(5)
    kinds = {
        "lognormal amounts, σ = 2": partial(rng.lognormal, 0, 2, size),
        "Pareto amounts, α = 1.5": partial(rng.pareto, 1.5, size),
        "amounts that are 98% zero": lambda: (rng.random(size) < 0.02) * rng.lognormal(5, 1, size),
        "ratings of 5, with 0.4% of 1": lambda: np.where(rng.random(size) < 0.004, 1.0, 5),
    }
    for name, generate in kinds.items():
        values = np.column_stack([generate() for _ in range(5)])
        held = holds(estimates([samples], values), values.mean(axis=0)).mean(axis=0)
        yield f"{name}, from {k} labels", held.min(), "the worst of five pools"


def _small_groups(folder: Path) -> Iterator[Row]:
    features, scores = datasets.load(folder, "schools")
    counties = np.load(folder / "schools.npz")["county"]
    groups = counties[:, None] == np.unique(counties)
    samples = surveys(scipy.stats.zscore(features), _K, _DRAWS)
    held = holds(estimates([samples], scores, groups), scores @ groups / groups.sum(axis=0))
    picks = groups[samples.indices].sum(axis=1)
    worst = min(held[picks == count].mean() for count in range(21))
    yield "schools' mean score in a county", worst, "the worst count of picks from 0 to 20"


def report(folder: Path) -> None:
    pool = pool_of(tasks.load(folder, "hate"), 2000)
    tuned, plain = _draw(pool, _K, model=True), _draw(pool, _K)
    rows = itertools.chain(
        _of_a_classifier(pool, tuned, plain),
        _misled(pool),
        _growing(pool, tuned),
        _amounts(len(pool.labels), plain, _K),
        _amounts(len(pool.labels), _draw(pool, 50), 50),
        _small_groups(folder),
    )
    shown = ([name, f"{100 * held:.1f}", remark] for name, held, remark in rows)
    tables.show([f"{_K} labels", "% that hold", ""], shown)
