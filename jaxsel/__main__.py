"""The demo: five jobs on handwritten digits, each beside what you would do without jaxsel."""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.spatial.distance import cdist

from ._core.optional import import_extra
from ._duplicates import deduplicate
from ._prune import prune
from ._rerank import rerank
from ._select import select
from ._survey import estimate, survey

_SPLITS = 5
_POOL = 500  # rows in every split, so that a job compiles once
_DRAWS = 10  # of random rows, of surveys and of queries, in each split
_LABELS, _KEPT, _WRONG, _COPIES, _SURVEYED, _PAGE = 20, 50, 75, 50, 50, 10
_RETOUCH = 0.03  # the noise in a copy, where pixels run from 0 to 1


class _Split(NamedTuple):
    pool: np.ndarray
    labels: np.ndarray
    test: np.ndarray
    truth: np.ndarray
    rng: np.random.Generator

    def random_rows(self, k: int) -> list[np.ndarray]:
        return [self.rng.permutation(_POOL)[:k] for _ in range(_DRAWS)]

    def retouched(self, images: np.ndarray) -> np.ndarray:
        return images + self.rng.normal(0, _RETOUCH, images.shape)

    def accuracy(self, rows: Any) -> float:
        """Of the nearest of `rows`, on the test images, in percent."""
        nearest = cdist(self.test, self.pool[rows]).argmin(axis=1)
        return 100 * np.mean(self.labels[rows][nearest] == self.truth)


def _label(split: _Split) -> tuple[Any, Any]:
    picks = select(split.pool, _LABELS).indices
    return split.accuracy(picks), [split.accuracy(x) for x in split.random_rows(_LABELS)]


def _prune(split: _Split) -> tuple[Any, Any]:
    wrong = split.labels.copy()
    wrong[:_WRONG] = (wrong[:_WRONG] + split.rng.integers(1, 10, _WRONG)) % 10
    split = split._replace(labels=wrong)
    kept = prune(split.pool, _KEPT, labels=wrong).indices
    return split.accuracy(kept), [split.accuracy(x) for x in split.random_rows(_KEPT)]


def _deduplicate(split: _Split) -> tuple[Any, Any]:
    def f1(dropped: np.ndarray) -> float:
        return 100 * 2 * np.sum(dropped >= _POOL - _COPIES) / (len(dropped) + _COPIES)

    images = np.vstack([split.pool[:-_COPIES], split.retouched(split.pool[:_COPIES])])
    dropped = np.flatnonzero(~deduplicate(images, 0.995).keep)
    return f1(dropped), [f1(x) for x in split.random_rows(_COPIES)]


def _measure(split: _Split) -> tuple[Any, Any]:
    """The mean error in a digit's share."""
    members = split.labels[:, None] == np.arange(10)
    keys = map(jax.random.key, split.rng.integers(2**31, size=_DRAWS))
    samples = (survey(split.pool, _SURVEYED, key=key) for key in keys)
    ours = [estimate(sample, sample.rows(members)).mean for sample in samples]
    theirs = [members[rows].mean(axis=0) for rows in split.random_rows(_SURVEYED)]
    return tuple(100 * np.abs(np.array([ours, theirs]) - members.mean(axis=0)))


def _rerank(split: _Split) -> tuple[Any, Any]:
    """Result i shows image i // 3. A page is worth the ten best images that it shows."""
    ours, theirs = [], []
    for query in split.test[:_DRAWS]:
        nearest = cdist([query], split.pool)[0].argsort()[: 3 * _PAGE]
        results = split.retouched(split.pool[nearest].repeat(3, axis=0))
        scores = -cdist([query], results)[0]
        ours.append(np.asarray(rerank(results, scores, _PAGE).indices) // 3)
        theirs.append(np.argsort(-scores)[:_PAGE] // 3)
    best = set(range(_PAGE))
    return [len(best & set(x)) for x in ours], [len(best & set(x)) for x in theirs]


# The task, its score and its baseline; and a function that scores jaxsel and the baseline.
_JOBS: dict[str, tuple[str, str, str, Callable[[_Split], tuple[Any, Any]]]] = {
    "select": (
        f"Label {_LABELS} images, and classify others by the nearest.",
        "accuracy, %",
        "random rows",
        _label,
    ),
    "prune": (
        f"Keep {_KEPT} images for that classifier, when {_WRONG} labels are wrong.",
        "accuracy, %",
        "random rows",
        _prune,
    ),
    "deduplicate": (f"Find {_COPIES} retouched copies.", "F1, %", "random rows", _deduplicate),
    "survey": (
        f"Measure each digit's share of the pool from {_SURVEYED} labels.",
        "error, points",
        "random rows",
        _measure,
    ),
    "rerank": (
        f"Show the {_PAGE} images nearest a query, when each is stored three times.",
        "images shown",
        "the top scores",
        _rerank,
    ),
}


def main(splits: int = _SPLITS) -> None:
    images, digits = import_extra("sklearn.datasets", "sklearn").load_digits(return_X_y=True)

    def split(seed: int) -> _Split:
        rng = np.random.default_rng(seed)
        pool, test = np.split(rng.permutation(len(digits)), [_POOL])
        return _Split(images[pool] / 16, digits[pool], images[test] / 16, digits[test], rng)

    def run(job: Callable[[_Split], tuple[Any, Any]]) -> list[str]:
        means = np.array([[np.mean(x) for x in job(split(seed))] for seed in range(splits)]).T
        return [f"{x.mean():4.1f} ± {x.std(ddof=1) / np.sqrt(splits):.1f}" for x in means]

    print(
        f"Five jobs on {splits} random pools of {_POOL} handwritten digits, on "
        f"{jax.default_backend()}. ± is a standard error.\nMost of the wait is compilation.",
        flush=True,
    )
    # XLA gives a program one core, so the jobs compile side by side.
    with ThreadPoolExecutor() as threads:
        scores = threads.map(run, [job for *_, job in _JOBS.values()])
        for (name, (task, score, baseline, _)), (ours, theirs) in zip(
            _JOBS.items(), scores, strict=True
        ):
            print(f"\n{task}\n  {score:<15}{name:<12}{ours}    {baseline:<15}{theirs}", flush=True)


if __name__ == "__main__":
    argparse.ArgumentParser("python -m jaxsel", description=__doc__).parse_args()
    main()
