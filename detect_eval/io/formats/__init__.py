"""The registry of formats. Each entry says how to recognise a format, how to read it, and what it takes for granted."""

from detect_eval.io.formats import (
    answers,
    box_table,
    coco,
    cvat,
    kaggle,
    labelme,
    labelstudio,
    nuscenes,
    odgt,
    openimages,
    panoptic,
    per_image,
    positional,
    text,
    unread,
    voc,
    yolo,
)
from detect_eval.io.formats.format import Fit, Format, Input
from detect_eval.io.records import ReadOptions

# Where several formats fit equally well, the earlier is the likelier.
FORMATS = {
    entry.name: entry
    for entry in (
        coco.COCO,
        panoptic.PANOPTIC,
        yolo.YOLO,
        yolo.NDJSON,
        voc.VOC,
        text.TEXT,
        text.VOC_RESULTS,
        text.DOTA,
        *positional.FORMATS,
        nuscenes.NUSCENES,
        cvat.CVAT,
        labelme.LABELME,
        labelstudio.LABELSTUDIO,
        kaggle.KAGGLE,
        openimages.OPENIMAGES,
        odgt.ODGT,
        *answers.FORMATS,
        *per_image.FORMATS,
        box_table.TABLE,
    )
}


def candidates(given: Input, options: ReadOptions) -> list[Format]:
    """The formats to try on an input, the likeliest first."""
    if options.format is not None:
        return [FORMATS[options.format]]
    fits = {}
    for entry in dict.fromkeys((coco.COCO, *unread.FORMATS, *FORMATS.values())):
        fits[entry] = entry.recognises(given, options) if given.kind in entry.kinds else Fit.NO
        if fits[entry] == Fit.SURE:  # but a COCO file may keep the fields of the tool that it came from
            return [coco.COCO if fits[coco.COCO] == Fit.LIKELY and coco.has_sections(given) else entry]
    least = Fit.POSSIBLE if options.beside_truth else max(*fits.values(), Fit.POSSIBLE)
    return sorted((entry for entry, fit in fits.items() if fit >= least), key=lambda entry: -fits[entry])
