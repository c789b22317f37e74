"""The ways in which seven numbers state a 3-D box, and the way from each to our own.

A format is some words with commas between them, such as "y-down,bottom,hwl". What it does not mention is as in ours.

| Words | Say | Ours |
| --- | --- | --- |
| ``z-up``, ``y-down``, ``y-up`` | the vertical axis of a right-handed frame; a camera's is ``y-down`` | ``z-up`` |
| ``centre``, ``bottom`` | whether the position is the middle of the box or of its bottom face | ``centre`` |
| ``lwh``, ``wlh``, ``hwl`` and so on | the order of the sizes; the length lies along the heading | ``lwh`` |
| ``radians``, ``degrees`` | the unit of the heading, which is 0 along x | ``radians`` |
| ``ccw``, ``cw`` | how the heading turns, seen from above | by the right hand: ``cw`` only for ``y-down`` |
"""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.errors import UsageError, quoted, require_type, suggestion

# For our x, y and z, the file's axis and its sign.
_AXES = {"z-up": ((0, 1, 2), (1, 1, 1)), "y-down": ((0, 2, 1), (1, 1, -1)), "y-up": ((0, 2, 1), (1, -1, 1))}
WORDS = {
    "up": tuple(_AXES),
    "anchor": ("centre", "bottom"),
    "sizes": tuple(map("".join, permutations("lwh"))),
    "unit": ("radians", "degrees"),
    "turn": ("ccw", "cw"),
}
_PART_OF_WORD = {word: part for part, words in WORDS.items() for word in words}


class CuboidFormat(NamedTuple):
    up: str = "z-up"
    anchor: str = "centre"
    sizes: str = "lwh"
    unit: str = "radians"
    turn: str = "ccw"

    def __str__(self) -> str:
        return ",".join(self)

    def changed(self, words: str | None) -> "CuboidFormat":
        """With the parts that some words state.

        >>> print(CuboidFormat().changed("y-down,bottom"))
        y-down,bottom,lwh,radians,cw
        """
        require_type("cuboid_format", words, str | None, 'words such as "y-down,bottom"')
        stated: dict[str, str] = {}
        for word in (words or "").lower().replace("center", "centre").replace(",", " ").split():
            if word not in _PART_OF_WORD:
                raise UsageError(f"A cuboid format has no word {quoted(word)}. {suggestion(word, _PART_OF_WORD)}")
            if (earlier := stated.setdefault(_PART_OF_WORD[word], word)) != word:
                raise UsageError(f"A cuboid format cannot be both {earlier} and {word}. Leave one out.")
        if "up" in stated:
            stated.setdefault("turn", "cw" if stated["up"] == "y-down" else "ccw")
        return self._replace(**stated)

    def read(self, numbers: Floats) -> Floats:
        """(N, 7) cuboids in our format, from a position, three sizes and a heading in this one."""
        cuboids = numbers.take(self._places, 1)
        cuboids *= self._factors
        if self.anchor == "bottom":
            cuboids[:, 2] += cuboids[:, 5] / 2
        return cuboids

    def written(self, cuboids: Floats) -> Floats:
        """The inverse of ``read``."""
        numbers = cuboids.copy()
        if self.anchor == "bottom":
            numbers[:, 2] -= numbers[:, 5] / 2
        return (numbers / self._factors).take(np.argsort(self._places), 1)

    @property
    def _places(self) -> list[int]:
        """Where each of our seven numbers stands."""
        return [*_AXES[self.up][0], *(3 + self.sizes.index(size) for size in "lwh"), 6]

    @property
    def _factors(self) -> list[float]:
        to_heading = (np.pi / 180 if self.unit == "degrees" else 1) * (-1 if self.turn == "cw" else 1)
        return [*_AXES[self.up][1], 1, 1, 1, to_heading]


OURS = CuboidFormat()


def described_change(before: CuboidFormat, after: CuboidFormat) -> str:
    """What a file looks like if it is in one format and was read in another."""
    findings = {
        "up": f"to be in a frame that is {after.up}",
        "anchor": f"to be placed by their {after.anchor}",
        "sizes": f"to have their sizes in the order {after.sizes}",
        "unit": f"to have their headings in {after.unit}",
        "turn": "to turn the other way",
    }
    changed = [finding for part, finding in findings.items() if getattr(before, part) != getattr(after, part)]
    return f"the 3-D boxes look {', and '.join(changed)}"
