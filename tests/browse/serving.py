"""The server of ``browse`` for tests: on a thread or as the command, always on a free port of the loopback address."""

import json
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx

from detect_eval.browse.dataset import load_dataset
from detect_eval.browse.ledger import Ledger
from detect_eval.browse.server import application, listening_socket, server_of

EXAMPLE = Path(__file__).parents[2] / "datasets" / "example"
GT, A, B = (EXAMPLE / f"{name}.json" for name in ("gt", "model_a", "model_b"))
IMAGES = EXAMPLE / "images"


class Visitor:
    """Asks as the page does."""

    def __init__(self, url):
        self.url = url
        self.origin, self.token = url.split("/?token=")
        self.client = httpx.Client(base_url=self.origin, trust_env=False, verify=False, timeout=60)

    def request(self, method, path, query=(), **options):
        return self.client.request(method, path, params={"token": self.token, **dict(query)}, **options)

    def get(self, path, **view):
        return self.request("GET", path, {"view": json.dumps(view)}).raise_for_status().json()

    def decide(self, action, image, **choice):
        choice |= {"action": action, "image": image}
        return self.request("POST", "/decisions", json=choice).raise_for_status().json()["key"]

    def listed(self, **view):
        """The rows of every page."""
        pages = range(self.get("/images", **view)["pages"])
        return [row for page in pages for row in self.get("/images", page=page, **view)["images"]]


@contextmanager
def serving(fixes, *inputs, **options):
    truth, *runs = inputs
    app = application(Ledger(load_dataset(truth, runs, **options), str(fixes)))
    with listening_socket(0) as listener:
        server, visitor = server_of(app), Visitor(f"http://127.0.0.1:{listener.getsockname()[1]}/?token={app.token}")
        visitor.app = app
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield visitor
        finally:
            visitor.client.close()
            server.should_exit = server.force_exit = True
            thread.join()


@contextmanager
def command(*words):
    """Ends it with Ctrl+C, after which ``said`` has its standard error."""
    program = [sys.executable, "-m", "detect_eval", "browse", *map(str, words)]
    with subprocess.Popen(program, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            visitor = Visitor(process.stdout.readline().strip() or process.stderr.read())
            yield visitor
        finally:
            process.send_signal(signal.SIGINT)
        visitor.said = process.stderr.read()
    assert process.returncode == 0, visitor.said
