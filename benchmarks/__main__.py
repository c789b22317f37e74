"""Run the benchmarks: all of them, or the ones that are named."""

from importlib import import_module

from benchmarks.harness import parser

BENCHMARKS = (
    "boxes",
    "shapes",
    "driving",
    "analysis",
    "training",
    "classifier",
    "commands",
    "browse",
    "readers",
    "scoreless",
    "scaling",
)

arguments = parser(__doc__)
arguments.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
options = arguments.parse_args()
if unknown := set(options.names) - set(BENCHMARKS):
    arguments.error(f"there is no benchmark {unknown.pop()!r}")
for name in options.names or BENCHMARKS:
    import_module(f"benchmarks.{name}").run(options)
