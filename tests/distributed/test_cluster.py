"""A cluster gives the local result, however the shards are cut and whatever happens to its workers."""

import pickle
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detect_eval import InputError, Result, UsageError, compare, evaluate, explain
from detect_eval.analysis.confusion import confusion_matrix
from detect_eval.distributed import evaluate_on_cluster, tallies
from detect_eval.plots.detection import write_plots
from tests.compat.scenes import scene
from tests.protocols.crowd_definitions import poses
from tests.scenes import AS_GIVEN, GENERAL_PRESETS, awkward, saved

distributed = pytest.importorskip("distributed")
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2, "threads_per_worker": 1}
# The scheduler and the workers serve their status pages even without a dashboard.
LOOPBACK |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
LOOPBACK |= {"worker_dashboard_address": "127.0.0.1:0", "silence_logs": 50}


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(processes=False, protocol="tcp://", **LOOPBACK) as workers,
        distributed.Client(workers, set_as_default=False) as connection,
    ):
        yield connection


def cut(folder, found, key=None, count=3):
    """Paths of shards, cut at random unless a key says where each detection goes."""
    rng = np.random.default_rng(0)
    homes = [rng.integers(count) if key is None else key(record) % count for record in found]
    return saved(
        folder, **{f"dt{at}": [d for d, home in zip(found, homes, strict=True) if home == at] for at in range(count)}
    )


def assert_as_local(client, *inputs, **options):
    ours, local = evaluate_on_cluster(client, *inputs, **options), evaluate(*inputs, **options)
    np.testing.assert_array_equal(ours.precision, local.precision)
    np.testing.assert_array_equal(ours.recall, local.recall)
    np.testing.assert_equal(ours.to_dict(), local.to_dict())
    assert repr(ours) == repr(local)
    return ours


@pytest.mark.parametrize("protocol", GENERAL_PRESETS)
def test_every_protocol(client, protocol, tmp_path):
    truth, found = scene("obb" if protocol == "dota" else "bbox")
    for image in truth["images"]:
        image |= {"neg_category_ids": [image["id"] % 3 + 1], "not_exhaustive_category_ids": [2][: image["id"] % 2]}
    assert assert_as_local(client, truth, cut(tmp_path, found), protocol=protocol).metrics["AP"] > 0.05


def test_strata_of_images_add_up_and_a_miss_rate_is_refused(client, tmp_path):
    truth, found = poses(0)
    assert assert_as_local(client, truth, cut(tmp_path, found), shards=True).metrics["AP_hard"] > 0
    with pytest.raises(UsageError, match="needs every match in one process"):
        evaluate(truth, cut(tmp_path, found), client=client, shards=True, summary="miss-rate")


@pytest.mark.parametrize("iou_type", ["segm", "keypoints"])
def test_every_geometry(client, iou_type, tmp_path):
    truth, found = scene(iou_type)
    assert assert_as_local(client, truth, cut(tmp_path, found), iou_type=iou_type).metrics["AP"] > 0.05


@pytest.mark.parametrize("options", [{}, {"max_dets_per_class": 5}])
def test_repaired_polygons_are_counted_over_all_shards(client, options, tmp_path):
    truth, found = scene("bbox")
    for records in (truth["annotations"], found):
        for at, record in enumerate(records):
            x, y, width, height = record["bbox"]
            corners = [x, y], [x + width, y], [x + width, y + height], [x, y + height]
            order = (0, 2, 1, 3) if at % 7 == 5 else range(4)
            record["segmentation"] = [[value for corner in order for value in corners[corner]]]
    result = assert_as_local(client, truth, cut(tmp_path, found), iou_type="polygon", **options)
    assert sum("self-crossing polygons" in warning for warning in result.warnings) == 2


