"""From a path to the annotation files of one split, with an account of the files that were left out."""

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from detect_eval.errors import InputError, Notice, counted, listed, quoted
from detect_eval.io.class_lists import is_name_list
from detect_eval.io.coco.workers import Parsing
from detect_eval.io.data_yaml import (
    TWINS_OF_IMAGES,
    YAML_SUFFIXES,
    Dataset,
    data_yaml_in,
    dataset_of_list,
    dataset_of_yaml,
    no_labels,
    settings,
)
from detect_eval.io.files import PICTURE_SUFFIXES, Files, base_name, has_suffix
from detect_eval.io.formats import FORMATS, candidates
from detect_eval.io.formats.column_names import has_box
from detect_eval.io.formats.format import Fit, Input
from detect_eval.io.formats.nuscenes import NUSCENES
from detect_eval.io.formats.nuscenes_tables import ANNOTATIONS, table_folders
from detect_eval.io.formats.per_image import lists_images
from detect_eval.io.formats.voc import image_sets_of, paths_of_image_set
from detect_eval.io.image_sizes import is_size_table
from detect_eval.io.records import ReadOptions
from detect_eval.io.source import Source
from detect_eval.io.splits import EVERY_SPLIT, Chosen, chosen_names, paths_of_split, split_in

_SUFFIXES = {
    "rows": (".txt",),
    "xml": (".xml",),
    "json": (".json", ".jsonl", ".ndjson", ".manifest", ".odgt"),
    "table": (".csv", ".tsv", ".parquet"),
}
_ANY_SUFFIX = tuple(suffix for suffixes in _SUFFIXES.values() for suffix in suffixes)
_LABEL_FOLDERS = {*map(str.lower, TWINS_OF_IMAGES), "annotations", "label_2", "label_02"}
_OWN_FOLDER = {"ground truth": "gt", "detections": "det"}  # of a MOTChallenge video
_USUAL_NOTES = re.compile(
    r"(readme[\w.]*|licen[cs]e|notes?|requirements|imgnamefile|label_?(map|colors)|train|(train)?val(id)?|test)\.txt",
    re.IGNORECASE,
)
_FILES_TO_PROBE = 20
_NUMBER = re.compile(r"[-+]?[\d.]*\d([eE][-+]?\d+)?%?")
_PART_OF_A_SET = re.compile(r"-\d+-of-\d+")  # as Hugging Face names the files of one split


@dataclass
class Found:
    """An input, with what its layout says about it."""

    given: Input
    home: str | None = None  # where to look for class names and image sizes
    pictures: list[str] | None = None  # every picture of the split, where the layout defines that
    complete: bool = False  # no picture outside its own files belongs to the split
    split: str | None = None
    other_splits: tuple[str, ...] = ()
    left_out: list[str] = field(default_factory=list)  # files that are of the kinds that hold annotations
    warnings: list[str] = field(default_factory=list)


def discover(source: Any, options: ReadOptions) -> list[Found]:
    """What to read for a file, a folder, a zip archive, "-" or data in memory. A folder may offer several things."""
    files = Files(options.encoding)
    if not isinstance(source, str | os.PathLike):
        return [Found(Input(source.name if isinstance(source, Source) else f"the {options.role}", files, value=source))]
    path = os.fspath(source)
    if path != "-":
        files.enter(path)
        if files.is_folder(path):
            return _in_folder(files, path, options)
    opened = files.open(path)
    if path == "-" or not (files.is_archived(path) or os.path.isfile(path)):  # a pipe can be read only once
        return [Found(Input(opened.name, files, value=opened))]
    if has_suffix(path, YAML_SUFFIXES):
        return _of_data_yaml(files, path, options)
    if _lists_pictures(opened):
        dataset = dataset_of_list(files, path)
        if dataset is None:
            raise no_labels(path, "the pictures that it lists")
        return [_of_dataset(files, path, dataset, None)]
    folder, name = os.path.split(path)
    given = Input(path, files, folder, [name], opened, begun=source if isinstance(source, Parsing) else None)
    return [Found(given, path, complete=opened.suffix in (".txt", ".xml", ".json"))]


def _lists_pictures(source: Source) -> bool:
    first_line = source.read(0, 4096).decode(errors="replace").strip().partition("\n")[0]
    return source.suffix == ".txt" and has_suffix(first_line.strip(), PICTURE_SUFFIXES)


