import pytest

from detect_eval.geometry import geometry_named
from detect_eval.io.reading import read_records
from detect_eval.io.records import ReadOptions
from tests.formats.layouts import place, write


@pytest.fixture
def read(tmp_path):
    """Write some files, and read the one or the folder at ``path`` as ground truth ("gt") or detections ("dt")."""

    def read_files(side, path, files, **options):
        source = place(tmp_path, (path, files))
        home = tmp_path / "up/up/up"
        paths = ("names", "images", "image_sizes", "image_labels", "hierarchy")
        options = {name: str(home / value) if name in paths else value for name, value in options.items()}
        if iou_type := options.pop("iou_type", None):
            options["column"] = geometry_named(iou_type).column
        return read_records(source, ReadOptions(role="ground truth" if side == "gt" else "detections", **options))

    return read_files


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Write some files into a working folder of their own, so that a test can name them by relative paths."""
    home = tmp_path / "up/up/up"
    home.mkdir(parents=True)
    monkeypatch.chdir(home)
    return lambda files: write(home, files)
