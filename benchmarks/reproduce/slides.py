"""Tables 2 to 8 of Shi and Shen (2016): seven methods and `select`, with an SVM and with 1-NN."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse
from sklearn.decomposition import TruncatedSVD

import jaxsel
from jaxsel import design, evaluate, kernels

from .. import datasets
from ..accuracy import MODELS
from ..tables import short, show, with_error
from . import published

METHODS = ["uniform", "cted", "alnr", "arss", "mmd", "dcted_fixed", "dcted", "select"]
BUDGETS = range(10, 101, 10)
COLORS = {"uniform": "gray", "cted": "C0", "dcted_fixed": "C2", "dcted": "C3"}  # in the figure
TRIES = 6  # for each method, in the tuned form
RANK = 24  # where dcted_gap finds the top k by weight to do best

Selector = Callable[..., Any]
Tables = dict[str, dict[str, evaluate.Results]]  # by data set, then by method


def designed(selector: Selector, pool: Any, k: int, *, key: Any, share: Any, **factors: Any) -> Any:
    """The papers' read-out, with γ as a share of γ_max and α as a multiple of its default."""
    sparsity = share * design.max_sparsity(pool)
    sparsity = 2 * sparsity**0.5 if selector is jaxsel.alnr else sparsity  # the same penalty
    call = partial(selector, pool, k, sparsity=sparsity, refine=False, rank=RANK)
    return call(**{n: x * getattr(call(max_steps=1).info, n) for n, x in factors.items()})


def robust(pool: Any, k: int, *, key: Any, factor: Any, power: Any) -> Any:
    call = partial(jaxsel.arss, pool, k, power=power, refine=False, rank=RANK)
    return call(sparsity=factor * call(max_steps=1).info.sparsity)


def tuning(name: str, spread: float) -> tuple[Selector, dict[str, Any]]:
    """A method as the slides ran it, and its grid."""
    shares = [0.001, 0.02, 0.3]
    if name in ("mmd", "select"):
        return getattr(jaxsel, name), {"bandwidth": spread * np.geomspace(0.35, 2, TRIES)}
    if name == "uniform":
        return jaxsel.uniform, {"seed": range(TRIES)}
    if name == "arss":
        return robust, {"factor": [0.1, 1, 10], "power": [0.5, 1]}
    grids = {
        "cted": {"share": np.geomspace(0.001, 0.3, TRIES)},
        "alnr": {"share": shares, "locality": [0.1, 1]},
    }
    grid = grids.get(name, {"share": shares, "diversity": [1, 30]})
    return partial(designed, getattr(jaxsel, name)), grid


def condensed(selector: Selector) -> Selector:
    """ARSS holds a dense residual, so it sees text in 128 dimensions."""

    def call(pool: Any, k: int, **keywords: Any) -> Any:
        np.asarray(pool.data)  # declines to be traced
        return selector(TruncatedSVD(128, random_state=0).fit_transform(pool), k, **keywords)

    return call


def run(name: str, tuned: bool, features: Any, labels: np.ndarray, **options: Any) -> Any:
    """Scores by model, split and budget."""
    sweep = partial(evaluate.one_shot, model=MODELS, prefixes=True, progress=False, **options)
    selector, grid = getattr(jaxsel, name), {}
    if tuned:
        spread = np.sqrt(np.mean(kernels.Linear(features, center=True).diagonal()))
        selector, grid = tuning(name, spread)
    if name == "arss" and scipy.sparse.issparse(features):
        selector = condensed(selector)
    if name == "uniform" and not tuned:  # one draw's luck would shift every gain by a point
        return sweep(selector, features, labels, grid={"seed": range(TRIES)}).average("seed")
    results = sweep(selector, features, labels, grid=grid)
    return results.tuned_on_test(per_budget=True) if tuned else results


def by_budget(title: str, table: dict[str, evaluate.Results]) -> None:
    """The layout of Tables 2 to 6."""
    budgets = table["uniform"].axes["budget"]
    cells = [[" / ".join(map(short, pair)) for pair in x.mean().T] for x in table.values()]
    show([f"{title}: SVM / 1-NN", *table], zip(budgets, *cells, strict=True))


def by_set(title: str, tables: Tables, model: str) -> None:
    """The layout of Tables 7 and 8, with the published figures in brackets."""

    def scores(name: str) -> np.ndarray:
        return np.array([x[name].at(model=model).average("budget").scores for x in tables.values()])

    def row(name: str) -> list[str]:
        cells = [with_error(x) for x in scores(name)]
        cells.append(with_error(np.mean(scores(name) - scores("uniform"), axis=0), "+"))
        theirs = published.SLIDES[model]
        if list(tables) != published.SETS or name not in theirs:
            return [name, *cells]
        gain = np.mean(np.subtract(theirs[name], theirs["uniform"]))
        figures = [*(short(x / 1000) for x in theirs[name]), short(gain / 1000, "+")]
        return [name, *(f"{cell} ({x})" for cell, x in zip(cells, figures, strict=True))]

    show([f"{title}, {model}", *tables, "mean gain"], map(row, next(iter(tables.values()))))


def draw(tables: Tables, path: Path) -> None:
    """Tables 2 to 6 as curves over the budget: ours solid, and the published ones dashed."""
    size = 2.6 * len(tables), 2.7 * len(MODELS) + 0.5
    figure, grid = plt.subplots(
        len(MODELS), len(tables), figsize=size, layout="constrained", squeeze=False
    )
    for row, model in zip(grid, MODELS, strict=True):
        for ax, (data, table) in zip(row, tables.items(), strict=True):
            for name in (name for name in COLORS if name in table):
                ours = table[name].at(model=model)
                ax.plot(ours.axes["budget"], ours.mean(), color=COLORS[name], label=name)
            for name, theirs in published.BY_BUDGET[model].get(data, {}).items():
                style = {"color": COLORS[name], "linestyle": "--", "label": f"{name}, published"}
                ax.plot(BUDGETS, np.divide(theirs, 1000), **style)
            ax.set(title=f"{data}, {model}", xlabel="m")
        row[0].set_ylabel("test accuracy")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("--sets", nargs="+", default=published.SETS)
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--forms", nargs="+", default=["untuned", "tuned"])
    parser.add_argument("--figures", type=Path, default="build/figures", help="where to draw")
    parser.add_argument("--quick", action="store_true", help="300 bundled digits, small budgets")
    arguments = parser.parse_args()
    options = {"splits": arguments.splits, "budgets": BUDGETS}
    if arguments.quick:
        arguments.sets, options = ["digits_300"], {"splits": 2, "budgets": [10, 20]}
    names = dict.fromkeys(["uniform", *arguments.methods])
    for form in arguments.forms:
        tables: Tables = {}
        for data in arguments.sets:
            task = datasets.load_scaled(arguments.data, data)
            tables[data] = {name: run(name, form == "tuned", *task, **options) for name in names}
            if any(np.isnan(results.scores).any() for results in tables[data].values()):
                raise SystemExit(f"A method failed on {data} in every cell of its grid.")
            by_budget(f"{data}, {form}", tables[data])
        for model in MODELS:
            by_set(form, tables, model)
        draw(tables, arguments.figures / f"slides-{form}.png")


if __name__ == "__main__":
    main()
