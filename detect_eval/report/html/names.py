"""What the page calls things. It may be passed on, so files lose the folders of the machine that wrote it."""

import os
import re
from collections.abc import Iterable
from pathlib import PureWindowsPath

from detect_eval.io.files import base_name

ALL = "all"  # in the page's data, the key that stands beside the classes' indices


def file_title(source: str) -> str:
    return base_name(source.rstrip("/\\")) or source


def image_title(name: str) -> str:
    """A name from the annotations as it is written, unless it is an absolute path."""
    return base_name(name) if PureWindowsPath(name).root else name


def without_folders(sentences: Iterable[str], paths: Iterable[str]) -> list[str]:
    """The sentences without the folders that lead to these paths, which also lead to the files beside them."""
    spellings = [spelling for path in paths for spelling in (path, os.path.abspath(path))]
    folders = {path[: found.end()] for path in spellings for found in re.finditer(r"(?<=.)[/\\]", path)}
    pattern = "|".join(map(re.escape, sorted(folders, key=len, reverse=True)))
    return [re.sub(rf"(?<![\w/\\])(?:{pattern})", "", sentence) for sentence in sentences]
