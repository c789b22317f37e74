"""The TorchMetrics drop-in within Lightning, on one rank and on two."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compat.scenes import scene
from tests.streaming.feeding import per_image

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
pytestmark = pytest.mark.filterwarnings("ignore:.*does not have many workers")


def batches():
    import torch
    from torchvision.ops import box_convert

    sides = per_image(*scene("segm", images=7, keep_boxes=True), torch.as_tensor)
    return [[own | {"boxes": box_convert(own["boxes"], "xywh", "xyxy")} for own in side] for side in sides]


def loader():
    """Each "image" is its prediction."""
    import torch

    pairs = list(zip(*batches(), strict=True))
    return torch.utils.data.DataLoader(pairs, 2, collate_fn=lambda own: [*map(list, zip(*own, strict=True))])


@pytest.fixture
def expected():
    pytest.importorskip("lightning")
    pytest.importorskip("torchvision")
    from torchmetrics.detection import MeanAveragePrecision

    values = MeanAveragePrecision(iou_type=("bbox", "segm"))(*batches())
    return pytest.approx({key: float(values[key]) for key in ("bbox_map", "segm_map")}, abs=1e-7)


def test_the_recipe_logs_and_checkpoints(expected, recipe):
    import lightning
    import torch

    module, trainer = recipe("Lightning")["Detector"](lambda images: images), lightning.Trainer(**QUIET)
    assert trainer.validate(module, loader(), verbose=False) == [expected]

    module.metric.persistent(True)
    module.metric.update(*batches())
    trainer.save_checkpoint("last.ckpt")
    module.metric.reset()
    module.load_state_dict(torch.load("last.ckpt")["state_dict"])
    module.metric.update([], [])
    assert {key: float(module.metric.compute()[key]) for key in ("bbox_map", "segm_map")} == expected


RANKS = """
import json, lightning, torch
from tests.frameworks.test_lightning import QUIET, loader
{recipe}
trainer = lightning.Trainer(devices=2, strategy="ddp", **QUIET)
logged = trainer.validate(Detector(torch.nn.Identity()), loader(), verbose=False)
open(f"rank{{trainer.global_rank}}.json", "w").write(json.dumps(logged))
trainer.strategy.barrier()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface has another name")
def test_two_ranks_give_the_result_of_one_in_spite_of_padding(expected):
    root = Path(__file__).parents[2]
    code = (root / "docs/recipes.md").read_text(encoding="utf-8").split("```py\n")[1].partition("```")[0]
    Path("ranks.py").write_text(RANKS.format(recipe=code))
    subprocess.run([sys.executable, "ranks.py"], env=os.environ | {"PYTHONPATH": str(root)}, check=True, timeout=240)
    assert [json.loads(Path(f"rank{rank}.json").read_text()) for rank in (0, 1)] == [[expected]] * 2
