import numpy as np
import onnxruntime
import pytest

from tests.doubles.machine import Machine
from vggdeploy.runtime.tensorrt.backend import TensorRTBackend


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


@pytest.fixture
def engine(machine, exported, tmp_path):
    return machine.write_engine(exported(), tmp_path / "narrow.engine")


@pytest.fixture
def backend(engine):
    opened = TensorRTBackend(engine)
    yield opened
    opened.close()


@pytest.fixture
def pixels():
    """pixels(batch, height, width): other images at each call, so that a stale answer shows."""
    random = np.random.default_rng(0)
    return lambda *shape: random.integers(0, random.integers(32, 256), (*shape, 3), np.uint8)


@pytest.fixture(scope="session")
def check(exported):
    """check(backend, images) compares a run with ONNX Runtime's. `given` is run in place of `images`."""
    session = onnxruntime.InferenceSession(exported(), providers=["CPUExecutionProvider"])

    def check(backend, images, given=None, tolerance=1e-4):
        found = backend.run(images if given is None else given)["score_map"]
        expected = session.run(["score_map"], {"image": images})[0]
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())

    return check
