import numpy as np
import pytest
from PIL import Image

from detect_eval.data import Images
from detect_eval.errors import InputError
from detect_eval.io import pictures
from detect_eval.io.pictures import NoPicture, PictureFolder


def opened(folder, *names, size=(np.nan, np.nan)):
    """The picture of the first name, or why there is none."""
    images = Images(list(range(1, len(names) + 1)), names, np.full((len(names), 2), size))
    try:
        return PictureFolder(folder, images).open(0)
    except NoPicture as error:
        return error.reason


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images" / "val").mkdir(parents=True)
    Image.new("RGB", (8, 4)).save(tmp_path / "images" / "val" / "1.png")
    Image.new("RGB", (9, 9)).save(tmp_path / "private.png")
    return tmp_path / "images"


@pytest.mark.parametrize("name", ["val/1.png", "val\\1.png", "1.png", "1.jpg", "/old/machine/val/1.png", ""])
def test_a_picture_is_found_however_the_labels_name_it(folder, name):
    assert opened(folder, name).size == (8, 4)


def test_no_name_reaches_outside_the_folder(folder):
    (folder / "link.png").symlink_to(folder.parent / "private.png")
    (folder / "up").symlink_to(folder.parent)

    for name in ("../private.png", "..\\private.png", str(folder.parent / "private.png"), "link.png", "up/private.png"):
        assert opened(folder, name) == pictures.OUTSIDE


def test_a_missing_picture_is_not_replaced_by_another(folder):
    assert opened(folder, "gone.png") == pictures.MISSING  # although its id is 1
    assert opened(folder, "train/1.png", "val/1.png") == pictures.MISSING
    assert opened(folder, "nul\0.png") == opened(folder, "x" * 5000) == opened(folder, "val") == pictures.MISSING


def test_damaged_and_huge_pictures_have_their_reasons(folder, monkeypatch):
    Image.effect_noise((64, 64), 50).save(folder / "cut.png")
    (folder / "cut.png").write_bytes((folder / "cut.png").read_bytes()[:200])
    (folder / "text.png").write_text("not a picture")
    assert opened(folder, "cut.png") == opened(folder, "text.png") == pictures.UNREADABLE

    monkeypatch.setattr(pictures, "MAX_PIXELS", 31)
    assert opened(folder, "1.png") == pictures.TOO_LARGE


@pytest.mark.parametrize(("labelled", "shown"), [((4, 8), (4, 8)), ((8, 4), (8, 4)), ((np.nan, np.nan), (4, 8))])
def test_a_photo_is_turned_unless_it_was_labelled_unturned(folder, labelled, shown):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (8, 4)).save(folder / "photo.jpg", exif=exif)

    assert opened(folder, "photo.jpg", size=labelled).size == shown


def test_sixteen_bit_levels_are_stretched_and_not_clipped(folder):
    Image.fromarray(np.array([[3000, 3400, 4020]], np.uint16)).save(folder / "thermal.png")

    assert np.asarray(opened(folder, "thermal.png"))[0, :, 0].tolist() == [0, 100, 255]


def test_a_folder_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        opened(tmp_path / "typo", "1.png")
