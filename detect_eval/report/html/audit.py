"""The page of an audit: its document, with plots and with crops of the cases. It has no script."""

import base64
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from io import BytesIO
from typing import NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup
from PIL import Image, ImageDraw

from detect_eval import __version__
from detect_eval.analysis.audit import Audit, report
from detect_eval.analysis.audit.findings import Finding
from detect_eval.analysis.gates.checks import Gate
from detect_eval.data import GroundTruth
from detect_eval.errors import require_type
from detect_eval.geometry.entry import box_corners
from detect_eval.io.output import refuse_to_overwrite, write_text
from detect_eval.io.pictures import NoPicture, PictureFolder, pixels_per_unit
from detect_eval.options import PathLike
from detect_eval.plots.audit import audit_plots
from detect_eval.plots.style import picture
from detect_eval.report.document import DETECTION_COLOUR, TRUTH_COLOUR, Document, as_html
from detect_eval.report.evaluation import warning_blocks
from detect_eval.report.html.rendering import asset
from detect_eval.report.text import printable

_FEWEST_ROWS, _MOST_CROPS = 100, 12
_CROP_PIXELS = 220
_SMALLEST_VIEW = 64  # pixels of the picture


class _Figure(NamedTuple):
    url: str
    caption: str


def write_audit_html(audit: Audit, path: PathLike, *, gate: Gate | None = None, title: str | None = None) -> None:
    """Write an audit as one file that opens offline. It has crops if the audit was given ``image_dir``.

    >>> from tempfile import TemporaryDirectory
    >>> from detect_eval import audit
    >>> with TemporaryDirectory() as folder:
    ...     write_audit_html(audit("datasets/example/gt.json"), f"{folder}/audit.html")
    """
    require_type("audit", audit, Audit, "what audit returns")
    require_type("path", path, str | os.PathLike, "the path of a file")
    refuse_to_overwrite([path], [split.truth.source for split in audit.splits])
    folders = [
        PictureFolder(split.image_dir, split.truth.images)
        if split.image_dir and os.path.isdir(split.image_dir)
        else None
        for split in audit.splits
    ]
    rows = max(audit.top, _FEWEST_ROWS)
    findings = [(_fragment(report.finding_document(own, rows)), _crops(own, folders)) for own in audit.findings]
    descriptions = [report.description_document(name, own, None) for name, own in audit.descriptions.items()]
    template = jinja2.Template(asset("audit.html"), autoescape=True)
    page = template.render(
        title=printable(title or "Audit of " + ", ".join(audit.descriptions)),
        date=date.today(),
        version=__version__,
        style=Markup(asset("base.css") + asset("page.css")),
        inputs=_fragment(report.inputs_document(audit.splits)),
        gate=gate and _fragment(gate.document()[: 1 if gate.passed else None]),
        passed=gate and gate.passed,
        warnings=audit.warnings and _fragment(warning_blocks(audit.warnings, flags=True)),
        summary=_fragment(report.summary_document(audit.findings)),
        findings=findings,
        descriptions=list(map(_fragment, descriptions)),
        plots=[_Figure(_data_url(picture(ax), "png"), ax.get_title()) for ax in audit_plots(audit).values()],
    )
    write_text(path, page)


def _fragment(document: Document) -> Markup:
    return Markup(as_html(document))


def _data_url(content: bytes, format: str) -> str:
    return f"data:image/{format};base64,{base64.b64encode(content).decode()}"


def _crops(finding: Finding, folders: Sequence[PictureFolder | None]) -> list[_Figure]:
    """One for each image of the first cases."""
    figures, truths, sides = [], list(finding.truths.items()), finding.sides
    for case in range(min(finding.count, _MOST_CROPS)):
        views: dict[tuple[int, int], list[int]] = {}
        for side in sides:
            views.setdefault((side.split[case], side.image[case]), []).append(side.object[case])
        for (split, image), objects in views.items():
            (name, truth), rows = truths[split], [row for row in objects if row >= 0]
            if image >= 0 and (folder := folders[split]):
                classes = " and ".join(dict.fromkeys(truth.classes.names[truth.objects.cls[row]] for row in rows))
                caption = [truth.images.title(image), classes, name * (len(truths) > 1)]
                with suppress(NoPicture):
                    crop = _crop(folder.open(image), truth, image, rows)
                    figures.append(_Figure(_data_url(crop, "jpeg"), printable(" · ".join(filter(None, caption)))))
    return figures


def _crop(whole: Image.Image, truth: GroundTruth, image: int, rows: list[int]) -> bytes:
    """A square around the boxes and a part of the picture, so that a box that lies outside it is seen to."""
    size = np.array(whole.size, np.float64)
    corners = np.clip(box_corners(truth.objects.box[rows]) * pixels_per_unit(truth, image, whole.size), -size, 2 * size)
    points = corners.reshape(-1, 2) if rows else np.array([(0, 0), size])
    points = np.vstack((points, np.clip(points, 0, size)))
    side = max(np.ptp(points, axis=0).max() * (1.6 if rows else 1), _SMALLEST_VIEW)
    origin, scale = (points.min(0) + points.max(0) - side) / 2, _CROP_PIXELS / side
    near, far = np.maximum(origin, 0), np.minimum(origin + side, size)
    shown = whole.resize(tuple(np.maximum((far - near) * scale, 1).round().astype(int)), box=(*near, *far))
    crop = Image.new("RGB", (_CROP_PIXELS, _CROP_PIXELS), "#1B212B")
    crop.paste(shown, tuple(((near - origin) * scale).round().astype(int)))
    for box, colour, width in zip((corners - origin) * scale, (TRUTH_COLOUR, DETECTION_COLOUR), (4, 2), strict=False):
        ImageDraw.Draw(crop).rectangle([*box[0] - 1, *box[2] + 1], outline=colour, width=width if len(rows) > 1 else 2)
    encoded = BytesIO()
    crop.save(encoded, "JPEG", quality=85, subsampling=0)
    return encoded.getvalue()
