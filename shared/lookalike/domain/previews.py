"""The preview of a query file, as the query service renders it and the client returns it."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Preview:
    """An upright, opaque sRGB JPEG of one frame of a file. A box refers to `width` × `height`, its full size."""

    jpeg: bytes = field(repr=False)
    width: int
    height: int
    frame_count: int
    """The number of pages or frames of the file, capped at the setting `max_pages`."""
