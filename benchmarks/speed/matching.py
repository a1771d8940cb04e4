"""RPE over the paper's grid on australian, against CVXPY. Every cell is also checked."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.preprocessing import scale

import jaxsel
from tests.matching.reference import Paper, gaussian

from .. import datasets
from .timing import Row, race, timed

ALPHAS, RIDGES = np.arange(20) * 0.05, np.logspace(-5, 0, 6)
GRID = list(itertools.product(ALPHAS, RIDGES))


def rows(folder: Path | None) -> Iterator[Row | str]:
    features, labels = datasets.load(folder, "australian")
    pool = scale(features[datasets.split(len(labels), 0, 0.6)[0]])
    matrix = gaussian(pool, pool, np.sqrt(pool.shape[1]))
    papers = [Paper(matrix, 10, 2, alpha, ridge) for alpha, ridge in GRID]

    def ours(paper: Paper, refine: bool) -> tuple[float, jaxsel.Selection]:
        call = partial(jaxsel.rpe, pool, 10, refine=refine, **paper.options())
        return race(call, rounds=1, seconds=0.1)[0], call()

    times, checks = [], []
    for paper in papers:
        (relaxing, literal), (rounding, refined) = ours(paper, False), ours(paper, True)
        direct, _ = timed(partial(paper.optimum, lifted=False))
        lifted, optimum = timed(paper.optimum)
        times.append([relaxing, rounding, direct, lifted])
        beta = literal.info.weights
        checks.append(
            [
                literal.info.gap,
                paper.primal(paper.theta(beta)) - paper.dual(beta),
                abs(literal.info.objective - optimum),
                # Sorted, so that one batch in two orders has the very same divergence.
                paper.divergence(np.sort(refined.indices))
                - paper.divergence(np.sort(literal.indices)),
            ]
        )

    relaxing, rounding, direct, lifted = np.median(times, axis=0)
    work = "RPE, australian pool of 414, gap ≤ 1e-4"
    yield Row(work, "CVXPY, in θ alone", relaxing, direct, 50)
    yield Row(work, "CVXPY, with K θ as a variable", relaxing, lifted, 50)
    reported, confirmed, error, excess = np.max(checks, axis=0)
    yield (
        f"\nRPE with its default rounding takes {1e3 * rounding:.0f} ms. Worst of {len(GRID)} "
        f"cells: gap {reported:.1e}, in float64 {confirmed:.1e}, distance from CVXPY "
        f"{error:.1e}, divergence less that of the paper's read-out {excess:.1e}."
    )
    if max(reported, confirmed, error) > 1e-4 or excess > 0:
        raise SystemExit("RPE missed its stated accuracy.")
