"""Measures sequential searches, catalog requests and a restart of the query service."""

import json
import os
import random
import signal
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.million.building import COLLECTION_NAME, FILTERS
from benchmarks.speed.images import append_nonce, load_rgb_image
from benchmarks.speed.meters import (
    Results,
    compute_medians,
    compute_percentiles,
    measure_duration_s,
    read_cpu_delta_s,
    read_cpu_s,
)
from benchmarks.stack_requests import generate_texts, post_search, run_command
from lookalike import Client
from lookalike.evaluation.transforms import COPY_TRANSFORMS, encode_jpeg, transform_image
from tests.support.stack import Stack

type Query = dict[str, Any]
"""The fields of a search request, and under `content` the bytes of a query image to upload."""

COLLECTION_PATH = f"/v1/collections/{COLLECTION_NAME}"
SEARCH_PROGRAMS = ("gateway", "mongodb", "redis", "query", "feedback")
RESTART_TIMEOUT_S = 600


class Searcher:
    """Builds, sends and times random queries. No file or box is sent twice, so all miss the feature cache."""

    def __init__(self, stack: Stack, photos: list[Path], originals: dict[str, Path], blend_ids: list[str]) -> None:
        self.stack, self.photos, self.originals = stack, photos, originals
        self.real_ids, self.blend_ids = list(originals), blend_ids
        self.rng, self.texts = random.Random(), generate_texts()

    def send_query(self, **query: Any) -> list[str]:
        """Send `query` by HTTP, assert that the page of results is full, and return the result ids."""
        results = post_search(self.stack.http, COLLECTION_NAME, **query).raise_for_status().json()["results"]
        assert len(results) == query.get("limit", 20) or query.get("method") == "copies", query
        return [result["id"] for result in results]

    def build_id_query(self, **fields: Any) -> Query:
        """Return a query with `fields` by the id of a real image or a blend, with equal probability."""
        return {"id": self.rng.choice(self.rng.choice([self.real_ids, self.blend_ids]))} | fields

    def build_file_query(self) -> Query:
        """Return a query by a 1 MP JPEG."""
        image = load_rgb_image(self.rng.choice(self.photos)).resize((1155, 866))
        return {"content": append_nonce(encode_jpeg(image, 90))}

    def build_copies_query(self) -> Query:
        """Return a `copies` query by the file of a photo."""
        return {"content": append_nonce(self.rng.choice(self.photos).read_bytes()), "method": "copies"}

    def build_edited_copy_query(self) -> Query:
        """Return a `copies` query by a randomly transformed copy of a real image."""
        path, transform = self.originals[self.rng.choice(self.real_ids)], self.rng.choice([*COPY_TRANSFORMS.values()])
        return {
            "content": append_nonce(transform_image(path, transform, np.random.default_rng(), 75)),
            "method": "copies",
        }

    def build_text_query(self) -> Query:
        """Return a query by a new text."""
        return {"text": next(self.texts)}

    def build_box_query(self) -> Query:
        """Return a query by a random box with a quarter of the area of a real image."""
        response = self.stack.http.get(f"{COLLECTION_PATH}/images/{self.rng.choice(self.real_ids)}")
        image = response.raise_for_status().json()
        width, height = image["width"] / 2, image["height"] / 2
        origin = {"x": self.rng.uniform(0, width), "y": self.rng.uniform(0, height)}
        return {"id": image["id"], "box": origin | {"width": width, "height": height}}

    def build_feedback_query(self, **fields: Any) -> Query:
        """Return a query by id that labels the first 15 of 200 results positive and the last 15 negative."""
        query = self.build_id_query(**fields)
        result_ids = self.send_query(**query, limit=200)
        return query | {"positive": result_ids[:15], "negative": result_ids[-15:]}

    def measure_latency(self, build_query: Callable[[], Query], query_count: int, round_count: int) -> Results:
        """Return latency percentiles, and each program's mean CPU time per search, which depends less on load."""
        self.send_query(**build_query())
        rounds = [[build_query() for _ in range(query_count)] for _ in range(round_count)]
        initial_cpu_s = read_cpu_s(self.stack)
        latencies = compute_medians(
            [
                compute_percentiles(measure_duration_s(partial(self.send_query, **query)) for query in queries)
                for queries in rounds
            ]
        )
        cpu_ms = {
            name: round(cpu_s * 1000 / (query_count * round_count), 1)
            for name, cpu_s in read_cpu_delta_s(self.stack, initial_cpu_s).items()
            if name in SEARCH_PROGRAMS
        }
        return latencies | {"cpu_ms": cpu_ms}


