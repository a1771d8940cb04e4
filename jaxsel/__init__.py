"""Choose small, informative subsets of large data sets, in JAX.

Every selector is `selector(data, k, *, key=None, labeled=None, valid=None, ...) -> Selection`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from . import constraints, coverage, design, dpp, extend, kernels, matching, model_based
from ._core.results import Selection
from ._core.status import ConvergenceWarning, SelectionError, Status
from ._dask import takes_dask as _takes_dask
from ._duplicates import Duplicates, Matches, deduplicate, duplicate_groups, nearest
from ._explain import Explanation, explain
from ._maximize import maximize
from ._optim import GreedyInfo
from ._prune import PruneInfo, prune
from ._rerank import rerank
from ._select import select
from ._survey import Estimate, SurveyInfo, estimate, survey
from ._uniform import uniform
from .coverage._facility_location import facility_location
from .coverage._k_center import k_center
from .coverage._kmeans import kmeans
from .coverage._lcmd import lcmd
from .design._alnr import alnr
from .design._arss import arss
from .design._cted import cted
from .design._dcted import dcted
from .design._dcted_fixed import dcted_fixed
from .design._ted import ted
from .dpp._kdpp import kdpp
from .dpp._map import dpp_map
from .matching._mmd import mmd
from .matching._rpe import rpe
from .model_based._badge import badge
from .model_based._committee import query_by_committee
from .model_based._fisher import fisher

if TYPE_CHECKING:
    from . import evaluate, integrations, plot, testing, train
else:  # type checkers and the API reference read the functions as they were imported
    select, deduplicate, nearest, explain = map(
        _takes_dask, (select, deduplicate, nearest, explain)
    )

__all__ = [
    "ConvergenceWarning",
    "Duplicates",
    "Estimate",
    "Explanation",
    "GreedyInfo",
    "Matches",
    "PruneInfo",
    "Selection",
    "SelectionError",
    "Status",
    "SurveyInfo",
    "alnr",
    "arss",
    "badge",
    "constraints",
    "coverage",
    "cted",
    "dcted",
    "dcted_fixed",
    "deduplicate",
    "design",
    "dpp",
    "dpp_map",
    "duplicate_groups",
    "estimate",
    "evaluate",
    "explain",
    "extend",
    "facility_location",
    "fisher",
    "integrations",
    "k_center",
    "kdpp",
    "kernels",
    "kmeans",
    "lcmd",
    "matching",
    "maximize",
    "mmd",
    "model_based",
    "nearest",
    "plot",
    "prune",
    "query_by_committee",
    "rerank",
    "rpe",
    "select",
    "survey",
    "ted",
    "testing",
    "train",
    "uniform",
]


def __getattr__(name: str) -> Any:
    """The other public modules load when first used, since optax and scipy.sparse are slow to."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f".{name}", __name__)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
