"""Measures the search for photographs on pages and in frames, and the indexing of a long PDF, on a temporary stack.

    python -m benchmarks.pages retrieval DIRECTORY
    python -m benchmarks.pages scaling DIRECTORY

`retrieval` places photographs of DIRECTORY in PDF files, multi-page TIFF files and GIF files. A page has random text
and up to two photographs, each 20% to 60% of its width. Other photographs are stored as ordinary images. A search by
the original file of a placed photograph succeeds if the first result names its file and its frame.

`scaling` indexes PDF files of such pages with one extract process, and uploads single photographs meanwhile.
"""

import argparse
import json
import random
import time
from collections import defaultdict
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import ImageOps

from benchmarks.speed.images import find_photos, load_rgb_image
from benchmarks.speed.meters import read_cpu_delta_s, read_cpu_s, read_peak_rss_mb, reset_peak_rss
from benchmarks.stack_requests import post_search
from lookalike.launcher.polling import wait_until
from tests.support.documents import LETTER_POINTS, Page, encode_frames, encode_pdf
from tests.support.stack import Stack, clear_user_settings

FORMATS = ("pdf", "tiff", "gif")
FRAMES_PER_FILE, QUERIES_PER_FILE = 5, 2
TIFF_DPI, GIF_SIZE = 150, (320, 240)
METHODS = ("copies", "hybrid")
TIMEOUT_S = 3600
UPLOAD_INTERVAL_S = 3


def compose_page(photo_paths, rng):
    """Return a page of text with each of up to two `photo_paths` at a random position in its own half."""
    (page_width, page_height), photos = LETTER_POINTS, []
    for path, top in zip(photo_paths, rng.sample([0, page_height / 2], 2), strict=False):
        photo = load_rgb_image(path)
        scale = min(rng.uniform(0.2, 0.6) * page_width / photo.width, (page_height / 2 - 80) / photo.height)
        width, height = photo.width * scale, photo.height * scale
        x, y = rng.uniform(40, page_width - 40 - width), top + rng.uniform(40, page_height / 2 - 40 - height)
        photos.append((photo, (x, y, width, height)))
    return Page(photos, text_seed=rng.getrandbits(32))


def generate_file(file_format, unused_paths, rng):
    """Return a file and the (frame, path) of its photographs, which are removed from `unused_paths`."""
    counts = [1 if file_format == "gif" else rng.choice([0, 1, 1, 2]) for _ in range(FRAMES_PER_FILE)]
    frame_paths = [[unused_paths.pop() for _ in range(count)] for count in counts]
    placements = [(frame, path) for frame, paths in enumerate(frame_paths) for path in paths]
    if file_format == "gif":
        frames = [ImageOps.pad(load_rgb_image(path), GIF_SIZE) for _, path in placements]
        return encode_frames(frames, "GIF"), placements
    pages = [compose_page(paths, rng) for paths in frame_paths]
    if file_format == "pdf":
        return encode_pdf(pages), placements
    return encode_frames([page.render_pixels(TIFF_DPI) for page in pages], "TIFF", compression="jpeg"), placements


def measure_retrieval(stack, photo_paths, options):
    """Return the fraction of searches whose first result is right, by method and format."""
    rng = random.Random(options.seed)
    unused_paths, files, queries = rng.sample(photo_paths, len(photo_paths)), {}, []
    for file_format in cycle(FORMATS):
        if not (count := min(options.queries - len(queries), QUERIES_PER_FILE)):
            break
        image_id = f"{len(files)}.{file_format}"
        files[image_id], placements = generate_file(file_format, unused_paths, rng)
        queries += [(file_format, image_id, *item) for item in rng.sample(placements, min(count, len(placements)))]
    results = {"files": len(files), "queries": len(queries), "single_images": min(options.singles, len(unused_paths))}
    files |= {f"single-{index}": path.read_bytes() for index, path in enumerate(unused_paths[: options.singles])}
    stack.http.put("/v1/collections/pages", json={}).raise_for_status()
    for image_id, data in files.items():
        stack.http.put(f"/v1/collections/pages/images/{image_id}", content=data).raise_for_status()
    results["failed"] = stack.wait_until_indexed("pages", TIMEOUT_S)["failed"]
    for method in METHODS:
        successes, misses, durations_s = defaultdict(list), [], []
        for file_format, image_id, frame, path in queries:
            response = post_search(stack.http, "pages", path.read_bytes(), method=method, limit=1).raise_for_status()
            durations_s.append(response.elapsed.total_seconds())
            is_found = [(hit["id"], hit["frame"]) for hit in response.json()["results"]] == [(image_id, frame)]
            for group in ("all", file_format):
                successes[group].append(is_found)
            if not is_found:
                misses.append(f"{path.name} in {image_id}, frame {frame}")
        results[method] = {group: np.mean(values).round(3) for group, values in successes.items()} | {
            "median_ms": round(1000 * np.median(durations_s)),
            "misses": misses,
        }
    return results


