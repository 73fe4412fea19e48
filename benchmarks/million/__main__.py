"""Builds a large collection in a dedicated data directory, and measures searches in it.

python -m benchmarks.million build DATA PHOTOS...     once; about 35 GB
python -m benchmarks.million peer DATA PHOTOS...      optional: the same vectors in Qdrant Edge
python -m benchmarks.million measure DATA PHOTOS...
"""

import argparse
import json
import os
import random
from pathlib import Path

import faiss

from benchmarks.features import create_descriptors
from benchmarks.million import building, comparison, recall, searching
from benchmarks.speed.images import find_photos
from benchmarks.speed.meters import Results
from benchmarks.speed.plots import save_plot
from lookalike.descriptors.registry import create_generation
from lookalike.models import CollectionOptions
from lookalike_query.index.local import vector_space
from lookalike_query.index.local.snapshots import SNAPSHOT_FILE, SnapshotStore
from lookalike_query.index.local.view import LocalView
from tests.support.stack import Stack, clear_user_settings


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["build", "peer", "measure"])
    parser.add_argument("data", type=Path, help="the stack's data directory")
    parser.add_argument("photos", type=Path, nargs="+", help="directories of photos")
    parser.add_argument("--images", type=int, default=1_000_000, help="number of images in the collection")
    parser.add_argument("--real", type=int, default=500, help="number of photos to upload unmodified")
    parser.add_argument("--crops", type=int, default=2000, help="number of crops to blend with the other photos")
    parser.add_argument(
        "--queries", type=int, default=30, help="searches of each kind in a round; four times as many by id"
    )
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of these")
    parser.add_argument("--baseline", type=Path, help="data directory of another version's running stack to compare")
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results/million.json"))
    return parser.parse_args()


def open_view(data_directory: Path) -> LocalView:
    """Load the index of a stopped stack from its snapshot, and encode the rows that its codes lack."""
    descriptors = create_descriptors(create_generation(CollectionOptions()).descriptors)
    (snapshot_path,) = data_directory.glob(f"index/0/*/*/{SNAPSHOT_FILE}")
    index = SnapshotStore.load_snapshot(snapshot_path.parent, descriptors).index
    for space, vectors in index.iterate_spaces():
        if space.codes:
            vector_space.extend_codes(space.codes, vectors)
    return index.view


def create_stack(options: argparse.Namespace) -> Stack:
    return Stack(
        options.data, LOOKALIKE_ALLOWED_PATHS=",".join(str(directory.resolve()) for directory in options.photos)
    )


def run_measurements(options: argparse.Namespace, photos: list[Path]) -> Results:
    """Measure the index directly, then searches through a running stack."""
    faiss.omp_set_num_threads(1)
    view, rng = open_view(options.data), random.Random(0)
    image_ids = list(map(view.get_id, view.list_rows().tolist()))
    real_ids = [image_id for image_id in image_ids if image_id.startswith("real/")]
    blend_ids = [image_id for image_id in image_ids if image_id.startswith("blend/")]
    rows = view.find_rows(rng.choice(ids) for _ in range(100) for ids in (real_ids, blend_ids))
    figures = {
        "images": view.size,
        "cores": os.process_cpu_count(),
        "build": json.loads((options.data / "built").read_text()),
    }
    figures["index"] = recall.measure_recall(view, rows, options.data / "qdrant", options.rounds)
    for name, result in figures["index"].items():
        print(name, result, flush=True)
    del view
    with create_stack(options) as stack:
        originals = building.split_photos(photos, len(real_ids))[0]
        searcher = searching.Searcher(stack, photos, originals, rng.sample(blend_ids, 5000))
        figures["restart_s"] = searching.measure_restart_s(searcher)
        figures["http"] = searching.measure_http_searches(searcher, options.queries, options.rounds)
        figures["by_id"] = searching.measure_client_and_command(searcher, options.queries)
        figures["copies_found"] = searching.measure_copy_recall(searcher, options.queries)
        if options.baseline:
            with comparison.connect_to_baseline(options.baseline) as baseline:
                figures["baseline"] = comparison.compare_searches(searcher, baseline, options.queries, options.rounds)
        figures["catalogue_ms"] = searching.measure_catalog_requests(stack)
        figures["rss_anon_mb"] = building.read_anonymous_rss_mb(stack.pids["query"])
        stack.stop()
    return figures


def main() -> None:
    """Run the step that the command line names."""
    options = parse_arguments()
    clear_user_settings()
    photos = [photo for directory in options.photos for photo in find_photos(directory.resolve())]
    if options.step == "build":
        with create_stack(options) as stack:
            figures = building.build_collection(stack, photos, options.images, options.real, options.crops)
            (options.data / "built").write_text(json.dumps(figures))
            stack.stop()
    elif options.step == "peer":
        recall.build_qdrant_shard(open_view(options.data), options.data / "qdrant")
    else:
        figures = run_measurements(options, photos)
        print({name: figures[name] for name in ("restart_s", "rss_anon_mb", "by_id", "copies_found", "catalogue_ms")})
        options.results.parent.mkdir(parents=True, exist_ok=True)
        options.results.write_text(json.dumps(figures, indent=2) + "\n")
        save_plot("million", figures, options.results.parent)


if __name__ == "__main__":
    main()
