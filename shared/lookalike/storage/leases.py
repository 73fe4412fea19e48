"""Work queues with leases, stored in the catalog.

A document that awaits a stage has `work.<stage>`, with the time when it is `due`. A lease postpones that time and is
renewed while its worker runs, so the work of a crashed worker becomes due again. A worker's final write is conditional
on its lease, so a write under a lost lease has no effect.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cachetools import LRUCache
from pymongo import ReturnDocument, WriteConcern
from pymongo.read_concern import ReadConcern

from lookalike.domain.records import Document, Stage, generate_id, get_current_time
from lookalike.domain.urls import strip_credentials
from lookalike.errors import NotFoundError
from lookalike.models import Backlog
from lookalike.runtime.logging import log
from lookalike.runtime.periodic import start_periodic
from lookalike.storage.database import OUTAGE_ERRORS, Table, retry_until_connected


def create_work_state(stage: Stage, url: str | None = None) -> Document:
    """Return the `work` field of a document that awaits `stage`, which will send a request to `url` if it is given."""
    state = {"due": get_current_time(), "since": get_current_time(), "attempts": []}
    return {stage: state | ({"host": make_host_key(url)} if url else {})}


def make_host_key(url: str) -> str:
    """Return a key for the host and port of `url`. It is a digest, because a malformed URL may put a password there."""
    authority = re.split(r"[/?#]", strip_credentials(url).partition("://")[2], maxsplit=1)[0]
    return hashlib.sha256(authority.lower().encode(errors="replace")).hexdigest()[:16]


@dataclass(frozen=True, slots=True)
class HostExclusions:
    """The host keys whose work must not be leased. None stands for work that was queued before format version 5."""

    everywhere: Set[str | None]
    by_collection: Mapping[str, Set[str | None]]


@dataclass(frozen=True, slots=True)
class Lease:
    """A worker's temporary claim on documents for one stage."""

    stage: Stage
    token: str
    documents: list[Document]
    """All belong to the same collection."""

    @property
    def collection(self) -> str:
        return str(self.documents[0]["collection"])

    @property
    def host(self) -> str | None:
        """The host key of the first document, if its stage sends a request."""
        host: str | None = self.documents[0]["work"][self.stage].get("host")
        return host

    @property
    def attempt_count(self) -> int:
        """The attempt count, including this attempt. A document that was attempted before is leased alone."""
        return len(self.documents[0]["work"][self.stage]["attempts"])

    def build_filter(self, keys: Sequence[str] | None = None) -> Document:
        """Return a query for those of `keys` (by default, all its documents) that this lease still holds."""
        keys = [document["_id"] for document in self.documents] if keys is None else keys
        return {"_id": {"$in": list(keys)}, f"work.{self.stage}.lease": self.token}


