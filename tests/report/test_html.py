"""What is in the file. test_html_in_browser.py has what a reader sees."""

import base64
import io
import json
import pickle
import re
from datetime import date

import pytest
from PIL import Image

import detect_eval
from detect_eval.analysis.explain import explain
from detect_eval.analysis.uncertainty.comparison import compare
from detect_eval.analysis.uncertainty.intervals import intervals
from detect_eval.report.html import galleries, write_html
from tests.scenes import AS_GIVEN, detection, realistic, saved, truth_of


@pytest.fixture
def page(tmp_path):
    """Write a report, and give its text and its script's data."""

    def write(subject, *arguments, **options):
        write_html(subject, tmp_path / "report.html", *arguments, **options)
        text = (tmp_path / "report.html").read_text(encoding="utf-8")
        return text, json.loads(re.search(r'application/json">(.*?)</script>', text)[1])

    return write


def missed_in(*file_names):
    """A result with one missed object in each of these images."""
    truth = truth_of(*({"bbox": [100, 100, 50, 50], "image_id": at + 1} for at in range(len(file_names))))
    truth["images"] = [{"id": at + 1, "file_name": name} for at, name in enumerate(file_names)]
    return detect_eval.evaluate(truth, [])


def test_every_stop_of_the_slider_has_the_counts_of_its_threshold(page):
    truth, found = realistic(images=10)
    slider = page(detect_eval.evaluate(truth, found))[1]["slider"]

    assert {0, 0.25, 0.501, 1} < set(slider["stops"])
    own_stops = [({int(at) + 1: cut for at, cut in slider["best"].items()}), slider["own"]["all"]]
    for stop, cut in list(enumerate([*slider["stops"], *own_stops]))[::-1][:2] + list(enumerate(slider["stops"]))[::17]:
        result = detect_eval.evaluate(truth, found, score_threshold=cut, **AS_GIVEN)
        for key, row in {"all": result.operating_point, **dict(enumerate(result.classes))}.items():
            stored = [values for first, *values in slider["rows"][str(key)] if first <= stop][-1]
            rates = [None if row[name] != row[name] else round(row[name], 3) for name in ("P", "R", "F1")]
            assert stored == [row["TP"], row["FP"], row["FN"], *rates]


@pytest.mark.parametrize("classes", [3, 120])
def test_the_slider_reaches_the_best_threshold_of_each_class(page, classes):
    truth, found = realistic(images=60, classes=classes)
    for record in found:
        record["score"] = record["score"] ** 9  # many lie within one thousandth
    result = detect_eval.evaluate(truth, found)

    slider = page(result, intervals=intervals(result, resamples=0))[1]["slider"]

    for name, curve in detect_eval.score_curves(result).items():
        rows = slider["rows"][str(result.class_index(name))]
        reach = len(slider["stops"]) + (classes > 100)  # of many classes, only the stop for each one's best does
        assert max(row[-1] or 0 for row in rows if row[0] < reach) == round(float(curve.counts.f1.max()), 3)


def test_a_suspect_is_listed_under_both_of_its_classes(page):
    truth = truth_of([10, 10, 50, 50], [200, 10, 50, 50], classes=("cat", "dog", "eel"))
    found = [detection([10, 10, 50, 50], 0.5), detection([200, 10, 50, 50], 0.9, category_id=2)]
    explanation = explain(truth, found, **AS_GIVEN)

    assert page(explanation)[1]["galleries"]["labels"]["totals"] == {"all": 1, "0": 1, "1": 1}
    assert [len(explanation.of_class(name).label_errors) for name in ("cat", "dog", "eel")] == [1, 1, 0]


def test_the_command_gives_the_page_its_title_gate_and_length(cli, tmp_path):
    files = saved(tmp_path, **dict(zip(("gt", "dt"), realistic(), strict=True)))
    (tmp_path / "empty").mkdir()
    words = "--html", tmp_path / "page.html", "--title", "Week <12>", "--top", 25, "--images", tmp_path / "empty"

    run = cli("evaluate", *files, *words, "--fail-under", 0.99, "--max-dets", 1, "--score-threshold", 0.1)

    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    shown, data = re.search(r"<body>(.*)<script id=.*?>(.*?)</script>", text, re.S).groups()
    assert run.exit_code == 3 and "holds none of the pictures" in run.stderr and "--max-dets" in run.stderr
    assert all(part in shown for part in ("<h1>Week &lt;12&gt;", "Gate failed", "the floor is 0.99", str(date.today())))
    assert "cut off" in shown and not re.search(r"--[a-z]{3}|max_dets=", shown + data)
    assert {len(json.loads(data)["galleries"][name]["rows"]["all"]) for name in ("false", "worst")} == {25}
    assert cli("evaluate", *files, "--title", "Week 12").exit_code == 2


@pytest.mark.parametrize("options", [{}, {"protocol": "lvis"}, {"protocol": "voc07"}, {"match_order": "overlap"}])
def test_every_metric_on_the_page_is_explained(page, options):
    text = page(detect_eval.evaluate(*realistic(images=8), **options))[0]

    meanings = dict(re.findall(r'data-metric="(.*?)" title="(.*?)"', text))
    assert meanings and all(f"<dt>{name}</dt><dd>{meaning}</dd>" in text for name, meaning in meanings.items())


