"""Checking where a command will write, before it does any work."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from detect_eval.errors import UsageError
from detect_eval.io.output import refuse_to_overwrite

_REPORT_ENDINGS = (".html", ".md")
_REPORT_OPENING = b'{\n  "format_version"'


def check_outputs(outputs: Mapping[str, str | None], data: Iterable[str | None], others: Iterable[str | None]) -> None:
    """Raise if an output would replace an input or another output.

    Args:
        outputs: The path given with each flag.
        data: The files and folders that are scored. Any file in such a folder may be an input.
        others: Whatever else might name an input file.
    """
    inputs = ["/dev/stdin" if path == "-" else path for path in data if path]
    refuse_to_overwrite([path for path in outputs.values() if path != "-"], [*inputs, *others])
    flag_of: dict[Path, str] = {}
    for flag, path in outputs.items():
        if path == "-" and flag != "--output":
            raise UsageError(f"{flag} needs the name of a file. Standard output is for the report.")
        if not path or path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
            continue
        target = Path(os.path.realpath(path))
        if flag_of.setdefault(target, flag) != flag:
            raise UsageError(f"{flag_of[target]} and {flag} name the same file. Give each its own.")
        places = (*target.parents, *Path(os.path.abspath(path)).parents)  # a data set is often a folder of links
        inside = {os.path.realpath(place) for place in places} & set(map(os.path.realpath, inputs))
        if inside and os.path.isfile(target) and not _is_report(target):
            raise UsageError(f"{path} is in an input folder, and inputs are never changed. Write to another file.")


def _is_report(path: Path) -> bool:
    """Whether a file is plainly no input, so that a command can be run again."""
    with suppress(OSError), path.open("rb") as file:
        return path.suffix.lower() in _REPORT_ENDINGS or file.read(len(_REPORT_OPENING)) == _REPORT_OPENING
    return False
