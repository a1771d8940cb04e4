"""Figures 1 and 2 and Table 2 of Wang et al. (2015): five methods and `select`, in rounds."""

from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from sklearn.svm import SVC

import jaxsel
from jaxsel import evaluate, plot

from .. import datasets
from ..tables import show, with_error
from . import published

# The batch size, and the number of rounds that the percentages in Table 2 imply.
ROUNDS = {
    "iris": (5, 9),
    "australian": (10, 7),
    "sonar": (10, 7),
    "heart": (10, 11),
    "wine": (10, 5),
    "arcene": (5, 11),
}
METHODS = ["rpe", "mmd", "ted", "fisher", "select", "uniform"]
FORMS = ["untuned", "tuned"]
WIDTHS = np.array([0.5, 1, 2])  # bandwidths, in units of the default


def tuning(name: str, spread: float, size: int) -> tuple[Any, dict[str, Any]]:
    """A method with the paper's read-out, and a grid. Each has `size` cells."""
    selector, widths = getattr(jaxsel, name), spread * WIDTHS
    alphas, ridges = ([0.1, 0.5, 0.9], [1e-5, 1e-3, 1e-1]) if size == 27 else ([0.9], [1e-5])
    if name == "rpe":
        grid = {"bandwidth": widths, "alpha": alphas, "ridge": ridges}
        return partial(selector, refine=False), grid
    grids = {
        "uniform": {"seed": range(size)},
        "ted": {"bandwidth": widths, "ridge": np.geomspace(1e-3, 10, size // 3)},
        "fisher": {"ridge": np.geomspace(1e-5, 1, size)},
    }
    selector = partial(selector, refine=False) if name == "mmd" else selector
    return selector, grids.get(name, {"bandwidth": spread * np.geomspace(0.25, 4, size)})


def experiment(folder: Path, data: str, splits: int, most_rounds: int) -> tuple[Any, float]:
    """A function of the selectors and the grid; and the default bandwidth."""
    features, labels = datasets.load(folder, data)
    if data == "arcene":
        features, labels = features[:100], labels[:100]  # its training rows
    return partial(
        evaluate.active_learning,
        features=features,
        targets=labels,
        batch_size=ROUNDS[data][0],
        rounds=min(ROUNDS[data][1], most_rounds),
        splits=evaluate.random_splits(len(labels), splits, pool_share=0.6),
        model=SVC(gamma="auto"),
        standardize=True,
        progress=False,
    ), np.sqrt(np.count_nonzero(np.ptp(features, axis=0)))


def compare(run: Any, spread: float, tries: int) -> evaluate.Results:
    """Every method, with its defaults if it has a single try."""
    if tries == 1:
        return run({name: getattr(jaxsel, name) for name in METHODS})
    settings = {name: tuning(name, spread, tries) for name in METHODS}
    return evaluate.stack(
        {name: run(call, grid=grid).tuned_on_test() for name, (call, grid) in settings.items()}
    )


def report(form: str, results: dict[str, evaluate.Results]) -> None:
    means = [x.average("budget").scores for x in results.values()]
    rows = [[name, *(with_error(x[i]) for x in means)] for i, name in enumerate(METHODS)]
    show([f"{form}: accuracy", *results], rows)
    rows = []
    for data, result in results.items():
        theirs, cells = published.RPE_WINS[data], []
        for name, (win, loss) in result.win_loss("rpe").iterrows():
            figure = f" ({theirs[name]} / 0)" if name in theirs else ""
            cells.append(f"{100 * win:.0f} / {100 * loss:.0f}{figure}")
        rows.append([data, *cells])
    show([f"{form}: % of rounds that rpe wins / loses against", *METHODS[1:]], rows)


def draw(results: dict[str, evaluate.Results], path: Path) -> None:
    columns = min(3, len(results))
    rows = -(-len(results) // columns)
    size = 3.4 * columns, 2.7 * rows
    figure, grid = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    for ax, (data, result) in zip(grid.flat, results.items(), strict=False):
        plot.learning_curves(result, ax=ax).set_title(data)
        ax.get_legend().set_visible(ax is grid[0, 0])
    for ax in grid.flat[len(results) :]:
        ax.set_axis_off()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("--sets", nargs="+", default=list(ROUNDS), choices=list(ROUNDS))
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--forms", nargs="+", default=FORMS, choices=FORMS)
    parser.add_argument("--figures", type=Path, default="build/figures", help="where to draw")
    parser.add_argument("--quick", action="store_true", help="bundled wines, a few rounds")
    arguments = parser.parse_args()
    sets, splits, rounds, tries = arguments.sets, arguments.splits, 11, 27
    if arguments.quick:
        sets, splits, rounds, tries = ["wine"], 3, 2, 3
    tasks = {data: experiment(arguments.data, data, splits, rounds) for data in sets}
    for form in arguments.forms:
        count = tries if form == "tuned" else 1
        results = {data: compare(*task, count) for data, task in tasks.items()}
        if any(np.isnan(result.scores).any() for result in results.values()):
            raise SystemExit("A method failed in every cell of its grid.")
        report(form, results)
        draw(results, arguments.figures / f"rpe-{form}.png")

    literal, grid = partial(jaxsel.rpe, ridge=1e-5, refine=False), {"alpha": [0.1, 0.5, 0.9]}
    sets = [data for data in ("heart", "sonar") if data in tasks] or sets
    results = {data: tasks[data][0](literal, grid=grid) for data in sets}
    rows = [[data, *map(with_error, x.average("budget").scores.T)] for data, x in results.items()]
    show(["α", *map(str, grid["alpha"])], rows)
    draw(results, arguments.figures / "rpe-alpha.png")


if __name__ == "__main__":
    main()
