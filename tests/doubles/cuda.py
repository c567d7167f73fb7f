"""Devices for the TensorRT double: a simulated GPU, and a real one whose engine work is done on the host.

Beyond the `Cuda` interface, each has `submit`, `read` and `write`, which stand in for TensorRT's kernels.
"""

import itertools
import threading
from contextlib import contextmanager

import numpy as np

from vggdeploy.errors import DeviceError
from vggdeploy.runtime.driver import failure

GARBAGE = 0xFF  # as float32, not a number


class SimulatedCuda:
    """Queued work runs only when its stream is waited for, so a missing wait reads garbage. Misuse is an assertion."""

    stream = 0x5000

    def __init__(self):
        self.memory, self.pinned, self.graphs, self.owners = {}, {}, {}, {}
        self.queues = {self.stream: []}
        self.allocations = self.uploads = self.copies = self.downloaded = self.captures = self.launches = 0
        self.capacity = 2**30
        self.refuse_capture = self.closed = False
        self._thread = threading.local()
        self._recording = None
        self._handles = itertools.count(1 << 40, 1 << 32)

    @contextmanager
    def current(self):
        self._thread.depth = getattr(self._thread, "depth", 0) + 1
        try:
            yield
        finally:
            self._thread.depth -= 1

    def require_context(self):
        assert getattr(self._thread, "depth", 0), "no context is current in this thread"
        assert not self.closed, "the stream is destroyed"

    def submit(self, stream, work):
        self.require_context()
        assert stream == self.stream, "work was queued on another stream"
        (self.queues[stream] if self._recording is None else self._recording).append(work)

    def read(self, address, size):
        return self._span(address, size).copy()

    def write(self, address, array):
        self._span(address, array.nbytes)[:] = array.reshape(-1).view(np.uint8)

    def require_memory(self, address, size):
        self._span(address, size)

    def foreign_array(self, array, stream=None, offset=0, device=0):
        """Another library's array, whose contents arrive only when `stream` is waited for."""
        base = next(self._handles)
        self.memory[base] = np.full(array.nbytes + offset, GARBAGE, np.uint8)
        self.owners[base] = device
        if stream is None:
            self.write(base + offset, array)
        else:
            self.queues.setdefault(stream, []).append(lambda: self.write(base + offset, array))
        return ForeignArray(base + offset, array, stream)

    def allocate(self, size):
        self.require_context()
        assert size > 0
        if size + sum(block.size for block in self.memory.values()) > self.capacity:
            raise failure("cuMemAlloc", "CUDA_ERROR_OUT_OF_MEMORY")
        self.allocations += 1
        address = next(self._handles)
        self.memory[address] = np.full(size, GARBAGE, np.uint8)
        return address

    def free(self, address):
        self.require_context()
        del self.memory[address]

    def allocate_pinned(self, size):
        self.require_context()
        self.allocations += 1
        host = np.full(size, GARBAGE, np.uint8)
        self.pinned[id(host)] = host
        return host

    def free_pinned(self, host):
        self.require_context()
        self.pinned.pop(id(host))[:] = GARBAGE

    def upload(self, address, host):
        self._require_pinned(host)
        self.uploads += 1
        self.submit(self.stream, lambda: self.write(address, host))

    def download(self, host, address):
        self._require_pinned(host)
        self.downloaded += host.nbytes
        self.submit(self.stream, lambda: np.copyto(host, self.read(address, host.nbytes)))

    def copy(self, target, source, size):
        self.copies += 1
        self.submit(self.stream, lambda: self.write(target, self.read(source, size)))

    def synchronize(self, stream):
        self.require_context()
        assert self._recording is None, "a stream was waited for during a capture"
        queue = self.queues.get(stream, [])
        while queue:
            queue.pop(0)()

    def device_of(self, address):
        self.require_context()
        return self.owners.get(self._base(address), 0)

    @property
    def capturing(self):
        return self._recording is not None

    def capture(self, enqueue):
        self.require_context()
        self.captures += 1
        self._recording = recording = []
        try:
            enqueue()
        finally:
            self._recording = None
        if self.refuse_capture:
            raise DeviceError("CUDA failed: cuStreamEndCapture returned CUDA_ERROR_STREAM_CAPTURE_INVALIDATED.")
        graph = next(self._handles)
        self.graphs[graph] = recording
        return graph

    def launch(self, graph):
        self.launches += 1
        for work in self.graphs[graph]:
            self.submit(self.stream, work)

    def free_graph(self, graph):
        self.require_context()
        del self.graphs[graph]

    def close(self):
        assert not self.closed and not self.queues[self.stream]
        self.closed = True

    def _require_pinned(self, host):
        assert id(host if host.base is None else host.base) in self.pinned, "an asynchronous copy needs pinned memory"

    def _base(self, address):
        return address >> 32 << 32

    def _span(self, address, size):
        base = self._base(address)
        assert base in self.memory, "this memory was freed, or never allocated"
        assert address - base + size <= self.memory[base].size, "a buffer was overrun"
        return self.memory[base][address - base :][:size]


class ForeignArray:
    def __init__(self, address, like, stream):
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": like.shape,
            "typestr": like.dtype.str,
            "strides": None,
            "stream": stream,
        }


class HostedCuda:
    """A real adapter, with the engine's work done on the host between real copies. Its graphs are real but idle."""

    def __init__(self, adapter):
        self._adapter = adapter
        self._recording = None
        self._recorded = {}

    def __getattr__(self, name):
        return getattr(self._adapter, name)

    @property
    def capturing(self):
        return self._recording is not None

    def require_context(self):
        """The driver itself refuses the calls that follow."""

    def require_memory(self, address, size):
        self.device_of(address + size - 1)

    def submit(self, stream, work):
        assert stream == self.stream, "work was queued on another stream"
        if self._recording is None:
            work()
        else:
            self._recording.append(work)

    def read(self, address, size):
        with self._staging(size) as host:
            self.download(host, address)
            self.synchronize(self.stream)
            return host.copy()

    def write(self, address, array):
        with self._staging(array.nbytes) as host:
            host[:] = array.reshape(-1).view(np.uint8)
            self.upload(address, host)
            self.synchronize(self.stream)

    def capture(self, enqueue):
        self._recording = recording = []
        try:
            graph = self._adapter.capture(enqueue)
        finally:
            self._recording = None
        self._recorded[graph] = recording
        return graph

    def launch(self, graph):
        self._adapter.launch(graph)
        for work in self._recorded[graph]:
            work()

    @contextmanager
    def _staging(self, size):
        host = self.allocate_pinned(size)
        try:
            yield host
        finally:
            self.free_pinned(host)
