"""The demo: five jobs and three research methods on handwritten digits, each beside a baseline."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.spatial.distance import cdist

from . import dpp
from ._core.compilation import compiled
from ._core.optional import import_extra
from ._core.results import Selection
from ._duplicates import deduplicate
from ._prune import prune
from ._rerank import rerank
from ._select import select
from ._survey import estimate, survey
from .design._dcted import dcted
from .matching._rpe import rpe

_SPLITS = 5
_POOL = 500  # rows in every split, so that a job compiles once
_DRAWS = 10  # of random rows, of surveys and of queries, in each split
_LABELS, _KEPT, _WRONG, _COPIES, _SURVEYED, _PAGE = 20, 50, 75, 50, 50, 10
_RETOUCH = 0.03  # the noise in a copy, where pixels run from 0 to 1
_BATCH, _ZEROS = 10, 400  # a k-DPP's draw, and the rows of its pool that show one digit
_RIDGES = 0.000125, 0.00125, 0.0125  # RPE's λ. The middle one is its default for these sizes

# The scores of each of jaxsel's calls on one split, by name, and the scores of their baseline.
_Scores = tuple[dict[str, Any], Any]


class _Split(NamedTuple):
    pool: np.ndarray
    labels: np.ndarray
    test: np.ndarray
    truth: np.ndarray
    rng: np.random.Generator

    def random_rows(self, k: int) -> list[np.ndarray]:
        return [self.rng.permutation(_POOL)[:k] for _ in range(_DRAWS)]

    def random_keys(self) -> Iterator[jax.Array]:
        return map(jax.random.key, self.rng.integers(2**31, size=_DRAWS))

    def retouched(self, images: np.ndarray) -> np.ndarray:
        return images + self.rng.normal(0, _RETOUCH, images.shape)

    def accuracy(self, rows: Any) -> float:
        """Of the nearest of `rows`, on the test images, in percent."""
        nearest = cdist(self.test, self.pool[rows]).argmin(axis=1)
        return 100 * np.mean(self.labels[rows][nearest] == self.truth)

    def beside_random(self, picks: dict[str, Any], k: int) -> _Scores:
        """The accuracy of each set of k picks, and that of k random rows."""
        ours = {name: self.accuracy(rows) for name, rows in picks.items()}
        return ours, [self.accuracy(rows) for rows in self.random_rows(k)]


def _label(split: _Split) -> _Scores:
    return split.beside_random({"select": select(split.pool, _LABELS).indices}, _LABELS)


def _prune(split: _Split) -> _Scores:
    wrong = split.labels.copy()
    wrong[:_WRONG] = (wrong[:_WRONG] + split.rng.integers(1, 10, _WRONG)) % 10
    kept = prune(split.pool, _KEPT, labels=wrong).indices
    return split._replace(labels=wrong).beside_random({"prune": kept}, _KEPT)


def _deduplicate(split: _Split) -> _Scores:
    def f1(dropped: np.ndarray) -> float:
        return 100 * 2 * np.sum(dropped >= _POOL - _COPIES) / (len(dropped) + _COPIES)

    images = np.vstack([split.pool[:-_COPIES], split.retouched(split.pool[:_COPIES])])
    dropped = np.flatnonzero(~deduplicate(images, 0.995).keep)
    return {"deduplicate": f1(dropped)}, [f1(x) for x in split.random_rows(_COPIES)]


def _measure(split: _Split) -> _Scores:
    """The mean error in a digit's share."""
    members = split.labels[:, None] == np.arange(10)
    samples = (survey(split.pool, _SURVEYED, key=key) for key in split.random_keys())
    ours = [estimate(sample, sample.rows(members)).mean for sample in samples]
    theirs = [members[rows].mean(axis=0) for rows in split.random_rows(_SURVEYED)]
    errors = 100 * np.abs(np.array([ours, theirs]) - members.mean(axis=0))
    return {"survey": errors[0]}, errors[1]


