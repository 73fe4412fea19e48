"""Chooses the index backend of a process."""

import os

from lookalike.launcher.startup import check_milvus_settings
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike_query.index.base import IndexStore
from lookalike_query.index.local.backend import LocalIndexStore


def open_index_store(
    settings: Settings, catalog: Catalog, directory_name: str, *, needs_keypoints: bool = False
) -> IndexStore:
    """Return the store that `settings` select, or with `needs_keypoints` the local one, which alone indexes them.

    Local files are in `directory_name` under `settings.data`.
    """
    local_store = LocalIndexStore(settings.data / directory_name, catalog.database)
    if needs_keypoints or (address := check_milvus_settings(settings)) is None:
        return local_store
    # Otherwise importing pymilvus would load the nearest `.env` file into this process's environment.
    os.environ["PYTHON_DOTENV_DISABLED"] = "1"
    from lookalike_query.index.milvus.backend import MilvusIndexStore

    return MilvusIndexStore(address, catalog, settings.lease_s, local_store)
