import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detect_eval import Evaluator, InputError, compare, evaluate, explain, intervals, load_ground_truth
from detect_eval.errors import code_of
from tests.driving import loops
from tests.driving.scenes import Box, Sample, nuscenes_results, nuscenes_samples, nuscenes_tables, write_nuscenes

AS_WRITTEN = {"class_map": "id", "dt_cuboid_format": "wlh"}  # so that no made-up scene is refused as misread
DEVKIT_NAMES = dict(zip(loops.ERRORS, ("trans_err", "scale_err", "orient_err", "vel_err", "attr_err"), strict=True))


def cars(count, **changes):
    """Samples with one car each, found exactly."""
    labels = [Box(place=(10, at, 1), yaw=at, velocity=(1, 0), state="vehicle.moving") for at in range(count)]
    return [
        Sample([box], [box._replace(score=0.01 * (at + 1), **changes)], scene=f"scene-{at}")
        for at, box in enumerate(labels)
    ]


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 10**6))
def test_equals_the_plain_loop(tmp_path_factory, seed):
    samples = nuscenes_samples(seed)
    metrics = evaluate(*write_nuscenes(tmp_path_factory.mktemp("nuscenes"), samples), **AS_WRITTEN).metrics
    expected = loops.nuscenes_metrics(samples)
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-12)


def test_equals_the_devkit_on_public_data(public_data):
    folder = public_data / "nuscenes_mini_val"
    result, expected = evaluate(folder, folder / "results.json"), json.loads((folder / "expected.json").read_text())
    counts, expected = expected["counts"], expected["computed"]
    overall = {"AP": expected["mean_ap"], "NDS": expected["nd_score"]}
    overall |= {ours: expected["tp_errors"][theirs] for ours, theirs in DEVKIT_NAMES.items()}
    assert {name: result.metrics[name] for name in overall} == pytest.approx(overall, abs=1e-12)
    assert len(result.classes) == 10
    for row in result.classes:
        own = {f"AP_{float(limit):g}m": ap for limit, ap in expected["label_aps"][row["name"]].items()}
        own |= {ours: expected["label_tp_errors"][row["name"]][theirs] for ours, theirs in DEVKIT_NAMES.items()}
        assert [row[name] for name in own] == pytest.approx(np.array([*own.values()], float), abs=1e-12, nan_ok=True)
    assert sum(row["objects"] for row in result.classes) == counts["objects_after_filters"]
    assert sorted(map(code_of, result.warnings)) == ["absent-classes", "high-scores"]


def test_absent_classes_count_unless_the_classes_are_chosen(tmp_path):
    inputs = write_nuscenes(tmp_path, cars(3))
    result = evaluate(*inputs)
    assert (result.protocol.name, result.metrics["AP"], result.metrics["ATE"]) == ("nuscenes", 0.1, 0.9)
    assert any("mAP cannot pass 0.1" in warning for warning in result.warnings)
    assert evaluate(*inputs, classes=["car"]).metrics["NDS"] == pytest.approx(1)


def test_overlaps_are_scored_by_cocos_rules(tmp_path):
    result = evaluate(*write_nuscenes(tmp_path, cars(3)), iou_type="bev")
    assert (result.protocol.name, result.metrics["AP"]) == ("coco", pytest.approx(1))


def test_results_without_a_box_score_nothing(tmp_path):
    metrics = evaluate(*write_nuscenes(tmp_path, [Sample([Box()], [])])).metrics
    assert (metrics["AP"], metrics["NDS"], metrics["ATE"]) == (0, 0, 1)


def test_the_tables_are_found_from_the_root_or_by_their_annotations(tmp_path):
    tables, results = write_nuscenes(tmp_path, cars(2))
    for truth in (tmp_path, tables / "sample_annotation.json"):
        assert evaluate(truth, json.loads(results.read_text())).metrics["AP"] == 0.1
    with pytest.raises(InputError, match="first and the results second"):
        evaluate(results, tables)


