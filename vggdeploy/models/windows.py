"""Samples what a convolution reads, for the statistics of compression and of calibration."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

WINDOWS_AN_IMAGE = 256


def sample_windows(x: Tensor, kernel: Sequence[int], padding: Sequence[int], generator: torch.Generator) -> Tensor:
    """Rows that a convolution would read, in the order of its flattened weight."""
    padded = functional.pad(x.detach(), (padding[1], padding[1], padding[0], padding[0])).movedim(1, 3)
    windows = padded.unfold(1, kernel[0], 1).unfold(2, kernel[1], 1)
    places = windows.shape[:3]
    chosen = torch.randperm(places.numel(), generator=generator)[: WINDOWS_AN_IMAGE * len(x)]
    return windows[torch.unravel_index(chosen.to(x.device), places)].flatten(1)
