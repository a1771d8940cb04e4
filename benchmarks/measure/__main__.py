"""Measure `survey` and `estimate`: their savings, their intervals and their speed."""

from pathlib import Path

from .. import datasets
from . import quality, speed

parser = datasets.parser(__doc__)
parser.add_argument("--parts", nargs="+", default=["quality"], choices=["quality", "speed"])
parser.add_argument("--quick", action="store_true", help="a miniature, on scikit-learn's digits")
parser.add_argument("--size", type=int, default=1_000_000, help="the rows for speed")
parser.add_argument("--figures", type=Path, default="docs/figures")

if __name__ == "__main__":
    arguments = parser.parse_args()
    if "quality" in arguments.parts and arguments.quick:
        quality.miniature()
    elif "quality" in arguments.parts:
        quality.report(arguments.data, arguments.figures)
    if "speed" in arguments.parts:
        speed.report(arguments.size)
