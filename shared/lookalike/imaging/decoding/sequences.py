"""Access by number to the pages of a document and the frames of an animation."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from PIL import Image

from lookalike.errors import InvalidError, UnreadableError
from lookalike.imaging.arrays import DecodedImage
from lookalike.imaging.boxes import PixelRect
from lookalike.imaging.decoding.decoder import (
    Side,
    check_pixel_count,
    decode_image,
    decode_region,
    get_upright_size,
    read_image_size,
)
from lookalike.imaging.decoding.formats import PDF_SIGNATURE, open_image, translate_decoder_errors
from lookalike.imaging.decoding.frames import ANIMATION_FORMATS, GifAnimation
from lookalike.imaging.decoding.sample_arrays import ArrayImage
from lookalike.imaging.decoding.tiff import iterate_page_directories, open_directory, open_pages

_JPEG_SIGNATURE = b"\xff\xd8\xff"


class FrameSequence:
    """A file with one frame, and the base class of those with more. Not thread-safe.

    Reading frames in ascending order is fastest.
    """

    is_animation = False
    is_document = False
    is_rendered = False
    """Whether its frames are pages even if there is only one."""

    def __init__(self, data: bytes, max_pixels: int) -> None:
        self._data, self._max_pixels = data, max_pixels
        self._current: tuple[int, Image.Image] | None = None

    def count_frames(self, limit: int) -> int:
        """Return the number of frames, or any number greater than `limit` if there are more. Nothing is decoded."""
        with translate_decoder_errors():
            return self._count_frames(limit)

    def read_size(self, frame: int) -> tuple[int, int]:
        """Return the upright width and height of `frame`."""
        if frame == 0 and not self.is_document:
            return read_image_size(self._data)
        with translate_decoder_errors():
            return get_upright_size(self._get_frame(frame))

    def decode_frame(self, frame: int, side: Side, box: PixelRect | None = None) -> DecodedImage:
        """Decode `frame` as `decode_image` decodes a file. Raise InvalidError if the file has no such frame."""
        if frame == 0 and not self.is_document:
            return decode_image(self._data, side=side, max_pixels=self._max_pixels, box=box)
        with translate_decoder_errors():
            return decode_region(self._get_frame(frame), self._data, side, self._max_pixels, box)

    def close(self) -> None:
        """Free the decoder's resources."""
        self._current = None

    def _get_frame(self, frame: int) -> Image.Image:
        """Return `frame`. The latest one is cached, so that its regions share one decoding."""
        if self._current is None or self._current[0] != frame:
            self._current = None
            if frame and frame >= (frame_count := self._count_frames(frame)):
                raise InvalidError(f"The file has no frame {frame}. Its frames are 0 to {frame_count - 1}.")
            self._current = frame, self._open_frame(frame)
        return self._current[1]

    def _count_frames(self, limit: int) -> int:
        return 1

    def _open_frame(self, frame: int) -> Image.Image:
        return open_image(self._data)


class _Animation(FrameSequence):
    """An animation, whose frames are composited as a player shows them."""

    is_animation = True

    def __init__(self, image: Image.Image, data: bytes, max_pixels: int) -> None:
        super().__init__(data, max_pixels)
        self._image = image

    def _count_frames(self, limit: int) -> int:
        return int(getattr(self._image, "n_frames", 1))

    def _open_frame(self, frame: int) -> Image.Image:
        if isinstance(self._image, ArrayImage):
            return self._image.open_frame(frame)
        check_pixel_count(*self._image.size, self._max_pixels)
        if frame < self._image.tell():
            # Pillow does not restore every decoder's state when it rewinds.
            self._image = self._reopen_image()
        self._image.seek(frame)
        self._image.load()  # Band-wise PNG decoding reads only the first frame.
        return self._image

    def _reopen_image(self) -> Image.Image:
        return open_image(self._data)


class _Gif(_Animation):
    """A GIF file, which does not state its frame count."""

    def __init__(self, data: bytes, max_pixels: int) -> None:
        super().__init__(GifAnimation(data, max_pixels), data, max_pixels)
        self._frame_count = 0
        self._frame_offsets = _iterate_gif_frames(data)

    def _count_frames(self, limit: int) -> int:
        self._frame_count += sum(1 for _ in islice(self._frame_offsets, max(limit + 1 - self._frame_count, 0)))
        return max(self._frame_count, 1)

    def _reopen_image(self) -> Image.Image:
        return GifAnimation(self._data, self._max_pixels)


