"""The three-way merge of a sync's metadata into an image's, shared by the server and the client.

The base of the merge is a digest of each value that the same owner wrote before. A value that the sync no longer gives
is removed only if it matches the base, so a value that a user or a watch has written since is kept.
"""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lookalike.domain.metadata import apply_merge_patch
from lookalike.domain.records import SyncedMetadata
from lookalike.models import JsonObject

_LEAF_DIGEST_LENGTH = 12


@dataclass(frozen=True, slots=True)
class MetadataMerge:
    """The `fields` that `owner` gives for an image, and its `empty_fields`, such as a manifest's empty cells."""

    fields: JsonObject
    empty_fields: Sequence[str]
    owner: str | None

    def compute_digest(self) -> str:
        """Return a digest that is equal for two merges only if repeating one after the other has no effect."""
        return _hash_json([self.owner, self.fields, sorted(self.empty_fields)])[:32]

    def apply_to(self, stored: JsonObject, base_digests: Collection[str] = ()) -> JsonObject:
        """Return the merged metadata. Without an owner there is no base, and each given field is replaced whole."""
        if not self.owner:
            return {
                name: value
                for name, value in (stored | self.fields).items()
                if value is not None or name not in self.fields
            }
        remaining = stored
        if base_digests:
            scope = {*self.fields, *self.empty_fields}
            remaining = {name: value for name, value in stored.items() if name not in scope}
            remaining |= self._remove_leaves({name: stored[name] for name in stored if name in scope}, base_digests)
        merged: JsonObject = apply_merge_patch(remaining, self.fields)
        return {name: merged[name] for name in stored | merged if name in merged}

    def create_base(self, merged: JsonObject, base_digests: Collection[str]) -> SyncedMetadata:
        """Return the base of the next merge: the given values, and those of `base_digests` that `merged` retains."""
        digests = set(self._iterate_leaf_digests(self.fields))
        digests.update(digest for digest in self._iterate_leaf_digests(merged) if digest in base_digests)
        return SyncedMetadata(digest=self.compute_digest(), leaf_digests=sorted(digests))

    def _remove_leaves(
        self, values: Mapping[str, Any], digests: Collection[str], path: tuple[str, ...] = ()
    ) -> dict[str, Any]:
        """Return `values` without the leaves that have one of `digests`, and without the objects that this empties."""
        remaining = {}
        for name, value in values.items():
            if isinstance(value, dict) and value:
                if nested_values := self._remove_leaves(value, digests, (*path, name)):
                    remaining[name] = nested_values
            elif self._hash_leaf((*path, name), value) not in digests:
                remaining[name] = value
        return remaining

    def _iterate_leaf_digests(self, values: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[str]:
        for name, value in values.items():
            if isinstance(value, dict) and value:
                yield from self._iterate_leaf_digests(value, (*path, name))
            else:
                yield self._hash_leaf((*path, name), value)

    def _hash_leaf(self, path: tuple[str, ...], value: object) -> str:
        return _hash_json([self.owner, path, value])[:_LEAF_DIGEST_LENGTH]


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
