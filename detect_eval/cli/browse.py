"""``detect-eval browse``."""

import os
import shlex
import sys
import threading
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import click

from detect_eval.cli.options import (
    DATA_PATH,
    ground_truth_argument,
    option,
    protocol_option,
    reading_options,
    score_threshold_option,
    scoring_options,
)
from detect_eval.cli.runner import Command, Run
from detect_eval.cli.terminal import progress_bar, warn
from detect_eval.errors import Option, counted
from detect_eval.report.text import printable

_PAGE = "The page"
_READING_OF_TRUTH = ("image_dir", "image_sizes", "split", "encoding", "image_labels", "hierarchy", "angle")


@click.command("browse", cls=Command, short_help="Look through the images and their mistakes, and fix labels.")
@ground_truth_argument
@click.argument("detections", metavar="[DT...]", type=DATA_PATH, nargs=-1)
@option(_PAGE, "--fixes", metavar="FILE", help="Where decisions are kept. By default NAME.fixes.json in this folder.")
@option(_PAGE, "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default, any free one.")
@option(_PAGE, "--no-open", is_flag=True, help="Only print the address, and start no browser.")
@option(_PAGE, "--title", metavar="TEXT", help="The heading. By default, the name of GT.")
@option(_PAGE, "--image-table", metavar="FILE", help="More fields to filter by: a table with a row for each image.")
@protocol_option()
@score_threshold_option("To start from: a number, or a file from 'thresholds'. By default, the one with the best F1.")
@scoring_options
@reading_options
def command(
    run: Run,
    ground_truth: str,
    detections: tuple[str, ...],
    protocol: str | None,
    fixes: str | None,
    port: int,
    no_open: bool,
    title: str | None,
    image_table: str | None,
) -> None:
    """Open a local page of the images of GT, with the hits, false positives and misses of each DT.

    Without DT it shows the labels and what audit finds. With several, it shows what changed from the first to the
    last. Decisions about labels go to a file of fixes, which convert applies. GT is never changed.

    \b
    detect-eval browse gt.json dt.json --images val/
    detect-eval browse gt.json old.json new.json --images val/
    detect-eval convert gt.json corrected.json --fixes gt.fixes.json
    """
    from detect_eval.io.coco.workers import reading_ahead

    threads = run.options.pop("threads", None)  # the runner has applied it
    fixes = fixes or _usual_fixes(ground_truth, run.options.get("split"))
    with reading_ahead(detections[0], None, threads) if detections else nullcontext() as first, progress_bar("Reading"):
        from detect_eval.browse.dataset import load_dataset
        from detect_eval.browse.ledger import Ledger
        from detect_eval.browse.server import LOOPBACK, application, listening_socket, server_of
        from detect_eval.io.output import refuse_to_overwrite

        refuse_to_overwrite([fixes], [ground_truth, *detections], [image_table])
        listener = click.get_current_context().with_resource(listening_socket(port))
        runs: list[Any] = [first, *detections[1:]] if detections else []
        runs = [runs] if runs and run.options.get("shards") else runs
        dataset = load_dataset(ground_truth, runs, protocol, image_table=image_table, **run.options)
        ledger = Ledger(dataset, fixes)
        export = _export_command(ground_truth, fixes, run.options)
        app = application(ledger, title, export)
        _ = dataset.fields  # a bad table is refused here, and not on the page
    warn(dataset.warnings)

    port = listener.getsockname()[1]
    is_remote = "SSH_CONNECTION" in os.environ
    click.echo(f"http://{LOOPBACK}:{port}/?token={app.token}")
    lines = [f"Decisions go to {fixes}, which holds {len(ledger.current().entries):,}. Ctrl+C stops the page."]
    lines += [f"From your own machine, first run: ssh -L {port}:{LOOPBACK}:{port} THIS_HOST"] * is_remote
    click.echo("\n".join(map(printable, lines)), err=True)
    if sys.stdout.isatty() and not no_open and not is_remote:
        address = f"http://{LOOPBACK}:{port}/?token={app.invitation()}"
        threading.Thread(target=click.launch, args=[address], daemon=True).start()
    with suppress(KeyboardInterrupt):  # that is how it is meant to end
        server_of(app).run([listener])
    if count := len(ledger.current().entries):
        click.echo(printable(f"{fixes} holds {counted(count, 'decision')}. To apply: {export}"), err=True)


def _usual_fixes(ground_truth: str, split: str | None) -> str:
    name = "labels" if ground_truth == "-" else Path(os.path.abspath(ground_truth)).name.lstrip(".").partition(".")[0]
    return ".".join(filter(None, (name, split and Path(split).name, "fixes.json")))


def _export_command(ground_truth: str, fixes: str, options: dict[str, Any]) -> str:
    """``convert`` must read the labels as they were read here."""
    words = ["detect-eval", "convert", ground_truth, "corrected.json", "--fixes", fixes]
    reading = [Option(*pair) for pair in options.items() if pair[0].startswith("gt_") or pair[0] in _READING_OF_TRUTH]
    return " ".join([shlex.join(words), *(own.as_flag() for own in reading)])
