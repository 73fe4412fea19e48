"""The Milvus backend with lost data, lost leases, outages, and other users of the same server."""

import json
import shutil
import traceback
from contextlib import closing, suppress

import pytest
from structlog.testing import capture_logs

from lookalike.domain.filters import parse_filter
from lookalike.errors import InvalidError, UnavailableError
from lookalike.launcher.polling import wait_until
from lookalike.storage.catalog import Catalog
from lookalike.storage.repositories.external_indexes import ExternalIndexRepository
from lookalike_query.index.milvus import backend, rows, view, writer
from lookalike_query.index.milvus.entities import RowAddress
from lookalike_query.index.milvus.spaces import MilvusSpace
from tests.support.index_harness import ImageSpec, IndexHarness, create_specs, get_row_keys
from tests.support.milvus_server import MilvusServer


@pytest.fixture
def index(harness, open_store):
    harness.put_images(create_specs(range(6)))
    harness.assert_index_matches(index := harness.open_index(open_store("milvus")))
    return index


def get_collection_names(harness):
    """Return the names of the Milvus collections of the current build: that of global vectors first."""
    build = ExternalIndexRepository(harness.catalog.database, 1).find_record(harness.index_name).build
    return [f"lookalike_{build.id}_{space_name}" for space_name in sorted(build.dimensions)]


def list_stored_ids(client, harness):
    """Return the image id of each entity of a global vector, omitting markers."""
    entities = client.query(
        get_collection_names(harness)[0], "key > 0", output_fields=["*"], consistency_level="Strong"
    )
    return sorted(RowAddress.from_entity(entity).image_id for entity in entities)


def intercept_once(monkeypatch, method_name, action):
    """Run `action` before the next call of the `MilvusSpace` method `method_name`."""
    method = getattr(MilvusSpace, method_name)

    def call_after_action(*arguments, **options):
        monkeypatch.setattr(MilvusSpace, method_name, method)
        action()
        return method(*arguments, **options)

    monkeypatch.setattr(MilvusSpace, method_name, call_after_action)


def raise_outage():
    raise UnavailableError("Simulated outage.")


@pytest.mark.parametrize("space_index", [0, 1])
@pytest.mark.parametrize("damage", ["drop", "empty", "release"])
def test_damaged_space_is_restored_before_it_answers(harness, index, milvus_client, damage, space_index):
    old_names = get_collection_names(harness)
    if damage == "empty":
        milvus_client.delete(old_names[space_index], filter="batch > 0")
    else:
        getattr(milvus_client, f"{damage}_collection")(old_names[space_index])
    harness.assert_index_matches(index)
    assert set(old_names) & set(milvus_client.list_collections()) == (set(old_names) if damage == "release" else set())


def test_writer_notices_data_erased_during_a_batch(harness, index, milvus_client, monkeypatch):
    name = get_collection_names(harness)[0]
    intercept_once(monkeypatch, "insert_entities", lambda: milvus_client.delete(name, filter="batch > 0"))
    harness.put_images(create_specs([7]))
    harness.assert_index_matches(index)


def test_partly_rebuilt_index_is_unavailable_and_resumes(harness, index, open_store, milvus_client, monkeypatch):
    for seed in range(6, 12):
        harness.put_images(create_specs([seed]))
    old_view = harness.get_view(index)
    monkeypatch.setattr(writer, "MAX_BATCH_ENTRIES", 2)
    milvus_client.drop_collection(get_collection_names(harness)[0])
    with monkeypatch.context() as patch:
        patch.setattr(backend, "MAX_BUILD_WAIT_S", 0.005)
        for _ in range(2):
            with pytest.raises(UnavailableError, match="built"):
                old_view.select_images().list_rows()
    harness.delete_images("0")
    harness.assert_index_matches(harness.open_index(open_store("milvus")))