def test_fields_with_a_few_values_are_sliced_unasked(page):
    truth, found = realistic()
    for image in truth["images"]:
        image |= {"weather": ("fog", "sun")[image["id"] % 2], "serial": f"s{image['id']}", "license": image["id"] % 2}
    result = detect_eval.evaluate(truth, found)

    text = page(result)[0]

    assert "fog" in text and "serial" not in text and "license" not in text
    assert "fog" not in page(result, by=[])[0]
    assert "fog" not in page(explain(result, by="license"))[0]


def test_given_intervals_are_the_ones_shown(page):
    result = detect_eval.evaluate(*realistic())
    spread = intervals(result, resamples=50, confidence=0.8)

    text = page(result, intervals=spread)[0]

    assert f"{spread.metrics['AP'].low:.3f} to {spread.metrics['AP'].high:.3f}" in text
    assert "80% intervals from 50 resamples" in text


def test_no_local_folder_is_named(page, tmp_path):
    truth, found = realistic()
    folder = tmp_path / "secret client"
    for image in truth["images"]:
        image["file_name"] = str(folder / "pictures" / image["file_name"])
    found = [record for record in found if record["score"] > 0.5] + [detection([1, 1, 9, 9], 0.999)]
    for run in ("run1", "run2"):
        (folder / run).mkdir(parents=True)
    paths = saved(folder, gt=truth) + saved(folder / "run1", dt=found) + saved(folder / "run2", dt=found)
    comparison = compare(*paths)
    assert any(str(folder) in warning for warning in comparison.warnings)

    text = page(comparison, folder)[0]

    assert "secret" not in text and tmp_path.name not in text
    assert "run2/dt.json against run1/dt.json" in text and "img1.jpg" in text


def test_pictures_that_cannot_be_shown_are_counted(page, tmp_path):
    (tmp_path / "images").mkdir()
    for path in (tmp_path / "images" / "good.png", tmp_path / "private.png"):
        Image.new("RGB", (640, 480)).save(path)
    (tmp_path / "images" / "broken.png").write_text("not a picture")

    data = page(missed_in("gone.png", "lost.png", "broken.png", "../private.png", "good.png"), tmp_path / "images")[1]

    assert len(data["crops"]) == 2  # the miss, and its whole image
    assert data["pictureNote"].endswith(
        "5 pictures that the examples need: 2 missing, 1 unreadable, 1 outside the folder."
    )


def test_a_crop_outlines_its_object_and_holds_no_metadata(page, tmp_path):
    picture, exif = Image.new("RGB", (320, 240)), Image.Exif()  # half the size that was labelled
    picture.paste("white", (50, 60, 90, 80))
    exif[271] = "secret camera"
    picture.save(tmp_path / "img1.jpg", exif=exif, comment="secret place", icc_profile=b"secret profile", quality=95)

    crop, whole = page(detect_eval.evaluate(truth_of([100, 120, 80, 40]), []), tmp_path)[1]["crops"]

    jpeg, ((kind, path, *_),) = base64.b64decode(crop["jpeg"]), crop["marks"]
    corners = [float(number) for number in path[1:].split()]
    white = Image.open(io.BytesIO(jpeg)).convert("L").point(lambda level: 255 * (level > 128)).getbbox()
    assert (kind, white) == ("truth", pytest.approx(corners[:2] + corners[4:6], abs=1))
    assert b"secret" not in jpeg + base64.b64decode(whole["jpeg"])


def test_a_folder_with_few_of_the_pictures_still_gives_crops_up_to_the_limit(page, tmp_path, monkeypatch):
    monkeypatch.setattr(galleries, "MOST_CROPS", 2)
    for number in (30, 31, 32):
        Image.new("RGB", (640, 480)).save(tmp_path / f"p{number}.png")

    data = page(missed_in(*(f"p{number}.png" for number in range(1, 40))), tmp_path)[1]

    assert [row[0] for row in data["galleries"]["missed"]["rows"]["all"] if isinstance(row[-1], int)] == [30, 31]
    assert "Only the first 2 examples have a picture" in data["pictureNote"]


def test_an_input_is_never_overwritten(tmp_path):
    paths = saved(tmp_path, **dict(zip(("gt", "dt"), realistic(), strict=True)))

    with pytest.raises(detect_eval.UsageError, match="is an input"):
        write_html(detect_eval.evaluate(*paths), paths[1])


def test_a_side_table_is_given_once_and_survives_pickling(page, tmp_path):
    truth, found = realistic()
    table = tmp_path / "images.csv"
    rows = (f"{image['id']},{('north', 'south')[image['id'] % 2]},a,b\n" for image in truth["images"])
    table.write_text("image_id,site,note,note\n" + "".join(rows))
    result, options = detect_eval.evaluate(truth, found), {"image_table": table, "group_by": "site", "resamples": 10}

    for subject in (compare(result, result, **options), explain(result, **options)):
        assert "north" in page(pickle.loads(pickle.dumps(subject)))[0]
        with pytest.raises(detect_eval.UsageError, match="is an input"):
            write_html(subject, table)
    assert "north" in page(result, intervals=pickle.loads(pickle.dumps(intervals(result, **options))))[0]


def test_intervals_of_another_result_are_refused(page):
    truth, found = realistic()
    other = intervals(detect_eval.evaluate(truth, found[::2]), resamples=10)

    with pytest.raises(detect_eval.UsageError, match="not of this result"):
        page(detect_eval.evaluate(truth, found), intervals=other)
