"""Ground truth and detections on one image."""

import os
from collections.abc import Sequence

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike
from PIL import Image

from detect_eval.analysis.arguments import (
    Inputs,
    class_thresholds,
    result_of,
)
from detect_eval.arrays import Anything, Floats
from detect_eval.data import Images, Label
from detect_eval.errors import UsageError, quoted, suggestion
from detect_eval.geometry.entry import Outline
from detect_eval.io.pictures import PictureFolder, open_picture, pixels_per_unit
from detect_eval.matching import FP
from detect_eval.options import PathLike, ScoreThreshold
from detect_eval.plots.style import axes, finish, legend, literal
from detect_eval.report.document import DETECTION_COLOUR, TRUTH_COLOUR
from detect_eval.results import Result

_FONT = 8
_LONG_SIDE = 9  # inches
_ROOMY = 25  # a label may lie on an object that is this many times its own area
_MOST_LABELS = 200

Drawn = tuple[Outline, str, bool]  # the shape, its label, and whether it is a mistake


def plot_overlay(
    result: Result | Inputs,
    image: Label,
    picture: PathLike | Image.Image | ArrayLike | None = None,
    ax: Axes | None = None,
    *,
    score_threshold: ScoreThreshold = None,
    labels: bool = True,
) -> Axes:
    """One image's objects (solid blue) and detections (dashed orange), in the geometry that was scored.

    3-D boxes are seen from above, with a line to their front.
    Misses and false positives are drawn bold. A label that has no room beside its shape is left out.

    Args:
        image: The image's id or file name.
        picture: The folder of pictures, a picture's file, or its pixels. Without it, the background is blank.
        score_threshold: Detections below it are not drawn. By default the result's own score threshold.

    >>> inputs = "datasets/example/gt.json", "datasets/example/model_a.json"
    >>> plot_overlay(inputs, 1, labels=False).get_title()
    'street_001.png'
    """
    result = result_of(result)
    index = _image_index(result.truth.images, image)
    if result.protocol.geometry.from_above:
        if picture is not None:
            raise UsageError("3-D boxes are drawn from above, on no picture. To draw 2-D boxes, score iou_type='bbox'.")
        picture, result = result.ground_plan.open(index), result.on_plan(result.ground_plan)
    truth = result.truth
    pixels = _pixels(picture, truth.images, index)
    objects, detections = _shapes(result, index, class_thresholds(result, score_threshold))
    if pixels is not None:
        size = pixels.shape[1], pixels.shape[0]
    elif truth.normalised or truth.images.has_size()[index]:
        size = (1000, 1000) if truth.normalised else tuple(truth.images.size[index])
    else:
        size = tuple(1.05 * np.max([(1, 1), *(shape.bounds[1] for shape, *_ in objects + detections)], 0))
    ax = axes(ax, tuple(np.maximum(np.multiply(size, _LONG_SIDE / max(size)), (5, 1)) + np.array([0.2, 0.9])))
    if pixels is not None:
        ax.imshow(pixels, cmap="gray", extent=(0, size[0], size[1], 0))
    ax.set(xlim=(0, size[0]), ylim=(size[1], 0), aspect="equal", xticks=[], yticks=[], facecolor="#F2F2F2")
    ax.spines[:].set_visible(False)

    factor, handles, names = pixels_per_unit(truth, index, size), [], []
    tagged: list[tuple[Floats, str, str, bool]] = []
    for drawn, colour, dashes, name in (
        (objects, TRUTH_COLOUR, "solid", "ground truth (bold: missed)"),
        (detections, DETECTION_COLOUR, "dashed", "detection (bold: false)"),
    ):
        shapes = [(shape.scaled(factor), text, wrong) for shape, text, wrong in drawn]
        _draw(ax, shapes, colour, dashes)
        tagged += [(shape.bounds, text, colour, wrong) for shape, text, wrong in shapes]
        handles += ax.plot([], [], color=colour, linestyle=dashes, linewidth=2)
        names.append(name)
    legend(ax, handles, names, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2)
    finish(ax, literal(truth.images.title(index), 60), grid=False)
    if labels and tagged:
        _label(ax, sorted(tagged, key=lambda tag: not tag[3]), size)
    return ax


def _image_index(images: Images, image: Label) -> int:
    for labels, wanted in ((images.ids, image), (images.names, image), (list(map(str, images.ids)), str(image))):
        if wanted in labels:
            return labels.index(wanted)
    titles = map(images.title, range(len(images)))
    raise UsageError(f"There is no image {quoted(image)}. {suggestion(str(image), titles)}")


