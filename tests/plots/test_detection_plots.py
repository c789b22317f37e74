from importlib import import_module
from pkgutil import iter_modules

import numpy as np
import pytest
from matplotlib.figure import Figure

import detect_eval
from detect_eval import plots
from detect_eval.plots.style import picture
from tests.scenes import detection, realistic, truth_of

HELPERS = [plots.plot_pr_curves, plots.plot_pr_by_iou, plots.plot_ap_by_iou, plots.plot_ap_per_class]


@pytest.fixture(scope="module")
def result():
    return detect_eval.evaluate(*realistic())


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("helper", HELPERS)
def test_a_helper_draws_on_the_axes_that_it_is_given(helper, result):
    ax = Figure().add_subplot()

    assert helper(result, ax) is ax
    assert ax.has_data()


def test_pr_curves_are_the_precision_that_ap_averages(result):
    ax = plots.plot_pr_curves(result, iou=0.75)

    assert [line.get_ydata().mean() for line in ax.lines] == pytest.approx(
        [*(row["AP75"] for row in result.classes), result.metrics["AP75"]]
    )
    assert legend_of(ax)[0] == f"mean (AP75 {result.metrics['AP75']:.3f})"


def test_one_class_across_thresholds(result):
    row = result.classes[1]

    by_iou = plots.plot_pr_by_iou(result, classes=row["name"])
    (ap,) = plots.plot_ap_by_iou(result, classes=[row["id"]]).lines

    assert np.mean([line.get_ydata() for line in by_iou.lines]) == pytest.approx(row["AP"])
    assert ap.get_ydata()[[0, 5]].tolist() == [row["AP50"], row["AP75"]]


def test_bars_are_sorted_and_leave_out_classes_without_objects():
    truth = truth_of([0, 0, 9, 9], {"bbox": [20, 20, 9, 9], "category_id": 3}, classes=["cat", "none", "dog"])

    ax = plots.plot_ap_per_class(detect_eval.evaluate(truth, [detection([20, 20, 9, 9], 0.9, category_id=3)]))

    assert [label.get_text() for label in ax.get_yticklabels()] == ["dog", "cat"]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([1, 0])


def test_hundreds_of_classes_are_summed_up():
    result = detect_eval.evaluate(*realistic(images=100, classes=300))
    worst = [row["name"] for row in result.classes if row["AP"] == 0][-1]

    assert len(legend_of(plots.plot_pr_curves(result))) == 3
    assert worst in plots.plot_ap_per_class(result).texts[0].get_text()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classes", [["汽车", r"$\frac{$ and $", "_" + "long " * 99], ["no objects"] * 3])
def test_odd_names_and_empty_classes_draw_without_complaint(classes):
    truth, found = realistic(images=5, classes=3)
    for category, name in zip(truth["categories"], classes, strict=True):
        category["name"] = name
    for annotation in truth["annotations"]:
        annotation["iscrowd"] = int("no objects" in classes)
    result = detect_eval.evaluate(truth, found)

    for helper in HELPERS:
        assert picture(helper(result)).startswith(b"\x89PNG")


def test_an_unknown_class_is_refused_with_the_nearest(result):
    with pytest.raises(detect_eval.UsageError, match="Did you mean 'class 2'"):
        plots.plot_pr_curves(result, classes="clas 2")


def test_write_plots_leaves_out_what_one_threshold_cannot_show(tmp_path):
    paths = plots.write_plots(detect_eval.evaluate(*realistic(), protocol="voc12"), tmp_path / "new")

    assert {path.stem for path in paths} == {"pr-curves", "ap-per-class", "score-curve", "f-curves", "confusion"}
    assert sorted(paths) == sorted((tmp_path / "new").iterdir())


def test_every_plotting_helper_is_exported():
    modules = [import_module(f"detect_eval.plots.{module.name}") for module in iter_modules(plots.__path__)]

    assert {name for module in modules for name in vars(module) if name.startswith("plot_")} <= set(plots.__all__)
