"""The one spelling of a device, and whether it is there."""

import ctypes
import re
import sys

from vggdeploy.errors import DeviceError, UsageError


def parse_device(device: str) -> str:
    """Normalise to "cpu" or "cuda:N"."""
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise UsageError(f"Unknown device {device!r}. Choose from: cpu, cuda, cuda:N.")
    return "cuda:0" if device == "cuda" else device


def cuda_index(device: str) -> int:
    return int(parse_device(device).removeprefix("cuda:"))


def gpu_count() -> int:
    """Asks NVIDIA's driver directly, which needs neither torch nor any CUDA package."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def require_gpu(device: str) -> None:
    if cuda_index(device) >= (count := gpu_count()):
        found = f"has only cuda:0 to cuda:{count - 1}" if count else "has no NVIDIA GPU with a working driver"
        raise DeviceError(
            f"{device} was asked for, but this machine {found}. Use --device cpu, or see `vggdeploy doctor`."
        )
