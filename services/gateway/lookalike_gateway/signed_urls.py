"""Signed, expiring thumbnail URLs, which an `<img>` element can load without an API key."""

import hashlib
import hmac
import time

from lookalike.errors import ForbiddenError


class UrlSigner:
    """Signs and verifies thumbnail URLs, which are valid for between `ttl_s` and twice `ttl_s` seconds."""

    def __init__(self, admin_key: str, ttl_s: int) -> None:
        self._key = hashlib.blake2b(admin_key.encode(), person=b"thumbnails").digest()
        self._ttl_s = ttl_s

    def _compute_signature(self, payload: str) -> str:
        return hashlib.blake2b(payload.encode(), key=self._key, digest_size=16).hexdigest()

    def sign_token(self, token: str) -> str:
        """Return the signed URL path for `token`, which names an upload or one of its frames.

        The expiry is rounded to a multiple of `ttl_s`, so that the URL is stable and browsers can cache it.
        """
        payload = f"{token.replace('/', '.')}.{(int(time.time()) // self._ttl_s + 2) * self._ttl_s}"
        return f"/t/{payload}.{self._compute_signature(payload)}"

    def verify_signed_path(self, link: str) -> str:
        """Return the token in `link`, the path after `/t/`. Raise ForbiddenError if it is expired or invalid."""
        payload, _, signature = link.rpartition(".")
        token, _, expiry = payload.rpartition(".")
        if (
            not hmac.compare_digest(signature.encode(), self._compute_signature(payload).encode())
            or int(expiry) < time.time()
        ):
            raise ForbiddenError("The thumbnail URL has expired or was altered. Request the image again for a new URL.")
        return token.replace(".", "/")