@pytest.mark.parametrize(
    "options",
    [
        {"max_dets": [1, 2]},
        {"max_dets_per_image": 5, "max_dets_per_class": 25, "images": [1, 2, 3, 5, 8]},
        {"raise_image_cap": True, "max_dets_per_image": 2},
        {"class_agnostic": True, "max_dets": [3, 8], "classes": [1, 3]},
        {"score_threshold": {1: 0.5, 2: 0.3, 3: 0.9}, "iou_thresholds": np.linspace(0.1, 0.9, 18)},
        {"score_threshold": 0.4},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options(client, options, tmp_path):
    truth, found = scene()
    assert_as_local(client, truth, cut(tmp_path, found, count=6), **options)


@pytest.mark.filterwarnings("ignore:Do not use the `random` module")  # Dask does, on its own threads
@settings(max_examples=12)
@given(awkward(), st.sampled_from(["coco", "voc12"]), st.sampled_from([None, 2]), st.booleans())
def test_awkward_scenes(client, tmp_path, data, protocol, cap, pooled):
    inputs = data[0], cut(tmp_path, data[1]), protocol
    options = {"max_dets_per_class": cap, "class_agnostic": pooled, "shards": True, **AS_GIVEN}
    ours, local = evaluate_on_cluster(client, *inputs, **options), evaluate(*inputs, **options)
    np.testing.assert_array_equal(ours.precision, local.precision)
    np.testing.assert_equal(ours.classes, local.classes)


@pytest.mark.parametrize("key", ["image_id", "category_id"])
def test_no_task_holds_all_detections(client, key, tmp_path, monkeypatch):
    truth, found = scene(images=40, classes=1 if key == "image_id" else 4)
    sizes, match = [], tallies.match_tables

    def measuring(truth, detections, *rules, **chosen):
        sizes.append(len(detections))
        return match(truth, detections, *rules, **chosen)

    monkeypatch.setattr(tallies, "match_tables", measuring)
    assert_as_local(client, truth, cut(tmp_path, found, lambda record: record[key], 4))
    assert sum(sizes) == len(found) > 2 * max(sizes)


def test_warnings_about_the_whole_run(client, tmp_path):
    truth, found = scene(images=30)
    truth["annotations"][0]["id"] = 0
    found = [d | {"score": d["score"] / 2 + 0.3} for d in found if d["image_id"] < 20]
    paths = cut(tmp_path, found + found[:20], lambda record: record["image_id"])
    result = assert_as_local(client, truth, [*paths, paths[0]], max_dets=[1, 3])
    codes = {"duplicate-detections", "capped", "few-images", "high-scores", "annotation-id-zero"}
    assert {warning.code for warning in result.warnings} == codes
    assert "counted once" in result.inputs["detections"]["read"]
    assert "holds no detections" in assert_as_local(client, truth, cut(tmp_path, [])).warnings[0]


def test_an_address_and_relative_paths(client, tmp_path, monkeypatch):
    truth, found = scene()
    monkeypatch.chdir(tmp_path)
    assert_as_local(client.scheduler.address, *saved(Path(), gt=truth), cut(Path(), found))


def test_what_needs_every_detection_is_refused_and_the_rest_works(client, tmp_path):
    truth, found = scene()
    result = pickle.loads(pickle.dumps(evaluate_on_cluster(client, truth, cut(tmp_path, found))))
    for ask in (
        lambda: result.match_table(),
        lambda: result.missed_objects(),
        lambda: result.pr_curve(1),
        lambda: confusion_matrix(result),
        lambda: repr(explain(result)),
        lambda: compare(result, result),
    ):
        with pytest.raises(UsageError, match="without a scheduler"):
            ask()
    assert not isinstance(result, Result)
    assert "pr-curves" in [path.stem for path in write_plots(result, tmp_path / "plots")]


def test_f1_without_scores_is_refused_plainly(client, tmp_path):
    truth, found = scene()
    unscored = [{key: value for key, value in row.items() if key != "score"} for row in found]
    for rows, options in ((unscored, {}), (found, {"match_order": "overlap"})):
        with pytest.raises(UsageError, match="in one process"):
            evaluate_on_cluster(client, truth, cut(tmp_path, rows), **options)


def test_a_bad_shard_is_named(client, tmp_path):
    truth, found = scene("segm", keep_boxes=True)
    paths = cut(tmp_path, found)
    saved(tmp_path, dt1=[found[0], found[1] | {"segmentation": {"size": [5, 5], "counts": [25]}}])
    with pytest.raises(InputError, match=r"dt1\.json, record 2"):
        evaluate_on_cluster(client, truth, paths, iou_type="segm")
    paths[1].write_text('[{"image_id": 1, ')
    with pytest.raises(InputError, match=r"dt1\.json, line 1"):
        evaluate_on_cluster(client, truth, paths)
    paths[1].unlink()
    with pytest.raises(InputError, match=r"dt1\.json: no such file"):
        evaluate_on_cluster(client, truth, paths)


def test_a_worker_that_dies_with_its_parts_is_replaced(tmp_path):
    truth, found = scene()
    died = tmp_path / "died"

    def arm():
        import os

        from detect_eval.distributed import tallies

        count = tallies.counts_at

        def dying(*arguments):
            try:
                died.touch(exist_ok=False)
            except FileExistsError:
                return count(*arguments)
            os._exit(1)

        tallies.counts_at = dying

    with (
        distributed.LocalCluster(processes=True, **LOOPBACK) as workers,
        distributed.Client(workers, set_as_default=False) as connection,
    ):
        connection.run(arm)
        assert_as_local(connection, truth, cut(tmp_path, found, count=4))
    assert died.exists()


def test_no_scheduler_at_the_address(monkeypatch):
    monkeypatch.setattr("detect_eval.distributed.connection.CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:  # bound, so that nobody else can be there, and not listening
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(UsageError, match="No Dask scheduler answers"):
            evaluate_on_cluster(f"tcp://127.0.0.1:{ours.getsockname()[1]}", "gt.json", ["dt.json"])


@pytest.mark.parametrize("address", ["", "nonsense://127.0.0.1:1", "tcp://127.0.0.1:port", 8786])
def test_what_is_no_address(address):
    with pytest.raises(UsageError, match="such as tcp://host:8786"):
        evaluate_on_cluster(address, "gt.json", ["dt.json"])


def test_the_command_prints_the_local_report(client, cli, tmp_path):
    truth, found = scene()
    words = ["evaluate", *saved(tmp_path, gt=truth), *cut(tmp_path, found), "--format", "csv"]
    assert cli(*words, "--scheduler", client.scheduler.address).stdout == cli(*words).stdout != ""


def test_without_dask(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UsageError, match=r"dask\[distributed\]"):
        evaluate_on_cluster(object(), "gt.json", ["dt.json"])


def test_detections_must_be_files(client):
    with pytest.raises(UsageError, match="must be files"):
        evaluate_on_cluster(client, *scene())
