"""Alternates searches between this version and another one, which serves its own million-image collection."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx

from benchmarks.million.building import COLLECTION_NAME
from benchmarks.million.searching import Query, Searcher
from benchmarks.speed.meters import Results, compute_medians, compute_percentiles, measure_duration_s
from benchmarks.stack_requests import post_search
from lookalike.launcher.data_directory import DataDirectory


def connect_to_baseline(data_directory: Path) -> httpx.Client:
    """Return a client for the running stack on `data_directory`."""
    directory = DataDirectory(data_directory)
    headers = {"Authorization": f"Bearer {directory.admin_key.read_text().strip()}"}
    return httpx.Client(base_url=directory.url.read_text().strip(), headers=headers, timeout=60, trust_env=False)


def measure_search_s(http_client: httpx.Client, query: Query) -> float:
    """Return the duration of a successful search for `query`."""
    return measure_duration_s(lambda: post_search(http_client, COLLECTION_NAME, **query).raise_for_status())


def compare_searches(searcher: Searcher, baseline: httpx.Client, query_count: int, round_count: int) -> Results:
    """Return the latencies of both versions for each pair of searches, and this version's over the baseline's.

    A first round, which is not counted, loads the models and fills the page cache for both.
    """

    def measure_round(build_own: Callable[[], Query], build_baseline: Callable[[], Query], count: int) -> Results:
        durations_s = [
            (measure_search_s(searcher.stack.http, build_own()), measure_search_s(baseline, build_baseline()))
            for _ in range(count)
        ]
        own, other = map(compute_percentiles, zip(*durations_s, strict=True))
        return {"own": own, "baseline": other, "ratio": {name[:3]: own[name] / other[name] for name in own}}

    pairs: dict[str, tuple[Callable[[], Query], Callable[[], Query], int]] = {
        "hybrid by id, regions by id": (
            searcher.build_id_query,
            partial(searcher.build_id_query, method="regions"),
            8 * query_count,
        ),
        "text, regions by 1 MP file": (
            searcher.build_text_query,
            lambda: searcher.build_file_query() | {"method": "regions"},
            query_count,
        ),
        "copies by file": (searcher.build_copies_query, searcher.build_copies_query, query_count // 2),
        "copies by edited file": (searcher.build_edited_copy_query, searcher.build_edited_copy_query, query_count),
    }
    results = {}
    for name, pair in pairs.items():
        results[name] = compute_medians([measure_round(*pair) for _ in range(round_count + 1)][1:])
        print(name, results[name], flush=True)
    return results
