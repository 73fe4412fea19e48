"""Synchronization of local indexes with a real catalog."""

import json
from contextlib import ExitStack, closing
from datetime import timedelta

import pytest

from lookalike.errors import NotFoundError
from lookalike.ingestion.reindexing import ReindexService
from lookalike.storage.catalog import Catalog
from lookalike.storage.repositories.codebooks import CodebookRepository, CodebookVersion
from lookalike_query.index.local import directory_lock, maintenance, vector_space
from lookalike_query.index.local.backend import LocalIndexStore
from lookalike_query.index.local.view import REGION_VECTORS
from lookalike_query.replication import synchronizer
from lookalike_query.replication.replica import Replica
from tests.support.catalog_builder import CatalogBuilder, build_generation


@pytest.fixture
def catalog(settings):
    with closing(Catalog(settings)) as catalog:
        yield catalog


@pytest.fixture
def builder(catalog, settings, photos):
    builder = CatalogBuilder(catalog, settings)
    builder.add_images({name: photos[name] for name in ("astronaut", "chelsea", "coffee", "rocket")})
    return builder


@pytest.fixture
def start_replica(catalog, settings):
    """A function that starts a replica. It first releases the slot of `replaces` without a flush, as SIGKILL would."""
    index_stores = {}
    with ExitStack() as exit_stack:

        def start_replica(replaces=None):
            if replaces:
                index_stores[replaces].close()
            index_store = exit_stack.enter_context(closing(LocalIndexStore(settings.data / "index", catalog.database)))
            replica = Replica(catalog, index_store, encoders=None)
            index_stores[replica] = index_store
            replica.sync_collections()
            return replica

        yield start_replica


@pytest.fixture
def low_training_threshold(monkeypatch):
    """Makes the region vectors of `sectors`, and no other space, count as large from 20 images."""
    is_large = property(lambda vectors: vectors.starts is not None and len(vectors.array) >= 20 * 8)
    monkeypatch.setattr(vector_space.VectorSet, "is_large", is_large)


def get_view(replica, builder):
    """Return the view that a search at the catalog's current revision would use."""
    return replica.get_synchronizer(builder.uid, builder.record.revision).view


def read_metadata_by_id(replica, builder):
    view = get_view(replica, builder)
    return {image.id: json.loads(image.metadata) for image in view.get_images(view.list_rows())}


def get_sector_codes(replica, builder):
    return get_view(replica, builder).state.spaces["sectors", REGION_VECTORS].codes


def list_builds(settings):
    """Return the slot, index name and build id of each index build on disk."""
    return sorted(path.relative_to(settings.data / "index").parts for path in settings.data.glob("index/*/*/*/"))


def add_numbered_images(builder, photos, start, end):
    files = list(photos.values())[:5]
    builder.add_images({str(number): files[number % len(files)] for number in range(start, end)})


def create_orphaned_slot(catalog, settings):
    """Leave the indexes of a stopped replica in the lowest free slot."""
    with closing(LocalIndexStore(settings.data / "index", catalog.database)) as index_store:
        Replica(catalog, index_store, encoders=None).sync_collections()


def test_get_synchronizer_applies_changes_up_to_revision_without_polling(start_replica, catalog, builder, photos):
    replica = start_replica()
    builder.add_images({"new": photos["coffee"], "rocket": photos["chelsea"]})
    builder.delete_images("coffee")
    catalog.images.patch_metadata(builder.uid, "chelsea", lambda _: '{"cat": true}')
    assert read_metadata_by_id(replica, builder) == {"astronaut": {}, "chelsea": {"cat": True}, "new": {}, "rocket": {}}
    assert replica.get_lag() == 0


def test_replicas_with_different_histories_use_separate_slots_and_equal_means(start_replica, builder, photos, settings):
    first_replica = start_replica()
    for image_id in ("astronaut", "coffee"):
        builder.add_images({image_id: photos["motorcycle_left"]})
        first_replica.sync_collections()
    builder.delete_images("rocket")
    views = [get_view(replica, builder) for replica in (first_replica, start_replica())]
    assert len({view.select_images().create_corpus("wavelet").mean.tobytes() for view in views}) == 1
    assert [slot for slot, _, _ in list_builds(settings)] == ["0", "1"]


