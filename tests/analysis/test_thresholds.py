import math

import numpy as np
import pytest
from scipy import stats

from detect_eval.analysis.thresholds import choose_thresholds
from detect_eval.analysis.thresholds.bounds import Rate, Share
from detect_eval.analysis.thresholds.search import Goal, Ranked, choose_threshold
from detect_eval.classification.curves import count_by_score
from detect_eval.errors import UsageError
from tests.analysis.scenes import coco_data, evaluated, random_scene


def simulated(random, images, objects_per_image, spread, spoilt):
    """A detector's ranked rows. Each image shifts its scores by about ``spread``, and a share of them is all wrong."""
    object_image = np.repeat(np.arange(images), random.negative_binomial(2, 2 / (2 + objects_per_image), images))
    hardness, is_spoilt = spread * random.normal(size=images), random.random(images) < spoilt
    found = object_image[random.random(len(object_image)) < 0.97]
    false = np.repeat(np.arange(images), random.poisson(0.7 * objects_per_image * np.exp(hardness / 2)))
    image = np.append(found, false)
    score = np.append(1.8 - hardness[found], hardness[false] - 1.2) + random.normal(size=len(image))
    is_tp, order = np.append(~is_spoilt[found], np.zeros(len(false), bool)), np.argsort(-score)
    return Ranked.of(score[order], is_tp[order], image[order], object_image, images)


@pytest.mark.parametrize(
    ("images", "world", "precision"),
    [(400, (1, 0, 0), 0.92), (150, (8, 0.7, 0), 0.85), (150, (8, 0.3, 0.04), 0.85)],
    ids=["independent", "hard images", "spoilt images"],
)
def test_targets_hold_on_fresh_data_as_often_as_promised(images, world, precision):
    random, trials = np.random.default_rng(0), 200
    population = simulated(random, 30_000, *world)
    fresh = count_by_score(population.is_tp, population.score, len(population.object_image))
    samples = [simulated(random, images, *world) for _ in range(trials)]
    misses = {
        "min_precision": (precision, lambda counts: counts.precision < precision),
        "min_recall": (0.8, lambda counts: counts.recall < 0.8),
        "max_fp_per_image": (0.1 * world[0], lambda counts: counts.fp / population.images > 0.1 * world[0]),
    }
    for name, (target, missed) in misses.items():
        bounded, naive = (
            np.array(
                [choose_threshold(sample, Goal(**{name: target}, confidence=0.9, bound=bound)) for sample in samples]
            )
            for bound in (True, False)
        )
        given = bounded[~np.isnan(bounded)]

        assert missed(fresh.at(given)).sum() <= 0.1 * trials
        assert len(given) >= 0.8 * trials  # the promise is not kept by refusing to answer
        assert missed(fresh.at(naive)).mean() > 0.35


def test_a_precision_that_no_threshold_has_is_seldom_promised():
    # Every cut has a precision of 0.89, because 11% of the images are all wrong: the worst case for trying many cuts.
    random, promised = np.random.default_rng(1), 0
    for _ in range(400):
        image = np.repeat(np.arange(200), random.integers(1, 12, 200))
        score = np.sort(random.random(len(image)))[::-1]
        image = random.permutation(image)
        ranked = Ranked.of(score, (random.random(200) < 0.89)[image], image, image, 200)
        promised += not math.isnan(choose_threshold(ranked, Goal(min_precision=0.9)))

    assert promised <= 0.05 * 400


@pytest.mark.parametrize("size", [1, 7])
@pytest.mark.parametrize("right", [0, 1, 33, 40])
def test_bounds_are_clopper_pearson_when_each_image_is_all_right_or_all_wrong(right, size):
    share = Share(*np.array([right * size, 40 * size, right * size**2, right * size**2, 40 * size**2]))

    assert share.bounds(0.95) == pytest.approx(stats.binomtest(right, 40).proportion_ci(0.9))


def test_the_bound_on_lone_false_positives_is_poissons():
    assert Rate(6, 6, 1, 100).bounds(0.95) == pytest.approx(stats.chi2.ppf([0.05, 0.95], [12, 14]) / 200)


def test_running_sums_equal_sums_over_images():
    ranked = simulated(np.random.default_rng(2), 30, 4, 0.5, 0.1)
    kept = np.array([50])
    tp, found = (np.bincount(ranked.image[:50], weights, 30) for weights in (ranked.is_tp[:50], None))
    objects = np.bincount(ranked.object_image, minlength=30)

    for share, trials in ((ranked.precision(kept), found), (ranked.recall(kept), objects)):
        assert np.hstack(share[:5]).tolist() == [tp.sum(), trials.sum(), tp @ tp, tp @ trials, trials @ trials]
    assert ranked.false_positives(kept).ff == (found - tp) @ (found - tp)


@pytest.fixture(scope="module")
def result():
    return evaluated(*random_scene(3, images=300))


@pytest.mark.parametrize("beta", [0.5, 2])
def test_without_a_target_the_shared_threshold_has_the_best_f_beta(result, beta):
    every = result.counts_at(np.unique(result.scores))

    assert choose_thresholds(result, beta=beta, per_class=False).overall.f_beta == pytest.approx(
        every.pooled().f_beta(beta).max()
    )


