"""Bitmaps become the very RLE that pycocotools makes, on the host and in PyTorch's operations."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as codec

from detect_eval.geometry import bitmaps


def reference(masks):
    encoded = codec.encode(np.asfortranarray(masks.transpose(1, 2, 0), np.uint8))
    return [{"size": own["size"], "counts": own["counts"].decode()} for own in encoded]


@st.composite
def stacks(draw):
    shape = draw(st.integers(1, 4)), draw(st.integers(1, 40)), draw(st.sampled_from([1, 2, 7, 8, 63, 64, 65, 128, 131]))
    return np.random.default_rng(draw(st.integers(0, 99))).random(shape) < draw(
        st.sampled_from([0, 0.01, 0.5, 0.99, 1])
    )


@given(st.lists(stacks(), min_size=1, max_size=3), st.sampled_from([1, 300, 1 << 20]))
def test_any_bitmaps_in_pieces_of_any_size(several, at_once):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bitmaps, "_PIXELS_AT_ONCE", at_once)
        patch.setattr(bitmaps, "_EDGES_AT_ONCE", at_once)
        assert bitmaps.encode(several) == [rle for masks in several for rle in reference(masks)]


def test_runs_of_many_digits():
    masks = np.zeros((2, 3000, 3000), np.bool_)
    masks[0, 5, 0] = masks[0, 7:, 1500:2900] = masks[0, 9, 2999] = True
    assert bitmaps.encode([masks]) == reference(masks)


@pytest.mark.parametrize(
    "form",
    [
        lambda masks: masks * np.uint8(255),
        lambda masks: np.where(masks, 3, -1),
        lambda masks: np.where(masks, 0.51, 0.5).astype(np.float16)[:, None],
        np.asfortranarray,
        lambda masks: masks.repeat(2, 2)[:, :, ::2],
        np.ndarray.tolist,
    ],
)
def test_types_and_memory_layouts(form):
    masks = np.random.default_rng(0).random((3, 9, 11)) < 0.4
    assert bitmaps.encode([form(masks)]) == reference(masks)


def test_memory_is_bounded_however_many_masks_come():
    mask = np.zeros((480, 640), np.float32)
    mask[100:300, 200:400] = 1
    tracemalloc.start()
    encoded = bitmaps.encode([np.broadcast_to(mask, (500, 480, 640))])  # 154 million pixels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert encoded == reference(mask[None]) * 500
    assert peak < 30e6


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def on_device(request):
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    return lambda masks, dtype="bool": torch.as_tensor(masks, device=request.param).to(getattr(torch, dtype))


@given(masks=stacks(), dtype=st.sampled_from(["bool", "uint8", "bfloat16", "float32"]))
def test_a_device_finds_the_same_edges(on_device, masks, dtype):
    tensor = on_device(masks, dtype)
    np.testing.assert_equal(tuple(bitmaps.edges_on_device(tensor)), tuple(bitmaps.edges_on_host(masks)))
    assert bitmaps.encode([tensor]) == reference(masks)


@pytest.mark.parametrize(("noise", "bytes_per_pixel"), [(0, 0.02), (0.5, 0.25)])
def test_little_leaves_the_device(on_device, noise, bytes_per_pixel, monkeypatch):
    y, x = np.ogrid[:480, :640]
    masks = ((x - 300) ** 2 + (y - 200) ** 2 < 80**2) ^ (np.random.default_rng(0).random((2, 480, 640)) < noise)
    copies, as_array = [], bitmaps.as_array
    monkeypatch.setattr(bitmaps, "as_array", lambda tensor: copies.append(tensor.nbytes) or as_array(tensor))
    bitmaps.edges_on_device(on_device(masks))
    assert len(copies) == 1
    assert copies[0] <= bytes_per_pixel * masks.size
