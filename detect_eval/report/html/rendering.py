"""From a template, a style, a script and its data to one page. The report and ``browse`` share it."""

import base64
import hashlib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from detect_eval import __version__
from detect_eval.errors import counted
from detect_eval.report.document import (
    DETECTION_COLOUR,
    TRUTH_COLOUR,
    p_value_phrase,
    p_value_text,
    percent,
    shown,
    signed,
    signed_span,
    span,
)
from detect_eval.report.html.names import image_title
from detect_eval.report.text import printable

_STRICT = '"use strict";\n'
_NUMBER_FORMATS = p_value_phrase, p_value_text, percent, signed, signed_span, span


def asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text(encoding="utf-8")


def script_source(script: str) -> str:
    """For a content security policy that lets this script run, and no other."""
    digest = hashlib.sha256((_STRICT + script).encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


def render(template: str, values: Mapping[str, Any], style: str, script: str, data: Mapping[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"shown": shown, "counted": counted, "printable": printable, "image_title": image_title}
    templates.globals |= {function.__name__: function for function in _NUMBER_FORMATS}
    return templates.from_string(template).render(
        values,
        version=__version__,
        style=Markup(f":root {{ --truth: {TRUTH_COLOUR}; --detection: {DETECTION_COLOUR}; }}\n{style}"),
        script=Markup(_STRICT + script),
        script_source=Markup(script_source(script)),
        data=Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c")),  # so that no name can end the element
    )
