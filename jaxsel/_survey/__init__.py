"""Samples for measuring, and the estimates that they allow."""

from ._columns import SurveyInfo
from ._estimate import Estimate, estimate
from ._survey import survey
