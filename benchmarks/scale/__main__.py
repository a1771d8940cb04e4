"""Measure the selectors that have a large-pool path. Run nothing else meanwhile."""

from pathlib import Path

from .. import datasets
from . import any_k, budgets, cost, quality

parser = datasets.parser(__doc__)
parts = {
    "budgets": lambda: budgets.compare(arguments.data, arguments.figures, arguments.exact),
    "faiss": lambda: any_k.against_faiss(arguments.data),
    "tenth": lambda: any_k.a_tenth(arguments.size),
    "release": lambda: any_k.against_release(arguments.data),
    "explain": any_k.explaining,
    "file": any_k.from_a_file,
    "few": lambda: cost.few_picks(arguments.selectors, arguments.size),
    "working-set": lambda: quality.compare(arguments.data, arguments.splits),
}
parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
parser.add_argument("--selectors", nargs="+", default=cost.SELECTORS, choices=cost.SELECTORS)
parser.add_argument("--size", type=int, default=1_000_000)
parser.add_argument("--splits", type=int, default=3)
parser.add_argument("--figures", type=Path, default="docs/figures")
parser.add_argument("--exact", action="store_true", help="add exact=True to budgets; 6 GB")
arguments = parser.parse_args()
for name in arguments.parts:
    parts[name]()