def _rerank(split: _Split) -> _Scores:
    """Result i shows image i // 3. A page is worth the ten best images that it shows."""
    ours, theirs = [], []
    for query in split.test[:_DRAWS]:
        nearest = cdist([query], split.pool)[0].argsort()[: 3 * _PAGE]
        results = split.retouched(split.pool[nearest].repeat(3, axis=0))
        scores = -cdist([query], results)[0]
        ours.append(np.asarray(rerank(results, scores, _PAGE).indices) // 3)
        theirs.append(np.argsort(-scores)[:_PAGE] // 3)
    best = set(range(_PAGE))
    return {"rerank": [len(best & set(x)) for x in ours]}, [len(best & set(x)) for x in theirs]


def _kdpp(split: _Split) -> _Scores:
    """How many different digits a batch shows, when most of the pool is one digit."""
    rows = np.arange(_POOL)
    rows[:_ZEROS] = split.rng.choice(np.flatnonzero(split.labels == 0), _ZEROS)
    process = dpp.prepare(split.retouched(split.pool[rows]), _BATCH)
    ours = [np.asarray(dpp.sample(process, key).indices) for key in split.random_keys()]
    digits = split.labels[rows]
    theirs = split.random_rows(_BATCH)
    return {"k-DPP": [len(set(digits[x])) for x in ours]}, [len(set(digits[x])) for x in theirs]


def _dcted(split: _Split) -> _Scores:
    return split.beside_random({"DCTED": dcted(split.pool, _LABELS).indices}, _LABELS)


@compiled(quick=True)  # `jax.jit`, with the options that shorten compilation
def _rpe_sweep(pool: np.ndarray, ridges: np.ndarray) -> Selection[Any]:
    return jax.vmap(lambda ridge: rpe(pool, _LABELS, ridge=ridge))(ridges)


def _rpe(split: _Split) -> _Scores:
    picks = np.asarray(_rpe_sweep(split.pool, np.array(_RIDGES)).check().indices)
    names = [f"RPE, {ridge:.0e}" for ridge in _RIDGES]
    return split.beside_random(dict(zip(names, picks, strict=True)), _LABELS)


class _Task(NamedTuple):
    run: Callable[[_Split], _Scores]
    description: str
    score: str = "accuracy, %"
    baseline: str = "random rows"


_TASKS = [
    _Task(_label, f"Label {_LABELS} images, and classify others by the nearest."),
    _Task(_prune, f"Keep {_KEPT} images for that classifier, when {_WRONG} labels are wrong."),
    _Task(_deduplicate, f"Find {_COPIES} retouched copies.", "F1, %"),
    _Task(
        _measure,
        f"Measure each digit's share of the pool from {_SURVEYED} labels.",
        "error, points",
    ),
    _Task(
        _rerank,
        f"Show the {_PAGE} images nearest a query, when each is stored three times.",
        "images shown",
        "the top scores",
    ),
    _Task(
        _kdpp,
        f"Draw diverse batches of {_BATCH} from a k-DPP, when over {_ZEROS} images are zeros.",
        "digits shown",
    ),
    _Task(_dcted, f"Label {_LABELS} images by diversified transductive experimental design."),
    _Task(
        _rpe,
        f"Label {_LABELS} images by relative Pearson divergence. One vmap sweeps its ridge,\n"
        "from a tenth of its default to ten times it.",
    ),
]


def main() -> None:
    images, digits = import_extra("sklearn.datasets", "sklearn").load_digits(return_X_y=True)

    def split(seed: int) -> _Split:
        rng = np.random.default_rng(seed)
        pool, test = np.split(rng.permutation(len(digits)), [_POOL])
        return _Split(images[pool] / 16, digits[pool], images[test] / 16, digits[test], rng)

    def summary(scores: Sequence[Any]) -> str:
        """The mean over the splits of each split's mean score, and its standard error."""
        means = np.array([np.mean(x) for x in scores])
        return f"{means.mean():4.1f} ± {means.std(ddof=1) / np.sqrt(_SPLITS):.1f}"

    def report(task: _Task) -> str:
        ours, theirs = zip(*(task.run(split(seed)) for seed in range(_SPLITS)), strict=True)
        baseline = f"{task.baseline:<15}{summary(theirs)}"
        lines = [
            f"  {task.score:<15}{name:<12}{summary([x[name] for x in ours])}    {baseline}"
            for name in ours[0]
        ]
        return "\n".join(["", task.description, *lines])

    print(
        f"Five jobs and three research methods, on {_SPLITS} random pools of {_POOL} handwritten "
        f"digits.\n± is a standard error. Most of the wait is compilation, for "
        f"{jax.default_backend()}.",
        flush=True,
    )
    # XLA gives a program one core, so the tasks compile side by side.
    with ThreadPoolExecutor() as threads:
        for text in threads.map(report, _TASKS):
            print(text, flush=True)


if __name__ == "__main__":
    argparse.ArgumentParser("python -m jaxsel", description=__doc__).parse_args()
    main()