def test_the_scenes_that_the_results_touch_are_scored_whole(tmp_path):
    samples = [own._replace(scene=f"scene-{at // 2}") for at, own in enumerate(cars(6))]
    tables, results = write_nuscenes(tmp_path, samples)[0], nuscenes_results(samples[:4])
    result = evaluate(tables, results)
    assert (result.image_count, result.metrics["AP"]) == (4, 0.1)
    assert "few-images" not in map(code_of, result.warnings)
    results["results"]["s4"] = []
    with pytest.raises(InputError, match=r"no file or entry for 1 of the 6 images.*'s5'"):
        evaluate(tables, results)
    with pytest.raises(InputError, match="no file or entry for 2 of the 6 images"):
        compare(tables, nuscenes_results(samples), nuscenes_results(samples[:4]))


def test_shards_are_one_run(tmp_path):
    samples = [own._replace(scene="one") for own in [*cars(3), Sample([], [])]]
    tables, whole = write_nuscenes(tmp_path, samples)
    shards = []
    for tokens in (["s0", "s1"], ["s2", "s3"]):
        results = nuscenes_results(samples)
        shards.append(tmp_path / f"{tokens[0]}.json")
        shards[-1].write_text(json.dumps(results | {"results": {own: results["results"][own] for own in tokens}}))
    assert evaluate(tables, shards).metrics == evaluate(tables, whole).metrics


def test_more_than_500_boxes_are_refused_unless_the_cap_is_lifted(tmp_path):
    inputs = write_nuscenes(tmp_path, [Sample([Box()], [Box(score=at / 600) for at in range(501)])])
    with pytest.raises(InputError, match="'s0' has 501 detections"):
        evaluate(*inputs)
    assert evaluate(*inputs, max_dets=None).classes[3]["detections"] == 501


@pytest.mark.parametrize(
    ("before", "after", "speed"), [(1.4, 1.6, 1), (1.4, 1.7, math.nan), (1.4, None, 1), (1.6, None, math.nan)]
)
def test_a_velocity_needs_neighbours_that_are_near_in_time(tmp_path, before, after, speed):
    times = [-before, 0, *[after] * bool(after)]
    samples = [Sample([Box(place=(time, 0, 0))], []) for time in times]
    tables = nuscenes_tables(samples)
    for at, time in enumerate(times):
        tables["sample"][at]["timestamp"] = round((time + 10) * 1e6)
    tables["sample_annotation"][1] |= {"prev": "a0-0", "next": "a2-0" if after else ""}
    velocity = load_ground_truth(write_nuscenes(tmp_path, samples, tables)[0]).objects.velocity
    assert velocity[1, 0] == pytest.approx(speed, nan_ok=True)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("rotation", [0, 0, 0, 0], "zero quaternion"),
        ("rotation", [1, 0, math.nan, 0], "NaN"),
        ("translation", [1, math.nan, 0], "NaN"),
        ("translation", [1, math.inf, 0], "infinite"),
        ("translation", [1, 2], "length 3"),
        ("size", [1, -2, 3], "negative size"),
        ("size", [1, 0, 3], "size is 0"),
        ("detection_score", math.nan, "score is NaN"),
        ("attribute_name", "vehicle.flying", "vehicle.flying"),
        ("sample_token", "s0", "sample_token is 's0'"),
    ],
)
def test_a_bad_box_is_named(tmp_path, field, value, cause):
    samples = [Sample([Box()], [Box(), Box()])] * 2
    results = nuscenes_results(samples)
    results["results"]["s1"][1][field] = value
    with pytest.raises(InputError, match=rf"results\.json, sample 's1', box 2.*{cause}"):
        evaluate(*write_nuscenes(tmp_path, samples, results=results))


