"""Accuracy of DM-SVI and DM-SGD. Measures the given parts, then tabulates and plots them all."""

from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import sem

from .. import datasets, tables
from . import measure, plots, results
from .controls import controls
from .tasks import TASKS


def cell(scores: Any, sign: str = "") -> str:
    return f"{np.mean(scores):{sign}z.1f} ± {np.ceil(10 * sem(scores)) / 10}"


def print_table(title: str, columns: dict[str, dict[str, Any]]) -> None:
    """Final accuracies by sampler, each with its gain over uniform batches from the same seed."""
    print(f"\n| {title} | {' | '.join(columns)} |\n|{' --- |' * (1 + len(columns))}")
    for name in next(iter(columns.values())):
        cells = []
        for scores in columns.values():
            if name not in scores:
                cells.append("k is above the rank")
                continue
            final, base = (
                np.reshape(scores[n], (len(scores[n]), -1))[:, -1] for n in (name, "uniform")
            )
            cells.append(
                cell(final) + ("" if name == "uniform" else f" ({cell(final - base, '+')})")
            )
        print(f"| {name} | {' | '.join(cells)} |")


def print_controls(controls: dict[str, dict[str, Any]]) -> None:
    def row(title: str, scores: dict[str, Any]) -> list[str]:
        pairs = ("k-DPP", "uniform"), ("independent", "uniform"), ("k-DPP", "independent")
        gains = [cell(np.subtract(scores[a], scores[b]), "+") for a, b in pairs]
        return [title, scores["sampler"], *gains]

    header = ["task", "best k-DPP", "its gain", "that of independent draws", "repulsion"]
    tables.show(header, starmap(row, controls.items()))


parts = [*measure.SEEDS, "controls"]  # the controls read what the others saved
parser = datasets.parser(__doc__)
parser.add_argument("--parts", nargs="*", default=parts, choices=parts)
parser.add_argument("--figures", type=Path, default="docs/figures")
arguments = parser.parse_args()
for part in arguments.parts:
    run = controls if part == "controls" else partial(measure.measure, part)
    results.save(part, run(arguments.data))

curves, sweep = {name: results.load(name) for name in TASKS}, results.load("sweep")
topics = curves["topics"]
print_table("R8", {"class-averaged": topics["accuracy"], "overall": topics["overall"]})
print_table("softmax", {f"k = {k}": scores for k, scores in sweep["sizes"].items()})
intents = results.load("intents")
title = f"CLINC150, steps of size {intents['rate']}"
print_table(title, {f"k = {k}": scores for k, scores in intents["sizes"].items()})
columns = {"MNIST": curves["cnn"], "long-tailed MNIST": curves["cnn-tailed"]}
print_table("CNN", {title: result["accuracy"] for title, result in columns.items()})
print_controls(results.load("controls")["tasks"])
plots.save(plots.classes(topics), arguments.figures, "r8")
plots.save(plots.sweep(sweep), arguments.figures, "sweep")
plots.save(plots.curves(list(curves.values())), arguments.figures, "steps")
