"""``detect-eval audit``."""

import click

from detect_eval.cli.options import (
    DATA_PATH,
    GATE,
    OUTPUT,
    READING,
    html_option,
    option,
    output_options,
    truth_reading_options,
)
from detect_eval.cli.runner import Command, Report, Run
from detect_eval.cli.terminal import progress_bar
from detect_eval.errors import UsageError
from detect_eval.report.document import Table


@click.command("audit", cls=Command, short_help="Check ground truth for faults, and describe it.")
@click.argument("ground_truths", metavar="GT...", type=DATA_PATH, nargs=-1, required=True)
@output_options
@html_option
@option(
    OUTPUT, "--top", type=click.IntRange(0), default=10, show_default=True, metavar="N", help="Examples of each kind."
)
@option(
    GATE,
    "--fail-on",
    multiple=True,
    metavar="KIND[=N]",
    help="Fail on more than N cases, by default 0. Such as any, empty_box or near_duplicate=5. Repeatable.",
)
@option("Other", "--threads", type=click.IntRange(1), metavar="N", help="By default, the CPUs available, up to 8.")
@option(READING, "--images", "folders", multiple=True, metavar="DIR", help="The pictures. Once, or once for each GT.")
@truth_reading_options
def command(
    run: Run,
    ground_truths: tuple[str, ...],
    folders: tuple[str, ...],
    top: int,
    fail_on: tuple[str, ...],
    plots: str | None,
) -> Report:
    """List what looks wrong in the ground truth GT, and describe what it holds. No model is needed.

    Several GT are splits, and are searched for each other's pictures. So are the splits of a data.yaml.

    \b
    detect-eval audit gt.json --images val/
    detect-eval audit data.yaml --html audit.html
    detect-eval audit train.json val.json --fail-on any -o findings.csv
    """
    if ground_truths.count("-") > 1:
        raise UsageError("Only one input can come from standard input (-).")
    run.options.pop("threads", None)  # the runner has applied it
    if fail_on:
        from detect_eval.analysis.audit.gate import limits_of

        limits_of(fail_on)  # a bad rule should not wait for the files
    with progress_bar("Auditing"):
        from detect_eval.analysis.audit import audit

        found = audit(*ground_truths, image_dir=folders, top=top, **run.options)
    document = found.document()
    if fail_on:
        run.gate = found.check(fail_on)
        document += run.gate.document()[: 1 if run.gate.passed else None]
    if plots:
        with progress_bar("Drawing"):
            from detect_eval.plots.audit import write_audit_plots

            write_audit_plots(found, plots)
    if run.html:
        with progress_bar("Writing the page"):
            from detect_eval.report.html.audit import write_audit_html

            write_audit_html(found, run.html, gate=run.gate, title=run.title)
    table = found.table() if run.format == "csv" else Table([], [])  # it has every case, which may be many
    return Report(document, table, found.to_dict, found.warnings)
