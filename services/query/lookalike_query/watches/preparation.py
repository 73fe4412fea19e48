"""The first step of training: turns a watch's labels and text into a job for the feedback service."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import cast

from lookalike.descriptors.base import TextDescriptor
from lookalike.descriptors.hybrid import combine_features
from lookalike.descriptors.registry import create_descriptor
from lookalike.domain.records import Generation
from lookalike.domain.watches import LabelRecord, WatchState
from lookalike.encoders.base import NoEncoders
from lookalike.errors import InvalidError
from lookalike.methods import get_required_descriptors
from lookalike.ranking.corpus import Example
from lookalike.ranking.saved_concept import build_saved_context
from lookalike.runtime.serialization import deserialize_value, serialize_value
from lookalike.storage.catalog import Catalog
from lookalike.storage.leases import Lease
from lookalike.storage.repositories.entries import deserialize_features, serialize_features
from lookalike.storage.watches.concepts import TrainingJob
from lookalike_query.search.method_index import MethodIndex
from lookalike_query.search.query_images import QueryImageLoader

LABEL_BATCH_SIZE = 25


@dataclass(frozen=True, slots=True)
class TrainingPreparer:
    """Runs a model only for a text, or for a box whose features are not stored yet."""

    catalog: Catalog
    image_loader: QueryImageLoader

    def prepare_job(self, lease: Lease, state: WatchState, index: MethodIndex) -> None:
        """Queue the training job of the `concept` task in `lease`, or store why the query cannot be trained."""
        try:
            if job := self._build_job(state, index):
                self.catalog.concepts.enqueue_job(lease, job)
        except InvalidError as error:
            self.catalog.concepts.fail_training(lease, state.watch.training_version, str(error))

    def _build_job(self, state: WatchState, index: MethodIndex) -> TrainingJob | None:
        """Return the job, or None if a newer training has been requested."""
        watch, generation, concepts = state.watch, state.collection.active, self.catalog.concepts
        stored_labels = sorted(concepts.list_labels(watch.uid), key=_get_sort_key)
        labels: list[LabelRecord] = []
        for batch in batched(stored_labels, LABEL_BATCH_SIZE, strict=False):
            new_labels = [label for old in batch if (label := self._refresh_label(old, generation, index))]
            changed_labels = [label for label in new_labels if label not in batch]
            if changed_labels and not concepts.update_labels(watch, changed_labels):
                return None
            labels += new_labels
        skipped_keys = {label.key for label in stored_labels} - {label.key for label in labels}
        text = watch.parse_query().text
        positives, negatives = _resolve_conflicts(labels, has_text=text is not None)
        if not positives and text is None:
            raise InvalidError(
                "Every `positive` image has been deleted, and a reindex has changed the features that they were saved "
                "with. Define the watch again with other labels."
            )
        text_vector = None if text is None else cast("TextDescriptor", index.descriptor).encode_text(text)
        corpus = index.create_corpus(index.view.select_images())
        return TrainingJob(
            version=watch.training_version,
            method=watch.method,
            descriptors=generation.descriptors,
            context=build_saved_context(
                corpus, index.descriptor, _load_examples(positives), _load_examples(negatives), text_vector
            ),
            positive_keys=[label.key for label in positives],
            negative_keys=[label.key for label in negatives],
            skipped_ids=sorted({label.image_id for label in stored_labels if label.key in skipped_keys}),
        )

    def _refresh_label(self, label: LabelRecord, generation: Generation, index: MethodIndex) -> LabelRecord | None:
        """Return `label` with an example for `index`, or None if its image is gone and its features do not fit."""
        has_example = label.example_method == index.method
        if has_example and label.generation.number == generation.number:
            return label
        if (row := _find_labeled_row(label, index)) is not None:
            example = self.image_loader.create_example(self.image_loader.load_row(index, row), index, label.box)
            features = {name: index.view.get_features(name, row) for name in generation.descriptors}
            label = label.copy_with(generation=generation, features=serialize_features(features))
        else:
            names = get_required_descriptors(index.method)
            if not all(_is_compatible(name, label.generation, generation) for name in names):
                return None
            if has_example:
                return label
            # A box cannot be cropped without the original.
            stored_features = deserialize_features(label.features)
            parts = [stored_features[name] for name in names]
            example = Example(combine_features(*parts) if len(parts) > 1 else parts[0])
        return label.copy_with(example=serialize_value(example), example_method=index.method)


def _get_sort_key(label: LabelRecord) -> tuple[str, int, str, str]:
    return label.image_id, label.frame, label.sha256, repr(label.box)


def _load_examples(labels: Sequence[LabelRecord]) -> list[Example]:
    return [deserialize_value(label.example or b"") for label in labels]


def _find_labeled_row(label: LabelRecord, index: MethodIndex) -> int | None:
    """Return the row of the frame or figure that was labeled, unless its image has been deleted or replaced."""
    rows = index.view.find_frame_rows(label.image_id)
    for row, image in zip(rows.tolist(), index.view.get_images(rows), strict=True):
        if (image.sha256, image.frame, image.figure) == (label.sha256, label.frame, label.figure):
            return int(row)
    return None


def _is_compatible(name: str, old: Generation, new: Generation) -> bool:
    """Return whether the descriptor `name` has comparable features in both generations."""
    if name not in old.descriptors:
        return False
    old_model, new_model = (
        create_descriptor(name, item.descriptors[name], NoEncoders()).model_id for item in (old, new)
    )
    if new_model is None:
        return old.descriptors[name] == new.descriptors[name]
    # A model's other parameters select the regions. A generation before format version 3 has no `models`.
    return old_model == new_model and old.models.get(new_model) in (None, new.models.get(new_model))


def _resolve_conflicts(labels: Sequence[LabelRecord], *, has_text: bool) -> tuple[list[LabelRecord], list[LabelRecord]]:
    """Return the positives and negatives. A verdict overrides an opposite label, unless that leaves no positive."""
    verdicts = {(label.sha256, label.frame): label.is_positive for label in labels if label.is_verdict}
    query_labels = [label for label in labels if not label.is_verdict]
    retained_labels = [
        label for label in query_labels if verdicts.get((label.sha256, label.frame)) in (None, label.is_positive)
    ]
    if not (has_text or any(verdicts.values()) or any(label.is_positive for label in retained_labels)):
        retained_labels = query_labels
    labeled_frames = {(label.sha256, label.frame) for label in retained_labels}
    retained_labels += [
        label for label in labels if label.is_verdict and (label.sha256, label.frame) not in labeled_frames
    ]
    return (
        [label for label in retained_labels if label.is_positive],
        [label for label in retained_labels if not label.is_positive],
    )
