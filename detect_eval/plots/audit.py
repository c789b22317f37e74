"""What a data set holds: its classes, the sizes of its objects, and how many an image has."""

import os
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter, ScalarFormatter

from detect_eval.analysis.audit import Audit
from detect_eval.analysis.audit.description import FEWEST_OBJECTS, SIZE_LIMITS, areas_in_pixels
from detect_eval.arrays import Floats
from detect_eval.diagnosis.label_faults import regions
from detect_eval.errors import require_type
from detect_eval.options import PathLike
from detect_eval.plots.style import GREY, MOST_ROWS, axes, finish, legend, line_style, literal, literals, save

_BINS = 40


def plot_class_counts(audit: Audit, ax: Axes | None = None) -> Axes:
    """The objects of each class, split by split. Past ``MOST_ROWS`` classes, of the largest and the smallest.

    >>> from detect_eval import audit
    >>> plot_class_counts(audit("datasets/example/gt.json")).get_title()
    'Objects by class'
    """
    require_type("audit", audit, Audit, "what audit returns")
    counts: dict[str, Floats] = {}
    for at, described in enumerate(audit.descriptions.values()):
        for row in (row for row in described.classes() if row["objects"]):
            counts.setdefault(row["name"], np.zeros(len(audit.splits)))[at] += row["objects"]
    names = sorted(counts, key=lambda name: -counts[name].sum())
    drawn = names if len(names) <= MOST_ROWS else names[: MOST_ROWS // 2] + names[-MOST_ROWS // 2 :]
    table = np.reshape([counts[name] for name in drawn], (len(drawn), len(audit.splits)))

    ax, rows = axes(ax, (6.4, max(1.5 + 0.24 * len(drawn), 3.4))), np.arange(len(drawn))
    height = 0.8 / len(audit.splits)
    bars = [
        ax.barh(rows - 0.4 + (at + 0.5) * height, column, height, color=line_style(at)["color"])
        for at, column in enumerate(table.T)
    ]
    if table.sum(1).max(initial=0) > 100 * table.sum(1).min(initial=np.inf):
        ax.set_xscale("log")
        ax.set_xlim(left=0.7)
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.axvline(FEWEST_OBJECTS, color=GREY, linestyle="--", linewidth=1)
    ax.set_yticks(rows, literals(drawn, 26), fontsize=9)
    ax.set_ylim(max(len(drawn), 1) - 0.4, -0.6)
    if len(bars) > 1 and drawn:
        legend(ax, [bar[0] for bar in bars], list(map(literal, audit.descriptions)), loc="lower right")
    share = f": the largest and smallest of {len(names):,}" if len(drawn) < len(names) else ""
    return finish(
        ax, f"Objects by class{share}", f"Objects (under the dashed line at {FEWEST_OBJECTS}, AP means little)"
    )


def plot_object_sizes(audit: Audit, ax: Axes | None = None) -> Axes:
    """How the square roots of the objects' areas are spread, with COCO's limits of small and large.

    >>> from detect_eval import audit
    >>> plot_object_sizes(audit("datasets/example/gt.json")).get_title()
    'Object sizes'
    """
    require_type("audit", audit, Audit, "what audit returns")
    sized = [split for split in audit.splits if not np.isnan(areas_in_pixels(split.truth)).all()]
    in_pixels, sides = bool(sized), {}
    for split in sized or audit.splits:
        area = areas_in_pixels(split.truth) if in_pixels else split.truth.objects.area
        sides[split.name] = np.sqrt(area[~regions(split.truth.objects) & (area > 0)])
    every = np.concatenate([*sides.values()])
    low, high = (every.min(), every.max()) if len(every) else (1, 1)
    ax = _histograms(ax, sides, np.geomspace(low / 1.1, high * 1.1, _BINS + 1))
    ax.set_xscale("log", base=2)
    ax.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    for limit in np.sqrt(SIZE_LIMITS) if in_pixels else ():
        ax.axvline(limit, color=GREY, linestyle="--", linewidth=1)
    unit = "in pixels (dashed: small, medium, large)" if in_pixels else "as a share of the image"
    return finish(ax, "Object sizes", f"Square root of the area, {unit}", "Share of objects")


def plot_objects_per_image(audit: Audit, ax: Axes | None = None) -> Axes:
    """How many objects the images hold.

    >>> from detect_eval import audit
    >>> plot_objects_per_image(audit("datasets/example/gt.json")).get_title()
    'Objects in an image'
    """
    require_type("audit", audit, Audit, "what audit returns")
    counts = {name: own.per_image.astype(np.float64) for name, own in audit.descriptions.items()}
    most = max(own.max() for own in counts.values())
    step = most // _BINS + 1
    ax = _histograms(ax, counts, np.arange(0, most + step + 1, step) - 0.5)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    return finish(ax, "Objects in an image", "Objects", "Share of images")


def _histograms(ax: Axes | None, values: dict[str, Floats], edges: Floats) -> Axes:
    """As shares, so that splits of different sizes can be compared."""
    ax, steps = axes(ax, (6.4, 3.4)), []
    for at, own in enumerate(values.values()):
        shares = np.histogram(own, edges)[0] / max(len(own), 1)
        ax.stairs(shares, edges, fill=True, color=line_style(at)["color"], alpha=0.15)
        steps.append(ax.stairs(shares, edges, **line_style(at)))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    if len(steps) > 1:
        legend(ax, steps, list(map(literal, values)))
    return ax


def audit_plots(audit: Audit) -> dict[str, Axes]:
    """By the stems of their files."""
    return {
        "classes": plot_class_counts(audit),
        "sizes": plot_object_sizes(audit),
        "objects-per-image": plot_objects_per_image(audit),
    }


def write_audit_plots(audit: Audit, folder: PathLike) -> list[Path]:
    """Write PNG files into the folder and return their paths.

    >>> from tempfile import TemporaryDirectory
    >>> from detect_eval import audit
    >>> with TemporaryDirectory() as folder:
    ...     [path.name for path in write_audit_plots(audit("datasets/example/gt.json"), folder)]
    ['classes.png', 'sizes.png', 'objects-per-image.png']
    """
    require_type("folder", folder, str | os.PathLike, "the path of a folder")
    return [save(ax, Path(folder, f"{stem}.png")) for stem, ax in audit_plots(audit).items()]
