"""Telling a file's format from its first bytes."""

import re

from detect_eval.errors import InputError
from detect_eval.io.source import Source

HEAD_BYTES = 1 << 14
_KEY = re.compile(rb'"([A-Za-z_][\w ]{0,30})"\s*:')
_ORIGIN = re.compile(rb'"detect_eval":\s*\{[^{}]{0,500}"origin":\s*"([a-z-]{1,20})"')
_XML_ROOT = re.compile(rb"<([A-Za-z_][\w.-]*)")
_COCO_SECTIONS = {b"images", b"categories", b"info", b"licenses"}
_COCO_SHAPES = {b"bbox", b"segmentation", b"keypoints", b"rbox", b"poly", b"obb"}
_TABLE_BOXES = {b"xmin", b"x_min", b"x1", b"x", b"left", b"cx", b"x_center", b"xcenter", b"box", b"columns"}
_TABLE_CLASSES = {b"label", b"class", b"class_name", b"class_id", b"category", b"cls"}
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"7z\xbc\xaf", b"Rar!", b"BZh9", b"\xfd7zXZ")


def file_format(source: Source) -> str:
    """A name from FORMATS, or "lines" for rows of text whose kind their reader tells."""
    head = source.read(0, HEAD_BYTES)
    if head.startswith(b"PAR1"):
        return "table"
    if head.startswith(_ARCHIVES) or head[257:262] == b"ustar":
        raise InputError(f"{source.name}: is an archive or a workbook. Unpack it, or save the sheet as CSV.")
    if source.suffix in (".yaml", ".yml"):
        return "yolo"
    text = head.lstrip()
    if text.startswith(b"<") and (root := _XML_ROOT.search(re.sub(rb"(?s)<!--.*?(-->|$)", b"", text))):
        return "cvat" if root[1] == b"annotations" else "voc"
    if source.suffix in (".csv", ".tsv"):
        return "table"
    if text.startswith((b"{", b"[")) or source.suffix in (".json", ".jsonl", ".ndjson"):
        return _json_format({key.lower() for key in _KEY.findall(text)})
    return "lines" if source.suffix == ".txt" else "table" if text else "coco"


def origin_of(own_section: bytes) -> str | None:
    """The format that a converted file came from. It says how the file numbers its images and classes."""
    found = _ORIGIN.search(own_section)
    return found[1].decode() if found else None


def _json_format(keys: set[bytes]) -> str:
    if b"category_id" in keys and not keys.isdisjoint(_COCO_SHAPES) and b"image_id" in keys:
        return "coco"
    if keys >= {b"from_name", b"to_name"} or keys & {b"rectanglelabels", b"polygonlabels", b"was_cancelled"}:
        return "labelstudio"
    if keys & _COCO_SECTIONS:
        return "coco"
    if keys & {b"imagepath", b"imagedata", b"shape_type"} or keys >= {b"shapes", b"points"}:
        return "labelme"
    if keys & {b"annotations", b"completions", b"predictions"}:
        return "labelstudio" if b"data" in keys else "coco"
    return "table" if keys & _TABLE_BOXES or keys & _TABLE_CLASSES else "coco"
