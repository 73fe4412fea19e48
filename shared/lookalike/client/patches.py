"""Sends a bulk patch in requests of bounded size, and adds up their results."""

from itertools import batched

from lookalike.client.connection import Connection
from lookalike.client.validation import build_path
from lookalike.domain.metadata import add_patch_results
from lookalike.models import BulkPatch, Patched

_BATCH_SIZE = 100


def send_bulk_patch(connection: Connection, collection: str, patch: BulkPatch) -> Patched:
    """Apply `patch`, which may have any number of `ids`."""
    path, total = build_path(collection, "patches"), Patched()
    if patch.ids is None:
        return connection.request_model(Patched, "POST", path, patch)
    for ids in batched(dict.fromkeys(patch.ids), _BATCH_SIZE, strict=False):
        result = connection.request_model(Patched, "POST", path, patch.model_copy(update={"ids": list(ids)}))
        total = add_patch_results(total, result)
    return total
