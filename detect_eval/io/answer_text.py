"""The boxes in the text that a vision-language model wrote.

Such text is often not valid JSON: it has prose around it, Python's quotes or a comma too many, or it just stops. So it
is scanned once from left to right, and no pattern can go back over what it has passed. Nothing in it is evaluated.
"""

import json
import math
import re
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_FARTHEST = 1e9
_DEEPEST = 32  # objects within objects; of any more, the outermost are forgotten
_LONGEST_LABEL = 1000
_LABEL_KEYS = ("label", "labels", "bboxes_labels", "class", "class_name", "category", "name", "object", "description")
_CONFIDENCE_KEYS = ("confidence", "score", "scores", "conf", "probability")
_WRAPPER_KEYS = ("choices", "candidates", "output", "generated_text", "message", "content", "parts", "text")
# Text that was saved as JSON once too often: a string, or a chat or an API's response.
_ENCODED = re.compile(r'\s*+"|[\s\[]*+\{.*?"(?:choices|candidates|generated_text|role)"', re.DOTALL)

_STRING = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
_LIST = r"\[(?:[^\[\]{}]++|\[[^\[\]{}]*+\])*+\]"  # of plain values, or of lists of them
_JSON_PART = re.compile(
    rf"""(?:["'](?P<key>\w[\w ]{{0,31}})["']|\b(?P<bare>b?box_2d|label))\s*+:\s*+"""
    rf"(?P<value>{_STRING}|{_LIST}|[-+.\w]++)?"
    r"|(?P<list>\[(?=\s*+(?:\{|\Z)))|[{}\]]",
    re.DOTALL,
)
# One that is never closed runs to the end, or each escaped quote within it would start another search.
_STRINGS = re.compile(r""""(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?""", re.DOTALL)
_INNER_LIST = re.compile(r"\[([^\[\]]*+)\]")
_FLORENCE_RUN = re.compile(r"(?:<loc_[0-9]{1,4}>\s*+)++")
_PALIGEMMA_RUN = re.compile(r"((?:<loc[0-9]{4}>\s*+)++)(?:<seg[0-9]{3}>\s*+)*+([^;<\n]*+)")
_DIGITS = re.compile(r"[0-9]+")
# A chat template opens the model's turn so, and decoding the whole sequence keeps the prompt before it.
_MODELS_TURN = re.compile(r"(?:^|<\|im_start\|>)assistant\r?$", re.MULTILINE)
_OTHER_TOKEN = re.compile(r"<[^<>]{0,40}>")
_COORDINATES = re.compile(r"<loc|box_2d|(?<![\d.])(?:[\d.]++[\s,()\[\]]{1,6}+){3}\d")
_EMPTY_JSON = re.compile(r"(?<![\[{])(?:\[\s*+\]|\{\s*+\})(?!\])")
_SAYS_NOTHING_IS_THERE = re.compile(
    r"^\W*+(?:no(?!,)|none|nothing|null)\b"
    r"|\b(?:are|is|were|was|see|found|find|detect|detected|contains?|shows?|has) (?:no|none|nothing)\b"
    r"|\bno (?:\w++ ){0,6}(?:objects?|instances?|found|detected|visible|present)\b"
    r"|(?:not|n['’]t|unable to) (?:\w++ ){0,3}(?:see|find|detect|locate|identify|contain) an?y?\b"
    r"|(?:not|n['’]t) (?:any|found|present|visible|detected)\b|没有|未(?:检测|发现|找到)",
    re.IGNORECASE,
)


class Box(NamedTuple):
    numbers: list[float]  # four, in the model's order and on its grid
    label: str  # empty if it gave none
    confidence: float = math.nan


@dataclass
class Answer:
    boxes: list[Box] = field(default_factory=list)
    bad_boxes: int = 0  # not four finite numbers
    is_cut_off: bool = False


class _OpenList(NamedTuple):
    """A list of objects that has begun, and is in no other."""

    depth: int  # how many objects were open then
    first_box: int


