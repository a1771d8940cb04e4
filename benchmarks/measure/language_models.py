"""Scoring a new language model on few of a benchmark's items.

The features of an item are earlier models' scores on it. As in Zhang, Dorner and Hardt (2025), the
new models are either like the earlier ones, or better than all of them.
"""

from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA

from .. import tables
from . import peers
from .simulation import estimates, holds, squared_error, surveys, width

_K, _DRAWS, _COMPONENTS = 50, 1000, 32
_NEW_MODELS = 24


def _measure(earlier: np.ndarray, new: np.ndarray, rows: int) -> tuple[float, float, float]:
    """The savings by error and by width, and the share of intervals that hold for the worst model.

    The scores have shape (items, models), and are padded to `rows` so as to share programs.
    """
    padding = (0, rows - len(new)), (0, 0)
    features = PCA(_COMPONENTS, svd_solver="full").fit_transform(earlier.astype(float))
    samples = surveys(np.pad(features, padding), _K, _DRAWS, valid=np.arange(rows) < len(new))
    found, truth = estimates([samples], np.pad(new, padding)), new.mean(axis=0)
    return (
        peers.simple_variance(new, _K).sum() / squared_error(found, truth).sum(),
        peers.labels_for_width(new, width(found).mean()) / _K,
        holds(found, truth).mean(axis=0).min(),
    )


def report(folder: Path) -> None:
    benchmarks = {name: x.T for name, x in np.load(folder / "llm_scores.npz").items()}
    rows, rng = max(map(len, benchmarks.values())), np.random.default_rng(0)
    found: dict[str, list[tuple[float, float, float]]] = {"like them": [], "better": []}
    for scores in benchmarks.values():
        shuffled, ranked = rng.permutation(scores.shape[1]), np.argsort(scores.mean(axis=0))
        splits = {
            "like them": (shuffled[_NEW_MODELS:], shuffled[:_NEW_MODELS]),
            "better": (ranked[: len(ranked) // 2], ranked[-_NEW_MODELS:]),
        }
        for name, (earlier, new) in splits.items():
            found[name].append(_measure(scores[:, earlier], scores[:, new], rows))
    tables.show(
        [f"new models, on {_K} items", "saving by error", "by width", "% that hold, at worst"],
        (
            [name, f"{error.mean():.2f}", f"{by_width.mean():.2f}", f"{100 * held.min():.1f}"]
            for name, outcomes in found.items()
            for error, by_width, held in [np.transpose(outcomes)]
        ),
    )
