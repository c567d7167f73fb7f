"""Named buffers that all shapes share. They only grow, so the engine's largest shape bounds them."""

from collections.abc import Callable

import numpy as np

from vggdeploy.runtime.tensorrt.cuda import Cuda


def _with_room(size: int) -> int:
    """Round up by at most a quarter, so that a run of slightly larger images does not allocate for each."""
    step = 1 << max(8, size.bit_length() - 3)
    return max(1, -(-size // step)) * step


class Buffers:
    def __init__(self, cuda: Cuda, before_moving: Callable[[], None]) -> None:
        """`before_moving` is called before device memory is freed, to drop whatever recorded its address."""
        self._cuda = cuda
        self._before_moving = before_moving
        self._device: dict[str, tuple[int, int]] = {}  # address, size
        self._pinned: dict[str, np.ndarray] = {}

    def device(self, name: str, size: int) -> int:
        """The address of at least `size` bytes on the GPU."""
        if name in self._device and self._device[name][1] < size:
            self._cuda.synchronize(self._cuda.stream)
            self._before_moving()
            self._cuda.free(self._device.pop(name)[0])
        if name not in self._device:
            self._device[name] = self._cuda.allocate(_with_room(size)), _with_room(size)
        return self._device[name][0]

    def pinned(self, name: str, size: int) -> np.ndarray:
        """Exactly `size` pinned bytes, valid until this name is next asked for."""
        if name in self._pinned and self._pinned[name].size < size:
            self._cuda.free_pinned(self._pinned.pop(name))
        if name not in self._pinned:
            self._pinned[name] = self._cuda.allocate_pinned(_with_room(size))
        return self._pinned[name][:size]

    def close(self) -> None:
        while self._device:
            self._cuda.free(self._device.popitem()[1][0])
        while self._pinned:
            self._cuda.free_pinned(self._pinned.popitem()[1])
