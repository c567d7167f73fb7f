import struct

import numpy as np
import pytest
from PIL import Image

from vggdeploy.errors import DataError
from vggdeploy.images import load_image
from vggdeploy.synthetic import scene

T = Image.Transpose
# What a camera does to an upright scene before it sets each EXIF orientation.
STORED = {
    2: T.FLIP_LEFT_RIGHT,
    3: T.ROTATE_180,
    4: T.FLIP_TOP_BOTTOM,
    5: T.TRANSPOSE,
    6: T.ROTATE_90,
    7: T.TRANSVERSE,
    8: T.ROTATE_270,
}


@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_out_upright(orientation, tmp_path):
    upright, exif = scene(30, 20), Image.Exif()
    exif[0x0112] = orientation
    upright.transpose(STORED[orientation]).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(load_image(tmp_path / "a.png"), upright)
    with Image.open(tmp_path / "a.png") as opened:
        np.testing.assert_array_equal(load_image(opened), upright)


@pytest.mark.parametrize(("dtype", "white"), [("<u2", 65535), (">u2", 65535), ("<u2", 4095), ("<f4", 1)])
def test_deep_grey_is_scaled(dtype, white, tmp_path):
    Image.fromarray((np.array([[0, 0.2, 1]]) * white).astype(dtype)).save(tmp_path / "a.tiff")
    assert np.asarray(load_image(tmp_path / "a.tiff"))[0].tolist() == [[0] * 3, [51] * 3, [255] * 3]


def test_clear_pixels_are_white():
    pixels = np.array([[[9, 9, 9, 0], [10, 20, 30, 255]]], np.uint8)
    assert np.asarray(load_image(pixels)).tolist() == [[[255, 255, 255], [10, 20, 30]]]


@pytest.mark.parametrize(
    "array", [np.zeros((9, 9, 3), np.float32), np.zeros((3, 9, 9), np.uint8), np.zeros((0, 9, 3), np.uint8)]
)
def test_other_arrays_are_refused(array):
    with pytest.raises(DataError, match="must be uint8"):
        load_image(array)


def test_unusable_files_are_named(tmp_path):
    scene(200, 200).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:2000])
    (tmp_path / "text.jpg").write_text("hello")
    for name, cause in (("cut.jpg", "truncated"), ("text.jpg", "not an image"), ("gone.jpg", "No such image")):
        with pytest.raises(DataError, match=cause) as caught:
            load_image(tmp_path / name)
        assert name in str(caught.value)


def test_a_mistyped_exif_tag_does_no_harm_and_nothing_turns_twice(tmp_path):
    entries = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")  # ASCII resolution
    scene(30, 20).save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4))
    assert load_image(load_image(tmp_path / "a.jpg")).size == (20, 30)


def test_a_turned_tiff_is_turned_once(tmp_path):
    scene(30, 20).transpose(T.ROTATE_90).save(tmp_path / "a.tiff", tiffinfo={0x0112: 6})
    np.testing.assert_array_equal(load_image(tmp_path / "a.tiff"), scene(30, 20))