def measure_http_searches(searcher: Searcher, query_count: int, round_count: int) -> Results:
    """Measure each search scenario by HTTP, with a multiple of `query_count` queries that depends on its cost."""
    scenarios: dict[str, tuple[Callable[[], Query], int]] = {
        f"hybrid by id, filter {name}": (partial(searcher.build_id_query, filter=metadata_filter), 4 * query_count)
        for name, metadata_filter in FILTERS.items()
    }
    scenarios |= {
        "hybrid by id, grouped": (partial(searcher.build_id_query, group_by="sku"), query_count),
        "hybrid by id, limit 1000": (partial(searcher.build_id_query, limit=1000), query_count // 2),
        "hybrid by 1 MP file": (searcher.build_file_query, query_count),
        "hybrid feedback, 30 labels": (searcher.build_feedback_query, query_count),
        "hybrid box": (searcher.build_box_query, query_count),
        "text": (searcher.build_text_query, query_count),
        "regions by id": (partial(searcher.build_id_query, method="regions"), query_count),
        "sectors by id": (partial(searcher.build_id_query, method="sectors"), query_count),
        "sectors feedback, 30 labels": (partial(searcher.build_feedback_query, method="sectors"), query_count // 2),
        "wavelet by id": (partial(searcher.build_id_query, method="wavelet"), query_count),
        "wavelet feedback, 30 labels": (partial(searcher.build_feedback_query, method="wavelet"), query_count // 2),
        "copies by file": (searcher.build_copies_query, query_count // 4),
        "copies by edited file": (searcher.build_edited_copy_query, query_count // 2),
    }
    results = {}
    for name, (build_query, scenario_query_count) in scenarios.items():
        results[name] = searcher.measure_latency(build_query, max(scenario_query_count, 1), round_count)
        print(name, results[name], flush=True)
    return results


def measure_client_and_command(searcher: Searcher, query_count: int) -> Results:
    """Measure the latency of a search by id through the client and the command."""
    stack, query_ids = searcher.stack, [searcher.build_id_query()["id"] for _ in range(query_count)]
    with Client(stack.url, stack.key) as client:
        interfaces: dict[str, Callable[[str], object]] = {
            "client": lambda query_id: client.search(COLLECTION_NAME, id=query_id),
            "command": lambda query_id: run_command(stack, "search", COLLECTION_NAME, "--id", query_id),
        }
        return {
            name: compute_medians(
                [compute_percentiles(measure_duration_s(send_search, query_id) for query_id in query_ids)]
            )
            for name, send_search in interfaces.items()
        }


def measure_copy_recall(searcher: Searcher, image_count: int) -> Results:
    """Return, for each transform, the fraction of `image_count` originals that rank first for their copy."""
    originals = dict(islice(searcher.originals.items(), image_count))
    rng, recalls = np.random.default_rng(0), {}
    for name, transform in COPY_TRANSFORMS.items():
        hit_count = sum(
            searcher.send_query(content=transform_image(path, transform, rng, 75), method="copies", limit=1)
            == [image_id]
            for image_id, path in originals.items()
        )
        recalls[name] = hit_count / len(originals)
    return recalls


def measure_catalog_requests(stack: Stack) -> Results:
    """Return the latency in milliseconds of the requests that the catalog serves without the query service."""
    filters = FILTERS | {"one sku": {"sku": 7}, "none": {"price": {"lt": 0}}}
    list_parameters = {"list": {}, "list failed": {"status": "failed"}} | {
        f"list, filter {name}": {"filter": json.dumps(metadata_filter)}
        for name, metadata_filter in filters.items()
        if metadata_filter
    }
    requests = {"counts": (COLLECTION_PATH, {}), "status": ("/v1/status", {}), "metrics": ("/metrics", {})}
    requests |= {name: (f"{COLLECTION_PATH}/images", parameters) for name, parameters in list_parameters.items()}

    def send_request(path: str, parameters: dict[str, str]) -> None:
        stack.http.get(path, params=parameters).raise_for_status()

    return {name: round(1000 * measure_duration_s(send_request, *request), 1) for name, request in requests.items()}


def measure_restart_s(searcher: Searcher) -> float:
    """Kill the query service with SIGKILL, and return the seconds until the next successful search."""
    start_time = time.perf_counter()
    os.kill(searcher.stack.pids["query"], signal.SIGKILL)
    time.sleep(0.5)
    while not post_search(searcher.stack.http, COLLECTION_NAME, **searcher.build_id_query()).is_success:
        assert time.perf_counter() - start_time < RESTART_TIMEOUT_S, "The query service did not restart."
        time.sleep(0.2)
    return round(time.perf_counter() - start_time, 1)
