"""The page in headless Chromium. Every test also fails on a console message, or on a request for anything else."""

import csv
import io
import json
import re
from pathlib import Path

import pytest
from PIL import Image

import detect_eval
from detect_eval.analysis.uncertainty.comparison import compare
from detect_eval.report.document import shown
from detect_eval.report.html import write_html
from tests.scenes import AS_GIVEN, detection, realistic, truth_of

EXAMPLE = Path(__file__).parents[2] / "datasets" / "example"
GT, A, B = (EXAMPLE / f"{name}.json" for name in ("gt", "model_a", "model_b"))
_CELL_TEXTS = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent).join(' '))"


@pytest.fixture
def visit(browser):
    page, trouble = browser.new_page(offline=True), []
    page.set_default_timeout(10_000)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on(
        "request",
        lambda request: (
            request.is_navigation_request() or request.url.startswith("blob:") or trouble.append(request.url)
        ),
    )

    def open_file(path):
        page.goto(path.as_uri())
        return page

    yield open_file
    page.close()
    assert trouble == []


@pytest.fixture
def report(visit, tmp_path):
    def write_and_visit(*arguments, **options):
        write_html(arguments[0], tmp_path / "report.html", *arguments[1:], **options)
        return visit(tmp_path / "report.html")

    return write_and_visit


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "example.html"
    write_html(detect_eval.evaluate(GT, A), path, EXAMPLE / "images")
    return path


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def column(page, name, table="#table"):
    place = texts(page, f"{table} thead th").index(name) + 1
    return texts(page, f"{table} tbody tr:visible > :nth-child({place})")


def choose(page, name):
    page.locator("#table tbody").get_by_role("button", name=name, exact=True).click()


def counts_of(row):
    return [shown(row[name]) for name in ("P", "R", "F1", "TP", "FP", "FN")]


def printed(cli, *words):
    return json.loads(cli(*words, "--format", "json").stdout)


def test_sorting_and_filtering_give_the_order_and_numbers_of_the_command(visit, example, cli):
    page = visit(example)

    for heading, sort in (("AP", "AP"), ("AP", "AP:asc"), ("class", "name"), ("objects", "objects"), ("F1", "F1")):
        page.locator("#table thead").get_by_role("button", name=heading).first.click()
        rows = printed(cli, "evaluate", GT, A, "--sort", sort)["classes"]
        for name, key in {"class": "name", "dets": "detections", "AP": "AP", "AP50": "AP50", "P": "P"}.items():
            assert column(page, name) == [shown(row[key]) for row in rows]
    page.fill("input[type=search]", "LIGHT")
    assert column(page, "class") == ["traffic light"]


def test_the_slider_gives_the_numbers_of_the_command(visit, example, cli):
    page = visit(example)
    start = counts_of(printed(cli, "evaluate", GT, A)["operating_point"])
    assert texts(page, ".counts dd") == start

    for stop in ("0", "5", "40", page.get_attribute("#slider", "max")):
        page.fill("#slider", stop)
        expected = printed(cli, "evaluate", GT, A, "--score-threshold", page.input_value("#threshold"))
        assert texts(page, ".counts dd") == counts_of(expected["operating_point"])
        assert column(page, "F1") == [shown(row["F1"]) for row in expected["classes"]]
    page.click("#reset")
    assert texts(page, ".counts dd") == start


def test_choosing_a_class_shows_what_explain_says_of_it(visit, example, cli):
    page, (bus,) = visit(example), printed(cli, "explain", GT, A, "--class", "bus")["classes"]
    overall_curve = page.get_attribute("#curve .line.main", "d")

    choose(page, "bus")

    assert texts(page, ".counts dd") == counts_of(bus)
    assert texts(page, "#costs b") == [shown(error["cost"]) for error in bus["errors"].values()][:6]
    assert texts(page, "#confusions .bars > div")[:3] == ["bus → car", "", str(bus["taken_for"]["car"])]
    assert texts(page, "#matrix tr:has(th.chosen) td.right") == [str(bus["TP"])]
    assert page.get_attribute("#curve .line.main", "d") != overall_curve
    page.click("[data-gallery=missed]")
    assert texts(page, "#examples .open figcaption > :last-child")[:5] == [
        miss["file_name"] for miss in bus["misses"][:5]
    ]
    page.click("#clear")
    assert page.get_attribute("#curve .line.main", "d") == overall_curve


