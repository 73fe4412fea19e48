"""The `Client` class, with one method for each API operation."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import batched
from pathlib import Path
from typing import Any, Self, get_args

from lookalike import models
from lookalike.client.access import KeyOperations, WebhookOperations
from lookalike.client.batches import Outcome, QueryLike, iterate_outcomes
from lookalike.client.connection import Connection
from lookalike.client.discovery import discover_server
from lookalike.client.duplicates import delete_group, iterate_pages
from lookalike.client.export import ExportManifest, export_collection
from lookalike.client.image_source import ImageSource, is_url, open_body, resolve_content
from lookalike.client.neighbors import ProductNeighbors, iterate_neighbors
from lookalike.client.patches import send_bulk_patch
from lookalike.client.polling import PollingBackoff, check_job, get_job, wait_for_job
from lookalike.client.results import Matches
from lookalike.client.sources import SourceOperations
from lookalike.client.upload.archive_reader import ArchiveReader
from lookalike.client.upload.items import Source
from lookalike.client.upload.options import AddOptions
from lookalike.client.upload.sync import sync_sources
from lookalike.client.upload.tracker import Progress, Report
from lookalike.client.upload.uploader import ConflictResolver
from lookalike.client.validation import (
    BoxLike,
    Label,
    build_path,
    build_request,
    encode_filter,
    to_box,
    to_json_value,
    to_labels,
    to_list,
    validate_duration,
)
from lookalike.client.watches import WatchOperations
from lookalike.domain.previews import Preview
from lookalike.errors import InvalidError
from lookalike.models import (
    Collection,
    ConflictPolicy,
    DescriptorName,
    Detail,
    Image,
    ImageStatus,
    Job,
    Method,
    TextModel,
)
from lookalike.settings import load_settings

type Json = Mapping[str, Any]

_DELETION_BATCH_SIZE = 100
_COLLECTION_PAGE_SIZE = 100


class Client:
    """A thread-safe client for a Lookalike server. It raises only subclasses of `LookalikeError`.

    `url` and `key` default to LOOKALIKE_URL and LOOKALIKE_API_KEY, and then to those of `lookalike up` on this
    machine. `timeout_s` is the timeout of each socket read or write. Transient errors are retried for `retry_s`.
    """

    def __init__(
        self, url: str | None = None, key: str | None = None, *, timeout_s: float = 120, retry_s: float = 60
    ) -> None:
        timeout_s, retry_s = validate_duration(timeout_s), validate_duration(retry_s)
        self._connection = Connection(*discover_server(url, key), timeout_s, retry_s)
        self._request_model, self._send_request = self._connection.request_model, self._connection.send_request
        self.url = self._connection.url
        self.sources = SourceOperations(self._connection)
        self.keys, self.webhooks = KeyOperations(self._connection), WebhookOperations(self._connection)
        self.watches = WatchOperations(self._connection)

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the HTTP connections. Later requests raise InvalidError."""
        self._connection.close()

    def create(
        self,
        collection: str,
        *,
        descriptors: Iterable[DescriptorName] | None = None,
        detail: Detail | None = None,
        model: TextModel | None = None,
    ) -> Collection:
        """Create `collection` if it does not exist, and return it. The operation is idempotent.

        `model` is the image-text model for searches by text.
        """
        options = build_request(models.CollectionOptions, descriptors=to_list(descriptors), detail=detail, model=model)
        return self._request_model(Collection, "PUT", build_path(collection), options)

    def collection(self, collection: str) -> Collection:
        """Return the options and image counts of `collection`."""
        return self._request_model(Collection, "GET", build_path(collection))

    def collections(self) -> list[Collection]:
        """Return all collections that the API key can access."""
        return list(self.iterate_collections())

    def iterate_collections(self, *, prefix: str | None = None, after: str | None = None) -> Iterator[Collection]:
        """Yield the collections whose name starts with `prefix` and follows `after`. Pages are fetched lazily."""
        while True:
            query = build_request(models.CollectionQuery, prefix=prefix, after=after, limit=_COLLECTION_PAGE_SIZE)
            parameters = query.model_dump(exclude_none=True)
            page = self._request_model(models.Collections, "GET", "/v1/collections", params=parameters)
            yield from page.collections
            if (after := page.next) is None:
                return

    def drop(self, collection: str) -> None:
        """Delete `collection` and all its images."""
        self._send_request("DELETE", build_path(collection))

    def reindex(
        self,
        collection: str,
        *,
        descriptors: Iterable[DescriptorName] | None = None,
        detail: Detail | None = None,
        model: TextModel | None = None,
    ) -> Job:
        """Start a job that extracts the features of every image again. Search stays available while it runs.

        Omitted options keep their values. `model` adds search by text, or changes its model.
        """
        options = build_request(models.CollectionOptions, descriptors=to_list(descriptors), detail=detail, model=model)
        return self._request_model(Job, "POST", build_path(collection, "reindex"), options, idempotent=False)

    def add(
        self,
        collection: str,
        *sources: Source,
        metadata: Json | None = None,
        prefix: str = "",
        encoding: str = "utf-8",
        in_place: bool = False,
        force: bool = False,
        on_conflict: ConflictPolicy | ConflictResolver = "reject",
        origin: str | None = None,
        replace_metadata: bool = False,
        recheck: bool = True,
        prune: bool = False,
        confirm_deletions: int = 0,
        dry_run: bool = False,
        wait: bool = True,
        timeout_s: float | None = None,
        parallel: int = 4,
        progress: Callable[[Progress], object] | None = None,
    ) -> Report:
        """Upload the new and changed images of `sources`, and wait until they are searchable.

        `collection` is created if it does not exist. A source is a file, directory, archive, URL, bytes, PIL image,
        `Item`, `Manifest`, a dict of images by id, or a list of those. A failed image is listed in the report and
        does not affect the others. With `in_place`, the server reads the files at the same paths and copies nothing.
        With `force`, unchanged images are also sent. `encoding` applies to archive member names that declare none.

        An id that holds a different image from another origin is a conflict, which `on_conflict` resolves. A callable
        receives the conflicting ids and returns the policy. `origin` identifies the source instead of its path.
        `metadata` is merged into the stored metadata, unless `replace_metadata` is set. With `recheck`, the server
        checks whether the content of each stored URL that has no `version` has changed.

        A file that was renamed within a directory or manifest takes its image along. `prune` deletes the images that
        a directory or manifest added earlier and no longer has. If its listing is doubtful, `report.prune_refusal`
        gives the reason and nothing is deleted; `confirm_deletions` permits a mass deletion of up to that many images.
        `dry_run` changes nothing, and reports what would happen.
        """
        if not callable(on_conflict) and on_conflict not in get_args(ConflictPolicy.__value__):
            raise InvalidError(f"`on_conflict` must be 'reject', 'replace' or 'keep_both', not {on_conflict!r}.")
        metadata = (
            None if metadata is None else build_request(models.MetadataPatch, metadata=to_json_value(metadata)).metadata
        )
        options = AddOptions(
            metadata=metadata,
            prefix=prefix,
            in_place=in_place,
            force=force,
            origin_name=origin,
            replace_metadata=replace_metadata,
            recheck=recheck,
            prune=prune,
            confirm_deletions=confirm_deletions,
            dry_run=dry_run,
            parallel=parallel,
        )
        return sync_sources(
            self._connection,
            collection,
            sources,
            ArchiveReader(encoding, load_settings()),
            options,
            on_conflict=on_conflict,
            wait=wait,
            timeout_s=timeout_s,
            on_progress=progress,
        )

    def put(self, collection: str, id: str, picture: ImageSource) -> Image:
        """Add or replace the image `id`, preserving its metadata. Does not wait for indexing."""
        path = build_path(collection, "images", id)
        if is_url(picture):
            self.submit(collection, [build_request(models.Reference, id=id, url=picture)])
            return self.image(collection, id)
        with open_body(resolve_content(picture)) as body:
            return self._request_model(Image, "PUT", path, content=body if isinstance(body, bytes) else body.read())

    def submit(self, collection: str, references: Iterable[models.Reference | Json]) -> Job:
        """Submit one batch of URLs or server-side paths, and return its job without waiting."""
        batch = build_request(models.References, images=to_json_value(to_list(references)))
        return self._request_model(Job, "POST", build_path(collection, "images"), batch)

    def image(self, collection: str, id: str) -> Image:
        """Return the record of the image `id`."""
        return self._request_model(Image, "GET", build_path(collection, "images", id))

    def images(
        self,
        collection: str,
        *,
        status: ImageStatus | None = None,
        filter: Json | None = None,
        after: str | None = None,
        replacement_failed: bool = False,
        sort: models.ImageSort | None = None,
    ) -> Iterator[Image]:
        """Yield the matching images in the order `sort`, by default that of their ids. Pages are fetched lazily."""
        filter_json = encode_filter(filter)
        while True:
            query = build_request(
                models.ImageQuery,
                status=status,
                filter=filter_json,
                after=after,
                sort=sort,
                replacement_failed=replacement_failed or None,
            ).model_dump(exclude_unset=True)
            page = self._request_model(models.ImagePage, "GET", build_path(collection, "images"), params=query)
            yield from page.images
            if (after := page.next) is None:
                return

    def patch(self, collection: str, id: str, metadata: Json) -> Image:
        """Apply `metadata` to the image as a JSON merge patch. A value of None removes its key."""
        patch = build_request(models.MetadataPatch, metadata=to_json_value(metadata))
        return self._request_model(Image, "PATCH", build_path(collection, "images", id), patch)

    def patch_images(
        self, collection: str, metadata: Json, *, ids: str | Iterable[str] | None = None, filter: Json | None = None
    ) -> models.Patched:
        """Apply the merge patch `metadata` to the images in `ids`, or to all that match `filter`.

        An image whose metadata would exceed a limit stays unchanged, and is listed in the result's `errors`.
        """
        patch = build_request(
            models.BulkPatch, metadata=to_json_value(metadata), ids=to_list(ids), filter=to_json_value(filter)
        )
        return send_bulk_patch(self._connection, collection, patch)

    def export_collection(
        self,
        collection: str,
        directory: str | os.PathLike[str],
        *,
        descriptors: str | Iterable[str] | None = None,
        filter: Json | None = None,
        progress: Callable[[int], object] | None = None,
    ) -> ExportManifest:
        """Write the searchable images' ids, metadata, file fields and vectors to the new or empty `directory`.

        `descriptors` defaults to all. `progress` receives the number of images written. Raises ConflictError if
        `directory` is not empty or a reindex finishes meanwhile. After an error, no exported file remains.
        """
        names = None if descriptors is None else ",".join(map(str, to_list(descriptors) or []))
        query = build_request(models.ExportQuery, descriptors=names, filter=encode_filter(filter))
        return export_collection(self._connection, collection, Path(directory).expanduser(), query, progress)

    def delete(self, collection: str, ids: str | Iterable[str] | None = None, *, filter: Json | None = None) -> int:
        """Delete the images in `ids`, or all that match `filter`, and return the number deleted."""
        deletion = build_request(models.Deletion, ids=to_list(ids), filter=to_json_value(filter))
        batches = (
            [deletion]
            if deletion.ids is None
            else [
                models.Deletion(ids=list(batch_ids))
                for batch_ids in batched(deletion.ids, _DELETION_BATCH_SIZE, strict=False)
            ]
        )
        return sum(
            self._request_model(models.Deleted, "POST", build_path(collection, "deletions"), batch).deleted
            for batch in batches
        )

    def retry(self, collection: str, ids: str | Iterable[str] | None = None) -> Job:
        """Requeue the failed images and failed replacements in `ids`, or all of them if `ids` is None."""
        request = build_request(models.Retry, ids=to_list(ids))
        return self._request_model(Job, "POST", build_path(collection, "retries"), request, idempotent=False)

    def dismiss_failed_replacement(self, collection: str, id: str) -> None:
        """Discard the failed replacement of the image `id`. The stored image is unchanged."""
        self._send_request("DELETE", build_path(collection, "failed-replacements", id))

    def file(self, collection: str, id: str) -> bytes:
        """Return the bytes of the original file."""
        return self._send_request("GET", build_path(collection, "files", id)).content

    def thumbnail(self, collection: str, id: str, *, frame: int | None = None) -> bytes:
        """Return the JPEG thumbnail of the image, or of its `frame`, with the EXIF orientation applied."""
        parameters = {} if frame is None else {"frame": frame}
        return self._send_request("GET", build_path(collection, "thumbnails", id), params=parameters).content

    def search(
        self,
        collection: str,
        picture: ImageSource | None = None,
        *,
        text: str | None = None,
        id: str | None = None,
        frame: int | None = None,
        box: BoxLike | None = None,
        method: Method | None = None,
        positive: str | Iterable[Label] = (),
        negative: str | Iterable[Label] = (),
        exclude: str | Iterable[str] = (),
        filter: Json | None = None,
        group_by: str | None = None,
        group: models.GroupValue | None = None,
        facets: str | Iterable[str] | None = None,
        limit: int = 20,
        offset: int = 0,
        min_score: float | None = None,
    ) -> Matches:
        """Return the images that best match `text`, `picture`, the stored image `id`, or the `positive` examples.

        `text` describes the images to find, or how they differ from the example. It needs no example.
        `box` is (x, y, width, height) in pixels of the original, after EXIF orientation. Each label in `positive` and
        `negative` is an id, an (id, box) pair or an (id, box, frame) triple. `frame` is the example's page, from 0.
        `group` is a value of `group_by` whose images are the example. `facets` are the fields whose values are counted.
        """
        url = picture if is_url(picture) else None
        query = build_request(
            models.Query,
            id=id,
            url=url,
            text=text,
            frame=frame,
            box=to_box(box),
            method=method,
            filter=to_json_value(filter),
            positive=to_labels(positive),
            negative=to_labels(negative),
            exclude=to_list(exclude),
            group_by=group_by,
            group=group,
            facets=to_list(facets),
            limit=limit,
            offset=offset,
            min_score=min_score,
        )
        path = build_path(collection, "search")
        if picture is None or url:
            return Matches(self._request_model(models.Results, "POST", path, query), self._connection)
        with open_body(resolve_content(picture)) as body:
            form = {"query": query.model_dump_json(exclude_unset=True)}
            results = self._request_model(models.Results, "POST", path, files={"file": ("example", body)}, data=form)
        return Matches(results, self._connection)

    def create_preview(self, collection: str, image: ImageSource, *, frame: int = 0) -> Preview:
        """Return `frame` of the local image `image` as an upright JPEG, with the size to which a `box` refers."""
        with open_body(resolve_content(image)) as body:
            path = build_path(collection, "previews")
            response = self._send_request("POST", path, files={"file": ("example", body)}, params={"frame": frame})
        values = (int(response.headers[f"X-Image-{name}"]) for name in ("Width", "Height", "Frame-Count"))
        return Preview(response.content, *values)

    def search_many(self, collection: str, queries: Iterable[QueryLike]) -> list[Outcome]:
        """Run `queries`, which have the fields of the HTTP API, in batches. Return the matches or the error of each."""
        return list(iterate_outcomes(self._connection, collection, queries))

    def find_neighbors(
        self,
        collection: str,
        *,
        group_by: str | None = None,
        filter: Json | None = None,
        method: Method | None = None,
        limit: int = 10,
        min_score: float | None = None,
    ) -> Iterator[ProductNeighbors]:
        """Yield the nearest products of every product: a value of `group_by`, or an image that has none.

        `filter` restricts the neighbors, not the products. Searches are sent lazily, in batches.
        """
        template = build_request(
            models.Query,
            group_by=group_by,
            filter=to_json_value(filter),
            method=method,
            limit=limit,
            min_score=min_score,
        )
        return iterate_neighbors(self._connection, collection, self.images(collection), template)

    def find_duplicates(self, collection: str) -> Job:
        """Start a job that groups the duplicates in `collection`. It deletes nothing."""
        return self._request_model(Job, "POST", build_path(collection, "duplicates"), idempotent=False)

    def duplicates(self, collection: str) -> Iterator[models.DuplicateGroup]:
        """Yield the groups of the latest finished `find_duplicates` job. Raises JobFailedError if it failed."""
        for page in iterate_pages(self._connection, collection):
            check_job(page.job)
            yield from page.groups

    def get_duplicates(self, collection: str) -> models.Duplicates:
        """Return every group, the latest `job`, which may be running or failed, and the `unchecked` image count."""
        pages = list(iterate_pages(self._connection, collection))
        return pages[-1].model_copy(update={"groups": [group for page in pages for group in page.groups]})

    def delete_duplicates(
        self, collection: str, group: models.DuplicateGroup, *, accept_conflicts: bool = False, dry_run: bool = False
    ) -> models.DuplicateDeletionResult:
        """Delete the `identical` and `same` images of `group`, and move their metadata to the kept image.

        Raises ConflictError if an image has changed since `group` was read, or if a metadata value would be lost.
        `accept_conflicts` permits the loss of exactly `group.metadata_conflicts`.
        """
        return delete_group(self._connection, collection, group, accept_conflicts, dry_run)

    def job(self, id: str) -> Job:
        """Return the current state of the job `id`."""
        return get_job(self._connection, id)

    def wait(
        self, job: Job | str, *, timeout_s: float | None = None, progress: Callable[[Job], object] | None = None
    ) -> Job:
        """Poll `job` until it finishes, and return it. Its `errors` list the failed images.

        Raises JobFailedError if a reindex or duplicates job itself failed, and UnavailableError after `timeout_s`.
        """
        return wait_for_job(
            self._connection, job if isinstance(job, Job) else self.job(job), PollingBackoff(timeout_s), progress
        )

    def status(self, *, limit: int | None = None) -> models.Status:
        """Return the server's readiness, workers, backlog, and all collections or the first `limit`."""
        parameters = build_request(models.StatusQuery, limit=limit).model_dump(exclude_none=True)
        return self._request_model(models.Status, "GET", "/v1/status", params=parameters)

    def metrics(self) -> str:
        """Return the server's metrics in the Prometheus text format."""
        return self._send_request("GET", "/metrics").text
