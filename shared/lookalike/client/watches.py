"""Watch operations, available as `client.watches`."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lookalike.client.connection import Connection
from lookalike.client.polling import PollingBackoff
from lookalike.client.validation import Label, build_path, build_request, to_json_value, to_labels
from lookalike.errors import ConflictError, NotFoundError
from lookalike.models import (
    ConceptQuery,
    MatchStatus,
    Method,
    Verdict,
    Watch,
    WatchDefinition,
    WatchMatch,
    WatchMatchPage,
    WatchPage,
)

type WatchCallback = Callable[[Watch], object]


@dataclass(frozen=True)
class WatchOperations:
    """A watch is a standing search, which the server evaluates on every image that a collection has or gets."""

    _connection: Connection

    def create(
        self,
        collection: str,
        name: str,
        *,
        reference_collection: str | None = None,
        text: str | None = None,
        positive: str | Iterable[Label] = (),
        negative: str | Iterable[Label] = (),
        filter: Mapping[str, Any] | None = None,
        method: Method | None = None,
        min_score: float | None = None,
        set_metadata: Mapping[str, Any] | None = None,
    ) -> Watch:
        """Create or change the watch `name`, for copies of `reference_collection` or for a concept.

        A concept takes the arguments of the same names in `Client.search`. `set_metadata` is a merge patch for each
        matched image.
        """
        query = build_request(
            ConceptQuery,
            text=text,
            positive=to_labels(positive) or None,
            negative=to_labels(negative) or None,
            filter=to_json_value(filter),
            method=method,
            min_score=min_score,
        )
        definition = build_request(
            WatchDefinition,
            reference_collection=reference_collection,
            query=query if query.model_fields_set else None,
            set_metadata=to_json_value(set_metadata),
        )
        return self._connection.request_model(Watch, "PUT", build_path(collection, "watches", name), definition)

    def list_all(self, collection: str) -> list[Watch]:
        """Return the watches of `collection`, by name."""
        pages = self._iterate_pages(WatchPage, build_path(collection, "watches"), {})
        return [watch for page in pages for watch in page.watches]

    def get(self, collection: str, name: str) -> Watch:
        """Return the watch `name` with its counts."""
        return self._connection.request_model(Watch, "GET", build_path(collection, "watches", name))

    def delete(self, collection: str, name: str) -> None:
        """Delete the watch `name`, with its matches and labels. The metadata that it has set stays."""
        self._connection.send_request("DELETE", build_path(collection, "watches", name))

    def wait_until_checked(
        self, collection: str, name: str, *, timeout_s: float | None = None, progress: WatchCallback | None = None
    ) -> Watch:
        """Poll the watch until it has checked every `ready` image, and return it. See its `failures`.

        Raises ConflictError if the watch has an `error`, and UnavailableError after `timeout_s`.
        """
        backoff = PollingBackoff(timeout_s)
        while True:
            watch = self.get(collection, name)
            if progress:
                progress(watch)
            if watch.error:
                raise ConflictError(f"The watch {name!r} has an error. {watch.error}")
            if not watch.counts.pending:
                return watch
            backoff.wait_for_next_poll()

    def list_matches(self, collection: str, name: str, *, status: MatchStatus | None = None) -> Iterator[WatchMatch]:
        """Yield the matches of the watch `name`, oldest first."""
        path = build_path(collection, "watches", name, "matches")
        for page in self._iterate_pages(WatchMatchPage, path, {"status": status} if status else {}):
            yield from page.matches

    def get_match(self, collection: str, name: str, id: str) -> WatchMatch:
        """Return the match `id`, such as one that a webhook event names."""
        return self._connection.request_model(WatchMatch, "GET", build_path(collection, "watches", name, "matches", id))

    def review_match(self, collection: str, name: str, id: str, status: MatchStatus) -> WatchMatch:
        """Set the `status` of the match `id`. A rejection undoes `set_metadata`, and any verdict retrains a concept."""
        path = build_path(collection, "watches", name, "matches", id)
        return self._connection.request_model(WatchMatch, "PATCH", path, build_request(Verdict, status=status))

    def compare_collections(
        self,
        collection: str,
        reference_collection: str,
        *,
        timeout_s: float | None = None,
        progress: WatchCallback | None = None,
    ) -> tuple[list[WatchMatch], Watch]:
        """Return the copies of `reference_collection` in `collection`, and the final state of the temporary watch.

        The watch's `failures` name what could not be checked. It is deleted after any outcome, including an interrupt.
        """
        name = f"comparison-{secrets.token_hex(6)}"
        try:
            self.create(collection, name, reference_collection=reference_collection)
            watch = self.wait_until_checked(collection, name, timeout_s=timeout_s, progress=progress)
            return list(self.list_matches(collection, name)), watch
        finally:
            with suppress(NotFoundError):
                self.delete(collection, name)

    def _iterate_pages[Page: (WatchPage, WatchMatchPage)](
        self, page_type: type[Page], path: str, parameters: dict[str, str]
    ) -> Iterator[Page]:
        while True:
            yield (page := self._connection.request_model(page_type, "GET", path, params=parameters))
            if page.next is None:
                return
            parameters = parameters | {"after": page.next}
