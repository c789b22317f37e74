"""What every command does around its own work.

A command is a function that takes a ``Run`` and its own options, and returns a ``Report``. Before the function, the
runner checks the outputs and the shared options. After it, the runner writes the report in the chosen format, gives
the warnings, and ends with the verdict of the gate. An error becomes a message and an exit code.
"""

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import click

from detect_eval import __version__
from detect_eval.cli.options import DATA_PATH, DROP_KEYWORDS, OUTPUT_PATH, RESAMPLING_KEYWORDS, Format, GroupedCommand
from detect_eval.cli.terminal import checked_streams, print_data, print_document, print_json, progress_bar, tell, warn
from detect_eval.errors import DetectEvalError, UsageError
from detect_eval.report.document import Document, Table, as_csv, as_markdown, as_text
from detect_eval.report.text import printable_lines

if TYPE_CHECKING:
    from detect_eval.analysis.explain import Explanation
    from detect_eval.analysis.gates.checks import Gate
    from detect_eval.analysis.uncertainty.comparison import Comparison
    from detect_eval.analysis.uncertainty.intervals import Intervals
    from detect_eval.analysis.uncertainty.ranking import Ranking
    from detect_eval.io.gate_rules import Rule
    from detect_eval.results import Result

_FORMAT_OF_ENDING: dict[str, Format] = {"json": "json", "csv": "csv", "md": "markdown"}
_BINARY_ENDINGS = ("xlsx", "xls", "ods", "docx", "pdf", "png", "jpg", "parquet")


class ExitCode(IntEnum):
    BAD_INPUT = 1
    BAD_USAGE = 2
    GATE_FAILED = 3
    BUG = 70  # EX_SOFTWARE of sysexits.h
    INTERRUPTED = 130


@dataclass(frozen=True)
class Report:
    """What a command found, in each form that --format can ask for."""

    document: Document  # for a terminal and for Markdown
    table: Table  # for CSV
    to_dict: Callable[[], dict[str, Any]]  # for JSON; called only then, as it may be large
    warnings: Sequence[str]
    notices: Sequence[str] = ()  # lines of the document that become warnings when it is not printed


@dataclass
class Run:
    """The options that commands share, checked before any file is scored."""

    format: Format
    output: str | None  # None for standard output
    html: str | None
    title: str | None  # of that page
    rules: list["Rule"]
    resampling: dict[str, Any]  # the stated keywords of the bootstrap
    options: dict[str, Any]  # the stated keywords of ``evaluate``
    gate: "Gate | None" = field(default=None, init=False)

    def check_gate(self, subject: "Result | Comparison", **resampling: Any) -> Document:
        """Apply the rules, if there are any, and return their section of the report. The runner does the rest."""
        if not self.rules:
            return []
        from detect_eval.analysis.gates import check_gate

        self.gate = check_gate(self.rules, subject, **resampling)
        return self.gate.document()

    def write_page(
        self,
        subject: "Result | Explanation | Comparison | Ranking",
        intervals: "Intervals | None" = None,
        top: int | None = None,
    ) -> None:
        """Write the page of --html, if that was given, with the verdict of the gate."""
        if not self.html:
            return
        with progress_bar("Writing the page") as progress:
            from detect_eval.report.html import picture_warnings, write_html

            pictures = self.options.get("image_dir")
            write_html(
                subject,
                self.html,
                pictures,
                title=self.title,
                intervals=intervals,
                gate=self.gate,
                top=top,
                progress=progress,
            )
        warn(picture_warnings(subject, pictures) if pictures else ())


class Command(GroupedCommand):
    """The function gets the options that its signature names. All the others go into its first argument, a ``Run``."""

    def invoke(self, ctx: click.Context) -> None:
        from detect_eval.io.source import remembering_inputs
        from detect_eval.parallel import using_threads

        assert self.callback is not None
        own_names = inspect.signature(self.callback).parameters
        own = {name: value for name, value in ctx.params.items() if name in own_names}
        shared = {name: value for name, value in ctx.params.items() if name not in own_names and value is not None}

        with remembering_inputs(), using_threads(shared.get("threads")):
            _check_outputs(self.params, ctx.params)
            run = _checked_run(shared)
            report: Report | None = self.callback(run, **own)
            if report:
                _deliver(report, run)
        if run.gate and not run.gate.passed:
            from detect_eval.analysis.gates.checks import gate_lines

            tell("gate failed", "\n".join(gate_lines(run.gate)))
            ctx.exit(ExitCode.GATE_FAILED)


def _check_outputs(params: Sequence[click.Parameter], values: dict[str, Any]) -> None:
    """Raise if two output flags clash, or if the guard of outputs refuses one. An option's type says what it is."""
    from detect_eval.io.output import is_stream, refuse_to_overwrite

    outputs: dict[str, str] = {}  # by flag
    data: list[str] = []
    others: list[str] = []
    for param in params:
        value = values[param.name or ""]
        words = [word for word in (value if isinstance(value, tuple | list) else [value]) if isinstance(word, str)]
        if param.type is DATA_PATH:
            data += words
        elif param.type is OUTPUT_PATH:
            if value and (param.name, value) != ("output", "-"):
                outputs[param.opts[-1]] = value
        elif not isinstance(param.type, click.Choice):
            others += [word.removeprefix("@") for word in words]

    flag_of_file: dict[str, str] = {}
    for flag, path in outputs.items():
        if path == "-":
            raise UsageError(f"{flag} needs a path. Standard output is for the report.")
        first_flag = flag if is_stream(path) else flag_of_file.setdefault(os.path.realpath(path), flag)
        if first_flag != flag:
            raise UsageError(f"{first_flag} and {flag} name the same file. Give each its own.")
    refuse_to_overwrite(outputs.values(), data, others)


