"""The small protocol that every back end keeps, and the checks that they share."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from vggdeploy.errors import ShapeError, require_choice
from vggdeploy.manifest import LOGITS, SCORE_MAP, Manifest

OUTPUTS = (LOGITS, SCORE_MAP)


class Backend(Protocol):
    manifest: Manifest
    device: str  # "cpu" or "cuda:N"

    def max_batch(self, height: int, width: int) -> int:
        """How many images of this size to run at once. Raises ShapeError if the size can't be run."""

    def run(self, images: Any, outputs: Sequence[str] = OUTPUTS) -> dict[str, np.ndarray]:
        """The named float32 outputs for uint8 RGB [N, H, W, 3]. The caller owns them. Safe from several threads."""

    def close(self) -> None:
        """Release the model. Closing twice is harmless; running afterwards is a UsageError."""


def check_size(manifest: Manifest, height: int, width: int) -> None:
    if min(height, width) < manifest.min_side:
        raise ShapeError(
            f"Got an input {height} high and {width} wide, but this {manifest.architecture} needs at least "
            f"{manifest.min_side} a side. Resize it, or use Classifier, which does."
        )


def check_request(manifest: Manifest, dtype: Any, shape: Sequence[int], outputs: Sequence[str]) -> None:
    """Refuse a call of `run` that the graph would fail on, or answer with nonsense."""
    if np.dtype(dtype) != np.uint8 or len(shape) != 4 or shape[3] != 3 or shape[0] < 1:
        raise ShapeError(f"Got {np.dtype(dtype)} {list(shape)}, but the input is uint8 RGB [batch, height, width, 3].")
    check_size(manifest, shape[1], shape[2])
    for name in outputs:
        require_choice("output", name, OUTPUTS)


def as_input(manifest: Manifest, images: np.ndarray) -> np.ndarray:
    """uint8 [N, H, W, 3] in the type and layout that this model's graph reads."""
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32) if manifest.input == "float" else images


def batch_for(manifest: Manifest, device: str, height: int, width: int) -> int:
    """`max_batch` for back ends with no fixed profiles: enough pixels to fill the device, and no more memory."""
    check_size(manifest, height, width)
    crops = 16 if device == "cpu" else 128
    return max(1, crops * 224 * 224 // (height * width))