def _pixels(picture: PathLike | Image.Image | ArrayLike | None, images: Images, index: int) -> Anything | None:
    if isinstance(picture, str | os.PathLike):
        folder = os.path.isdir(picture)
        picture = PictureFolder(picture, images).open(index) if folder else open_picture(picture, images.size[index])
    if picture is None:
        return None
    pixels = np.asarray(picture.convert("RGB") if isinstance(picture, Image.Image) else picture)
    if pixels.ndim != 2 and pixels.shape[2:] not in ((3,), (4,)):
        raise UsageError(f"The picture has the shape {pixels.shape}. Give (height, width) or (height, width, 3).")
    return pixels


def _shapes(result: Result, image: int, thresholds: Floats) -> tuple[list[Drawn], list[Drawn]]:
    matches, objects, found = result.matches, result.truth.objects, result.detections
    iou_index, names = result.threshold_index(), result.truth.classes.names
    kept = (found.image.take(matches.rows) == image) & (result.scores >= thresholds.take(matches.cls))
    hits = matches.hits(iou_index)
    taken, false = set(hits.object[kept[hits.position]].tolist()), matches.outcome(iou_index)[kept] == FP
    labelled = []
    for row in np.flatnonzero((objects.image == image) & matches.roles.active).tolist():
        counted = bool(matches.roles.counted[0, row])
        text = literal(names[objects.cls[row]], 20) + ("" if counted else " (ignored)")
        labelled.append((result.outline(objects, row), text, counted and row not in taken))
    detected = [
        (
            result.outline(found, row),
            literal(found.class_name(row, result.truth.classes), 20) + f" {found.score[row]:.2f}" * found.has_scores,
            bool(wrong),
        )
        for row, wrong in zip(matches.rows[kept], false, strict=True)
    ]
    # A region of the picture has no place on the ground.
    return [own for own in labelled if own[0].lines], [own for own in detected if own[0].lines]


def _draw(ax: Axes, shapes: Sequence[Drawn], colour: str, dashes: str) -> None:
    for bold, width in ((False, 1.1), (True, 2.4)):
        these = [shape for shape, _, wrong in shapes if wrong == bold]
        lines = [line for shape in these for line in shape.lines]
        edge = [patheffects.withStroke(linewidth=width + 1.2, foreground="black", alpha=0.55)]
        ax.add_collection(LineCollection(lines, colors=colour, linestyles=dashes, linewidths=width, path_effects=edge))
        if len(dots := np.concatenate([np.zeros((0, 2)), *(shape.dots for shape in these)])):
            marker = "o" if dashes == "solid" else "D"
            ax.scatter(dots[:, 0], dots[:, 1], 12, colour, marker=marker, edgecolors="black", linewidths=0.4, zorder=3)


def _label(ax: Axes, tagged: Sequence[tuple[Floats, str, str, bool]], size: tuple[float, float]) -> None:
    """Put each label beside its (2, 2) bounds, where it covers no small shape and no other label."""
    ax.figure.figure.draw_without_rendering()  # settles the layout, and with it the size of text in the picture's units
    units = size[0] / ax.bbox.width
    shapes, placed = np.array([bounds for bounds, *_ in tagged]), np.zeros((0, 2, 2))
    areas = np.prod(shapes[:, 1] - shapes[:, 0], 1)
    texts = [
        ax.text(
            0, 0, words, size=_FONT, ha="center", va="center", bbox={"fc": colour, "lw": 0, "pad": 1}, in_layout=False
        )
        for _, words, colour, _ in tagged[:_MOST_LABELS]
    ]
    finish(ax, grid=False)  # the fonts decide the widths
    for text, ((left, top), (right, bottom)) in zip(texts, shapes, strict=False):
        width, height = extent = np.add(text.get_window_extent().size, 4 * ax.figure.dpi / 72) * units
        corners = [(x, y) for x in (left, right - width) for y in (top - height, bottom)]
        corners += [(x, y) for y in (top, bottom - height) for x in (right, left - width)] + [(left, top)]
        places = np.array(corners)[:, None] + np.outer((0, 1), extent)
        blocked = np.concatenate((shapes[areas < _ROOMY * width * height], placed))
        slack = 1e-6 * height  # a label touches its own shape
        hit = (places[:, None, 0] < blocked[:, 1] - slack) & (places[:, None, 1] > blocked[:, 0] + slack)
        free = ~hit.all(2).any(1) & (places[:, 0] >= 0).all(1) & (places[:, 1] <= size).all(1)
        if free.any():
            text.set_position(places[free.argmax()].mean(0))
            placed = np.concatenate((placed, places[None, free.argmax()]))
        else:
            text.remove()
