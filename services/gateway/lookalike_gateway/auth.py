"""Authentication and authorization by API key."""

import hmac
from typing import get_args

from flask import request

from lookalike.errors import ForbiddenError, UnauthorizedError
from lookalike.models import Key, Role
from lookalike.storage.repositories.api_keys import ADMIN_KEY_ID
from lookalike_gateway.context import GatewayContext

ROLES: tuple[Role, ...] = get_args(Role.__value__)
ADMIN_KEY = Key(id=ADMIN_KEY_ID, name="LOOKALIKE_ADMIN_KEY", role="admin")


def authenticate_request(gateway: GatewayContext) -> Key:
    """Return the key of the request's bearer token. Raise UnauthorizedError if it is missing or invalid."""
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not (secret := secret.strip()):
        raise UnauthorizedError("The request has no key. Send one as `Authorization: Bearer KEY`.")
    admin_secret = gateway.settings.get_secret("api_key")
    if hmac.compare_digest(secret.encode(), admin_secret.encode()):
        return ADMIN_KEY
    if key := gateway.catalog.keys.find_by_secret(secret, admin_secret):
        return key
    raise UnauthorizedError("The key is unknown, expired or revoked. Check LOOKALIKE_API_KEY, or create a new key.")


def can_access(key: Key, collection_name: str | None) -> bool:
    """Return whether `key` may access the named collection, or every collection if `collection_name` is None."""
    return key.collection in {None, collection_name}


def check_role(key: Key, role: Role) -> None:
    """Raise ForbiddenError if the role of `key` is lower than `role`."""
    if ROLES.index(key.role) < ROLES.index(role):
        raise ForbiddenError(f"This operation needs a key with the role `{role}`, but the key has `{key.role}`.")


def check_access(key: Key, collection_name: str | None) -> None:
    """Raise ForbiddenError unless `can_access(key, collection_name)`."""
    if not can_access(key, collection_name):
        raise ForbiddenError(f"This key is confined to the collection {key.collection!r}.")
