"""Reversible merge patches on an image's metadata, one layer for each watch that matches the image.

Layers are ordered by watch uid, so the result does not depend on the order in which watches match. A change reverts
all layers and applies them again. A field that someone else has changed is neither reverted nor written again.
"""

import json
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from lookalike.domain.records import Record

type Metadata = dict[str, Any]


class Write(NamedTuple):
    """One assignment to the nested key `path`. Each value is a list of one element, or empty if the key is absent."""

    path: list[str]
    old_value: list[Any]
    new_value: list[Any]


class PatchLayer(Record):
    """The JSON merge patch `patch` of one watch, as it was applied to the upload `token`."""

    watch: str
    token: str
    patch: str
    writes: str = "[]"
    """The list of `Write`s, as JSON text."""
    error: str | None = None
    """Why the patch was not applied."""


def replace_layer(
    metadata: Metadata, layers: Sequence[PatchLayer], watch_uid: str, new_layer: PatchLayer | None
) -> tuple[Metadata, list[PatchLayer]]:
    """Return the metadata and layers after the layer of `watch_uid` is replaced by `new_layer`, or removed."""
    metadata, patches = _revert_layers(metadata, layers)
    remaining_layers = [layer for layer in layers if layer.watch != watch_uid]
    if new_layer:
        remaining_layers.append(new_layer)
        patches[watch_uid] = {} if new_layer.error else json.loads(new_layer.patch)
    return metadata, [
        layer.copy_with(writes=json.dumps(_apply_patch(metadata, patches[layer.watch], [])))
        for layer in sorted(remaining_layers, key=lambda layer: layer.watch)
    ]


def get_visible_metadata(metadata: Metadata, layers: Sequence[PatchLayer], watch_uid: str) -> Metadata:
    """Return `metadata` without the patches of `watch_uid` and of newer watches, so that filters cannot form a loop."""
    return _revert_layers(metadata, [layer for layer in layers if layer.watch >= watch_uid])[0]


def _apply_patch(target: Metadata, patch: Metadata, prefix: list[str]) -> list[Write]:
    """Apply the RFC 7396 `patch` to `target` in place, and return its writes in order."""
    writes = []
    for key, value in patch.items():
        is_object = isinstance(value, dict)
        if not (is_object and isinstance(target.get(key), dict)):
            write = Write(
                [*prefix, key], _get_value(target, key), [] if value is None else [{} if is_object else value]
            )
            _set_value(target, key, write.new_value)
            writes.append(write)
        if is_object:
            writes += _apply_patch(target[key], value, [*prefix, key])
    return writes


def _revert_layers(metadata: Metadata, layers: Sequence[PatchLayer]) -> tuple[Metadata, dict[str, Metadata]]:
    """Return `metadata` without `layers`, and by watch uid the part of each patch that was still in effect."""
    metadata = deepcopy(metadata)
    patches: dict[str, Metadata] = {}
    changed_paths: list[list[str]] = []
    for layer in reversed(layers):
        patch = patches[layer.watch] = {}
        for path, old_value, new_value in reversed(json.loads(layer.writes)):
            parent, key = _find_parent(metadata, path), path[-1]
            # Python's equality alone would treat `true` as 1.
            if parent is None or path in changed_paths or json.dumps(_get_value(parent, key)) != json.dumps(new_value):
                changed_paths.append(path)
                continue
            _set_value(parent, key, old_value)
            patch_parent = patch
            for parent_key in path[:-1]:
                patch_parent = patch_parent.setdefault(parent_key, {})
            patch_parent.setdefault(key, new_value[0] if new_value else None)
    return metadata, {uid: _reverse_keys(patch) for uid, patch in patches.items()}


def _reverse_keys(patch: Metadata) -> Metadata:
    return {key: _reverse_keys(value) if isinstance(value, dict) else value for key, value in reversed(patch.items())}


def _find_parent(metadata: Metadata, path: list[str]) -> Metadata | None:
    """Return the object that holds the last key of `path`, or None if there is none."""
    parent: Any = metadata
    for key in path[:-1]:
        if not isinstance(parent := parent.get(key), dict):
            return None
    return parent  # type: ignore[no-any-return]


def _get_value(target: Metadata, key: str) -> list[Any]:
    return [deepcopy(target[key])] if key in target else []


def _set_value(target: Metadata, key: str, value: list[Any]) -> None:
    if value:
        target[key] = deepcopy(value[0])
    else:
        target.pop(key, None)
