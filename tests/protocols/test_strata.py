"""Strata other than area, from Python, a config file and the command line."""

import json
import math
import pickle

import pytest
from click.testing import CliRunner

from detect_eval import InputError, Protocol, UsageError, evaluate
from detect_eval.cli import main
from detect_eval.strata import Limit, parse_limits

STRATA = {"tall": "height > 40", "hidden": "visibility < 0.5 and height >= 20", "busy": "image.people >= 2"}


def scene():
    """A tall and a short, hidden person on a busy image, and a tall one alone. Only the first is found."""
    people = [(1, [0, 0, 20, 60], 1.0), (1, [50, 0, 10, 40], 0.3), (2, [0, 0, 20, 60], 0.9)]
    truth = {
        "images": [{"id": 1, "people": 2}, {"id": 2, "people": 1}],
        "categories": [{"id": 1, "name": "person"}],
        "annotations": [
            {"id": at, "image_id": image, "category_id": 1, "bbox": box, "visibility": share}
            for at, (image, box, share) in enumerate(people, 1)
        ],
    }
    return truth, [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 20, 60], "score": 0.5}]


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("height>=50", Limit("height", 50)),
        ("50 <= height", Limit("height", 50)),
        ("height > 40", Limit("height", math.nextafter(40, 41))),
        ("0.2 <= image.crowdIndex < 0.8", Limit("image.crowdIndex", 0.2, math.nextafter(0.8, 0))),
        ("occlusion >= 0 and occlusion <= 1e0", Limit("occlusion", 0, 1)),
    ],
)
def test_limits_are_read_as_they_are_written(text, limit):
    assert parse_limits(text) == (limit,)


def test_each_stratum_counts_its_own_objects():
    metrics = evaluate(*scene(), strata=STRATA).metrics
    assert [metrics[f"AR_{name}"] for name in STRATA] == [0.5, 0, 0.5]
    assert metrics["AP"] == evaluate(*scene()).metrics["AP"]


@pytest.mark.parametrize(
    ("image", "height", "is_false_in"),
    [(1, 60, {"tall", "busy"}), (1, 40, {"busy"}), (2, 60, {"tall"}), (2, 40, set())],
)
def test_a_stray_detection_is_false_only_in_strata_that_it_fits(image, height, is_false_in):
    truth, found = scene()
    stray = {"image_id": image, "category_id": 1, "bbox": [200, 0, 20, height], "score": 0.9}
    metrics = evaluate(truth, [*found, stray], strata=STRATA).metrics
    assert {name for name in ("tall", "busy") if metrics[f"AP_{name}"] < 0.5} == is_false_in


def test_the_main_stratum_gives_the_headline_and_outlasts_new_strata():
    protocol = Protocol(strata=STRATA, main_stratum="tall")
    metrics = evaluate(*scene(), protocol).metrics
    assert (metrics["AR100"], metrics["AR_all"]) == (0.5, pytest.approx(1 / 3))
    assert list(protocol.changed(strata={"wide": "width > 15"}).strata) == ["tall", "wide"]
    assert pickle.loads(pickle.dumps(protocol)) == protocol


def test_a_config_file_and_the_command_line_give_what_python_does(tmp_path):
    paths = [tmp_path / "gt.json", tmp_path / "dt.json"]
    for path, data in zip(paths, scene(), strict=True):
        path.write_text(json.dumps(data))
    (tmp_path / "rules.toml").write_text("[strata]\n" + "".join(f'{name} = "{own}"\n' for name, own in STRATA.items()))
    expected = {name: value for name, value in evaluate(*scene(), strata=STRATA).metrics.items() if "_" in name}
    flag = ",".join(f"{name}={limits}" for name, limits in STRATA.items())
    for options in (["--strata", flag], ["--protocol", str(tmp_path / "rules.toml")]):
        run = CliRunner().invoke(main, ["evaluate", *map(str, paths), "--format", "json", *options])
        assert json.loads(run.stdout)["metrics"].items() >= expected.items()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"strata": {"a": "hieght > 4"}}, "'a'.*no 'hieght'.*height"),
        ({"strata": {"a": "height = 4"}}, "is not a limit"),
        ({"strata": {"a": "height > width"}}, "is not a limit"),
        ({"strata": {"a": "75 <= height <= 50"}}, "lower end first"),
        ({"strata": {"small": "height < 9"}}, "both a stratum and an area range"),
        ({"main_stratum": "tall"}, "no stratum 'tall'"),
    ],
)
def test_strata_that_make_no_sense_are_refused(rules, message):
    with pytest.raises(UsageError, match=message):
        Protocol(**rules)


def test_an_object_or_image_that_lacks_a_limited_value_is_named():
    truth, found = scene()
    with pytest.raises(InputError, match="gives no occlusion of its objects"):
        evaluate(truth, found, strata={"clear": "occlusion == 0"})
    del truth["annotations"][2]["visibility"], truth["images"][1]["people"]
    with pytest.raises(InputError, match=r"record 3 \(image_id 2\): its visibility is missing"):
        evaluate(truth, found, strata={"hidden": STRATA["hidden"]})
    with pytest.raises(InputError, match="image 2: its people is missing"):
        evaluate(truth, found, strata={"busy": STRATA["busy"]})


def test_an_annotation_that_repeats_the_height_of_its_image_keeps_that_of_its_box():
    truth, found = scene()
    for record in truth["annotations"]:
        record["height"] = 480
    assert evaluate(truth, found, strata=STRATA).metrics["AR_tall"] == 0.5


def test_a_visibility_in_percent_is_refused_where_the_limits_are_shares():
    truth, found = scene()
    for record in truth["annotations"]:
        record["visibility"] *= 100
    with pytest.raises(InputError, match=r"above 1 \(up to 100\)"):
        evaluate(truth, found, strata={"clear": "visibility >= 0.65"})
    metrics = evaluate(truth, found, strata={"clear": "visibility >= 65", "seen": "visibility > 0"}).metrics
    assert (metrics["AR_clear"], metrics["AR_seen"]) == pytest.approx((1 / 2, 1 / 3))
