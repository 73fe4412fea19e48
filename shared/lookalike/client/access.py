"""The client's operations on API keys and webhooks."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from lookalike import models
from lookalike.client.connection import Connection
from lookalike.client.validation import build_request, encode_id, to_json_value, to_list
from lookalike.models import Event, Key, NewKey, NewWebhook, Role, SignIn, Webhook


@dataclass(frozen=True)
class KeyOperations:
    """API key operations, available as `client.keys`."""

    _connection: Connection

    def create(
        self,
        role: Role,
        *,
        collection: str | None = None,
        name: str = "",
        origins: str | Iterable[str] | None = None,
        filter: Mapping[str, Any] | None = None,
        fields: str | Iterable[str] | None = None,
        allow_urls: bool | None = None,
        requests_per_minute: int | None = None,
        expires_at: datetime | str | None = None,
    ) -> Key:
        """Create an API key. Only this response contains its `secret`.

        `origins` are the browser origins that may use it. A `search` key sees only the images that pass `filter` and
        the metadata in `fields`, and can search by URL only with `allow_urls`. A naive `expires_at` is in UTC.
        """
        request = build_request(
            NewKey,
            role=role,
            collection=collection,
            name=name,
            origins=to_list(origins),
            filter=to_json_value(filter),
            fields=to_list(fields),
            allow_urls=allow_urls,
            requests_per_minute=requests_per_minute,
            expires_at=expires_at,
        )
        return self._connection.request_model(Key, "POST", "/v1/keys", request, idempotent=False)

    def all(self) -> list[Key]:
        """Return all API keys, without their secrets."""
        return self._connection.request_model(models.Keys, "GET", "/v1/keys").keys

    def current(self) -> Key:
        """Return the API key that this client sends."""
        return self._connection.request_model(Key, "GET", "/v1/keys/current")

    def revoke(self, id: str) -> None:
        """Revoke the API key `id`."""
        self._connection.send_request("DELETE", f"/v1/keys/{encode_id(id)}")

    def sign_in_link(self) -> str:
        """Return a single-use URL that opens the page signed in."""
        sign_in = self._connection.request_model(SignIn, "POST", "/v1/sign-in-codes")
        return f"{self._connection.url}/#code={sign_in.code}"


@dataclass(frozen=True)
class WebhookOperations:
    """Webhook operations, available as `client.webhooks`."""

    _connection: Connection

    def create(self, url: str, *, events: Iterable[Event] | None = None, collection: str | None = None) -> Webhook:
        """Register a webhook. Only this response contains its signing `secret`."""
        request = build_request(NewWebhook, url=url, events=to_list(events), collection=collection)
        return self._connection.request_model(Webhook, "POST", "/v1/webhooks", request, idempotent=False)

    def all(self) -> list[Webhook]:
        """Return all webhooks, without their secrets."""
        return self._connection.request_model(models.Webhooks, "GET", "/v1/webhooks").webhooks

    def delete(self, id: str) -> None:
        """Delete the webhook `id`."""
        self._connection.send_request("DELETE", f"/v1/webhooks/{encode_id(id)}")
