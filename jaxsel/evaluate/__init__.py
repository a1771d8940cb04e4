"""Experiments: selectors compared over random splits and a grid of hyperparameters.

A *split* divides the rows into a *pool*, from which a selector chooses, and a test set. A model is
fitted to the chosen rows and scored on the test set. A *budget* is a number of rows to choose. A
*cell* is one run of a selector: one split, with one value of each hyperparameter.

>>> import jaxsel
>>> from jaxsel import evaluate
>>> from sklearn.datasets import load_iris
>>> selectors = {"random": jaxsel.uniform, "coverage": jaxsel.facility_location}
>>> results = evaluate.one_shot(selectors, *load_iris(return_X_y=True), budgets=[3], splits=20)
>>> list(results.axes), results.scores.shape
(['selector', 'split', 'budget'], (2, 20, 1))
>>> results.win_loss("coverage").loc["random"].tolist()
[1.0, 0.0]
"""

from ._experiments import active_learning, one_shot
from ._models import KernelRidge, Model, NearestNeighbors
from ._results import Results, stack
from ._splits import random_splits

__all__ = [
    "KernelRidge",
    "Model",
    "NearestNeighbors",
    "Results",
    "active_learning",
    "one_shot",
    "random_splits",
    "stack",
]
