"""What a model can tell any selector: its uncertainty as `importance`, and its gradients as data.

The selectors that take predictions directly are `jaxsel.fisher`, `jaxsel.badge` and
`jaxsel.query_by_committee`.
"""

from ._committee import query_by_committee
from ._fisher import FisherInfo
from ._gradient_features import gradient_features
from ._uncertainty import entropy_importance, margin_importance

__all__ = ["FisherInfo", "entropy_importance", "gradient_features", "margin_importance"]