@pytest.mark.parametrize("method_name", ["insert_entities", "delete_entities"])
def test_writer_that_lost_its_lease_changes_no_result(
    harness, index, open_store, catalog, milvus_client, monkeypatch, method_name
):
    other_index = harness.open_index(open_store("milvus"))

    def take_over_lease():
        catalog.database.tables["external_indexes"].update_many({}, {"$unset": {"leased_until": ""}})
        harness.delete_images("0")
        harness.put_images({"1": ImageSpec(21, {"parity": "latest"}), "2": ImageSpec(22)})
        harness.assert_index_matches(other_index)

    harness.put_images({"0": ImageSpec(10), "1": ImageSpec(11, {"parity": "stale"})})
    harness.delete_images("2")
    intercept_once(monkeypatch, method_name, take_over_lease)
    with pytest.raises(UnavailableError, match="taken over"):
        harness.get_view(index)
    harness.assert_index_matches(index)
    assert index.view.select_images(parse_filter({"parity": "stale"})).is_empty
    harness.put_images({"0": ImageSpec(30), "1": ImageSpec(31)})
    harness.assert_index_matches(other_index)
    other_index.optimize_index(harness.record)
    assert list_stored_ids(milvus_client, harness) == sorted(harness.images)


@pytest.mark.parametrize("method_name", ["insert_entities", "delete_entities"])
def test_interrupted_batch_is_counted_once(harness, index, milvus_client, monkeypatch, method_name):
    harness.put_images(create_specs([0, 7]))
    harness.delete_images("1")
    # The second call fails, so one of the two spaces has been changed.
    intercept_once(monkeypatch, method_name, lambda: intercept_once(monkeypatch, method_name, raise_outage))
    with pytest.raises(UnavailableError):
        harness.get_view(index)
    harness.delete_images("7")
    harness.put_images(create_specs([1]))
    harness.assert_index_matches(index)
    index.optimize_index(harness.record)
    assert list_stored_ids(milvus_client, harness) == sorted(harness.images)


def test_search_times_out_while_another_writer_holds_the_lease(harness, index, catalog):
    harness.put_images(create_specs([7]))
    with ExternalIndexRepository(catalog.database, 60).acquire_lease(harness.index_name):
        index.sync_to_revision(harness.record)
        with pytest.raises(UnavailableError, match="being updated"):
            index.sync_to_revision(harness.record, 0.1)
    harness.assert_index_matches(index)


def test_view_hides_changes_that_milvus_has_not_seen(harness, index):
    old_view = harness.get_view(index)
    harness.delete_images("1")
    harness.set_metadata("3", {"parity": "private"})
    assert get_row_keys(old_view, old_view.select_images(parse_filter({"parity": 1})).list_rows()) == ["5"]


def test_view_of_empty_collection_stays_empty(harness, open_store):
    old_view = harness.get_view(index := harness.open_index(open_store("milvus")))
    harness.put_images(create_specs([1]))
    harness.assert_index_matches(index)
    assert old_view.select_images().is_empty


def test_listing_of_too_many_rows_is_refused(index, monkeypatch):
    monkeypatch.setattr(view, "MAX_LISTED_ROWS", 5)
    with pytest.raises(InvalidError, match="More than 5 images"):
        index.view.select_images().list_rows()


def test_results_beyond_request_limit_and_feature_cache_are_complete(harness, index, monkeypatch):
    monkeypatch.setattr(view, "MAX_LIMIT", 16)
    monkeypatch.setattr(rows, "MAX_CACHED_BYTES", 1000)
    harness.put_images(create_specs(range(6, 60)))
    harness.assert_index_matches(index)


