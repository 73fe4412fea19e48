"""API keys and one-time sign-in codes. Both are long and random, so only an unsalted hash of each is stored."""

import hashlib
import json
import secrets
from collections.abc import Sequence
from datetime import timedelta

from lookalike.domain.records import Document, generate_id, get_current_time
from lookalike.errors import NotFoundError, UnauthorizedError
from lookalike.models import Key, NewKey
from lookalike.storage.database import Database

SIGN_IN_CODE_TTL = timedelta(hours=1)
SIGN_IN_KEY_TTL = timedelta(days=7)
SIGN_IN_KEY_NAME = "page"
ADMIN_KEY_ID = "admin"
"""The id of the key in the gateway's settings, which is not stored."""


def _hash_secret(secret: str, admin_secret: str = "") -> str:
    """Return the stored form of `secret`.

    Sign-in codes and their keys are hashed with `admin_secret`, so that changing the admin key invalidates them.
    """
    return hashlib.sha256(f"{admin_secret}{secret}".encode()).hexdigest()


def _parse_key(document: Document) -> Key:
    filter_json = document.get("filter")
    return Key.model_validate(document | {"filter": filter_json and json.loads(filter_json)})


class ApiKeyRepository:
    """Creates, looks up and revokes API keys and sign-in codes."""

    def __init__(self, database: Database) -> None:
        self._database, self._table, self._codes = database, database.keys, database.sign_ins

    def create_key(self, request: NewKey) -> Key:
        """Store a new key, and return it with its secret, which cannot be read again."""
        options = request.model_dump(exclude_none=True)
        return self._insert_key(Key(id=generate_id(), created_at=get_current_time(), **options))

    def _insert_key(self, key: Key, admin_secret: str = "", issuers: Sequence[str] = ()) -> Key:
        """Store `key` and return it with a new secret. It is revoked together with any key in `issuers`."""
        secret = f"lk_{secrets.token_urlsafe(32)}"
        identity = {"_id": key.id, "hash": _hash_secret(secret, admin_secret), "issuers": list(issuers)}
        # BSON cannot hold every JSON key and integer, so the filter is stored as text.
        filter_json = key.filter and json.dumps(key.filter)
        self._table.insert_one(identity | key.model_dump(exclude={"secret"}) | {"filter": filter_json})
        return key.model_copy(update={"secret": secret})

    def find_by_secret(self, secret: str, admin_secret: str) -> Key | None:
        """Return the unexpired key that has `secret`."""
        hashes = [_hash_secret(secret), _hash_secret(secret, admin_secret)]
        document = self._table.find_one({"hash": {"$in": hashes}, "expires_at": {"$not": {"$lte": get_current_time()}}})
        return _parse_key(document) if document else None

    def list_keys(self) -> list[Key]:
        return [_parse_key(document) for document in self._table.find(sort=["created_at"])]

    def revoke_key(self, key_id: str) -> None:
        """Delete the key `key_id`, its unused sign-in codes, and every key that descends from one of its codes."""

        def delete_key() -> int:
            self._codes.delete_many({"issuers": key_id})
            self._table.delete_many({"issuers": key_id})
            return self._table.delete_one({"_id": key_id}).deleted_count

        if not self._database.run_transaction(delete_key):
            raise NotFoundError(f"There is no key {key_id!r} to revoke. List the keys to find its id.")

    def create_code(self, issuer: Key, admin_secret: str) -> str:
        """Return a one-time code for a key that has the permissions of `issuer` and expires no later than it."""
        code, max_expiry = secrets.token_urlsafe(24), get_current_time() + SIGN_IN_KEY_TTL
        grant = {
            "_id": _hash_secret(code, admin_secret),
            "expires_at": get_current_time() + SIGN_IN_CODE_TTL,
            "role": issuer.role,
            "collection": issuer.collection,
            "origins": issuer.origins,
            "requests_per_minute": issuer.requests_per_minute,
            "key_expires_at": min(issuer.expires_at or max_expiry, max_expiry),
        }

        def insert_code() -> None:
            # The write conflicts with a concurrent revocation of the issuer.
            issuer_document = self._table.find_one_and_update({"_id": issuer.id}, {"$inc": {"code_count": 1}})
            if issuer_document is None and issuer.id != ADMIN_KEY_ID:
                raise UnauthorizedError(f"The key {issuer.id!r} has been revoked.")
            self._codes.insert_one(grant | {"issuers": [issuer.id, *(issuer_document or {}).get("issuers", [])]})

        self._database.run_transaction(insert_code)
        return code

    def redeem_code(self, code: str, admin_secret: str) -> Key:
        """Exchange `code` for a key. Raises UnauthorizedError if `code` is unknown, used or expired."""

        def exchange_code() -> Key:
            grant = self._codes.find_one_and_delete(
                {"_id": _hash_secret(code, admin_secret), "expires_at": {"$gt": get_current_time()}}
            )
            if grant is None:
                raise UnauthorizedError(
                    "This sign-in link has been used or has expired. Request a new link, or enter a key."
                )
            permissions = {
                "role": grant["role"],
                "collection": grant["collection"],
                "origins": grant.get("origins"),
                "requests_per_minute": grant.get("requests_per_minute"),
                "expires_at": grant["key_expires_at"],
            }
            key = Key(id=generate_id(), name=SIGN_IN_KEY_NAME, created_at=get_current_time(), **permissions)
            return self._insert_key(key, admin_secret, grant["issuers"])

        return self._database.run_transaction(exchange_code)
