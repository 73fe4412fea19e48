"""Consumer of the Redis inbox stream, to which producers XADD put, patch and delete commands."""

import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal, Self, cast

from pydantic import BeforeValidator, Json, model_validator
from redis import Redis, ResponseError
from redis.exceptions import LockNotOwnedError

from lookalike.domain.urls import strip_credentials
from lookalike.errors import BusyError, LookalikeError
from lookalike.ingestion.submission import SubmissionService
from lookalike.models import CollectionName, FileDetails, ImageId, JsonObject, Reference, Request, Text, parse_model
from lookalike.runtime import logging
from lookalike.runtime.logging import log
from lookalike.storage.catalog import Catalog
from lookalike.storage.database import OUTAGE_ERRORS

INBOX_STREAM = "lookalike:inbox"
DEAD_LETTER_STREAM = "lookalike:inbox:dead"
CONSUMER_GROUP = "ingest"
LOCK_KEY = "lookalike:reading-inbox"
LOCK_TTL_S = 30
POLL_INTERVAL_S = 2
BATCH_SIZE = 16


class InboxCommand(Request):
    """The validated fields of one inbox entry."""

    op: Annotated[Literal["put", "patch", "delete"], BeforeValidator(partial(str, encoding="utf-8"))]
    collection: CollectionName
    id: ImageId
    url: str | None = None
    path: str | None = None
    file: bytes | None = None
    version: Text | None = None
    metadata: Json[JsonObject] | None = None

    @model_validator(mode="after")
    def _check_fields_for_op(self) -> Self:
        """Raise ValueError unless the source and metadata fields are valid for `op`."""
        source_count = sum(source is not None for source in (self.url, self.path, self.file))
        if source_count != (self.op == "put"):
            raise ValueError("`op` put requires exactly one of `url`, `path` and `file`; patch and delete accept none")
        if self.op == "patch" and self.metadata is None:
            raise ValueError("`op` patch requires `metadata`")
        return self


def _redact_fields(fields: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """Remove URL credentials from every field except `file` and `metadata`, which are opaque content."""
    return {
        name: value if name in {b"file", b"metadata"} else strip_credentials(value.decode("latin-1")).encode("latin-1")
        for name, value in fields.items()
    }


def expire_dead_letters(redis: Redis, ttl_s: int) -> None:
    """Remove dead letters older than `ttl_s`. A stream id starts with the Redis server's time in milliseconds."""
    now_s, _ = redis.time()
    redis.xtrim(DEAD_LETTER_STREAM, minid=max(now_s - ttl_s, 0) * 1000, approximate=False)


class InboxConsumer:
    """Applies inbox entries in stream order.

    To preserve the order, all replicas share one consumer name under a lock, and read its pending entries first.
    """

    def __init__(self, catalog: Catalog, redis: Redis, submissions: SubmissionService) -> None:
        self._catalog, self._redis, self._submissions = catalog, redis, submissions

    def consume_batch(self) -> None:
        """Process up to `BATCH_SIZE` entries. If the backlog is full, leave the remaining entries pending."""
        lock = self._redis.lock(LOCK_KEY, timeout=LOCK_TTL_S, sleep=POLL_INTERVAL_S)
        with suppress(LockNotOwnedError), lock:
            with suppress(ResponseError):  # The group exists, unless Redis is new or was emptied.
                self._redis.xgroup_create(INBOX_STREAM, CONSUMER_GROUP, id="0", mkstream=True)
            for entry_id, fields in self._read_entries("0") or self._read_entries(">"):
                lock.reacquire()
                with logging.bind_request_id(f"inbox-{entry_id.decode()}"):
                    try:
                        self._process_entry(entry_id, fields)
                    except BusyError:
                        time.sleep(POLL_INTERVAL_S)
                        return

    def _read_entries(self, start_id: str) -> list[tuple[bytes, dict[bytes, bytes]]]:
        """Return (entry id, fields) pairs: pending entries if `start_id` is "0", and new entries if it is ">"."""
        streams = cast(
            "list[Any]",
            self._redis.xreadgroup(
                CONSUMER_GROUP, CONSUMER_GROUP, {INBOX_STREAM: start_id}, BATCH_SIZE, POLL_INTERVAL_S * 1000
            ),
        )
        return list(streams[0][1]) if streams else []

    def _process_entry(self, entry_id: bytes, fields: Mapping[bytes, bytes]) -> None:
        """Apply an entry, or copy it to the dead-letter stream if it fails, then acknowledge and delete it.

        An outage or a BusyError propagates, so the entry stays pending and is retried.
        """
        with self._redis.pipeline() as pipeline:
            try:
                values = {name.decode(errors="replace"): value for name, value in fields.items()}
                self._apply_command(parse_model(InboxCommand, values, "The entry"))
            except (*OUTAGE_ERRORS, BusyError):
                raise
            except Exception as error:
                reason = strip_credentials(str(error))
                log.warning("inbox entry rejected", exc_info=not isinstance(error, LookalikeError), error=reason)
                dead_letter = {**_redact_fields(fields), b"entry": entry_id, b"reason": reason}
                pipeline.xadd(DEAD_LETTER_STREAM, dead_letter)  # type: ignore[arg-type]
            pipeline.xack(INBOX_STREAM, CONSUMER_GROUP, entry_id)
            pipeline.xdel(INBOX_STREAM, entry_id)
            pipeline.execute()

    def _apply_command(self, command: InboxCommand) -> None:
        """Execute `command` on its collection."""
        uid = self._catalog.collections.get_by_name(command.collection).uid
        if command.op == "delete":
            self._catalog.images.delete_images(uid, [command.id])
            return
        if command.op == "patch":
            self._submissions.patch_metadata(uid, command.id, command.metadata or {})
            return
        self._submissions.check_backlog(uid)
        details = command.model_dump(exclude={"op", "collection", "file"}, exclude_none=True)
        if command.file is not None:
            file = self._submissions.prepare_file(uid, FileDetails(**details), command.file)
            self._submissions.add_files(uid, [file])
        else:
            reference = parse_model(Reference, details, "The entry")
            self._submissions.add_references(uid, [self._submissions.prepare_reference(uid, reference)])
