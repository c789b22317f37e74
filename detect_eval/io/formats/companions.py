"""What other files add to a reader's records: class names, image sizes, verified labels and a class hierarchy."""

import os
from pathlib import Path

from detect_eval.errors import InputError, quoted
from detect_eval.io.formats.class_names import apply_names, as_id, merge_spellings, names_near
from detect_eval.io.formats.folders import image_catalogue
from detect_eval.io.formats.image_sizes import (
    matching_paths,
    pictures_in,
    pictures_near,
    read_sizes,
    sizes_table_near,
    with_empty_images,
    with_sizes,
)
from detect_eval.io.records import Found, ReadOptions, Records

# These have no file or row for an image without objects, or are often saved without one.
_OMIT_EMPTY_IMAGES = ("yolo", "text", "dota", "table", "voc", "labelme")


def completed(found: Found, options: ReadOptions) -> Records:
    """The records with what the options name, and with what plainly lies beside them."""
    records = found.records
    if options.role == "ground truth" and records.classes is None and not options.names:
        merge_spellings(records)
    if options.image_labels or options.hierarchy:
        from detect_eval.io.formats.openimages import add_image_labels, with_hierarchy

        if options.image_labels and not add_image_labels(records, options.image_labels):
            raise InputError(f"{options.image_labels}: has none of the images of {records.source}. Check the split.")
        records = with_hierarchy(records, options.hierarchy) if options.hierarchy else records
    if names := options.names or found.names:
        apply_names(records, names, stated=True)
    elif found.home and _may_take_names(records, options) and (names := names_near(found.home, records)):
        apply_names(records, names, stated=False)
    if options.role == "ground truth" or options.images or options.image_sizes:
        _add_images(records, found, options)
    return records


def _may_take_names(records: Records, options: ReadOptions) -> bool:
    """Ids in COCO results and in most tables are a ground truth's, whatever list of names lies beside them."""
    if records.classes is not None or records.format == "coco":
        return False
    ids = [as_id(label) for label in records.category.values]
    numbered = all(isinstance(id, int) for id in ids)
    if records.format in ("yolo", "text") and numbered:
        return True
    return options.role == "ground truth" and (not numbered or 0 in ids)


def _add_images(records: Records, found: Found, options: ReadOptions) -> None:
    images = records.images or image_catalogue(records.image.values)
    open_ended = records.format in _OMIT_EMPTY_IMAGES and not found.complete and found.pictures is None
    if found.pictures:
        images = with_empty_images(images, found.pictures, anywhere=True)
    lacks_sizes = not images.has_size().all()
    table = options.image_sizes or (sizes_table_near(found.home) if found.home and lacks_sizes else None)
    if table and (options.image_sizes or not options.images):
        sizes = read_sizes(table)
        if options.image_sizes and not any(matching_paths(images, list(sizes))) and len(images):
            raise InputError(f"{table}: has none of the images of {records.source}, such as {quoted(images.title(0))}.")
        # A table that was only found may cover other splits too.
        if open_ended and (options.image_sizes or len(sizes) <= 2 * len(images)):
            images = with_empty_images(images, list(sizes), anywhere=False)
        images = with_sizes(images, sizes)
    if options.images and (open_ended or not images.has_size().all()):
        pictures = _stated_pictures(options.images)
        images = with_sizes(with_empty_images(images, pictures, anywhere=False) if open_ended else images, pictures)
    elif found.home and not images.has_size().all():
        images = with_sizes(images, found.pictures or pictures_near(found.home))
    records.images = images


def _stated_pictures(folder: Path) -> list[str]:
    if not os.path.isdir(folder):
        raise InputError(f"{folder}: is not a folder. Give the folder that holds the pictures.")
    return pictures_in(folder)
