"""A ground truth on its way back to the labelling tool: with fixes applied, and perhaps only what needs a look."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detect_eval.analysis.audit import audit
from detect_eval.arrays import Bools
from detect_eval.data import Classes, GroundTruth, Reading
from detect_eval.errors import InputError, UsageError, counted, record_fault
from detect_eval.io.builder import to_ground_truth
from detect_eval.io.faulty_truth import FaultyTruth, faulty_truth
from detect_eval.io.fixes import Accept, Delete, Dismiss, Fixes, Relabel, apply_fixes, changed_images, read_fixes
from detect_eval.io.names import find_images
from detect_eval.io.records import Records
from detect_eval.io.writers.records import on_images
from detect_eval.scoring import choose


def corrected_truth(
    records: Records, stated: Reading, fixes_path: str | None, only_flagged: bool, images: Sequence[str] | None
) -> GroundTruth:
    """Records that would be refused may be among those that the fixes mend."""
    if fixes_path is None:
        truth = corrected = to_ground_truth(records, stated)
        fixes, is_listed = None, np.full(len(truth.images), True)
    else:
        truth, refused = read = faulty_truth(records, stated)
        fixes = read_fixes(fixes_path, truth)
        corrected = apply_fixes(truth, fixes)
        _require_mended(records, read, fixes)
        corrected = _without_classes(corrected, truth.objects.cls[list(refused.get("unknown_class", ()))].tolist())
        is_listed = np.full(len(truth.images), True)
        is_listed[truth.objects.image[list(refused.get("unknown_image", ()))]] = False

    kept = is_listed.copy()
    if (chosen := choose(truth, None, images)[1]) is not None:
        kept &= chosen
    if only_flagged:
        kept &= images_to_review(truth, fixes)
        if not kept.any():
            raise UsageError(f"{truth.source}: no image was fixed or has a finding, so there is nothing to write.")
    if kept.all():
        return corrected
    notes = (*corrected.account.notes, f"{int(kept.sum()):,} of {counted(len(kept), 'image')}")
    return on_images(replace(corrected, account=replace(corrected.account, notes=notes)), kept)


def images_to_review(truth: GroundTruth, fixes: Fixes | None) -> Bools:
    """(I,) the images that the fixes change, and those with a finding that was not dismissed."""
    flagged = np.zeros(len(truth.images), np.bool_) if fixes is None else changed_images(truth, fixes)
    dismissals = [own for own in (fixes.decisions if fixes else ()) if isinstance(own, Dismiss)]
    for finding in audit(truth).findings:
        own = [dismissal for dismissal in dismissals if dismissal.suspicion == finding.kind]
        objects = [dismissal.object for dismissal in own if dismissal.object is not None]
        whole = find_images([dismissal.image for dismissal in own if dismissal.object is None], truth.images)
        sides = finding.sides
        is_dismissed = np.any([np.isin(side.object, objects) | np.isin(side.image, whole) for side in sides], 0)
        for side in sides:
            flagged[side.image[~is_dismissed & (side.image >= 0)]] = True
    return flagged


def _require_mended(records: Records, read: FaultyTruth, fixes: Fixes) -> None:
    deleted = {own.object for own in fixes.decisions if isinstance(own, Delete)}
    relabelled = {own.object for own in fixes.decisions if isinstance(own, Relabel)}
    replaced = {own.replaces for own in fixes.decisions if isinstance(own, Accept) and own.replaces is not None}
    mended = {"unknown_image": deleted, "unknown_class": deleted | relabelled | replaced}
    for kind, faults in read.refused.items():
        if rows := sorted(faults.keys() - mended.get(kind, deleted | replaced)):
            fix = f"Correct it, or decide about object {rows[0]} in {fixes.source}."
            raise record_fault(records.where(rows[0]), faults[rows[0]], len(rows), fix)


def _without_classes(truth: GroundTruth, unlisted: Sequence[int]) -> GroundTruth:
    """Without the entries that stood in for unlisted classes."""
    if not unlisted:
        return truth
    classes, is_kept = truth.classes, ~np.isin(np.arange(len(truth.classes)), unlisted)
    if not is_kept[truth.objects.cls].all():
        raise InputError(f"{truth.source}: the fixes give an object a class that is not in its list of classes.")
    rows, index = np.flatnonzero(is_kept).tolist(), np.cumsum(is_kept) - 1
    fields = {name: [column[row] for row in rows] for name, column in classes.fields.items()}
    labels = {
        name: np.column_stack((pairs[:, 0], index[pairs[:, 1]]))[is_kept[pairs[:, 1]]]
        for name in ("present", "absent", "not_exhaustive")
        if (pairs := getattr(truth, name)) is not None
    }
    return replace(
        truth,
        classes=Classes([classes.ids[row] for row in rows], [classes.names[row] for row in rows], fields),
        objects=replace(truth.objects, cls=index[truth.objects.cls]),
        **labels,
    )
