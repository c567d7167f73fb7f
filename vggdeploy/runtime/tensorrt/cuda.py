"""All that the back end asks of CUDA, and the choice of the bindings that provide it."""

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Protocol

import numpy as np

from vggdeploy.errors import DeviceError, require_choice

# In order of preference: the module that shows each is installed, and our adapter.
ADAPTERS = {
    "pycuda": ("pycuda", "vggdeploy.runtime.tensorrt.with_pycuda"),
    "cuda-bindings": ("cuda.bindings", "vggdeploy.runtime.tensorrt.with_bindings"),
}


class Cuda(Protocol):
    """One stream on one GPU. Every method but `current` and `close` must be called inside `current`.

    The context is the GPU's primary one, which torch and ONNX Runtime use too. It is kept until the process ends,
    as they keep it, so that nothing of TensorRT's can outlive it. The stream does not wait for the default stream.
    """

    stream: int

    def current(self) -> AbstractContextManager[None]:
        """Make the context current in this thread, and afterwards restore the one that was."""

    def allocate(self, size: int) -> int: ...

    def free(self, address: int) -> None: ...

    def allocate_pinned(self, size: int) -> np.ndarray:
        """Page-locked bytes. The array and its views are invalid after `free_pinned`."""

    def free_pinned(self, host: np.ndarray) -> None: ...

    def upload(self, address: int, host: np.ndarray) -> None:
        """Queue a copy from pinned memory."""

    def download(self, host: np.ndarray, address: int) -> None:
        """Queue a copy to pinned memory."""

    def copy(self, target: int, source: int, size: int) -> None:
        """Queue a copy within the GPU."""

    def synchronize(self, stream: int) -> None:
        """Wait for a stream, ours or another's. Waiting for the whole GPU would break any capture under way."""

    def device_of(self, address: int) -> int:
        """The index of the GPU that an address belongs to."""

    def capture(self, enqueue: Callable[[], None]) -> int:
        """Record what `enqueue` queues as a graph, without running it. After a failure the stream is still usable."""

    def launch(self, graph: int) -> None: ...

    def free_graph(self, graph: int) -> None: ...

    def close(self) -> None:
        """Destroy the stream."""


def installed_adapters() -> list[str]:
    # find_spec raises for a dotted name whose parent is absent.
    return [name for name, (module, _) in ADAPTERS.items() if find_spec(module.split(".")[0]) and find_spec(module)]


def open_cuda(index: int, adapter: str | None = None) -> Cuda:
    """A new stream on GPU `index`, through the named adapter or else the first that is installed."""
    if adapter is None:
        if not (found := installed_adapters()):
            raise DeviceError(
                "Engines need pycuda or cuda-bindings, and neither is installed. "
                "Run `pip install cuda-bindings`, which needs no compiler."
            )
        adapter = found[0]
    require_choice("CUDA adapter", adapter, ADAPTERS)
    try:
        module = importlib.import_module(ADAPTERS[adapter][1])
    except ImportError as error:
        raise DeviceError(
            f"{adapter} does not load ({error}). Run `pip install --force-reinstall {adapter}`, "
            f"or keep only another of: {', '.join(ADAPTERS)}."
        ) from error
    return module.Adapter(index)
