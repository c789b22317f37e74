"""A drop-in for pycocotools: the same classes and numbers, scored by this package's engine."""

from detect_eval.compat.coco import COCO
from detect_eval.compat.cocoeval import COCOeval
from detect_eval.compat.patching import install, uninstall
from detect_eval.compat.reference import Params

__all__ = ["COCO", "COCOeval", "Params", "install", "uninstall"]
