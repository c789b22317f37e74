"""How often the statistical promises hold, on small test sets drawn from the real detector output of large ones.

    DETECT_EVAL_DATA=... python -m benchmarks.promises [--draws N] [--seed N] [CASE ...]

The large set stands for the truth. Each case gives one or more numbers for each draw, and their means are printed.
"""

import argparse
import os
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

import detect_eval
from detect_eval.arrays import offsets, spans, stable_order
from detect_eval.data import Classes, GroundTruth, Images
from detect_eval.scoring import score_tables

RESAMPLES = 100
FRAMES = 25
DIFFERENT = ("better", "worse")
GATE = Path(__file__).parents[1] / "configs/gate.toml"


class Population:
    def __init__(self, name, lowest_score=0.0, only_class=None):
        folder = Path(os.environ["DETECT_EVAL_DATA"], name)
        truth = detect_eval.load_ground_truth(folder / "gt.json")
        found = detect_eval.load_detections(folder / "dt.json", truth)
        found = replace(found, catalogue=None).take(np.flatnonzero((found.score >= lowest_score) & (found.cls >= 0)))
        sides = replace(truth.objects, crowd=truth.objects.ignore), found
        if only_class is not None:
            sides = [side.take(np.flatnonzero(side.cls == only_class)) for side in sides]
        self.sides = [side.take(stable_order(side.image)) for side in sides]
        self.size, self.classes = len(truth.images), len(truth.classes)
        self.whole = scored(*self.tables(np.arange(self.size)))

    def tables(self, images, copy=None, **fields):
        """The ground truth and detections of some images. Each image's classes are those of its ``copy`` of them."""
        copy, sides = np.zeros(len(images), int) if copy is None else copy, []
        for side in self.sides:
            sizes = np.bincount(side.image, minlength=self.size)
            rows = side.take(spans(offsets(sizes)[images], sizes[images]))
            image = np.repeat(np.arange(len(images)), sizes[images])
            sides.append(replace(rows, image=image, cls=rows.cls + self.classes * copy[image]))
        ids, classes = range(len(images)), range(self.classes * (copy.max() + 1))
        catalogue = Images(ids, [""] * len(ids), np.full((len(ids), 2), np.nan), fields)
        return GroundTruth(images=catalogue, classes=Classes(classes, [*map(str, classes)]), objects=sides[0]), sides[1]

    def draw(self, random, size, long_tailed=False, **fields):
        """A long tail splits each class at random into four ever rarer ones, which leaves its true AP as it was."""
        copy = random.choice(4, size, p=np.array([12, 6, 4, 3]) / 25) if long_tailed else None
        return self.tables(random.integers(self.size, size=size), copy, **fields)


voc = cache(lambda: Population("voc_yolox_2151", 0.05))
pedestrians = cache(lambda: Population("kaist_pedestrians", only_class=1))


def scored(truth, found):
    return score_tables(truth, found, detect_eval.preset("coco"))


def noisy(random, found, spread=1.5):
    score = np.clip(found.score, 1e-4, 1 - 1e-4)
    return replace(found, score=1 / (1 + (1 / score - 1) * np.exp(random.normal(0, spread, len(found)))))


def lossy(random, found, share):
    return found.take(np.flatnonzero(random.random(len(found)) >= share))


@cache
def loss_that_equals_noise():
    random, (truth, found) = np.random.default_rng(0), voc().tables(np.tile(np.arange(voc().size), 8))
    models = noisy(random, found), lossy(random, found, 0.1), lossy(random, found, 0.25)
    goal, few, many = (scored(truth, model).metrics["AP"] for model in models)
    return 0.1 + 0.15 * (few - goal) / (few - many)


def interval(result, whole):
    _, low, high, _ = detect_eval.intervals(result, resamples=RESAMPLES).metrics["AP"]
    return {"interval holds": low <= whole.metrics["AP"] <= high, "width": high - low}


def one_model(random, size, long_tailed=False):
    return interval(scored(*voc().draw(random, size, long_tailed)), voc().whole)


def two_models(random, size, long_tailed=False, second=noisy):
    truth, found = voc().draw(random, size, long_tailed, field=random.integers(3, size=size).tolist())
    a, b = scored(truth, noisy(random, found)), scored(truth, second(random, found))
    comparison = detect_eval.compare(a, b, resamples=RESAMPLES)
    return {
        "AP differs": comparison.verdict in DIFFERENT,
        "any metric": any(test.verdict in DIFFERENT for test in comparison.metrics.values()),
        "any class": any(row.ap.verdict in DIFFERENT for row in comparison.classes),
        "gate fails": not detect_eval.check_gate(detect_eval.gate_rules(file=GATE), comparison).passed,
        "width": comparison.metrics["AP"].high - comparison.metrics["AP"].low,
    }


