"""Routes through which a client keeps a collection equal to a directory or a manifest."""

from lookalike.domain.records import CollectionRecord
from lookalike.domain.sync_models import (
    AffectedImages,
    ImageUpdates,
    Pruning,
    Renames,
    SyncedImage,
    SyncPage,
    SyncQuery,
)
from lookalike.ingestion.sync_operations import SyncService
from lookalike.models import Job
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.routes.images import format_image
from lookalike_gateway.routing import COLLECTION_PATH, Routes

SYNC_PATH = f"{COLLECTION_PATH}/sync"

routes = Routes("Sync")


@routes("GET", f"{SYNC_PATH}/images", "read")
def list_synced_images(gateway: GatewayContext, collection: CollectionRecord, query: SyncQuery) -> SyncPage:
    """List images with their owners, in the order of their ids"""
    records, has_next_page = _create_service(gateway).list_images(collection.uid, query)
    images = [
        SyncedImage(
            **dict(format_image(gateway, record)),
            owner=record.owner,
            metadata_digest=record.synced_metadata.digest if record.synced_metadata else None,
        )
        for record in records
    ]
    return SyncPage(images=images, next=images[-1].id if has_next_page else None)


@routes("POST", f"{SYNC_PATH}/updates", "write", status=202)
def update_synced_images(gateway: GatewayContext, collection: CollectionRecord, body: ImageUpdates) -> Job:
    """Update the metadata of stored images, and recheck their URLs

    The metadata is written before the response. The job counts only the images that failed, that await a recheck, or
    whose content has changed.
    """
    return _create_service(gateway).update_images(collection, body.images)


@routes("POST", f"{SYNC_PATH}/renames", "write")
def rename_images(gateway: GatewayContext, collection: CollectionRecord, body: Renames) -> AffectedImages:
    """Move images of one owner to new ids, unless they have been updated since they were listed"""
    return AffectedImages(ids=_create_service(gateway).rename_images(collection.uid, body))


@routes("POST", f"{SYNC_PATH}/deletions", "write")
def prune_images(gateway: GatewayContext, collection: CollectionRecord, body: Pruning) -> AffectedImages:
    """Delete images of one owner, unless they have been updated since they were listed"""
    return AffectedImages(ids=_create_service(gateway).prune_images(collection.uid, body))


def _create_service(gateway: GatewayContext) -> SyncService:
    return SyncService(gateway.settings, gateway.catalog, gateway.files, gateway.broker, gateway.submissions)
