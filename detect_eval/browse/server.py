"""The local server: who may ask, and what each address answers.

It listens on the loopback address, which other users of the machine and any page in a browser can still reach. So every
request needs the token, and a Host header that a foreign page cannot send. No address takes a path.
"""

import os
import re
import secrets
import socket
from collections.abc import Callable
from importlib.resources import files
from io import BytesIO
from typing import Any

import msgspec
import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from detect_eval.analysis.explain.findings import MEANINGS
from detect_eval.analysis.explain.mistakes import LOW_SCORE
from detect_eval.browse.dataset import Dataset
from detect_eval.browse.ledger import Choice, Ledger, checked_index
from detect_eval.browse.listing import Listing, View
from detect_eval.browse.scene import Scenes
from detect_eval.browse.suspicions import ABOUT
from detect_eval.errors import DetectEvalError, Option, UsageError, with_flags
from detect_eval.io.pictures import MISSING, NoPicture
from detect_eval.report.document import shown
from detect_eval.report.html.names import file_title
from detect_eval.report.html.rendering import asset, render, script_source
from detect_eval.report.text import printable
from detect_eval.results import Result

LOOPBACK = "127.0.0.1"
# Any port will do, since an SSH tunnel has its own.
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_SCRIPTS = ("state.js", "filters.js", "grid.js", "stage.js", "review.js", "viewer.js", "main.js")
_SIDES = {"small": 640, "full": 8192}  # pixels
_LONGEST_BODY = 4096
_PRIVATE = {"Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}


class Guard:
    """Lets through only the requests that name this machine and carry the token."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self.token = app, secrets.token_urlsafe(24)
        self._invitation: str | None = None

    def invitation(self) -> str:
        """A token that works once, to start a browser with: other users can read a program's arguments."""
        self._invitation = secrets.token_urlsafe(24)
        return self._invitation

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._answer(Request(scope))(scope, receive, send)

    def _answer(self, request: Request) -> ASGIApp:
        if not _OWN_HOST.fullmatch(request.headers.get("host", "")):
            return PlainTextResponse("Open this page as localhost or 127.0.0.1.", 403)
        given = request.query_params.get("token", "").encode(errors="replace")
        if secrets.compare_digest(given, self.token.encode()):
            return self._app
        if self._invitation and secrets.compare_digest(given, self._invitation.encode()):
            self._invitation = None
            return RedirectResponse(f"/?token={self.token}", headers=_PRIVATE)
        return PlainTextResponse(
            "Open the address that detect-eval browse printed. Its token is new at each start.", 403
        )


class _Answers:
    """One method for each address. Starlette runs the plain ones on threads."""

    def __init__(self, ledger: Ledger, title: str | None, export_command: str) -> None:
        self._ledger, self._scenes = ledger, Scenes(ledger.dataset)
        self._title, self._export_command = title or file_title(ledger.dataset.truth.source), export_command

    @property
    def _dataset(self) -> Dataset:
        return self._ledger.dataset

    def page(self, request: Request) -> Response:
        def own(name: str) -> str:
            return files(__package__).joinpath("assets", name).read_text(encoding="utf-8")

        script, style = asset("draw.js") + "".join(map(own, _SCRIPTS)), asset("base.css") + own("browse.css")
        page = render(own("browse.html"), {"title": self._title}, style, script, _setup(self._dataset))
        policy = (
            f"default-src 'none'; img-src 'self' data:; connect-src 'self'; style-src 'unsafe-inline'; "
            f"script-src {script_source(script)}; frame-ancestors 'none'"
        )
        return HTMLResponse(page, headers=_PRIVATE | {"Content-Security-Policy": policy})

    def images(self, request: Request) -> Response:
        return _json(Listing(self._view(request), self._ledger.current()).page())

    def image(self, request: Request) -> Response:
        return _json(self._scenes.scene(self._image(request), self._view(request), self._ledger.current()))

    def place(self, request: Request) -> Response:
        return _json(Listing(self._view(request), self._ledger.current()).place_of(self._image(request)))

    def picture(self, request: Request) -> Response:
        image, side = self._image(request), _SIDES.get(request.query_params.get("size", ""), _SIDES["full"])
        if self._dataset.pictures is None:
            raise NoPicture(self._dataset.truth.images.title(image), MISSING)
        content = BytesIO()
        self._dataset.pictures.open(image, side).save(content, "JPEG", quality=92, subsampling=0)
        return Response(
            content.getvalue(), headers=_PRIVATE | {"Cache-Control": "private, max-age=3600"}, media_type="image/jpeg"
        )

    def check_pictures(self, request: Request) -> Response:
        self._ledger = Ledger(self._dataset.with_pictures_checked(), self._ledger.path)
        return _json({})

    def decisions(self, request: Request) -> Response:
        decided, title = self._ledger.current(), self._dataset.truth.images.title
        entries = [
            {"key": entry.decision.key, "image": entry.image, "name": printable(title(entry.image))}
            | {"text": printable(decided.describe(entry))}
            for entry in decided.entries
        ]
        path, command = printable(os.path.abspath(self._ledger.path)), printable(self._export_command)
        return _json({"decisions": entries, "path": path, "command": command})

    def corrected(self, request: Request) -> Response:
        decided = self._ledger.current()
        before = [model.result.metrics[model.result.headline] for model in self._dataset.models]
        return _json([(shown(value, 4), shown(decided.corrected_headline(at), 4)) for at, value in enumerate(before)])

    async def decide(self, request: Request) -> Response:
        choice = msgspec.json.decode(await _body(request), type=Choice)
        return _json({"key": await run_in_threadpool(self._ledger.decide, choice)})

    def undo(self, request: Request) -> Response:
        self._ledger.undo(request.path_params["key"])
        return _json({})

    def _view(self, request: Request) -> View:
        return msgspec.json.decode(request.query_params.get("view", "{}"), type=View).checked(self._dataset)

    def _image(self, request: Request) -> int:
        return checked_index("image", request.path_params["image"], len(self._dataset.truth.images))


def application(ledger: Ledger, title: str | None = None, export_command: str = "") -> Guard:
    answers = _Answers(ledger, title, export_command)
    routes = [
        Route("/", answers.page),
        Route("/images", answers.images),
        Route("/images/{image:int}", answers.image),
        Route("/images/{image:int}/place", answers.place),
        Route("/images/{image:int}/picture", answers.picture),
        Route("/check-pictures", answers.check_pictures, methods=["POST"]),
        Route("/decisions", answers.decisions),
        Route("/decisions", answers.decide, methods=["POST"]),
        Route("/decisions/{key}", answers.undo, methods=["DELETE"]),
        Route("/corrected", answers.corrected),
    ]
    refusals: dict[Any, Callable[[Request, Exception], Response]] = dict.fromkeys(
        (DetectEvalError, msgspec.DecodeError), _refusal
    )
    return Guard(Starlette(routes=routes, exception_handlers=refusals))


def listening_socket(port: int) -> socket.socket:
    """0 takes any free port."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). Give another with "
        raise UsageError(cause, Option("port"), ", or leave that out.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer would wait 40 ms for its body
    return listener


def server_of(app: ASGIApp) -> uvicorn.Server:
    """It logs no request, since each holds the token."""
    settings = uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(settings)


def _setup(dataset: Dataset) -> dict[str, Any]:
    """What stays the same while the page is open."""
    classes, chosen = dataset.classes, dataset.chosen_classes
    results = [model.result for model in dataset.models]
    overlap = results and results[0].protocol.iou_thresholds[results[0].threshold_index()]
    return {
        "classes": [printable(name) for name in classes.distinct_names()],
        "labelClasses": len(dataset.truth.classes),  # those that a label can have
        "shownClasses": list(range(len(classes))) if chosen is None else np.flatnonzero(chosen).tolist(),
        "imageCount": len(dataset.truth.images),
        "models": [_model(name, result) for name, result in zip(dataset.model_names, results, strict=True)],
        "measure": dataset.geometry.measure,
        "rule": results[0].protocol.threshold_text(overlap) if isinstance(overlap, float) else "",
        "fields": [(name, field.values) for name, field in dataset.fields.items()],
        "errorTypes": MEANINGS | {LOW_SCORE: "found only under the threshold"},
        "suspicionKinds": {kind: about._asdict() for kind, about in ABOUT.items()},
        "warnings": [printable(with_flags(warning)) for warning in dataset.warnings],
    }


def _model(name: str, result: Result) -> dict[str, Any]:
    scores = result.scores
    return {
        "name": printable(name),
        "metric": result.headline,
        "value": shown(result.metrics[result.headline]),
        "hasScores": result.has_scores,
        "threshold": float(result.score_threshold)
        if result.has_scores and not np.ndim(result.score_threshold)
        else None,
        "scoreRange": (float(np.floor(scores.min(initial=0))), float(np.ceil(scores.max(initial=1)))),
    }


async def _body(request: Request) -> bytes:
    body = b""
    async for part in request.stream():
        if len(body := body + part) > _LONGEST_BODY:
            raise UsageError("The request is too long for a decision.")
    return body


def _json(value: Any) -> Response:
    return Response(msgspec.json.encode(value), headers=_PRIVATE, media_type="application/json")


def _refusal(request: Request, error: Exception) -> Response:
    if not isinstance(error, DetectEvalError):
        return PlainTextResponse(printable(f"The request is not understood ({error})."), 400, _PRIVATE)
    is_absent = isinstance(error, NoPicture) or error.code == "no-such-index"
    status = 404 if is_absent else 400 if isinstance(error, UsageError) else 409
    text = f"The picture is {error.reason}." if isinstance(error, NoPicture) else with_flags(error.notice)
    return PlainTextResponse(printable(text), status, _PRIVATE)
