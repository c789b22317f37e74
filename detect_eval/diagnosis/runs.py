"""One run's detections from the readings of its shards. All shards in one format get one reading."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data import Answers, Detections, GroundTruth, Label, Reading
from detect_eval.diagnosis import shard_overlap as overlap
from detect_eval.diagnosis.checks import check
from detect_eval.diagnosis.decision import Joined, settle
from detect_eval.diagnosis.input_warnings import Survey, detection_warnings
from detect_eval.diagnosis.nets import is_chance
from detect_eval.diagnosis.panoptic import require_known_classes
from detect_eval.diagnosis.sample import draw_sample
from detect_eval.errors import InputError, counted
from detect_eval.io.builder import require_no_overlooked_scores
from detect_eval.io.concatenation import concatenated, listed_in, shard_title
from detect_eval.io.formats.answers import without_confidences
from detect_eval.io.records import Records
from detect_eval.protocols import Protocol

Readings = list[Records]  # the ways in which one file can be read, the likeliest first
ProtocolFor = Callable[[GroundTruth, Sequence[Detections]], Protocol]

_SHARDS_TO_CHECK_ALONE = 64


class Shard(NamedTuple):
    choice: int  # among its readings
    found: Detections


class Decision(NamedTuple):
    shards: list[Shard]
    warnings: list[str]
    unknown_classes: list[Label]


def joined_run(
    readings: Sequence[Readings], truth: GroundTruth, stated: Reading, protocol_for: ProtocolFor, are_shards: bool
) -> Detections:
    """``are_shards`` is the user's word that the files are parts of one run."""
    decision = decide(readings, truth, stated, protocol_for, are_shards)
    parts, warnings, repeats = [shard.found for shard in decision.shards], decision.warnings, 0
    if len(parts) > 1:
        contents = list(map(overlap.Contents.of, parts))
        repeated = overlap.repeated_images(contents)
        parts = [without_images(part, images) for part, images in zip(parts, repeated, strict=True)]
        contents = [own.without(images) for own, images in zip(contents, repeated, strict=True)]
        repeats = sum(map(len, repeated))
        if not are_shards and (shared := overlap.shared_images(contents, len(truth.images))) is not None:
            found = [overlap.objects_found(truth, part, shared) for part in parts]
            warnings = [*warnings, overlap.check_overlap(truth, [part.source for part in parts], contents, found)]
    whole = Detections.concatenate(parts)
    header = described(decision._replace(warnings=warnings), Survey.of(whole, len(truth.images)), repeats, truth)
    return replace(
        whole, source=header.source, account=header.account, reading=header.reading, warnings=header.warnings
    )


def without_images(shard: Detections, images: Ints) -> Detections:
    return shard.without(np.flatnonzero(np.isin(shard.image, images))) if len(images) else shard


def decide(
    readings: Sequence[Readings], truth: GroundTruth, stated: Reading, protocol_for: ProtocolFor, are_shards: bool
) -> Decision:
    if not are_shards:
        models = dict.fromkeys(model for own in readings for model in own[0].models)
        overlap.require_one_model(shard_title([own[0].source for own in readings]), list(models))
    readings = _with_confidences_on_all_or_none(readings)
    shards: dict[int, Shard] = {}
    warnings: list[str] = []
    unknown: dict[Label, None] = {}
    for members, ways in _groups(readings):
        choices = [[_way(records) for records in readings[member]] for member in members]
        candidates = [
            concatenated([readings[member][own.index(way)] for member, own in zip(members, choices, strict=True)])
            for way in ways
        ]
        joined = settle(candidates, truth, stated).labelled(truth)
        protocol = protocol_for(truth, [joined.found])
        if protocol.match_order == "score":
            require_no_overlooked_scores(joined.found.source, joined.found.account)
        warnings += [*joined.found.warnings, *check(joined, truth, protocol)]
        require_known_classes(joined.records, joined.found, truth)
        unknown |= dict.fromkeys(joined.unknown_classes())

        chosen = [own.index(_way(joined.records)) for own in choices]
        parts = [readings[member][choice] for member, choice in zip(members, chosen, strict=True)]
        for member, choice, part in zip(members, chosen, _split(joined, parts), strict=True):
            shards[member] = Shard(choice, part.found)
            if 1 < len(members) <= _SHARDS_TO_CHECK_ALONE:
                _check_alone(part, truth, protocol)
    _require_scores_on_all_or_none([shard.found for shard in shards.values()])
    return Decision([shards[member] for member in range(len(readings))], warnings, list(unknown))


