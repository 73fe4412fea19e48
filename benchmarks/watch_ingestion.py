"""Measures how much a watch for copies slows ingestion, on the server of LOOKALIKE_URL and LOOKALIKE_API_KEY.

    python -m benchmarks.watch_ingestion REFERENCE_COLLECTION DIRECTORY

`DIRECTORY` holds JPEG files that are unrelated to the references. One upload in `COPY_INTERVAL` is an edited reference.
The clock runs from the first upload until every image is searchable and, with the watch, checked.
"""

import argparse
import io
import json
import statistics
import time
import uuid
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

from lookalike import Client, Item
from lookalike.evaluation.transforms import COPY_TRANSFORMS, encode_jpeg

COPY_INTERVAL = 100


def create_uploads(client: Client, references: str, paths: list[Path]) -> list[Item]:
    """Return an item for each of `paths`, of which every `COPY_INTERVAL`th is replaced by a copy of a reference."""
    items, random = [Item(path.read_bytes(), str(index)) for index, path in enumerate(paths)], np.random.default_rng(0)
    indices = range(0, len(items), COPY_INTERVAL)
    for index, image, transform in zip(indices, client.images(references), cycle(COPY_TRANSFORMS.values())):
        original = Image.open(io.BytesIO(client.file(references, image.id))).convert("RGB")
        items[index] = Item(encode_jpeg(transform(original, random), 70), f"copy-{index}")
    return items


def measure_rate(client: Client, items: list[Item], references: str | None) -> tuple[float, int]:
    """Return the images per second and the match count in a new collection, with a watch if `references` is set."""
    client.create(name := f"bench-{uuid.uuid4().hex[:8]}")
    try:
        if references:
            client.watches.create(name, "copies", reference_collection=references)
            # The first check loads the index of the references.
            client.add(name, items[1:2], prefix="warm-up/")
            client.watches.wait_until_checked(name, "copies")
        start_time = time.perf_counter()
        client.add(name, items)
        match_count = client.watches.wait_until_checked(name, "copies").counts.unreviewed if references else 0
        return len(items) / (time.perf_counter() - start_time), match_count
    finally:
        client.drop(name)


def main() -> None:
    """Print the rates of each round, and the median of their ratios."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("references")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--images", type=int, default=400)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with Client() as client:
        paths = list(islice(sorted(options.directory.rglob("*.jpg")), options.images))
        items, ratios = create_uploads(client, options.references, paths), []
        for _ in range(options.rounds):
            plain_rate, _ = measure_rate(client, items, None)
            watched_rate, match_count = measure_rate(client, items, options.references)
            ratios.append(watched_rate / plain_rate)
            print(json.dumps({"without_watch": plain_rate, "with_watch": watched_rate, "matches": match_count}))
    print(json.dumps({"median_ratio": statistics.median(ratios)}))


if __name__ == "__main__":
    main()
