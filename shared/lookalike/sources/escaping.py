"""Conversion of file names that are not valid Unicode into image ids."""

import re

from lookalike.domain.conflicts import derive_alternate_id

_SURROGATE = re.compile("[\ud800-\udfff]")


def has_undecodable_bytes(name: str) -> bool:
    """Return whether `name` has the surrogates with which Python represents bytes that it could not decode."""
    return _SURROGATE.search(name) is not None


def escape_file_name(name: str) -> str:
    """Return `name` with its undecodable bytes percent-encoded, such as `caf%E9~3fa9c1d2.png`.

    Each affected path component gets a digest, which distinguishes it from a file that is literally named
    `caf%E9.png`. A valid name is returned unchanged.
    """
    return "/".join(_escape_component(part) if has_undecodable_bytes(part) else part for part in name.split("/"))


def _escape_component(component: str) -> str:
    escaped = _SURROGATE.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", component)
    return derive_alternate_id(escaped, ascii(component))