def text_of_reply(reply: Any) -> str:
    """The model's words in what was saved: text, parsed boxes, a batch of one, a chat, or an API's whole response.

    >>> text_of_reply({"choices": [{"message": {"role": "assistant", "content": "No cats."}}]})
    'No cats.'
    """
    if isinstance(reply, str):
        saved_as_json = _decoded(reply) if _ENCODED.match(reply) else None
        return reply if saved_as_json is None else text_of_reply(saved_as_json)
    return repr(reply) if _has_box_key(reply) else _unwrapped(reply)


def _has_box_key(value: Any) -> bool:
    if isinstance(value, dict):
        return any("box" in str(key) or _has_box_key(inner) for key, inner in value.items())
    return isinstance(value, list) and any(map(_has_box_key, value))


def _unwrapped(reply: Any) -> str:
    """Of several tries the first, and of a chat only what the model said aloud."""
    if isinstance(reply, list) and reply:
        return "\n".join(map(_unwrapped, reply))
    if not isinstance(reply, dict) or reply.keys().isdisjoint(_WRAPPER_KEYS):
        return str(reply)
    if reply.get("role") in ("system", "user") or reply.get("thought"):
        return ""
    key = next((key for key in _WRAPPER_KEYS if reply.get(key)), "")
    is_of_tries = key in ("choices", "candidates") and isinstance(reply[key], list)
    return _unwrapped(reply[key][0] if is_of_tries else reply.get(key, ""))


