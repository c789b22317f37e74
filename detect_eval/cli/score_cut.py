"""The option that states a score cut."""

from collections.abc import Callable

import click

from detect_eval.cli.options import SCORING, Function, option


def cut_option(help: str) -> Callable[[Function], Function]:
    """``--score-threshold``: a number, or else the path of a file from ``thresholds``."""
    return option(SCORING, "--score-threshold", metavar="CUT", callback=_number_or_path, help=help)


def _number_or_path(ctx: click.Context, param: click.Parameter, value: str | None) -> float | str | None:
    try:
        return None if value is None else float(value)
    except ValueError:
        return value
