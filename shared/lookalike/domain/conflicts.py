"""The alternate id of an image whose id is taken, shared by the client and the server."""

import hashlib
from posixpath import splitext

from lookalike.models import MAX_ID_LENGTH


def derive_alternate_id(image_id: str, source: str) -> str:
    """Return the id under which `keep_both` stores an image, such as `IMG_0001~3fa9c1d2.jpg`.

    `source` is the image's origin or, if it has none, its SHA-256, URL or path. The result depends on nothing else,
    so a repeated submission finds the image that it stored before.
    """
    stem, extension = splitext(image_id)
    suffix = f"~{hashlib.sha256(source.encode()).hexdigest()[:8]}{extension[:16]}"
    return stem[: MAX_ID_LENGTH - len(suffix)] + suffix
