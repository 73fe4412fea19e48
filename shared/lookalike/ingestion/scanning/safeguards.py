"""Decides whether a listing is trustworthy enough for pruning."""

from collections.abc import Iterable, Iterator, Mapping

from lookalike.domain.sources import SourceFile, SourceRecord
from lookalike.storage.locations.base import ListingReport


def _iterate_ancestors(name: str) -> Iterator[str]:
    """Yield `name`, and then each directory above it."""
    while name:
        yield name
        name = name.rpartition("/")[0]


def is_mass_deletion(missing_count: int, baseline_count: int) -> bool:
    return 2 * missing_count > baseline_count


class ListingCheck:
    """Relates the problems in the `report` of one listing to the records of `source`."""

    def __init__(self, source: SourceRecord, report: ListingReport) -> None:
        self._source, self._report = source, report
        self._lost_mount_points = set(source.mount_points) - report.mount_points
        self._unreadable_names = set(map(self._normalize_name, report.unreadable))

    @property
    def is_complete(self) -> bool:
        """Whether the listing has no unreadable entry."""
        return not self._report.unreadable

    def _normalize_name(self, name: str) -> str:
        """Return `name` as it appears in an id, after the prefix."""
        return self._source.make_image_id(name).removeprefix(self._source.id_prefix)

    def _get_ancestors(self, image_id: str) -> Iterator[str]:
        return _iterate_ancestors(image_id.removeprefix(self._source.id_prefix))

    def was_listed(self, image_id: str) -> bool:
        """Return whether the listing covered the directory of `image_id`, so that an absent file is missing."""
        return not self._unreadable_names or self._unreadable_names.isdisjoint(self._get_ancestors(image_id))

    def list_errors(self) -> dict[str, str]:
        """Return the message for each entry that was skipped, by the id that it would have."""
        make_image_id = self._source.make_image_id
        return {
            make_image_id(name): f"The symbolic link is not followed: {reason}."
            for name, reason in self._report.broken_links.items()
        } | {make_image_id(name): f"It cannot be read: {reason}." for name, reason in self._report.unreadable.items()}

    def _find_affected_names(self, names: set[str], files: Iterable[SourceFile]) -> set[str]:
        """Return those of `names` that are, or contain, one of `files`."""
        return {name for file in files for name in self._get_ancestors(file.id) if name in names} if names else set()

    def list_mount_points(self, missing_files: Iterable[SourceFile]) -> list[str]:
        """Return the present mount points, and the lost ones that held any of `missing_files`."""
        return sorted(self._report.mount_points | self._find_affected_names(self._lost_mount_points, missing_files))

    def find_refusal(
        self,
        missing_files: Iterable[SourceFile],
        *,
        file_count: int,
        missing_count: int,
        baseline_count: int,
        confirmed_count: int,
    ) -> str | None:
        """Return why nothing may be pruned, or None. `confirmed_count` never overrides an incomplete listing."""
        if unreadable := self._report.unreadable:
            name = min(unreadable)
            return (
                f"Nothing was pruned, because the listing is incomplete: {name!r} cannot be read: {unreadable[name]}."
            )
        if missing_count <= (confirmed_count if self._source.prune else 0):
            return None
        suspect_names: Mapping[str, str] = {
            name: f"the symbolic link {name!r} is not followed: {reason}"
            for name, reason in self._report.broken_links.items()
        } | {name: f"{name!r} is no longer a mount point" for name in self._lost_mount_points}
        if not file_count:
            reason = "the source is empty, like a mount point with nothing mounted"
        elif not self._source.prune:
            return None
        elif affected_names := self._find_affected_names(set(suspect_names), missing_files):
            reason = suspect_names[min(affected_names)]
        elif is_mass_deletion(missing_count, baseline_count):
            reason = "most of the source is missing"
        else:
            return None
        remedy = (
            f" If they were deleted, confirm it with `lookalike sources scan --confirm-prune {missing_count}` "
            "(`confirm_prune` in the API)."
        )
        return (
            f"Nothing was pruned, because {reason}. Missing files: {missing_count:,} of {baseline_count:,}."
            f"{remedy if self._source.prune else ''}"
        )
