"""Kernels: how similar the items are to one another.

A kernel stands for an n × n matrix L of similarities, which most kernels never form. Pass one to a
selector in place of features.
"""

from .._core.operators import Kernel
from ._cosine import Cosine, cosine
from ._function import PairwiseKernel, from_function
from ._gaussian import BANDWIDTH, Gaussian, default_bandwidth
from ._gram import Distances, Gram, feature_kernel, refuse_matrices
from ._graph import Graph, neighbors
from ._labels import WEIGHT, with_labels
from ._linear import Linear
from ._low_rank import low_rank
from ._quality import LogQuality, with_quality, without_quality
from ._tanimoto import tanimoto

__all__ = [
    "Distances",
    "Gaussian",
    "Gram",
    "Graph",
    "Kernel",
    "Linear",
    "cosine",
    "from_function",
    "low_rank",
    "neighbors",
    "tanimoto",
    "with_labels",
    "with_quality",
]
