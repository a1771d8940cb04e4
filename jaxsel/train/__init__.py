"""Training on diverse mini-batches: DM-SGD and DM-SVI (Zhang, Kjellström and Mandt 2017).

These are stochastic gradient descent and stochastic variational inference, with each batch drawn
from a k-DPP: a law over sets of k items, under which similar items seldom come together. A
*process* is any such source of batches, be it a k-DPP or a baseline such as `stratified`.

>>> import jax, numpy as np
>>> from jaxsel import train
>>> X = np.random.default_rng(0).normal(size=(1000, 16))
>>> process = train.diversified(X, 8)
>>> [X[indices].shape for indices in train.batches(process, jax.random.key(0), 2)]
[(8, 16), (8, 16)]
"""

from ._batches import batch_at, batches
from ._diversified import diversified
from ._risks import class_shares, diversified_risk, unbiased_weights
from ._sgd import Fit, dm_sgd
from ._strata import stratified, uniform
from ._svi import dm_svi
from ._topics import TopicModel
from ._weighted import weighted

__all__ = [
    "Fit",
    "TopicModel",
    "batch_at",
    "batches",
    "class_shares",
    "diversified",
    "diversified_risk",
    "dm_sgd",
    "dm_svi",
    "stratified",
    "unbiased_weights",
    "uniform",
    "weighted",
]
