"""Time jaxsel against its peers. Run nothing else meanwhile."""

import jax

from .. import datasets
from . import (
    compilation,
    coverage,
    design,
    first_calls,
    gradients,
    matching,
    sampling,
    sweeps,
    waiting,
)

parser = datasets.parser(__doc__)
parts = {
    "sampling": lambda: sampling.rows(),
    "design": lambda: design.rows(arguments.data),
    "matching": lambda: matching.rows(arguments.data),
    "sweeps": lambda: sweeps.rows(arguments.data),
    "gradients": lambda: gradients.rows(arguments.data),
    "coverage": lambda: coverage.rows(arguments.data),
    "compilation": lambda: compilation.rows(arguments.data),
    "first-calls": lambda: first_calls.rows(arguments.data),
    "waiting": lambda: waiting.rows(),
}
parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
parser.add_argument(
    "--generated", dest="data", action="store_const", const=None, help="use no files"
)
parser.add_argument("--cpu-devices", type=int, default=1, help="for sweeps to spread over")
arguments = parser.parse_args()
jax.config.update("jax_num_cpu_devices", arguments.cpu_devices)

print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}\n")
print(f"| work | peer | jaxsel, ms | peer, ms | speed-up | target |\n|{' --- |' * 6}")
for name in arguments.parts:
    for row in parts[name]():
        print(row, flush=True)
