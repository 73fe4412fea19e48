"""Decides what a batch of new and changed files does to the collection. It writes only to the workspace.

An image follows its content. A name identifies an image only if its former content is nowhere else in the source.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from lookalike.domain.conflicts import derive_alternate_id
from lookalike.domain.records import ImageRecord, generate_id
from lookalike.domain.sources import SourceFile
from lookalike.ingestion.scanning.ownership import Ownership
from lookalike.ingestion.scanning.workspace import Departure, DepartureState, Workspace
from lookalike.storage.image_moves import ImageMove, create_move


@dataclass(slots=True)
class Plan:
    """The writes of one transaction."""

    expected_images: dict[str, ImageRecord | None] = field(default_factory=dict)
    """Every image that the plan depends on, by id."""
    files: list[SourceFile] = field(default_factory=list)
    removed_files: list[SourceFile] = field(default_factory=list)
    moves: list[ImageMove] = field(default_factory=list)
    displaced_ids: set[str] = field(default_factory=set)
    """The alternate ids of the images whose files were overwritten by a rename."""
    adopted_ids: list[str] = field(default_factory=list)
    submitted_files: list[SourceFile] = field(default_factory=list)
    conflict_ids: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)


class Planner:
    """Builds the plan of one batch. `find_images` returns the existing images among some ids, by id."""

    def __init__(
        self,
        workspace: Workspace,
        ownership: Ownership,
        find_images: Callable[[Collection[str]], Mapping[str, ImageRecord]],
        can_edit: Callable[[SourceFile], bool],
    ) -> None:
        """`can_edit` returns whether the content of an overwritten record is known to have left the source."""
        self._workspace, self._owns_image = workspace, ownership.owns_image
        self._find_images, self._can_edit = find_images, can_edit
        self._plan = Plan()
        self._pairs: list[tuple[SourceFile, SourceFile | None]] = []
        """Each new record, with the record whose image it takes over."""

    def build_plan(self, files: Sequence[SourceFile], records: Mapping[str, SourceFile]) -> Plan:
        """Return the plan for `files`, whose stored `records` are given by id. An undecided file stays a change."""
        plan = self._plan
        self._load_images([file.id for file in files])
        for file in files:
            if self._match_file(file, records.get(file.id)):
                self._workspace.resolve_change(file.id)
        self._load_images([previous.id for _, previous in self._pairs if previous])
        for file, previous in self._pairs:
            self._plan_image(file, previous)
            if departure := self._workspace.find_departure(file.id):
                self._displace_image(departure)
        return plan

    def _load_images(self, ids: Collection[str]) -> None:
        if unknown_ids := set(ids) - self._plan.expected_images.keys():
            self._plan.expected_images |= dict.fromkeys(unknown_ids) | dict(self._find_images(unknown_ids))

    def _match_file(self, file: SourceFile, stored_record: SourceFile | None) -> bool:
        """Pair `file` with its predecessor, or record a conflict. Return False if that cannot be decided yet."""
        record = stored_record if stored_record and stored_record.is_tracked else None
        occupant = self._plan.expected_images[file.id]
        if file.sha256 is None:
            self._plan.files.append(file)
            return True
        if record and record.sha256 == file.sha256:
            return self._add_pair(file, record)
        is_taken = occupant is not None and not self._owns_image(record, occupant)
        if is_taken and self._owns_image(file, occupant):
            self._plan.counts["added"] += 1
            return self._add_pair(file, file)
        match = self._workspace.match_departure(file)
        if match and match.state == "unverified":
            return False
        if is_taken and not (match and self._owns_image(match.file, occupant)):
            self._add_conflict(file, stored_record, match)
            return True
        if match:
            return self._add_pair(file, match.file)
        if record and (departure := self._workspace.find_departure(file.id)):
            return departure.state == "overwritten" and self._can_edit(record) and self._add_pair(file, record)
        return self._add_pair(file, None)

    def _add_pair(self, file: SourceFile, previous: SourceFile | None) -> bool:
        if previous:
            self._workspace.remove_departure(previous.id)
            file = file.copy_with(first_scan=previous.first_scan)
        self._pairs.append((file, previous))
        return True

    def _add_conflict(self, file: SourceFile, record: SourceFile | None, match: Departure | None) -> None:
        """Keep the image that holds the id of `file`, and keep the image that would have moved there."""
        if not (record and record.conflict_stamp == file.stamp):
            self._plan.files.append(file.copy_with(stamp="", conflict_stamp=file.stamp))
        occupant = self._plan.expected_images[file.id]
        if occupant and occupant.upload.sha256 != file.sha256:
            self._plan.conflict_ids.append(file.id)
        if record:
            self._workspace.remove_departure(record.id)
        if match:
            self._workspace.reserve_departure(match.file.id)

    def _plan_image(self, file: SourceFile, previous: SourceFile | None) -> None:
        plan = self._plan
        plan.files.append(file)
        image = plan.expected_images[previous.id] if previous else None
        if previous and previous.id != file.id:
            plan.removed_files.append(previous)
        if previous and image and self._owns_image(previous, image):
            if (previous.id, previous.path) != (file.id, file.path):
                plan.moves.append(move := create_move(image, file.id, file.path))
                plan.counts["renamed"] += previous.sha256 == file.sha256
                is_indexed = image.live is not None and move.new_upload.sha256 == file.sha256
            else:
                is_indexed = image.status != "failed" and image.upload.sha256 == file.sha256
            plan.adopted_ids.append(file.id)
            plan.counts["changed"] += previous.sha256 != file.sha256
            if not is_indexed:
                plan.submitted_files.append(file)
        elif not (previous and previous.sha256 == file.sha256 and (image is None or previous.id == file.id)):
            # Otherwise a user has deleted or replaced the image of this content, and that decision stands.
            plan.submitted_files.append(file)
            plan.counts["added"] += 1

    def _displace_image(self, departure: Departure) -> None:
        """Free the id of `departure` by moving its image to an alternate id, where it counts as a missing file.

        A later batch can find its content under another name, so a cycle or chain of renames may have any length.
        """
        record, plan = departure.file, self._plan
        self._workspace.remove_departure(record.id)
        if departure.state == "former":
            return
        # No file has the new path, so the image cannot be served or reindexed from the file that replaced it.
        suffix = generate_id()
        file = record.copy_with(id=derive_alternate_id(record.id, suffix), path=f"{record.path}~{suffix}")
        plan.files.append(file)
        image = plan.expected_images[record.id]
        if image and self._owns_image(record, image):
            plan.moves.append(create_move(image, file.id, file.path))
            plan.displaced_ids.add(file.id)
        state: DepartureState = "reserved" if departure.state == "reserved" else "missing"
        self._workspace.add_departure(file, state, has_image=image is not None)
