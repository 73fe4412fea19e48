"""Runs watches in one process on a real catalog: the gateway's routes, the planner, a worker and the trainer.

Copy verification is replaced by a rule on the images' seeds, so that no model runs and the expected pairs are known.
"""

import json
import socket
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from hashlib import sha256

import numpy as np
from pydantic import SecretStr

from lookalike.encoders.base import NoEncoders
from lookalike.ingestion.reindexing import ReindexService
from lookalike.matching.verification import CopyMatch
from lookalike.storage.garbage_collection import GarbageCollector
from lookalike_feedback.training import ConceptTrainer
from lookalike_gateway.app import create_app
from lookalike_gateway.context import GatewayContext
from lookalike_query.index.local.backend import LocalIndexStore
from lookalike_query.replication.replica import Replica
from lookalike_query.search.decoder_pool import DecoderPool
from lookalike_query.search.query_images import QueryImageLoader
from lookalike_query.watches.worker import WatchWorker
from tests.support.catalog_builder import CatalogBuilder, build_generation
from tests.support.images import create_image

ADMIN_KEY = "admin-key-of-the-test"
FAMILY_COUNT = 4


def is_copy(seed, other_seed):
    return seed % FAMILY_COUNT == other_seed % FAMILY_COUNT


class SeedCopyFinder:
    """Has the interface of `StoredCopyFinder`. `before_check` receives the seed of each checked image."""

    def __init__(self):
        self.seeds, self.checked_seeds, self.before_check = {}, [], lambda seed: None

    def find_references(self, view, row, other_view):
        seed = self.seeds[view.get_image(row).sha256]
        self.checked_seeds.append(seed)
        self.before_check(seed)
        return {
            other_row: CopyMatch(np.eye(3), 0.9)
            for other_row in other_view.list_rows().tolist()
            if is_copy(seed, self.seeds[other_view.get_image(other_row).sha256])
        }

    find_images = find_references


class WatchHarness:
    """The collections `uploads` and `banned`. The gateway has its own connection, apart from `catalog`."""

    def __init__(self, settings, catalog, exit_stack):
        self.settings, self.catalog, self.finder = settings, catalog, SeedCopyFinder()
        self.gateway = gateway = GatewayContext.from_settings(settings)
        for resource in (gateway.catalog, gateway.broker.redis, gateway.broker.celery):
            exit_stack.enter_context(closing(resource))
        self.http = create_app(gateway).test_client()
        # The gateway sets a timeout on the socket of each request.
        self.http.environ_base["gunicorn.socket"] = exit_stack.enter_context(socket.socket())
        self.builders = {name: CatalogBuilder(gateway.catalog, settings, name) for name in ("uploads", "banned")}
        index_store = exit_stack.enter_context(closing(LocalIndexStore(settings.data / "index", catalog.database)))
        self.replica = Replica(catalog, index_store, NoEncoders(), catalog.watches.select_watched_uids)
        decoder_pool = exit_stack.enter_context(closing(DecoderPool(1, settings.max_pixels, 120)))
        image_loader = QueryImageLoader(settings, gateway.files, decoder_pool)
        self.worker = WatchWorker(settings, catalog, self.replica, image_loader, self.finder)
        self.trainer = ConceptTrainer(settings, catalog)

    def send_request(self, method, path, body=None, *, key=ADMIN_KEY, status=None):
        """Return the JSON response. A relative `path` is under `uploads`. Without `status`, it must succeed."""
        url = path if path.startswith("/") else f"/v1/collections/uploads/{path}"
        response = self.http.open(url, method=method, json=body, headers={"Authorization": f"Bearer {key}"})
        assert response.status_code == status if status else response.status_code < 300, response.text
        return response.get_json(silent=True)

    def add_images(self, collection, seeds, metadata=None):
        """Make the images `seeds`, given by id, `ready`. `metadata` is also keyed by id."""
        files = {image_id: create_image(seed) for image_id, seed in seeds.items()}
        self.finder.seeds |= {sha256(files[image_id]).hexdigest(): seed for image_id, seed in seeds.items()}
        self.builders[collection].add_images(files, metadata)

    def recreate_collection(self, name):
        self.send_request("DELETE", f"/v1/collections/{name}")
        self.builders[name] = CatalogBuilder(self.gateway.catalog, self.settings, name)

    def reindex_collection(self, name, descriptors=("sectors", "wavelet")):
        builder, service = self.builders[name], ReindexService(self.gateway.catalog)
        service.start_reindex(builder.uid, build_generation(*descriptors, number=builder.record.next_generation_number))
        while builder.record.building:
            service.advance_reindex(builder.record)
            builder.process_stage("reindex")

    def expire_leases(self):
        """Make every leased or postponed task due now."""
        for table, stage in ((self.catalog.database.watch_tasks, "watch"), (self.catalog.database.concepts, "train")):
            now = datetime.now(UTC)
            table.update_many({f"work.{stage}.due": {"$gt": now}}, {"$set": {f"work.{stage}.due": now}})

    def run_until_idle(self):
        """Plan, check and train until no work remains."""
        for _ in range(300):
            self.expire_leases()
            has_planned, has_checked = self.catalog.watch_planner.plan_watches(), self.worker.process_batch()
            if not (has_planned or has_checked or self.catalog.leases["train"].has_due_work()):
                return
            self.trainer.process_jobs()
        raise AssertionError("The watches did not become idle.")

    def collect_garbage(self):
        GarbageCollector(self.catalog, self.gateway.files).purge_collections()

    def get_counts(self, watch):
        return self.send_request("GET", f"watches/{watch}")["counts"]

    def list_matches(self, watch, limit=5):
        matches, after = [], ""
        while after is not None:
            page = self.send_request("GET", f"watches/{watch}/matches?limit={limit}&after={after}")
            matches, after = matches + page["matches"], page["next"]
        return matches

    def get_statuses(self, watch):
        """Return each match's status by (image id, reference id), and assert that no pair repeats."""
        matches = self.list_matches(watch)
        statuses = {(match["image_id"], match["reference_id"]): match["status"] for match in matches}
        assert len(statuses) == len(matches)
        return statuses

    def review_match(self, watch, image_id, status, reference_id=None):
        (match,) = (
            match
            for match in self.list_matches(watch)
            if match["image_id"] == image_id and reference_id in {None, match["reference_id"]}
        )
        return self.send_request("PATCH", f"watches/{watch}/matches/{match['id']}", {"status": status})

    def get_metadata(self, image_id):
        return self.send_request("GET", f"images/{image_id}")["metadata"]

    def create_webhook(self, **options):
        """Register a webhook, which is never called, and return its id."""
        return self.send_request("POST", "/v1/webhooks", {"url": "http://127.0.0.1/unused"} | options)["id"]

    def list_events(self, webhook_id):
        """Return the payloads of the `image.matched` events in the outbox of `webhook_id`."""
        events = [
            json.loads(item["body"]) for item in self.catalog.database.deliveries.find({"collection": webhook_id})
        ]
        return [event["data"] for event in events if event["type"] == "image.matched"]


@contextmanager
def open_harness(settings, catalog, **overrides):
    defaults = {"admin_key": SecretStr(ADMIN_KEY), "allowed_hosts": ["127.0.0.1"], "max_metadata_kb": 1}
    with ExitStack() as exit_stack:
        yield WatchHarness(settings.model_copy(update=defaults | overrides), catalog, exit_stack)
