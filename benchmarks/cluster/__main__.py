"""Measure the calls on Dask beside one process. Run nothing else meanwhile."""

import dask

from .. import datasets
from ..scale.budgets import BUDGETS
from . import cost, quality

MINIATURE, MINIATURE_PART = 5000, 1024


def main() -> None:
    parser = datasets.parser(__doc__)
    parts = {
        "quality": lambda: quality.compare(folder, arguments.sets, arguments.seeds),
        "duplicates": lambda: cost.duplicates(size or 500_000),
        "recall": lambda: cost.recall(size or 5_000_000),
        "growth": lambda: cost.growth(size or 10_000_000),
        "overhead": lambda: cost.overhead(size or 1_000_000),
    }
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    parser.add_argument("--sets", nargs="+", default=list(BUDGETS), choices=BUDGETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--size", type=int, help="rows, for every part but quality")
    parser.add_argument("--quick", action="store_true", help="a miniature, on generated data")
    arguments = parser.parse_args()
    folder, size = (None, MINIATURE) if arguments.quick else (arguments.data, arguments.size)
    with dask.config.set({"jaxsel.part-rows": MINIATURE_PART} if arguments.quick else {}):
        for name in arguments.parts:
            parts[name]()


if __name__ == "__main__":  # a worker imports this file
    main()
