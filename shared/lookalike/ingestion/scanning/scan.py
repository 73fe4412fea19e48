"""One scan of a source.

A pass lists the source, compares the stamps with the records, hashes the files that differ, and commits additions and
renames in batches. A file that moves during a listing can be absent from it, so edits and deletions take a second
pass that confirms them. After a crash the scan lists again, and finds the committed batches unchanged.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing, suppress
from functools import partial
from itertools import batched, chain

from lookalike.domain.limits import check_file_size
from lookalike.domain.sources import SourceFile
from lookalike.errors import LookalikeError
from lookalike.ingestion.scanning.ownership import Ownership
from lookalike.ingestion.scanning.planning import Plan, Planner
from lookalike.ingestion.scanning.safeguards import ListingCheck, is_mass_deletion
from lookalike.ingestion.scanning.workspace import ChangedFile, DepartureState, Workspace
from lookalike.ingestion.scanning.writer import ScanWriter, StalePlanError
from lookalike.settings import Settings
from lookalike.sources.signatures import HEADER_SIZE, has_image_signature
from lookalike.storage.catalog import Catalog
from lookalike.storage.locations.base import FileChangedError, ListingReport, Location
from lookalike.storage.repositories.source_files import SourceFileRepository
from lookalike.storage.repositories.sources import ScanJob
from lookalike.storage.transaction_cost import batch_by_cost

BATCH_SIZE = 100
NOT_AN_IMAGE = ""
"""The digest of a file that has neither a suffix nor an image signature."""


class OversizedPlanError(Exception):
    """The images of a plan have too much metadata for one transaction."""


class Scan:
    """The state of one attempt at `job`. `on_submission` is called after each batch that queues images."""

    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        job: ScanJob,
        location: Location,
        workspace: Workspace,
        writer: ScanWriter,
        executor: Executor,
        on_submission: Callable[[], None],
    ) -> None:
        self._settings, self._catalog, self._job, self._source = settings, catalog, job, job.source
        self._location, self._workspace, self._writer = location, workspace, writer
        self._executor, self._on_submission = executor, on_submission
        self._records = SourceFileRepository(catalog.database, job.source)
        self._find_images = partial(catalog.images.find_by_ids, job.source.collection)
        self._has_writes = job.is_resumed
        self._file_count = self._changing_count = 0
        # A missing file may be a file of the same size that could not be hashed.
        self._changing_sizes: set[int] = set()
        self._unreadable_sizes: set[int] = set()

    def run_scan(self) -> tuple[dict[str, int], str | None]:
        """Bring the collection up to date. Return the summary's totals, and why pruning was refused, if it was."""
        workspace, source, sources = self._workspace, self._source, self._catalog.sources
        baseline_count = source.baseline_count or self._records.count_tracked()
        if baseline_count != source.baseline_count:
            sources.update_source(self._job, baseline_count=baseline_count)
        self._records.invalidate_read_failures()
        check = self._run_pass()
        error = self._find_refusal(check, baseline_count)
        if workspace.has_changes() or (source.prune and not error and workspace.count_missing_files()):
            check = self._run_pass()
            error = self._find_refusal(check, baseline_count)
            # On another disk at the same mount point, equal names do not mean equal images.
            if not (error and is_mass_deletion(workspace.count_missing_files(), baseline_count)):
                for changes in workspace.iterate_changes(BATCH_SIZE):
                    self._apply_changes(changes, self._can_edit)
            if source.prune and not error:
                self._prune_missing_files()
        is_confirmable = error and source.prune and check.is_complete
        if self._has_writes and not error:
            baseline_count = self._records.count_tracked()
        if not (error or self._file_count) and next(self._records.iterate_former_files(), None):
            error = "Nothing was pruned, because the source's new location is empty. Check its `path` or `url`."
        self._writer.add_errors(check.list_errors())
        mount_points = check.list_mount_points(self._iterate_missing_files())
        sources.update_source(self._job, baseline_count=baseline_count, mount_points=mount_points)
        totals = {
            "files": self._file_count,
            "missing": workspace.count_missing_files(),
            "confirmable": workspace.count_missing_files() if is_confirmable else 0,
            "deferred": self._changing_count + workspace.count_changes(),
        }
        return totals, error

    def _iterate_missing_files(self) -> Iterator[SourceFile]:
        return chain.from_iterable(self._workspace.iterate_missing_files(BATCH_SIZE))

    def _find_refusal(self, check: ListingCheck, baseline_count: int) -> str | None:
        return check.find_refusal(
            self._iterate_missing_files(),
            file_count=self._file_count,
            missing_count=self._workspace.count_missing_files(),
            baseline_count=baseline_count,
            confirmed_count=self._job.confirm_prune,
        )

    def _run_pass(self) -> ListingCheck:
        """List the source, and commit everything but edits and deletions."""
        workspace, report, make_image_id = self._workspace, ListingReport(), self._source.make_image_id
        self._changing_count = 0
        self._file_count = workspace.load_listing(
            (make_image_id(name), stamp, path) for name, stamp, path in self._location.list_files(report)
        )
        check = ListingCheck(self._source, report)
        workspace.compare_stamps(self._records.iterate_stamps())
        for ids in batched(filter(check.was_listed, workspace.iterate_missing_ids()), BATCH_SIZE, strict=False):
            records = self._records.find_by_ids(ids).values()
            self._add_departures([record for record in records if record.is_tracked], "missing")
            if untracked_records := [record for record in records if not record.is_tracked]:
                self._writer.remove_records(untracked_records)
        if workspace.has_changes():
            self._add_departures(self._records.iterate_former_files(), "former")
        for changes in workspace.iterate_changes(BATCH_SIZE):
            self._check_overwrites(changes)
        for changes in workspace.iterate_changes(BATCH_SIZE):
            self._apply_changes(self._hash_files(changes), lambda _: False)
        return check

    def _add_departures(self, records: Iterable[SourceFile], state: DepartureState) -> None:
        for batch in batched(records, BATCH_SIZE, strict=False):
            images = self._find_images([record.id for record in batch])
            for record in batch:
                self._workspace.add_departure(record, state, has_image=record.id in images)

    def _check_overwrites(self, changes: Sequence[ChangedFile]) -> None:
        """Hash those of `changes` that have a tracked record, and add a departure for each whose content differs."""
        workspace, records = self._workspace, self._records.find_by_ids([file.id for file in changes])
        tracked_files = []
        for file in changes:
            if (record := records.get(file.id)) and record.is_tracked:
                tracked_files.append(file)
            elif record and record.sha256 and record.conflict_stamp == file.stamp:
                workspace.add_digest(file, record.sha256)
        self._hash_files(tracked_files, requires_signature=False)
        digests = [(records[file.id], workspace.find_digest(file)) for file in tracked_files]
        self._add_departures([record for record, digest in digests if digest is None], "unverified")
        self._add_departures(
            [record for record, digest in digests if digest not in {None, record.sha256}], "overwritten"
        )

    def _hash_files(self, files: Sequence[ChangedFile], *, requires_signature: bool = True) -> list[ChangedFile]:
        """Store the digests of `files` in the workspace, and return those that have one. The others are skipped."""
        workspace, errors = self._workspace, {}
        unhashed_files = [file for file in files if workspace.find_digest(file) is None]
        results = self._executor.map(
            partial(self._compute_digest, requires_signature=requires_signature), unhashed_files
        )
        for file, result in zip(unhashed_files, results, strict=True):
            if isinstance(result, str):
                workspace.add_digest(file, result)
                continue
            workspace.resolve_change(file.id)
            if isinstance(result, FileChangedError):
                self._changing_count += 1
                self._changing_sizes.add(file.size)
            else:
                errors[file.id] = str(result)
                self._unreadable_sizes.add(file.size)
        self._writer.add_errors(errors)
        return [file for file in files if workspace.find_digest(file) is not None]

    def _compute_digest(self, file: ChangedFile, *, requires_signature: bool) -> str | Exception:
        """Return the SHA-256 of `file`, `NOT_AN_IMAGE`, or the error that is specific to this file."""
        has_suffix = "." in file.id.removeprefix(self._source.id_prefix).rpartition("/")[2]
        try:
            with closing(self._location.read_chunks(file.path, file.stamp)) as chunks:
                first_chunk = next(chunks, b"")
                if requires_signature and not (has_suffix or has_image_signature(first_chunk[:HEADER_SIZE])):
                    return NOT_AN_IMAGE
                check_file_size(file.size, self._settings)
                digest = hashlib.sha256(first_chunk)
                for chunk in chunks:
                    digest.update(chunk)
                return digest.hexdigest()
        except (FileChangedError, LookalikeError) as error:
            return error

    def _can_edit(self, record: SourceFile) -> bool:
        return self._workspace.is_confirmed(record.id) and record.size not in self._changing_sizes

    def _apply_changes(self, changes: Sequence[ChangedFile], can_edit: Callable[[SourceFile], bool]) -> None:
        """Plan and commit the hashed `changes`, and plan again for as long as their images change meanwhile."""
        workspace, scope = self._workspace, self._source.scope
        files = [
            SourceFile(
                **file._asdict(),
                scope=scope,
                size=file.size,
                sha256=workspace.find_digest(file) or None,
                first_scan=self._job.number,
            )
            for file in changes
        ]
        workspace.connection.commit()
        plan: Plan | None = None
        try:
            while plan is None:
                with suppress(StalePlanError), workspace.connection:
                    plan = self._commit_batch(files, can_edit)
        except OversizedPlanError:
            for half in (changes[: len(changes) // 2], changes[len(changes) // 2 :]):
                self._apply_changes(half, can_edit)
            return
        if plan.submitted_files:
            self._on_submission()

    def _commit_batch(self, files: Sequence[SourceFile], can_edit: Callable[[SourceFile], bool]) -> Plan:
        ownership = Ownership.from_catalog(self._catalog.sources, self._source)
        planner = Planner(self._workspace, ownership, self._find_images, can_edit)
        plan = planner.build_plan(files, self._records.find_by_ids([file.id for file in files]))
        # The cost is known only now, because a renamed file's image is found by the planner.
        images = filter(None, plan.expected_images.values())
        if len(files) > 1 and len(list(batch_by_cost(images, lambda image: [image.metadata]))) > 1:
            raise OversizedPlanError
        if plan.files:
            self._has_writes = True
            self._writer.commit_plan(plan)
        self._writer.add_conflicts(plan.conflict_ids)
        return plan

    def _prune_missing_files(self) -> None:
        """Delete the images of the files that both passes found missing."""
        workspace, unhashed_sizes = self._workspace, self._changing_sizes | self._unreadable_sizes
        for batch in workspace.iterate_missing_files(BATCH_SIZE):
            if files := [file for file in batch if workspace.is_confirmed(file.id) and file.size not in unhashed_sizes]:
                self._has_writes = True
                self._writer.prune_files(files, lambda file: workspace.find_departure(file.id) is None)
                for file in files:
                    workspace.remove_departure(file.id)
