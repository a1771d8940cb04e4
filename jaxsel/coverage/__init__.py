"""Methods that leave every item near a pick.

The selectors themselves are `jaxsel.facility_location`, `jaxsel.k_center`, `jaxsel.kmeans` and
`jaxsel.lcmd`.
"""

from ._kmeans import KmeansInfo

__all__ = ["KmeansInfo"]