def measure_document(stack, name, data, photo_paths):
    """Index the PDF file `data`, and meanwhile upload one of `photo_paths` at a time and wait until it is ready."""
    path = f"/v1/collections/{name}"
    stack.http.put(path, json={"descriptors": ["wavelet"]}).raise_for_status()

    def is_finished(image_id):
        return stack.http.get(f"{path}/images/{image_id}").raise_for_status().json()["status"] != "queued"

    reset_peak_rss(stack)
    initial_cpu_s, start_time, upload_durations_s = read_cpu_s(stack), time.monotonic(), []
    stack.http.put(f"{path}/images/document", content=data).raise_for_status()
    next_upload_time = start_time
    while not is_finished("document"):
        if (upload_time := time.monotonic()) < next_upload_time:
            time.sleep(0.2)
            continue
        index = len(upload_durations_s)
        stack.http.put(f"{path}/images/{index}", content=photo_paths[index % len(photo_paths)].read_bytes())
        wait_until(lambda index=index: is_finished(index), "An upload was not indexed.", TIMEOUT_S)
        upload_durations_s.append(time.monotonic() - upload_time)
        next_upload_time = upload_time + UPLOAD_INTERVAL_S
    page_count = stack.http.get(f"{path}/images/document").json()["frame_count"]
    return {
        "file_mb": round(len(data) / 1e6, 1),
        "wall_ms_per_page": round(1000 * (time.monotonic() - start_time) / page_count),
        "extract_cpu_ms_per_page": round(1000 * read_cpu_delta_s(stack, initial_cpu_s)["extract"] / page_count),
        "extract_peak_rss_mb": round(read_peak_rss_mb(stack)["extract"]),
        "other_uploads": len(upload_durations_s),
        "other_upload_median_s": round(float(np.median(upload_durations_s)), 1),
        "other_upload_max_s": round(max(upload_durations_s), 1),
    }


def measure_scaling(stack, photo_paths, options):
    """Return the cost of each PDF file by page count, after a short file has warmed up the worker."""
    rng, results = random.Random(options.seed), {}
    for name, page_count in enumerate([3, *options.pages]):
        data = encode_pdf(compose_page([rng.choice(photo_paths)], rng) for _ in range(page_count))
        results[page_count] = measure_document(stack, name, data, photo_paths)
    return {page_count: results[page_count] for page_count in options.pages}


def main():
    """Print the results as JSON."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", choices=["retrieval", "scaling"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--queries", type=int, default=50, help="number of placed photographs to search for")
    parser.add_argument("--singles", type=int, default=100, help="number of photographs stored as ordinary images")
    parser.add_argument("--pages", type=int, nargs="+", default=[50, 500], help="page count of each PDF file")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    photo_paths = find_photos(options.directory)
    if len(photo_paths) < (required_count := FRAMES_PER_FILE * options.queries):
        parser.error(f"{options.directory} has {len(photo_paths)} images; --queries needs {required_count}")
    clear_user_settings()
    measure = measure_retrieval if options.measurement == "retrieval" else measure_scaling
    with (
        TemporaryDirectory(prefix="lookalike-bench-") as work_directory,
        Stack(Path(work_directory) / "data", LOOKALIKE_EXTRACT_WORKERS=1) as stack,
    ):
        print(json.dumps(measure(stack, photo_paths, options), indent=2))


if __name__ == "__main__":
    main()
