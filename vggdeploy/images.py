"""Turns what users hand us into an upright 8-bit RGB image: the one reader for training and inference."""

import os
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from vggdeploy.errors import DataError
from vggdeploy.files import StrPath

ImageLike = StrPath | Image.Image | np.ndarray

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def load_image(source: ImageLike) -> Image.Image:
    """Read a path, a Pillow image, or a uint8 array of shape [H, W], [H, W, 3] (RGB) or [H, W, 4]."""
    if isinstance(source, np.ndarray):
        return _to_rgb(_from_array(source))
    if not isinstance(source, str | os.PathLike | Image.Image):
        raise DataError(f"An image must be a path, a Pillow image or a NumPy array, not {type(source).__name__}.")
    return decode(source, describe(source))


def decode(source: StrPath | BinaryIO | Image.Image, name: str, at_least: int | None = None) -> Image.Image:
    """With `at_least`, a large JPEG file is decoded at a half, quarter or eighth that keeps both sides that long."""
    try:
        if isinstance(source, Image.Image):
            return _to_rgb(_upright(source))
        with Image.open(source) as image:
            if at_least:
                image.draft(None, (at_least, at_least))
            return _to_rgb(_upright(image))
    except FileNotFoundError:
        raise DataError(f"No such image: {name}") from None
    except UnidentifiedImageError:
        raise DataError(f"{name} is not an image in a format that Pillow reads.") from None
    except Exception as error:  # each of Pillow's decoders fails in its own way
        raise DataError(f"Can't read {name}: {error}") from error


def describe(source: ImageLike) -> str:
    """How a message names this image."""
    return str(Path(source)) if isinstance(source, str | os.PathLike) else "an image in memory"


def _from_array(array: np.ndarray) -> Image.Image:
    channels_last = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if array.dtype != np.uint8 or not channels_last or array.size == 0:
        raise DataError(
            f"Got an array of {array.dtype} {list(array.shape)}. An image must be uint8 in 0–255, with shape "
            "[height, width, 3] in RGB order, [height, width, 4] or [height, width]."
        )
    return Image.fromarray(array)


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's exif_transpose would also rewrite the EXIF block, and fails on cameras' mistyped tags."""
    image.load()  # before the tag is read, since loading turns a TIFF by itself
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if turn is None:
        return image
    turned = image.transpose(turn)
    turned.info = {key: value for key, value in image.info.items() if key == "transparency"}  # or it would turn again
    return turned


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":
        image = _to_eight_bits(image)
    if image.has_transparency_data:  # the colour stored under a clear pixel is arbitrary, so show it as viewers do
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey images, which Pillow's own conversion would clip to white."""
    values = np.asarray(image)
    # Cameras store 12-bit data in 16-bit files with nothing to say so but its range.
    whites = (1, 255) if image.mode == "F" else (4095, 65535)
    white = next((white for white in whites if values.min() >= 0 and values.max() <= white), None)
    if white is None:
        raise ValueError(f"its values run from {values.min()} to {values.max()}; scale them to 8 or 16 bits")
    return Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
