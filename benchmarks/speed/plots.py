"""Plots the results of the benchmark sections."""

from collections.abc import Callable
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.speed.meters import Results


def _draw_bars(axes: Axes, values: dict[str, float], label_format: str, colors: list[str] | None = None) -> None:
    """Draw one labeled horizontal bar per item of `values`, from top to bottom."""
    axes.bar_label(axes.barh(list(values), list(values.values()), color=colors), fmt=label_format, padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.1)


def _draw_throughput(axes: Axes, results: Results) -> None:
    """Draw the ingestion rate of each interface, and the baselines in gray."""
    rates = {name.replace("_", " "): rate for name, rate in results["images_per_s"].items()}
    _draw_bars(axes, rates, "%.1f", ["tab:gray" if "peer" in name else "tab:blue" for name in rates])
    axes.set(title=f"Ingesting images of {results['mean_kb']:,} kB", xlabel="images per second")


def _draw_latencies(axes: Axes, results: Results) -> None:
    """Draw the latency of each search scenario through each interface."""
    scenarios = results["features"]
    for interface, marker in {"http": "o", "client": "x", "command": "s"}.items():
        axes.plot(
            [latencies[interface]["p50_ms"] for latencies in scenarios.values()],
            list(scenarios),
            marker,
            label=f"{interface}, median",
        )
    axes.plot(
        [latencies["http"]["p95_ms"] for latencies in scenarios.values()], list(scenarios), "k|", label="http, p95"
    )
    axes.set(title=f"Searching {results['images']:,} images", xlabel="milliseconds", xscale="log")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _draw_p95_latencies(axes: Axes, results: Results) -> None:
    """Draw the p95 latency of each search in the million-image benchmark."""
    _draw_bars(axes, {name: latencies["p95_ms"] for name, latencies in results["http"].items()}, "%.0f")
    axes.set(title=f"Searching {results['images']:,} images", xlabel="milliseconds through HTTP, p95")


def _draw_memory(axes: Axes, results: Results) -> None:
    """Draw the memory of each program over the soak test."""
    samples = results["samples"]
    for program in results["memory_mb_by_quarter"]:
        axes.plot([sample["at_s"] for sample in samples], [sample[program] for sample in samples], label=program)
    axes.set(title=f"Memory under {results['clients']} clients", xlabel="seconds", ylabel="MB", ylim=(0, None))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


PLOTS: dict[str, tuple[Callable[[Axes, Results], None], float]] = {
    "ingest": (_draw_throughput, 2.5),
    "ingest-large": (_draw_throughput, 2.8),
    "search": (_draw_latencies, 4.5),
    "million": (_draw_p95_latencies, 4.5),
    "soak": (_draw_memory, 4),
}


def save_plot(section: str, results: Results, output_directory: Path) -> None:
    """Write `SECTION.png` to `output_directory`, if `section` has a plot."""
    if section in PLOTS:
        draw_plot, height_inches = PLOTS[section]
        figure = Figure(figsize=(8, height_inches), layout="constrained")
        draw_plot(figure.subplots(), results)
        figure.savefig(output_directory / f"{section}.png", dpi=110)
