"""One scene gives one number in every format, whatever its files, folders and classes are called."""

import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detect_eval.errors import InputError
from tests.formats import exports
from tests.formats.layouts import metrics, place
from tests.scenes import pycocotools_run

FOLDERS = ["", "", "train/", "day 2/", "v1.2/", "caméra/", "2024/", "license/"]
STEMS = [
    *("license_plate_1", "README 2", "classes_3", "notes", "train", "val_7", "test1", "a.b.c", "007", "12", "0"),
    *("IMG 0042 (copy)", "frame_000003", "café", "街道", "x&y", "det_test_9", "labels2", "1e5", "-5"),
]
CLASSES = ["train", "traffic light", "no", "val", "dog's bed", "Ünï", "猫", "a&b", "t-shirt", "None", "3d printer", "x"]


@st.composite
def scenes(draw):
    stems = draw(st.lists(st.sampled_from(STEMS), min_size=5, max_size=9, unique=True))
    folders = (
        draw(st.lists(st.sampled_from(FOLDERS), min_size=2, max_size=3, unique=True)) if draw(st.booleans()) else [""]
    )
    images = [folders[at % len(folders)] + stem for at, stem in enumerate(stems)]
    names = draw(st.lists(st.sampled_from(CLASSES), min_size=1, max_size=4, unique=True))
    return exports.draw_scene(draw(st.integers(0, 10**6)), images, names)


def reference_ap(objects, found):
    truth, results = (exports.coco(side)[1]["coco.json"] for side in (objects, found))
    for row, record in enumerate(truth["annotations"]):
        record |= {"id": row + 1, "iscrowd": 0, "area": 1}
    return pycocotools_run(truth, results["annotations"]).stats[0]


def ap_of_files(data, objects, found, write_truth, write_results):
    """With the detections cut into shards at random, and the ground truth perhaps in a zip archive."""
    homes = data.draw(st.lists(st.integers(0, 2), min_size=len(found.sizes), max_size=len(found.sizes)))
    shards = [[image for image, home in zip(found.sizes, homes, strict=True) if home == at] for at in set(homes)]
    with tempfile.TemporaryDirectory() as folder:
        truth = place(Path(folder, "gt"), write_truth(objects))
        if data.draw(st.booleans()):
            home = Path(folder, "gt/up/up/up")
            truth = Path(shutil.make_archive(f"{folder}/zipped/a/b/export", "zip", home), truth.relative_to(home))
        paths = [place(Path(folder, f"dt{at}"), write_results(found.of_images(own))) for at, own in enumerate(shards)]
        return metrics(truth, paths)["AP"]


