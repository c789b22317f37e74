"""CityPersons, CrowdHuman and CrowdPose against their references' results, plain loops and worked examples."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detect_eval import InputError, UsageError, evaluate, evaluate_each, froc
from detect_eval.analysis.miss_rate import froc_by_stratum
from detect_eval.analysis.protocol_gap import rule_effects
from detect_eval.matching.candidates import Edges
from detect_eval.metrics.jaccard import best_matching
from detect_eval.plots import write_plots
from detect_eval.report.html.wording import meaning_of
from tests.protocols import crowd_definitions as plain
from tests.scenes import AS_GIVEN, detection, pycocotools_run, realistic, saved, truth_of

SIGMAS = np.array([0.79, 0.79, 0.72, 0.72, 0.62, 0.62, 1.07, 1.07, 0.87, 0.87, 0.89, 0.89, 0.79, 0.79]) / 10
BOXES_AS_GIVEN = {"dt_box_format": "xywh", "gt_box_format": "xywh", "dt_scale": "pixels"}


def computed(folder):
    return json.loads((folder / "expected.json").read_text())["computed"]


def pedestrians(*boxes, images=1):
    people = [box if isinstance(box, dict) else {"bbox": box} for box in boxes]
    people = [{"height": person["bbox"][3], "vis_ratio": 1, "ignore": 0, **person} for person in people]
    return truth_of(*people, images=images, classes=("pedestrian", "rider"))


def test_citypersons_equals_its_reference(public_data):
    folder = public_data / "citypersons"
    result, expected = evaluate(folder / "val_gt.json", folder / "val_dt.json"), computed(folder).values()
    assert (result.protocol.name, result.warnings) == ("citypersons", [])
    for metric, stratum, setup in zip(plain.SETUPS, result.details["strata"].values(), expected, strict=True):
        assert result.metrics[metric] == pytest.approx(setup["MR"], abs=1e-12)
        assert stratum["recall_at_fppi"] == pytest.approx(setup["recall_at_fppi"], abs=1e-12)
    assert froc(result).log_average_miss_rate == result.metrics["MR"]


def test_crowdhuman_equals_its_reference(public_data):
    folder = public_data / "crowdhuman_layout"
    result, expected = evaluate(folder / "annotation_val.odgt", folder / "detections.odgt"), computed(folder)
    assert result.details["JI_by_score_threshold"] == pytest.approx(expected.pop("JI_by_score_cut"), abs=1e-12)
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected, abs=1e-12)


def test_crowdpose_equals_its_reference(public_data):
    folder = public_data / "crowdpose"
    metrics, expected = evaluate(folder / "gt.json", folder / "dt.json").metrics, computed(folder)["crowdposetools"]
    expected = {name.removesuffix("_unrounded"): value for name, value in expected.items()}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-12)


@given(plain.street())
def test_citypersons_equals_a_plain_loop(scene):
    metrics = evaluate(*scene, "citypersons", **AS_GIVEN, dt_scale="pixels").metrics
    expected = {name: plain.citypersons(*scene, *limits) for name, limits in plain.SETUPS.items()}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-12, nan_ok=True)


@given(plain.crowd(), st.sampled_from(["full", "full", "visible", "head"]))
def test_crowdhuman_equals_a_plain_loop(scene, kind):
    metrics, key = evaluate(*scene, odgt_box=kind, **BOXES_AS_GIVEN).metrics, f"{kind[0]}box"
    ap, miss_rate = plain.crowdhuman(*scene, key)
    assert (metrics["AP"], metrics["MR"]) == pytest.approx((ap, miss_rate), abs=1e-12, nan_ok=True)
    lowest, highest = plain.jaccard_bounds(*scene, key)
    assert math.isnan(metrics["JI"]) if math.isnan(ap) else lowest - 1e-12 <= metrics["JI"] <= highest + 1e-12


@pytest.mark.parametrize("seed", range(3))
def test_crowdpose_equals_pycocotools_on_each_split_with_areas_from_boxes(seed):
    truth, found = plain.poses(seed)
    metrics = evaluate(truth, found).metrics
    people = [own | {"area": own["bbox"][2] * own["bbox"][3] * 0.53} for own in truth["annotations"]]
    for name, low, high in (("AP", 0, 2), ("AP_easy", 0, 0.2), ("AP_medium", 0.2, 0.8), ("AP_hard", 0.8, 2)):
        ids = [image["id"] for image in truth["images"] if low <= image["crowdIndex"] < high]
        run = pycocotools_run(truth | {"annotations": people}, found, "keypoints", kpt_oks_sigmas=SIGMAS, imgIds=ids)
        assert metrics[name] == run.stats[0]


def test_crowdpose_scores_poses_that_come_with_boxes_and_leaves_boxes_alone_to_coco(tmp_path, monkeypatch):
    truth, found = plain.poses(0)
    xy = [np.reshape(row["keypoints"], (14, 3))[:, :2] for row in found]
    boxed = [row | {"bbox": [*own.min(0), *np.ptp(own, axis=0)]} for row, own in zip(found, xy, strict=True)]
    monkeypatch.setattr("detect_eval.io.source._CHUNK", 64)  # its reading then begins before the ground truth's
    assert evaluate(*saved(tmp_path, gt=truth, dt=boxed), threads=2).metrics == evaluate(truth, found).metrics
    assert evaluate(truth, boxed, iou_type="bbox").protocol.name == "coco"


def test_a_person_outside_a_setup_is_a_region_that_is_never_used_up():
    truth = pedestrians([0, 0, 30, 60], {"bbox": [100, 0, 80, 200], "vis_ratio": 0.4}, [300, 0, 30, 60])
    parts = [detection([100, top, 30, 60], 0.9) for top in (0, 100)]  # their IoU with the hidden person is 0.11
    metrics = evaluate(truth, [*parts, detection([0, 0, 30, 60], 0.5)], **AS_GIVEN).metrics
    assert (metrics["MR"], metrics["MR_all"]) == (pytest.approx(0.5), 1)


def test_a_level_that_no_point_reaches_misses_everything():
    # The reference reads the final recall there, and would give 0.5.
    found = [detection([200, 0, 30, 60], 0.9), detection([0, 0, 30, 60], 0.5)]
    result = evaluate(pedestrians([0, 0, 30, 60], [50, 0, 30, 60], images=10), found, **AS_GIVEN)
    assert result.metrics["MR"] == pytest.approx(0.5 ** (5 / 9))


def test_the_cap_comes_before_the_filter_on_heights():
    tiny = [detection([300 + at / 10, 300, 4, 10], 0.9) for at in range(1000)]
    truth, hit = pedestrians([0, 0, 30, 60]), detection([0, 0, 30, 60], 0.5)
    assert [evaluate(truth, [*own, hit], **AS_GIVEN).metrics["MR"] for own in (tiny[1:], tiny)] == [0, 1]


def test_other_classes_are_left_out_with_a_warning_unless_they_are_chosen():
    truth = pedestrians([0, 0, 30, 60], {"bbox": [50, 0, 30, 60], "category_id": 2})
    result = evaluate(truth, [detection([0, 0, 30, 60])])
    assert result.metrics["MR"] == 0
    assert "scores only 'pedestrian', so 1 object and 0 detections" in "".join(result.warnings)
    assert evaluate(truth, [detection([0, 0, 30, 60])], classes=[1, 2]).metrics["MR"] == 0.5


def test_the_jaccard_index_takes_the_best_matching_where_ap_takes_the_greedy_one():
    people = [{"tag": "person", "fbox": [left, 0, 100, 100]} for left in (20, 50)]
    found = [{"box": [30, 0, 100, 100], "score": 0.99}, {"box": [0, 0, 100, 100], "score": 0.95}]
    result = evaluate([{"ID": "a", "gtboxes": people}], [{"ID": "a", "width": 200, "height": 100, "dtboxes": found}])
    assert (result.metrics["AR"], result.metrics["JI"]) == (0.5, 2 / (2 + 1e-6))


def test_the_best_matching_of_many_groups_is_that_of_one_matrix():
    from scipy.optimize import linear_sum_assignment

    rng = np.random.default_rng(0)
    worth = rng.uniform(0.5, 1, (500, 400)) * (rng.random((500, 400)) < 0.002)
    best = best_matching(Edges(*np.nonzero(worth), worth[worth > 0]))
    assert len(set(best.detection)) == len(set(best.object)) == len(best.overlap)
    assert best.overlap.sum() == pytest.approx(worth[linear_sum_assignment(worth, maximize=True)].sum())


def without_ties(rows):
    """Copies of tied detections have no one order."""
    return [row | {"score": row["score"] / 2 + at / 997} for at, row in enumerate(rows)]


def assert_weights_give(result, copies, real):
    weights = np.array(copies)[:, None]
    metrics = result.summary.reweighted(np.arange(len(copies)))
    expected = [real.metrics[name] for name in metrics.scopes]
    assert metrics.values(weights).overall[:, 0] == pytest.approx(expected, abs=1e-12, nan_ok=True)


@settings(max_examples=25)
@given(plain.street(), st.randoms())
def test_weights_on_citypersons_equal_really_repeated_images(scene, random):
    truth, found = scene[0], without_ties(scene[1])
    ids = sorted(image["id"] for image in truth["images"])
    copies = {id: random.randint(id == truth["annotations"][0]["image_id"], 3) for id in ids}

    def repeated(rows, key):
        return [row | {key: 10 * row[key] + copy} for row in rows for copy in range(copies[row[key]])]

    larger = {"images": repeated(truth["images"], "id"), "annotations": repeated(truth["annotations"], "image_id")}
    real = evaluate(truth | larger, repeated(found, "image_id"), "citypersons", **AS_GIVEN, dt_scale="pixels")
    result = evaluate(truth, found, "citypersons", **AS_GIVEN, dt_scale="pixels")
    assert_weights_give(result, list(copies.values()), real)


@settings(max_examples=25)
@given(plain.crowd(), st.randoms())
def test_weights_on_crowdhuman_equal_really_repeated_images(scene, random):
    labels, results = scene[0], [image | {"dtboxes": without_ties(image["dtboxes"])} for image in scene[1]]
    copies = {id: random.randint(id == labels[0]["ID"], 3) for id in sorted(image["ID"] for image in labels)}
    larger = [
        [image | {"ID": f"{image['ID']}-{copy}"} for image in side for copy in range(copies[image["ID"]])]
        for side in (labels, results)
    ]
    result = evaluate(labels, results, **BOXES_AS_GIVEN)
    assert_weights_give(result, list(copies.values()), evaluate(*larger, **BOXES_AS_GIVEN))


@pytest.mark.parametrize("rules", [{"height_margin": 0.8}, {"overlap_epsilon": -1}, {"fppi_reading": "nearest"}])
def test_rules_out_of_range_are_refused(rules):
    with pytest.raises(UsageError, match=next(iter(rules))):
        evaluate(pedestrians([0, 0, 30, 60]), [], **rules)


@pytest.mark.parametrize("benchmark", ["citypersons", "crowdhuman", "crowdpose"])
def test_every_command_works_and_the_report_fits_80_columns(benchmark, tmp_path, cli):
    truth, found = plain.poses(0) if benchmark == "crowdpose" else realistic(images=12, classes=1)
    for number, person in enumerate(truth["annotations"]):
        person |= {"height": person["bbox"][3], "vis_ratio": 1 if number % 3 else 0.5}
    files = *saved(tmp_path, gt=truth, dt=found), "--protocol", benchmark
    (poorer,) = saved(tmp_path, poorer=found[::2])
    report = cli("evaluate", *files, "--intervals", "--resamples", 20, "--score-one").stdout
    assert max(len(line) for line in report.splitlines() if str(tmp_path)[-20:] not in line) <= 80
    assert cli("explain", *files, "--by", "id", "--resamples", 0).exit_code == 0
    assert cli("compare", *files, poorer, "--max-drop", 0.01, "--html", tmp_path / "page.html").exit_code == 3


def test_the_plots_of_a_miss_rate_show_each_stratum_with_the_number_of_the_report(tmp_path):
    result = evaluate(*realistic(images=12, classes=1), summary="miss-rate", iou_thresholds=0.5)
    curves = froc_by_stratum(result)
    assert [curves[name].log_average_miss_rate for name in ("all", "large")] == [
        result.metrics[name] for name in ("MR", "MRl")
    ]
    assert tmp_path / "miss-rate.png" in write_plots(result, tmp_path)


def test_a_choice_of_images_is_scored_as_a_data_set_of_its_own():
    truth, found = realistic(images=12, classes=2)
    part = truth | {
        "images": truth["images"][:7],
        "annotations": [own for own in truth["annotations"] if own["image_id"] <= 7],
    }
    alone = evaluate(part, [row for row in found if row["image_id"] <= 7], "crowdhuman")
    assert evaluate(truth, found, "crowdhuman", images=range(1, 8)).metrics == pytest.approx(alone.metrics)


def test_images_that_hold_only_regions_need_no_detections():
    regions = [{"bbox": [0, 0, 30, 60], "ignore": 1, "image_id": image} for image in range(2, 9)]
    assert evaluate(pedestrians([0, 0, 30, 60], *regions, images=8), [detection([0, 0, 30, 60])]).warnings == []


def test_strata_that_share_names_with_sizes_can_stand_side_by_side():
    truth, found = plain.poses(0)
    results = evaluate_each(truth, [found], ["crowdpose", "coco"], sigmas=SIGMAS)
    assert sum(rule_effects(*results).values()) == pytest.approx(results[1].metrics["AP"] - results[0].metrics["AP"])


@pytest.mark.parametrize(
    ("fields", "second_class", "protocol"),
    [
        ({}, "rider", "citypersons"),
        ({}, "person (other)", "citypersons"),
        ({}, "car", "coco"),
        ({"height": 1.7}, "rider", "coco"),  # metres
        ({"height": 1080}, "rider", "coco"),  # of the image
        ({"vis_ratio": 80}, "rider", "coco"),  # percent
    ],
)
def test_only_labels_that_are_plainly_citypersons_get_its_rules(fields, second_class, protocol):
    truth = pedestrians({"bbox": [0, 0, 30, 60], **fields}, {"bbox": [50, 0, 30, 60], "category_id": 2, **fields})
    truth["categories"][1]["name"] = second_class
    assert evaluate(truth, [detection([0, 0, 30, 60])]).protocol.name == protocol


def test_a_few_people_from_citypersons_leave_a_file_to_coco_and_one_faulty_record_is_named():
    truth, found = pedestrians(*([40 * at, 0, 30, 60] for at in range(3))), [detection([0, 0, 30, 60])]
    del truth["annotations"][2]["vis_ratio"]
    with pytest.raises(InputError, match=r"record 3 .* its visibility is missing"):
        evaluate(truth, found)
    del truth["annotations"][1]["vis_ratio"]
    assert evaluate(truth, found).protocol.name == "coco"


def test_an_undefined_miss_rate_is_called_by_its_name():
    result = evaluate(pedestrians([0, 0, 10, 20]), [detection([0, 0, 10, 20])])
    assert "so MR is undefined" in "".join(result.warnings)


def test_the_page_explains_a_stratum_by_its_limits():
    protocol = evaluate(pedestrians([0, 0, 30, 60]), []).protocol
    assert meaning_of("MR_all", protocol) == 'MR in the stratum "all" alone: height >= 20 and visibility >= 0.2.'