def _of_data_yaml(files: Files, path: str, options: ReadOptions) -> list[Found]:
    if dataset := dataset_of_yaml(files, path, options.split):
        return [_of_dataset(files, path, dataset, path)]
    labels = os.path.join(os.path.dirname(path), "labels")
    if not files.is_folder(labels):
        raise no_labels(path, f"the split {quoted(options.split or 'val')}")
    # One split's labels, copied out with the data.yaml.
    found = _in_folder(files, labels, replace(options, split=options.split or _only_if_split(files, labels)))
    for each in found:
        each.given.name, each.given.data_yaml = path, path
    return found


def _only_if_split(files: Files, labels: str) -> str | None:
    """The data.yaml asks for val, so a lone folder of training labels must not stand in for it."""
    return "val" if any(split_in(name) == "train" for name in files.listing(labels).folders) else None


def _of_dataset(files: Files, source: str, dataset: Dataset, data_yaml: str | None) -> Found:
    home = os.path.commonpath([os.path.dirname(label) for label in dataset.labels])
    paths = sorted(label[len(home) :].lstrip(os.sep).replace(os.sep, "/") for label in dataset.labels)
    kept, warnings = _rows_among(files, home, paths)
    if not kept:
        raise InputError(f"{source}: its folder of labels holds no label files. Check the path.", code="not-found")
    given = Input(source, files, home, kept, is_folder=True, data_yaml=data_yaml)
    found = Found(given, source, dataset.pictures or None, split=dataset.split, other_splits=dataset.other_splits)
    found.left_out, found.warnings = _unexplained(paths, kept), [*dataset.warnings, *warnings]
    return found


def _in_folder(files: Files, folder: str, options: ReadOptions) -> list[Found]:
    """What a data.yaml names. Without one, an offer for each kind of file that one split's folders of labels hold."""
    root = _root_of(files, folder)
    if not options.scored and options.format in (None, NUSCENES.name) and (tables := table_folders(files, root)):
        return [_of_nuscenes(files, folder, tables, options.split)]
    data_yaml = None if options.scored else data_yaml_in(files, root)
    if data_yaml and _states_the_layout(files, data_yaml, options):
        return _of_data_yaml(files, data_yaml, options)

    selection = _select(files, folder, root, options)
    offers = _offers_of_each_kind(_Place(files, folder, root, selection.chosen), options)
    for found in offers:
        _account_for_the_rest(found, root, selection)
        if not (found.split or options.scored):
            found.split, found.other_splits = _split_of_folder(files, found.given.folder)
    return offers


def _of_nuscenes(files: Files, folder: str, tables: list[str], split: str | None) -> Found:
    """Its annotations stand for all of its tables. The rest of the folder, a million sensor files, is not walked."""
    versions = {os.path.basename(os.path.abspath(path)): path for path in tables}
    chosen = [version for version in versions if split in (version, version.rpartition("-")[2])] or list(versions)
    if len(chosen) > 1:
        cause = f"{folder}: holds the nuScenes tables of {listed(chosen)}. Give the folder of one."
        raise InputError(cause, code="several-inputs")
    given = Input(folder, files, versions[chosen[0]], [ANNOTATIONS], is_folder=True)
    return Found(given, complete=True, split=chosen[0], other_splits=tuple(sorted(versions.keys() - chosen)))


def _root_of(files: Files, folder: str) -> str:
    """An archive of a single folder stands for that folder."""
    listing = files.listing(folder)
    is_wrapped = files.is_archived(folder) and not listing.files and len(listing.folders) == 1
    return os.path.join(folder, listing.folders[0]) if is_wrapped else folder


class _Selection(NamedTuple):
    """Paths from the root of a folder."""

    chosen: Chosen  # those to read from
    of_this_split: list[str]  # of any kind, read or not
    outside_label_folders: set[str]


def _select(files: Files, folder: str, root: str, options: ReadOptions) -> _Selection:
    """Narrow a folder's files down to annotations, then to those in folders of labels, then to one split."""
    every, suffixes = _data_files(files, root), sum(_suffixes_by_kind(options), ())
    wanted = [path for path in every if has_suffix(path, suffixes) and not _is_a_companion(files, root, path)]
    labelled = [path for path in wanted if _is_in_a_label_folder(path, options)] or wanted
    chosen = paths_of_split(folder, labelled, options.split)
    of_other_splits = set(labelled).difference(chosen.paths)
    return _Selection(chosen, [path for path in every if path not in of_other_splits], set(wanted).difference(labelled))


