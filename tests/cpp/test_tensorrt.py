"""The C++ back end against NVIDIA's own headers and library, in the folder that TENSORRT_ROOT names."""

import os
from pathlib import Path

import pytest

from tests.doubles.machine import Machine
from vggdeploy import build_engine, package_model
from vggdeploy.runtime.tensorrt import vendor


@pytest.fixture(scope="module")
def lean():
    if not os.environ.get("TENSORRT_ROOT"):
        pytest.skip("the C++ back end is not compiled against NVIDIA's headers: TENSORRT_ROOT is not set")
    return not any(Path(os.environ["TENSORRT_ROOT"]).rglob("libnvinfer.so*"))


@pytest.fixture(scope="module")
def checker(lean, configure, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensorrt")
    configure(folder, f"-DVGGDEPLOY_TENSORRT_LEAN={lean}", "-DVGGDEPLOY_ONNXRUNTIME=OFF", "-DVGGDEPLOY_TESTS=OFF")
    run("cmake", "--build", folder, "--target", "vggdeploy-check")
    return folder / "vggdeploy-check"


def test_with_no_gpu_it_says_so(checker, exported, run, monkeypatch, tmp_path):
    engine = Machine(monkeypatch).write_engine(exported(), tmp_path / "a.engine")
    settings = {"cwd": package_model(engine, "cpp", tmp_path / "a"), "env": os.environ | {"CUDA_VISIBLE_DEVICES": ""}}
    ended = run(checker, "model.engine", "sample.png", "expected.json", status=1, **settings)
    assert "needs an NVIDIA GPU, and CUDA finds none" in ended.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_real_engine_gets_the_onnx_files_scores(precision, lean, checker, exported, run, tmp_path):
    if lean or not vendor.installed() or vendor.is_rtx(vendor.load()):
        pytest.skip("needs the full TensorRT, both in Python and in TENSORRT_ROOT")
    folder = package_model(exported(precision, "tensorrt"), "cpp", tmp_path)
    run(checker, build_engine(folder / "model.onnx"), "sample.png", "expected.json", cwd=folder)
