import sys

import pytest
import torch

from vggdeploy.errors import DeviceError, UsageError
from vggdeploy.runtime import driver
from vggdeploy.runtime.devices import gpu_count
from vggdeploy.runtime.tensorrt import cuda, vendor


@pytest.fixture
def install(monkeypatch, tmp_path):
    """install(name=source, ...) leaves these modules as the only ones that can be found."""
    names = (*vendor.MODULES, "pycuda", "cuda", "cuda.bindings", cuda.ADAPTERS["pycuda"][1])
    hidden = {name: sys.modules.pop(name) for name in names if name in sys.modules}

    def install(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.setattr(sys, "path", [str(tmp_path)])

    yield install
    for name in names:
        sys.modules.pop(name, None)
    sys.modules.update(hidden)


RTX = "__version__ = '1.7.1.116'"


@pytest.mark.parametrize(
    ("sources", "release"),
    [
        ({"tensorrt_rtx": RTX}, "TensorRT-RTX 1.7.1"),
        ({"tensorrt_rtx": RTX, "tensorrt": "__version__ = '10.13.3.9.post1'"}, "TensorRT 10.13.3"),
    ],
)
def test_tensorrt_comes_before_rtx(install, sources, release):
    install(**sources)
    assert vendor.installed()
    assert vendor.release(vendor.load()) == release


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("__version__ = '8.6.2'", r"Found TensorRT 8\.6\.2, but engines need 10\.3"),
        ("raise ImportError('no libnvinfer')", r"does not load \(no libnvinfer\)"),
    ],
)
def test_an_unfit_tensorrt_is_not_passed_over(install, source, message):
    install(tensorrt=source, tensorrt_rtx=RTX)
    with pytest.raises(DeviceError, match=message):
        vendor.load()


def test_nothing_installed(install):
    install()
    assert not vendor.installed()
    with pytest.raises(DeviceError, match="pip install tensorrt cuda-bindings"):
        vendor.load()
    with pytest.raises(DeviceError, match="neither is installed"):
        cuda.open_cuda(0)
    with pytest.raises(UsageError, match="pycuda, cuda-bindings"):
        cuda.open_cuda(0, "cupy")


def test_a_broken_pycuda_is_named(install):
    install(pycuda="raise ImportError('no libcurand')")
    with pytest.raises(DeviceError, match=r"pycuda does not load \(no libcurand\)"):
        cuda.open_cuda(0)


def test_a_machine_with_no_gpu_says_so():
    if torch.cuda.is_available() or gpu_count():
        pytest.skip("this machine has a GPU")
    with pytest.raises(DeviceError, match="nvidia-smi"):
        driver.describe(0)


def test_the_constants_passed_through_ctypes_are_the_drivers():
    attributes = pytest.importorskip("cuda.bindings.driver").CUdevice_attribute
    assert attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR == driver.CAPABILITY_MAJOR
    assert attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR == driver.CAPABILITY_MINOR
