"""The per-class table and the summary of one result."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from detect_eval.data import OTHER_LABELS
from detect_eval.errors import Option, UsageError, counted, suggestion, with_flags
from detect_eval.metrics import summary_named
from detect_eval.metrics.counts import score_rule
from detect_eval.protocols import Protocol
from detect_eval.report.document import Block, Bullets, Document, Heading, Table, as_html, as_text
from detect_eval.scorecard import Scorecard

_LONGEST_PATH = 60


def sorted_classes(rows: Sequence[dict[str, Any]], sort: str | None) -> list[dict[str, Any]]:
    """Class rows by a column: names and ids rising, numbers falling. ":asc" or ":desc" after it says otherwise."""
    if sort is None or not rows:
        return list(rows)
    name, _, direction = sort.partition(":")
    columns = {column.lower(): column for column in rows[0]} | {"class": "name", "dets": "detections"}
    if name.lower() not in columns or direction not in ("", "asc", "desc"):
        raise UsageError(f"Cannot sort by {sort!r}. {suggestion(name, rows[0])} It may end in :asc or :desc.")
    column = columns[name.lower()]
    falling = direction == "desc" or (not direction and column not in ("name", "id"))
    if column == "id":  # the order that they come in, also where ids mix numbers and text
        return list(rows)[:: -1 if falling else 1]
    defined = [row for row in rows if row[column] == row[column]]
    defined.sort(key=lambda row: row[column].casefold() if column == "name" else row[column], reverse=falling)
    return defined + [row for row in rows if row[column] != row[column]]


def _totals(result: Scorecard) -> dict[str, Any]:
    """The row for all classes: counts and P, R and F1 pooled, the rest averaged over classes."""
    recall = [row["AR"] for row in result.classes if not math.isnan(row.get("AR", math.nan))]
    return {
        **result.operating_point,
        "AR": math.fsum(recall) / len(recall) if recall else math.nan,
        **result.metrics,
        "id": None,
        "name": "all",
        "images": result.image_count,
        "objects": sum(row["objects"] for row in result.classes),
        "detections": sum(row["detections"] for row in result.classes),
    }


def full_table(result: Scorecard, sort: str | None = None) -> Table:
    """Every column of every class, for CSV."""
    columns, totals = list(result.classes[0]), _totals(result)
    thresholds = result.operating_point["score_threshold"]
    threshold_of = dict(zip(result.catalogue.ids, thresholds, strict=True)) if isinstance(thresholds, list) else None
    rows = [
        [*row.values(), threshold_of[row["id"]] if threshold_of else thresholds, result.protocol.name]
        for row in sorted_classes(result.classes, sort)
    ]
    footer = [*map(totals.get, columns), None if threshold_of else thresholds, result.protocol.name]
    return Table([*columns, "score_threshold", "protocol"], rows, footer)


def describe_protocol(protocol: Protocol) -> str:
    thresholds = [f"{threshold:.4g}" for threshold in protocol.iou_thresholds]
    levels = ", ".join(thresholds) if len(thresholds) <= 3 else f"{thresholds[0]} to {thresholds[-1]}"
    measured = f"{protocol.measure} {levels}{protocol.geometry.unit}{' (by class)' * bool(protocol.iou_by_class)}"
    if len(thresholds) == 1:
        measured = protocol.threshold_text(protocol.iou_thresholds[0])
    pooled = ", classes pooled" if protocol.class_agnostic else ""
    summary = summary_named(protocol.summary).description(protocol)
    rules = f"{protocol.iou_type}, {measured}, {summary}{pooled}"
    return f"Protocol {protocol.name}: {rules.removeprefix(f'{protocol.measure}, ')}"  # "distance" only once


def input_lines(*results: Scorecard, titles: Sequence[str] = ()) -> Bullets:
    """A line for the ground truth and for each model's detections, saying what was read."""
    is_agreement = len(results) == 1 and results[0].header.account.is_second_labelling
    titles = titles or (["Second"] if is_agreement else ["Detections"] if len(results) == 1 else ["A", "B"])
    accounts = {"First" if is_agreement else "Ground truth": results[0].inputs["ground_truth"]}
    accounts |= {title: result.inputs["detections"] for title, result in zip(titles, results, strict=True)}

    def line(title: str, source: str, read: str) -> str:
        return f"{title} {read}" if title == source else f"{title}: {_shortened(source)} {read}"

    return Bullets([line(title, account["source"], account["read"]) for title, account in accounts.items()])