def _suffixes_by_kind(options: ReadOptions) -> list[tuple[str, ...]]:
    return [_SUFFIXES[kind] for kind in (FORMATS[options.format].kinds if options.format else _SUFFIXES)]


def _offers_of_each_kind(place: "_Place", options: ReadOptions) -> list[Found]:
    offers = []
    for suffixes in _suffixes_by_kind(options):
        if paths := [path for path in place.chosen.paths if has_suffix(path, suffixes)]:
            offers += _offers(place._replace(chosen=place.chosen._replace(paths=paths)), options)
    if not offers:
        wanted = options.format or "annotation"
        raise InputError(f"{place.name}: holds no {wanted} files. Check the path.", code="not-found")
    voc_roots = [found for found in offers if image_sets_of(found.given)]  # its lists state the layout
    return [_of_image_set(voc_roots[0], options.split)] if voc_roots else offers


def _account_for_the_rest(found: Found, root: str, selection: _Selection) -> None:
    """Note the files that an offer leaves out, and warn of those that look like its own."""
    prefix = os.path.relpath(found.given.folder, root).replace(os.sep, "/") + "/"
    used = [prefix.removeprefix("./") + path for path in found.given.paths]
    found.left_out = [] if found.complete else _unexplained(selection.of_this_split, used)
    found.warnings += _rivals(found.given.files, root, selection.outside_label_folders, used)


def _states_the_layout(files: Files, data_yaml: str, options: ReadOptions) -> bool:
    """A data.yaml says where the labels are, unless they lie right beside it."""
    folder = os.path.dirname(data_yaml)
    listing = files.listing(folder)
    if options.format and "rows" not in FORMATS[options.format].kinds:
        return False
    beside = _rows_among(files, folder, [name for name in listing.files if has_suffix(name, (".txt",))])[0]
    return bool(listing.folders) and not beside and any(map(split_in, settings(files, data_yaml)))


def _data_files(files: Files, folder: str) -> list[str]:
    paths = []
    for prefix, listing in files.walk(folder):
        paths += [prefix + name for name in listing.files if has_suffix(name, _ANY_SUFFIX)]
        for name in listing.files:
            if "." not in name and (split_in(name) or name.lower() in _LABEL_FOLDERS) and "images" not in prefix:
                files.open(os.path.join(folder, prefix + name))  # raises for a link to a folder that is gone
    return sorted(paths)


def _is_in_a_label_folder(path: str, options: ReadOptions) -> bool:
    folders = path.lower().split("/")[:-1]
    return not _LABEL_FOLDERS.isdisjoint(folders) or _OWN_FOLDER[options.role] in folders[-1:]


def _is_a_companion(files: Files, folder: str, path: str) -> bool:
    return is_size_table(path) or (is_name_list(path) and not _holds_rows(files, os.path.join(folder, path)))


def _unexplained(paths: Sequence[str], used: Sequence[str]) -> list[str]:
    taken = set(used)
    return [path for path in paths if path not in taken and not is_name_list(path) and not is_size_table(path)]


def _holds_rows(files: Files, path: str) -> bool:
    """Whether a text file has a line that is mostly numbers, as no note, list of classes or list of pictures has."""
    for line in files.open(path).read(0, 1 << 16).decode(errors="replace").splitlines():
        words = re.split(r"[\s,;]+", line.strip())
        numbers = sum(bool(_NUMBER.fullmatch(word)) for word in words)
        if numbers >= 2 and 2 * numbers > len(words):
            return True
    return False


def _rows_among(files: Files, folder: str, paths: Sequence[str]) -> tuple[list[str], list[str]]:
    """The text files of annotations, and warnings about the others. A file is left out for what it holds.

    One that is numbered, as pictures are, is kept in any case: if it holds something else, that is an error.
    """
    kept, strange = [], []
    for path in paths:
        name, full = base_name(path), os.path.join(folder, path)
        is_usual = is_name_list(name) or bool(_USUAL_NOTES.fullmatch(name))
        is_numbered = any(map(str.isdigit, name))
        if (is_numbered and not is_usual) or _holds_rows(files, full):
            kept.append(path)
        elif not files.open(full).read().strip():  # an image without objects, unless it is an empty note
            kept += [] if is_usual else [path]
        elif not is_usual:
            strange.append(path)
    cause = f"{folder}: {listed(strange)} hold no rows of numbers, and were left out."
    return kept, [Notice(cause, code="left-out")] if strange else []