class _HeifCollection(FrameSequence):
    """The top-level images of a HEIF file: the primary image, and then the others in file order."""

    is_document = True

    def __init__(self, image: Image.Image, data: bytes, max_pixels: int) -> None:
        super().__init__(data, max_pixels)
        self._image = image
        self._indices = list(dict.fromkeys([image.tell(), *range(getattr(image, "n_frames", 1))]))

    def _count_frames(self, limit: int) -> int:
        return len(self._indices)

    def _open_frame(self, frame: int) -> Image.Image:
        self._image.seek(self._indices[frame])
        return self._image

    def decode_frame(self, frame: int, side: Side, box: PixelRect | None = None) -> DecodedImage:
        # The plugin's draft mode replaces the image with its thumbnail, so a frame cannot serve two decodings.
        self._current, self._image = None, open_image(self._data)
        return super().decode_frame(frame, side, box)


class _Tiff(FrameSequence):
    """The pages of a TIFF file. Its directories are parsed on demand."""

    is_document = True

    def __init__(self, image: Image.Image, data: bytes, max_pixels: int) -> None:
        super().__init__(data, max_pixels)
        self._image, self._pages = image, open_pages(data)
        self._directories: list[int] = []
        self._unread_directories = iterate_page_directories(self._pages)

    def _count_frames(self, limit: int) -> int:
        self._directories += islice(self._unread_directories, max(limit + 1 - len(self._directories), 0))
        return max(len(self._directories), 1)

    def _open_frame(self, frame: int) -> Image.Image:
        self._count_frames(frame)
        return open_directory(self._image, self._pages, self._directories[frame] if self._directories else 0)


class _Pdf(FrameSequence):
    """The pages of a PDF file."""

    is_document = is_rendered = True

    def __init__(self, data: bytes, max_pixels: int) -> None:
        from lookalike.imaging.decoding import pdf

        super().__init__(data, max_pixels)
        self._document, self._page_type = pdf.open_document(data), pdf.PdfPage

    def _count_frames(self, limit: int) -> int:
        return len(self._document)

    def _open_frame(self, frame: int) -> Image.Image:
        try:
            return self._page_type(self._document, frame, self._max_pixels)
        except RuntimeError as error:
            raise UnreadableError("The PDF file is damaged: a page is missing. Export it again.") from error

    def close(self) -> None:
        super().close()
        self._document.close()


def open_sequence(data: bytes, max_pixels: int) -> closing[FrameSequence]:
    """Return a context manager for the frames of the file `data`. `max_pixels` applies to each frame."""
    with translate_decoder_errors():
        return closing(_create_sequence(data, max_pixels))


def read_frame_size(data: bytes, frame: int, max_pixels: int) -> tuple[int, int]:
    """Return the upright width and height of `frame` of the file `data`."""
    with open_sequence(data, max_pixels) as sequence:
        return sequence.read_size(frame)


def decode_frame(data: bytes, frame: int, *, side: Side, max_pixels: int, box: PixelRect | None = None) -> DecodedImage:
    """Decode `frame` of the file `data`, with the parameters of `decode_image`."""
    with open_sequence(data, max_pixels) as sequence:
        return sequence.decode_frame(frame, side, box)


def _create_sequence(data: bytes, max_pixels: int) -> FrameSequence:
    # The other images in a JPEG file are previews, gain maps, depth maps or a second view of the same scene.
    if data.startswith(_JPEG_SIGNATURE):
        return FrameSequence(data, max_pixels)
    if PDF_SIGNATURE.match(data):
        return _Pdf(data, max_pixels)
    image = open_image(data)
    if image.format == "GIF":
        return _Gif(data, max_pixels)
    if image.format == "TIFF" and (isinstance(image, ArrayImage) or getattr(image, "is_animated", False)):
        return _Tiff(image, data, max_pixels)
    if image.format in (*ANIMATION_FORMATS, "JXL") and getattr(image, "n_frames", 1) > 1:
        return _Animation(image, data, max_pixels)
    if image.format == "HEIF" and getattr(image, "n_frames", 1) > 1:
        return _HeifCollection(image, data, max_pixels)
    return FrameSequence(data, max_pixels)


def _iterate_gif_frames(data: bytes) -> Iterator[int]:
    """Yield the offset of each complete image in the GIF file `data`. Pillow's count cannot stop at a limit."""

    def skip_color_table(flags_offset: int, header_end: int) -> int:
        flags = int.from_bytes(data[flags_offset : flags_offset + 1])
        return header_end + (6 << (flags & 7) if flags & 0x80 else 0)

    offset, size = skip_color_table(10, 13), len(data)
    while offset < size and (introducer := data[offset : offset + 1]) != b";":
        if introducer not in b"!,":
            offset += 1
            continue
        start, offset = offset, offset + 2 if introducer == b"!" else skip_color_table(offset + 9, offset + 10) + 1
        while offset < size and data[offset]:
            offset += data[offset] + 1
        if offset < size and introducer == b",":
            yield start
        offset += 1
