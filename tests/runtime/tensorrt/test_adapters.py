"""The CUDA adapters on a real GPU. These need no TensorRT."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest

from vggdeploy.errors import DeviceError
from vggdeploy.runtime import driver
from vggdeploy.runtime.tensorrt.cuda import ADAPTERS, installed_adapters, open_cuda

pytestmark = pytest.mark.gpu
SIZE = 1 << 20


@pytest.fixture(params=ADAPTERS)
def adapter(request):
    if request.param not in installed_adapters():
        pytest.skip(f"{request.param} is not installed")
    return request.param


@pytest.fixture
def cuda(adapter):
    with closing(open_cuda(0, adapter)) as opened:
        yield opened


@contextmanager
def relay(cuda):
    """Yield pinned `source` and `target`, and a function that queues copies between them through two GPU buffers."""
    with cuda.current():
        source, target = cuda.allocate_pinned(SIZE), cuda.allocate_pinned(SIZE)
        first, second = cuda.allocate(SIZE), cuda.allocate(SIZE)
        target[:] = 0

        def enqueue():
            cuda.upload(first, source)
            cuda.copy(second, first, SIZE)
            cuda.download(target, second)

        try:
            yield source, target, enqueue
        finally:
            cuda.synchronize(cuda.stream)
            cuda.free(first), cuda.free(second), cuda.free_pinned(source), cuda.free_pinned(target)


def noise(seed):
    return np.random.default_rng(seed).integers(1, 256, SIZE, np.uint8)


def current_context():
    context = ctypes.c_void_p()
    driver.call("cuCtxGetCurrent", ctypes.byref(context))
    return context.value


def test_bytes_come_back_through_pinned_and_device_memory(cuda):
    with relay(cuda) as (source, target, enqueue):
        source[:] = noise(0)
        enqueue()
        cuda.synchronize(cuda.stream)
        assert np.array_equal(target, noise(0))
        # The driver knows the flags of pinned memory only.
        driver.call("cuMemHostGetFlags", ctypes.byref(ctypes.c_uint()), ctypes.c_void_p(source.ctypes.data))


def test_the_stream_does_not_wait_for_the_default_stream(cuda):
    flags = ctypes.c_uint()
    with cuda.current():
        driver.call("cuStreamGetFlags", ctypes.c_void_p(cuda.stream), ctypes.byref(flags))
        cuda.synchronize(1), cuda.synchronize(2)  # the two default streams, as device arrays name them
    assert flags.value == 1


def test_running_out_of_memory_is_an_error_that_passes(cuda):
    with pytest.raises(DeviceError, match=r"OUT_OF_MEMORY.*smaller batch"), cuda.current():
        cuda.allocate(1 << 40)
    with cuda.current():
        address = cuda.allocate(SIZE)
        assert address % 256 == 0
        assert cuda.device_of(address + 7) == 0
        cuda.free(address)
        with pytest.raises(DeviceError, match="cuPointerGetAttribute"):
            cuda.device_of(64)


def test_a_graph_runs_when_launched_and_reads_fresh_bytes(cuda):
    with relay(cuda) as (source, target, enqueue):
        source[:] = noise(0)
        graph = cuda.capture(enqueue)
        cuda.synchronize(cuda.stream)
        assert not target.any()
        for seed in (1, 2):
            source[:] = noise(seed)
            cuda.launch(graph)
            cuda.synchronize(cuda.stream)
            assert np.array_equal(target, noise(seed))
        cuda.free_graph(graph)


def test_the_stream_works_after_a_failed_capture(cuda):
    with relay(cuda) as (source, target, enqueue):
        with pytest.raises(DeviceError, match="STREAM_CAPTURE"):
            cuda.capture(lambda: cuda.synchronize(cuda.stream))
        with pytest.raises(ZeroDivisionError):
            cuda.capture(lambda: (enqueue(), 1 / 0))
        source[:] = noise(0)
        enqueue()
        cuda.synchronize(cuda.stream)
        assert np.array_equal(target, noise(0))


def test_threads_capture_and_replay_side_by_side(adapter):
    def work(seed):
        with closing(open_cuda(0, adapter)) as cuda, relay(cuda) as (source, target, enqueue):
            graph = cuda.capture(enqueue)
            source[:] = noise(seed)
            cuda.launch(graph)
            cuda.synchronize(cuda.stream)
            cuda.free_graph(graph)
            return np.array_equal(target, noise(seed))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(16))) == [True] * 16


def test_another_thread_gets_the_same_context_and_is_left_with_none(cuda):
    def contexts():
        with cuda.current():
            inside = current_context()
        return inside, current_context()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(contexts).result() == (contexts()[0], None)
