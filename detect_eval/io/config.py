"""Protocols and gates from TOML files."""

import tomllib
from typing import Any

from detect_eval.errors import InputError, UsageError, suggestion
from detect_eval.geometry import IouType
from detect_eval.io.source import read_text
from detect_eval.options import PathLike
from detect_eval.presets import preset
from detect_eval.protocols import Protocol

FORMAT_VERSION = 1


def read_toml(path: PathLike) -> dict[str, Any]:
    """The keys of a config file, less its optional ``version``, which is checked."""
    try:
        keys = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: this is not valid TOML: {error}.") from None
    if (version := keys.pop("version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(f"{path}: has version {version!r}; this detect-eval reads version {FORMAT_VERSION}.")
    return keys


def read_protocol(path: PathLike, iou_type: IouType | None = None) -> Protocol:
    """The preset that a file ``extends`` (COCO's by default), with the rules that the file changes."""
    rules = read_toml(path)
    known = ["extends", *Protocol.__struct_fields__]
    for key in rules:
        if key not in known:
            raise InputError(f"{path}: unknown key {key!r}. {suggestion(key, known)}")
    try:
        own_iou_type = rules.pop("iou_type", None)
        base = preset(str(rules.pop("extends", "coco")), iou_type or own_iou_type)
        return base.changed(**{"name": f"{base.name} (modified)", **rules})
    except UsageError as error:
        raise InputError(f"{path}: {error}") from None
