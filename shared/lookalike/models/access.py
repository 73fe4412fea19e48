"""The schemas of API keys and webhooks."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, HttpUrl, StringConstraints, ValidationError

from lookalike.models.base import CollectionName, FieldName, JsonObject, Request, Response, Text, Url

type Role = Literal["search", "read", "write", "admin"]
type Event = Literal["image.ready", "image.failed", "image.matched", "job.finished"]


def _normalize_origin(text: str) -> str:
    """Return `text` as a browser sends it in `Origin`: in lower case and Punycode, without a default port."""
    try:
        origin = str(url := HttpUrl(text)).removesuffix("/")
    except ValidationError:
        raise ValueError("an origin is a URL without a path, such as https://shop.example") from None
    if url.path != "/" or any(character in origin for character in "*@?#"):
        raise ValueError("an origin has only a scheme, a host and a port, such as https://shop.example")
    return origin


def _normalize_expiry(expiry: datetime) -> datetime:
    """Return `expiry` in UTC, which is also the zone of a value that has none."""
    try:
        return expiry.replace(tzinfo=expiry.tzinfo or UTC).astimezone(UTC)
    except OverflowError:
        raise ValueError("the time is out of range") from None


Origin = Annotated[str, StringConstraints(max_length=300), AfterValidator(_normalize_origin)]


class NewKey(Request):
    role: Role = Field(description="Each role can do what those before it can: search, read, write, admin.")
    collection: CollectionName | None = Field(None, description="Confine the key to this collection.")
    name: Text = ""
    origins: Annotated[list[Origin], Field(min_length=1, max_length=100)] | None = Field(
        None, description="The browser origins that may use the key.", examples=[["https://shop.example"]]
    )
    filter: Annotated[JsonObject, Field(min_length=1)] | None = Field(
        None, description="For a `search` key: images that fail this filter do not exist."
    )
    fields: Annotated[list[FieldName], Field(max_length=100)] | None = Field(
        None, description="For a `search` key: the only fields that it may see, filter by, group by and facet on."
    )
    allow_urls: bool | None = Field(None, description="Whether a `search` key may search by `url`. By default, not.")
    requests_per_minute: Annotated[int, Field(ge=1, le=10**9)] | None = Field(
        None, description="By default, LOOKALIKE_SEARCH_KEY_REQUESTS_PER_MINUTE for a `search` key, and else no limit."
    )
    expires_at: Annotated[datetime, AfterValidator(_normalize_expiry)] | None = None


class Key(Response):
    id: str
    name: str
    role: Role | str
    collection: str | None = None
    created_at: datetime | None = None
    expires_at: datetime | None = None
    origins: list[str] | None = None
    filter: JsonObject | None = Field(None, description="It is not shown to the key itself.")
    fields: list[str] | None = None
    allow_urls: bool = True
    requests_per_minute: int | None = None
    secret: str | None = Field(None, description="Shown once, when the key is made.")

    @property
    def is_restricted(self) -> bool:
        """Whether images or fields are hidden from this key."""
        return self.filter is not None or self.fields is not None


class Keys(Response):
    keys: list[Key]


class SignIn(Request):
    code: Text = Field(description="Works once, for an hour. The page reads it from `/#code=CODE`.")


class NewWebhook(Request):
    url: Url = Field(examples=["https://shop.example/hooks/lookalike"])
    events: list[Event] = Field(["image.ready", "image.failed", "job.finished"], min_length=1)
    collection: CollectionName | None = Field(None, description="Every collection if left out.")


class Webhook(Response):
    id: str
    url: str
    events: list[Event | str]
    collection: str | None = None
    disabled: bool = Field(False, description="The receiver answered 410, so it gets no more events.")
    secret: str | None = Field(None, description="The Standard Webhooks signing secret, shown once.")


class Webhooks(Response):
    webhooks: list[Webhook]