def test_restart_reads_only_entries_after_snapshot(start_replica, catalog, builder, settings):
    replica = start_replica()
    initial_builds = list_builds(settings)
    builder.delete_images("coffee")
    replica.sync_collections()
    catalog.database.entries.delete_one({"id": "rocket"})
    assert read_metadata_by_id(start_replica(replaces=replica), builder).keys() == {"astronaut", "chelsea", "rocket"}
    assert list_builds(settings) == initial_builds


@pytest.mark.parametrize("file_name", ["snapshot", "sectors.wholes"])
def test_restart_rebuilds_index_with_corrupt_file(start_replica, builder, settings, file_name):
    replica = start_replica()
    next(settings.data.glob(f"index/0/*/*/{file_name}")).write_bytes(b"corrupt")
    assert len(read_metadata_by_id(start_replica(replaces=replica), builder)) == 4
    assert len(list_builds(settings)) == 1


def test_restart_omits_deleted_image_whose_tombstone_was_purged(start_replica, catalog, builder, settings):
    replica = start_replica()
    builder.delete_images("coffee")
    catalog.entries.purge_tombstones(timedelta(0))
    assert "coffee" not in read_metadata_by_id(start_replica(replaces=replica), builder)
    assert len(list_builds(settings)) == 1


def test_restart_discards_snapshot_that_is_newer_than_catalog(start_replica, catalog, builder):
    replica = start_replica()
    catalog.database.entries.delete_many({})
    catalog.database.collections.update_one({"_id": builder.uid}, {"$set": {"revision": 0}})
    assert read_metadata_by_id(start_replica(replaces=replica), builder) == {}


def test_optimize_indexes_compacts_deleted_rows_and_keeps_old_view_usable(
    start_replica, builder, settings, monkeypatch
):
    monkeypatch.setattr(synchronizer, "MIN_REBUILD_INTERVAL_S", 0)
    replica = start_replica()
    builder.delete_images("coffee", "rocket")
    old_view = get_view(replica, builder)
    replica.optimize_indexes()
    assert get_view(replica, builder).row_count == 2
    assert len(list_builds(settings)) == 1
    corpus = old_view.select_images().create_corpus("wavelet")
    query_vector = old_view.descriptors["wavelet"].compute_index_vectors(corpus.get_global_vectors([0]))[0]
    assert len(corpus.find_nearest(query_vector, 5)) == 2


@pytest.mark.usefixtures("low_training_threshold")
def test_optimize_indexes_trains_codes_and_retrains_only_after_threefold_growth(start_replica, builder, photos):
    replica = start_replica()
    add_numbered_images(builder, photos, 0, 16)
    replica.sync_collections()
    assert get_sector_codes(replica, builder) is None
    replica.optimize_indexes()
    initial_codes = get_sector_codes(replica, builder)
    add_numbered_images(builder, photos, 16, 56)
    builder.delete_images("0", "1")
    replica.sync_collections()
    replica.optimize_indexes()
    assert get_sector_codes(replica, builder) is initial_codes
    assert initial_codes.row_count == get_view(replica, builder).row_count
    add_numbered_images(builder, photos, 56, 60)
    replica.sync_collections()
    replica.optimize_indexes()
    assert get_sector_codes(replica, builder).version.number == 2


@pytest.mark.usefixtures("low_training_threshold")
def test_replicas_share_codebook_after_joining_and_after_retraining(start_replica, builder, photos, monkeypatch):
    monkeypatch.setattr(synchronizer, "MIN_REBUILD_INTERVAL_S", 0)
    add_numbered_images(builder, photos, 0, 20)
    first_replica = start_replica()
    add_numbered_images(builder, photos, 20, 40)
    first_replica.sync_collections()
    builder.delete_images(*map(str, range(15)))
    second_replica = start_replica()
    replicas = first_replica, second_replica
    assert {get_sector_codes(replica, builder).version for replica in replicas} == {(1, 24 * 8)}
    for replica in (second_replica, first_replica, second_replica):
        replica.optimize_indexes()
    assert {get_sector_codes(replica, builder).version for replica in replicas} == {(2, 29 * 8)}


