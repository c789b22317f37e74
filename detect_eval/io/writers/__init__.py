"""Writing records in another format, whole or not at all.

A format's entry names its writers in ``written_as``. Each is the value ``WRITER`` of the module of that name here,
which loads only when it is asked for.
"""

import gzip
import os
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from typing import IO, cast

import numpy as np

from detect_eval.data import ATTRIBUTES
from detect_eval.errors import UsageError, listed
from detect_eval.io import kept_ids
from detect_eval.io.class_maps import class_names
from detect_eval.io.formats import FORMATS
from detect_eval.io.output import atomic_file, is_stream, refuse_to_overwrite, write_folder
from detect_eval.io.records import Records, image_catalogue
from detect_eval.io.writers.coco import encode, sections_of
from detect_eval.io.writers.entry import Export, Writer, Written

Contents = Mapping[str, Iterable[bytes]]  # by path

# The name of the format that reads what each writer writes.
READ_AS = {name: entry.name for entry in FORMATS.values() for name in entry.written_as}
_FILE_ENDINGS = (".json", ".gz", ".parquet", ".csv", ".xml", ".txt", ".yaml")


def writer_named(name: str) -> Writer:
    writer: Writer = import_module(f"{__name__}.{name}").WRITER
    return writer


def checked_path(name: str, path: str) -> str:
    """Where a writer's output goes: a format of one file gets its usual name within a folder."""
    writer = writer_named(name)
    if not writer.usual_name:
        if path == "-" or path.lower().endswith(_FILE_ENDINGS):
            raise UsageError(f"{path}: {name} is a folder of files. Give a folder, or a name that ends in .zip.")
    elif os.path.isdir(path) or path.endswith(("/", os.sep)):
        return os.path.join(path, writer.usual_name)
    elif path.lower().endswith((*_FILE_ENDINGS, ".zip")) and not path.lower().endswith(writer.endings):
        raise UsageError(f"{path}: a file of {name} ends in {listed(writer.endings)}. Give it such a name.")
    return path


def write_export(export: Export, name: str, path: str) -> list[str]:
    """Write to a path from ``checked_path``. Returns the paths that were written."""
    writer = writer_named(name)
    if export.records.cuboid is not None and not writer.holds_cuboids:
        _leave_out_cuboids(export, name)
    written = writer.write(export)
    files = dict(written.files)
    if not writer.holds_everything:
        stated = [attribute for attribute in ATTRIBUTES if getattr(export.records, attribute) is not None]
        if stated and not writer.holds_attributes:
            export.lose(f"The objects' {' and '.join(stated)}, for strata, are kept only by coco, csv and parquet.")
        ids = kept_ids.ENDING if writer.usual_name else f"{writer.label_folder}/{kept_ids.FILE_NAME}"
        files[ids] = [encode(_kept_ids(export, name, written))]
    if writer.usual_name:
        beside = {path + ending: content for ending, content in files.items() if not (ending and is_stream(path))}
        _write_files(beside)
        return list(beside)
    if path.lower().endswith(".zip"):
        _write_archive(files, path)
    else:
        write_folder(files, path)
    return [path]


def _leave_out_cuboids(export: Export, name: str) -> None:
    records = export.records
    if np.isnan(records.box).any():
        raise UsageError(f"{records.source}: holds 3-D boxes, and {name} cannot. Write parquet or csv.")
    export.lose("The 3-D boxes are kept only by parquet and csv.")
    export.records = replace(records, benchmark=None)  # whose headline they were


def write_records(records: Records, path: str) -> None:
    """Write Parquet if the path ends in .parquet, and else COCO JSON. Both hold everything that the records do."""
    images = records.images or image_catalogue(records.image.values)
    export = Export(records, images, list(map(str, class_names(records))))
    write_export(export, "parquet" if path.lower().endswith(".parquet") else "coco", path)


def _kept_ids(export: Export, name: str, written: Written) -> kept_ids.KeptIds:
    records = export.records
    return kept_ids.KeptIds(
        format_version=kept_ids.FORMAT_VERSION,
        format=READ_AS[name],
        scored=records.are_detections,
        pictures=list(written.pictures),
        image_ids=records.image.values,
        sizes=[(width, height) if width > 0 and height > 0 else None for width, height in export.images.size.tolist()],
        class_names=list(written.class_names),
        class_ids=records.category.values,
        from_corners=records.far_corner is not None,
        areas=[] if writer_named(name).holds_areas else kept_ids.stated_areas(records),
        sections=sections_of(records),
    )


def _write_files(files: Contents) -> None:
    """None takes its place until all are complete."""
    refuse_to_overwrite(files)
    with ExitStack() as stack:
        for path, content in files.items():
            file: IO[bytes] = stack.enter_context(atomic_file(path))
            if path.lower().endswith(".gz"):
                file = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0)))
            file.writelines(content)
            file.flush()


def _write_archive(files: Contents, path: str) -> None:
    with atomic_file(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, b"".join(content))
