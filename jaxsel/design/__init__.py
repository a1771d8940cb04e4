"""Building blocks of transductive experimental design.

The selectors themselves are in `jaxsel`: `ted`, `cted`, `dcted_fixed`, `dcted`, `alnr` and `arss`.

>>> import numpy as np
>>> from jaxsel import design
>>> start = design.dcted_init(np.random.default_rng(0).normal(size=(50, 4)), diversity=5.0)
>>> state = design.dcted_step(start)
>>> bool(design.dcted_objective(state) < design.dcted_objective(start))
True
"""

from ._alnr import AlnrInfo
from ._arss import ArssInfo
from ._cted import CtedInfo
from ._dcted import (
    DctedInfo,
    DctedState,
    dcted_init,
    dcted_objective,
    dcted_round,
    dcted_step,
    update_directions,
    update_scales,
    update_weights,
)
from ._problem import max_sparsity
from ._ted import TedInfo

__all__ = [
    "AlnrInfo",
    "ArssInfo",
    "CtedInfo",
    "DctedInfo",
    "DctedState",
    "TedInfo",
    "dcted_init",
    "dcted_objective",
    "dcted_round",
    "dcted_step",
    "max_sparsity",
    "update_directions",
    "update_scales",
    "update_weights",
]
