"""Benchmarks a temporary stack, and writes each section's results and plot. Each value is the median of the rounds."""

import argparse
import json
import os
import platform
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed import footprint, ingestion, latency, load
from benchmarks.speed.context import BenchmarkContext
from benchmarks.speed.images import find_photos
from benchmarks.speed.meters import Results
from benchmarks.speed.plots import save_plot
from demo.samples import write_photos
from tests.support.stack import clear_user_settings

SECTIONS: dict[str, Callable[[BenchmarkContext], Results]] = {
    "idle": footprint.measure_idle_usage,
    "search": latency.measure_searches,
    "upkeep": latency.measure_image_operations,
    "ingest": ingestion.measure_small_images,
    "ingest-large": ingestion.measure_large_images,
    "contention": load.measure_contention,
    "scaling": ingestion.measure_worker_scaling,
    "huge": footprint.measure_huge_image,
    "soak": load.run_soak_test,
}


def parse_options() -> argparse.Namespace:
    """Parse and validate the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, default=list(SECTIONS), help="sections to run")
    parser.add_argument(
        "--photos",
        type=Path,
        default=os.environ.get("PHOTOS") or None,
        help="directory of photos; by default, crops of the samples",
    )
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results"), help="output directory")
    parser.add_argument("--rounds", type=int, default=3, help="number of measurements per value")
    parser.add_argument(
        "--images", type=int, default=1000, help="number of small images to search, and to ingest by HTTP"
    )
    parser.add_argument("--batch", type=int, default=300, help="number of small images in each other ingestion")
    parser.add_argument("--large", type=int, default=80, help="number of 12 MP images")
    parser.add_argument("--queries", type=int, default=40, help="number of searches per scenario and round")
    parser.add_argument("--idle-s", type=float, default=20, help="duration of one idle round")
    parser.add_argument("--soak-s", type=float, default=600, help="duration of the soak test")
    options = parser.parse_args()
    if options.photos and not find_photos(options.photos):
        parser.error(f"{options.photos} contains no JPEG, PNG or WebP files")
    return options


def main() -> None:
    """Run the selected sections, and write their results."""
    options = parse_options()
    clear_user_settings()
    options.results.mkdir(parents=True, exist_ok=True)
    machine = {"cores": os.process_cpu_count(), "system": platform.platform(), "python": platform.python_version()}
    with TemporaryDirectory(prefix="lookalike-bench-") as work_directory:
        options.photos = options.photos or write_photos(Path(work_directory) / "samples")
        with BenchmarkContext(options, Path(work_directory)) as context:
            for section in options.sections:
                start_time = time.monotonic()
                results = SECTIONS[section](context)
                record = {"machine": machine, "photos": options.photos.name, "rounds": options.rounds, **results}
                (options.results / f"{section}.json").write_text(json.dumps(record, indent=2))
                save_plot(section, results, options.results)
                print(json.dumps({section: {name: results[name] for name in results if name != "samples"}}), flush=True)
                print(f"{section} took {time.monotonic() - start_time:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
