"""The time and memory of a scan of unchanged files, against `find` and one read of their image records.

Run `python -m benchmarks.rescan`. It starts its own databases, and creates the records without extraction.
"""

import argparse
import hashlib
import multiprocessing
import resource
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import batched
from pathlib import Path

import psutil

from lookalike.domain.records import ImageRecord, Upload, generate_id, generate_token, get_current_time, make_image_key
from lookalike.domain.sources import SourceFile
from lookalike.ingestion.scanning.service import SourceService
from lookalike.ingestion.submission import SubmissionService
from lookalike.launcher.databases import open_databases
from lookalike.messaging.broker import Broker
from lookalike.models import SourceOptions
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.factory import open_file_store
from lookalike.storage.locations.base import ListingReport
from lookalike.storage.locations.factory import open_location
from lookalike.storage.repositories.images import build_image_document
from lookalike.storage.repositories.source_files import SourceFileRepository
from tests.support.catalog_builder import build_generation
from tests.support.stack import clear_user_settings


def create_service(settings, catalog):
    files, broker = open_file_store(settings), Broker(settings)
    return SourceService(settings, catalog, files, broker, SubmissionService(settings, catalog, files, broker))


def create_source(settings, catalog, directory, file_count, files_per_directory):
    """Write `file_count` files under `directory`, and return a source that has a record and an image for each."""
    for number in range(file_count):
        path = directory / f"{number // files_per_directory:04}" / f"IMG_{number:07}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"%d" % number)
    uid = catalog.collections.create_collection(generate_id(), build_generation("wavelet")).uid
    options = SourceOptions(path=str(directory), interval_s=None, prune=True)
    source = create_service(settings, catalog).put_source(uid, "library", options)
    for batch in batched(open_location(source, settings).list_files(ListingReport()), 5000, strict=False):
        files, documents = [], []
        for name, stamp, path in batch:
            data, key = Path(path).read_bytes(), make_image_key(uid, name)
            fields = {"path": path, "stamp": stamp, "sha256": hashlib.sha256(data).hexdigest()}
            files.append(SourceFile(id=name, scope=source.scope, size=len(data), first_scan=0, **fields))
            upload = Upload(token=generate_token(uid, key), bytes=len(data), width=1, height=1, **fields)
            image = ImageRecord(
                key=key,
                collection=uid,
                id=name,
                status="ready",
                upload=upload,
                live=upload,
                updated_at=get_current_time(),
            )
            documents.append(build_image_document(image.copy_with(origin=source.origin)))
        SourceFileRepository(catalog.database, source).write_files(files)
        catalog.database.images.insert_many(documents)
    return source


def run_scan(service, catalog, source):
    """Run one scan from its request to its end, and return the number of files."""
    job = service.request_scan(source)
    service.run_scan(catalog.leases["scan"].acquire_lease())
    job = catalog.jobs.get_job(job.id)
    assert (job.status, job.error, job.scan.added, job.scan.changed) == ("finished", None, 0, 0)
    return job.scan.files


def measure_memory(settings, source):
    """Return the megabytes by which one scan raises the peak resident memory. Call it in a new process."""
    with closing(Catalog(settings)) as catalog:
        service = create_service(settings, catalog)
        service.request_scan(source)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        initial_bytes = psutil.Process().memory_info().rss
        run_scan(service, catalog, source)
        peak_line = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
        return (int(peak_line.split()[1]) * 1024 - initial_bytes) / 1e6


def measure_times(operations, repeat_count, mongodb):
    """Run `operations` in turn `repeat_count` times, and return the median wall and CPU seconds of each, by name.

    CPU time includes child processes and the process `mongodb`.
    """

    def read_clocks():
        child_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return time.perf_counter(), time.process_time() + child_s + sum(mongodb.cpu_times()[:2])

    samples = {name: [] for name in operations}
    for _ in range(repeat_count):
        for name, operation in operations.items():
            start_times = read_clocks()
            operation()
            samples[name].append([end - start for start, end in zip(start_times, read_clocks(), strict=True)])
    return {name: [statistics.median(column) for column in zip(*rows, strict=True)] for name, rows in samples.items()}


def report_source(settings, catalog, source, repeat_count):
    service, database = create_service(settings, catalog), catalog.database
    file_count = run_scan(service, catalog, source)
    command = ["find", source.path, "-type", "f", "-printf", r"%s %T@\n"]
    operations = {
        "find": lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True),
        "image records": lambda: sum(1 for _ in database.images.find({"collection": source.collection})),
        "file records": lambda: sum(1 for _ in database.source_files.find({"source": source.uid})),
        "rescan": lambda: run_scan(service, catalog, source),
    }
    mongodb = psutil.Process(database.client.admin.command("serverStatus")["pid"])
    times = measure_times(operations, repeat_count, mongodb)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        memory_mb = executor.submit(measure_memory, settings, source).result()
    print(f"{file_count:,} files: a scan raises the peak memory by {memory_mb:.1f} MB")
    for name, (wall_s, cpu_s) in times.items():
        print(f"  {name:14}{wall_s:6.2f} s wall {cpu_s:6.2f} s CPU")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--files-per-directory", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    clear_user_settings()
    with (
        tempfile.TemporaryDirectory() as root,
        open_databases(Settings(data=Path(root, "data"), allowed_paths=[Path(root)])) as settings,
        closing(Catalog(settings)) as catalog,
    ):
        for file_count in arguments.files:
            directory = Path(root, str(file_count))
            source = create_source(settings, catalog, directory, file_count, arguments.files_per_directory)
            report_source(settings, catalog, source, arguments.repeats)


if __name__ == "__main__":
    main()
