import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

FOLDER = Path(__file__).resolve().parents[2] / "benchmarks"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)


def test_latency_reports_every_method_in_each_precision(checkpoint, tmp_path):
    options = [checkpoint, "--device", "cpu", "--seconds", "0", "--json", tmp_path / "a.json"]
    subprocess.run([sys.executable, FOLDER / "latency.py", *options], check=True)
    report = json.loads((tmp_path / "a.json").read_text())
    rows = {(row["method"], row["precision"]): row for row in report["rows"]}
    assert len(rows) == 10
    assert rows["150 crops", "int8"]["gmac"] == pytest.approx(150 * rows["centre crop", "fp32"]["gmac"], rel=1e-3)
    assert report["conditions"]["device"] == "cpu"
    assert Image.open(tmp_path / "a.png").width > 500


def test_a_tail_is_given_only_with_samples_enough():
    from timing import Timing

    assert Timing.of([3, 1, 2]) == Timing(2, None, 3)
    assert Timing.of(range(101)) == Timing(50, 95, 101)


def test_speed_is_stated_against_the_fastest_peer_of_the_same_precision(monkeypatch):
    import peers
    from contenders import Contender, Skipped
    from timing import Timing

    def entrant(precision, milliseconds, ours=False):
        return Contender("", precision, lambda images: lambda: milliseconds, ours)

    monkeypatch.setattr(peers, "time_in_turn", lambda works, *_, **__: {k: Timing.of([w()]) for k, w in works.items()})
    entrants = [entrant("int8", 5, True), entrant("fp32", 50, True), entrant("int8", 20), entrant("int8", 10)]
    report = peers.race([*entrants, entrant("fp32", 40), Skipped("x", "absent")], [(1, 32, 32)], 0)
    assert [row["1×32×32"]["speedup"] for row in report["rows"]] == [2, 0.8, 0.5, 1, 1]
    assert report["skipped"] == [{"name": "x", "reason": "absent"}]


def test_the_peers_get_torchvisions_input():
    from contenders import normalised
    from torchvision import transforms

    image = np.random.default_rng(0).integers(0, 256, (5, 7, 3), dtype=np.uint8)
    expected = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(transforms.ToTensor()(image))
    np.testing.assert_allclose(normalised(image[None])[0], expected, atol=1e-5)


def test_accuracy_is_paired_with_the_first_contender(network, photos):
    import peers
    from contenders import Contender

    from vggdeploy.datasets import Sample

    def entrant(precision, answers):
        remaining = iter(answers)
        return Contender("", precision, lambda images: lambda: np.eye(7)[[next(remaining)]])

    samples = [Sample(path, "") for path in sorted(photos.iterdir())[:4]]
    entrants = [entrant("fp32", [0, 1, 2, 0]), entrant("int8", [0, 1, 5, 6])]
    rows = peers.score(entrants, network.manifest, samples, np.arange(4))
    assert [(row["top1"], row["lost"], row["agreement"]) for row in rows] == [(75, 0, 100), (50, 25, 50)]
