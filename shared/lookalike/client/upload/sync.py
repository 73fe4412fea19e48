"""The order of the steps of `Client.add`: rename, upload, wait, and prune last, so an interruption deletes nothing."""

from collections.abc import Callable, Iterable

from lookalike.client.connection import Connection
from lookalike.client.upload.archive_reader import ArchiveReader
from lookalike.client.upload.inventory import load_inventories
from lookalike.client.upload.items import Source, collect_items
from lookalike.client.upload.lookup import ImageLookup
from lookalike.client.upload.options import AddOptions
from lookalike.client.upload.pruning import prune_images
from lookalike.client.upload.renames import apply_renames
from lookalike.client.upload.tracker import Plan, Progress, Report, UploadTracker
from lookalike.client.upload.uploader import ConflictResolver, ItemUploader
from lookalike.client.validation import build_path
from lookalike.errors import InvalidError
from lookalike.models import ConflictPolicy


def sync_sources(
    connection: Connection,
    collection: str,
    sources: Iterable[Source],
    archive_reader: ArchiveReader,
    options: AddOptions,
    *,
    on_conflict: ConflictPolicy | ConflictResolver,
    wait: bool,
    timeout_s: float | None,
    on_progress: Callable[[Progress], object] | None,
) -> Report:
    """Execute one `Client.add` call, and return its report."""
    collected = collect_items(sources, options.prefix, archive_reader)
    if options.prune and not collected.listings:
        raise InvalidError("`prune` (--prune) needs a directory or a whole manifest among the sources.")
    tracker = UploadTracker(connection, collection, collected, on_progress)
    if options.dry_run:
        tracker.report.plan = Plan()
    else:
        connection.send_request("PUT", build_path(collection), json={})
    lookup = ImageLookup(connection, collection, allows_missing_collection=options.dry_run)
    inventories = load_inventories(collected, lookup, options)
    for inventory in inventories:
        tracker.record_renames(apply_renames(connection, collection, inventory, lookup, options))
    ItemUploader(connection, collection, archive_reader, tracker, lookup, options).upload_items(
        collected.items, on_conflict
    )
    if wait and not options.dry_run:
        tracker.wait_until_indexed(timeout_s)
    if options.prune:
        prune_images(connection, collection, inventories, options, tracker.report)
    return tracker.build_report()
