"""The drop-in for ``MeanAveragePrecision``, against TorchMetrics' own."""

import pickle

import numpy as np
import pytest

from detect_eval import InputError, UsageError, evaluate
from tests.compat.scenes import scene
from tests.streaming.feeding import per_image

torch = pytest.importorskip("torch")
torchmetrics = pytest.importorskip("torchmetrics")
from detect_eval.compat.torchmetrics import MeanAveragePrecision  # noqa: E402

BOTH = ("bbox", "segm")
PREDICTIONS, TARGETS = per_image(*scene("segm", images=8, keep_boxes=True), torch.as_tensor)


def fed(metric, predictions=PREDICTIONS, targets=TARGETS):
    for start in range(0, len(targets), 3):
        metric.update(predictions[start : start + 3], targets[start : start + 3])
    return metric


@pytest.fixture(scope="module")
def theirs():
    pytest.importorskip("torchvision")
    return pytest.importorskip("torchmetrics.detection").MeanAveragePrecision


def assert_close(ours, expected):
    assert list(ours) == list(expected)
    torch.testing.assert_close(dict(ours), dict(expected), rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"iou_type": "segm", "class_metrics": True},
        {"iou_type": BOTH, "class_metrics": True, "extended_summary": True},
        {"average": "micro", "class_metrics": True, "extended_summary": True},
        {"iou_thresholds": [0.75, 0.3], "rec_thresholds": [0.0, 0.3, 0.9], "extended_summary": True},
        {"max_detection_thresholds": [2, 100, 300], "class_metrics": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("keys", [("iscrowd", "area"), ()], ids=["with areas", "bare"])
def test_every_result_equals_torchmetrics(theirs, options, keys):
    targets = [{key: own[key] for key in ("boxes", "masks", "labels", *keys)} for own in TARGETS]
    ours, expected = (
        fed(kind("xywh", **options), targets=targets).compute() for kind in (MeanAveragePrecision, theirs)
    )
    assert_close(ours, expected)


@pytest.mark.parametrize("box_format", ["xyxy", "cxcywh"])
def test_other_layouts_and_nothing_at_all(theirs, box_format):
    from torchvision.ops import box_convert

    sides = [
        [own | {"boxes": box_convert(own["boxes"], "xywh", box_format)} for own in side]
        for side in (PREDICTIONS, TARGETS)
    ]
    nothing = {"boxes": torch.zeros(0, 4), "scores": torch.zeros(0), "labels": torch.zeros(0, dtype=int)}
    for batch in (sides, ([nothing] * 8, sides[1]), (sides[0], [nothing] * 8), ([nothing], [nothing])):
        assert_close(*(fed(kind(box_format), *batch).compute() for kind in (MeanAveragePrecision, theirs)))


def test_ids_mean_nothing_within_one_process():
    same_id = [own | {"image_id": 0} for own in TARGETS]
    assert_close(
        fed(MeanAveragePrecision("xywh"), targets=same_id).compute(), fed(MeanAveragePrecision("xywh")).compute()
    )


def test_where_it_differs_it_follows_pycocotools():
    truth, found = scene("segm", images=8)
    truth["annotations"] = [own | {"area": 0} for own in truth["annotations"] if own["image_id"] > 2]
    grids = {"iou_thresholds": np.linspace(0.5, 0.95, 10), "rec_thresholds": np.linspace(0, 1, 101)}
    metric = MeanAveragePrecision(iou_type="segm", max_detection_thresholds=[1, 10, 300], **grids)
    values = list(fed(metric, *per_image(truth, found, torch.as_tensor)).compute().values())[:12]
    expected = np.nan_to_num(list(evaluate(truth, found, max_dets=[1, 10, 300]).metrics.values()), nan=-1)
    assert torch.stack(values).tolist() == pytest.approx(expected, abs=1e-7)


def test_it_behaves_as_a_metric(tmp_path):
    metric = MeanAveragePrecision("xywh", BOTH)
    expected = fed(metric.clone()).compute()
    first = metric(PREDICTIONS[:3], TARGETS[:3])
    assert_close(first, fed(MeanAveragePrecision("xywh", BOTH), PREDICTIONS[:3], TARGETS[:3]).compute())

    metric.persistent(True)
    torch.save(metric.to("cpu").set_dtype(torch.half).state_dict(), tmp_path / "state.pt")
    restored = MeanAveragePrecision("xywh", BOTH)
    restored.load_state_dict(torch.load(tmp_path / "state.pt"))

    for own in (metric.clone(), pickle.loads(pickle.dumps(metric)), restored, metric):
        assert_close(fed(own, PREDICTIONS[3:], TARGETS[3:]).compute(), expected)
    metric.reset()
    with pytest.warns(UserWarning, match="before the ``update``"):
        assert metric.compute()["bbox_map"] == -1


def test_a_collection_keeps_its_metrics_apart():
    options = {"box": {}, "mask": {"iou_type": "segm"}, "loose": {"iou_thresholds": [0.3]}}
    collection = torchmetrics.MetricCollection(
        {key: MeanAveragePrecision("xywh", **own) for key, own in options.items()}
    )
    collection.update([{}], [{}])  # after which equal states are shared
    values = fed(collection).compute()
    for key, own in options.items():
        assert values[f"{key}_map"] == fed(MeanAveragePrecision("xywh", **own)).compute()["map"]


def gathered(*ranks):
    """The first metric's result, with the states of all as a process group would deliver them."""
    sent = []
    for rank in ranks:
        rank.clone().sync(lambda data, group: sent.append(data) or [data], distributed_available=lambda: True)
    ranks[0].sync(lambda data, group: sent, distributed_available=lambda: True)
    ranks[0].sync_on_compute = ranks[0]._to_sync = False
    return ranks[0].compute()


@pytest.mark.parametrize(
    ("image_id", "counted"),
    [(lambda at: at, range(8)), (lambda at: None, [*range(8), 0]), (lambda at: at // 3, [*range(8), 0])],
    ids=["ids", "no ids", "numbers within a rank"],
)
def test_only_true_ids_reveal_padding(image_id, counted):
    def of(images):
        targets = [TARGETS[at] | {"image_id": image_id(at)} for at in images]
        return fed(MeanAveragePrecision("xywh"), [PREDICTIONS[at] for at in images], targets)

    assert_close(gathered(of([0, 3, 6]), of([1, 4, 7]), of([2, 5, 0])), of(list(counted)).compute())


def test_files_plots_and_the_full_result(tmp_path):
    metric = fed(MeanAveragePrecision("xywh", BOTH))
    metric.tm_to_coco(str(tmp_path / "run"))
    files = str(tmp_path / "run_preds.json"), str(tmp_path / "run_target.json")
    again = fed(MeanAveragePrecision("xywh", BOTH), *metric.coco_to_tm(*files, BOTH))

    assert again.compute()["segm_map"] == metric.compute()["segm_map"]
    assert metric.evaluator("segm").compute().metrics["AP"] == pytest.approx(
        float(metric.compute()["segm_map"]), abs=5e-3
    )
    assert metric.plot()[1].lines


@pytest.mark.parametrize(
    "options",
    [
        {"box_format": "yxyx"},
        {"iou_type": ("bbox", "keypoints")},
        {"iou_type": 3},
        {"iou_thresholds": 0.5},
        {"iou_thresholds": [50]},
        {"rec_thresholds": [1, 0]},
        {"max_detection_thresholds": [100]},
        {"class_metrics": "yes"},
        {"average": "weighted"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        MeanAveragePrecision(**options)


def test_a_bad_batch_is_refused_and_not_kept():
    metric = MeanAveragePrecision("xywh", BOTH)
    with pytest.raises(InputError, match="no 'boxes'"):
        metric.update([{key: own[key] for key in own.keys() - {"boxes"}} for own in PREDICTIONS], TARGETS)
    with pytest.raises(UsageError, match="target must be a list"):
        metric.update(PREDICTIONS, None)
    assert metric.batches == []


def test_an_image_id_may_be_anything_since_torchmetrics_never_reads_it():
    targets = [own | {"image_id": torch.full((3,), 0.5)} for own in TARGETS]
    expected = fed(MeanAveragePrecision("xywh")).compute()
    assert_close(fed(MeanAveragePrecision("xywh"), targets=targets).compute(), expected)


def test_both_iou_types_are_pooled_also_with_class_metrics():
    alone, with_classes = (
        MeanAveragePrecision("xywh", BOTH, average="micro", class_metrics=on) for on in (False, True)
    )
    assert fed(with_classes).compute()["segm_map"] == fed(alone).compute()["segm_map"]
