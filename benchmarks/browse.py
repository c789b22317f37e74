"""``browse`` and ``audit`` against ``evaluate``, as whole processes. It needs Playwright, and Chromium on the path."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, sync_playwright

from benchmarks.harness import main, paired, print_header, print_row
from benchmarks.workloads import HEIGHT, WIDTH, Shape, cached, make, workload

MANY = Shape(50_000, 80, 7.4, 20, 60, False)
COMMAND = [sys.executable, "-m", "detect_eval"]
FILTERS = {"class": "class=3", "error type": "error=false:duplicate", "suspects": "finding=open", "score": "score=0.6"}
_LINKS_TO_A_FILE = 10_000  # file systems limit them
_IS_DRAWN = """() => {
    const isInSight = (tile) => tile.getBoundingClientRect().top < innerHeight;
    const tiles = [...document.querySelectorAll(".tile")].filter(isInSight);
    return tiles.length && tiles.every((tile) => !tile.hasAttribute("aria-busy"));
}"""
_CHANGE = """(view) => new Promise((done) => {
    new MutationObserver(done).observe(document.getElementById("listed"), { childList: true });
    location.hash = view;
}).then(() => null)"""


def pictures_of(truth: Path) -> Path:
    """A picture for every image, as links to a few files."""
    folder = truth.with_name("images")
    if not folder.exists():
        draft = Path(tempfile.mkdtemp(dir=truth.parent))
        for at, image in enumerate(json.loads(truth.read_bytes())["images"]):
            if at % _LINKS_TO_A_FILE == 0:
                Image.effect_noise((WIDTH, HEIGHT), 20).convert("RGB").save(original := draft / image["file_name"])
            else:
                os.link(original, draft / image["file_name"])
        draft.rename(folder)
    return folder


def finish(*words: object) -> None:
    subprocess.run([*COMMAND, *map(str, words)], check=True, capture_output=True)


@contextmanager
def first_screen(page: Page, *words: object) -> Iterator[float]:
    """Seconds from starting the command until every tile in sight has its shapes and its picture."""
    with tempfile.TemporaryDirectory() as folder:
        command, start = [*COMMAND, "browse", *map(str, words), "--fixes", f"{folder}/fixes.json"], time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
            try:
                page.goto(server.stdout.readline().strip())
                page.wait_for_function(_IS_DRAWN)
                page.evaluate(
                    """() => Promise.all([...document.querySelectorAll(".tile image")].map((own) => own.decode()))"""
                )
                yield time.perf_counter() - start
            finally:
                page.goto("about:blank")
                server.terminate()


def change_of_filter(page: Page, view: str) -> tuple[float, float]:
    """Milliseconds until the new list and its counts show, and until the tiles in sight have their shapes."""
    start = time.perf_counter()
    page.evaluate(_CHANGE, view)
    listed = time.perf_counter()
    page.wait_for_function(_IS_DRAWN)
    return 1000 * (listed - start), 1000 * (time.perf_counter() - start)


def run(options: argparse.Namespace) -> None:
    many = cached(f"many-seed{options.seed}", lambda: make(MANY, options.seed, 1, rounded=True))
    images = ["--images", pictures_of(many[0])]
    seconds: dict[str, list[float]] = {"plain": [], "with images": [], "browse": []}
    changes: dict[str, list[tuple[float, float]]] = {name: [] for name in FILTERS}
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for _ in range(options.rounds):
            runs = {
                "plain": partial(finish, "evaluate", *many),
                "with images": partial(finish, "evaluate", *many, *images),
            }
            for name, timing in paired(runs, 1, warm_up=False).items():
                seconds[name].append(timing.seconds)
            with first_screen(page, *many, *images) as taken:
                seconds["browse"].append(taken)
                for name, view in FILTERS.items():
                    changes[name].append(change_of_filter(page, view))

    plain, with_images, browse = map(statistics.median, seconds.values())
    columns = ["images", "evaluate", "evaluate --images", "first screen", "over evaluate", "over evaluate --images"]
    print_header("browse, whole process (seconds)", columns)
    print_row(f"{MANY.images:,}", plain, with_images, browse, f"{browse / plain:.1f}x", f"{browse / with_images:.1f}x")
    print_header("A change of filter (milliseconds)", ["filter", "list and counts", "shapes in sight"])
    for name, timings in changes.items():
        print_row(name, *(round(statistics.median(column)) for column in zip(*timings, strict=True)))

    print_header("audit, whole process (seconds)", ["workload", "evaluate", "audit", "audit over evaluate"])
    for name, files in (("coco", workload("coco", options.seed)), (f"{MANY.images:,} images", many)):
        runs = {"evaluate": partial(finish, "evaluate", *files), "audit": partial(finish, "audit", files[0])}
        evaluate, audit = (timing.seconds for timing in paired(runs, options.rounds).values())
        print_row(name, evaluate, audit, f"{audit / evaluate:.2f}x")


if __name__ == "__main__":
    main(run)
