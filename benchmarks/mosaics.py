"""Measures the retrieval of 300 px crops from 4,000 px mosaics, on a temporary stack.

    python -m benchmarks.mosaics DIRECTORY

Each mosaic consists of 8 × 8 images from DIRECTORY, none used twice. Crops are taken at uniformly random positions,
including tile borders and featureless areas, and sent as JPEG files. A crop is found if its mosaic ranks first and
the returned box has an IoU of at least 0.5 with the true box.
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageOps

from benchmarks.speed.images import find_photos, load_rgb_image
from benchmarks.speed.meters import compute_percentiles
from benchmarks.stack_requests import post_search
from lookalike.evaluation.metrics import compute_iou
from lookalike.evaluation.protocols import MIN_IOU
from lookalike.evaluation.transforms import encode_jpeg
from tests.support.stack import Stack, clear_user_settings

MOSAIC_SIDE, TILES_PER_SIDE, CROP_SIDE = 4000, 8, 300
JPEG_QUALITY = 85


def generate_mosaics(photos, mosaic_count, crops_per_mosaic):
    """Return the mosaics' JPEG bytes by id, and the crops as (mosaic id, x, y, JPEG bytes)."""
    rng, tile_side = np.random.default_rng(0), MOSAIC_SIDE // TILES_PER_SIDE
    unused_photos, mosaics, crops = iter(rng.permutation(photos)), {}, []
    for mosaic_id in map(str, range(mosaic_count)):
        mosaic = Image.new("RGB", (MOSAIC_SIDE, MOSAIC_SIDE))
        for row, column in np.ndindex(TILES_PER_SIDE, TILES_PER_SIDE):
            tile = ImageOps.fit(load_rgb_image(next(unused_photos)), (tile_side, tile_side))
            mosaic.paste(tile, (column * tile_side, row * tile_side))
        mosaics[mosaic_id] = encode_jpeg(mosaic, JPEG_QUALITY)
        for x, y in rng.integers(MOSAIC_SIDE - CROP_SIDE, size=(crops_per_mosaic, 2)).tolist():
            crop = mosaic.crop((x, y, x + CROP_SIDE, y + CROP_SIDE))
            crops.append((mosaic_id, x, y, encode_jpeg(crop, JPEG_QUALITY)))
    return mosaics, crops


def measure_crop_searches(stack, collection_name, crops, **query):
    """Search by each of `crops`, and return top-1 accuracy, localization accuracy and latency percentiles."""
    top_hits, box_hits, durations_s = [], [], []
    for mosaic_id, x, y, content in crops:
        start_time = time.perf_counter()
        response = post_search(stack.http, collection_name, content, **query)
        durations_s.append(time.perf_counter() - start_time)
        top_result = response.raise_for_status().json()["results"][0]
        box = tuple(top_result["box"][key] for key in ("x", "y", "width", "height"))
        top_hits.append(top_result["id"] == mosaic_id)
        box_hits.append(top_hits[-1] and compute_iou(box, (x, y, CROP_SIDE, CROP_SIDE)) >= MIN_IOU)
    latencies_ms = {name: value.round() for name, value in compute_percentiles(durations_s).items()}
    return {"mosaic_first": np.mean(top_hits).round(3), "found": np.mean(box_hits).round(3)} | latencies_ms


def measure_detail_level(stack, detail, mosaics, crops):
    """Index `mosaics` at `detail`, and measure searches by `crops` with and without a box."""
    start_time = time.perf_counter()
    stack.index_images(detail, mosaics, descriptors=["regions"], detail=detail)
    indexing_s = round((time.perf_counter() - start_time) / len(mosaics), 2)
    # The query service caches features by file content, so the second pass appends a byte to each file.
    uncached_crops = [(*location, content + b"\0") for *location, content in crops]
    box = {"x": 0, "y": 0, "width": CROP_SIDE, "height": CROP_SIDE}
    return {
        "seconds_a_mosaic": indexing_s,
        "with_a_box": measure_crop_searches(stack, detail, crops, box=box),
        "without_a_box": measure_crop_searches(stack, detail, uncached_crops),
    }


def main():
    """Print the results for each detail level as JSON."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--mosaics", type=int, default=10, help="number of mosaics")
    parser.add_argument("--crops", type=int, default=20, help="number of crops per mosaic")
    parser.add_argument("--detail", nargs="+", choices=["high", "normal"], default=["high", "normal"])
    options = parser.parse_args()
    photos = find_photos(options.directory)
    if len(photos) < (required_count := options.mosaics * TILES_PER_SIDE**2):
        parser.error(
            f"{options.directory} has {len(photos)} images; --mosaics {options.mosaics} needs {required_count}"
        )
    mosaics, crops = generate_mosaics(photos, options.mosaics, options.crops)
    clear_user_settings()
    with TemporaryDirectory(prefix="lookalike-bench-") as work_directory, Stack(Path(work_directory) / "data") as stack:
        results = {detail: measure_detail_level(stack, detail, mosaics, crops) for detail in options.detail}
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
