import pytest

from tests.doubles.machine import Machine


@pytest.fixture
def engine(exported, monkeypatch, tmp_path_factory):
    return Machine(monkeypatch).write_engine(exported(), tmp_path_factory.mktemp("engine") / "narrow.engine")
