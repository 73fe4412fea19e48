"""Uploaded archives that wait to be unpacked."""

from lookalike.domain.records import ArchiveRecord
from lookalike.storage.database import Database
from lookalike.storage.leases import Lease, create_work_state
from lookalike.storage.repositories.deletion_queue import DeletionQueue


class ArchiveRepository:
    """Stores archive records, which are the work items of the `unpack` stage."""

    def __init__(self, database: Database, deletion_queue: DeletionQueue) -> None:
        self._table, self._deletion_queue = database.archives, deletion_queue

    def add_archive(self, archive: ArchiveRecord) -> None:
        self._table.insert_one(archive.to_document() | {"work": create_work_state("unpack")})

    def record_progress(self, lease: Lease, position: int) -> bool:
        """Store `position` and clear earlier attempts. Return False if `lease` is lost."""
        fields = {"position": position, "work.unpack.attempts": [lease.token]}
        return bool(self._table.update_one(lease.build_filter(), {"$set": fields}).matched_count)

    def delete_archive(self, lease: Lease) -> None:
        """Delete the leased archive's record, and queue its file for deletion."""
        if document := self._table.find_one_and_delete(lease.build_filter()):
            self._deletion_queue.enqueue_tokens({document["token"]})
