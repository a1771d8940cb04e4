"""Building blocks of distribution matching by α-relative Pearson divergence and by MMD.

The selectors themselves are `jaxsel.rpe` and `jaxsel.mmd`.
"""

from ._discrepancy import mmd_squared
from ._divergence import density_ratio, pearson_divergence
from ._mmd import MmdInfo
from ._problem import RpeInfo
from ._rpe import (
    RpeScores,
    rpe_init,
    rpe_objective,
    rpe_round,
    rpe_scores,
    rpe_step,
    rpe_subgradient,
)

__all__ = [
    "MmdInfo",
    "RpeInfo",
    "RpeScores",
    "density_ratio",
    "mmd_squared",
    "pearson_divergence",
    "rpe_init",
    "rpe_objective",
    "rpe_round",
    "rpe_scores",
    "rpe_step",
    "rpe_subgradient",
]
