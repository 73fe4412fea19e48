"""Measures the latency of each operation through HTTP, the client and the command."""

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.speed.context import BenchmarkContext, wait_until_idle
from benchmarks.speed.images import append_nonce, create_mosaic, load_rgb_image
from benchmarks.speed.meters import Results, compute_percentiles, measure_duration_s, read_peak_rss_mb, reset_peak_rss
from benchmarks.stack_requests import generate_texts, post_search, run_command

type Search = dict[str, Any]
"""The fields of a query, and under `file` the path of a query image to upload."""


def build_scenarios(context: BenchmarkContext) -> dict[str, Callable[[Path], Search]]:
    """Return, by scenario name, a function that builds a search from the path of an indexed image.

    A search without a `method` uses the default, `hybrid`.
    """
    image_ids, rng = [path.name for path in context.small_images], random.Random(0)
    texts = generate_texts()
    for megapixels, size in {1: (1200, 900), 12: (4000, 3000)}.items():
        create_mosaic(context.photos, size, 0).save(context.work_directory / f"{megapixels}.jpg", quality=90)

    def compute_center_box(path: Path) -> dict[str, int]:
        with Image.open(path) as image:
            width, height = image.size
        return {"x": width // 4, "y": height // 4, "width": width // 2, "height": height // 2}

    def build_feedback_search(path: Path) -> Search:
        """Return a search with the top 15 matches of `path` as positives, and 15 random other images as negatives."""
        positive_ids = [match.id for match in context.client.search(context.search_collection, id=path.name, limit=15)]
        other_ids = sorted({*image_ids} - {path.name, *positive_ids})
        return {"id": path.name, "positive": positive_ids, "negative": rng.sample(other_ids, min(15, len(other_ids)))}

    def build_text_feedback_search(path: Path) -> Search:
        search = build_feedback_search(path)
        return {"text": next(texts), "positive": search["positive"], "negative": search["negative"]}

    def write_rotated_copy(path: Path) -> Path:
        rotated_path = context.work_directory / f"rotated-{path.stem}.jpg"
        load_rgb_image(path).rotate(30).save(rotated_path, quality=70)
        return rotated_path

    return {
        "id": lambda path: {"id": path.name},
        "id, 1,000 results": lambda path: {"id": path.name, "limit": 1000},
        "filter": lambda path: {"id": path.name, "filter": {"category": 3}},
        "group_by": lambda path: {"id": path.name, "group_by": "product"},
        "file": lambda path: {"file": path},
        "file, 1 MP": lambda _: {"file": context.work_directory / "1.jpg"},
        "file, 12 MP": lambda _: {"file": context.work_directory / "12.jpg"},
        "box": lambda path: {"id": path.name, "box": compute_center_box(path)},
        "feedback, 30 labels": build_feedback_search,
        "text": lambda _: {"text": next(texts)},
        "text, 30 labels": build_text_feedback_search,
        "regions": lambda path: {"id": path.name, "method": "regions"},
        "regions by file": lambda path: {"file": path, "method": "regions"},
        "regions, 30 labels": lambda path: build_feedback_search(path) | {"method": "regions"},
        "copies by id": lambda path: {"id": path.name, "method": "copies"},
        "copies by file": lambda path: {"file": write_rotated_copy(path), "method": "copies"},
        "sectors": lambda path: {"id": path.name, "method": "sectors"},
        "sectors, 30 labels": lambda path: build_feedback_search(path) | {"method": "sectors"},
        "wavelet": lambda path: {"id": path.name, "method": "wavelet"},
    }


def search_via_http(context: BenchmarkContext, search: Search) -> None:
    """Send `search` as an HTTP request."""
    query = {name: value for name, value in search.items() if name != "file"}
    content = search["file"].read_bytes() if "file" in search else None
    post_search(context.stack.http, context.search_collection, content, **query).raise_for_status()


def search_via_client(context: BenchmarkContext, search: Search) -> None:
    """Send `search` with `Client.search`."""
    query = {name: value for name, value in search.items() if name != "file"}
    context.client.search(context.search_collection, search.get("file"), **query)


def search_via_command(context: BenchmarkContext, search: Search) -> None:
    """Send `search` with `lookalike search`."""
    arguments = []
    for name, value in search.items():
        match name:
            case "file":
                arguments.append(value)
            case "positive" | "negative":
                arguments += [f"--{'like' if name == 'positive' else 'unlike'}={image_id}" for image_id in value]
            case "box":
                arguments.append(f"--box={','.join(map(str, value.values()))}")
            case _:
                arguments.append(f"--{name.replace('_', '-')}={json.dumps(value) if name == 'filter' else value}")
    run_command(context.stack, "search", context.search_collection, *arguments)


def measure_searches(context: BenchmarkContext) -> Results:
    """Measure the latency percentiles of each search scenario through each interface."""
    query_count, rng, scenarios = context.options.queries, random.Random(0), build_scenarios(context)
    interfaces = {
        "http": (search_via_http, query_count),
        "client": (search_via_client, max(1, query_count // 5)),
        "command": (search_via_command, 1),
    }
    for build_search in scenarios.values():
        search_via_http(context, build_search(context.small_images[0]))
    wait_until_idle(context.stack)

    def bypass_cache(search: Search) -> Search:
        """Return `search` with its file, if any, replaced by a copy with a nonce."""
        if "file" not in search:
            return search
        copy_path = context.work_directory / f"uncached{search['file'].suffix}"
        copy_path.write_bytes(append_nonce(search["file"].read_bytes()))
        return search | {"file": copy_path}

    def measure_scenario(build_search: Callable[[Path], Search]) -> Results:
        return {
            name: compute_percentiles(
                measure_duration_s(send_search, context, bypass_cache(build_search(path)))
                for path in rng.choices(context.small_images, k=count)
            )
            for name, (send_search, count) in interfaces.items()
        }

    reset_peak_rss(context.stack)
    results = context.run_rounds(
        lambda: {name: measure_scenario(build_search) for name, build_search in scenarios.items()}
    )
    return {"images": len(context.small_images), "features": results, "peak_mb": read_peak_rss_mb(context.stack)}


def measure_image_operations(context: BenchmarkContext) -> Results:
    """Measure the client operations other than search, and the startup time of the command."""
    client, collection_name, rng = context.client, context.search_collection, random.Random(0)
    operations: dict[str, Callable[[str], object]] = {
        "get": lambda image_id: client.image(collection_name, image_id),
        "list 100": lambda image_id: next(client.images(collection_name, after=image_id), None),
        "thumbnail": lambda image_id: client.thumbnail(collection_name, image_id),
        "original": lambda image_id: client.file(collection_name, image_id),
        "patch": lambda image_id: client.patch(collection_name, image_id, {"seen": rng.random()}),
    }

    def measure_round() -> Results:
        image_ids = [path.name for path in rng.choices(context.small_images, k=context.options.queries)]
        return {
            **{
                name: compute_percentiles(measure_duration_s(operation, image_id) for image_id in image_ids)
                for name, operation in operations.items()
            },
            "help_s": measure_duration_s(run_command, context.stack, "--help"),
            "add_again_s": measure_duration_s(
                run_command, context.stack, "add", collection_name, context.small_images[0].parent
            ),
        }

    results = context.run_rounds(measure_round)
    # Measured once, because a second run would reuse cached results.
    duplicates_s = measure_duration_s(lambda: client.wait(client.find_duplicates(collection_name)))
    return {"images": len(context.small_images), **results, "duplicates_s": round(duplicates_s, 1)}
