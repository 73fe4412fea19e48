"""Reads matches and records verdicts. A match is hidden as soon as its image or reference is deleted or replaced."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lookalike.domain.records import ImageRecord
from lookalike.domain.watches import MatchRecord, WatchRecord, WatchState
from lookalike.errors import NotFoundError
from lookalike.ingestion.watches.completion import find_references
from lookalike.ingestion.watches.labels import create_label, make_verdict_label_key
from lookalike.ingestion.watches.patching import update_patches
from lookalike.models import BoxedLabel, MatchStatus
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog

MAX_PAGE_READS = 10
"""A page is returned incomplete if this many reads do not fill it with matches that are not obsolete."""


class ResolvedMatch(NamedTuple):
    """A match with the present records of its image and its reference."""

    match: MatchRecord
    image: ImageRecord
    reference: ImageRecord | None
    metadata_error: str | None


@dataclass(frozen=True, slots=True)
class ReviewService:
    """The callers' rights are checked for `watch`, so each call fails if its reference collection has changed since."""

    settings: Settings
    catalog: Catalog

    def list_matches(
        self, watch: WatchRecord, status: MatchStatus | None, after: str, limit: int
    ) -> tuple[list[ResolvedMatch], str | None]:
        """Return up to `limit` matches that follow `after`, and the next value of `after`, or None at the end."""
        state, page = _require_state(self.catalog.watches.find_state(watch.uid), watch), list[ResolvedMatch]()
        for _ in range(0 if state.has_lost_reference else MAX_PAGE_READS):
            matches = self.catalog.matches.list_matches(watch, status, after, limit + 1)
            page += self._resolve_matches(state, matches)
            if len(page) > limit:
                return page[:limit], page[limit - 1].match.id
            if len(matches) <= limit:
                return page, None
            after = matches[-1].id
        return page, None if state.has_lost_reference else after

    def get_match(self, watch: WatchRecord, match_id: str) -> ResolvedMatch:
        """Return the match `match_id`, or raise NotFoundError."""
        return self._get_match(_require_state(self.catalog.watches.find_state(watch.uid), watch), match_id)

    def _get_match(self, state: WatchState, match_id: str) -> ResolvedMatch:
        match = self.catalog.matches.find_match(state.watch, match_id)
        if resolved_matches := self._resolve_matches(state, [match] if match else []):
            return resolved_matches[0]
        raise NotFoundError(
            f"The watch has no match {match_id!r}. Its image or reference may have been deleted or replaced, or the "
            "concept may have been retrained."
        )

    def _resolve_matches(self, state: WatchState, matches: Sequence[MatchRecord]) -> list[ResolvedMatch]:
        """Return those of `matches` that are not obsolete."""
        catalog, watch = self.catalog, state.watch
        images = catalog.images.find_by_ids(watch.collection, {match.image_id for match in matches})
        references = find_references(catalog, state, {match.reference_id for match in matches if match.reference_id})
        layers = catalog.matches.find_layers(watch.collection, images) if watch.patch else {}
        errors = {
            image_id: layer.error for image_id in layers for layer in layers[image_id] if layer.watch == watch.uid
        }
        return [
            ResolvedMatch(match, images[match.image_id], reference, errors.get(match.image_id))
            for match in matches
            if match.is_current(images.get(match.image_id), reference := references.get(match.reference_id or ""))
        ]

    def record_verdict(self, watch: WatchRecord, match_id: str, status: MatchStatus) -> ResolvedMatch:
        """Set the status of a match, apply or revert `set_metadata`, and request that a concept be retrained."""
        catalog = self.catalog

        def write_verdict() -> ResolvedMatch:
            state = _require_state(catalog.watches.lock_state(watch.uid), watch)
            match, image, *_ = self._get_match(state, match_id)
            if match.status != status:
                match = match.copy_with(status=status)
                catalog.matches.write_matches([match])
                image_matches = self._resolve_matches(state, catalog.matches.find_by_image_ids(watch.uid, [image.id]))
                matched_ids = {image.id for other in image_matches if other.match.status != "rejected"}
                update_patches(catalog, self.settings, state.watch, {image.id: image}, matched_ids)
                if state.watch.is_concept:
                    self._update_label(state, match, image)
            return self._get_match(state, match_id)

        return catalog.database.run_transaction(write_verdict)

    def _update_label(self, state: WatchState, match: MatchRecord, image: ImageRecord) -> None:
        concepts, watch = self.catalog.concepts, state.watch
        key = make_verdict_label_key(watch.uid, match.image_id, match.sha256)
        if match.status == "unreviewed":
            concepts.delete_labels([key])
        else:
            label = create_label(
                self.catalog,
                state.collection,
                image,
                BoxedLabel(id=image.id, frame=match.details["frame"]),
                key=key,
                watch_uid=watch.uid,
                is_positive=match.status == "confirmed",
                is_verdict=True,
                figure=match.details["figure"],
            )
            concepts.save_labels([label])
            concepts.trim_verdict_labels(watch.uid, self.settings.max_verdict_labels)
        self.catalog.watches.save_watch(concepts.request_training(watch, state.collection.active.number))


def _require_state(state: WatchState | None, watch: WatchRecord) -> WatchState:
    if state is None or state.watch.reference != watch.reference:
        raise NotFoundError("The watch has just been deleted or changed.")
    return state
