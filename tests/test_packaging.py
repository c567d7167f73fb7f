import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def test_the_wheel_works_outside_the_checkout(checkpoint, photos, tmp_path):
    pytest.importorskip("hatchling")

    def run(*command, **environment):
        settings = {"cwd": tmp_path, "env": os.environ | environment, "text": True}
        return subprocess.check_output([sys.executable, *map(str, command)], **settings)

    run("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    sources = {
        path.relative_to(ROOT).as_posix() for name in ("vggdeploy", "train") for path in (ROOT / name).rglob("*.py")
    }
    assert sources <= set(zipfile.ZipFile(wheel).namelist())
    site = tmp_path / "site"
    run("-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--target", site, wheel)
    assert run("-c", "import vggdeploy; print(vggdeploy.__file__)", PYTHONPATH=str(site)).startswith(str(site))
    run(site / "bin/vggdeploy", "export", checkpoint, "--fp16", "--no-engine", PYTHONPATH=str(site))
    lines = run(site / "bin/vggdeploy", "predict", "narrow-fp16.onnx", photos, "--json", PYTHONPATH=str(site))
    assert [len(json.loads(line)["top"]) for line in lines.splitlines()] == [5] * 48
