"""Fixtures that give tests real databases and a real stack."""

import uuid
from contextlib import ExitStack

import pytest
from redis import Redis

from demo.samples import load_photos
from lookalike.launcher.conda import fetch_program
from lookalike.launcher.databases import open_databases
from lookalike.settings import Settings
from tests.support.stack import Stack, clear_user_settings


def pytest_configure():
    clear_user_settings()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign the tests of a directory to one xdist worker, so that its servers are started once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("-".join(item.path.parent.parts[-2:])))


@pytest.fixture(scope="session")
def databases(tmp_path_factory):
    """Settings for a MongoDB and a Redis that no service is attached to."""
    with open_databases(Settings(data=tmp_path_factory.mktemp("databases"))) as settings:
        yield settings


@pytest.fixture
def settings(databases, tmp_path):
    """Settings for an empty catalog, an empty Redis and a new directory."""
    with Redis.from_url(databases.get_secret("redis_url")) as redis:
        redis.flushall()
    (tmp_path / "data").mkdir(exist_ok=True)
    return databases.model_copy(update={"mongodb_database": f"test-{uuid.uuid4().hex}", "data": tmp_path / "data"})


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """The stack that tests share. It may fetch from 127.0.0.1, and read paths under any test's `tmp_path`."""
    environment = {"LOOKALIKE_ALLOWED_HOSTS": "127.0.0.1", "LOOKALIKE_ALLOWED_PATHS": tmp_path_factory.getbasetemp()}
    with Stack(tmp_path_factory.mktemp("stack") / "data", **environment) as started_stack:
        yield started_stack


@pytest.fixture
def start_stack(tmp_path_factory):
    """Starts a stack for one test: `start_stack("--query", 2, LOOKALIKE_LEASE_S=2)`. `data=` names its directory."""
    with ExitStack() as exit_stack:

        def start_new_stack(*args, data=None, **env):
            return exit_stack.enter_context(Stack(data or tmp_path_factory.mktemp("stack") / "data", *args, **env))

        yield start_new_stack


@pytest.fixture
def collection():
    """A name that no other test uses."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def photos():
    return load_photos()


@pytest.fixture(scope="session")
def program():
    """Fetches a program from conda-forge: `program("seaweedfs", "weed")` is its path."""
    return lambda package, name: fetch_program(package, name, Settings().cache)
