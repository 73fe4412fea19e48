"""Splitting of a cell into the URLs or paths of several images, and the id of one of a product's images."""

import re

from lookalike.client.image_source import is_url
from lookalike.domain.conflicts import derive_alternate_id
from lookalike.domain.urls import strip_credentials
from lookalike.sources.scanning import IMAGE_SUFFIXES

_SEPARATORS = ",;| \t\r\n"
_URL_BOUNDARY = re.compile(r"(?<=[,;|\s])(?=https?://)", re.IGNORECASE)
_PATH_BOUNDARY = re.compile(rf"({'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))}) *[,;|\n]", re.IGNORECASE)
_CACHE_PARAMETER = re.compile(r"(?<=[?&])v=\d+(&|$)")
_MAX_NAME_LENGTH = 100


def split_urls(cell: str) -> list[str]:
    """Split `cell` before each URL that follows a separator, so that the commas within a URL are preserved."""
    parts = _URL_BOUNDARY.split(cell)
    return parts if len(parts) == 1 else [url for part in parts if (url := part.strip(_SEPARATORS))]


def split_locations(cell: str) -> list[str]:
    """Return the URLs and paths in `cell`. A separator ends a path only after an image suffix."""
    locations = []
    for part in split_urls(re.sub(r"(^|[,;|\s])//(?=[\w-]+\.[\w.-]+/)", r"\1https://", cell)):
        locations += [part] if is_url(part) else _PATH_BOUNDARY.sub("\\1\0", part).split("\0")
    return [stripped for location in locations if (stripped := location.strip(_SEPARATORS))]


def derive_image_id(product_id: str, location: str) -> str:
    """Return the id of the image at `location`, such as `red-shoe/side~3fa9c1d2.jpg`.

    It depends neither on the product's other images nor on the parameter `v`, which Shopify changes with the content.
    """
    location = _CACHE_PARAMETER.sub("", strip_credentials(location)).rstrip("?&")
    name = location.partition("?")[0].rstrip("/").rpartition("/")[2]
    return derive_alternate_id(f"{product_id}/{name[-_MAX_NAME_LENGTH:]}", location)
