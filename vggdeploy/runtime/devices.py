"""The one spelling of a device."""

import re

from vggdeploy.errors import UsageError


def parse_device(device: str) -> str:
    """Normalise to "cpu" or "cuda:N"."""
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise UsageError(f"Unknown device {device!r}. Choose from: cpu, cuda, cuda:N.")
    return "cuda:0" if device == "cuda" else device


def cuda_index(device: str) -> int:
    return int(parse_device(device).removeprefix("cuda:"))
