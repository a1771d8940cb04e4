"""Figures of experiments and of solvers."""

import itertools
from typing import Any

import numpy as np

from .._core.results import Selection
from .._core.status import SelectionError
from ..evaluate import Results
from ._axes import axes, named


def learning_curves(results: Results, *, ax: Any = None) -> Any:
    """The mean test score against the number of rows chosen, in a band of one standard error.

    There is a curve for each selector, model and cell of the grid. Narrow them with `results.at`.
    """
    results._axis("budget")
    ax, budgets = axes(ax), results.axes["budget"]
    others = {name: x for name, x in results.axes.items() if name not in ("split", "budget")}
    means, errors = (
        x.reshape(-1, len(budgets)) for x in (results.mean(), results.standard_error())
    )
    for labels, mean, error in zip(itertools.product(*others.values()), means, errors, strict=True):
        label = ", ".join(map(_describe, others, labels))
        (line,) = ax.plot(budgets, mean, marker="o", markersize=3, label=label)
        ax.fill_between(
            budgets, mean - error, mean + error, color=line.get_color(), alpha=0.2, lw=0
        )
    ax.set(xlabel="items chosen", ylabel=_score_label(results))
    ax.locator_params(axis="x", integer=True)
    if others:
        ax.legend(frameon=False)
    return ax


def heat_map(results: Results, *, ax: Any = None) -> Any:
    """The test score over two axes of the results, such as two hyperparameters.

    Scores are averaged over splits and budgets. A square is blank if any of its scores failed.
    """
    results = results.average("budget") if "budget" in results.axes else results
    names = [name for name in results.axes if name != "split"]
    if len(names) != 2:
        raise SelectionError(
            f"A heat map needs two axes besides split and budget, but these results have {names}. "
            "Fix the others with results.at."
        )
    ax = axes(ax)
    image = ax.imshow(results.mean(), origin="lower", aspect="auto")
    for axis, name in zip((ax.yaxis, ax.xaxis), names, strict=True):
        labels = [x if isinstance(x, str) else f"{x:.3g}" for x in results.axes[name]]
        stride = -(-len(labels) // 10)
        axis.set_ticks(range(0, len(labels), stride), labels[::stride])
        axis.set_label_text(name)
    ax.figure.colorbar(image, ax=ax, label=_score_label(results))
    return ax


def convergence(runs: Any, *, ax: Any = None) -> Any:
    """A solver's error against its steps, on a log scale.

    Args:
        runs: The `Selection` from a `vmap` of a selector over `tol`, whose `info.gap` or
            `info.residual` is drawn against `info.steps`; or an array of the error after each
            step of your own loop; or a dict that names several of either.
        ax: The axes to draw on.
    """
    ax = axes(ax)
    for name, run in named(runs, "").items():
        if isinstance(run, Selection):
            errors = getattr(run.info, "gap", getattr(run.info, "residual", None))
            if errors is None:
                raise SelectionError("This selector reports neither a gap nor a residual.")
            steps, errors = np.ravel(run.info.steps), np.ravel(errors)
        else:
            steps, errors = np.arange(1, np.size(run) + 1), np.ravel(run)
        order = np.argsort(steps, kind="stable")
        ax.semilogy(steps[order], errors[order], marker="o", markersize=3, label=name)
    ax.set(xlabel="steps", ylabel="error")
    ax.locator_params(axis="x", integer=True)
    if ax.get_legend_handles_labels()[1]:
        ax.legend(frameon=False)
    return ax


def _describe(name: str, label: Any) -> str:
    return label if isinstance(label, str) else f"{name} = {label:.3g}"


def _score_label(results: Results) -> str:
    return "test score, tuned on test" if results.tuned else "test score"
