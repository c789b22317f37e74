"""Several files are one run only if they look like it."""

import numpy as np
import pytest

from detect_eval import InputError, evaluate
from tests.formats.layouts import write
from tests.scenes import realistic, saved


def as_files(folder, *parts):
    return saved(folder, **{f"dt{at}": part for at, part in enumerate(parts)})


def another_model(found, seed):
    rng = np.random.default_rng(seed)
    kept = [record for record in found if rng.random() < 0.9]
    return [record | {"bbox": (record["bbox"] + rng.random(4)).tolist(), "score": rng.random()} for record in kept]


@pytest.mark.parametrize("seed", range(5))
def test_two_models_are_refused_unless_they_are_called_shards(tmp_path, seed):
    truth, found = realistic(seed, images=12)
    other = another_model(found, seed)
    paths = as_files(tmp_path, found, other)
    with pytest.raises(InputError, match="use compare") as refusal:
        evaluate(truth, paths)
    assert evaluate(truth, paths, **dict(refusal.value.remedy)).metrics == evaluate(truth, found + other).metrics


@pytest.mark.parametrize("key", ["image_id", "category_id"])
def test_shards_give_what_their_records_give_in_one_file(tmp_path, key):
    truth, found = realistic()
    result = evaluate(truth, as_files(tmp_path, *([r for r in found if r[key] % 3 == at] for at in range(3)), []))
    assert (result.metrics, result.warnings) == (evaluate(truth, found).metrics, [])


@pytest.mark.parametrize("seed", range(5))
def test_a_run_cut_at_random_is_scored_and_its_overlap_is_named(tmp_path, seed):
    truth, found = realistic(seed)
    homes = np.random.default_rng(seed).integers(3, size=len(found))
    result = evaluate(
        truth, as_files(tmp_path, *([found[at] for at in np.flatnonzero(homes == home)] for home in range(3)))
    )
    assert result.metrics == evaluate(truth, found).metrics
    assert [warning.code for warning in result.warnings] == ["shards-overlap"]


def test_an_image_that_two_shards_hold_alike_counts_once(tmp_path):
    truth, found = realistic()
    odd, even = ([record for record in found if record["image_id"] % 2 == at] for at in (1, 0))
    padding = [record for record in odd if record["image_id"] == 1][::-1]
    result = evaluate(truth, as_files(tmp_path, odd, even + padding))
    assert (result.metrics, result.warnings) == (evaluate(truth, found).metrics, [])
    assert "1 image that two shards hold alike" in result.inputs["detections"]["read"]


def test_all_shards_get_one_reading(tmp_path):
    folder = write(tmp_path / "a/b", {"labels/a.txt": "0 .5 .5 .2 .2", "labels/b.txt": "1 .5 .5 .2 .2"})
    shards = [
        [{"image_id": image, "category_id": cls, "bbox": [0.4, 0.4, 0.2, 0.2], "score": 0.9}]
        for cls, image in enumerate("ab")
    ]
    assert evaluate(folder / "labels", as_files(tmp_path, *shards)).metrics["AP"] == pytest.approx(1)


def test_one_shard_in_another_layout_is_named(tmp_path):
    truth, found = realistic(images=60)
    corners = [
        r | {"bbox": [*r["bbox"][:2], *np.add(r["bbox"][:2], r["bbox"][2:])]} for r in found if r["image_id"] > 50
    ]
    with pytest.raises(InputError, match=r"(?s)dt1.json: the boxes look like corners.*as the others"):
        evaluate(truth, as_files(tmp_path, [record for record in found if record["image_id"] <= 50], corners))


def test_a_weak_model_is_told_from_a_shard_by_the_objects_that_both_are_sure_of(tmp_path):
    truth, found = realistic(images=60, noise=0.02)
    sure = [record for record in found if record["score"] > 0.4]
    parts = (
        [record for at, record in enumerate(sure) if at % 5 > 1],
        [record for at, record in enumerate(sure) if at % 5 < 4],
    )
    with pytest.raises(InputError, match="use compare"):
        evaluate(truth, as_files(tmp_path, parts[0], [record | {"score": record["score"] / 2} for record in parts[1]]))


def test_a_padded_image_with_slightly_other_numbers_is_no_second_model(tmp_path):
    truth, found = realistic()
    padding = [record | {"score": record["score"] + 1e-6} for record in found if record["image_id"] < 4]
    parts = ([record for record in found if (record["image_id"] > 15) == late] for late in (False, True))
    result = evaluate(truth, as_files(tmp_path, next(parts), next(parts) + padding))
    assert "its own detections for 3 images" in result.warnings[0]
