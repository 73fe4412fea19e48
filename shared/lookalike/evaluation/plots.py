"""Plots precision by category, before and after feedback, and by similarity threshold."""

import math
import warnings
from collections.abc import Iterator
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lookalike.evaluation.metrics import Metrics
from lookalike.evaluation.protocols import FEEDBACK_ROUNDS
from lookalike.evaluation.tables import get_protocol_metrics

_PLOTTED_CUTOFFS = (10, 20, 30)
_MAX_CATEGORIES = 40
_METHOD_COLORS = {
    "hybrid": "#cc79a7",
    "regions": "#0072b2",
    "semantic": "#56b4e9",
    "sectors": "#e69f00",
    "wavelet": "#009e73",
}
_ROUND_COLORS = ("#a6cee3", "#4f9bcb", "#0b5a9c")


def save_plots(metrics: Metrics, output_directory: Path, suffix: str = ".svg") -> None:
    """Write each plot of `metrics` to `output_directory`, in the format that `suffix` selects."""
    # Category names are literal text: `$` does not start math mode, and the viewer renders missing glyphs.
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, figure in _build_plots(metrics):
            figure.savefig(output_directory / f"{name}{suffix}")


def _build_plots(metrics: Metrics) -> Iterator[tuple[str, Figure]]:
    """Yield the file stem and the figure of each plot for which `metrics` has results."""
    if ranking_metrics := get_protocol_metrics(metrics, "rank"):
        yield (
            "precision",
            _plot_by_category(
                "Precision of the first ranking",
                ranking_metrics,
                [_METHOD_COLORS[method] for method in ranking_metrics],
            ),
        )
        yield "thresholds", _plot_by_threshold(get_protocol_metrics(metrics, "thresholds"))
    for method, stages in get_protocol_metrics(metrics, "feedback").items():
        series = {f"after round {round_number}": stages[f"round{round_number}"] for round_number in FEEDBACK_ROUNDS}
        baselines = [stages[f"before{round_number}"] for round_number in FEEDBACK_ROUNDS]
        title = f"Feedback with {method}: precision among the unlabeled images"
        yield f"feedback-{method}", _plot_by_category(title, series, list(_ROUND_COLORS), baselines)


def _plot_by_category(
    title: str, series: dict[str, Metrics], colors: list[str], baselines: list[Metrics] | None = None
) -> Figure:
    """Plot one bar per category and item of `series`, with a horizontal line for each item of `baselines`."""
    all_categories = list(next(iter(series.values()))["categories"])
    plotted_categories = all_categories[:: math.ceil(len(all_categories) / _MAX_CATEGORIES)]
    figure = Figure((max(8, 2 + 0.45 * len(plotted_categories)), 7.5), layout="constrained")
    figure.suptitle(
        title
        if plotted_categories == all_categories
        else f"{title} ({len(plotted_categories)} of {len(all_categories)} categories)"
    )
    centers, width = np.array([*range(len(plotted_categories)), len(plotted_categories) + 0.4]), 0.8 / len(series)

    def get_precisions(summary: Metrics, cutoff: int) -> list[float]:
        return [row[f"p{cutoff}"] for row in (*(summary["categories"][name] for name in plotted_categories), summary)]

    for axes, cutoff in zip(figure.subplots(len(_PLOTTED_CUTOFFS), sharex=True), _PLOTTED_CUTOFFS, strict=True):
        legend = {}
        for index, (label, summary) in enumerate(series.items()):
            left_edges = centers - 0.4 + index * width
            legend[label] = axes.bar(
                left_edges, get_precisions(summary, cutoff), width, align="edge", color=colors[index]
            )
            if baselines:
                baseline_lines = axes.hlines(
                    get_precisions(baselines[index], cutoff),
                    left_edges,
                    left_edges + width,
                    color="#d55e00",
                    linewidth=2,
                )
        _style_axes(axes).set_ylabel(f"Precision at {cutoff}")
    axes.set_xticks(
        centers, [*map(_format_tick_label, plotted_categories), "all"], rotation=40, ha="right", rotation_mode="anchor"
    )
    legend |= {"before feedback": baseline_lines} if baselines else {}
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=len(legend), frameon=False)
    return figure


def _plot_by_threshold(curves_by_method: dict[str, Metrics]) -> Figure:
    """Plot precision, recall and F-measure against the minimum score, with one subplot per method."""
    figure = Figure((1 + 3.6 * len(curves_by_method), 4), layout="constrained")
    for axes, (method, curves) in zip(
        figure.subplots(1, len(curves_by_method), squeeze=False)[0], curves_by_method.items(), strict=True
    ):
        for key, label in {"precision": "precision", "recall": "recall", "f_measure": "F-measure"}.items():
            axes.plot(curves["score"], curves[key], label=label)
        best_point = curves["best"]
        axes.plot(best_point["score"], best_point["f_measure"], "ko", markersize=5)
        _style_axes(axes).set(
            title=f"{method}: best F {best_point['f_measure']:.2f} at {best_point['score']:.2f}", xlabel="Minimum score"
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _format_tick_label(name: str) -> str:
    """Return `name` with unprintable characters replaced, truncated to 24 characters."""
    text = "".join(character if character.isprintable() else " " for character in name)
    return text if len(text) <= 24 else f"{text[:23]}…"


def _style_axes(axes: Axes) -> Axes:
    axes.set(ylim=(0, 1.02), axisbelow=True)
    axes.grid(axis="y", color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    return axes