class _Place(NamedTuple):
    """Some files in a folder."""

    files: Files
    name: str  # the folder as it was given
    root: str  # what the paths start from
    chosen: Chosen

    def together(self, paths: Sequence[str]) -> Found:
        home = posixpath.commonpath([posixpath.dirname(path) for path in paths])
        folder = os.path.join(self.root, home) if home else self.root
        given = Input(self.name, self.files, folder, [path[len(home) :].lstrip("/") for path in paths], is_folder=True)
        return Found(given, folder, split=self.chosen.split, other_splits=self.chosen.others)

    def alone(self, path: str) -> Found:
        found = self.together([path])
        found.given.name, found.given.is_folder = os.path.join(self.root, path), False
        return found


def _offers(place: _Place, options: ReadOptions) -> list[Found]:
    """What files of one kind offer: together a file for each image or class, or each all of the records."""
    paths = place.chosen.paths
    if has_suffix(paths[0], (".txt",)):
        kept, warnings = _rows_among(place.files, place.root, paths)
        return [replace(place.together(kept), warnings=warnings)] if kept else []
    if any(_is_about_one_image(place.together([path]).given, options) for path in paths[:_FILES_TO_PROBE]):
        return [place.together(paths)]

    if len(paths) > 1:  # settings and logs lie among annotations
        paths = [path for path in paths if _is_recognised(place.alone(path).given, options)]
    stems = {path: _PART_OF_A_SET.split(base_name(path))[0] for path in paths}
    names = sorted(set(stems.values()))
    if len(names) > 1 and all(map(split_in, names)) and options.split != EVERY_SPLIT:
        own = chosen_names(place.name, names, options.split)
        others = dict.fromkeys(str(split_in(name)) for name in names if name not in own)
        paths = [path for path in paths if stems[path] in own]
        place = place._replace(chosen=Chosen(paths, split_in(own[0]), tuple(others)))
    if len(paths) > 1 and all(map(_PART_OF_A_SET.search, paths)):
        likeliest = candidates(place.alone(paths[0]).given, options)[0]
        if likeliest.reads_folders:
            return [place.together(paths)]
    return list(map(place.alone, paths))


def _is_about_one_image(given: Input, options: ReadOptions) -> bool:
    """Whether a file is one image's, in a format that has a file for each."""
    entries = [] if given.kind == "table" else candidates(given, replace(options, beside_truth=False))
    if not entries or not entries[0].reads_folders:
        return False
    return given.kind == "xml" or not lists_images(given.head)


def _is_recognised(given: Input, options: ReadOptions) -> bool:
    try:
        fits = [entry.recognises(given, options) for entry in candidates(given, options)]
    except InputError:
        return False
    # Any CSV file is likely a table, so it must have boxes too.
    return Fit.SURE in fits or (has_box(given.columns) if given.kind == "table" else Fit.LIKELY in fits)


def _rivals(files: Files, root: str, outside: set[str], used: Sequence[str]) -> list[str]:
    """A warning about files like those that were read, which lie in other folders than those of labels."""
    suffix = os.path.splitext(used[0])[1]
    explained = {"ImageSets", *_OWN_FOLDER.values()}
    rivals = [path for path in sorted(outside) if path.endswith(suffix) and "/" in path]
    rivals = [path for path in rivals if explained.isdisjoint(path.split("/"))]
    if suffix == ".txt" and not any(_holds_rows(files, os.path.join(root, path)) for path in rivals[:_FILES_TO_PROBE]):
        return []
    if not rivals or len(used) == 1:
        return []
    cause = f"{root}: only its folder of labels was read, and {counted(len(rivals), 'file')} outside it left out"
    return [Notice(f"{cause} ({listed(rivals, 3)}). To read those, give their folder.", code="left-out")]


def _split_of_folder(files: Files, folder: str) -> tuple[str | None, tuple[str, ...]]:
    """The split that a folder such as labels/val or valid/labels is, and those beside it."""
    here = os.path.abspath(folder)
    for place in (here, os.path.dirname(here)):
        parent, name = os.path.split(place)
        if split_in(name) and (place == here or os.path.basename(here).lower() in _LABEL_FOLDERS):
            try:
                beside = files.listing(parent).folders
            except InputError:
                break
            return name, tuple(other for other in beside if split_in(other) not in (None, split_in(name)))
    return None, ()


def _of_image_set(found: Found, split: str | None) -> Found:
    chosen = paths_of_image_set(found.given, split)
    if chosen is None:
        return found
    given = replace(found.given, paths=chosen.paths)
    return replace(found, given=given, complete=True, split=chosen.split, other_splits=chosen.others)
