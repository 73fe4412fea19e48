"""Grouping of a shop export's rows into products, whose images inherit the product's fields."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lookalike.client.manifest.headings import is_image_attribute, is_variant_heading, normalize_heading
from lookalike.client.manifest.locations import derive_image_id
from lookalike.domain.urls import strip_credentials

PRODUCT_FIELD = "product_id"


@dataclass(slots=True)
class ProductRow:
    """One row of a shop's export. `locations` has the images of each column, by heading."""

    line: int
    key: str | None
    locations: dict[str, list[str]]
    metadata: dict[str, Any]
    version: str | None
    sku: str | None
    parent: str | None
    """WooCommerce's reference from a variation to its product: a SKU, or `id:` and an id."""
    group: str | None
    """Google's `item_group_id`, which the variants of a product share."""


@dataclass(frozen=True, slots=True)
class ProductImage:
    """One image of a product. `id` is None if its row has no key."""

    id: str | None
    location: str
    metadata: dict[str, Any]
    row: ProductRow


def group_rows(rows: Sequence[ProductRow]) -> dict[str | int, list[ProductRow]]:
    """Return the rows of each product, by its key or, without one, its first line. The row that defines it is first.

    A row with no key continues the previous row's product if it has nothing but images and their attributes.
    """
    keys = {row.key for row in rows}
    keys_by_sku = {row.sku: row.key for row in rows if row.sku and not row.parent}
    products: dict[str | int, list[ProductRow]] = defaultdict(list)
    key: str | int | None = None
    for row in rows:
        parent_key = row.parent and (row.parent[3:] if row.parent.startswith("id:") else keys_by_sku.get(row.parent))
        row.parent = parent_key or (row.parent if row.parent in keys else None)
        if row.parent or row.key or key is None or not all(map(is_image_attribute, row.metadata)):
            key = row.parent or row.key or row.line
        elif isinstance(key, int):
            key = row.line
        products[key].append(row)
    return {key: sorted(product_rows, key=lambda row: bool(row.parent)) for key, product_rows in products.items()}


def iterate_images(key: str | int, rows: Sequence[ProductRow]) -> Iterator[ProductImage]:
    """Yield each distinct image of the product `key`. An image that several rows name gets the fields of the first.

    A variant's own image takes precedence, because the position of any other image is unrelated to the variants.
    """
    first_row = rows[0]
    product_fields = {name: value for name, value in first_row.metadata.items() if not is_image_attribute(name)}
    shared_fields = {name: value for name, value in product_fields.items() if not is_variant_heading(name)}
    lowest_prices = _find_lowest_prices([row for row in rows if row.parent])
    cells = [
        (row, heading, location) for row in rows for heading in row.locations for location in row.locations[heading]
    ]
    images: dict[str, ProductImage] = {}
    for row, heading, location in sorted(cells, key=lambda cell: not is_variant_heading(cell[1])):
        id = derive_image_id(key, location) if isinstance(key, str) else None
        if (id or location) not in images:
            is_variant = any(map(is_variant_heading, row.metadata))
            metadata = ({} if row.parent else lowest_prices) | (shared_fields if is_variant else product_fields)
            metadata |= {name: value for name, value in row.metadata.items() if not is_image_attribute(name)}
            metadata[PRODUCT_FIELD] = first_row.group or (
                key if isinstance(key, str) else strip_credentials(cells[0][2])
            )
            images[id or location] = ProductImage(id, location, metadata, row)
        if not is_variant_heading(heading):
            for name in filter(is_image_attribute, row.metadata):
                images[id or location].metadata.setdefault(name, row.metadata[name])
    yield from images.values()


def _find_lowest_prices(variation_rows: Sequence[ProductRow]) -> dict[str, Any]:
    """Return the lowest value of each price field, because WooCommerce gives a variable product no price of its own."""
    prices: dict[str, Any] = {}
    for row in variation_rows:
        for name, value in row.metadata.items():
            if isinstance(value, int | float) and normalize_heading(name).endswith("price"):
                prices[name] = min(value, prices.get(name, value))
    return prices
