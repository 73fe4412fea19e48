"""Search tasks, sent as the gateway sends them, to real query and feedback processes."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from functools import partial

import pytest
from PIL import Image

from lookalike.domain.records import generate_id
from lookalike.errors import ConflictError, InvalidError, NotFoundError, UnreadableError
from lookalike.launcher.polling import wait_until
from lookalike.launcher.stack import build_environment
from lookalike.messaging import heartbeat
from lookalike.messaging.broker import Broker
from lookalike.messaging.messages import SearchTask
from lookalike.models import Query
from lookalike.storage.catalog import Catalog
from lookalike_query.search.decoder_pool import DecoderPool
from tests.support.catalog_builder import CatalogBuilder


@pytest.fixture(scope="module")
def send_search(databases, tmp_path_factory, photos):
    """A function that searches a collection of `photos`, in which the image `queued` is not ready."""
    settings = databases.model_copy(
        update={"mongodb_database": generate_id(), "data": tmp_path_factory.mktemp("query")}
    )
    with ExitStack() as exit_stack:
        builder = CatalogBuilder(exit_stack.enter_context(closing(Catalog(settings))), settings)
        builder.add_images(photos, {name: {"letter": name[0], "length": len(name)} for name in photos})
        builder.queue_images({"queued": photos["coffee"]})
        broker = Broker(settings)
        exit_stack.callback(broker.redis.close)
        exit_stack.callback(broker.celery.close)
        broker.redis.flushall()
        for service in ("query", "feedback"):
            command = [sys.executable, "-m", f"lookalike_{service}"]
            process = exit_stack.enter_context(subprocess.Popen(command, env=os.environ | build_environment(settings)))
            exit_stack.callback(process.kill)
        wait_until(lambda: len(heartbeat.list_workers(broker.redis)) == 2, "The services did not start.", 120)

        def send_search(file=None, method="sectors", **query_fields):
            deadline, revision, query = time.time() + 60, builder.record.revision, Query(**query_fields)
            task = SearchTask(generate_id(), "test", deadline, builder.uid, revision, method, query, bool(file))
            return broker.request_search(task, file)

        yield send_search


def get_ids(reply):
    return [hit["id"] for hit in reply.hits]


@pytest.mark.parametrize("method", ["sectors", "wavelet"])
def test_search_by_file_returns_stored_image_then_results_of_search_by_id(send_search, photos, method):
    first_hit, *other_hits = send_search(photos["coffee"], method).hits
    assert (first_hit["id"], first_hit["score"]) == ("coffee", pytest.approx(1, abs=2e-3))
    assert first_hit["box"] == {"x": 0, "y": 0, "width": 600, "height": 400}
    assert [hit["id"] for hit in other_hits] == get_ids(send_search(id="coffee", method=method))


def test_exclude_filter_pagination_and_grouping_preserve_ranking_order(send_search):
    search_by_id = partial(send_search, id="coffee")
    reply = search_by_id()
    ranked_ids = get_ids(reply)
    assert get_ids(search_by_id(offset=2, limit=3)) == ranked_ids[2:5]
    assert get_ids(search_by_id(exclude=[ranked_ids[0], "unknown"])) == ranked_ids[1:]
    assert get_ids(search_by_id(min_score=reply.hits[3]["score"])) == ranked_ids[:4]
    long_ids = [image_id for image_id in ranked_ids if len(image_id) > 6]
    assert get_ids(search_by_id(filter={"length": {"gt": 6}}, limit=2)) == long_ids[:2]
    assert search_by_id(filter={"letter": "?"}).hits == []
    letters = [json.loads(hit["metadata"])["letter"] for hit in search_by_id(group_by="letter").hits]
    assert letters == list(dict.fromkeys(image_id[0] for image_id in ranked_ids))


def test_box_crops_original_in_search_by_id_and_by_file(send_search, photos):
    collage = Image.new("RGB", (1200, 400))
    collage.paste(Image.open(io.BytesIO(photos["rocket"])))
    collage.paste(Image.open(io.BytesIO(photos["coffee"])), (600, 0))
    collage.save(file := io.BytesIO(), "PNG")
    assert get_ids(send_search(file.getvalue(), box={"x": 600, "y": 0, "width": 600, "height": 400}))[0] == "coffee"
    box = {"x": 10.5, "y": 20, "width": 200, "height": 385}
    assert send_search(id="coffee", box=box).hits == send_search(photos["coffee"], box=box, exclude=["coffee"]).hits


@pytest.mark.parametrize(
    ("rect", "message"),
    [
        ((0, 0, 0, 10), "empty"),
        ((5, 5, 10, -3), "empty"),
        ((600, 0, 5, 5), "600 × 400"),
        ((-50, 0, 99, 99), "outside"),
        ((0, 0, 1e308, 10), "outside"),
        ((1e308, 0, 1e308, 10), "outside"),
    ],
)
def test_empty_or_out_of_bounds_box_is_rejected_on_example_and_label(send_search, rect, message):
    box = dict(zip(("x", "y", "width", "height"), rect, strict=True))
    for query in ({"id": "coffee", "box": box}, {"id": "rocket", "negative": [{"id": "coffee", "box": box}]}):
        with pytest.raises(InvalidError, match=f"'coffee'.*{message}"):
            send_search(**query)


def test_subpixel_box_returns_hits(send_search):
    assert send_search(id="coffee", box={"x": 599.5, "y": 399.5, "width": 0.1, "height": 0.1}).hits


@pytest.mark.parametrize("method", ["sectors", "wavelet"])
def test_feedback_excludes_labels_skips_missing_ids_and_ignores_label_order(send_search, photos, method):
    label = {"id": "astronaut", "box": {"x": 100, "y": 0, "width": 200, "height": 200}}
    search_by_labels = partial(send_search, method=method)
    reply = search_by_labels(positive=["motorcycle_left", "missing", label], negative=["rocket", "queued"])
    assert reply.skipped == ("missing", "queued")
    assert set(get_ids(reply)) == photos.keys() - {"motorcycle_left", "astronaut", "rocket"}
    assert (
        search_by_labels(positive=[label, "missing", "motorcycle_left", label], negative=["queued", "rocket"]) == reply
    )


def test_search_with_only_missing_labels_equals_search_without_labels(send_search):
    assert send_search(id="coffee", positive=["missing"]).hits == send_search(id="coffee").hits


@pytest.mark.parametrize(
    ("query", "error_type", "message"),
    [
        ({"id": "unknown"}, NotFoundError, "no image 'unknown'"),
        ({"id": "queued"}, ConflictError, "not ready"),
        ({"positive": ["unknown"]}, InvalidError, "nothing to search by"),
        ({"id": "coffee", "method": "regions"}, InvalidError, "sectors, wavelet"),
        ({"file": b"plain text"}, UnreadableError, "not an image"),
    ],
)
def test_invalid_search_raises_error_that_names_cause(send_search, query, error_type, message):
    with pytest.raises(error_type, match=message):
        send_search(**query)


def test_decoder_pool_fails_only_the_call_that_crashes_or_times_out(photos):
    with closing(DecoderPool(1, 10**8, timeout_s=60)) as pool:
        with pytest.raises(UnreadableError, match="crashed"):
            pool.run_in_process(partial(os._exit, 1))
        assert pool.read_image_size(photos["coffee"]) == (600, 400)
        os.kill(pool.run_in_process(os.getpid), signal.SIGKILL)
        assert pool.read_image_size(photos["coffee"]) == (600, 400), "a process killed while idle must be replaced"
    with closing(DecoderPool(1, 10**8, timeout_s=0.1)) as pool, pytest.raises(UnreadableError, match="too long"):
        pool.run_in_process(partial(time.sleep, 600))
