"""Recognition of the column headings in the exports of Shopify, WooCommerce, Google Merchant Center and the like."""

import re
from collections.abc import Iterable
from functools import lru_cache

_IMAGE = re.compile(
    r"((product|variant|main|primary|featured|base|additional|extra|other|gallery|lifestyle) ?)*"
    r"(image|img|photo|picture|pic)s?( ?\d+)?( ?(url|src|link|path|file|filename)s?)?( ?\d+)?|(url|path) ?\d+"
)
_IMAGE_ATTRIBUTE = re.compile(r"(image )?(position|alt|alt text)")
_VARIANT_ATTRIBUTE = re.compile(
    r"variant .+|option\d value|sku|barcode|(compare at )?price( .+)?|cost per item( currency)?|inventory quantity"
)
_PRODUCT_KEYS = ("handle", "url handle", "product id", "id", "item id", "offer id", "sku", "product sku")


@lru_cache(maxsize=4096)
def normalize_heading(heading: str) -> str:
    """Return `heading` as lowercase words, without the namespace prefix `g:` of a Google feed."""
    return re.sub(r"[\W_]+", " ", heading.casefold().removeprefix("g:")).strip()


def is_image_heading(heading: str) -> bool:
    """Return whether `heading` names images, like `Image Src`, `additional_image_link` or `Photo 2`."""
    return len(heading) < 60 and _IMAGE.fullmatch(normalize_heading(heading)) is not None


@lru_cache(maxsize=4096)
def is_image_attribute(heading: str) -> bool:
    """Return whether `heading` describes only the main image of its row."""
    return _IMAGE_ATTRIBUTE.fullmatch(normalize_heading(heading)) is not None


@lru_cache(maxsize=4096)
def is_variant_heading(heading: str) -> bool:
    """Return whether `heading` describes one variant of a product."""
    return _VARIANT_ATTRIBUTE.fullmatch(normalize_heading(heading)) is not None


def find_heading(headings: Iterable[str], normalized_heading: str) -> str | None:
    """Return the first of `headings` whose normalized form is `normalized_heading`."""
    return next((heading for heading in headings if normalize_heading(heading) == normalized_heading), None)


def find_key_headings(headings: Iterable[str]) -> list[str]:
    """Return the `headings` that identify a product, in order of preference."""
    return sorted(
        (heading for heading in headings if normalize_heading(heading) in _PRODUCT_KEYS),
        key=lambda heading: _PRODUCT_KEYS.index(normalize_heading(heading)),
    )
