"""From an input to its records: every format that may be its own is tried, and what was read is accounted for."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from detect_eval.errors import InputError, UsageError, counted, listed, quoted, suggestion
from detect_eval.io.companions import completed
from detect_eval.io.discovery import Found, discover
from detect_eval.io.formats import FORMATS, candidates
from detect_eval.io.formats.format import Fit, Format
from detect_eval.io.kept_ids import declare_classes, kept_ids_of, with_kept_ids
from detect_eval.io.records import ReadOptions, Records, ambiguous_readings
from detect_eval.io.splits import EVERY_SPLIT, records_of_split


def read_records(source: Any, options: ReadOptions) -> Records:
    """The one reading of a file, a folder, "-" for standard input, or data in memory."""
    first, *others = readings_of(source, options)
    if rivals := [other for other in others if other.account.format != first.account.format]:
        raise ambiguous_readings(first, rivals[0], options.option("format").name)
    return first


def readings_of(source: Any, options: ReadOptions) -> list[Records]:
    """Every way in which an input can be read, the likeliest first."""
    if options.format is not None and options.format not in FORMATS:
        raise UsageError(f"There is no format {options.format!r}. {suggestion(str(options.format), FORMATS)}")
    offers = discover(source, options)
    return _readings(offers[0], options) if len(offers) == 1 else _of_one_offer(str(source), offers, options)


def _readings(found: Found, options: ReadOptions) -> list[Records]:
    given, readings, faults = found.given, [], []
    for entry in candidates(given, options):
        if given.kind not in entry.kinds and (given.in_memory or len(given.paths) > 1):
            raise UsageError(f"{given.name}: is not of a kind that the format {entry.name} is read from.")
        if len(given.paths) > 1 and not entry.reads_folders:
            continue
        try:
            readings += [_accounted(records, entry, found, options) for records in entry.read(given, options)]
        except InputError as fault:
            faults.append(fault)
            if not readings and not options.format and entry.recognises(given, options) > Fit.POSSIBLE:
                break  # what is wrong with the likeliest reading must be said, not passed over
    if readings:
        return readings
    if faults:
        if given.kind == "json" and not given.in_memory:
            given.source.text()  # text in a code page is named as that, whatever the parser made of it
        raise faults[0]
    raise InputError(
        f"{given.name}: is in no format that is known. If it is one of them, name it with ",
        options.option("format"),
        ".",
        code="unknown-format",
    )


def _accounted(records: Records, entry: Format, found: Found, options: ReadOptions) -> Records:
    if records.origin in FORMATS:
        records.conventions = FORMATS[str(records.origin)].conventions
    elif not records.conventions.format:
        records.conventions = entry.conventions
    records.account = replace(
        records.account,
        format=records.origin or entry.name,
        counts_classes=records.conventions.counts_classes or (found.given.data_yaml is not None),
        files=max(len(found.given.paths), 1),
        split=found.split,
        other_splits=found.other_splits,
    )
    records.are_detections = options.scored
    records.warnings += found.warnings
    if records.variant:
        records.note(records.variant)
    if not options.scored:
        records = records_of_split(records, options.split)
        if options.split not in (None, EVERY_SPLIT) and records.account.split is None:
            records.warn(
                f"has no splits, so all of it was read and not only {quoted(options.split)}.", code="no-splits"
            )
        if records.score is not None:
            records.note("its scores are not used")
    if kept := kept_ids_of(found.given, entry.name, options):
        declare_classes(records, kept)
    records = completed(records, found, options)
    if kept:
        records = with_kept_ids(records, kept, found.given)
    _mark_side(records, entry, found)
    if found.left_out:
        records.note(f"left out {listed(found.left_out, 3)}")
    return records


def _mark_side(records: Records, entry: Format, found: Found) -> None:
    if records.score is None:
        if entry.conventions.is_for_labels or found.given.data_yaml:
            records.mark("labels")
    elif not (records.conventions.holds_both_sides or np.isnan(records.score).any()):
        records.mark("results")


def _of_one_offer(folder: str, offers: list[Found], options: ReadOptions) -> list[Records]:
    """Of the things in a folder, the one that suits the role. Several do only if they hold as many shapes."""
    suited: list[tuple[Found, list[Records]]] = []
    faults: list[tuple[Found, InputError]] = []
    for found in sorted(offers, key=lambda found: -len(found.given.paths)):
        try:
            readings = _readings(found, options)
        except InputError as fault:
            if fault.code != "swapped":  # that shows only that it is the other side's
                faults.append((found, fault))
        else:
            if len(readings[0]):
                suited.append((found, readings))
    if options.scored:  # beside results, files without scores are the labels
        suited = [offer for offer in suited if offer[1][0].account.plainly == "results"] or suited
    else:
        suited = [offer for offer in suited if offer[1][0].score is None]
    if faults and (not suited or len(faults[0][0].given.paths) >= len(suited[0][0].given.paths)):
        raise faults[0][1]
    if not suited:
        return _readings(offers[0], options)

    firsts = [readings[0] for _, readings in suited]
    formats = [records.account.format for records in firsts]
    if len(set(map(len, firsts))) > 1 or len(set(formats)) < len(formats):
        described = [
            f"{os.path.relpath(found.given.full_paths()[0], folder)} ({name}, {counted(len(records), 'shape')})"
            for (found, _), name, records in zip(suited, formats, firsts, strict=True)
        ]
        raise InputError(
            f"{folder}: holds several sets of data: {', '.join(described[:6])}. "
            "Name the files to read, or choose with ",
            options.option("format"),
            ".",
            code="several-inputs",
        )
    return suited[0][1]