class LeaseQueue:
    """Leases the documents of `table` that await `stage`, round-robin by collection."""

    def __init__(self, table: Table, stage: Stage, lease_s: float) -> None:
        # A lease lost in a MongoDB crash only causes repeated work, so lease writes do not wait for the journal.
        self._table = table.with_options(write_concern=WriteConcern(w=1, j=False), read_concern=ReadConcern("local"))
        self.stage: Stage = stage
        self._work_field = f"work.{stage}"
        self._due_field = f"work.{stage}.due"
        self._host_field = f"work.{stage}.host"
        self._lease_duration = timedelta(seconds=lease_s)
        self._last_collection = ""
        self._last_hosts: LRUCache[str, str] = LRUCache(10_000)

    def acquire_lease(
        self, count: int = 1, excluded_uids: Sequence[str] = (), *, split_backlog: bool = False
    ) -> Lease | None:
        """Lease up to `count` due documents of the next collection that is not excluded, and count an attempt.

        With `split_backlog`, at most half of the due documents are leased, so that workers finish together.
        """
        while due_documents := self._find_due_documents(2 * count if split_backlog else count, excluded_uids):
            documents = due_documents[: (len(due_documents) + 1) // 2] if split_backlog else due_documents
            lease = Lease(self.stage, generate_id(), documents)
            self._table.update_many(
                {"_id": lease.build_filter()["_id"], self._due_field: {"$lte": get_current_time()}},
                self._build_claim(lease.token),
            )
            if leased_documents := self._table.find(lease.build_filter(), {"facts": False}).to_list():
                return Lease(self.stage, lease.token, leased_documents)
        return None

    def acquire_by_host(self, excluded_uids: Iterable[str], excluded_hosts: HostExclusions) -> Lease | None:
        """Lease one due document of `fetch` or `deliver`, round-robin by collection and then by host.

        Not thread-safe.
        """
        skipped_uids, token = list(excluded_uids), generate_id()
        while uid := self._find_next_collection(skipped_uids, excluded_hosts.everywhere):
            self._last_collection = uid
            hosts = [*excluded_hosts.everywhere, *excluded_hosts.by_collection.get(uid, ())]
            for host_range in _list_cyclic_ranges(self._last_hosts.get(uid, ""), hosts):
                if document := self._table.find_one_and_update(
                    {"collection": uid, self._host_field: host_range, self._due_field: {"$lte": get_current_time()}},
                    self._build_claim(token),
                    {"facts": False},
                    sort=[(self._host_field, 1), (self._due_field, 1)],
                    return_document=ReturnDocument.AFTER,
                    hint=f"{self.stage}_by_host",
                ):
                    lease = Lease(self.stage, token, [document])
                    self._last_hosts[uid] = lease.host or ""
                    return lease
            skipped_uids.append(uid)
        return None

    def _find_next_collection(self, excluded_uids: Iterable[str], excluded_hosts: Iterable[str | None]) -> str | None:
        """Return the next collection in round-robin order that has due work on a host that is not excluded."""
        query = {self._host_field: {"$nin": list(excluded_hosts)}, self._due_field: {"$lte": get_current_time()}}
        for uid_range in _list_cyclic_ranges(self._last_collection, excluded_uids):
            if document := self._table.find_one(
                query | {"collection": uid_range}, ["collection"], sort=["collection"], hint=f"{self.stage}_by_host"
            ):
                return str(document["collection"])
        return None

    def _build_claim(self, token: str) -> Document:
        """Return the update that leases a document under `token`, and counts the attempt."""
        return {
            "$set": {self._due_field: get_current_time() + self._lease_duration, f"{self._work_field}.lease": token},
            "$push": {f"{self._work_field}.attempts": token},
        }

    def _find_due_documents(self, count: int, skip: Sequence[str]) -> list[Document]:
        """Return up to `count` due documents of the next collection in round-robin order."""
        for after in dict.fromkeys((self._last_collection, "")):
            query = {"collection": {"$gt": after, "$nin": list(skip)}, self._due_field: {"$lte": get_current_time()}}
            fields = ["collection", f"{self._work_field}.attempts"]
            if due_documents := self._table.find(
                query, fields, sort=["collection", self._due_field], limit=count, hint=self.stage
            ).to_list():
                self._last_collection = due_documents[0]["collection"]
                unattempted = [
                    document
                    for document in due_documents
                    if document["collection"] == self._last_collection and not document["work"][self.stage]["attempts"]
                ]
                # A document that may have crashed a worker is leased alone, so that it cannot fail others.
                return unattempted if due_documents[0] in unattempted else due_documents[:1]
        return []

    @contextmanager
    def keep_alive(self, lease: Lease) -> Iterator[None]:
        """Renew `lease` periodically while the context is active.

        An outage releases the lease without counting the attempt. A NotFoundError discards the work if its collection
        has been deleted, and otherwise propagates.
        """

        def renew_lease() -> None:
            self._table.update_many(
                lease.build_filter(), {"$set": {self._due_field: get_current_time() + self._lease_duration}}
            )

        renewal_interval_s = self._lease_duration.total_seconds() / 4
        stop_event = start_periodic(renew_lease, renewal_interval_s, initial_delay_s=renewal_interval_s)
        try:
            yield
        except OUTAGE_ERRORS as error:
            log.warning("outage", stage=self.stage, error=str(error))
            stop_event.set()
            retry_until_connected(lambda: self.release_lease(lease, delay_s=renewal_interval_s))
        except NotFoundError:
            # A delivery's `collection` field holds a webhook id.
            owner_table = self._table.database["webhooks" if self.stage == "deliver" else "collections"]
            if owner_table.find_one({"_id": lease.collection}, ["_id"]):
                raise
            self._table.delete_many(lease.build_filter())
        finally:
            stop_event.set()

    def release_lease(self, lease: Lease, delay_s: float = 0) -> None:
        """Make the remaining documents of `lease` due after `delay_s`, without counting the attempt."""
        self._table.update_many(
            {"_id": lease.build_filter()["_id"], f"{self._work_field}.attempts": lease.token},
            {"$pull": {f"{self._work_field}.attempts": lease.token}},
        )
        self.postpone_lease(lease, delay_s)

    def postpone_lease(self, lease: Lease, delay_s: float) -> None:
        """Make the remaining documents of `lease` due after `delay_s`. The attempt stays counted."""
        due_time = get_current_time() + timedelta(seconds=delay_s)
        self._table.update_many(
            lease.build_filter(), {"$set": {self._due_field: due_time}, "$unset": {f"{self._work_field}.lease": ""}}
        )

    def has_due_work(self) -> bool:
        return (
            self._table.find_one({self._due_field: {"$lte": get_current_time()}}, ["_id"], hint=self.stage) is not None
        )

    def count_pending(self, uid: str | None = None, limit: int = 2**62) -> int:
        """Count up to `limit` waiting or leased documents of the collection `uid`, or of all collections."""
        query = {"collection": uid or {"$gt": ""}, self._due_field: {"$gt": datetime.fromtimestamp(0, UTC)}}
        return self._table.count_documents(query, hint=self.stage, limit=limit)

    def get_backlog(self, uid: str | None = None) -> Backlog:
        """Return the backlog of the collection `uid`, or of all. Its age is that of the oldest head of a queue."""
        ages_s = [0.0]
        after = ""
        while head := self._table.find_one(
            {"collection": {"$gt": after} | ({"$eq": uid} if uid else {}), self._due_field: {"$exists": True}},
            ["collection", self._work_field],
            hint=self.stage,
        ):
            after = head["collection"]
            ages_s.append((get_current_time() - head["work"][self.stage]["since"]).total_seconds())
        return Backlog(stage=self.stage, waiting=self.count_pending(uid), oldest_s=max(ages_s))


def _list_cyclic_ranges(after: str, excluded_values: Iterable[str | None]) -> list[Document]:
    """Return the conditions for the values after `after`, and then for all values, without `excluded_values`."""
    condition = {"$nin": list(excluded_values)}
    return [condition | {"$gt": after}, condition]
