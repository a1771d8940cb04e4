"""Samples for measuring, and the estimates that they allow."""

from ._estimate import Estimate, estimate
from ._info import SurveyInfo
from ._survey import survey
