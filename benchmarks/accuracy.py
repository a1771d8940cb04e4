"""Test accuracy of classifiers trained on 10, 20, ..., 100 items chosen without labels."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics.pairwise import linear_kernel
from sklearn.svm import LinearSVC

import jaxsel
from jaxsel import evaluate, kernels

from . import datasets, tables

DRAWS = 5  # of `uniform`, since the luck of one would shift every method's gain by a point
QUICK = "--sets digits --methods select --budgets 20 30 --splits 3"


class SpanSVM(ClassifierMixin, BaseEstimator):
    """The protocol's SVM on the span of its training rows, which is the same model, sooner."""

    def fit(self, features: Any, labels: np.ndarray) -> "SpanSVM":
        values, vectors = np.linalg.eigh(linear_kernel(features))
        real = values > 1e-10 * values.max()
        self.basis_ = features.T @ (vectors[:, real] / np.sqrt(values[real]))
        dual = len(labels) < features.shape[1]  # as LinearSVC would decide on the whole features
        self.svm_ = LinearSVC(C=100, fit_intercept=False, dual=dual, random_state=0)
        with warnings.catch_warnings(action="ignore"):  # of classes with one item, and slow fits
            self.svm_.fit(features @ self.basis_, labels)
        return self

    def predict(self, features: Any) -> np.ndarray:
        return self.svm_.predict(features @ self.basis_)


MODELS = {"SVM": SpanSVM(), "1-NN": evaluate.NearestNeighbors()}


def peer(name: str) -> Callable[..., np.ndarray]:
    """Another library's selector. Reading its key keeps it from being traced."""

    def choose(pool: Any, k: int, *, key: jax.Array) -> np.ndarray:
        from . import peers  # slow to import, and not in the test extra

        return getattr(peers, name)(pool, k, int(jax.random.randint(key, (), 0, 2**31 - 1)))

    return choose


def coverage_alone(pool: Any, k: int, *, key: jax.Array) -> jaxsel.Selection[Any]:
    """The design methods' rounding, on their kernel instead of a learned similarity."""
    similarity = jax.numpy.exp(kernels.cosine(pool, center=True).matrix() - 1)
    return jaxsel.facility_location(kernels.Gram(similarity), k)


RANKED = ["facility_location", "k_center", "dpp_map", "ted", "mmd", "rpe"]
DESIGNS = ["cted", "dcted_fixed", "dcted", "alnr", "arss"]
# These rank once for all budgets.
PREFIXES: dict[str, Callable[..., Any]] = {
    **{name: getattr(jaxsel, name) for name in ["uniform", *RANKED, *DESIGNS]},
    **{f"{name}-top-k": partial(getattr(jaxsel, name), refine=False) for name in DESIGNS},
    "coverage-alone": coverage_alone,
    "MaxHerding": peer("max_herding"),
    "apricot": peer("apricot"),
}
METHODS = PREFIXES | {
    "select": jaxsel.select,
    "kmeans": jaxsel.kmeans,
    "kdpp": lambda pool, k, *, key: jaxsel.kdpp(kernels.Linear(pool), k, key=key),
    "TypiClust": peer("typiclust"),
    "KMeans": peer("kmeans"),
}


def plain(selector: Callable[..., Any]) -> Callable[..., Any]:
    """Called a cell at a time, so that all budgets share a program."""

    def call(pool: Any, k: int, *, key: jax.Array) -> Any:
        np.asarray(jax.random.key_data(key))  # declines to be traced
        return selector(pool, k, key=key)

    return call


def accuracies(name: str, task: tuple[Any, np.ndarray], **options: Any) -> np.ndarray:
    """For each model and split, the mean over the budgets."""
    results = evaluate.one_shot(
        plain(METHODS[name]),
        *task,
        model=MODELS,
        prefixes=name in PREFIXES,
        grid={"seed": range(DRAWS if name == "uniform" else 1)},
        progress=False,
        **options,
    )
    return results.average("seed").average("budget").scores


def main() -> None:
    parser = datasets.parser(__doc__)
    sets = ["usps", "mnist_2k2k", "newsgroups4", "webkb", "orl"]
    rivals = ["select", "MaxHerding", "TypiClust", "apricot", "KMeans"]
    parser.add_argument("--sets", nargs="+", default=sets)
    parser.add_argument("--methods", nargs="+", default=rivals, choices=list(METHODS))
    parser.add_argument("--budgets", nargs="+", type=int, default=list(range(10, 101, 10)))
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--quick", action="store_true", help="a miniature, on bundled digits")
    arguments = parser.parse_args()
    if arguments.quick:
        arguments = parser.parse_args(QUICK.split())
    names, scores = ["uniform", *arguments.methods], []

    def row(data: str) -> list[str]:
        task = datasets.load_scaled(arguments.data, data)
        budgets = [k for k in arguments.budgets if 4 * k <= len(task[1])]
        options = {"splits": arguments.splits, "standardize": data in datasets.TABLES}
        scores.append([accuracies(name, task, budgets=budgets, **options) for name in names])
        return [data, *(" / ".join(map(tables.short, x.mean(axis=1))) for x in scores[-1])]

    tables.show(["SVM / 1-NN", *names], map(row, arguments.sets))
    means = np.mean(scores, axis=0)
    gains = (means - means[0]).swapaxes(0, 1)
    rows = (
        [model, *(tables.with_error(x, "+") for x in gain)]
        for model, gain in zip(MODELS, gains, strict=True)
    )
    tables.show(["mean gain", *names], rows)


if __name__ == "__main__":
    main()
