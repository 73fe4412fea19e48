"""Formats the metrics of an evaluation as tables."""

from collections.abc import Iterable, Iterator

from lookalike.evaluation.metrics import CUTOFFS, RECALL_CUTOFFS, Metrics

type Table = tuple[str, list[str], list[list[str]]]
"""A title, column headings and rows."""

_RANKING_HEADINGS = {f"p{cutoff}": f"P@{cutoff}" for cutoff in CUTOFFS} | {"map": "mAP"}
_RECALL_HEADINGS = {f"r{cutoff}": f"R@{cutoff}" for cutoff in RECALL_CUTOFFS}


def get_protocol_metrics(metrics: Metrics, protocol: str) -> dict[str, Metrics]:
    """Return the results of `protocol` by method, for the methods on which it was run."""
    return {method: results[protocol] for method, results in metrics["methods"].items() if protocol in results}


def build_tables(metrics: Metrics) -> Iterator[Table]:
    """Yield the tables of each protocol that has results in `metrics`."""
    if rows := get_protocol_metrics(metrics, "rank"):
        yield _build_table("First ranking", "method", _RANKING_HEADINGS, rows)
        rows = {method: curves["best"] for method, curves in get_protocol_metrics(metrics, "thresholds").items()}
        headings = _derive_headings(["score", "precision", "recall", "f_measure"])
        yield _build_table("Best threshold", "method", headings, rows)
    for protocol, title, headings in (
        ("category_names", "Search by category names", _RANKING_HEADINGS),
        ("captions", "Search by captions", _RECALL_HEADINGS),
    ):
        if query_count := metrics.get(protocol, {}).get("queries"):
            yield _build_table(f"{title} ({query_count:,})", "model", headings, {metrics["model"]: metrics[protocol]})
    for method, stages in get_protocol_metrics(metrics, "feedback").items():
        yield _build_table(f"Feedback with {method}, without the labeled images", "stage", _RANKING_HEADINGS, stages)
    if rows := get_protocol_metrics(metrics, "box"):
        yield _build_table("Search by a box", "method", _RANKING_HEADINGS | {"located": "located"}, rows)
    if rows := get_protocol_metrics(metrics, "robustness"):
        yield _build_table("P@20 of transformed queries", "method", _derive_headings(next(iter(rows.values()))), rows)
    rows = {name: {"fraction": value} for name, value in metrics.get("copies", {}).items() if name != "alarms"}
    if "photos" in metrics:
        rows["photos"] = {"fraction": metrics["photos"]["found"]}
    if rows:
        yield _build_table("Copies", "metric", _derive_headings(["fraction"]), rows)
    if duplicate_metrics := metrics.get("duplicates"):
        headings = _derive_headings(["precision", "recall", "seconds"])
        yield _build_table("Duplicate groups", "unit", headings, {"pairs": duplicate_metrics})


def _derive_headings(keys: Iterable[str]) -> dict[str, str]:
    return {key: key.replace("_", "-") for key in keys}


def _build_table(title: str, row_heading: str, headings: dict[str, str], rows: dict[str, Metrics]) -> Table:
    """Format `rows` with a first column of row names, and one column for each metric key in `headings`."""
    cells = [
        [name, *("-" if row[key] is None else f"{row[key]:.3f}" for key in headings)] for name, row in rows.items()
    ]
    return title, [row_heading, *headings.values()], cells
