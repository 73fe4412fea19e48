"""Index stores of both backends. TEST_MILVUS_URL selects a Milvus server instead of a Milvus Lite that is started."""

import os
from contextlib import ExitStack, closing

import pytest
from pydantic import SecretStr

from lookalike.domain.milvus_address import MilvusAddress
from lookalike_query.index.factory import open_index_store
from lookalike_query.index.milvus.connection import MilvusConnection
from tests.support.index_harness import IndexHarness
from tests.support.milvus_server import MilvusServer


@pytest.fixture(scope="package")
def milvus_url(tmp_path_factory):
    if url := os.environ.get("TEST_MILVUS_URL"):
        yield url
    else:
        with MilvusServer(tmp_path_factory.mktemp("milvus")) as server:
            yield server.url


@pytest.fixture
def milvus_client(milvus_url):
    with closing(MilvusConnection(MilvusAddress.from_url(milvus_url))) as connection, connection.use_client() as client:
        yield client


@pytest.fixture
def open_store(catalog, settings, milvus_url):
    """A function that opens a backend's store, as a new replica does. Afterwards the test's indexes are dropped."""
    with ExitStack() as exit_stack:

        def open_backend_store(backend_name, store_catalog=catalog, url=milvus_url):
            store_settings = settings.model_copy(
                update={"milvus_url": SecretStr(url) if backend_name == "milvus" else None}
            )
            return exit_stack.enter_context(closing(open_index_store(store_settings, store_catalog, "index")))

        yield open_backend_store
        catalog.database.collections.delete_many({})
        open_backend_store("milvus").remove_orphaned_indexes(())


@pytest.fixture
def harness(catalog):
    return IndexHarness(catalog)
