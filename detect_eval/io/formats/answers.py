"""The raw answers of vision-language models: a record for each image, with its name and the text.

The models differ only in what ``_MODELS`` says of them. io/answer_text.py finds the boxes in the text.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from detect_eval.arrays import Bools, Floats, object_array
from detect_eval.data import Answers, Label
from detect_eval.errors import InputError, counted, listed
from detect_eval.geometry.frames import PATCH
from detect_eval.io import answer_text
from detect_eval.io.answer_text import Answer, florence_answer, json_answer, paligemma_answer
from detect_eval.io.formats import column_names as names
from detect_eval.io.formats.box_table import read_image_rows
from detect_eval.io.formats.coco import SECTIONS as COCO_SECTIONS
from detect_eval.io.formats.format import Fit, Format, Input
from detect_eval.io.formats.per_image import has_a_record_for_each_image
from detect_eval.io.records import SOLE_CLASS, Conventions, Labels, ReadOptions, Records
from detect_eval.io.tabular.cells import clean_label, is_missing, relabelled
from detect_eval.io.tabular.table import Table
from detect_eval.options import BoxFormat
from detect_eval.tensors import plain

Parser = Callable[[str], Answer]


class _Model(NamedTuple):
    name: str
    mark: re.Pattern[str]  # what its answers hold
    parse: Parser
    box_format: BoxFormat
    scale: str  # see geometry/frames.py
    called: str  # a pattern for what a column of models calls it


_PLAIN_KEYS = ("bbox", "box", "bounding_box")  # which a prompt may ask of any model
_GEMINI_JSON, _QWEN_JSON = (partial(json_answer, box_keys=(key, *_PLAIN_KEYS)) for key in ("box_2d", "bbox_2d"))
_ANY_JSON = partial(json_answer, box_keys=("box_2d", "bbox_2d", *_PLAIN_KEYS))
_QWEN_MARK = re.compile(r"bbox_2d\W{1,20}\d")
_MODELS = (
    _Model("gemini", re.compile(r"\bbox_2d\W{1,20}\d"), _GEMINI_JSON, "yxyx", "1000x1000", "gemini"),
    _Model("qwen2.5-vl", _QWEN_MARK, _QWEN_JSON, "xyxy", "smart-resize", r"qwen\W?2[._]?5"),
    _Model("qwen3-vl", _QWEN_MARK, _QWEN_JSON, "xyxy", "1000x1000", r"qwen\W?3(?!\d*b)"),
    _Model("florence-2", re.compile(r"<loc_\d"), florence_answer, "xyxy", "1000x1000", "florence"),
    # What Florence-2's processor makes of those tokens.
    _Model(
        "florence-2", re.compile(r"bboxes\W{1,20}\d"), partial(json_answer, box_keys=("bboxes",)), "xyxy", "pixels", ""
    ),
    _Model("paligemma", re.compile(r"<loc\d{4}>"), paligemma_answer, "yxyx", "1023x1023", "paligemma"),
)
_INPUT_SIZES = [(f"{word}_width", f"{word}_height") for word in ("input", "resized")]
_TOKEN_LIMIT = re.compile("length|max_?(output_?)?tokens", re.IGNORECASE)
_PAST_THE_GRID = 1010


class _Texts:
    """An input's answers, which every model of the family is offered."""

    def __init__(self, table: Table, column: str) -> None:
        self.table, self.column = table, column
        self.texts = [answer_text.final_text(_as_text(cell)) for cell in table.values(column)]
        marks = dict.fromkeys(model.mark for model in _MODELS)
        self.marked = {mark: sum(1 for text in self.texts if text and mark.search(text)) for mark in marks}
        self._parsed: dict[Parser, list[Answer]] = {}

    def parsed(self, parse: Parser) -> list[Answer]:
        if parse not in self._parsed:
            self._parsed[parse] = [Answer(is_cut_off=True) if text is None else parse(text) for text in self.texts]
        return self._parsed[parse]

    def possible_models(self) -> list[_Model]:
        """Those whose mark most answers bear, as far as a column of models or the numbers leave them possible."""
        most = max(self.marked.values())
        models = [model for model in _MODELS if most and self.marked[model.mark] == most]
        if len(models) < 2:
            return models
        column = self.table.find(*names.MODELS)
        stated = " ".join(map(str, self.table.labels(column).values[:100])) if column else ""
        named = [model for model in models if re.search(model.called, stated, re.IGNORECASE)]
        return named or [model for model in models if self._fits_grid(model)]

    def _fits_grid(self, model: _Model) -> bool:
        is_past = [max(box.numbers) > _PAST_THE_GRID for answer in self.parsed(model.parse) for box in answer.boxes]
        return model.scale != "1000x1000" or sum(is_past) <= max(0.05 * len(is_past), 2)


