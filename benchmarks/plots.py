"""Draws the benchmarks' reports."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from vggdeploy.files import replacing


def plot_latency(report: dict[str, Any], path: Path) -> None:
    rows = report["rows"]
    methods, precisions = (list(dict.fromkeys(row[key] for row in rows)) for key in ("method", "precision"))
    figure = Figure((7.5, 3.8), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(precisions)
    for number, precision in enumerate(precisions):
        times = [row["median_ms"] for row in rows if row["precision"] == precision]
        places = [place - 0.4 + (number + 0.5) * height for place in range(len(methods))]
        labels = [f"{time:,.0f}" if time >= 100 else f"{time:.3g}" for time in times]
        axes.bar_label(axes.barh(places, times, height, label=precision), labels, padding=3, fontsize=8)
    axes.set_yticks(range(len(methods)), methods)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("network time for one image, warm median (ms)")
    axes.set_title(f"{report['model']} through {report['runtime']}\n{_hardware(report)}", fontsize=10)
    axes.legend()
    _save(figure, path)


def plot_frontier(report: dict[str, Any], path: Path) -> None:
    """Speed against accuracy, for everything in a lower precision than fp32."""
    figure = Figure((7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    timed = {(row["name"], row["precision"]): row for row in report["rows"]}
    for scored in report["accuracy"][1:]:
        row = timed[scored["name"], scored["precision"]]
        speed = min(row[shape]["speedup"] for shape in report["shapes"])
        marker, label = "o" if row["ours"] else "s", f"{row['name']}, {row['precision']}"
        axes.errorbar(speed, scored["lost"], scored["lost_margin"], fmt=marker, label=label, elinewidth=0.8, capsize=3)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.set_xlabel("speed over the fastest peer, at the least favourable shape")
    axes.set_ylabel("top-1 points lost against fp32, with 95% interval")
    axes.set_title(f"{report['model']} on {report['accuracy'][0]['images']} images\n{_hardware(report)}", fontsize=10)
    axes.legend(fontsize=8)
    _save(figure, path)


def _hardware(report: dict[str, Any]) -> str:
    found = report["conditions"]
    return found.get("gpu") or f"{found['cores']} cores of {found['cpu']}"


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110)
