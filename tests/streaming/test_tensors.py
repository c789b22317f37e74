"""PyTorch tensors of every kind, on every device that there is, and across ranks."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from detect_eval import evaluate
from tests.compat.scenes import scene
from tests.streaming.feeding import assert_same, fed, per_image

torch = pytest.importorskip("torch")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def on(device, dtype=torch.float64):
    def convert(array):
        tensor = torch.as_tensor(array, device=device)
        return tensor.to(dtype).requires_grad_() if tensor.is_floating_point() else tensor

    return convert


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints"])
def test_tensors_score_as_their_numbers(iou_type, dtype, device):
    predictions, targets = per_image(*scene(iou_type), on(device, dtype))
    numbers = [
        [{k: v.detach().double().cpu().numpy() if k != "image_id" else v for k, v in each.items()} for each in side]
        for side in (predictions, targets)
    ]
    for target in targets:
        target["image_id"] = torch.tensor([target["image_id"]], device=device)
    result = fed(predictions, targets, iou_type=iou_type).compute()
    assert result.metrics["AP"] > 0.05
    assert_same(result, fed(*numbers, iou_type=iou_type).compute())


@pytest.mark.parametrize("device", DEVICES)
def test_kinds_may_be_mixed_and_reused(device):
    predictions, targets = per_image(*scene(), lambda array: torch.as_tensor(array, device=device))
    predictions[0] = {key: value.tolist() for key, value in predictions[0].items()}
    predictions[1] = {key: list(value) for key, value in predictions[1].items()}
    predictions[6] = {key: value.cpu() for key, value in predictions[6].items()}
    evaluator = fed(predictions, targets, size=11)
    for each in predictions[2:]:
        each["boxes"].zero_()
    assert_same(evaluator.compute(), evaluate(*scene()))


@needs_cuda
def test_the_device_is_waited_for_once_a_key_however_large_the_batch():
    batch = per_image(*scene(images=32), on("cuda"))
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True, action="always") as waits:
            fed(*batch, size=32)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(waits) == 7


def test_gather_does_nothing_outside_a_process_group():
    assert fed(*per_image(*scene())).gather().image_count == 12


RANK = """
import json, sys, torch
from detect_eval import Evaluator
from tests.compat.scenes import scene
from tests.streaming.feeding import fed, per_image

rank, store = int(sys.argv[1]), sys.argv[2]
torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
share = torch.utils.data.DistributedSampler(range(11))
named = fed(*per_image(*scene(images=11), torch.as_tensor), share)
unnamed = fed(*per_image(*scene(images=11), ids=False), [range(4), range(4, 11)][rank])
beside = Evaluator("xywh", ground_truth=scene(images=11)[0])
beside.update({at + 1: per_image(*scene(images=11))[0][at] for at in share})
first_alone = torch.distributed.new_group([0])
assert named.gather(first_alone).image_count == 6
print(json.dumps([each.gather().gather().compute().metrics for each in (named, unnamed, beside)]))
torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface has another name")
def test_two_ranks_gather_the_batch_result(tmp_path):
    options = {"cwd": Path(__file__).parents[2], "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, rank, (tmp_path / "store").as_uri()], stdout=subprocess.PIPE, **options
        )
        for rank in "01"
    ]
    try:
        printed = [rank.communicate(timeout=120)[0].decode().splitlines()[-1] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert printed == [json.dumps([evaluate(*scene(images=11)).metrics] * 3)] * 2