_texts: "WeakKeyDictionary[Input, _Texts | None]" = WeakKeyDictionary()


def _as_text(cell: Any) -> str:
    if not isinstance(cell, str) and is_missing(cell):
        return ""
    try:
        return answer_text.text_of_reply(cell.decode(errors="replace") if isinstance(cell, bytes) else plain(cell))
    except (RecursionError, ValueError):  # nested past all reason, or a number of thousands of digits
        return "?"


def _keys(given: Input) -> set[str]:
    """The first record may lack a key, as when its request failed."""
    return {*(name.partition(".")[0] for name in given.columns), *(given.head.keys if given.kind == "json" else ())}


def _texts_of(given: Input) -> _Texts | None:
    """None unless it has a column of answers."""
    if given not in _texts:
        keys = _keys(given)
        is_of_columns = names.any_of(keys, names.IMAGE_IDS, names.IMAGE_NAMES) and keys.isdisjoint(COCO_SECTIONS)
        is_likely = names.any_of(keys, names.ANSWERS) and (given.columns or is_of_columns)
        _texts[given] = _column_of_answers(_with_whole_answers(given.table)) if is_likely else None
    return _texts[given]


def _has_boxes_too(given: Input) -> bool:
    return names.has_box(given.columns) or bool(has_a_record_for_each_image(given))


def _with_whole_answers(table: Table) -> Table:
    """Parquet gives an answer that was saved as a dict as columns such as "answer.<OD>.bboxes"."""
    parts = [name for name in table.names if "." in name and names.any_of([name.partition(".")[0]], names.ANSWERS)]
    if not parts or table.find(*names.ANSWERS):
        return table
    keys = [name.rpartition(".")[2] for name in parts]
    rows = zip(*map(table.values, parts), strict=True)
    whole = object_array([dict(zip(keys, row, strict=True)) for row in rows])
    return replace(
        table,
        names=[*table.names, parts[0].partition(".")[0]],
        column=lambda place: table.column(place) if place < len(table.names) else whole,
    )


def _column_of_answers(table: Table) -> _Texts | None:
    """Of several, such as a prompt under "text" beside a "response", the one that holds boxes."""
    columns = [_Texts(table, column) for column in dict.fromkeys(filter(None, map(table.find, names.ANSWERS)))]
    with_boxes = [own for own in columns if any(own.marked.values())]
    varied = [own for own in with_boxes if len(set(own.texts)) > 1] or with_boxes  # a prompt may show an example
    if any(own.texts != varied[0].texts for own in varied):
        raise InputError(
            f"{table.source}: the columns {listed(own.column for own in varied)} all hold boxes. Keep the one with "
            "the model's answers, and rename the others.",
            code="several-inputs",
        )
    return next(iter(varied or columns), None)


