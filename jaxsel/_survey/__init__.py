"""`survey` draws a random sample for measuring, and `estimate` turns its answers into intervals.

`_survey.py` gives the steps of the draw, and `_interval.py` the formulas of the estimate.
"""

from ._estimate import Estimate, estimate
from ._info import SurveyInfo
from ._survey import survey
