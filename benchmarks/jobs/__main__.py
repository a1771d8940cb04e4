"""Measure tables, later rounds, regression, budgets, targets and re-ranking."""

from pathlib import Path

from .. import datasets
from . import budgets, labelling_tables, regression, reranking, rounds, targets

parts = {
    "tables": lambda: labelling_tables.report(arguments.data, arguments.pools),
    "rounds": lambda: rounds.report(arguments.data, arguments.seeds),
    "kept-graph": lambda: rounds.cost(arguments.data),
    "regression": lambda: regression.report(arguments.data),
    "budgets": lambda: budgets.report(arguments.data, arguments.seeds),
    "targets": lambda: targets.report(arguments.data, arguments.seeds),
    "reranking": lambda: reranking.report(arguments.data, arguments.figures),
    "latency": lambda: reranking.latency(),
}
parser = datasets.parser(__doc__)
parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--pools", type=int, default=10, help="for the tables")
parser.add_argument("--figures", type=Path, default="docs/figures")
parser.add_argument("--quick", action="store_true", help="re-ranking alone, on bundled digits")
arguments = parser.parse_args()
if arguments.quick:
    reranking.miniature()
else:
    for name in arguments.parts:
        parts[name]()
