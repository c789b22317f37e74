"""What other files add to a reader's records: class names, image sizes, verified labels and a class hierarchy."""

import os
from dataclasses import replace

from detect_eval.data import Images
from detect_eval.errors import InputError, counted, listed, quoted
from detect_eval.io.class_lists import (
    apply_names,
    apply_names_by_folder,
    is_name_list,
    merge_spellings,
    names_near,
)
from detect_eval.io.data_yaml import pictures_of_labels, settings
from detect_eval.io.discovery import Found
from detect_eval.io.files import Files, base_name
from detect_eval.io.formats.format import Input
from detect_eval.io.formats.openimages import add_image_labels, with_hierarchy
from detect_eval.io.image_sizes import (
    Size,
    pictures_in,
    pictures_near,
    read_sizes,
    sample_has_stated_sizes,
    size_table_near,
    with_empty_images,
    with_listed_sizes,
    with_picture_sizes,
)
from detect_eval.io.names import as_number, by_name, matching_paths, pictures_of
from detect_eval.io.records import ReadOptions, Records, image_catalogue


def completed(records: Records, found: Found, options: ReadOptions) -> Records:
    """The records with what the options name, and with what plainly lies beside them."""
    files, data_yaml = found.given.files, found.given.data_yaml
    home = None if records.origin else found.home  # a converted file holds all that was found for it
    if not options.scored and records.classes is None and not options.names:
        merge_spellings(records)
    if options.image_labels and not add_image_labels(records, files.open(options.image_labels)):
        raise InputError(f"{options.image_labels}: has none of the images of {records.source}. Check the split.")
    if options.hierarchy:
        records = with_hierarchy(records, files.open(options.hierarchy))

    if names := options.names or (data_yaml if data_yaml and "names" in settings(files, data_yaml) else None):
        apply_names(records, files, names, stated=True, keeps_unlisted=options.keeps_faulty_records)
    elif home and _may_take_names(records, options):
        if lists := _lists_of_subfolders(records, found.given):
            apply_names_by_folder(records, files, lists)
        elif names := names_near(files, home, records, options):
            apply_names(records, files, names, stated=False)
    if not options.scored:
        _add_images(records, found, home, options)
    return records


def _may_take_names(records: Records, options: ReadOptions) -> bool:
    """Ids in COCO results and in most tables are a ground truth's, whatever list of names lies beside them."""
    if records.classes is not None or records.conventions.counts_from_one or records.conventions.numbers_frames:
        return False
    ids = [as_number(label) for label in records.category.values]
    is_numbered = all(isinstance(id, int) for id in ids)
    if is_numbered and records.conventions.takes_class_list:
        return True
    return not options.scored and (not is_numbered or 0 in ids)


def _lists_of_subfolders(records: Records, given: Input) -> list[str]:
    """The list of class names beside each label file, where they lie in several folders that each have one."""
    has_subfolders = given.kind == "rows" and any("/" in path for path in given.paths)
    folders = [os.path.dirname(path) for path in given.full_paths()] if has_subfolders else []
    if len(set(folders)) < 2 or len(folders) != len(records.image.values):
        return []
    lists = {folder: sorted(filter(is_name_list, given.files.listing(folder).files)) for folder in set(folders)}
    return [os.path.join(folder, lists[folder][0]) for folder in folders] if all(lists.values()) else []


