"""Pruning with labels, beside stratified random rows, CCS and cleanlab."""

from pathlib import Path

from .. import datasets
from . import cost, models, quality

parser = datasets.parser(__doc__)
parser.add_argument("--parts", nargs="+", default=["quality"], choices=["quality", "cost"])
parser.add_argument("--quick", action="store_true", help="a miniature on digits, with no figure")
parser.add_argument("--figures", type=Path, default="docs/figures")
parser.add_argument("--size", type=int, default=1_000_000, help="the rows of the cost part")
parser.add_argument("--classes", type=int, default=100, help="the classes of the cost part")
arguments = parser.parse_args()

if arguments.quick:
    quality.report(list(quality.measure("digits", quality.digits(), models.STEPS // 30)))
elif "quality" in arguments.parts:
    results = [
        result
        for name in quality.SETS
        for result in quality.measure(name, quality.load(arguments.data, name), models.STEPS)
    ]
    quality.report(results)
    quality.draw(results, arguments.figures / "prune.png")
if "cost" in arguments.parts:
    cost.compare(arguments.size, arguments.classes)
