"""Recognising an input's format, and handing it to that format's reader."""

import os
from typing import Any

from detect_eval.io.coco import read_coco, read_coco_data
from detect_eval.io.records import ReadOptions, Records
from detect_eval.io.source import open_source


def read_records(source: Any, options: ReadOptions) -> Records:
    """Read a file, a folder, "-" for standard input, COCO data in memory, or a data frame."""
    if isinstance(source, str | os.PathLike):
        return read_coco(open_source(source), options)
    return read_coco_data(source, options)
