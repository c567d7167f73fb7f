"""The one timer of every benchmark, and the conditions that its figures were taken under."""

import json
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from importlib import metadata
from pathlib import Path
from typing import Any

from vggdeploy.cli.console import printable
from vggdeploy.files import replacing

TAIL_SAMPLES = 20  # with fewer, the 95th percentile is only the maximum
TURN_SECONDS, PAUSE_SECONDS = 0.25, 0.03
PACKAGES = (
    *("vggdeploy", "torch", "timm", "pillow", "onnxruntime", "onnxruntime-gpu", "openvino", "nncf"),
    *("tensorrt", "tensorrt-rtx-cu13-bindings", "cuda-bindings", "pycuda"),
)


@dataclass(frozen=True)
class Timing:
    median_ms: float
    p95_ms: float | None
    samples: int

    @classmethod
    def of(cls, samples_ms: Sequence[float]) -> "Timing":
        tail = (
            statistics.quantiles(samples_ms, n=20, method="inclusive")[-1] if len(samples_ms) >= TAIL_SAMPLES else None
        )
        return cls(statistics.median(samples_ms), tail, len(samples_ms))


def time_once(work: Callable[[], object]) -> float:
    """Milliseconds. Work on a GPU must wait for its own result."""
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e3


def time_in_turn(
    works: Mapping[str, Callable[[], object]], seconds: float, rounds: int = 3, warm_up: int = 1
) -> dict[str, Timing]:
    """Give each piece of work short turns, so that a drift in the machine's speed reaches them all alike.

    Goes on for about `seconds` in all, and for at least `rounds` rounds.
    """
    for work in works.values():
        for _ in range(warm_up):
            work()
    samples: dict[str, list[float]] = {name: [] for name in works}
    end = time.perf_counter() + seconds
    while rounds > 0 or time.perf_counter() < end:
        rounds -= 1
        for name, work in works.items():
            time.sleep(PAUSE_SECONDS)  # the last library's idle threads spin for a while
            turn_end = time.perf_counter() + TURN_SECONDS
            samples[name].append(time_once(work))
            while time.perf_counter() < turn_end:
                samples[name].append(time_once(work))
    return {name: Timing.of(values) for name, values in samples.items()}


def conditions(device: str) -> dict[str, Any]:
    installed = {each.name.lower().replace("_", "-"): each.version for each in metadata.distributions()}
    found: dict[str, Any] = {
        "date": date.today().isoformat(),
        "device": device,
        "cpu": _cpu_name(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "packages": {name: installed[name] for name in PACKAGES if name in installed},
    }
    if device != "cpu":
        import torch

        found |= {"gpu": torch.cuda.get_device_name(device), "tf32_convolutions": torch.backends.cudnn.allow_tf32}
    return found


def write_json(path: Path, report: Mapping[str, Any]) -> None:
    rounded = json.loads(json.dumps(report), parse_float=lambda text: float(f"{float(text):.5g}"))
    with replacing(path) as draft:
        draft.write_text(json.dumps(rounded, indent=1) + "\n", encoding="utf-8")


def print_table(rows: Iterable[Mapping[str, Any]], columns: Mapping[str, str]) -> None:
    """`columns` maps a row's keys to headings."""

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if value >= 1000 else f"{value:#.3g}".rstrip(".")
        return "–" if value is None else printable(value)

    lines = [list(columns.values()), *([cell(row.get(key)) for key in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ", flush=True)


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    features = [
        name for name in ("avx2", "avx512_vnni", "avx512_bf16", "amx_int8") if name in fields.get("flags", "").split()
    ]
    return " ".join([fields.get("model name") or platform.processor(), *features])
