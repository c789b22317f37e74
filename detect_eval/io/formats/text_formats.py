"""Telling apart the formats that are folders of text files: YOLO, plain boxes, DOTA and per-class results."""

import os
from collections.abc import Sequence
from pathlib import Path

from detect_eval.io.formats.class_files import is_class_file, read_class_files
from detect_eval.io.formats.class_names import NAME_LISTS
from detect_eval.io.formats.data_yaml import data_yaml_near, skeleton
from detect_eval.io.formats.dota import is_dota_row, read_dota
from detect_eval.io.formats.folders import base_name, listed_lines
from detect_eval.io.formats.lines import Lines, is_number
from detect_eval.io.formats.score_column import looks_normalised
from detect_eval.io.formats.text import read_text_folder, sampled_numbers, sampled_score_place
from detect_eval.io.formats.yolo import read_yolo
from detect_eval.io.records import ReadOptions, Records

TEXT_FORMATS = ("yolo", "text", "dota", "voc-results")
_NOTES = ("readme", "license", "licence", "notes.txt", "requirements.txt")
_LISTS = ("train.txt", "val.txt", "valid.txt", "test.txt", "trainval.txt", "imgnamefile.txt")
_BOX_AND_SCORE = 5


def annotation_files(folder: Path, paths: Sequence[str]) -> list[str]:
    """The text files that are not notes, lists of classes or lists of pictures."""

    def is_other(path: str) -> bool:
        name = base_name(path).lower()
        if name in _LISTS:  # "train" is also a class
            return all(len(line.split()) < _BOX_AND_SCORE for line in listed_lines(folder / path)[:10])
        return name in NAME_LISTS or name.startswith(_NOTES)

    return [path for path in paths if not is_other(path)]


def read_text_files(
    folder: Path, paths: Sequence[str], source: Path, options: ReadOptions, data_yaml: Path | None = None
) -> Records:
    lines = Lines(folder, paths, source)
    by_class = options.format in (None, "dota") and _are_class_files(lines)
    if by_class or options.format == "voc-results":
        return read_class_files(lines, rotated=bool(lines.sample) and sampled_numbers(lines).shape[1] >= 9)
    format = options.format or ("yolo" if data_yaml else _format(lines, source))
    if format == "dota":
        return read_dota(lines, options)
    if format == "text":
        return read_text_folder(lines, options)
    if data_yaml is None and any(len(words) > 6 for words in lines.sample):
        data_yaml = data_yaml_near(source)
    return read_yolo(lines, options, skeleton(data_yaml) if data_yaml else None)


def _are_class_files(lines: Lines) -> bool:
    """By the devkits' file names, or else by files that are named in words and rows that begin with an image."""
    if all(map(is_class_file, lines.paths)):
        return True
    if not lines.sample or any(letter.isdigit() for path in lines.paths for letter in base_name(path)):
        return False
    images = {words[0] for words in lines.sample}
    numbered = all(sum(map(str.isdigit, image)) > 3 for image in images)
    return numbered and sampled_numbers(lines).shape[1] in (5, 9) and not is_dota_row(lines.sample[0])


def _format(lines: Lines, source: Path) -> str:
    rows = lines.sample
    if not rows:
        return "text"
    if 2 * sum(map(is_dota_row, rows[:100])) > len(rows[:100]):
        return "dota"
    numbers = sampled_numbers(lines)
    indexed = 2 * sum(is_number(words[0]) for words in rows) > len(rows)
    if not indexed or not looks_normalised(numbers[:, :4]):
        return "text"
    if numbers.shape[1] == _BOX_AND_SCORE and max(map(len, rows)) <= _BOX_AND_SCORE + 1:
        # Ultralytics always saves into a folder called labels.
        usual = "last" if "labels" in Path(os.path.abspath(source)).parts[-2:] else "first"
        return "yolo" if (sampled_score_place(lines, numbers) or usual) == "last" else "text"
    return "yolo"
