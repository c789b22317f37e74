import copy
import math

import numpy as np
import pytest

import detect_eval
from detect_eval import UsageError, evaluate
from tests.scenes import detection, realistic, saved, truth_of

A, B, FAR = [0, 0, 100, 100], [200, 0, 100, 100], [400, 300, 50, 50]
PERFECT = pytest.approx(1)


def test_paths_data_and_loaded_tables_give_one_result_and_the_data_is_untouched(tmp_path):
    truth, found = realistic()
    before = copy.deepcopy((truth, found))
    loaded = detect_eval.load_ground_truth(truth)
    expected = evaluate(truth, found).flat()
    assert evaluate(*saved(tmp_path, gt=truth, dt=found)).flat() == expected
    assert evaluate(loaded, detect_eval.load_detections(found, loaded)).flat() == expected
    assert evaluate(loaded, saved(tmp_path, first=found[:101], rest=found[101:])).flat() == expected
    assert (truth, found) == before


def test_the_match_table_and_the_missed_objects():
    truth = truth_of(A, {"bbox": B, "id": 77}, {"bbox": FAR, "iscrowd": 1})
    result = evaluate(truth, [detection([0, 0, 100, 60], 0.9), detection(FAR, 0.3), detection(A, 0.5)])
    table = result.match_table()
    assert table["outcome"].tolist() == ["TP", "ignored", "FP"]
    assert table["object_id"].tolist() == [1, 3, None]
    assert np.array_equal(table["iou"], [0.6, 1, np.nan], equal_nan=True)
    assert result.match_table(iou=0.9)["outcome"].tolist() == ["FP", "ignored", "TP"]
    assert result.missed_objects()["object_id"].tolist() == [77]
    with pytest.raises(UsageError, match="was not evaluated"):
        result.match_table(iou=0.42)


def test_a_class_without_objects_has_no_ap_and_stays_out_of_the_mean():
    result = evaluate(truth_of(A, classes=["cat", "dog"]), [detection(A, 0.9), detection(B, 0.8, category_id=2)])
    assert result.metrics["AP"] == PERFECT
    assert math.isnan(result.classes[1]["AP"])
    assert math.isnan(result.flat("val/")["val/AP/dog"])
    assert result.flat("val/")["val/AP/cat"] == PERFECT


def test_no_detections_score_zero():
    result = evaluate(truth_of(A), [])
    assert (result.metrics["AP"], result.metrics["AR100"], result.classes[0]["FN"]) == (0, 0, 1)
    assert "no detections" in str(result)


def test_annotation_id_zero_and_repeated_ids_are_scored_and_pointed_out():
    result = evaluate(truth_of({"bbox": A, "id": 0}, {"bbox": B, "id": 0}), [detection(A, 0.9), detection(B, 0.8)])
    assert result.metrics["AP"] == PERFECT
    assert ["id 0" in warning for warning in result.warnings] == [True, False]
    assert "repeat an id" in result.warnings[1]


def test_ap_follows_the_largest_cap_and_recall_is_named_after_each():
    metrics = evaluate(truth_of(A, B), [detection(A, 0.9), detection(B, 0.8)], max_dets=[300, 1]).metrics
    assert (metrics["AP"], metrics["AR1"], metrics["AR300"]) == (PERFECT, 0.5, 1)


def test_counts_at_the_best_cut_and_at_stated_ones():
    scene = truth_of(A, B), [detection(A, 0.9), detection(B, 0.6), detection(FAR, 0.4)]

    def counts(cut):
        point = evaluate(*scene, score_threshold=cut).operating_point
        return point["score_threshold"], point["TP"], point["FP"], point["FN"]

    assert counts(None) == (0.6, 2, 0, 0)
    assert counts(0.4) == (0.4, 2, 1, 0)
    assert counts({"cat": 0.7}) == ([0.7], 1, 0, 1)


def test_counts_agree_with_the_match_table():
    result = evaluate(*realistic(seed=4))
    table, cuts = result.match_table(), np.linspace(0, 1, 7)
    for index, name in enumerate(result.catalogue.names):
        for outcome, counts in (("TP", result.counts_at(cuts).tp), ("FP", result.counts_at(cuts).fp)):
            scores = table["score"][(table["class"] == name) & (table["outcome"] == outcome)]
            assert counts[index].tolist() == [(scores >= cut).sum() for cut in cuts]


def test_a_notebook_shows_names_as_text():
    page = evaluate(truth_of(A, classes=["<b>cat</b>"]), [detection(A, 0.9)])._repr_html_()
    assert "&lt;b&gt;cat" in page
    assert "<b>" not in page


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"protocol": "vocc12"}, "Did you mean 'voc12'"),
        ({"iou_threshold": 0.5}, "Did you mean 'iou_thresholds'"),
        ({"iou_thresholds": [50]}, "fractions"),
        ({"iou_type": "mask"}, "segm"),
        ({"max_dets": [0]}, "cap"),
        ({"classes": ["cta"]}, "Did you mean 'cat'"),
        ({"images": [9]}, "not among the images"),
        ({"dt_scale": "big"}, "no scale"),
        ({"class_map": "1=dog"}, "lacks"),
    ],
)
def test_a_wrong_option_is_named(options, words):
    with pytest.raises(UsageError, match=words):
        evaluate(truth_of(A), [detection(A, 0.9)], **options)


def test_tables_of_different_data_sets_are_not_mixed_up():
    found = detect_eval.load_detections([detection(A, 0.9)], detect_eval.load_ground_truth(truth_of(A)))
    with pytest.raises(UsageError, match="other images"):
        evaluate(truth_of(A, images=2), found)