def test_a_class_leaves_the_shared_threshold_when_its_scores_plainly_differ():
    objects, detections, images = random_scene(3, images=300)
    result = evaluated(objects, [(*row[:3], row[3] / (10 if row[1] == "dog" else 1)) for row in detections], images)

    found, best = choose_thresholds(result), result.counts_at(np.unique(result.scores)).f1.max(1)

    assert [point.f_beta for point in found.classes[:2]] == pytest.approx(best[:2], abs=0.01)
    assert found.classes[2].threshold == choose_thresholds(result, per_class=False).overall.threshold  # no objects
    assert np.isnan([found.overall.precision.low, found.overall.recall.high]).all()
    assert repr(found).index("fresh images") < repr(found).index("On the images that chose")


def test_the_frames_of_a_video_stay_in_one_fold():
    # Each video has a score of its own, so a held-out one meets a threshold that the others chose.
    objects = [(image, "cat", 0) for image in range(20)]
    data = coco_data(objects, [(*row, 0.9 if row[0] < 10 else 0.5) for row in objects], 20, video="a" * 10 + "b" * 10)

    assert choose_thresholds(*data).overall.recall.held_out == 0.5
    assert choose_thresholds(*data, group_by="none").overall.recall.held_out == 1


def test_without_a_bound_the_threshold_just_meets_the_target(result):
    cuts = np.unique(result.scores)
    every = result.counts_at(cuts).pooled()

    def chosen(**target):
        return choose_thresholds(result, per_class=False, bound=False, **target).overall

    assert chosen(min_precision=0.9).tp == every.tp[every.precision >= 0.9].max()
    assert chosen(min_recall=0.7).threshold == cuts[every.recall >= 0.7].max()
    assert chosen(max_fp_per_image=0.2).tp == every.tp[every.fp <= 60].max()


def test_the_bounds_that_are_shown_meet_the_targets(result):
    point = choose_thresholds(result, min_precision=0.75, min_recall=0.5, max_fp_per_image=0.5).classes[0]

    assert point.status == "ok"
    assert point.precision.high > point.precision.value > point.precision.low >= 0.75
    assert point.recall.low >= 0.5
    assert point.fp_per_image.high <= 0.5


def test_the_held_out_estimate_judges_each_fold_at_the_threshold_of_the_others():
    scene = random_scene(4)
    fold, counts = np.random.default_rng(7).permutation(scene[2]) % 3, []
    for at in range(3):
        cut = choose_thresholds(evaluated(*scene, images=np.flatnonzero(fold != at))).classes[0].threshold
        row = evaluated(*scene, images=np.flatnonzero(fold == at), score_threshold=cut).classes[0]
        counts.append([row["TP"], row["FP"], row["FN"]])
    tp, fp, fn = np.sum(counts, axis=0)

    point = choose_thresholds(evaluated(*scene), folds=3, seed=7).classes[0]

    assert [point.precision.held_out, point.recall.held_out] == pytest.approx([tp / (tp + fp), tp / (tp + fn)])
    assert point.fp_per_image.held_out == pytest.approx(fp / scene[2])


@pytest.mark.parametrize(
    ("images", "each", "status"), [(28, 1, "too little data"), (29, 1, "ok"), (10, 20, "too little data")]
)
def test_a_flawless_class_needs_enough_images_whatever_its_objects(images, each, status):
    objects = [(image, "cat", place) for image in range(images) for place in range(each)]
    result = evaluated(objects, [(*row, 0.9) for row in objects], images)

    for target in ({"min_precision": 0.9}, {"min_recall": 0.9}):
        assert choose_thresholds(result, **target).classes[0].status == status


def test_each_class_is_told_why_it_has_no_threshold(result):
    found, few = choose_thresholds(result, min_recall=0.99), choose_thresholds(evaluated(*random_scene(3, images=8)))

    assert [point.status for point in found.classes] == ["out of reach", "out of reach", "no objects"]
    assert found.deployed.tolist() == [-math.inf] * 3
    assert choose_thresholds(result, min_recall=found.classes[0].within_reach).classes[0].status == "ok"
    assert choose_thresholds(result, min_recall=found.classes[0].within_reach + 0.05).classes[0].status != "ok"
    assert (few.classes[0].status, few.classes[0].threshold > 0) == ("too little data", True)
    assert "Too little data to trust the threshold of 'cat', 'dog'" in repr(few)


@pytest.mark.parametrize(
    "options", [{"min_precision": 90}, {"min_recall": 1}, {"confidence": 95}, {"folds": 1}, {"beta": -1}]
)
def test_bad_goals_are_refused(result, options):
    with pytest.raises(UsageError):
        choose_thresholds(result, **options)


@pytest.mark.parametrize(("videos", "status"), [(5, "too little data"), (10, "too little data"), (20, "ok")])
def test_a_few_flawless_videos_do_not_show_a_high_precision(videos, status):
    objects = [(image, "cat", 0) for image in range(20 * videos)]
    video = [image // 20 for image, *_ in objects]

    found = choose_thresholds(
        *coco_data(objects, [(*row, 0.9) for row in objects], len(video), video=video), min_precision=0.9
    )

    assert found.classes[0].status == status
    assert any("rough" in warning for warning in found.warnings) == (videos < 20)
