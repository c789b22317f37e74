"""The ``detect-eval`` command. Commands import the engine only when they run, so that --help is quick."""

from importlib import import_module
from typing import Any

import click

from detect_eval import __version__
from detect_eval.cli.runner import ExitCode, errors_as_messages
from detect_eval.cli.terminal import checked_streams
from detect_eval.report.text import printable_lines

COMMANDS = ("evaluate", "explain", "compare", "thresholds", "classify", "audit", "browse", "convert")
_OUR_FLAG = {"--conf": "--score-threshold", "--iou": "--iou-thresholds"}  # Click would suggest what is spelt alike


class Commands(click.Group):
    """Each command is the ``command`` of the module of its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"detect_eval.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def main(self, *args: Any, **settings: Any) -> Any:
        with checked_streams(), errors_as_messages():
            return super().main(*args, **settings)

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except click.UsageError as error:  # Click repeats spare arguments, such as file names, as they are
            raise click.UsageError(printable_lines(_message(error)), error.ctx) from None
        except KeyboardInterrupt:
            ctx.exit(ExitCode.INTERRUPTED)


def _message(error: click.UsageError) -> str:
    if isinstance(error, click.NoSuchOption) and error.ctx and (meant := _OUR_FLAG.get(error.option_name)):
        has_flag = any(meant in param.opts for param in error.ctx.command.params)
        return f"No such option {error.option_name!r}." + f" Did you mean {meant!r}?" * has_flag
    return error.format_message()


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="detect-eval")
def main() -> None:
    """Evaluate object detectors and classifiers.

    Exit codes: 0 done, 1 bad input or a failed write, 2 bad usage, 3 a gate failed, 70 a bug.
    """