def _recognises(name: str, given: Input, options: ReadOptions) -> Fit:
    """Beside boxes with scores, or in ground truth with boxes, a column of text is just another column."""
    keys = _keys(given)
    if not names.any_of(keys, names.ANSWERS):
        return Fit.NO
    has_boxes = _has_boxes_too(given)
    if (has_boxes and (not options.scored or names.any_of(keys, names.SCORES))) or not (texts := _texts_of(given)):
        return Fit.NO
    models = [model.name for model in texts.possible_models()]
    if not models:  # it is read only to say that the model must be named
        return Fit.LIKELY if name == _MODELS[0].name and options.scored and not has_boxes else Fit.NO
    return Fit.NO if name not in models else Fit.SURE if len(models) == 1 or has_boxes else Fit.LIKELY


def _read(name: str, given: Input, options: ReadOptions) -> list[Records]:
    texts = _texts_of(given)
    if texts is None:
        cause = f"{given.name}: needs a record for each image, with its name and the model's text as "
        raise InputError(cause + "answer, response, output or text.", code="missing-column")
    if not options.scored:
        cause = f"{given.name}: holds a model's answers. If the arguments are swapped, give the ground truth first."
        raise InputError(cause, code="swapped")
    if not (options.format or texts.possible_models()):
        raise InputError(
            f"{given.name}: the text in {texts.column!r} does not show which model wrote it. Name it with ",
            options.option("format"),
            f", as one of {', '.join(entry.name for entry in FORMATS)}.",
            code="unknown-format",
        )
    if not options.format and _has_boxes_too(given):
        raise InputError(
            f"{given.name}: has a model's answers in {texts.column!r}, and boxes beside them that may be the ground "
            "truth's. To score the answers, name the model, as in ",
            options.option("format", name),
            ". To score the boxes, state ",
            options.option("format", "per-image" if has_a_record_for_each_image(given) else "table"),
            ".",
            code="ambiguous-format",
        )
    model = max((model for model in _MODELS if model.name == name), key=lambda model: texts.marked[model.mark])
    is_stated_json = options.format and model.parse in (_GEMINI_JSON, _QWEN_JSON)
    return [_records(texts, model, texts.parsed(_ANY_JSON if is_stated_json else model.parse), options)]


def _records(texts: _Texts, model: _Model, answers: list[Answer], options: ReadOptions) -> Records:
    of_images = read_image_rows(texts.table, options)
    if model.scale == "smart-resize":
        of_images.input_size = _input_sizes(texts.table)
    kept = _distinct_rows(of_images, texts)
    boxes = [box for row in kept for box in answers[row].boxes]
    rows = np.repeat(np.array(kept, np.intp), [len(answers[row].boxes) for row in kept])

    records = of_images.take(rows)
    records.box = np.array([box.numbers for box in boxes], np.float64).reshape(-1, 4)
    records.box_format, records.scale = model.box_format, model.scale
    records.category = _labels([box.label for box in boxes], texts.table, rows.tolist())
    records.score = np.array([box.confidence for box in boxes], np.float64)
    records.mark("results")
    _account_for_answers(records, of_images, texts, {row: answers[row] for row in kept})
    return without_confidences(records) if not len(records) or np.isnan(records.score).any() else records


def without_confidences(records: Records) -> Records:
    """A model that states a confidence for only some of its boxes has given nothing to rank them all by."""
    stated = 0 if records.score is None else int((~np.isnan(records.score)).sum())
    records = replace(records, score=None, warnings=list(records.warnings))
    if stated:
        cause = f"only some boxes come with a confidence ({stated:,} here), so none is used."
        records.warn(cause, code="some-confidences")
    return records


def _labels(written: list[str], table: Table, rows: list[int]) -> Labels:
    """A box without a label is of the class that its record names, as when each prompt asks for one."""
    if "" in written and (column := table.find(*names.CLASS_NAMES, *names.CLASSES)):
        asked = table.labels(column)
        written = [label or str(asked.values[asked.codes[row]]) for label, row in zip(written, rows, strict=True)]
    labels = Labels.of(written)
    whole = (str(label).encode(errors="replace").decode() for label in labels.values)  # a cut may halve a character
    return relabelled((clean_label(label) or SOLE_CLASS for label in whole), labels.codes)


