import json
import pickle

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as codec

from detect_eval import evaluate, load_ground_truth
from detect_eval.arrays import object_array
from detect_eval.errors import InputError, UsageError
from detect_eval.geometry import mask_pairs, masks, segmentation
from detect_eval.io import source
from detect_eval.io.coco import workers
from tests.scenes import AS_GIVEN, assert_same_as_pycocotools, pycocotools_run, realistic, saved, truth_of

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # in codec.decode

SIZE = 23, 31
# Tenths land on the rounding limits of the fill's finer grid.
COORDINATES = st.integers(-80, 400).map(lambda tenths: tenths / 10) | st.floats(-300, 300)
PARTS = st.lists(st.tuples(COORDINATES, COORDINATES), min_size=3, max_size=9).map(lambda points: [*sum(points, ())])
POLYGONS = st.lists(PARTS, min_size=1, max_size=3)


def compressed(pixels):
    rle = codec.encode(np.asfortranarray(pixels, np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def plain(pixels):
    flips = np.flatnonzero(np.diff(pixels.ravel("F").astype(int), prepend=0))
    return {"size": list(pixels.shape), "counts": np.diff([0, *flips, pixels.size]).tolist()}


def reference_rle(mask, size=SIZE):
    if isinstance(mask, list):
        return codec.merge(codec.frPyObjects(mask, *size))
    return codec.frPyObjects(mask, *size) if isinstance(mask["counts"], list) else mask


def square(x, y, side):
    return [[x, y, x + side, y, x + side, y + side, x, y + side]]


BITMAPS = arrays(np.bool_, SIZE)
MASKS = st.lists(POLYGONS | BITMAPS.map(compressed) | BITMAPS.map(plain), min_size=1, max_size=4)


def test_a_worked_example():
    assert masks.pairwise_iou([square(0, 0, 4)], [square(2, 0, 4), square(9, 9, 2)], SIZE).tolist() == [[1 / 3, 0]]
    assert masks.matched_iou([square(0, 0, 2)], [square(0, 0, 4)], SIZE, crowd=[True]).tolist() == [1]
    assert masks.area([square(0, 0, 4), [[1, 1, 5, 5]], square(1, 1, 3)[0]], SIZE).tolist() == [16, 0, 9]
    assert masks.pairwise_iou([], [square(0, 0, 4)], SIZE).shape == (0, 1)


@given(POLYGONS)
def test_polygons_fill_the_pixels_that_pycocotools_fills(polygon):
    assert np.array_equal(masks.bitmap(polygon, SIZE), codec.decode(reference_rle(polygon)))


def test_many_polygons_on_images_of_several_sizes_fill_as_in_pycocotools():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 400, (3000, 2))
    # Coarse grids make slopes such as 1/2 and 1/10, whose steps fall exactly on the limits of rounding.
    grids = rng.choice([0.01, 0.1, 0.2, 1, 2, 10], len(sizes))
    polygons = [
        [((rng.uniform(-0.3, 1.3, (rng.integers(3, 9), 2)) * size) // grid * grid).ravel().tolist()]
        for size, grid in zip(sizes, grids, strict=True)
    ]
    expected = [reference_rle(polygon, size[::-1]) for polygon, size in zip(polygons, sizes.tolist(), strict=True)]

    filled, reference = (
        mask_pairs.decode(object_array(cells), np.arange(len(sizes)), sizes.astype(float)).runs.on_one_line().joined()
        for cells in (polygons, expected)
    )

    assert np.array_equal(filled, reference)


@given(MASKS, MASKS, st.randoms())
def test_overlaps_equal_pycocotools_in_any_mix_of_forms(a, b, random):
    crowd = [random.random() < 0.3 for _ in b]

    expected = codec.iou(list(map(reference_rle, a)), list(map(reference_rle, b)), crowd)

    assert np.array_equal(masks.pairwise_iou(a, b, SIZE, crowd), expected)


@pytest.mark.parametrize("counts", [[0, 0, 1, 0, 8, 2, 3, 0, 1, 0, 1], [9, 2, 5]])
def test_empty_runs_do_not_widen_a_masks_bounds(counts):
    found = [{"image_id": 1, "category_id": 1, "score": 1, "segmentation": {"size": [4, 4], "counts": counts}}]
    truth = truth_of({"bbox": [2, 1, 1, 2], "segmentation": {"size": [4, 4], "counts": [9, 2, 5]}})
    truth["images"][0] |= {"width": 4, "height": 4}

    result = evaluate(truth, found)

    assert result.detections.box.tolist() == [[2, 1, 1, 2]]
    assert result.match_table()["iou"].tolist() == [1]


def test_runs_of_many_digits_and_counts_as_bytes_or_arrays():
    counts = [3, 1_500_000_000, 7, 1, 99_999_989]
    rle = codec.frPyObjects({"size": [40_000, 40_000], "counts": counts}, 40_000, 40_000)

    as_arrays = {"size": np.array(rle["size"]), "counts": np.array(counts)}
    assert masks.area([rle, as_arrays, json.dumps({**rle, "counts": counts}).encode()]).tolist() == [1_500_000_001] * 3


@given(st.text("0123Oo`Pa\\x é", max_size=12))
def test_any_string_is_a_whole_mask_or_an_error(counts):
    try:
        pixels = masks.bitmap({"size": [2, 3], "counts": counts})
    except InputError:
        return
    assert np.array_equal(pixels, codec.decode({"size": [2, 3], "counts": counts}))


def test_plain_functions_refuse_what_cannot_be_compared():
    with pytest.raises(InputError, match="differ in size"):
        masks.pairwise_iou([plain(np.ones((2, 3)))], [plain(np.ones((3, 2)))])
    with pytest.raises(InputError, match=r"Mask 1: .*size of its image is unknown"):
        masks.area([square(0, 0, 2)])
    with pytest.raises(UsageError, match="as many"):
        masks.matched_iou([square(0, 0, 2)], [], SIZE)


def mask_scene(seed=0, images=8):
    truth, found = realistic(seed, images)
    rng = np.random.default_rng(seed)

    def outline(box):
        angle = np.linspace(0, 2 * np.pi, rng.integers(5, 12), endpoint=False)[:, None]
        return (box[:2] + box[2:] * (0.5 + np.hstack((np.cos(angle), np.sin(angle))) / 2)).round(2).ravel().tolist()

    for record in truth["annotations"]:
        record["segmentation"] = [outline(record["bbox"]) for _ in range(rng.integers(1, 3))]
        rle = reference_rle(record["segmentation"], (480, 640))
        record["area"] = int(codec.area(rle))
        if rng.random() < 0.1:
            record |= {"iscrowd": 1, "segmentation": plain(codec.decode(rle))}
    for record in found:
        rle = reference_rle([outline(record["bbox"])], (480, 640))
        record["segmentation"] = {"size": rle["size"], "counts": rle["counts"].decode()}
    return truth, found


def without(key, records):
    return [{name: value for name, value in record.items() if name != key} for record in records]


@pytest.mark.parametrize("with_boxes", [True, False])
def test_mask_ap_equals_pycocotools_whatever_the_batches(tmp_path, monkeypatch, with_boxes):
    truth, found = mask_scene()
    found = found if with_boxes else without("bbox", found)
    run = pycocotools_run(truth, found, "segm")

    assert_same_as_pycocotools(evaluate(truth, found, iou_type="segm"), run)
    monkeypatch.setattr(segmentation, "_MASKS_PER_BATCH", 7)
    monkeypatch.setattr(mask_pairs, "RUNS_PER_BATCH", 300)
    assert_same_as_pycocotools(evaluate(*saved(tmp_path, gt=truth, dt=found), iou_type="segm"), run)


@pytest.fixture
def as_large_files(monkeypatch):
    """Workers read the detections, and meanwhile the objects are decoded."""
    monkeypatch.setenv("DETECT_EVAL_THREADS", "2")
    monkeypatch.setattr(source, "_CHUNK", 64)
    monkeypatch.setattr(workers, "_BYTES_PER_PROCESS", 100)


@pytest.mark.parametrize("rules", [{}, {"neighbour_classes": {"a": "b"}}, {"clean_labels": True}])
def test_objects_are_decoded_once_and_while_workers_read(tmp_path, monkeypatch, as_large_files, rules):
    truth, found = mask_scene()
    steps = []
    for owner, step in ((masks, "_decoded_objects"), (workers.Parsing, "pieces")):
        real = getattr(owner, step)
        monkeypatch.setattr(owner, step, lambda given, real=real, step=step: steps.append(step) or real(given))

    result = evaluate(*saved(tmp_path, gt=truth, dt=found), iou_type="segm", **rules)

    assert steps == ["_decoded_objects", "pieces"]
    assert result.flat() == evaluate(truth, found, iou_type="segm", **rules).flat()


def test_objects_are_decoded_anew_when_a_protocol_takes_some_away(tmp_path, as_large_files):
    truth, found = mask_scene()
    truth["annotations"].insert(0, truth["annotations"][0] | {"id": 9999})

    result = evaluate(*saved(tmp_path, gt=truth, dt=found), iou_type="segm", clean_labels=True)

    assert result.flat() == evaluate(truth, found, iou_type="segm", clean_labels=True).flat()


@pytest.mark.parametrize("counts", ["PPPPPP44", "PPPPPP84", "PPPPPPL4"])
def test_a_count_that_overflows_32_bits_is_refused(counts):
    with pytest.raises(InputError, match="longer than any image"):
        masks.area([{"size": [2, 2], "counts": counts}])


def test_polygons_may_go_on_where_their_boxes_end_with_the_image():
    outlines = [[50, 50, 2500, 50, 2500, 90, 50, 90]], [[10, -900, 40, -900, 40, 30, 10, 30]]
    truth = truth_of(
        *({"bbox": codec.toBbox(reference_rle(own, (480, 640))).tolist(), "segmentation": own} for own in outlines)
    )
    truth["images"][0] |= {"width": 640, "height": 480}
    found = [{"image_id": 1, "category_id": 1, "segmentation": square(300, 300, 10), "score": 0.5}]

    result = evaluate(truth, found, iou_type="segm")

    assert result.metrics["AP"] == 0
    assert not any("outside their own box" in warning for warning in result.warnings)


@pytest.mark.parametrize(("second", "are_duplicates"), [("same RLE", True), ("other RLE", False), ("polygon", True)])
def test_masks_with_one_box_are_compared_also_on_images_of_unknown_size(second, are_duplicates):
    upper, lower = [[0, 0, 40, 0, 40, 40]], [[0, 0, 0, 40, 40, 40]]
    as_rle = {
        name: plain(codec.decode(reference_rle(own, (50, 50))))
        for name, own in (("same RLE", upper), ("other RLE", lower))
    }
    truth = truth_of(
        *({"bbox": [0, 0, 40, 40], "segmentation": own} for own in (as_rle["same RLE"], as_rle.get(second, upper)))
    )
    truth["images"] = [{"id": 1}]

    warnings = load_ground_truth(truth).warnings

    assert any("duplicate" in warning for warning in warnings) == are_duplicates


def test_objects_that_were_decoded_ahead_do_not_outlive_a_change(tmp_path, as_large_files):
    truth, found = mask_scene()
    first = evaluate(*saved(tmp_path, gt=truth, dt=found), iou_type="segm", gt_scale="pixels", dt_scale="pixels")

    first.truth.objects.segmentation[:] = json.dumps(square(0, 0, 2)).encode()

    assert evaluate(first.truth, first.detections, iou_type="segm").metrics["AP"] == 0 < first.metrics["AP"]


def test_a_faulty_object_is_named_also_when_it_is_decoded_ahead(tmp_path, as_large_files):
    truth, found = mask_scene()
    truth["annotations"][2]["segmentation"] = [[0, 0, 5, 0, 5]]

    with pytest.raises(InputError, match=r"gt\.json, record 3.*odd count"):
        evaluate(*saved(tmp_path, gt=truth, dt=found), iou_type="segm")


def test_masks_without_boxes_give_pycocotools_box_ap():
    truth, found = mask_scene()

    boxless = without("bbox", found)

    assert_same_as_pycocotools(evaluate(truth, boxless, iou_type="bbox"), pycocotools_run(truth, boxless))
    assert_same_as_pycocotools(evaluate(truth, boxless), pycocotools_run(truth, boxless, "segm"))


def test_areas_can_come_from_the_masks():
    truth, found = mask_scene()
    run = pycocotools_run(truth, without("bbox", found), "segm")
    truth["annotations"] = without("area", truth["annotations"])

    assert_same_as_pycocotools(evaluate(truth, found, iou_type="segm", mask_area="pixels"), run)


def test_a_detected_polygon_without_a_box_has_the_area_of_its_pixels():
    truth = truth_of({"bbox": [0, 0, 10, 10], "segmentation": square(0, 0, 10)})
    thin = [[100, 100, 300, 300, 300, 302, 100, 102]]  # small by its pixels, large by its bounds
    found = [
        {"image_id": 1, "category_id": 1, "segmentation": m, "score": s}
        for m, s in ((thin, 0.9), (square(0, 0, 10), 0.5))
    ]

    assert evaluate(truth, found, iou_type="segm").metrics["APs"] == pytest.approx(0.5)


def test_the_geometry_pickles_and_measures_any_pairs_later():
    truth, found = mask_scene(images=1)
    geometry = pickle.loads(pickle.dumps(evaluate(truth, found, iou_type="segm"))).overlaps
    count = len(truth["annotations"])
    d, g = np.divmod(np.random.default_rng(0).permutation(len(found) * count), count)

    overlap = geometry.pairing(np.arange(len(found)), np.arange(count), np.zeros(count, bool), 0).measure(d, g)

    a, b = ([reference_rle(r["segmentation"], (480, 640)) for r in side] for side in (found, truth["annotations"]))
    assert np.array_equal(overlap, codec.iou(a, b, [0] * count)[d, g])


def test_rle_needs_no_image_sizes_but_must_agree():
    mask = compressed(np.eye(5))
    truth = truth_of({"bbox": [0, 0, 5, 5], "segmentation": mask}) | {"images": [{"id": 1}]}
    found = {"image_id": 1, "category_id": 1, "score": 0.5}

    assert evaluate(truth, [found | {"segmentation": mask}], iou_type="segm").metrics["AP"] == pytest.approx(1)
    with pytest.raises(InputError, match=r"size is \[6, 6\], but its image's is \[5, 5\]"):
        evaluate(truth, [found | {"segmentation": compressed(np.eye(6))}], iou_type="segm")


@pytest.mark.parametrize(
    ("iou_type", "outline"),
    [
        ("bbox", [50, 50, 150, 145, 150, 150]),
        ("segm", [50, 50, 150, 145, 150, 150]),
        ("segm", [190, 190, 290, 190, 290, 290, 190, 290]),  # small only within the image
    ],
)
def test_a_polygon_is_as_small_on_an_image_that_states_no_size(iou_type, outline):
    pixels = np.zeros((200, 200))
    pixels[:20, :20] = 1
    truth = truth_of({"bbox": [0, 0, 20, 20], "segmentation": compressed(pixels)}) | {"images": [{"id": 1}]}
    hit = {"image_id": 1, "category_id": 1, "score": 0.8, "segmentation": [[0, 0, 20, 0, 20, 20, 0, 20]]}
    false_positive = hit | {"score": 0.9, "segmentation": [outline]}
    assert evaluate(truth, [hit, false_positive], iou_type=iou_type).metrics["APs"] == 0.5


@given(st.lists(POLYGONS, min_size=1, max_size=4))
def test_polygons_enclose_what_shapely_measures(polygons):
    expected = [sum(shapely.Polygon(np.reshape(part, (-1, 2))).area for part in parts) for parts in polygons]
    assert segmentation.parse(polygons).polygons.areas() == pytest.approx(expected, abs=1e-6)


ZIGZAG = [value for y in range(4000) for value in (0, y / 10, 640, y / 10)]
FAULTS = [
    (None, "no mask"),
    ([], "no mask"),
    ([[]], "no mask"),
    ("mask.png", "neither polygons nor RLE"),
    ({"counts": "0"}, "neither polygons nor RLE"),
    ({"size": [640, 480], "counts": [307200]}, r"size is \[640, 480\]"),
    ({"size": [10**9, 10**9], "counts": "0"}, "neither polygons nor RLE"),
    ({"size": [480, 640], "counts": [307201, -1]}, "neither polygons nor RLE"),
    ({"size": [480, 640], "counts": [10, 10]}, "do not add up"),
    ({"size": [480, 640], "counts": []}, "do not add up"),
    ({"size": [480, 640], "counts": ""}, "cut short"),
    ({"size": [480, 640], "counts": "PP\\"}, "cut short"),
    ({"size": [480, 640], "counts": "b'PP\\9'"}, "character"),
    ({"size": [480, 640], "counts": "o" * 50 + "0"}, "longer than any image"),
    ({"size": [480, 640], "counts": "QP\\9O"}, "do not add up"),
    ([[0, 0, 5, 0, 5]], "odd count"),
    ([[0, 0], [5, 0], [5, 5]], "list of points"),
    ([[0, 0, 5, 0, 5, 5], 3], "mixes"),
    ([[0, 0, 1e12, 0, 5, 5]], "beyond"),
    ([[0, 0, float("nan"), 0, 5, 5]], "NaN"),
    ([ZIGZAG], "outline is longer"),
]


@pytest.mark.parametrize("side", ["gt", "dt"])
@pytest.mark.parametrize(("mask", "words"), FAULTS)
def test_a_bad_mask_is_refused_by_file_and_record(tmp_path, side, mask, words):
    truth = truth_of(*({"bbox": [x, 0, 9, 9], "segmentation": square(x, 0, 9)} for x in (0, 20, 40)))
    found = [{**record, "score": 0.1 * record["id"]} for record in truth["annotations"]]
    (found if side == "dt" else truth["annotations"])[1]["segmentation"] = mask

    with pytest.raises(InputError, match=rf"{side}.json, record 2 \(image_id 1\): .*{words}"):
        evaluate(*saved(tmp_path, gt=truth, dt=found), iou_type="segm", **AS_GIVEN)


def test_in_a_large_file_every_mask_that_meets_an_object_is_checked(monkeypatch):
    monkeypatch.setattr(masks, "_MASKS_ALWAYS_CHECKED", 1)
    truth, found = mask_scene(images=1)
    found.append(
        {
            **found[0],
            "category_id": truth["annotations"][0]["category_id"],
            "segmentation": {"size": [480, 640], "counts": "12"},
        }
    )

    with pytest.raises(InputError, match=f"record {len(found)} .*corrupt"):
        evaluate(truth, found, iou_type="segm")


@pytest.mark.parametrize(
    ("image", "mask", "words"),
    [
        ({}, square(0, 0, 9), "size of its image is unknown"),
        ({"width": 10**8, "height": 10**8}, square(0, 0, 9), "too large"),
        ({"width": 64, "height": 64}, [[0, 0, 9, 9]], "no polygon"),
        ({"width": 64, "height": 64}, None, "has no masks"),
    ],
)
def test_ground_truth_that_cannot_be_filled_is_refused(image, mask, words):
    truth = truth_of(*[{"bbox": [0, 0, 9, 9], "segmentation": mask}] * 3) | {"images": [{"id": 1, **image}]}

    with pytest.raises(InputError, match=words):
        evaluate(truth, [], iou_type="segm")


def test_masks_that_would_fill_the_memory_are_refused(monkeypatch):
    with pytest.raises(InputError, match="too large to hold"):
        masks.area([square(0, 0, 40_000)] * 1000, (40_000, 40_000))
    with pytest.raises(InputError, match="too large for polygons"):
        masks.area([square(0, 0, 20)], (100_000, 100_000))
    monkeypatch.setattr(mask_pairs, "MAX_RUNS", 100)
    with pytest.raises(InputError, match="too large to hold"):
        masks.area([square(0, 0, 20)] * 6, SIZE)


def test_scaled_polygons_are_put_back_in_pixels():
    truth = truth_of({"bbox": [20, 20, 40, 40], "segmentation": square(20, 20, 40)})
    found = [{"image_id": 1, "category_id": 1, "score": 0.5, "segmentation": square(10, 10, 20)}]

    assert evaluate(truth, found, iou_type="segm", dt_scale="x2").metrics["AP"] == pytest.approx(1)


def test_no_detections_score_zero():
    assert evaluate(mask_scene(images=1)[0], [], iou_type="segm").metrics["AP"] == 0