def test_a_threshold_can_be_typed_and_each_class_can_have_its_best(visit, example, cli):
    page = visit(example)
    page.fill("#threshold", "0.637")
    page.keyboard.press("Enter")
    expected = printed(cli, "evaluate", GT, A, "--score-threshold", 0.637)
    assert texts(page, ".counts dd") == counts_of(expected["operating_point"])

    page.click("#best")

    curves = detect_eval.score_curves(GT, A)
    assert column(page, "F1") == [shown(float(curve.counts.f1[1:].max())) for curve in curves.values()]


def test_reload_and_back_keep_the_class_the_threshold_and_the_tab(visit, example):
    page = visit(example)
    start = texts(page, ".counts dd")
    choose(page, "bus")
    page.fill("#slider", "300")
    page.click("[data-gallery=labels]")
    page.click("nav >> text=Errors")

    def view():
        return page.inner_text("#clear"), page.input_value("#threshold"), texts(page, ".counts dd, .open figcaption")

    before = view()
    page.reload()
    assert view() == before and page.get_attribute("[data-gallery=labels]", "aria-pressed") == "true"
    for _ in range(3):
        page.go_back()
    assert texts(page, ".counts dd") == start and page.is_hidden("#clear")


def test_pictures_enlarge_and_lists_say_their_length_and_are_saved(visit, example):
    page, found = visit(example), detect_eval.explain(GT, A, top=18)

    page.click("[data-panel=worst] figure button")
    page.keyboard.press("ArrowRight")
    assert found.worst_images[1].file_name in page.inner_text("#enlarged")
    assert page.locator("#enlarged svg").bounding_box()["width"] > 600
    assert page.locator("#enlarged .false").count() == found.worst_images[1].false_positives
    assert page.locator("#enlarged .missed").count() == found.worst_images[1].misses
    page.keyboard.press("Escape")

    assert "Showing 18 of 50." in page.inner_text("#examples")
    rows = saved_rows(page, "#examples .open")
    assert [(row["image"], row["score"]) for row in rows] == [
        (own.file_name, shown(own.score)) for own in found.false_positives
    ]
    assert [row["AP"] for row in saved_rows(page, "#classes")][-1] == "0.522"


def saved_rows(page, within):
    with page.expect_download() as download:
        page.locator(within).get_by_role("button", name="Save as CSV").click()
    return list(csv.DictReader(io.StringIO(download.value.path().read_text(encoding="utf-8"))))


def test_a_saved_name_is_never_a_formula(report):
    page = report(detect_eval.evaluate(truth_of([1, 1, 9, 9], classes=['=SUM(1,"2")']), []))

    assert saved_rows(page, "#classes")[0]["class"] == '\'=SUM(1,"2")'


@pytest.fixture(scope="module")
def long_table(tmp_path_factory):
    truth, found = realistic(images=120, classes=70)
    for category in truth["categories"]:
        category["name"] = f"a rather long name for the class k{category['id']}x"
    result, path = detect_eval.evaluate(truth, found), tmp_path_factory.mktemp("report") / "long.html"
    write_html(result, path, intervals=detect_eval.intervals(result, resamples=20))
    return result, path


def test_printing_on_a4_keeps_every_row_column_and_tab(visit, long_table):
    pypdf = pytest.importorskip("pypdf")
    result, path = long_table
    page = visit(path)
    matrix = [row.split() for row in page.locator("#matrix tbody tr").evaluate_all(_CELL_TEXTS)]

    sheets = [sheet.extract_text() for sheet in pypdf.PdfReader(io.BytesIO(page.pdf(format="A4"))).pages]

    text = " ".join(" ".join(sheets).split())
    for row in result.classes:
        cells = [shown(row[name]) for name in ("AP", "AP50", "AP75", "AR", "objects", "detections", "P", "R", "F1")]
        assert re.search(rf"k{row['id']}x ?" + " ".join(cells), text)
    assert all(re.search(" ?".join(map(re.escape, row)), text) for row in matrix)
    assert all(title in text for title in ("False positives (", "Misses (", "Likely label errors ("))
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 1000})  # A4 within its margins
    assert page.evaluate("document.documentElement.scrollWidth") == 703
    assert page.locator("th, td").evaluate_all(
        "cells => cells.every(own => getComputedStyle(own).position == 'static')"
    )


