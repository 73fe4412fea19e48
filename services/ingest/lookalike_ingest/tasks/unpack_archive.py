"""Task that submits the members of an archive as images."""

import json
from itertools import islice

from lookalike.domain.limits import check_file_size
from lookalike.domain.records import ArchiveRecord
from lookalike.errors import InvalidError, TooLargeError, UnreadableError
from lookalike.ingestion.submission import SubmissionBatch, SubmissionService
from lookalike.models import FileDetails, parse_model
from lookalike.settings import Settings
from lookalike.sources.archives import ARCHIVE_SUFFIXES, ArchiveMember, iterate_members
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.base import FileStore
from lookalike.storage.leases import Lease


def unpack_archive(
    settings: Settings, catalog: Catalog, files: FileStore, submissions: SubmissionService, lease: Lease
) -> None:
    """Submit the images of the archive in `lease`, then delete the archive.

    The position is recorded after each batch, so another worker resumes there after a crash.
    """
    archive = ArchiveRecord.model_validate(lease.documents[0])
    catalog.collections.get_by_uid(archive.collection)
    batch = SubmissionBatch(submissions, catalog, archive.collection, archive.job)
    has_images = archive.position > 0
    try:
        if lease.attempt_count > settings.max_attempts:
            raise UnreadableError("The worker terminated repeatedly while unpacking. The archive may be damaged.")
        with files.open(archive.token) as file:
            remaining_members = islice(
                enumerate(iterate_members(file, archive.encoding), start=1), archive.position, None
            )
            for position, member in remaining_members:
                has_images |= _add_member(settings, submissions, batch, archive, member)
                if batch.is_full:
                    batch.commit_pending()
                    if not catalog.archives.record_progress(lease, position):
                        return
        if not has_images:
            raise UnreadableError("The archive contains no images.")
    except (InvalidError, UnreadableError) as error:
        batch.add_error(archive.name, error)
    except FileNotFoundError:
        batch.add_error(archive.name, "The archive is missing from the file store. Upload it again.")
    batch.commit_pending()
    catalog.archives.delete_archive(lease)
    catalog.jobs.finish_if_complete(archive.job)


def _add_member(
    settings: Settings,
    submissions: SubmissionService,
    batch: SubmissionBatch,
    archive: ArchiveRecord,
    member: ArchiveMember,
) -> bool:
    """Add `member` to `batch`, as a file or as an error, and return True. Return False if it is not an image."""
    image_id = archive.name[: archive.name.rfind("/") + 1] + member.name
    if not member.is_image():
        if member.name.lower().endswith(ARCHIVE_SUFFIXES) and not member.is_hidden():
            batch.add_error(image_id, "An archive inside an archive is not unpacked. Extract it and add it separately.")
        return False
    fields = {"id": image_id, "origin": archive.origin, "on_conflict": archive.on_conflict}
    try:
        check_file_size(member.size, settings)
        details = parse_model(
            FileDetails, fields | {"metadata": json.loads(archive.metadata or "null")}, "The member name"
        )
        batch.add_file(submissions.prepare_file(archive.collection, details, member.read()))
    except (InvalidError, TooLargeError, UnreadableError) as error:
        batch.add_error(image_id, error)
    return True
