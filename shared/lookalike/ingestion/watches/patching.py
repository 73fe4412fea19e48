"""Applies and reverts a watch's `set_metadata`."""

import json
from collections.abc import Container, Mapping

from lookalike.domain.metadata import encode_metadata
from lookalike.domain.patch_layers import PatchLayer, replace_layer
from lookalike.domain.records import ImageRecord, get_current_time
from lookalike.domain.watches import WatchRecord
from lookalike.errors import InvalidError, TooLargeError
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog


def update_patches(
    catalog: Catalog,
    settings: Settings,
    watch: WatchRecord,
    images: Mapping[str, ImageRecord],
    matched_ids: Container[str],
) -> dict[str, ImageRecord]:
    """Give the patch of `watch` to those of `images` in `matched_ids`, and revert it in the others.

    Runs within a transaction, and returns the updated `images` by id. A patch is applied once for each upload.
    """
    stored_layers = catalog.matches.find_layers(watch.collection, images)
    changed_layers, changed_images = {}, {}
    for image in images.values():
        layers = stored_layers.get(image.id, [])
        old_layer = next((layer for layer in layers if layer.watch == watch.uid), None)
        new_layer = None
        if watch.patch and image.live and image.id in matched_ids:
            new_layer = PatchLayer(watch=watch.uid, token=image.live.token, patch=watch.patch)
        if new_layer == (old_layer and old_layer.copy_with(writes="[]")):
            continue
        old_metadata = json.loads(image.metadata)
        metadata, changed_layers[image.key] = replace_layer(old_metadata, layers, watch.uid, new_layer)
        if new_layer:
            try:
                encode_metadata(metadata, settings)
            except (TooLargeError, InvalidError) as error:
                failed_layer = new_layer.copy_with(error=str(error))
                metadata, changed_layers[image.key] = replace_layer(old_metadata, layers, watch.uid, failed_layer)
        if json.dumps(metadata, sort_keys=True) != json.dumps(old_metadata, sort_keys=True):
            text = json.dumps(metadata, ensure_ascii=False, separators=(",", ":"))
            changed_images[image.id] = image.copy_with(metadata=text, updated_at=get_current_time())
    catalog.matches.write_layers(changed_layers)
    catalog.images.write_metadata(watch.collection, list(changed_images.values()))
    return {**images, **changed_images}