def _decoded(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None


def final_text(text: str) -> str | None:
    """What follows the prompt and the model's reasoning, which may both show boxes. None if it never got that far.

    >>> final_text("user\\nFind cats.\\nassistant\\n<think>One, I think.</think>[]")
    '[]'
    """
    final = _MODELS_TURN.split(text)[-1].rpartition("</think>")[2]
    return None if "<think>" in final else final


def says_nothing_is_there(text: str) -> bool:
    """Whether an answer without boxes is blank, an empty list, or prose to that effect.

    >>> list(map(says_nothing_is_there, ["", "```json\\n[]\\n```", "There are no cats.", "Sorry, I can't help."]))
    [True, True, True, False]
    """
    if _COORDINATES.search(text):
        return False
    words = _OTHER_TOKEN.sub("", text).strip()
    is_blank = not words.strip("` \t\r\n").removeprefix("json")
    return is_blank or bool(_EMPTY_JSON.search(words) or _SAYS_NOTHING_IS_THERE.search(words))


def json_answer(text: str, box_keys: Collection[str]) -> Answer:
    """Every object that is closed and has a box under one of the keys, however deep it lies.

    A list that only repeats an earlier one, as a draft and then the final answer, counts once.

    >>> answer = json_answer('Sure! [{"box_2d": [1, 2, 3, 4], "label": "cat"}, {"box_2d": [5, 6', ["box_2d"])
    >>> answer.boxes[0][:2], answer.is_cut_off
    (([1.0, 2.0, 3.0, 4.0], 'cat'), True)
    """
    answer = Answer()
    open_objects: deque[dict[str, str]] = deque(maxlen=_DEEPEST)
    open_list: _OpenList | None = None
    lists_seen: set[str] = set()
    has_fields = False
    for part in _JSON_PART.finditer(text):
        if key := part["key"] or part["bare"]:
            if open_objects:
                open_objects[-1].setdefault(key.lower(), part["value"] or "")
                has_fields = True
        elif part[0] == "{":
            open_objects.append({})
        elif part[0] == "}":
            if open_objects and (fields := open_objects.pop()):
                _add_object(answer, fields, box_keys)
        elif part["list"]:
            open_list = open_list or _OpenList(len(open_objects), len(answer.boxes))
        elif open_list and len(open_objects) <= open_list.depth:
            _drop_if_seen(answer.boxes, open_list.first_box, lists_seen)
            open_list = None
    answer.is_cut_off = has_fields and (open_list is not None or any(open_objects))
    return answer


def _drop_if_seen(boxes: list[Box], first: int, lists_seen: set[str]) -> None:
    listed = repr(sorted((box.numbers, box.label) for box in boxes[first:]))
    if listed in lists_seen:
        del boxes[first:]
    lists_seen.add(listed)


def _add_object(answer: Answer, fields: dict[str, str], box_keys: Collection[str]) -> None:
    """An object may hold several boxes, with one label for all or a list of them."""
    written = next((fields[key] for key in box_keys if key in fields), None)
    if written is None or written in ("null", "[]"):
        return
    boxes = _INNER_LIST.findall(written) or [""]
    labels = _each(next((fields[key] for key in _LABEL_KEYS if key in fields), ""), len(boxes))
    confidences = _each(next((fields[key] for key in _CONFIDENCE_KEYS if key in fields), ""), len(boxes))
    for box, label, confidence in zip(boxes, labels, confidences, strict=True):
        numbers = list(map(_number, box.replace(",", " ").split()))
        if len(numbers) == 4 and not math.isnan(sum(numbers)):
            answer.boxes.append(Box(numbers, label, _number(confidence)))
        else:
            answer.bad_boxes += 1


def _each(value: str, count: int) -> list[str]:
    """A value as text for each of so many boxes."""
    if not value.startswith("["):
        return [_unquoted(value)] * count
    items = list(map(_unquoted, _STRINGS.findall(value) or value[1:-1].split(",")))
    return items if len(items) == count else [items[0] if count == 1 or len(items) == 1 else ""] * count


def _unquoted(value: str) -> str:
    if not value.startswith(('"', "'")):
        return "" if value in ("null", "None") else value[:_LONGEST_LABEL]
    text = value[1:-1][:_LONGEST_LABEL]
    try:
        return str(json.loads(f'"{text}"', strict=False)) if "\\" in text else text
    except ValueError:
        return text.replace("\\", "")


def _number(word: str) -> float:
    """NaN unless it is a number of a sensible size."""
    try:
        number = float(word.strip("\"'") or "nan")
    except ValueError:
        return math.nan
    return number if abs(number) < _FARTHEST else math.nan


def florence_answer(text: str) -> Answer:
    """A label, and then four tokens for each of its boxes. A token stands for the middle of its bin.

    >>> [box[:2] for box in florence_answer("<s>cat<loc_0><loc_10><loc_499><loc_999></s>").boxes]
    [([0.5, 10.5, 499.5, 999.5], 'cat')]
    """
    answer, end, label, left_over = Answer(), 0, "", 0
    for run in _FLORENCE_RUN.finditer(text):
        before, end = text[end : run.start()], run.end()
        answer.bad_boxes += bool(left_over)
        if "<poly>" in before or "<sep>" in before:  # the points of a mask
            left_over = 0
            answer.bad_boxes += 1
            continue
        label = _OTHER_TOKEN.sub("", before).strip()[:_LONGEST_LABEL] or label
        bins = [int(digits) + 0.5 for digits in _DIGITS.findall(run[0])]
        answer.boxes += [Box(numbers, label) for numbers in _fours(bins)]
        left_over = len(bins) % 4
    answer.is_cut_off = bool(left_over or (end and _OTHER_TOKEN.sub("", text[end:]).strip(" \t\r\n.")))
    return answer


def paligemma_answer(text: str) -> Answer:
    """Four tokens, perhaps those of a mask, and a label, with ";" between objects.

    >>> [box[:2] for box in paligemma_answer("<loc0001><loc0002><loc0300><loc1023> cat ; <loc0005>").boxes]
    [([1.0, 2.0, 300.0, 1023.0], 'cat')]
    """
    answer = Answer()
    runs = list(_PALIGEMMA_RUN.finditer(text))
    for run in runs:
        bins, label = list(map(float, _DIGITS.findall(run[1]))), run[2].strip()[:_LONGEST_LABEL]
        is_unfinished = len(bins) % 4 > 0 or not (label or text.startswith("<eos>", run.end()))
        if run is runs[-1] and is_unfinished:
            answer.is_cut_off = True
        elif len(bins) % 4:
            answer.bad_boxes += 1
        else:
            answer.boxes += [Box(numbers, label) for numbers in _fours(bins)]
    if runs and _OTHER_TOKEN.sub("", text[runs[-1].end() :]).strip().startswith((";", "<")):
        answer.is_cut_off = True
    return answer


def _fours(numbers: list[float]) -> Iterator[list[float]]:
    return (numbers[start : start + 4] for start in range(0, len(numbers) - 3, 4))
