"""An audit as a document, and as one table of every case."""

from collections.abc import Sequence

from detect_eval.analysis.audit.description import FEWEST_OBJECTS, SIZES, Description
from detect_eval.analysis.audit.findings import KINDS, Case, Finding, Place
from detect_eval.analysis.audit.splits import Split
from detect_eval.analysis.examples import box_text
from detect_eval.errors import counted, listed
from detect_eval.report.document import Document, Heading, Table
from detect_eval.scorecard import truth_account

MOST_CLASS_ROWS = 100
_PLACE_COLUMNS = ("split", "image_id", "file_name", "object", "object_id", "class_name", "x", "y", "width", "height")


def inputs_document(splits: Sequence[Split]) -> Document:
    def pictures(split: Split) -> str:
        if split.pictures is None:
            return "Its pictures are not at hand, and were not checked."
        return f"Checked {counted(sum(map(bool, split.pictures.paths)), 'picture')}."

    return [f"Read {split.truth.source} {truth_account(split.truth)['read']} {pictures(split)}" for split in splits]


def summary_document(findings: Sequence[Finding]) -> Document:
    if not findings:
        return [Heading("Findings"), "Nothing looks wrong."]
    rows = [
        [KINDS[own.kind].title, own.kind, own.count, KINDS[own.kind].unit + "s" * (own.count > 1)] for own in findings
    ]
    return [Heading("Findings"), Table(["finding", "kind", "count", "of"], rows)]


def finding_document(finding: Finding, top: int) -> Document:
    about, cases = KINDS[finding.kind], finding.examples(top)
    if not cases:
        return []
    share = f"{len(cases):,} of " if len(cases) < finding.count else ""
    every = [_cells(case, with_split=len(finding.truths) > 1) for case in cases]
    header = [name for name in every[0] if any(cells[name] is not None for cells in every)]
    table = Table(header, [[cells[name] for name in header] for cells in every])
    return [Heading(f"{about.title} ({share}{counted(finding.count, about.unit)})"), about.why, table]


def _cells(case: Case, with_split: bool) -> dict[str, object]:
    """Of a pair's other side, only what differs."""
    place, other = case.place, case.other or case.place
    in_another_split = other.split != place.split
    return {
        "image": place.file_name,
        "split": place.split if with_split else None,
        "object": place.object,
        "class": place.class_name,
        "x,y,w,h": place.box and box_text(place.box),
        "other image": other.file_name if in_another_split or other.file_name != place.file_name else None,
        "other split": other.split if in_another_split else None,
        "other object": other.object if other.object != place.object else None,
        "other class": other.class_name if other.class_name != place.class_name else None,
        "detail": case.detail,
    }


def description_document(name: str, described: Description, most_rows: int | None = MOST_CLASS_ROWS) -> Document:
    columns = ["images", "objects", *(SIZES if described.by_size is not None else ())]
    used = sorted((row for row in described.classes() if row["objects"]), key=lambda row: -row["objects"])
    totals = [len(described.per_image), *(sum(row[column] for row in used) for column in columns[1:])]
    rows = [[row["name"], *(row[column] for column in columns)] for row in used[:most_rows]]
    each = described.objects_per_image()
    remarks = [
        f"An image holds {each['mean']:.1f} objects on average, {each['median']:g} at the median and {each['most']:,} "
        f"at most. Images without objects: {each['empty_images']:,}."
    ]
    if len(rows) < len(used):
        remarks.insert(0, f"These are the {len(rows)} largest of {len(used):,} classes.")
    if described.by_size is not None and (unsized := int(described.objects.sum() - described.by_size.sum())):
        remarks.append(f"Objects on images of unknown size, which are counted under no size: {unsized:,}.")
    if described.regions:
        remarks.append(f"Crowds and areas to ignore, which are not counted here: {described.regions:,}.")
    document: Document = [
        Heading(f"What {name} holds"),
        Table(["class", *columns], rows, ["all", *totals]),
        " ".join(remarks),
    ]
    if rare := described.rare_classes:
        document.append(f"Too rare for their AP to mean much, with under {FEWEST_OBJECTS} objects: {listed(rare, 12)}.")
    if unused := described.unused_classes:
        document.append(f"Without objects, and so without an AP: {listed(unused, 12)}.")
    return document


def cases_table(findings: Sequence[Finding]) -> Table:
    def cells(place: Place | None) -> list[object]:
        if place is None:
            return [None] * len(_PLACE_COLUMNS)
        box: Sequence[object] = place.box or (None,) * 4
        return [*(getattr(place, column) for column in _PLACE_COLUMNS[:-4]), *box]

    header = ["kind", *_PLACE_COLUMNS, *(f"other_{column}" for column in _PLACE_COLUMNS), "detail"]
    rows = [
        [finding.kind, *cells(case.place), *cells(case.other), case.detail]
        for finding in findings
        for case in finding.examples()
    ]
    return Table(header, rows)
