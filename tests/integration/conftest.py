"""Fixtures for tests that use a real catalog."""

from contextlib import closing

import pytest

from lookalike.storage.catalog import Catalog
from lookalike.storage.database import Database
from tests.support.catalog_builder import CatalogBuilder

SHARED_DATABASE = "test-shared"


@pytest.fixture
def settings(settings, request):
    """Tests that use `catalog` share one emptied database, because creating its indexes takes longer than a test."""
    if "catalog" not in request.fixturenames:
        return settings
    shared_settings = settings.model_copy(update={"mongodb_database": SHARED_DATABASE})
    database = Database(shared_settings)
    with database.client:
        for name in database.tables.list_collection_names():
            database.tables[name].delete_many({})
        for name in database.client.list_database_names():
            if name.startswith(f"{SHARED_DATABASE}-"):  # A test's second catalog.
                database.client.drop_database(name)
    return shared_settings


@pytest.fixture
def catalog(settings):
    with closing(Catalog(settings)) as open_catalog:
        yield open_catalog


@pytest.fixture
def catalog_builder(catalog, settings):
    return CatalogBuilder(catalog, settings)
