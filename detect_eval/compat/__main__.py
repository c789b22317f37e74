"""``python -m detect_eval.compat SCRIPT [ARGS ...]`` runs a script on the drop-in; ``-m MODULE`` runs a module."""

import os
import runpy
import sys
from importlib.util import find_spec

from detect_eval.compat import install

_USAGE = """usage: python -m detect_eval.compat SCRIPT [ARGS ...]
       python -m detect_eval.compat -m MODULE [ARGS ...]

Runs it as Python would, with pycocotools and faster_coco_eval scored by detect-eval."""


def main(words: list[str]) -> int:
    """Everything after the script is the script's own, and so is the exit status if it sets one."""
    is_module = words[:1] == ["-m"]
    arguments = words[is_module:]
    if words[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return 0
    if not arguments or arguments[0].startswith("-"):
        print(_USAGE, file=sys.stderr)
        return 2
    target = arguments[0]
    if not (find_spec(target.partition(".")[0] or "?") if is_module else os.path.exists(target)):
        print(f"{target}: no such {'module' if is_module else 'script'}.", file=sys.stderr)
        return 2

    install()
    sys.argv[:] = arguments
    if is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        if not sys.flags.safe_path:
            sys.path[0] = os.path.dirname(os.path.realpath(target))  # in the place of the working folder
        runpy.run_path(os.path.abspath(target), run_name="__main__")  # __file__ must outlast a chdir
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