def test_publish_codebook_keeps_first_codebook_of_highest_version(catalog):
    codebooks = CodebookRepository(catalog.database, "uid", 1)
    for number, content in [(1, b"old"), (2, b"first"), (2, b"second"), (1, b"late")]:
        codebooks.publish_codebook("space", CodebookVersion(number, 10), content)
    assert codebooks.read_codebook("space") == ((2, 10), b"first")
    assert CodebookRepository(catalog.database, "uid", 2).list_versions() == {}


def test_old_generation_serves_until_activation_and_is_then_removed(start_replica, catalog, builder, settings):
    replica, reindex_service = start_replica(), ReindexService(catalog)
    reindex_service.start_reindex(builder.uid, build_generation("wavelet", number=2))
    reindex_service.advance_reindex(builder.record)
    builder.process_stage("reindex")
    replica.sync_collections()
    assert (replica.get_synchronizer(builder.uid).generation.number, len(list_builds(settings))) == (1, 2)
    reindex_service.advance_reindex(builder.record)
    assert replica.get_synchronizer(builder.uid, builder.record.revision).generation.number == 2
    assert len(read_metadata_by_id(replica, builder)) == 4
    replica.sync_collections()
    assert len(list_builds(settings)) == 1


def test_deleted_collection_is_removed_from_active_and_orphaned_slots(start_replica, catalog, builder, settings):
    replica = start_replica()
    create_orphaned_slot(catalog, settings)
    catalog.collections.delete_collection(builder.record)
    replica.sync_collections()
    replica.remove_stale_indexes()
    assert list_builds(settings) == []
    with pytest.raises(NotFoundError):
        replica.get_synchronizer(builder.uid, 1)


@pytest.mark.usefixtures("builder")
def test_remove_stale_indexes_empties_expired_slots_but_not_locked_ones(start_replica, catalog, settings, monkeypatch):
    monkeypatch.setattr(directory_lock, "UNUSED_SLOT_TTL_S", -1)
    replica = start_replica()
    start_replica()
    create_orphaned_slot(catalog, settings)
    replica.remove_stale_indexes()
    assert [slot for slot, _, _ in list_builds(settings)] == ["0", "1"]


@pytest.mark.parametrize("is_restarted", [False, True])
def test_deleted_patched_and_replaced_data_is_purged_without_rebuild(
    start_replica, builder, settings, photos, monkeypatch, is_restarted
):
    def find_marked_files():
        return {path.name for path in settings.data.glob("index/*/*/*/*") if b"MARKER" in path.read_bytes()}

    monkeypatch.setattr(maintenance, "PURGE_INTERVAL_S", 0)
    ids = ["MARKER", "patched", "replaced"]
    builder.add_images(dict.fromkeys(ids, photos["coffee"]), {image_id: {"note": "MARKER"} for image_id in ids})
    replica = start_replica()
    initial_builds = list_builds(settings)
    assert find_marked_files() == {"ids", "records"}
    builder.delete_images("MARKER")
    builder.catalog.images.patch_metadata(builder.uid, "patched", lambda _: "{}")
    builder.add_images({"replaced": photos["rocket"]}, {"replaced": {"note": "new"}})
    if is_restarted:
        replica = start_replica(replaces=replica)
    else:
        replica.sync_collections()
    replica.sync_collections()
    assert find_marked_files() == set()
    expected = {image_id: {} for image_id in ("astronaut", "chelsea", "coffee", "rocket", "patched")}
    assert read_metadata_by_id(start_replica(replaces=replica), builder) == expected | {"replaced": {"note": "new"}}
    assert list_builds(settings) == initial_builds


def test_discarded_generation_is_removed_and_later_one_becomes_active(start_replica, catalog, builder, settings):
    replica, reindex_service = start_replica(), ReindexService(catalog)
    reindex_service.start_reindex(builder.uid, build_generation("wavelet", number=2))
    replica.sync_collections()
    discard_fields = {"building": None, "reindex_job": None, "discarded_generation": 2}
    catalog.database.collections.update_one({"_id": builder.uid}, {"$set": discard_fields})
    replica.sync_collections()
    assert len(list_builds(settings)) == 1
    reindex_service.start_reindex(builder.uid, build_generation("wavelet", number=3))
    reindex_service.advance_reindex(builder.record)
    builder.process_stage("reindex")
    reindex_service.advance_reindex(builder.record)
    assert len(read_metadata_by_id(replica, builder)) == 4
    assert get_view(replica, builder).get_image(0).generation == 3
