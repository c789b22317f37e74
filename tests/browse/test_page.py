"""The page in headless Chromium. Every test also fails on a script error, or on a request to anywhere else."""

import json

import pytest
from PIL import Image

import detect_eval
from tests.browse.serving import GT, IMAGES, A, B, command
from tests.scenes import AS_GIVEN, detection, truth_of

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=30_000)


@pytest.fixture
def visit(browser, browse):
    """It asks for ``browse`` so that the pages close before their servers."""
    context, trouble = browser.new_context(viewport={"width": 1000, "height": 600}), []
    context.set_default_timeout(30_000)
    context.on("weberror", lambda error: trouble.append(error.error))
    context.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or trouble.append(request.url))

    def open_page(visitor, view=""):
        page = context.new_page()
        page.goto(f"{visitor.url}#{view}")
        page.wait_for_selector(".tile svg", state="attached")
        return page

    yield open_page
    context.close()
    assert trouble == []


def press(page, key, decisions):
    page.keyboard.press(key)
    expect(page.locator("#show-fixes")).to_have_text(f"Fixes ({decisions})")
    page.wait_for_function("() => !isWriting")


def test_from_browse_to_a_corrected_export_across_a_restart(visit, cli, fixes, tmp_path):
    words, labels = (GT, A, "--images", IMAGES, "--fixes", fixes), GT.read_bytes()
    with command(*words) as visitor:
        page = visit(visitor)
        page.click('[data-filter="finding=unlabelled"]')
        expect(page.locator("#listed")).to_have_text("4 images of 80")
        page.click(".tile")
        page.get_by_role("button", name="Add as").click()
        expect(page.locator(".card.settled")).to_have_count(2)  # the model found this person twice
        page.close()

    with command(*words) as visitor:
        page = visit(visitor, "finding=unlabelled")
        expect(page.locator('[data-filter="finding=open"] b')).to_have_text("9")
        page.keyboard.press("ArrowRight")
        page.keyboard.press("Enter")
        expect(page.locator(".card.settled").first).to_contain_text("Added a label")
        page.keyboard.press("ArrowRight")
        expect(page.locator("#position")).to_have_text("2 of 4")
        press(page, "x", 2)
        press(page, "u", 1)
        press(page, "a", 2)
        page.keyboard.press("ArrowRight")
        expect(page.locator("#position")).to_have_text("3 of 4")
        press(page, "a", 3)
        page.keyboard.press("Escape")
        page.click("#show-fixes")
        promised = page.inner_text("#corrected b")
        page.close()

    assert cli("convert", GT, tmp_path / "corrected.json", "--fixes", fixes).exit_code == 0
    before, after = (detect_eval.evaluate(truth, A).metrics["AP"] for truth in (GT, tmp_path / "corrected.json"))
    assert after > before + 0.003 and promised == f"{after:.4f}"
    assert GT.read_bytes() == labels


def test_the_address_holds_the_view(visit, browse):
    page = visit(browse(GT, A, image_dir=IMAGES))
    bus = detect_eval.evaluate(GT, A, score_threshold=0.25).classes[1]

    page.get_by_label("Class").first.select_option(label="bus")
    page.fill("#score", "0.25")
    expect(page.locator("[data-count=FP] b")).to_have_text(str(bus["FP"]))
    page.click('[data-filter="error=missed"]')
    expect(page.locator(".tile")).to_have_count(bus["FN"])
    page.locator(".tile").nth(1).click()
    name = page.wait_for_selector("#image-name:not(:empty)").inner_text()
    page.reload()

    expect(page.locator("#image-name")).to_have_text(name)
    expect(page.locator("#score")).to_have_value("0.25")
    page.go_back()
    expect(page.locator("#viewer")).to_be_hidden()
    page.go_back()
    expect(page.locator('[data-filter="error=missed"]')).to_have_attribute("aria-pressed", "false")
    expect(page.locator("[data-count=TP] b")).to_have_text(str(bus["TP"]))


def test_two_models_are_shown_side_by_side_and_zoom_together(visit, browse):
    page = visit(browse(GT, A, B, image_dir=IMAGES), "change=lost&image=9")
    expect(page.locator(".pane .title")).to_have_text(["model_a.json", "model_b.json"])

    def widths():
        return [float(svg.get_attribute("viewBox").split()[2]) for svg in page.locator(".pane svg").all()]

    whole = widths()
    page.keyboard.press("+")

    assert widths() == pytest.approx([width / 1.5 for width in whole])
    expect(page.locator("#side .card.of-missed")).to_contain_text("newly missed")


def test_names_stay_text_and_two_tabs_share_their_decisions(visit, browse, fixes, tmp_path):
    names, file_name = ["</script><b id=made>bold</b>", "<img src=x> {{ 7 * 7 }}", "__proto__"], "<i>$图&amp;'#?.png"
    truth = truth_of([10, 10, 90, 90], [10, 10, 90, 90], images=6, classes=names)
    for image in truth["images"]:
        image[names[0]] = names[image["id"] % 2]
    truth["images"][0]["file_name"] = file_name
    Image.new("RGB", (640, 480)).save(tmp_path / file_name)
    visitor = browse(truth, [detection([300, 10, 90, 90], category_id=2)], image_dir=tmp_path, **AS_GIVEN)
    other, page = visit(visitor), visit(visitor, "image=0")

    expect(page.locator("#image-name")).to_have_text(file_name)
    expect(page.locator(".tags b")).to_have_text([names[0], f"{names[1]} 0.500"])
    page.get_by_label("New class").select_option(label=names[1])
    page.get_by_role("button", name="Save").click()

    expect(other.locator("#show-fixes")).to_have_text("Fixes (1)")
    other.click("#show-fixes")
    expect(other.locator("#fixes .decision span")).to_have_text(f"Changed {names[0]} to {names[1]}")
    assert page.locator("#made, img").count() == other.locator("#made, img").count() == 0
    assert json.loads(fixes.read_text())["decisions"] == [{"action": "relabel", "object": 1, "category": 2}]
    other.locator("#fixes").get_by_role("button", name="Undo").click()
    expect(page.locator(".card.settled")).to_have_count(0)


def test_labels_alone_and_results_without_scores_have_no_slider(visit, browse):
    alone, scoreless = visit(browse(GT), "image=3"), visit(browse(GT, A, match_order="overlap"))

    expect(alone.locator("#totals")).to_have_text("475 objects")
    alone.wait_for_selector(".pane")
    alone.keyboard.press("ArrowDown")
    press(alone, "d", 1)

    expect(scoreless.locator("#headline")).to_contain_text("F1 0.")
    assert alone.locator("#slider").count() == scoreless.locator("#slider").count() == 0
