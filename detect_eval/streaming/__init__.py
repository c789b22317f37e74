"""Evaluation inside a training loop: batches in, the full result out."""

from detect_eval.streaming.evaluator import Evaluator

__all__ = ["Evaluator"]
