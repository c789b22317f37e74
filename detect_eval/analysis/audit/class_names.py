"""Class names that are nearly the same, within a split or between splits."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from detect_eval.analysis.audit.findings import Cases, Places
from detect_eval.arrays import Ints
from detect_eval.data import GroundTruth
from detect_eval.errors import quoted
from detect_eval.io.class_maps import singulars

_SHORTEST_WORD = 3  # "a" and "A" are two classes of letters
_SHORTEST_WITH_A_TYPO = 6  # "car" and "cat", and "horse" and "house", differ by a letter too
_RARER_IF_A_TYPO = 5


def name_cases(truths: Sequence[GroundTruth]) -> Iterator[Cases]:
    """A class without objects harms nothing, and Roboflow lists one that is named after the data set."""
    places: list[tuple[int, int]] = []  # the split and the index of each class, where it is first used
    totals: Counter[str] = Counter()
    for split, truth in enumerate(truths):
        yield _merged_by_the_reader(split, truth)
        counts, earlier = np.bincount(truth.objects.cls, minlength=len(truth.classes)), set(totals)
        for cls in np.flatnonzero(counts).tolist():
            totals[truth.classes.names[cls]] += int(counts[cls])
            places += [(split, cls)] * (truth.classes.names[cls] not in earlier)

    names = [truths[split].classes.names[cls] for split, cls in places]
    objects = np.array([totals[name] for name in names])
    pairs = np.array(sorted(_alike(dict(enumerate(map(_name_key, names))), objects)), np.intp).reshape(-1, 2)
    splits, classes = np.array(places, np.intp).reshape(-1, 2).T
    sides = tuple(Places.of_classes(splits[side], classes[side]) for side in pairs.T)

    def detail(case: int) -> str:
        return "spelt " + " and ".join(f"{quoted(names[at])} ({objects[at]:,})" for at in pairs[case])

    yield Cases("similar_class_names", sides, detail)


def _merged_by_the_reader(split: int, truth: GroundTruth) -> Cases:
    index = {name: cls for cls, name in enumerate(truth.classes.names)}
    merged = [(spelling, name) for spelling, name in truth.account.merged_classes if name in index]
    side = Places.of_classes(np.full(len(merged), split), np.array([index[name] for _, name in merged], np.intp))
    return Cases("similar_class_names", (side, side), lambda case: f"also spelt {quoted(merged[case][0])}")


def _name_key(name: str) -> str:
    """Without letter case, accents, spaces and separators. Signs stay, since "A+" is not "A-", nor "1.5" "15"."""
    text = unicodedata.normalize("NFKC", name).strip()
    if len(text) < _SHORTEST_WORD:
        return text
    unaccented = re.sub("(?<=[a-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", text.casefold()))
    return re.sub(r"(?<=\D)[\s_.\-]+(?=\w)|[\s_.\-]+(?=[^\W\d])|[\s_.,;]+$|[\u200b\ufeff]", "", unaccented)


def _alike(keys: Mapping[int, str], counts: Ints) -> set[tuple[int, int]]:
    """Pairs of classes whose keys are equal, singular and plural, or one slip of the keyboard apart."""
    neighbours = defaultdict(set)  # names that are one edit apart share a form with at most one letter left out
    for cls, key in keys.items():
        shorter = [key[:at] + key[at + 1 :] for at in range(len(key)) if key[at].isascii() and key[at].isalpha()]
        for form in {key, *singulars(key), *shorter}:
            neighbours[form].add(cls)
    candidates = {pair for classes in neighbours.values() for pair in combinations(sorted(classes), 2)}

    def are_alike(one: int, other: int) -> bool:
        short, long = sorted((keys[one], keys[other]), key=len)
        if short == long or _is_plural_of(long, short) or _is_plural_of(short, long):
            return True
        fewer, more = sorted((counts[one], counts[other]))
        return len(long) >= _SHORTEST_WITH_A_TYPO and _RARER_IF_A_TYPO * fewer <= more and _is_a_typo(short, long)

    return {pair for pair in candidates if are_alike(*pair)}


def _is_plural_of(word: str, singular: str) -> bool:
    return singular in singulars(word) and not singular.endswith("ss")  # glasses are another thing than glass


def _is_a_typo(short: str, long: str) -> bool:
    """One letter within the word is left out, changed or swapped with the next. "type_a" and "type_b" are meant."""
    at = next((at for at, (one, other) in enumerate(zip(short, long, strict=False)) if one != other), len(short))
    if len(short) < len(long):
        return 0 < at < len(long) - 1 and short[at:] == long[at + 1 :]
    is_swapped = short[at : at + 2] == long[at : at + 2][::-1] and short[at + 2 :] == long[at + 2 :]
    return 0 < at < len(long) - 1 and (is_swapped or short[at + 1 :] == long[at + 1 :])