def _checked_run(stated: dict[str, Any]) -> Run:
    """Each step takes its own options out of ``stated``. What is left is for ``evaluate``."""
    rules = _take_rules(stated)
    resampling = _take_resampling(stated)
    output, html = stated.pop("output", None), stated.pop("html", None)
    title = stated.pop("title", None)
    if title is not None and html is None:
        raise UsageError("--title is the heading of a page. Add --html FILE.")
    format = stated.pop("format", None) or _format_of(output or "")
    for keyword in ("classes", "images"):
        if keyword in stated:
            stated[keyword] = _names(stated[keyword], stated.get("encoding"))
    for keyword in {"area_ranges", "strata"} & stated.keys():
        stated[keyword] = dict(stated[keyword])
    return Run(format, None if output == "-" else output, html, title, rules, resampling, options=stated)


def _take_rules(stated: dict[str, Any]) -> list["Rule"]:
    has_baseline = "max_drop" in stated  # a command that has this option gets a tuple for it, though it be empty
    limits = {name: stated.pop(name) for name in ("fail_under", "fail_over", *DROP_KEYWORDS) if name in stated}
    file = stated.pop("gate", None)
    if not any(limits.values()) and file is None:
        return []
    from detect_eval.io.gate_rules import gate_rules, require_baseline

    rules = gate_rules(file=file, **limits)
    require_baseline(rules, has_baseline)
    return rules


def _take_resampling(stated: dict[str, Any]) -> dict[str, Any]:
    resampling = {name: stated.pop(name) for name in RESAMPLING_KEYWORDS if name in stated}
    if numbers := {name: value for name, value in resampling.items() if name not in ("group_by", "image_table")}:
        from detect_eval.analysis.uncertainty.bootstrap import Resampling

        Resampling(**numbers)  # to check them
    return resampling


def _format_of(output: str) -> Format:
    ending = output.rpartition(".")[2].lower()
    if ending == "html":
        raise UsageError(
            "--output cannot write HTML. evaluate, explain, compare and audit write a page with --html FILE."
        )
    if ending in _BINARY_ENDINGS and "." in output:
        raise UsageError(f"--output cannot write .{ending}. Use .csv, which spreadsheets open, or .json, .md or .txt.")
    return _FORMAT_OF_ENDING.get(ending, "table")


def _names(text: str, encoding: str | None) -> list[str]:
    """Names with commas between them, or those on the lines of an @FILE."""
    from detect_eval.io.source import open_source

    words = open_source(text[1:], encoding).text().splitlines() if text.startswith("@") else text.split(",")
    return [word.strip() for word in words if word.strip()]


def _deliver(report: Report, run: Run) -> None:
    from detect_eval.io.output import write_text

    if run.output:
        write_text(run.output, _as_file(report, run))
    elif run.format == "table":
        print_document(report.document)
    elif run.format == "json":
        print_json(_as_file(report, run))
    else:
        print_data(_as_file(report, run))
    warn(report.warnings)
    if run.output or run.format in ("json", "csv"):
        warn(report.notices)


def _as_file(report: Report, run: Run) -> str:
    from detect_eval.io.output import json_text
    from detect_eval.report.evaluation import warning_blocks

    match run.format:
        case "json":
            return json_text(report.to_dict() | ({"gate": run.gate.to_dict()} if run.gate else {}))
        case "csv":
            return as_csv(report.table)
        case "markdown":  # it is posted where standard error is not seen
            return as_markdown(report.document + warning_blocks(report.warnings, flags=True))
        case "table":
            return as_text(report.document, encoding="utf-8")


@contextmanager
def errors_as_messages() -> Iterator[None]:
    """End with a message and an exit code for what the user can mend. Any other exception passes: it is a bug."""
    try:
        yield
    except DetectEvalError as error:
        tell("error", error.notice)
        sys.exit(ExitCode.BAD_USAGE if isinstance(error, UsageError) else ExitCode.BAD_INPUT)
    except MemoryError:
        tell("error", "out of memory. Split the detections into shards and use --scheduler, or free some memory.")
        sys.exit(ExitCode.BAD_INPUT)


@contextmanager
def bugs_as_messages() -> Iterator[None]:
    """For the whole process, since Python's own exit code for an exception is the one that means bad input here."""
    try:
        yield
    except Exception:
        with checked_streams():
            click.echo(printable_lines(traceback.format_exc().rstrip()), sys.stderr)
            tell("internal error", f"this is a bug in detect-eval {__version__}. Please report it with this output.")
        sys.exit(ExitCode.BUG)