def test_the_focus_never_hides_under_a_sticky_row(visit, long_table):
    page = visit(long_table[1])
    page.locator("#table tbody button").first.focus()
    is_on_top = """() => {
        const { left, top, bottom } = document.activeElement.getBoundingClientRect();
        return [top + 1, bottom - 1].every((y) => document.elementFromPoint(left + 5, y) === document.activeElement);
    }"""

    for key in ["Tab"] * 15 + ["Shift+Tab"] * 15:
        page.keyboard.press(key)
        assert page.evaluate(is_on_top)


def test_a_phone_needs_no_sideways_scrolling(visit, example):
    page = visit(example)
    page.set_viewport_size({"width": 360, "height": 700})

    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_comparison_shows_the_differences_and_what_was_lost(report):
    comparison = compare(GT, A, B)

    page = report(comparison, EXAMPLE / "images")

    assert "is better than" in page.inner_text(".verdict")
    assert texts(page, "[data-metric=AP] b") == [f"{comparison.metrics['AP'].difference:+.3f}"]
    limits = [f"{row.ap.low:+.3f} to {row.ap.high:+.3f}" for row in comparison.classes]
    assert column(page, "95% interval", "#differences") == limits
    page.click("[data-gallery=lost]")
    lost = [example.file_name for example in comparison.newly_missed.first(5)]
    assert texts(page, "#changes .open figcaption > :last-child")[:5] == lost


def test_names_appear_as_written(report, tmp_path):
    names = ["</script><b>bold</b>", "<!--<script>", "$x^2$ & {{ 7 * 7 }}", "行人 \"'", "all", "__proto__"]
    file_name = "<i>$图&amp;'.png"
    boxes = [[70 * at, 10, 50, 50] for at in range(len(names))]
    truth = truth_of(*({"bbox": box, "category_id": at + 1} for at, box in enumerate(boxes)), classes=names)
    truth["images"][0]["file_name"] = file_name
    Image.new("RGB", (640, 480)).save(tmp_path / file_name)

    page = report(detect_eval.evaluate(truth, [detection(boxes[1], 0.9)], score_threshold=0.5, **AS_GIVEN), tmp_path)

    assert column(page, "class") == texts(page, "#matrix tbody th")[:-1] == names
    assert texts(page, "#confusions .bars > div")[0] == f"{names[1]} → {names[0]}"
    assert texts(page, "#examples .open figcaption > b") == [f"1. {names[0]} (0.900)"]
    assert set(texts(page, "figcaption > :last-child")) == {file_name}
    choose(page, "all")
    assert texts(page, ".counts dd")[3:] == ["0", "0", "1"]


def test_each_class_starts_at_its_own_threshold(report):
    cuts = {f"class {k}": k / 5 for k in (1, 2, 3, 4)}
    result = detect_eval.evaluate(*realistic(), score_threshold=cuts)

    page = report(result)

    assert texts(page, ".counts dd") == counts_of(result.operating_point)


def test_of_many_classes_the_matrix_shows_some_and_then_all(report):
    page = report(detect_eval.evaluate(*realistic(classes=30)))

    assert page.locator("#matrix tbody tr").count() == 17
    page.click("#matrix-choice button")
    assert page.locator("#matrix tbody tr").count() == 31


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda truth, found: found.clear(), {}, "There are no detections to judge"),
        (lambda truth, found: [d.update(score=9 * d["score"] - 4) for d in found], {}, "are not probabilities"),
        (lambda truth, found: [a.update(iscrowd=1) for a in truth["annotations"]], {}, "there is nothing to explain"),
        (lambda truth, found: None, {"class_agnostic": True}, "One class has no other"),
        (lambda truth, found: None, {"protocol": "voc07", "classes": [2, 4]}, "11-point AP"),
    ],
)
def test_the_page_says_why_a_part_is_absent(report, change, options, words):
    truth, found = realistic(images=8)
    change(truth, found)
    result = detect_eval.evaluate(truth, found, **options)

    page = report(result)

    assert words in page.inner_text("body")
    assert texts(page, ".counts dd") == counts_of(result.operating_point)
    assert not {"nan", "NaN", "undefined", "null"} & set(page.inner_text("main").split())
