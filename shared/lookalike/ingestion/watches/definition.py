"""Creates and changes watches, and reports their state."""

import json
from dataclasses import dataclass

from lookalike.domain.filters import parse_filter
from lookalike.domain.limits import check_count
from lookalike.domain.metadata import encode_metadata
from lookalike.domain.records import CollectionRecord, get_current_time
from lookalike.domain.watches import COPY_METHOD, WatchRecord, WatchState, generate_sortable_id
from lookalike.errors import ConflictError, InvalidError, NotFoundError, TooLargeError
from lookalike.ingestion.watches.labels import create_label, make_query_label_key
from lookalike.methods import resolve_method
from lookalike.models import ConceptQuery, Watch, WatchCounts, WatchDefinition, normalize_label
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog


@dataclass(frozen=True, slots=True)
class WatchService:
    """Stores definitions. The watch service checks the images later, so no call depends on a collection's size."""

    settings: Settings
    catalog: Catalog

    def put_watch(
        self, collection_uid: str, name: str, definition: WatchDefinition, *, can_replace_foreign: bool = True
    ) -> str:
        """Create or change the watch `name`, and return its uid. An unchanged definition retries what has failed.

        Without `can_replace_foreign`, raises ConflictError if the existing watch reads another collection.
        """
        patch = encode_metadata(definition.set_metadata, self.settings) if definition.set_metadata else None
        query = self._encode_query(definition.query) if definition.query else None
        catalog, reference_name = self.catalog, definition.reference_collection

        def write_watch() -> str:
            collection = catalog.collections.get_by_uid(collection_uid)
            reference = catalog.collections.get_by_name(reference_name) if reference_name else None
            old_watch = self._lock_or_create(collection, name)
            if old_watch.has_foreign_reference and not can_replace_foreign:
                raise ConflictError(f"This key cannot use the watch name {name!r}. Choose another.")
            watch = old_watch.copy_with(
                reference=reference and reference.uid, reference_name=reference_name, query=query, patch=patch
            )
            if reference:
                watch = self._define_copies(watch, collection, reference)
            elif definition.query and query != old_watch.query:
                watch = self._define_concept(watch, collection, definition.query)
            elif watch.training_error:
                watch = catalog.concepts.request_training(watch, collection.active.number)
            if (watch.reference, query, patch) == (old_watch.reference, old_watch.query, old_watch.patch):
                catalog.watch_tasks.retry_failures(watch.uid)
            else:
                catalog.watch_tasks.delete_failures(watch.uid)
                watch = watch.copy_with(version=watch.version + 1, cursors={}, scan=None)
            catalog.watches.save_watch(watch)
            return watch.uid

        return catalog.database.run_transaction(write_watch)

    def _encode_query(self, query: ConceptQuery) -> str:
        """Return `query` as canonical JSON. Raise InvalidError or TooLargeError if it cannot define a concept."""
        check_count(len(query.positive) + len(query.negative), "The number of labels", self.settings, "max_labels")
        if query.method == COPY_METHOD:
            raise InvalidError("A concept cannot use the method `copies`. Give `reference_collection` instead.")
        if not (query.positive or query.text):
            raise InvalidError("The query defines no concept. Specify `text` or `positive`.")
        positive_frames, negative_frames = (
            {(label.id, label.frame or 0) for label in map(normalize_label, labels)}
            for labels in (query.positive, query.negative)
        )
        if conflicting_ids := sorted({image_id for image_id, _ in positive_frames & negative_frames}):
            raise InvalidError(f"{', '.join(map(repr, conflicting_ids))} cannot be both `positive` and `negative`.")
        parse_filter(query.filter or {})
        text = json.dumps(query.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        if len(text) > self.settings.max_watch_kb * 1000:
            raise TooLargeError(
                f"The query is over the limit of {self.settings.max_watch_kb:g} kB (LOOKALIKE_MAX_WATCH_KB)."
            )
        return text

    def _lock_or_create(self, collection: CollectionRecord, name: str) -> WatchRecord:
        """Return the locked watch `name`, or a new record without a definition."""
        watches = self.catalog.watches
        if (watch := watches.find_by_name(collection.uid, name)) and (state := watches.lock_state(watch.uid)):
            return state.watch
        # This write makes concurrent creations conflict with each other, and with the collection's deletion.
        self.catalog.collections.increment_revision(collection.uid)
        check_count(watches.count_watches(collection.uid) + 1, "The number of watches", self.settings, "max_watches")
        return WatchRecord(
            uid=generate_sortable_id(),
            collection=collection.uid,
            name=name,
            created_at=get_current_time(),
            method=COPY_METHOD,
        )

    def _define_copies(
        self, watch: WatchRecord, collection: CollectionRecord, reference: CollectionRecord
    ) -> WatchRecord:
        if watch.is_concept:
            self.catalog.concepts.delete_concept(watch.uid)
        watch = _discard_concept(watch).copy_with(method=COPY_METHOD, has_filter=False)
        if error := WatchState(watch=watch, sides={"image": collection, "reference": reference}).descriptor_error:
            raise ConflictError(error)
        return watch

    def _define_concept(self, watch: WatchRecord, collection: CollectionRecord, query: ConceptQuery) -> WatchRecord:
        """Store the new labels of `query`, delete those that it no longer names, and request training."""
        catalog = self.catalog
        method = resolve_method(query.method, collection.active.descriptors, has_text=query.text is not None)
        labels = {
            make_query_label_key(watch.uid, label, is_positive=is_positive): (label, is_positive)
            for group, is_positive in ((query.positive, True), (query.negative, False))
            for label in map(normalize_label, group)
        }
        stored_keys = catalog.concepts.list_query_label_keys(watch.uid)
        images = catalog.images.find_by_ids(collection.uid, [label.id for label, _ in labels.values()])
        catalog.concepts.delete_labels(list(stored_keys - labels.keys()))
        catalog.concepts.save_labels(
            [
                create_label(
                    catalog,
                    collection,
                    images.get(label.id),
                    label,
                    key=key,
                    watch_uid=watch.uid,
                    is_positive=is_positive,
                    is_verdict=False,
                )
                for key, (label, is_positive) in labels.items()
                if key not in stored_keys
            ]
        )
        watch = _discard_concept(watch).copy_with(method=method, has_filter=bool(query.filter))
        return catalog.concepts.request_training(watch, collection.active.number)

    def describe_watch(self, uid: str) -> Watch:
        """Return the watch `uid` with counts from one snapshot, or raise NotFoundError."""
        return self.catalog.database.read_snapshot(lambda: self._read_watch(uid))

    def _read_watch(self, uid: str) -> Watch:
        catalog = self.catalog
        if (state := catalog.watches.find_state(uid)) is None:
            raise NotFoundError("The watch has just been deleted.")
        watch, pending_count = state.watch, catalog.watch_tasks.count_checks(state)
        if not (state.can_check or state.has_lost_reference):
            pending_count = max(pending_count, state.collection.ready, 1)
        match_counts = {} if state.has_lost_reference else catalog.matches.count_by_status(watch)
        failed_count = catalog.watch_tasks.count_failures(uid)
        return Watch(
            name=watch.name,
            collection=state.collection.name,
            reference_collection=watch.reference_name,
            query=json.loads(watch.query or "null"),
            set_metadata=json.loads(watch.patch or "null"),
            method=watch.method,
            min_score=watch.min_score,
            counts=WatchCounts(pending=pending_count, failed=failed_count, **match_counts),
            error=state.error,
            failures=catalog.watch_tasks.list_failures(uid) if failed_count else [],
            skipped=watch.skipped_labels,
            created_at=watch.created_at,
        )


def _discard_concept(watch: WatchRecord) -> WatchRecord:
    return watch.copy_with(
        is_training=False,
        training_error=None,
        concept_version=None,
        concept_generation=None,
        min_score=None,
        skipped_labels=[],
    )