def _shortened(path: str) -> str:
    """A long path by its end. The JSON report has it whole."""
    return path if len(path) <= _LONGEST_PATH else "..." + path[3 - _LONGEST_PATH :]


def describe_score_threshold(result: Scorecard) -> str:
    return score_rule(result.score_threshold) if result.has_scores else "every detection"


def describe_operating_point(result: Scorecard) -> str:
    overlap = result.protocol.threshold_text(result.operating_point["iou_threshold"])
    why = " (the threshold with the best F1)" if result.stated_threshold is None else ""
    return f"P, R and F1 are at {overlap} and {describe_score_threshold(result)}{why}."


def describe_missing_ap(result: Scorecard) -> str:
    if not result.layout.stands_in_for_ap:
        return ""
    if result.header.account.is_second_labelling:
        return (
            "This is the agreement of two labellings, so AP is undefined. P is the share of the second's objects that "
            "the first has too, and R the reverse. F1 and the mean overlap are the same in either order."
        )
    hint = " Ultralytics writes scores with save_conf=True." * (result.header.account.format == "yolo")
    return f"AP is undefined, since it ranks detections by their scores, and there are none to go by.{hint}"


def _unknown_label_blocks(unknown: Mapping[str, Any]) -> Document:
    if not unknown.get("labels"):
        return []
    rows = [list(row.values()) for row in unknown["labels"]]
    shown = f" ({len(rows)} of {unknown['distinct']:,})" * (len(rows) < unknown["distinct"])
    note = f"These count as false positives: {unknown['detections']:,} in all, in the row {OTHER_LABELS}."
    if unknown["class_map"]:
        note += f" To read them as the nearest classes, add {Option('class_map', unknown['class_map']).as_flag()}"
    return [
        Heading(f"Labels that the ground truth lacks{shown}"),
        Table(["label", "dets", "nearest class"], rows),
        note,
    ]


def result_document(
    result: Scorecard, sort: str | None = None, with_counts: bool = False, more: Sequence[Block] = ()
) -> Document:
    """The report. ``with_counts`` adds a table of TP, FP and FN, and ``more`` comes before the lines on the inputs."""
    document = _scores(result, sort, with_counts)
    if result.beside:
        document += _scores(result.beside, sort, with_counts)
    if not result.has_scores:
        document += [describe_missing_ap(result), *_unknown_label_blocks(result.details.get("unknown_labels", {}))]
    return [*document, *more, input_lines(result)]


def _scores(result: Scorecard, sort: str | None, with_counts: bool) -> Document:
    rows = [row for row in sorted_classes(result.classes, sort) if row["objects"] or row["detections"]]
    totals = _totals(result)
    is_agreement = result.header.account.is_second_labelling
    titles = {"objects": "first", "detections": "second"} if is_agreement else {"detections": "dets"}

    def table(columns: Sequence[str]) -> Table:
        header = ["class", *(titles.get(column, column) for column in columns)]
        cells = [[row.get(column) for column in ("name", *columns)] for row in (*rows, totals)]
        return Table(header, cells[:-1], cells[-1])

    protocol, layout = result.protocol, result.layout
    notes = [describe_operating_point(result)] if result.has_scores and "F1" in layout.table_columns(protocol) else []
    if unseen := len(result.classes) - len(rows):
        notes.append(f"Not shown: {counted(unseen, 'class')} with neither objects nor detections.")
    document: Document = [Heading(describe_protocol(protocol)), table(layout.table_columns(protocol)), " ".join(notes)]
    if with_counts:
        document.append(table(["TP", "FP", "FN"]))
    for block in layout.tables(protocol, result.catalogue, result.metrics | result.details):
        document.append(block if isinstance(block, str) else Table(*block))
    return document


def warning_blocks(warnings: Sequence[str], flags: bool = False) -> Document:
    """With ``flags``, options are shown as the command line has them."""
    shown = [with_flags(warning) if flags else str(warning) for warning in dict.fromkeys(warnings)]
    return [Heading("Warnings"), Bullets(shown)] if shown else []


def result_text(result: Scorecard) -> str:
    return as_text(result_document(result) + warning_blocks(result.warnings)).rstrip("\n")


def result_html(result: Scorecard) -> str:
    return as_html(result_document(result) + warning_blocks(result.warnings))
