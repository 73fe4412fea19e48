"""Indexes are opened on demand and closed when idle, and a closed index still follows its collection."""

import gc
import random
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from lookalike_query.index.local.backend import LocalIndexStore
from lookalike_query.replication import index_cache
from lookalike_query.replication import replica as replica_module
from lookalike_query.replication.replica import Replica
from tests.support.catalog_builder import CatalogBuilder
from tests.support.images import create_image


@pytest.fixture
def builders(catalog, settings):
    builders = [CatalogBuilder(catalog, settings, f"tenant-{number}") for number in range(4)]
    for builder in builders:
        builder.queue_images({"a": create_image(1), "MARKER": create_image(2)})
    builders[0].process_stage("extract")
    return builders


@pytest.fixture
def start_replica(catalog, settings, monkeypatch):
    """Starts a replica in the previous one's slot. After its first poll, it reads only the changed collections."""
    monkeypatch.setattr(replica_module, "COLLECTIONS_PER_POLL", 0)
    monkeypatch.setattr(replica_module, "PRELOAD_COUNT", 0)
    with ExitStack() as exit_stack:

        def start_new_replica(**options):
            exit_stack.close()
            store = exit_stack.enter_context(closing(LocalIndexStore(settings.data / "index", catalog.database)))
            replica = Replica(catalog, store, None, **options)
            replica.sync_collections()
            return replica

        yield start_new_replica


def list_ids(replica, builder):
    with replica.pin_collection(builder.uid):
        view = replica.get_synchronizer(builder.uid, builder.record.revision).view
        return {image.id for image in view.get_images(view.list_rows())}


def list_mapped(builders):
    """Return the indices of the `builders` whose index files this process has mapped."""
    maps = Path("/proc/self/maps").read_text()
    return [index for index, builder in enumerate(builders) if builder.uid in maps]


def list_marked(builders, settings):
    """Return the indices of the `builders` whose index files contain the id `MARKER`."""
    paths = [str(path) for path in settings.data.glob("index/*/*/*/*") if b"MARKER" in path.read_bytes()]
    return [index for index, builder in enumerate(builders) if any(builder.uid in path for path in paths)]


def test_least_recently_used_index_is_unmapped_without_garbage_collection(builders, start_replica, request):
    replica = start_replica(max_open_indexes=2)
    assert list_mapped(builders) == []
    gc.disable()
    request.addfinalizer(gc.enable)
    for index in (0, 1, 0, 2):
        assert list_ids(replica, builders[index]) == {"a", "MARKER"}
    assert list_mapped(builders) == [0, 2]


def test_large_and_pinned_indexes_outlast_idleness_and_eviction(builders, start_replica, monkeypatch):
    monkeypatch.setattr(index_cache, "LARGE_ROW_COUNT", 3)
    builders[0].add_images({"b": create_image(1)})
    replica = start_replica(max_open_indexes=3, idle_timeout_s=0)
    with replica.pin_collection(builders[1].uid):
        for builder in builders:
            list_ids(replica, builder)
        assert list_mapped(builders) == [0, 1, 3]
        replica.sync_collections()
        assert list_mapped(builders) == [0, 1]


@pytest.mark.parametrize("is_restarted", [False, True])
def test_deleted_data_is_erased_from_closed_indexes_without_a_search(builders, start_replica, settings, is_restarted):
    replica = start_replica(idle_timeout_s=0)
    for builder in builders:
        list_ids(replica, builder)
    replica.sync_collections()
    assert (list_mapped(builders), list_marked(builders, settings)) == ([], [0, 1, 2, 3])
    builders[1].delete_images("MARKER")
    builders[2].catalog.collections.delete_collection(builders[2].record)
    if is_restarted:
        replica = start_replica(idle_timeout_s=0)
    replica.sync_collections()
    assert (list_marked(builders, settings), replica.get_lag()) == ([0, 3], 0)
    assert list_ids(replica, builders[1]) == {"a"}


def test_restart_opens_only_indexes_that_were_not_closed(builders, start_replica):
    replica = start_replica()
    list_ids(replica, builders[0])
    replica.flush_indexes()
    list_ids(replica, builders[1])
    del replica
    gc.collect()
    restarted_replica = start_replica()
    assert (list_mapped(builders), restarted_replica.get_lag()) == ([1], 0)


def test_searches_see_every_change_while_indexes_are_closed_and_reopened(builders, start_replica):
    rng, replica = random.Random(0), start_replica(max_open_indexes=2)
    expected_ids = {builder: {"a", "MARKER"} for builder in builders}
    for _ in range(40):
        builder, image_id = rng.choice(builders), rng.choice("abc")
        match rng.choice(["add", "delete", "sync", "restart"]):
            case "add":
                builder.add_images({image_id: create_image(rng.randrange(3))})
                expected_ids[builder].add(image_id)
            case "delete":
                builder.delete_images(image_id)
                expected_ids[builder].discard(image_id)
            case "sync":
                replica.sync_collections()
            case "restart":
                replica = start_replica(max_open_indexes=2)
        builder = rng.choice(builders)
        assert list_ids(replica, builder) == expected_ids[builder]
