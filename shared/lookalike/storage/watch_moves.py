"""Updates the records of watches when images move, so that verdicts and reversible patches follow them."""

from collections.abc import Callable, Mapping, Sequence

from pymongo import DeleteOne, InsertOne

from lookalike.domain.records import Document, make_image_key
from lookalike.domain.watches import WatchRecord
from lookalike.storage.catalog import Catalog
from lookalike.storage.image_moves import ImageMove
from lookalike.storage.watches.matches import LAYERS_FIELD

type LabelKeyFactory = Callable[[str, str, str], str]
"""Returns the key of a verdict's label, given the watch's uid, the image's id and its hash."""


def lock_watches(catalog: Catalog, uid: str) -> list[WatchRecord]:
    """Lock and return the watches that read the collection `uid`, within a transaction."""
    watch_uids = catalog.database.watches.distinct("_id", {"$or": [{"collection": uid}, {"reference": uid}]})
    return [state.watch for state in map(catalog.watches.lock_state, watch_uids) if state]


def move_watch_records(
    catalog: Catalog,
    uid: str,
    watches: Sequence[WatchRecord],
    moves: Sequence[ImageMove],
    make_label_key: LabelKeyFactory,
) -> None:
    """Make the locked `watches` follow `moves` in the collection `uid`, in the transaction that has applied them."""
    database, moves_by_id = catalog.database, {move.image.id: move for move in moves if move.image.live}
    for watch in watches:
        image_moves = moves_by_id if watch.collection == uid else {}
        _move_matches(catalog, watch.uid, uid, image_moves, moves_by_id)
        _move_labels(catalog, watch.uid, image_moves, make_label_key)
    for move in moves_by_id.values() if watches else ():
        database.images.update_one(
            {"_id": make_image_key(uid, move.new_id), LAYERS_FIELD: {"$exists": True}},
            {"$set": {f"{LAYERS_FIELD}.$[layer].token": move.new_upload.token}},
            array_filters=[{"layer.token": move.old_token}],
        )


def _move_matches(
    catalog: Catalog, watch_uid: str, uid: str, image_moves: Mapping[str, ImageMove], moves: Mapping[str, ImageMove]
) -> None:
    """Rewrite the matches whose image is in `image_moves`, or whose reference is among the `moves` of `uid`."""
    table = catalog.database.matches
    conditions = [
        {"watch": watch_uid, "image_id": {"$in": list(image_moves)}},
        {"watch": watch_uid, "reference_id": {"$in": list(moves)}, "reference": uid},
    ]
    old_keys, matches = [], {}
    for match in table.find({"$or": conditions}):
        old_keys.append(match["_id"])
        if move := image_moves.get(match["image_id"]):
            match["image_id"] = move.new_id
            if match["token"] == move.old_token:
                match["token"] = move.new_upload.token
        if match["reference"] == uid and (move := moves.get(match["reference_id"])):
            match["reference_id"] = move.new_id
        matches[match["image_id"], match["reference_id"]] = match
    if matches:
        writes: list[DeleteOne | InsertOne[Document]] = [DeleteOne({"_id": key}) for key in old_keys]
        for (image_id, reference_id), match in matches.items():
            # A deleted image may have left an obsolete match under the new ids.
            pair = {"watch": watch_uid, "image_id": image_id, "reference_id": reference_id}
            writes += [DeleteOne(pair), InsertOne(match)]
        table.bulk_write(writes)


def _move_labels(
    catalog: Catalog, watch_uid: str, moves: Mapping[str, ImageMove], make_label_key: LabelKeyFactory
) -> None:
    table = catalog.database.labels
    old_keys = {make_label_key(watch_uid, old_id, move.new_upload.sha256 or "") for old_id, move in moves.items()}
    labels = table.find({"_id": {"$in": list(old_keys)}}).to_list()
    table.delete_many({"_id": {"$in": [label["_id"] for label in labels]}})
    for label in labels:
        image_id = moves[label["image_id"]].new_id
        key = make_label_key(watch_uid, image_id, label["sha256"])
        table.replace_one({"_id": key}, label | {"_id": key, "image_id": image_id}, upsert=True)
