"""COCO and LVIS JSON: ground truth, result lists, results inside a COCO object, and JSON Lines."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Floats
from detect_eval.errors import InputError
from detect_eval.io.coco.catalogue import add_catalogue
from detect_eval.io.coco.packing import BadRecord, Layout, Piece, piece_of_values
from detect_eval.io.coco.splitting import (
    BadJson,
    BadValue,
    Span,
    copier_of_bytes,
    first_record,
    likely_annotations,
    naming_bad_values,
    pieces_of_text,
    trimmed,
)
from detect_eval.io.coco.stand_ins import parsable
from detect_eval.io.coco.unpacking import records_of_pieces
from detect_eval.io.coco.workers import Job, Parsing, job_of
from detect_eval.io.records import ReadOptions, Records
from detect_eval.io.score_columns import could_be_scores, scores_among
from detect_eval.io.source import Source, naming_broken_text, reading
from detect_eval.parallel import thread_count

_VALUES_PER_PIECE = 1024
_BYTES_PER_READ = 1 << 24
_LISTS_OF_DETECTIONS = ("annotations", "predictions", "detections", "results")
_SECTIONS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_STAND_IN = b'"the records"'  # takes their place while the other sections are parsed


def read_coco(source: Source, options: ReadOptions, begun: Parsing | None = None) -> Records:
    """Read a file. ``begun`` comes from ``reading_ahead``, and is used if it is parsing what these options need."""
    with _faults_named(source):
        content = trimmed(source.read, source.size)
        if content.start >= content.end:
            raise InputError(f"{source.name}: the file is empty. A detector that found nothing should write [].")
        job = job_of(source, content, _layout(options))
        if job is not None:
            return _read_results(source, job, options, begun)
        try:
            return _read_object(source, options)
        except InputError:
            if not options.keeps_faulty_records or options.scored:
                raise
        with naming_bad_values():
            data = json.loads(source.read().decode())
        return read_coco_data(data, options, source.name)


def read_coco_data(data: Any, options: ReadOptions, name: str | None = None) -> Records:
    """Read a COCO dict or a list of result dicts. The data is not changed."""
    name = name or f"the {options.role}"
    with naming_broken_text(name):
        if isinstance(data, Mapping):
            return _with_sections(_read_annotations(data[_key_of_records(data, name, options)], name, options), data)
        if isinstance(data, list | tuple):
            _require_detections(name, options)
        records = _read_values(data, name, options)
        records.mark("results")
        return records


def _read_annotations(values: Any, name: str, options: ReadOptions) -> Records:
    try:
        return _read_values(values, name, options)
    except InputError:
        if not options.keeps_faulty_records or options.scored or not isinstance(values, list):
            raise
        mended = parsable(values, box_length=5 if options.angle else 4)
        if 2 * mended.changed > len(values):  # it is another kind of file, and the error says so better than a list
            raise
    records = _read_values(mended.annotations, name, options)
    records.mark_unparsed(mended.complaints)
    return records


def _with_sections(records: Records, sections: Mapping[str, Any]) -> Records:
    add_catalogue(records, sections)
    if records.score is None:
        records.mark("labels" if records.images and "annotations" in sections else "results")
    return records


def _noting_possible_scores(records: Records, first: Callable[[], Mapping[Any, Any]]) -> Records:
    """Detections without "score" may have it under another key. The first record shows."""
    if records.score is None and len(records):
        keys = []
        for key, value in first().items():
            keys += [str(key)] if could_be_scores(str(key), _as_numbers(value)) else []
            keys += [f"{key}.{inner}" for inner in scores_among(_as_object(value))]  # such as CVAT's "attributes"
        records.account = replace(records.account, possible_scores=tuple(keys))
    return records


def _as_object(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, msgspec.Raw) and bytes(value).startswith(b"{"):
        with suppress(ValueError, RecursionError):
            value = json.loads(bytes(value))
    return value if isinstance(value, Mapping) else {}


def _as_numbers(value: Any) -> Floats:
    try:
        return np.array([float(bytes(value).strip(b'"') if isinstance(value, msgspec.Raw) else value)])
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return np.zeros(0)


def _layout(options: ReadOptions) -> Layout:
    return Layout(options.scored, options.needed_column)


def _read_results(source: Source, job: Job, options: ReadOptions, begun: Parsing | None) -> Records:
    """A list of records, or JSON Lines."""
    _require_detections(source.name, options)
    if begun and (source.data is not None or begun.job != job):
        begun.abandon()
        begun = None
    if source.data is not None:
        pieces = pieces_of_text(copier_of_bytes(source.data), job.records, job.layout)
        parsed = _collected(pieces, source.name, options)
    else:
        with ExitStack() as cleanup:
            parsing = begun or Parsing(job, thread_count(), cleanup)
            parsed = _collected(parsing.pieces(), source.name, options)
    records = records_of_pieces(parsed, source.name, options)
    records.mark("results")
    return _noting_possible_scores(
        records, lambda: first_record(lambda *span: bytearray(source.read(*span)), job.records, job.layout)
    )


def _read_object(source: Source, options: ReadOptions) -> Records:
    """An object with the records in one of its sections. Each way to read it is slower than the one before."""
    text = source.read()
    if (records := _read_likely_annotations(text, source.name, options)) is not None:
        return records
    try:
        sections = _SECTIONS.decode(text)
    except msgspec.DecodeError:  # Python's parser takes NaN, and places any real fault
        with naming_bad_values():
            data = json.loads(text.decode())
        return read_coco_data(data, options, source.name)
    key = _key_of_records(sections, source.name, options)
    section = memoryview(sections[key])
    if section[0] != ord("["):
        raise InputError(f'{source.name}: "{key}" must be a list of records.')
    return _with_sections(_read_span(section, Span(1, len(section) - 1), source.name, options), sections)


def _read_likely_annotations(text: bytes, name: str, options: ReadOptions) -> Records | None:
    """Guess where the annotations lie, which spares a pass over them to find their end. None if the guess is wrong.

    It is right if the text parses with a stand-in for that span, the stand-in is then all of "annotations", and the
    span itself parses as records.
    """
    span = likely_annotations(text)
    if span is None:
        return None
    try:
        sections = _SECTIONS.decode(text[: span.start] + _STAND_IN + text[span.end :])
    except msgspec.DecodeError:
        return None
    if bytes(sections.get("annotations", b"")) == b"[%b]" % _STAND_IN:
        with suppress(BadJson):
            return _with_sections(_read_span(text, span, name, options), sections)
    return None


def _read_span(text: bytes | memoryview, span: Span, name: str, options: ReadOptions) -> Records:
    copy, layout = copier_of_bytes(text), _layout(options)
    records = _joined(pieces_of_text(copy, span, layout), name, options)
    return _noting_possible_scores(records, lambda: first_record(copy, span, layout))


def _read_values(values: object, name: str, options: ReadOptions) -> Records:
    if not isinstance(values, list | tuple):
        raise InputError(f"{name}: expected a list of COCO records, but found {type(values).__name__}.")
    layout, starts = _layout(options), range(0, len(values), _VALUES_PER_PIECE)
    pieces = (piece_of_values(list(values[start : start + _VALUES_PER_PIECE]), layout) for start in starts)
    records = _joined(pieces, name, options)
    return _noting_possible_scores(records, lambda: values[0] if isinstance(values[0], Mapping) else {})


def _joined(pieces: Iterable[Piece], name: str, options: ReadOptions) -> Records:
    return records_of_pieces(_collected(pieces, name, options), name, options)


def _collected(pieces: Iterable[Piece], name: str, options: ReadOptions) -> list[Piece]:
    """Run the parser to its end. The pieces before a bad record tell its number in the file."""
    parsed: list[Piece] = []
    try:
        parsed.extend(pieces)
    except BadRecord as fault:
        number = sum(piece.size for piece in parsed) + fault.index + 1
        raise _record_error(f"{name}, record {number}", fault.complaint, options) from None
    return parsed


def _key_of_records(sections: Mapping[str, object], name: str, options: ReadOptions) -> str:
    for key in _LISTS_OF_DETECTIONS if options.scored else ("annotations",):
        if key in sections:
            return key
    raise InputError(
        f'{name}: has no "annotations" list, so it holds no {options.role}. Check that this is the right file; '
        "the index of a test set has images but no annotations."
    )


def _require_detections(name: str, options: ReadOptions) -> None:
    if not options.scored:
        raise InputError(
            f'{name}: is a list of records, like a results file, but COCO ground truth is an object with "images", '
            '"annotations" and "categories". If the arguments are swapped, give the ground truth first.',
            code="swapped",
        )


def _record_error(where: str, complaint: str, options: ReadOptions) -> InputError:
    """The complaint may be in msgspec's words."""
    fix = "Each record needs image_id, category_id and bbox [x, y, width, height]"
    if options.scored:
        fix += ", and a number as its score if the detector gives one"
    cause = re.sub(r"Object missing required field `(\w+)`", r'the key "\1" is missing', complaint)
    return InputError(f"{where}: {cause}. {fix}.", code="bad-record")


