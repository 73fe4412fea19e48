"""The gateway's part of a search: validate the query, obtain the query image and call the query service."""

import math
import time
from contextlib import ExitStack, suppress
from dataclasses import replace

from lookalike.domain.filters import parse_filter
from lookalike.domain.limits import check_count
from lookalike.domain.records import CollectionRecord, generate_id
from lookalike.errors import InvalidError, UnreadableError
from lookalike.imaging.decoding.decoder import read_image_size
from lookalike.ingestion.http_fetcher import parse_url
from lookalike.messaging.messages import Reply, SearchTask
from lookalike.methods import resolve_method
from lookalike.models import BoxedLabel, Key, Query, normalize_label
from lookalike.runtime import metrics
from lookalike.runtime.fair_share import Tenant
from lookalike.settings import Settings
from lookalike_gateway.admission import BufferReservation
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.key_options import check_query_permissions, encode_key_filter

# A search above any of these is heavy.
MAX_ORDINARY_CROPS = 8
MAX_ORDINARY_FILE_BYTES = 20_000_000
MAX_ORDINARY_PIXELS = 65_000_000


def create_search_task(
    gateway: GatewayContext, key: Key, collection: CollectionRecord, query: Query, request_id: str, *, has_file: bool
) -> SearchTask:
    """Validate `query` for `key`, and return its task. `has_file` is whether a query image was uploaded."""
    method = resolve_method(query.method, collection.active.descriptors, has_text=query.text is not None)
    _check_limits(query, gateway.settings)
    parse_filter(query.filter or {})
    check_query_permissions(key, query)
    _check_examples(query, method, has_file=has_file)
    return SearchTask(
        generate_id(),
        request_id,
        time.time() + gateway.settings.search_timeout_s,
        collection.uid,
        collection.revision,
        method,
        query,
        has_file or query.url is not None,
        key_filter=encode_key_filter(key),
        key_id=key.id,
        # A frame that is not indexed is decoded and extracted, like a box.
        is_heavy=sum(bool(label.box or label.frame) for label in _list_detailed_labels(query)) > MAX_ORDINARY_CROPS,
    )


def dispatch_search(gateway: GatewayContext, task: SearchTask, file: bytes | None = None) -> Reply:
    """Return the query service's reply to `task`. `file` is the uploaded query image, if there is one."""
    with ExitStack() as reservations:
        if task.query.url:
            start_time = time.time()
            file = _fetch_file(gateway, task.tenant, task.query.url, reservations)
            # The fetch has its own timeout.
            task = replace(task, deadline=task.deadline + time.time() - start_time)
        if file is not None:
            gateway.submissions.validate_image(file)
            task = replace(task, is_heavy=task.is_heavy or _is_large_file(file))
        with metrics.measure_duration("search", f"{task.method}+feedback" if has_labels(task.query) else task.method):
            return gateway.broker.request_search(task, file)


def _fetch_file(gateway: GatewayContext, tenant: Tenant, url: str, reservations: ExitStack) -> bytes:
    """Return the content of `url`, whose memory stays reserved in `reservations`."""
    reservation = BufferReservation(gateway.admission, tenant, reservations, int(gateway.settings.max_file_mb * 1e6))
    with gateway.admission.reserve_fetch(tenant, parse_url(url).raw_host.decode()):
        return gateway.fetcher.fetch_body(url, reservation.record_progress)


def _is_large_file(file: bytes) -> bool:
    pixel_count = 0
    with suppress(UnreadableError):  # A PDF file has no size in its header.
        pixel_count = math.prod(read_image_size(file))
    return len(file) > MAX_ORDINARY_FILE_BYTES or pixel_count > MAX_ORDINARY_PIXELS


def _list_detailed_labels(query: Query) -> list[BoxedLabel]:
    return [label for label in (*query.positive, *query.negative) if isinstance(label, BoxedLabel)]


def has_labels(query: Query) -> bool:
    """Return whether `query` needs the feedback service. The images of a `group` are positive labels."""
    return bool(query.positive or query.negative) or query.group is not None


def _check_limits(query: Query, settings: Settings) -> None:
    """Raise InvalidError if a count in `query` exceeds its limit in `settings`."""
    check_count(query.limit, "`limit`", settings, "max_limit")
    check_count(query.offset, "`offset`", settings, "max_offset")
    check_count(len(query.exclude), "The length of `exclude`", settings, "max_offset")
    check_count(len(query.positive) + len(query.negative), "The number of labels", settings, "max_labels")
    box_count = sum(label.box is not None for label in _list_detailed_labels(query))
    check_count(box_count, "The number of labels with a `box`", settings, "max_boxed_labels")


def _check_examples(query: Query, method: str, *, has_file: bool) -> None:
    """Raise InvalidError if the example and the labels of `query` are missing, ambiguous or contradictory."""
    example_count = has_file + (query.id is not None) + (query.url is not None)
    has_group = query.group is not None
    if example_count + has_group > 1:
        raise InvalidError("The search has more than one example. Specify only one of `id`, `url`, `file` and `group`.")
    if has_group and query.group_by is None:
        raise InvalidError("`group` needs `group_by`, the field of which it is a value.")
    if not example_count and (query.box or query.frame is not None or method == "copies"):
        raise InvalidError("`frame`, `box` and the method `copies` need an example. Specify `id`, `url` or `file`.")
    if not (example_count or has_group or query.positive or query.text):
        raise InvalidError("The search has no example. Specify `text`, `id`, `url`, `file`, `group` or `positive`.")
    positive_frames = {(label.id, label.frame or 0) for label in map(normalize_label, query.positive)}
    negative_frames = {(label.id, label.frame or 0) for label in map(normalize_label, query.negative)}
    if conflicting_ids := sorted({image_id for image_id, _ in positive_frames & negative_frames}):
        raise InvalidError(f"{', '.join(map(repr, conflicting_ids))} cannot be both `positive` and `negative`.")