def _with_confidences_on_all_or_none(readings: Sequence[Readings]) -> Sequence[Readings]:
    """A language model may state confidences in one shard of its answers, and not in another."""
    filled = [own[0] for own in readings if len(own[0])]
    if not all(records.account.answers for records in filled) or all(own.score is not None for own in filled):
        return readings
    return [[without_confidences(records) for records in own] for own in readings]


def _require_scores_on_all_or_none(shards: Sequence[Detections]) -> None:
    sources = {shard.has_scores: shard.source for shard in shards if len(shard)}
    if len(sources) > 1:
        raise InputError(
            f"{sources[False]}: has no scores, but {sources[True]} has. The shards of a run need scores on every "
            "detection, or on none. If these are different models, use compare.",
            code="no-scores",
        )


def _way(records: Records) -> tuple[object, ...]:
    return records.conventions, records.variant, records.box_format, records.normalised, records.scale, records.angle


def _groups(readings: Sequence[Readings]) -> list[tuple[list[int], list[tuple[object, ...]]]]:
    """The shards that can be read in the same ways, with those ways."""
    groups: list[tuple[list[int], list[tuple[object, ...]]]] = []
    for member, own in enumerate(readings):
        ways = list(map(_way, own))
        group = next((group for group in groups if not set(ways).isdisjoint(group[1])), None)
        if group is None:
            groups.append(([member], ways))
        else:
            group[0].append(member)
            group[1][:] = [way for way in group[1] if way in ways]
    return groups


def _split(joined: Joined, parts: Sequence[Records]) -> Iterator[Joined]:
    """Each shard's own rows."""
    if len(parts) == 1:
        yield joined
        return
    start = 0
    for part in parts:
        rows = slice(start, start := start + len(part))
        found = replace(joined.found.sliced(rows), source=part.source)
        image_of_label = np.full(len(part.image.values), -1, np.int32)
        image_of_label[part.image.codes] = found.image
        yield Joined(part, image_of_label, found)


def _check_alone(shard: Joined, truth: GroundTruth, protocol: Protocol) -> None:
    """A shard that was written in another way than the rest would only lower the whole run's AP."""
    if not len(shard.found) or not is_chance(truth, shard.found, draw_sample(truth, shard.found)):
        return
    try:
        check(shard, truth, protocol)
    except InputError as error:
        if error.code == "misread":
            fix = "\nOptions apply to every shard, so export this one as the others were."
            raise InputError(error.notice, fix) from None


def described(decision: Decision, survey: Survey, repeated_images: int, truth: GroundTruth) -> Detections:
    """No rows, but the source, account, reading and warnings of a whole run."""
    parts = [shard.found for shard in decision.shards]
    filled = [part for part in parts if len(part)] or parts
    accounts = list({id(part.account): part.account for part in filled}.values())  # the shards of a group share one
    every_account = {id(part.account): part.account for part in parts}.values()
    source = shard_title([part.source for part in parts])
    notes = [note for account in accounts for note in account.notes]
    if repeated_images:
        notes.append(f"{counted(repeated_images, 'image')} that two shards hold alike counted once")
    account = replace(
        accounts[0],
        format=" and ".join(dict.fromkeys(account.format for account in accounts)),
        shapes=frozenset.intersection(*(account.shapes for account in accounts)),
        listed_images=listed_in(list(every_account)),
        files=sum(account.files for account in accounts),
        shards=len(parts),
        answers=Answers.added(account.answers for account in every_account),
        detections=survey.total,
        images_with_detections=int(survey.covered.sum()),
        notes=tuple(dict.fromkeys(notes)),
    )
    warnings = [*decision.warnings, *detection_warnings(source, survey, truth, account, decision.unknown_classes)]
    return replace(filled[0].sliced(slice(0)), source=source, account=account, warnings=tuple(dict.fromkeys(warnings)))