@contextmanager
def _faults_named(source: Source) -> Iterator[None]:
    """Turn the faults of a file into errors that name it. Any other exception is a bug, and passes unchanged."""
    try:
        with reading(source.name), naming_broken_text(source.name):
            yield
    except BadJson as fault:
        line, column = _line_and_column(source, fault.offset)
        raise _syntax_error(source.name, line, column, fault.complaint) from None
    except json.JSONDecodeError as error:
        raise _syntax_error(source.name, error.lineno, error.colno, error.msg) from None
    except BadValue as fault:
        raise InputError(f"{source.name}: holds a value that cannot be read ({fault}).") from None
    except RecursionError:  # the parsers recurse, and nothing in this package does
        raise InputError(f"{source.name}: the JSON is nested too deeply to be annotations.") from None


def _line_and_column(source: Source, offset: int) -> tuple[int, int]:
    """Both count from 1. The file is read in parts, since it may be larger than memory."""
    line, line_start = 1, 0
    for start in range(0, offset, _BYTES_PER_READ):
        text = source.read(start, min(start + _BYTES_PER_READ, offset))
        if breaks := text.count(b"\n"):
            line += breaks
            line_start = start + text.rindex(b"\n") + 1
    return line, offset - line_start + 1


def _syntax_error(name: str, line: int, column: int, complaint: str) -> InputError:
    return InputError(
        f"{name}, line {line}, column {column}: this is not valid JSON ({complaint.removesuffix(' at')}). "
        "If the file was cut short or edited by hand, write it again."
    )
