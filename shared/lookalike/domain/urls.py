"""Removal of credentials from URLs, for responses, ids, webhooks and logs."""

import re
from typing import Any

_USERINFO = re.compile(
    r"""
    (?<=://)(?:
        # A colon that no port follows starts a password, which may hold unescaped spaces and delimiters.
        [^/?\#\s:\[]*+ : (?!\d*+(?:[/?\#]|$)) (?:(?!://)[^@\n])*+ @ (?:[^/?\#\n]*@)?
        # In a text that is itself a URL, a space does not end the authority.
        | (?:(?<=\Ahttp://)|(?<=\Ahttps://)) [^/?\#\n]*@
        | [^/?\#\s]*@
    )""",
    re.VERBOSE | re.IGNORECASE,
)


def strip_credentials(text: str) -> str:
    """Return `text` without the `user:password@` part of any URL that it contains."""
    return _USERINFO.sub("", text)


def strip_nested_credentials(value: Any) -> Any:
    """Return `value` as JSON data, with `strip_credentials` applied to each string. Other types become their repr."""
    match value:
        case None | int() | float():
            return value
        case str():
            return strip_credentials(value)
        case dict():
            return {strip_nested_credentials(key): strip_nested_credentials(item) for key, item in value.items()}
        case list() | tuple():
            return [strip_nested_credentials(item) for item in value]
        case _:
            return strip_credentials(repr(value))
