"""The planner's polls of only the changed watches, which it uses when there are many."""

from datetime import timedelta

import pytest

from lookalike.domain.records import get_current_time
from lookalike.domain.watches import WatchRecord
from lookalike.storage.change_polling import PollSchedule
from tests.support.catalog_builder import CatalogBuilder
from tests.support.images import create_image


def test_changed_states_are_those_whose_watch_collection_or_reference_changed(catalog, settings):
    builders = {name: CatalogBuilder(catalog, settings, name) for name in ("idle", "edited", "deleted")}
    pairs = {"idle": ("idle", "idle"), "own": ("edited", "idle"), "foreign": ("idle", "edited")}
    pairs |= {"lost": ("idle", "deleted"), "locked": ("idle", "idle"), "listed": ("idle", "idle")}
    for uid, (collection, reference) in pairs.items():
        fields = {"collection": builders[collection].uid, "reference": builders[reference].uid}
        catalog.watches.save_watch(
            WatchRecord(uid=uid, name=uid, **fields, method="copies", created_at=get_current_time())
        )
    catalog.database.watches.update_many({}, {"$set": {"changed_at": get_current_time() - timedelta(hours=1)}})
    start_time = get_current_time()
    builders["edited"].add_images({"a": create_image(1)})
    catalog.collections.delete_collection(builders["deleted"].record)
    catalog.watches.lock_state("locked")
    states = catalog.watches.list_changed_states(start_time, ["listed"])
    assert {state.watch.uid for state in states} == pairs.keys() - {"idle"}


def test_full_polls_are_spaced_by_record_count_and_a_failed_poll_is_repeated():
    schedule, start_times = PollSchedule(lambda: 30, 10), []
    for _ in range(5):
        with pytest.raises(ConnectionError), schedule.start_poll() as failed_start_time:
            raise ConnectionError
        with schedule.start_poll() as start_time:
            start_times.append(start_time)
        assert start_time == failed_start_time
    assert [start_time is None for start_time in start_times] == [True, False, False, True, False]
