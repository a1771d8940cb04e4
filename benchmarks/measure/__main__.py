"""Measure `survey` and `estimate`: their savings, their intervals and their speed."""

from functools import partial
from pathlib import Path

from .. import datasets
from . import language_models, quality, questions, speed

_PARTS = ["quality", "questions", "language_models"]

parser = datasets.parser(__doc__)
parser.add_argument("--parts", nargs="+", default=_PARTS, choices=[*_PARTS, "speed"])
parser.add_argument("--quick", action="store_true", help="a miniature, on scikit-learn's digits")
parser.add_argument("--size", type=int, default=1_000_000, help="the rows for speed")
parser.add_argument("--figures", type=Path, default="docs/figures")

if __name__ == "__main__":
    arguments = parser.parse_args()
    reports = {
        "quality": partial(quality.report, arguments.data, arguments.figures),
        "questions": partial(questions.report, arguments.data),
        "language_models": partial(language_models.report, arguments.data),
        "speed": partial(speed.report, arguments.size),
    }
    if arguments.quick:
        quality.miniature()
    else:
        for part in arguments.parts:
            reports[part]()
