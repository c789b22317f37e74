"""A COCO file that has been read into columns, and not yet into dicts."""

import json
import os
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from detect_eval.errors import DetectEvalError
from detect_eval.io.coco import read_coco
from detect_eval.io.records import ReadOptions, Records
from detect_eval.io.source import PathLike, open_source


class Stored(NamedTuple):
    text: bytes  # held, since the file may be a temporary one that is gone when the dicts are asked for
    records: Records | None  # None if it is not a file of objects or detections: captions, say, or a test set's index
    truth: Any = None  # for results, the COCO object that loaded them

    @classmethod
    def read(cls, path: PathLike, truth: Any = None) -> "Stored":
        os.stat(path)  # callers expect Python's own error for a missing file
        source = open_source(os.path.abspath(path))
        try:
            records = read_coco(source, ReadOptions(role="ground truth" if truth is None else "detections"))
        except DetectEvalError:
            return cls(source.read(), None, truth)
        text = source.read()
        # The reader also takes layouts that pycocotools does not; those get its answer.
        if truth is None:
            is_usual = records.images is not None and records.classes is not None
        else:
            is_usual = text[:4096].lstrip().startswith(b"[")
        return cls(text, replace(records, source=os.fspath(path)) if is_usual and len(records) else None, truth)

    def values(self) -> Any:
        try:
            return msgspec.json.decode(self.text)
        except msgspec.DecodeError:  # Python's parser takes NaN, and raises the error that callers expect
            return json.loads(self.text)


def stored_in(coco: Any) -> Stored | None:
    """The columns of a COCO object, for as long as nobody can have edited its dicts."""
    stored: Stored | None = vars(coco).get("_stored")
    return stored
