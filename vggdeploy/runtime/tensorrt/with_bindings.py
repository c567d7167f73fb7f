"""The `Cuda` interface through NVIDIA's cuda-bindings, whose calls return a status and then their results."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from vggdeploy.errors import DeviceError
from vggdeploy.runtime.driver import NO_DRIVER, failure


def _call(name: str, *arguments: object) -> Any:
    status, *results = getattr(cu, name)(*arguments)
    if status != cu.CUresult.CUDA_SUCCESS:
        raise failure(name, status.name)
    return results[0] if results else None


@cache
def _primary_context(index: int) -> Any:
    try:
        _call("cuInit", 0)
    except RuntimeError as error:
        raise DeviceError(f"cuda-bindings can't use the NVIDIA driver ({error}). {NO_DRIVER}") from error
    return _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", index))


class Adapter:
    def __init__(self, index: int) -> None:
        self._context = _primary_context(index)
        with self.current():
            self.stream = int(_call("cuStreamCreate", cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value))

    @contextmanager
    def current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent")

    def allocate(self, size: int) -> int:
        return int(_call("cuMemAlloc", size))

    def free(self, address: int) -> None:
        _call("cuMemFree", address)

    def allocate_pinned(self, size: int) -> np.ndarray:
        address = int(_call("cuMemHostAlloc", size, 0))
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))

    def free_pinned(self, host: np.ndarray) -> None:
        _call("cuMemFreeHost", host.ctypes.data)

    def upload(self, address: int, host: np.ndarray) -> None:
        _call("cuMemcpyHtoDAsync", address, host.ctypes.data, host.nbytes, self.stream)

    def download(self, host: np.ndarray, address: int) -> None:
        _call("cuMemcpyDtoHAsync", host.ctypes.data, address, host.nbytes, self.stream)

    def copy(self, target: int, source: int, size: int) -> None:
        _call("cuMemcpyDtoDAsync", target, source, size, self.stream)

    def synchronize(self, stream: int) -> None:
        _call("cuStreamSynchronize", stream)

    def device_of(self, address: int) -> int:
        return int(_call("cuPointerGetAttribute", cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))

    def capture(self, enqueue: Callable[[], None]) -> int:
        # The stricter modes forbid allocating and freeing meanwhile, which other threads and finalisers may do.
        _call("cuStreamBeginCapture", self.stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        recording = None
        try:
            try:
                enqueue()
            finally:
                recording = _call("cuStreamEndCapture", self.stream)
            return int(_call("cuGraphInstantiate", recording, 0))
        finally:
            if recording is not None:
                _call("cuGraphDestroy", recording)

    def launch(self, graph: int) -> None:
        _call("cuGraphLaunch", graph, self.stream)

    def free_graph(self, graph: int) -> None:
        _call("cuGraphExecDestroy", graph)

    def close(self) -> None:
        with self.current():
            _call("cuStreamDestroy", self.stream)
