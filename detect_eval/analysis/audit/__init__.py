"""Checking ground truth before there is a model: what looks wrong in it, and what it holds."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from detect_eval.analysis.audit import report
from detect_eval.analysis.audit.class_names import name_cases
from detect_eval.analysis.audit.description import Description
from detect_eval.analysis.audit.findings import KINDS, Cases, Finding, Kind
from detect_eval.analysis.audit.labels import label_cases
from detect_eval.analysis.audit.leaks import shared_pictures
from detect_eval.analysis.audit.splits import Split, read_splits
from detect_eval.arrays import Bools
from detect_eval.data import GroundTruth
from detect_eval.diagnosis.input_warnings import area_warnings
from detect_eval.diagnosis.label_faults import LABEL_FAULTS
from detect_eval.errors import UsageError, code_of, require_type
from detect_eval.input_options import one_side
from detect_eval.io.fixes import fingerprint
from detect_eval.loading import Data
from detect_eval.options import AuditOptions, PathLike, checks_types
from detect_eval.report.document import Document, Printable, Table
from detect_eval.scorecard import truth_account

if TYPE_CHECKING:
    from detect_eval.analysis.gates.checks import Gate

FORMAT_VERSION = 1
_TOLD_AS_FINDINGS = (LABEL_FAULTS, "merged-classes")  # codes of the readers' warnings
_TOLD_OF_PICTURES = ("wrong-size", "labels-without-pictures")


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Printable):
    splits: Sequence[Split]
    findings: Sequence[Finding]  # only of the kinds that were found
    warnings: Sequence[str]
    top: int

    @property
    def counts(self) -> dict[Kind, int]:
        """The number of cases of every kind."""
        return dict.fromkeys(KINDS, 0) | {finding.kind: finding.count for finding in self.findings}

    @cached_property
    def descriptions(self) -> dict[str, Description]:
        """By the name of the split."""
        return {split.name: Description.of(split.truth) for split in self.splits}

    def object_flags(self, split: int = 0) -> dict[Kind, Bools]:
        """For each kind that was found in a split's objects, a flag for each row of its ``truth.objects``."""
        return self._flags(split, "object", len(self.splits[split].truth.objects))

    def image_flags(self, split: int = 0) -> dict[Kind, Bools]:
        """The same for each row of ``truth.images``. An image has the faults of its objects too."""
        return self._flags(split, "image", len(self.splits[split].truth.images))

    def _flags(self, split: int, column: str, count: int) -> dict[Kind, Bools]:
        flags = {}
        for finding in self.findings:
            rows = np.concatenate([getattr(side, column)[side.split == split] for side in finding.sides])
            if (rows >= 0).any():
                flags[finding.kind] = np.bincount(rows[rows >= 0], minlength=count) > 0
        return flags

    def check(self, fail_on: str | Iterable[str] | Mapping[str, int] = "any") -> "Gate":
        """A gate that fails where a kind has more cases than its limit.

        Args:
            fail_on: Such as "any", ["empty_box", "near_duplicate=5"] or {"any": 0, "extreme_box": 10}.
        """
        from detect_eval.analysis.audit.gate import audit_gate

        return audit_gate(self.counts, fail_on)

    def document(self) -> Document:
        document = report.inputs_document(self.splits)
        for name, described in self.descriptions.items():
            document += report.description_document(name, described)
        for finding in self.findings:
            document += report.finding_document(finding, self.top)
        return document + report.summary_document(self.findings)

    def table(self) -> Table:
        """A row for every case."""
        return report.cases_table(self.findings)

    def to_dict(self) -> dict[str, Any]:
        findings = [
            {"kind": own.kind, "count": own.count, "examples": [case.to_dict() for case in own.examples(self.top)]}
            for own in self.findings
        ]
        splits = [
            {
                "name": split.name,
                "input": truth_account(split.truth),
                "fingerprint": fingerprint(split.truth),
                "pictures_checked": split.pictures is not None,
                **self.descriptions[split.name].to_dict(),
            }
            for split in self.splits
        ]
        return {"format_version": FORMAT_VERSION, "findings": findings, "splits": splits, "warnings": [*self.warnings]}


@checks_types
def audit(
    ground_truth: Data,
    *other_splits: Data,
    image_dir: PathLike | Sequence[PathLike] | None = None,
    top: int = 10,
    **options: Unpack[AuditOptions],
) -> Audit:
    """Find what looks wrong in ground truth, and describe it. Records that ``evaluate`` refuses are listed too.

    Args:
        ground_truth: As for ``evaluate``. Every split of a whole data set is read, unless ``split`` names one.
        other_splits: More ground truths, which are also searched for each other's pictures.
        image_dir: The folder of pictures, or one for each ground truth.
        top: How many examples of each kind the report shows.
        options: How to read the files, as for ``load_ground_truth``.

    >>> found = audit("datasets/example/gt.json", image_dir="datasets/example/images")
    >>> found.counts["near_duplicate"], found.check("any").passed
    (0, True)
    """
    if top < 0:
        raise UsageError(f"top is {top}. Use a whole number from 0.")
    require_type("image_dir", image_dir, str | os.PathLike | list | tuple | None, "a path, or a list of paths")
    folders = [image_dir] if isinstance(image_dir, str | os.PathLike) else list(image_dir or ())
    sources: list[Any] = [ground_truth, *other_splits]
    if isinstance(ground_truth, list | tuple) and ground_truth and all(map(_is_a_split, ground_truth)):
        sources[:1] = ground_truth

    warnings: list[str] = []
    splits = read_splits(sources, folders, one_side("gt", options), warnings)
    return audit_splits(splits, warnings, top)


def audit_splits(splits: Sequence[Split], reading_warnings: Sequence[str] = (), top: int = 10) -> Audit:
    warnings = list(reading_warnings)
    found = [cases for index, split in enumerate(splits) for cases in _cases_within(index, split)]
    found += shared_pictures(splits)
    found += name_cases([split.truth for split in splits])
    truths = {split.name: split.truth for split in splits}
    findings = [Finding(kind, [own for own in found if own.kind == kind and own.size], truths) for kind in KINDS]
    for split in splits:
        told = (*_TOLD_AS_FINDINGS, *(_TOLD_OF_PICTURES if split.pictures else ()))
        warnings += [own for own in (*split.truth.warnings, *area_warnings(split.truth)) if code_of(own) not in told]
    return Audit(splits, [finding for finding in findings if finding.count], list(dict.fromkeys(warnings)), top)


def _is_a_split(item: object) -> bool:
    """As against one record of a list."""
    return isinstance(item, str | os.PathLike | GroundTruth) or (isinstance(item, Mapping) and "categories" in item)


def _cases_within(index: int, split: Split) -> list[Cases]:
    cases = list(label_cases(index, split.truth, split.refused))
    if split.pictures is not None:
        from detect_eval.analysis.audit.pictures import picture_cases

        cases += picture_cases(index, split)
    return cases
