"""Gradients through a selection: how noisy they are, and what they learn about labelling."""

from .. import datasets
from . import labelling, variance

parser = datasets.parser(__doc__)
parts = {"variance": variance.report, "labelling": lambda: labelling.report(arguments.data)}
parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
arguments = parser.parse_args()
for name in arguments.parts:
    parts[name]()