@pytest.mark.parametrize(
    ("table", "changes", "message"),
    [
        ("sample_annotation", {"rotation": [0, 0, 0, 0]}, r"annotation\.json, record 2 .*zero quaternion"),
        ("sample_annotation", {"translation": [0, math.nan, 0]}, r"annotation\.json, record 2 .*NaN"),
        ("sample_annotation", {"size": [1, 2]}, r"annotation\.json, record 2.*length 3"),
        ("sample_annotation", {"instance_token": "x"}, r"annotation\.json, record 2 .*not in .*instance\.json"),
        ("sample_annotation", {"attribute_tokens": ["vehicle.moving"] * 2}, "record 2 .*several attributes"),
        ("ego_pose", {"token": "x"}, r"sample\.json, record 2 .*no key frame"),
    ],
)
def test_a_bad_table_is_named(tmp_path, table, changes, message):
    samples = [Sample([Box()], [Box()])] * 2
    tables = nuscenes_tables(samples)
    tables[table][1] |= changes
    with pytest.raises(InputError, match=message):
        evaluate(*write_nuscenes(tmp_path, samples, tables))


def test_swapped_sizes_are_named_though_ap_does_not_see_them(tmp_path):
    inputs = write_nuscenes(tmp_path, cars(12, size=(4, 2, 1.5)))
    assert any("sizes in the order lwh" in warning for warning in evaluate(*inputs).warnings)
    assert evaluate(*inputs, dt_cuboid_format="lwh", classes="car").metrics["ASE"] == 0


def test_weights_equal_repeated_samples(tmp_path):
    samples, copies = nuscenes_samples(1, count=15, tied=False), np.random.default_rng(0).integers(0, 4, 16)
    result = evaluate(*write_nuscenes(tmp_path / "once", samples), **AS_WRITTEN)
    unit = np.array([int(token[1:] or -1) for token in result.truth.images.ids])
    reweighted = result.summary.reweighted(unit, copies + 1)
    repeated = [sample for sample, count in zip(samples, copies, strict=True) for _ in range(count)]
    expected = evaluate(*write_nuscenes(tmp_path / "repeated", repeated), **AS_WRITTEN).metrics
    values = reweighted.values(copies[:, None]).overall[:, 0]
    assert values == pytest.approx([expected[name] for name in reweighted.scopes], abs=1e-12)


def test_the_analyses_work_by_distance(tmp_path, cli):
    samples = cars(24)
    tables, good = write_nuscenes(tmp_path / "good", samples)
    for at, sample in enumerate(samples):
        sample.found[0] = sample.found[0]._replace(place=(13 if at % 2 else 10.25, at, 1))
    poor = write_nuscenes(tmp_path / "poor", samples)[1]
    result = evaluate(tables, poor, classes="car")
    nds = intervals(result, resamples=20).metrics["NDS"]
    assert nds.low < nds.value == result.metrics["NDS"] < nds.high
    changes = compare(tables, poor, good, resamples=20, classes="car").metrics
    assert (changes["AP"].verdict, changes["ATE"].verdict) == ("better", "better")
    explanation = explain(result)
    errors = explanation.errors
    assert (errors.base, errors.count["location"]) == (result.metrics["AP_2m"], 12)
    assert errors.base + errors.cost["location"] == pytest.approx(1)
    assert explanation.false_positives[0].overlap == 3
    run = cli("evaluate", tables, poor, "--fail-over", "ATE=0.5", "--resamples", 0)
    assert run.exit_code == 3 and max(map(len, run.stdout.splitlines())) <= 80


def test_an_evaluator_and_parquet_equal_the_files(tmp_path):
    samples = nuscenes_samples(2, tied=False)
    tables, results = write_nuscenes(tmp_path, samples)
    evaluator = Evaluator(ground_truth=tables, cuboid_format="wlh")
    for at, sample in enumerate(samples):
        columns = {"scores": "score", "labels": "name", "attribute_name": "state"}
        prediction = {key: [getattr(box, field) for box in sample.found] for key, field in columns.items()}
        boxes = [(*box.place, *box.size, box.yaw, *box.velocity) for box in sample.found]
        evaluator.update([prediction | {"boxes_3d": boxes, "image_id": f"s{at}"}])
    expected = pytest.approx(evaluate(tables, results, **AS_WRITTEN).metrics, abs=1e-12)
    assert evaluator.compute(images=evaluator.image_ids).metrics == expected
    evaluator.save(tmp_path / "saved.parquet")
    assert evaluate(tables, tmp_path / "saved.parquet").metrics == expected
