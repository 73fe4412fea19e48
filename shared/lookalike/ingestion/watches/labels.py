"""Creates the labels of a concept watch. A label copies its image's features, so it survives the image's deletion."""

from collections.abc import Mapping

from lookalike.descriptors.base import Features
from lookalike.domain.boxes import round_box
from lookalike.domain.records import CollectionRecord, ImageRecord, get_current_time, make_image_key
from lookalike.domain.watches import LabelRecord
from lookalike.errors import InvalidError
from lookalike.models import BoxedLabel
from lookalike.storage.catalog import Catalog
from lookalike.storage.repositories.entries import serialize_features


def make_query_label_key(watch_uid: str, label: BoxedLabel, *, is_positive: bool) -> str:
    return make_image_key(watch_uid, f"query/{is_positive}/{label.model_dump_json(exclude_none=True)}")


def make_verdict_label_key(watch_uid: str, image_id: str, sha256: str) -> str:
    return make_image_key(watch_uid, f"verdict/{sha256}/{image_id}")


def create_label(
    catalog: Catalog,
    collection: CollectionRecord,
    image: ImageRecord | None,
    label: BoxedLabel,
    *,
    key: str,
    watch_uid: str,
    is_positive: bool,
    is_verdict: bool,
    figure: int = 0,
) -> LabelRecord:
    """Return the record of `label`, whose image is `image`. Raise InvalidError if its frame or box does not exist."""
    entry = catalog.entries.find_entry(image, collection.active.number) if image else None
    if entry is None or entry.upload is None:
        raise InvalidError(f"The label {label.id!r} is not in the collection, or is not ready. Remove it, or wait.")
    frame = label.frame or 0
    features: Mapping[str, Features] | None = entry.features
    size = entry.upload.width or 0, entry.upload.height or 0
    if frame or figure:
        stored_frame = catalog.frames.find_frame(entry.upload, collection.active.number, frame)
        parts = [part for part in (stored_frame.parts if stored_frame else ()) if bool(part.rect) == bool(figure)]
        features = next((part.features for part in parts[max(figure - 1, 0) :]), None)
        size = (stored_frame.width, stored_frame.height) if stored_frame else size
    if features is None:
        raise InvalidError(f"The label {label.id!r} has no indexed frame {frame}. It may be blank or out of range.")
    if label.box:
        round_box(label.box, *size, repr(label.id))
    return LabelRecord(
        key=key,
        watch=watch_uid,
        is_verdict=is_verdict,
        is_positive=is_positive,
        created_at=get_current_time(),
        image_id=label.id,
        sha256=entry.upload.sha256 or "",
        frame=frame,
        figure=figure,
        box=label.box,
        generation=collection.active,
        features=serialize_features(features),
    )
