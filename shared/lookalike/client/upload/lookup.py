"""Lookup of the server's images, by id and by owner."""

from collections import deque
from collections.abc import Iterator, Sequence

from lookalike.client.connection import Connection
from lookalike.client.validation import build_path
from lookalike.domain.sync_models import SyncedImage, SyncPage
from lookalike.errors import NotFoundError

_CACHED_PAGE_COUNT = 8


class ImageLookup:
    """Finds the server's images. It caches recent pages, so ids in nearly sorted order need few requests.

    With `allows_missing_collection`, a collection that does not exist has no images.
    """

    def __init__(self, connection: Connection, collection: str, *, allows_missing_collection: bool = False) -> None:
        self._connection, self._path = connection, build_path(collection, "sync", "images")
        self._allows_missing_collection = allows_missing_collection
        self._pages: deque[tuple[str, str | None, dict[str, SyncedImage]]] = deque(maxlen=_CACHED_PAGE_COUNT)
        self.known_images: dict[str, SyncedImage | None] = {}
        """The results of `find_image` that need no request, by id."""

    def find_image(self, image_id: str) -> SyncedImage | None:
        """Return the server's image `image_id`, or None if it does not exist."""
        if image_id in self.known_images:
            return self.known_images[image_id]
        after = image_id[:-1]
        for page_start, page_end, images in self._pages:
            if page_start < image_id:
                if page_end is None or image_id <= page_end:
                    return images.get(image_id)
                after = max(after, page_end)
        while True:
            page = self._fetch_page(after=after)
            images = {image.id: image for image in page.images}
            self._pages.appendleft((after, page.next, images))
            if page.next is None or image_id <= page.next:
                return images.get(image_id)
            after = page.next

    def load_owned_images(self, owner: str) -> dict[str, SyncedImage]:
        """Return all images of `owner` by id, and add them to `known_images`."""
        images: dict[str, SyncedImage] = {}
        after: str | None = ""
        while after is not None:
            page = self._fetch_page(owner=owner, after=after)
            images.update((image.id, image) for image in page.images)
            after = page.next
        self.known_images.update(images)
        return images

    def clear_pages(self) -> None:
        """Discard the cached pages, after a change that they do not show."""
        self._pages.clear()

    def _fetch_page(self, **parameters: str) -> SyncPage:
        try:
            return self._connection.request_model(SyncPage, "GET", self._path, params=parameters)
        except NotFoundError:
            if not self._allows_missing_collection:
                raise
            return SyncPage(images=[], next=None)


def look_up_images(
    connection: Connection, collection: str, ids: Sequence[str]
) -> Iterator[tuple[str, SyncedImage | None]]:
    """Yield each of the sorted `ids` with its image or None. Pages between the ids are not fetched."""
    lookup = ImageLookup(connection, collection)
    return ((id, lookup.find_image(id)) for id in ids)