def unlike(random, found):
    return lossy(random, found, loss_that_equals_noise())


def worse(random, found):
    return lossy(random, noisy(random, found), 0.1)


def without_commonest_class(random, found):
    return noisy(random, found.take(np.flatnonzero(found.cls != np.bincount(voc().sides[0].cls).argmax())))


def ten_equal_runs(random):
    truth, found = voc().draw(random, 100)
    ranking = detect_eval.rank([scored(truth, noisy(random, found)) for _ in range(10)], resamples=RESAMPLES)
    return {"any called worse": not all(run.tied_with_best for run in ranking.runs)}


def on_video(random, clips=20):
    population = pedestrians()
    frames = (random.integers(population.size // FRAMES, size=(clips, 1)) * FRAMES + np.arange(FRAMES)).ravel()
    result = scored(*population.tables(frames, video=np.repeat(np.arange(clips), FRAMES).tolist()))
    values = interval(result, population.whole)
    for name, target in {"min_recall": 0.6, "min_precision": 0.9, "max_fp_per_image": 0.2}.items():
        threshold = detect_eval.choose_thresholds(result, per_class=False, folds=2, **{name: target}).overall.threshold
        counts = population.whole.counts_at([np.nan_to_num(threshold)]).pooled().at(0)
        margins = counts.recall - target, counts.precision - target, target - counts.fp / population.size
        margin = margins[("min_recall", "min_precision", "max_fp_per_image").index(name)]
        values |= {f"{name} given": not np.isnan(threshold), "missed " + name: not np.isnan(threshold) and margin < 0}
    return values


def meaningless_field(random):
    result = scored(*voc().draw(random, 430, field=["small"] * 30 + ["large"] * 400))
    findings = detect_eval.explain(result, by="field", resamples=RESAMPLES).findings
    return {"finding": any("where field is" in finding for finding in findings)}


def equal_classes_and_sizes(random):
    """Ten classes and three sizes, dealt to the images at random."""
    truth, found = voc().tables(random.integers(voc().size, size=100))
    cls, area = random.integers(10, size=100), random.choice([500.0, 5000, 50_000], 100)
    objects, found = (replace(side, cls=cls[side.image], area=area[side.image]) for side in (truth.objects, found))
    truth = replace(truth, classes=Classes(range(10), [*map(str, range(10))]), objects=objects)
    findings = " ".join(detect_eval.explain(scored(truth, found)).findings)
    return {"a weakest class": "weakest" in findings, "size matters": "Size matters" in findings}


def best_f1(random, size):
    result, whole = scored(*voc().draw(random, size)), voc().whole
    by_class, shared = (detect_eval.choose_thresholds(result, per_class=choice) for choice in (True, False))
    fresh = [whole.counts_at(found.deployed[:, None]).pooled().at(0).f1 for found in (by_class, shared)]
    return {"reported F1": by_class.overall.held_out_f_beta, "fresh F1": fresh[0], "with one threshold": fresh[1]}


CASES = {
    "50 images": partial(one_model, size=50),
    "100 images": partial(one_model, size=100),
    "long tail": partial(one_model, size=150, long_tailed=True),
    "video": on_video,
    "like models": partial(two_models, size=100),
    "like models, long tail": partial(two_models, size=150, long_tailed=True),
    "unlike models, long tail": partial(two_models, size=150, long_tailed=True, second=unlike),
    "a worse model": partial(two_models, size=100, second=worse),
    "a lost class": partial(two_models, size=100, second=without_commonest_class),
    "ten runs": ten_equal_runs,
    "meaningless field": meaningless_field,
    "equal classes": equal_classes_and_sizes,
    "best F1, 100 images": partial(best_f1, size=100),
    "best F1, 500 images": partial(best_f1, size=500),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--draws", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for case in options.cases:
        random = np.random.default_rng(options.seed)
        draws = [CASES[case](random) for _ in range(options.draws)]
        print(
            f"{case}:",
            ", ".join(f"{name} {np.mean([own[name] for own in draws]):.3f}" for name in draws[0]),
            flush=True,
        )
