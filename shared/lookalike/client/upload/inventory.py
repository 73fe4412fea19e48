"""The comparison of a directory or manifest with the images that it added earlier."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from lookalike.client.upload.archive_reader import ArchivedImage
from lookalike.client.upload.items import CollectedItems, Item, ListedItem, ManifestRow
from lookalike.client.upload.listings import FileProbe, FileState, Listing
from lookalike.client.upload.lookup import ImageLookup
from lookalike.client.upload.options import AddOptions
from lookalike.client.upload.origins import derive_owner
from lookalike.domain.conflicts import derive_alternate_id
from lookalike.domain.sync_models import SyncedImage
from lookalike.domain.urls import strip_credentials

_ALTERNATE_SUFFIX = re.compile(r"~[0-9a-f]{8}(?=(\.[^./]*)?$)")


@dataclass
class Inventory:
    """The `items` that `listings` have now, and the `images` that their `owner` has on the server, by id.

    There are several listings only if an origin name stands for several locations.
    """

    owner: str
    prefix: str
    listings: list[Listing]
    items: dict[str, ListedItem]
    images: dict[str, SyncedImage]
    unlisted_images: dict[str, SyncedImage]
    """The `images` whose ids no source of this run has."""

    def probe_file(self, probe: FileProbe, image: SyncedImage) -> tuple[FileState, Path]:
        """Return the state of the file that `image` is named after. It is absent only if it is in every listing."""
        relative_id = _get_original_id(image).removeprefix(self.prefix)
        results = [probe.probe_file(listing.base_directory, relative_id) for listing in self.listings]
        return next((result for result in results if result[0] != "absent"), results[0])


def load_inventories(collected: CollectedItems, lookup: ImageLookup, options: AddOptions) -> list[Inventory]:
    """Return an inventory for each owner in `collected`. An item that is stored under its alias moves to that id."""
    listings_by_owner: dict[str, list[Listing]] = defaultdict(list)
    for listing in collected.listings:
        listings_by_owner[derive_owner(listing, options.prefix, options.origin_name)].append(listing)
    items_by_listing: dict[Listing, dict[str, ListedItem]] = defaultdict(dict)
    for id, item in collected.items.items():
        if isinstance(item, ListedItem):
            items_by_listing[item.listing][id] = item
    inventories = []
    for owner, listings in listings_by_owner.items():
        items = {id: item for listing in listings for id, item in items_by_listing[listing].items()}
        inventory = Inventory(owner, options.prefix, listings, items, lookup.load_owned_images(owner), {})
        _apply_aliases(inventory, collected.items)
        inventory.unlisted_images = {
            id: image
            for id, image in inventory.images.items()
            if id not in collected.items and _get_original_id(image) not in collected.items
        }
        inventories.append(inventory)
    return inventories


def _apply_aliases(inventory: Inventory, all_items: dict[str, Item | ArchivedImage]) -> None:
    """Move each row of `inventory` whose URL is stored only under its alias to that id, also in `all_items`."""
    for id, item in list(inventory.items.items()):
        if isinstance(item, ManifestRow) and item.alias_id:
            alias_id, url = inventory.prefix + item.alias_id, strip_credentials(str(item.picture))
            image = inventory.images.get(alias_id)
            if image and image.url == url and alias_id not in all_items and id not in inventory.images:
                all_items[alias_id] = all_items.pop(id)
                inventory.items[alias_id] = inventory.items.pop(id)


def _get_original_id(image: SyncedImage) -> str:
    """Return the id of `image`, or the id that it conflicted with if `keep_both` stored it."""
    original_id = _ALTERNATE_SUFFIX.sub("", image.id)
    return original_id if derive_alternate_id(original_id, image.origin or "") == image.id else image.id
