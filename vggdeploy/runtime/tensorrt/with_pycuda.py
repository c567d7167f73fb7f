"""The `Cuda` interface through pycuda. It has no graphs, foreign streams or pointer queries: those go to the driver."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_uint64, c_void_p, py_object, pythonapi
from functools import cache
from typing import Any

import numpy as np
import pycuda.driver as cu

from vggdeploy.errors import DeviceError
from vggdeploy.runtime.driver import NO_DRIVER, call, failure

NON_BLOCKING = 1  # CUstream_flags
CAPTURE_RELAXED = 2  # CUstreamCaptureMode
DEVICE_ORDINAL = 9  # CUpointer_attribute


@cache
def _primary_context(index: int) -> Any:
    try:
        cu.init()
        context = cu.Device(index).retain_primary_context()
    except cu.Error as error:
        raise DeviceError(f"pycuda can't open cuda:{index} ({error}). {NO_DRIVER}") from error
    # Collected at exit, the object would call cuCtxDetach, which is not meant for the context that torch shares.
    pythonapi.Py_IncRef(py_object(context))
    return context


class Adapter:
    def __init__(self, index: int) -> None:
        self._context = _primary_context(index)
        self._allocations: dict[int, Any] = {}  # pycuda frees memory when its object is collected
        with self.current():
            self._stream = cu.Stream(NON_BLOCKING)
        self.stream = int(self._stream.handle)

    @contextmanager
    def current(self) -> Iterator[None]:
        self._context.push()
        try:
            yield
        except cu.MemoryError as error:
            raise failure("an allocation", "CUDA_ERROR_OUT_OF_MEMORY") from error
        except cu.Error as error:
            raise DeviceError(f"CUDA failed: {error}.") from error
        finally:
            cu.Context.pop()

    def allocate(self, size: int) -> int:
        allocation = cu.mem_alloc(size)
        self._allocations[int(allocation)] = allocation
        return int(allocation)

    def free(self, address: int) -> None:
        self._allocations.pop(address).free()

    def allocate_pinned(self, size: int) -> np.ndarray:
        return cu.pagelocked_empty((size,), np.uint8)

    def free_pinned(self, host: Any) -> None:
        host.base.free()

    def upload(self, address: int, host: np.ndarray) -> None:
        cu.memcpy_htod_async(address, host, self._stream)

    def download(self, host: np.ndarray, address: int) -> None:
        cu.memcpy_dtoh_async(host, address, self._stream)

    def copy(self, target: int, source: int, size: int) -> None:
        cu.memcpy_dtod_async(target, source, size, self._stream)

    def synchronize(self, stream: int) -> None:
        call("cuStreamSynchronize", c_void_p(stream))

    def device_of(self, address: int) -> int:
        index = c_int()
        call("cuPointerGetAttribute", byref(index), DEVICE_ORDINAL, c_uint64(address))
        return index.value

    def capture(self, enqueue: Callable[[], None]) -> int:
        stream, recording, graph = c_void_p(self.stream), c_void_p(), c_void_p()
        # The stricter modes forbid allocating and freeing meanwhile, which other threads and finalisers may do.
        call("cuStreamBeginCapture_v2", stream, CAPTURE_RELAXED)
        try:
            try:
                enqueue()
            finally:
                call("cuStreamEndCapture", stream, byref(recording))
            call("cuGraphInstantiateWithFlags", byref(graph), recording, c_uint64(0))
            return graph.value or 0
        finally:
            if recording:
                call("cuGraphDestroy", recording)

    def launch(self, graph: int) -> None:
        call("cuGraphLaunch", c_void_p(graph), c_void_p(self.stream))

    def free_graph(self, graph: int) -> None:
        call("cuGraphExecDestroy", c_void_p(graph))

    def close(self) -> None:
        # Collected outside its context and in another thread, a stream would leak with a warning.
        with self.current():
            del self._stream
