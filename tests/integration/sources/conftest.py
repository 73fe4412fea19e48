"""Fixtures for scans. The tests share one catalog, because creating its indexes takes longer than a test."""

from contextlib import closing

import pytest

from lookalike.domain.records import generate_id
from lookalike.messaging.broker import Broker
from lookalike.storage.catalog import Catalog
from tests.support.images import create_image
from tests.support.s3_server import S3Server
from tests.support.source_harness import SourceHarness
from tests.support.source_libraries import BucketLibrary, DirectoryLibrary


@pytest.fixture(scope="package")
def source_services(databases, tmp_path_factory):
    """The settings, catalog and broker. Sources may read any test's `tmp_path`, and `s3://images/allowed`."""
    settings = databases.model_copy(
        update={
            "mongodb_database": f"test-{generate_id()}",
            "data": tmp_path_factory.mktemp("sources") / "data",
            "allowed_paths": [tmp_path_factory.getbasetemp()],
            "allowed_s3_urls": ["s3://images/allowed", "s3://absent"],
            "source_settle_s": 0,
        }
    )
    with closing(Catalog(settings)) as catalog:
        yield settings, catalog, Broker(settings)


@pytest.fixture
def create_harness(source_services):
    """Returns a `SourceHarness` whose settings have the given overrides."""
    settings, catalog, broker = source_services
    yield lambda **overrides: SourceHarness(settings.model_copy(update=overrides), catalog, broker)
    for name in ("sources", "jobs", "images", "watches", "matches"):
        catalog.database.tables[name].delete_many({})


@pytest.fixture
def harness(create_harness):
    return create_harness()


@pytest.fixture
def directory(tmp_path):
    return DirectoryLibrary(tmp_path / "library")


@pytest.fixture
def library(directory, harness):
    """A scanned directory with the files `a.png` to `e.png`, whose images are tagged with those names."""
    directory.write_files({f"{letter}.png": create_image(ord(letter)) for letter in "abcde"})
    harness.add_source(directory)
    harness.tag_images()
    harness.extraction_count = 0
    return directory


@pytest.fixture(scope="module")
def s3_server(program, tmp_path_factory):
    with S3Server(program("seaweedfs", "weed"), tmp_path_factory.mktemp("seaweed")) as server:
        yield server


@pytest.fixture
def bucket(s3_server):
    return BucketLibrary(f"s3://images/allowed/{generate_id()}")