def test_only_own_collections_are_read_and_dropped(harness, index, open_store, settings, milvus_client, catalog):
    foreign_name = f"lookalike_{harness.uid}_fake_global"
    milvus_client.create_collection(foreign_name, dimension=4, sync=False)
    other_settings = settings.model_copy(update={"mongodb_database": f"{settings.mongodb_database}-2"})
    with closing(Catalog(other_settings)) as other_catalog:
        # A restored backup has the same collection uid.
        other_catalog.database.collections.insert_one(harness.record.to_document())
        other_harness = IndexHarness(other_catalog)
        other_harness.put_images(create_specs([40, 41]))
        other_store = open_store("milvus", other_catalog)
        other_harness.assert_index_matches(other_harness.open_index(other_store))
        other_names = get_collection_names(other_harness)
        other_store.remove_orphaned_indexes(())
        assert set(other_names) <= set(milvus_client.list_collections())
        other_catalog.collections.delete_collection(other_harness.record)
        other_store.remove_orphaned_indexes(())
        assert not other_store.list_indexes()
    names = set(milvus_client.list_collections())
    milvus_client.drop_collection(foreign_name)
    assert names.isdisjoint(other_names)
    assert names >= {foreign_name, *get_collection_names(harness)}


def test_copied_catalog_leaves_the_index_to_the_first_writer(harness, index, open_store, settings, catalog):
    copy_settings = settings.model_copy(update={"mongodb_database": f"{settings.mongodb_database}-2"})
    with closing(Catalog(copy_settings)) as copied_catalog:
        for table in ("collections", "entries", "external_indexes"):
            copied_catalog.database.tables[table].insert_many(catalog.database.tables[table].find())
        copied_harness, names = IndexHarness(copied_catalog), get_collection_names(harness)
        copied_harness.images = dict(harness.images)
        harness.delete_images("0")
        harness.assert_index_matches(index)
        copied_store = open_store("milvus", copied_catalog)
        copied_harness.assert_index_matches(copied_harness.open_index(copied_store))
        copied_catalog.collections.delete_collection(copied_harness.record)
        copied_store.remove_orphaned_indexes(())
    harness.assert_index_matches(index)
    assert get_collection_names(harness) == names


def test_switching_backends_catches_up_and_erases_local_files(harness, index, open_store, settings):
    for step, backend_name in enumerate(["local", "milvus", "local", "milvus"]):
        harness.delete_images(str(step))
        harness.put_images(create_specs([10 + step]))
        with closing(store := open_store(backend_name)):
            harness.assert_index_matches(switched_index := harness.open_index(store))
            switched_index.flush_index(is_closing=True)
            if step == 3:
                assert list(settings.data.glob(f"index/*/{harness.index_name}"))
                store.remove_stale_indexes([harness.index_name])
    assert not list(settings.data.glob(f"index/*/{harness.index_name}"))


@pytest.mark.soak
def test_outage_and_rollback_lose_nothing_and_reveal_no_password(harness, open_store, tmp_path, capfd):
    def is_correct():
        with suppress(UnavailableError):
            harness.assert_index_matches(index)
            return True

    with MilvusServer(tmp_path) as server:
        index = harness.open_index(open_store("milvus", url=server.url.replace("//", "//root:s3cret%2F1@")))
        harness.put_images(create_specs(range(3)))
        harness.assert_index_matches(index)
        server.kill()
        shutil.copytree(server.data_directory, tmp_path / "backup")
        with capture_logs() as log_entries:
            with pytest.raises(UnavailableError) as search_error:
                index.view.select_images().list_rows()
            harness.put_images(create_specs([3]))
            with pytest.raises(UnavailableError) as write_error:
                harness.get_view(index)
        tracebacks = [traceback.format_exception(error.value) for error in (search_error, write_error)]
        assert log_entries
        assert "s3cret" not in json.dumps([log_entries, tracebacks, capfd.readouterr()])
        names = get_collection_names(harness)
        server.start()
        wait_until(is_correct, "The index did not recover.")
        assert get_collection_names(harness) == names
        server.kill()
        shutil.rmtree(server.data_directory)
        (tmp_path / "backup").rename(server.data_directory)
        server.start()
        wait_until(is_correct, "The index did not recover.")