def _input_sizes(table: Table) -> Floats | None:
    """(N, 2) the size at which the model saw each image, where the records say."""
    for pair in _INPUT_SIZES:
        if len(columns := [column for name in pair if (column := table.find(name))]) == 2:
            size = np.column_stack([table.numbers(column) for column in columns])
            break
    else:
        column = table.find("image_grid_thw")
        if column is None or (grid := table.vectors(column)).shape[1] != 3:
            return None
        size = grid[:, :0:-1] * (PATCH // 2)
    return np.where(((size >= 1) & np.isfinite(size)).all(1, keepdims=True), size, np.nan)


def _distinct_rows(of_images: Records, texts: _Texts) -> list[int]:
    """An answer that stands twice for one image, as after a resumed run, counts once."""
    first: dict[tuple[int, str | None], int] = {}
    for row, key in enumerate(zip(of_images.image.codes.tolist(), texts.texts, strict=True)):
        first.setdefault(key, row)
    if repeats := len(of_images) - len(first):
        of_images.note(f"{counted(repeats, 'repeated answer')} counted once")
    if several := sum(count > 1 for count in Counter(image for image, _ in first).values()):
        cause = f"has several different answers for {counted(several, 'image')}, and the boxes of all are scored. "
        of_images.warn(cause, "That suits a prompt for each class, but not several tries.", code="several-answers")
    return list(first.values())


def _hit_the_limit(table: Table) -> Bools:
    """(N,) whether the record itself says so."""
    column = table.find("finish_reason", "stop_reason")
    if column is None:
        return np.zeros(len(table), np.bool_)
    reasons = table.labels(column)
    return np.array([bool(_TOKEN_LIMIT.search(str(reason))) for reason in reasons.values], np.bool_).take(reasons.codes)


def _account_for_answers(records: Records, of_images: Records, texts: _Texts, answers: dict[int, Answer]) -> None:
    hit_the_limit = _hit_the_limit(texts.table)
    cut_off = {row for row, answer in answers.items() if answer.is_cut_off or hit_the_limit[row]}
    bare = [row for row, answer in answers.items() if not (answer.boxes or row in cut_off)]
    unparsed = [row for row in bare if not answer_text.says_nothing_is_there(texts.texts[row] or "")]
    bad_boxes = sum(answer.bad_boxes for answer in answers.values())
    counts = Answers(
        total=len(answers),
        empty=len(bare) - len(unparsed),
        unparsed=len(unparsed),
        cut_off=len(cut_off),
        bad_boxes=bad_boxes,
        images=len(np.unique(of_images.image.codes)),
    )
    records.account = replace(records.account, answers=counts)
    if records.input_size is not None:
        records.note("input sizes from its records")

    def examples(rows: Any) -> str:
        images: list[Label] = [of_images.image.values[of_images.image.codes[row]] for row in rows]
        return listed(sorted(images, key=str), 3)

    if unparsed:
        cause = f"{len(unparsed):,} of its {counted(len(answers), 'answer')} could not be parsed ({examples(unparsed)})"
        records.warn(cause, ". Each counts as no detections.", code="unparsed-answers")
    if cut_off:
        cause = f"{len(cut_off):,} of its {counted(len(answers), 'answer')} stopped short ({examples(cut_off)})"
        records.warn(cause, ". Their complete boxes count. Raise the limit on new tokens.", code="cut-off-answers")
    if bad_boxes:
        records.warn(f"left out {counted(bad_boxes, 'box')} without four finite numbers.", code="left-out")


def _format(name: str) -> Format:
    is_like_another = any(model.name == name and model.mark is _QWEN_MARK for model in _MODELS)
    conventions = Conventions(name, names_images=False, needs_evidence=is_like_another)
    return Format(conventions, ("json", "table"), partial(_recognises, name), partial(_read, name))


FORMATS = list(map(_format, dict.fromkeys(model.name for model in _MODELS)))
