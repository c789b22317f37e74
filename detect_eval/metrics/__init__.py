"""From matches to numbers, and the registry of summaries: the families of metrics that a protocol can report."""

from importlib import import_module
from typing import TYPE_CHECKING

from detect_eval.options import SummaryName

if TYPE_CHECKING:
    from detect_eval.metrics.entry import Summary

# Each module names its entry SUMMARY, and is loaded when a protocol first asks for it.
MODULES: dict[SummaryName, str] = {
    "ap": "summary",
    "f1": "f1",
    "miss-rate": "miss_rate",
    "crowd": "crowd",
    "pq": "pq",
    "kitti": "kitti",
    "nuscenes": "nuscenes",
}


def summary_named(name: SummaryName) -> "type[Summary]":
    entry: type[Summary] = import_module(f"detect_eval.metrics.{MODULES[name]}").SUMMARY
    return entry