def _add_images(records: Records, found: Found, home: str | None, options: ReadOptions) -> None:
    """Add the images without labels, and the sizes: first from a table, and then from the pictures."""
    files = found.given.files
    records.images = records.images or image_catalogue(records.image.values)
    of_layout = _pictures_of_the_layout(records, found)
    if of_layout:
        _note_labels_without_pictures(records, records.images, of_layout)
        _add_unlabelled(records, records.images, of_layout, anywhere=True)
    may_lack_images = records.conventions.omits_empty_images and not (found.complete or of_layout or records.origin)

    table = options.image_sizes
    if not (table or options.images or records.images.has_size().all()) and home:
        table = size_table_near(files, home)
    if table:
        _add_size_table(records, found, table, is_stated=bool(options.image_sizes), adds_images=may_lack_images)

    if options.images:
        may_sample = options.samples_pictures and not (may_lack_images or of_layout)
        if may_sample and sample_has_stated_sizes(files, options.images, records.images):
            return
        pictures = _stated_pictures(files, options.images)
        if may_lack_images:
            _add_unlabelled(records, records.images, pictures, anywhere=False)
    elif records.images.has_size().all() and (table or not found.given.is_folder):
        return  # only the labelling tools that write a file for each image are known to state wrong sizes
    else:
        pictures = of_layout or []
    if not pictures and home:
        pictures = pictures_near(files, home, found.given.full_paths(), records.images)
    if pictures:
        records.images = with_picture_sizes(files, records, pictures)


def _add_size_table(records: Records, found: Found, table: str, is_stated: bool, adds_images: bool) -> None:
    assert records.images is not None
    sizes = read_sizes(found.given.files.open(table))
    if is_stated:
        _require_some_image(table, sizes, records.images, records.source)
    if adds_images:
        _add_unlabelled(records, records.images, _of_this_split(sizes, found), anywhere=False)
    records.images = with_listed_sizes(records.images, sizes)
    records.note(f"image sizes from {base_name(table)}")


def _pictures_of_the_layout(records: Records, found: Found) -> list[str] | None:
    """Every picture of the split, where a data.yaml or YOLO's twin folders say which they are."""
    given = found.given
    is_yolo_folder = given.is_folder and records.conventions.counts_classes
    return (
        pictures_of_labels(given.files, given.folder) if found.pictures is None and is_yolo_folder else found.pictures
    )


def _require_some_image(table: str, sizes: dict[str, Size], images: Images, source: str) -> None:
    if len(images) and not any(matching_paths(images, list(sizes))):
        raise InputError(f"{table}: has none of the images of {source}, such as {quoted(images.title(0))}.")


def _add_unlabelled(records: Records, labelled: Images, pictures: list[str], anywhere: bool) -> None:
    records.images = with_empty_images(labelled, pictures, anywhere)
    if added := records.images.ids[len(labelled) :]:
        records.account = replace(records.account, unlabelled_pictures=[*records.account.unlabelled_pictures, *added])
        records.note(f"{counted(len(added), 'picture')} without labels taken as empty")


def _note_labels_without_pictures(records: Records, images: Images, pictures: list[str]) -> None:
    paths = matching_paths(images, pictures)
    if any(paths) and (alone := [id for id, path in zip(images.ids, paths, strict=True) if path is None]):
        records.unloadable = list(dict.fromkeys([*records.unloadable, *alone]))
        records.warn(
            f"has {counted(len(alone), 'label file')} without a picture ({listed(alone, 3)}). Ultralytics leaves "
            "such files out; other rules count their objects. Delete those that are stray copies.",
            code="labels-without-pictures",
        )


def _of_this_split(sizes: dict[str, Size], found: Found) -> list[str]:
    """A table of sizes may cover the whole data set. These are its images without labels in another split."""
    files, folder = found.given.files, os.path.abspath(found.given.folder)
    before, split, after = f"{folder}{os.sep}".rpartition(f"{os.sep}{found.split}{os.sep}")
    others = [os.path.join(before, other, after) for other in found.other_splits] if split else []
    labels = [
        path for place in others if files.is_folder(place) for path in files.under(place, (".txt", ".xml", ".json"))
    ]
    elsewhere = by_name(list(sizes), pictures_of(labels)) != -1
    return [name for name, is_elsewhere in zip(sizes, elsewhere.tolist(), strict=True) if not is_elsewhere]


def _stated_pictures(files: Files, folder: str) -> list[str]:
    files.enter(folder)
    if not files.is_folder(folder):
        raise InputError(f"{folder}: is not a folder. Give the folder that holds the pictures.", code="not-found")
    return pictures_in(files, folder)
