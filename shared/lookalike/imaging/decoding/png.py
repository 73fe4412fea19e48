"""PNG metadata chunks that Pillow refuses or ignores, and 16-bit color samples that it truncates."""

import struct
import zlib
from collections.abc import Iterator

from PIL import Image

from lookalike.imaging.decoding.byte_stream import ByteStream
from lookalike.imaging.decoding.cicp import Cicp
from lookalike.imaging.decoding.ranges import SampleRange, select_sample_range
from lookalike.imaging.decoding.sample_arrays import MODE_BY_CHANNEL_COUNT, ArrayImage, Samples

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_MAX_CHUNK_BYTES = 2**20  # Pillow's limit for one decompressed chunk.
_MAX_TOTAL_TEXT_BYTES = 16 * 2**20
_MAX_PROFILE_BYTES = 16 * 2**20


def iterate_chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type, start offset and end offset of each chunk's payload."""
    offset = len(PNG_SIGNATURE)
    while offset + 8 <= len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, offset)
        end = min(offset + 8 + length, len(data))
        yield chunk_type, offset + 8, end
        if chunk_type == b"IEND":
            return
        offset = end + 4


def open_png(data: bytes) -> Image.Image:
    """Open the PNG file `data` without its oversized text chunks. Other text can hold the orientation, so it stays."""
    view, remaining_text_bytes, retained_offset = memoryview(data), _MAX_TOTAL_TEXT_BYTES, 0
    retained_parts: list[memoryview] = []
    color_info: dict[str, bytes | Cicp | None] = {}
    for chunk_type, start, end in iterate_chunks(data):
        is_dropped = False
        if chunk_type == b"cICP" and end - start == 4:
            color_info["cicp"] = Cicp(data[start], data[start + 1])
        elif chunk_type == b"iCCP":
            is_dropped = True
            if "icc_profile" not in color_info:
                profile = _decompress_payload(chunk_type, data[start:end], _MAX_PROFILE_BYTES)
                color_info["icc_profile"] = profile if len(profile) < _MAX_PROFILE_BYTES else None
        elif chunk_type in (b"tEXt", b"zTXt", b"iTXt"):
            inflated_size = 0
            if remaining_text_bytes > 0:
                inflated_size = len(_decompress_payload(chunk_type, data[start:end], _MAX_CHUNK_BYTES))
            remaining_text_bytes -= max(inflated_size, end - start)
            is_dropped = inflated_size >= _MAX_CHUNK_BYTES or remaining_text_bytes <= 0
        if is_dropped:
            if retained_offset < start - 8:
                retained_parts.append(view[retained_offset : start - 8])
            retained_offset = end + 4
    image = Image.open(
        ByteStream(b"".join([*retained_parts, view[retained_offset:]]) if retained_parts else data), formats=["PNG"]
    )
    image.info.update(color_info.items())
    return image


def _decompress_payload(chunk_type: bytes, payload: bytes, max_bytes: int) -> bytes:
    """Return at most `max_bytes` of the chunk's compressed field, or nothing if it is absent or damaged."""
    fields = payload.partition(b"\0")[2]
    if chunk_type == b"tEXt" or (chunk_type == b"iTXt" and fields.startswith(b"\0")):
        return b""
    stream = fields[2:].split(b"\0", 2)[-1] if chunk_type == b"iTXt" else fields[1:]
    try:
        return zlib.decompressobj().decompress(stream, max_bytes)
    except zlib.error:
        return b""


class PngArrayImage(ArrayImage):
    """A 16-bit color PNG, with the low bytes of its samples."""

    format = "PNG"
    media_type = "image/png"
    has_extra_data = True
    alpha_maximum = 65535

    def __init__(self, image: Image.Image, data: bytes) -> None:
        is_gray_with_alpha = data[25] == 4
        channel_count = 2 if is_gray_with_alpha else 4 if image.has_transparency_data else 3
        super().__init__(image.size, MODE_BY_CHANNEL_COUNT[channel_count])
        self.info = {key: value for key, value in image.info.items() if key != "transparency"}
        self.decoded_byte_count = image.width * image.height * channel_count * 2
        self._data = data

    def read_samples(self) -> Samples:
        import imagecodecs

        chunks = (
            self._data[start - 8 : end + 4]
            for chunk_type, start, end in iterate_chunks(self._data)
            if chunk_type in (b"IHDR", b"tRNS", b"IDAT", b"IEND")
        )
        return imagecodecs.png_decode(PNG_SIGNATURE + b"".join(chunks))

    def select_range(self, color_samples: Samples) -> SampleRange:
        return select_sample_range(color_samples, is_rgb=True)
