"""Commits the results of a watch's checks, with their metadata patches and webhook events."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from lookalike.domain.records import Document, ImageRecord, get_current_time
from lookalike.domain.watches import Finding, MatchRecord, Side, WatchState, generate_sortable_id
from lookalike.ingestion.watches.patching import update_patches
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.leases import Lease
from lookalike.storage.transaction_cost import TRANSACTION_SIZE


@dataclass(frozen=True, slots=True)
class MatchCompletionService:
    """Every write is conditional on the worker's lease and on the watch's version, and is idempotent."""

    settings: Settings
    catalog: Catalog

    def commit_findings(
        self, lease: Lease, version: int, findings: Sequence[Finding] | None, error: str | None = None
    ) -> None:
        """Store `findings`, remove the obsolete matches of the ids of `lease`, and complete its tasks.

        `findings` is None if the ids were not checked, and `error` records that as a failure. If the watch no longer
        has `version`, the tasks stay leased.
        """
        if (initial_state := self.catalog.watches.find_state(lease.collection)) is None:
            return
        # Only a patch writes the collection, and so competes with its other writers.
        run_transaction: Callable[[Callable[[], bool]], bool] = (
            partial(self.catalog.collections.run_batch_write, initial_state.collection.uid)
            if initial_state.watch.patch and findings
            else self.catalog.database.run_transaction
        )
        findings_by_image: dict[str, list[Finding]] = {}
        for finding in findings or ():
            findings_by_image.setdefault(finding.image_id, []).append(finding)
        # The last chunk is written with the completion, so a typical batch takes one transaction.
        *chunks, last_chunk = self._batch_ids(initial_state, findings_by_image) or [[]]

        def write_chunk(image_ids: Collection[str], *, is_last: bool) -> bool:
            """Return whether matches with an obsolete reference may remain."""
            state = self.catalog.watches.lock_state(lease.collection)
            if state is None or state.watch.version != version:
                return False
            task_ids: dict[Side, set[str]] = {"image": set(), "reference": set()}
            for task in self.catalog.watch_tasks.list_held_tasks(lease):
                task_ids[task["kind"]].add(task["id"])
            chunk = [
                finding
                for image_id in image_ids
                for finding in findings_by_image[image_id]
                if image_id in task_ids["image"] or finding.reference_id in task_ids["reference"]
            ]
            if not is_last:
                self._update_matches(state, chunk, set(), set())
                return False
            obsolete_ids = self._find_obsolete_image_ids(state, task_ids["reference"])
            is_scored = findings is not None and state.watch.is_concept
            unmatched_ids = task_ids["image"] - findings_by_image.keys() if is_scored else set()
            self._update_matches(state, chunk, task_ids["image"] | obsolete_ids, unmatched_ids)
            if not obsolete_ids:
                self.catalog.watch_tasks.complete_tasks(lease, error)
            return bool(obsolete_ids)

        for image_ids in chunks:
            run_transaction(partial(write_chunk, image_ids, is_last=False))
        while run_transaction(partial(write_chunk, last_chunk, is_last=True)):
            last_chunk = []

    def _find_obsolete_image_ids(self, state: WatchState, reference_ids: Collection[str]) -> set[str]:
        """Return some images that match content which one of `reference_ids` no longer has, if there are any."""
        references = find_references(self.catalog, state, reference_ids)
        hashes: dict[str, str | None] = dict.fromkeys(reference_ids)
        hashes |= {reference.id: reference.live.sha256 for reference in references.values() if reference.live}
        image_ids = self.catalog.matches.find_obsolete_image_ids(state.watch.uid, hashes, TRANSACTION_SIZE)
        return set(next(iter(self._batch_ids(state, image_ids)), ()))

    def _batch_ids(self, state: WatchState, image_ids: Iterable[str]) -> list[list[str]]:
        """Divide `image_ids` into lists that one transaction can patch."""
        return list(self.catalog.images.batch_writes(state.collection.uid, image_ids, str, lambda _: state.watch.patch))

    def _update_matches(
        self, state: WatchState, findings: Sequence[Finding], image_ids: set[str], unmatched_ids: set[str]
    ) -> None:
        """Store `findings`, and delete the obsolete matches of their images and of `image_ids`.

        The images `unmatched_ids` do not fit the concept, so their unreviewed matches are deleted too. A copy is never
        deleted for want of a finding, because the search for candidates is approximate.
        """
        catalog, watch = self.catalog, state.watch
        old_matches = catalog.matches.find_by_image_ids(watch.uid, image_ids | {item.image_id for item in findings})
        if not (items := [*old_matches, *findings]):
            return
        images = catalog.images.find_by_ids(watch.collection, {item.image_id for item in items})
        references = find_references(catalog, state, {item.reference_id for item in items if item.reference_id})

        def is_current(item: Finding) -> bool:
            return item.is_current(images.get(item.image_id), references.get(item.reference_id or ""))

        matches = {
            (match.image_id, match.reference_id): match
            for match in old_matches
            if match.reference == watch.reference
            and is_current(match)
            and not (match.image_id in unmatched_ids and match.status == "unreviewed")
        }
        deleted_ids = {match.id for match in old_matches} - {match.id for match in matches.values()}
        changed_matches, new_matches = {}, {}
        for finding in filter(is_current, findings):
            pair, upload = (finding.image_id, finding.reference_id), images[finding.image_id].live
            assert upload
            old_match = matches.get(pair)
            match = matches[pair] = _apply_finding(state, finding, upload.token, old_match)
            if match != old_match:
                changed_matches[pair] = match
            # The same bytes may be uploaded again after a receiver has deleted them, so that is reported too.
            if (old_match is None or old_match.token != match.token) and match.status != "rejected":
                new_matches[pair] = match
        catalog.matches.write_matches(changed_matches.values(), deleted_ids)
        matched_ids = {match.image_id for match in matches.values() if match.status != "rejected"}
        images = update_patches(catalog, self.settings, watch, images, matched_ids)
        if new_matches:
            events = [_build_event(state, match, images[match.image_id]) for match in new_matches.values()]
            catalog.webhooks.enqueue_match_events(state.collection.name, events)


def find_references(catalog: Catalog, state: WatchState, ids: Collection[str]) -> Mapping[str, ImageRecord]:
    """Return the existing images among `ids` in the reference collection, by id."""
    reference = state.sides.get("reference")
    return catalog.images.find_by_ids(reference.uid, ids) if reference and ids else {}


def _apply_finding(state: WatchState, finding: Finding, token: str, old_match: MatchRecord | None) -> MatchRecord:
    """Return `old_match` with the details of `finding`, or a new match. `token` is the image's live upload."""
    if old_match:
        return old_match.copy_with(details=finding.details, token=token)
    return MatchRecord(
        id=generate_sortable_id(),
        watch=state.watch.uid,
        reference=state.watch.reference,
        token=token,
        created_at=get_current_time(),
        **finding.model_dump(),
    )


def _build_event(state: WatchState, match: MatchRecord, image: ImageRecord) -> Document:
    return {
        "collection": state.collection.name,
        "watch": state.watch.name,
        "reference_collection": state.watch.reference_name,
        "score": match.details["score"],
        "frame": match.details["frame"],
        "metadata": json.loads(image.metadata),
        "id": match.id,
    } | match.model_dump(include={"image_id", "sha256", "reference_id", "status"})
