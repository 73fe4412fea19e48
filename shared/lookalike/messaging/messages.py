"""The messages that the services exchange for a search.

    gateway ─ SearchTask ─▶ query ─ LearnTask ─▶ feedback ─ SearchTask with its concept ─▶ query ─ Reply ─▶ gateway

Without labels, query replies at once. Any service may instead reply with a problem. Tasks travel through the queues of
`search_queue`, which Redis persists. A `FileRequest`, the query file and the `Reply` travel over pub/sub, which it does
not persist.
"""

from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from lookalike.domain.previews import Preview
from lookalike.models import Method, Query
from lookalike.ranking.corpus import Concept, Example
from lookalike.runtime.fair_share import Tenant
from lookalike.runtime.serialization import register_record_type

register_record_type(Preview)


@register_record_type
@dataclass(frozen=True, slots=True)
class SearchTask:
    """A search for the query service to run."""

    correlation_id: str
    """Names the channel on which the gateway waits for the `Reply`."""
    request_id: str
    deadline: float
    """Seconds since 1970, after which the gateway no longer waits."""
    collection: str
    """The collection's `uid`."""
    revision: int
    """The revision that a replica must have applied before it replies."""
    method: Method
    query: Query
    """Validated: it is within the limits, its filter parses, and no frame is both positive and negative."""
    has_file: bool = False
    """Whether the example is `Broker.read_attachment(task)`: an upload, or the content of the request's `url`."""
    concept: Concept | None = None
    generation: int | None = None
    """The generation in which `concept` was learned."""
    skipped: tuple[str, ...] = ()
    key_filter: str | None = None
    """For a restricted key, the filter of its visible images, as JSON text. `{}` if only fields are hidden."""
    is_preview: bool = False
    """Whether to reply with the preview of `query.frame` of the file, instead of searching."""
    key_id: str = ""
    is_heavy: bool = False
    """Whether the first step needs seconds of CPU time or hundreds of megabytes."""

    @property
    def tenant(self) -> Tenant:
        return Tenant(self.key_id, self.collection)


@register_record_type
@dataclass(frozen=True, slots=True)
class BatchTask:
    """Searches that need no file and no training, which one thread runs in order. The reply is a list of `Reply`."""

    searches: list[SearchTask]
    """The reply uses the channel and the deadline of the first."""


@register_record_type
@dataclass(frozen=True, slots=True)
class LearnTask:
    """The labels from which the feedback service learns a concept."""

    search: SearchTask
    """Returned to the query service with `concept` set."""
    descriptors: dict[str, dict[str, Any]]
    """The parameters of the generation's descriptors, by name."""
    example: Example | None
    positives: list[Example]
    negatives: list[Example]
    context: Concept


class Hit(TypedDict):
    """A `models.Match` whose thumbnail URL the gateway has yet to sign."""

    id: str
    frame: int
    score: float
    token: str
    metadata: str
    """JSON text."""
    file: str
    """The file fields as JSON text, for `group_by` and `facets`. They are not part of the response."""
    width: int
    height: int
    box: dict[str, int]
    polygon: NotRequired[list[tuple[float, float]]]
    overlap: NotRequired[float]
    angle: NotRequired[float]
    scale: NotRequired[float]
    mirrored: NotRequired[bool]
    transform: NotRequired[list[list[float]]]


@register_record_type
@dataclass(frozen=True, slots=True)
class Reply:
    """The result of a search, or its RFC 9457 `problem`."""

    hits: list[Hit]
    skipped: tuple[str, ...] = ()
    problem: dict[str, Any] | None = None
    facets: dict[str, dict[str, int]] | None = None
    preview: Preview | None = None


@register_record_type
@dataclass(frozen=True, slots=True)
class FileRequest:
    """Asks the waiting gateway to publish the query file."""