@pytest.mark.parametrize("write_truth", exports.TRUTHS, ids=lambda write: write.__name__)
@settings(max_examples=max(settings().max_examples // 5, 1))
@given(scene=scenes(), write_results=st.sampled_from(exports.RESULTS), data=st.data())
def test_every_ground_truth_gives_the_references_ap(write_truth, scene, write_results, data):
    assert ap_of_files(data, *scene, write_truth, write_results) == pytest.approx(reference_ap(*scene), abs=1e-12)


@pytest.mark.parametrize("write_results", exports.RESULTS, ids=lambda write: write.__name__)
@settings(max_examples=max(settings().max_examples // 5, 1))
@given(scene=scenes(), write_truth=st.sampled_from(exports.TRUTHS), data=st.data())
def test_all_detections_give_the_references_ap(write_results, scene, write_truth, data):
    assert ap_of_files(data, *scene, write_truth, write_results) == pytest.approx(reference_ap(*scene), abs=1e-12)


def test_a_class_that_is_named_as_an_image_does_not_make_text_files_pass_for_voc_results(tmp_path):
    for seed in range(10):
        objects, found = exports.draw_scene(seed, ["a_1", "b_2", "c_3", "d_4", "e_5", "train"], ["train"])
        truth, results = (
            place(tmp_path / f"gt{seed}", exports.coco(objects)),
            place(tmp_path / f"dt{seed}", exports.text(found)),
        )
        assert metrics(truth, results)["AP"] == pytest.approx(reference_ap(objects, found))


@pytest.mark.parametrize("write_results", [exports.text, exports.voc_results], ids=["text", "voc-results"])
def test_files_such_as_det_test_9_may_be_of_an_image_or_of_a_class(tmp_path, write_results):
    objects, found = exports.draw_scene(0, [f"det_test_{number}" for number in range(5)], ["9"])
    truth, results = place(tmp_path / "gt", exports.coco(objects)), place(tmp_path / "dt", write_results(found))
    for path in results.glob("comp4_*"):
        path.rename(path.with_name(path.name.removeprefix("comp4_")))
    assert metrics(truth, results)["AP"] == pytest.approx(reference_ap(objects, found))


@pytest.mark.parametrize("name", ["task1_{:04}", "Task2_cam{}", "comp1_{}", "det_val_x{}"])
@pytest.mark.parametrize("write", [exports.text, exports.dota, exports.kitti, exports.yolo_run, exports.yolo_data_set])
def test_images_may_be_named_as_the_devkits_name_the_files_of_classes(tmp_path, name, write):
    objects, found = exports.draw_scene(1, [name.format(number) for number in range(6)], ["cat", "dog"])
    write_truth = write if write in exports.TRUTHS else exports.coco
    write_results = write if write in exports.RESULTS else exports.coco
    truth, results = place(tmp_path / "gt", write_truth(objects)), place(tmp_path / "dt", write_results(found))
    assert metrics(truth, results)["AP"] == pytest.approx(reference_ap(objects, found))


@pytest.mark.parametrize("images", ["img{}", "P000{}", "00000{}", "{}", "my picture {}"])
@pytest.mark.parametrize("classes", [["cat", "dog"], ["A220", "A321"]])
def test_the_files_of_classes_may_have_a_short_prefix(tmp_path, images, classes):
    objects, found = exports.draw_scene(1, [images.format(number) for number in range(6)], classes)
    truth, results = place(tmp_path / "gt", exports.coco(objects)), place(tmp_path / "dt", exports.voc_results(found))
    for path in list(results.glob("comp4_*")):
        path.rename(path.with_name(f"Task2_{path.name.rpartition('_')[2]}"))
    assert metrics(truth, results)["AP"] == pytest.approx(reference_ap(objects, found))


NAMES_OF_IMAGES = [
    ["task1_a", "task1_b", "task1_c", "task1_d", "task1_e"],
    [f"det_test_{number}" for number in range(5)],
    [f"task1_{number:04}" for number in range(5)],
    ["north", "south", "east", "west", "centre"],
]


@pytest.mark.parametrize("images", NAMES_OF_IMAGES, ids=lambda images: images[0])
@pytest.mark.parametrize("classes", [["cat", "dog"], ["0", "1"], ["1001", "1002"], ["n01440764", "n01443537"]])
@pytest.mark.parametrize("write_truth", [exports.text, exports.coco])
def test_files_of_images_are_not_taken_for_files_of_classes(tmp_path, images, classes, write_truth):
    objects, found = exports.draw_scene(1, images, classes)
    truth, results = place(tmp_path / "gt", write_truth(objects)), place(tmp_path / "dt", exports.text(found))
    assert metrics(truth, results)["AP"] == pytest.approx(reference_ap(objects, found))


def test_a_file_of_a_class_scores_also_if_it_finds_nothing(tmp_path):
    objects, _ = exports.draw_scene(1, ["north", "south"], ["cat"])
    results = place(tmp_path / "dt", ("out", {"out/Task2_cat.txt": "north 0.9 0 0 3 3"}))
    assert metrics(place(tmp_path / "gt", exports.coco(objects)), results)["AP"] == 0


@pytest.mark.parametrize(
    ("images", "classes", "files", "unknown"),
    [
        (["north", "south"], ["cat"], {"Task2_cat.txt": "north 0.9 0 0 3 3\nwest 0.8 0 0 3 3"}, "west"),
        (["1", "2"], ["1", "2", "3"], {"1.txt": "2 0.9 0 0 3 3", "3.txt": "2 0.9 0 0 3 3"}, "3"),
        (["1", "2"], ["1", "2", "4"], {"4.txt": "2 0.9 0 0 3 3"}, "4"),
        (["1", "2"], ["cat", "dog"], {"a_pred.txt": "0 0.9 0 0 3 3\n1 0.8 0 0 3 3"}, "a_pred"),
        (["1", "2"], ["cat", "dog"], {"a_pred.txt": "1 0.9 0 0 3 3\n2 0.8 0 0 3 3"}, "a_pred"),
    ],
)
def test_an_unknown_image_is_named_whichever_way_the_files_may_be_read(tmp_path, images, classes, files, unknown):
    objects, _ = exports.draw_scene(1, images, classes)
    results = place(tmp_path / "dt", ("out", {f"out/{name}": rows for name, rows in files.items()}))
    with pytest.raises(InputError, match=f"image '{unknown}' is not among"):
        metrics(place(tmp_path / "gt", exports.coco(objects)), results)


def test_a_refusal_names_the_namesake_in_another_folder(tmp_path):
    objects, _ = exports.draw_scene(1, ["old/IMG_1", "new/IMG_2"], ["cat"])
    rows = [f"/data/old/IMG_{number}.jpg,cat,0.9,0,0,3,3" for number in (1, 2)]
    table = "\n".join(["file_name,label,score,xmin,ymin,xmax,ymax", *rows])
    with pytest.raises(InputError, match=r"It has 'new/IMG_2\.\w+', in another folder"):
        metrics(place(tmp_path / "gt", exports.coco(objects)), place(tmp_path / "dt", ("a.csv", {"a.csv": table})))


def test_a_hit_by_chance_does_not_turn_numbered_images_into_classes(tmp_path):
    objects, _ = exports.draw_scene(1, [str(number) for number in range(1, 9)], [str(number) for number in range(12)])
    hit = objects.shapes[0]
    row = f"{hit.image} 0.9 {' '.join(map(str, hit.box))}"
    files = {f"out/{objects.names[hit.cls]}.txt": row, "out/11.txt": "8 0.8 0 0 3 3"}
    with pytest.raises(InputError, match="is not among the images"):
        metrics(place(tmp_path / "gt", exports.coco(objects)), place(tmp_path / "dt", ("out", files)))


def test_pictures_may_lie_both_beside_the_labels_and_in_the_folders_that_those_name(tmp_path):
    objects, found = exports.draw_scene(0, ["a", "day 2/b", "c", "day 2/d", "night/e"], ["cat"])
    truth, results = (
        place(tmp_path / "gt", exports.huggingface_folder(objects)),
        place(tmp_path / "dt", exports.yolo_run(found)),
    )
    assert metrics(truth, results)["AP"] == pytest.approx(reference_ap(objects, found))


def test_the_code_page_of_a_zip_archives_folders_does_not_matter(tmp_path):
    objects, found = exports.draw_scene(0, ["a", "b", "c", "d", "e"], ["cat"])
    truth, results = place(tmp_path / "gt", exports.coco(objects)), place(tmp_path / "dt", exports.text(found))
    with zipfile.ZipFile(archive := tmp_path / "export.zip", "w") as file:
        file.mkdir("cam_ra")
        file.write(truth, "caméra/coco.json")
    archive.write_bytes(archive.read_bytes().replace(b"cam_ra", "caméra".encode("cp437")))
    assert metrics(archive, results)["AP"] == pytest.approx(reference_ap(objects, found))


def test_image_names_of_many_words_do_not_make_voc_results_pass_for_rotated_ones(tmp_path):
    objects, found = exports.draw_scene(0, [f"day 2/IMG 004{number} (copy)" for number in range(5)], ["cat"])
    truth, results = place(tmp_path / "gt", exports.coco(objects)), place(tmp_path / "dt", exports.voc_results(found))
    assert metrics(truth, results)["AP"] == pytest.approx(reference_ap(objects, found))
