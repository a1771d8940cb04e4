"""Pruning with labels, beside random rows, CCS and cleanlab."""

from .. import datasets
from . import cost, embeddings, mistakes, models, overlap, values

PARTS = ["embeddings", "overlap", "values", "mistakes", "cost"]
parser = datasets.parser(__doc__)
parser.add_argument("--parts", nargs="+", default=PARTS[:-1], choices=PARTS)
parser.add_argument("--quick", action="store_true", help="a miniature on digits")
parser.add_argument(
    "--no-peers", action="store_true", help="leave out the slow peers on embeddings"
)
parser.add_argument("--size", type=int, default=1_000_000, help="the rows of the cost part")
parser.add_argument("--classes", type=int, default=100, help="the classes of the cost part")
arguments = parser.parse_args()
folder, parts = arguments.data, [] if arguments.quick else arguments.parts

if arguments.quick:
    digits = embeddings.digits()
    embeddings.compare({"digits": digits}, models.STEPS // 30, with_peers=True)
    nines = digits._replace(labels=digits.labels // 9, truth=digits.truth // 9)
    overlap.compare({"nines": nines})
if "embeddings" in parts:
    sets = {name: embeddings.load(folder, name) for name in embeddings.SETS}
    embeddings.compare(sets, models.STEPS, with_peers=not arguments.no_peers)
if "overlap" in parts:
    overlap.compare({name: overlap.load(folder, name) for name in overlap.SETS})
    # With no penalty on their leaves, trees can diverge on kdd's class of nine rows.
    overlap.compare({"kdd, with a penalty": overlap.load(folder, "kdd")}, penalty=1)
if "values" in parts:
    values.compare({name: values.load(folder, name) for name in values.SETS})
if "mistakes" in parts:
    mistakes.compare(folder)
if "cost" in parts:
    cost.compare(arguments.size, arguments.classes)
