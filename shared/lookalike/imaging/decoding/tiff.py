"""Selects the decoder for a TIFF container: LibRaw for camera RAW, tifffile for scientific layouts, or Pillow."""

import io
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Self, cast

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from lookalike.errors import UnreadableError
from lookalike.imaging.decoding.byte_stream import ByteStream
from lookalike.imaging.decoding.ranges import SampleRange, select_sample_range
from lookalike.imaging.decoding.raw import RawImage
from lookalike.imaging.decoding.sample_arrays import ArrayImage, Samples, count_bytes, get_nominal_maximum

if TYPE_CHECKING:
    import tifffile

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MAX_NEXT_PAGE_RATIO = 4
"""A pointer beyond this multiple of the file's size is not taken for that of a second page."""
LOSSY_COMPRESSIONS = {6, 7, 33003, 33005, 34712, 34887, 34892, 50001, 50002, 52546}
"""JPEG, JPEG 2000, LERC, WebP and JPEG XL."""
_Tag = ExifTags.Base
_GDAL_NODATA = 42113
_WEBP_COMPRESSION = 50001
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _MASK, _CMYK, _YCBCR = 0, 1, 2, 3, 4, 5, 6
_RAW_PHOTOMETRICS = (32803, 34892)
_ASSOCIATED_ALPHA, _UNASSOCIATED_ALPHA = 1, 2


def open_tiff(data: bytes) -> Image.Image:
    """Return the first page of the TIFF container `data`, opened by the decoder that supports its layout."""
    if raw_image := _open_raw(data):
        return raw_image
    with suppress(UnidentifiedImageError, OSError, ValueError):
        image = cast(TiffImagePlugin.TiffImageFile, Image.open(ByteStream(data), formats=["TIFF"]))
        if not _is_misread_by_pillow(image.tag_v2):
            return image
    return TiffArrayImage.open(data)


def iterate_tiff_pages(image: TiffImagePlugin.TiffImageFile, data: bytes) -> Iterator[Image.Image]:
    """Yield each page of a file whose first page Pillow reads. Later pages can have other layouts."""
    yield image
    if not image.is_animated:
        return
    pages = open_pages(data)
    for index in range(1, len(pages)):
        yield open_directory(image, pages, index)


def open_directory(image: Image.Image, pages: tifffile.TiffPages, index: int) -> Image.Image:
    """Return directory `index` of `pages`: `image`, which is the same file, positioned at it if Pillow can read it."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        with suppress(SyntaxError, KeyError, OSError, ValueError):
            image.seek(index)
            if not _is_misread_by_pillow(image.tag_v2):
                return image
    return TiffArrayImage(pages[index].aspage())


def iterate_page_directories(pages: tifffile.TiffPages) -> Iterator[int]:
    """Yield the indices of the directories that are pages, and not masks, previews or levels of a pyramid."""
    full_width, full_height = 0, 0
    for index, page in enumerate(directory.aspage() for directory in pages):
        width, height = page.imagewidth, page.imagelength
        # Slide scanners do not mark their pyramid levels as reduced.
        is_level = (
            page.is_tiled and width < full_width and abs(width * full_height - height * full_width) < 2 * full_width
        )
        if not (page.is_reduced or page.is_mask or is_level or page.photometric == _MASK):
            full_width, full_height = width, height
            yield index
    _check_directory_chain(pages)


def _check_directory_chain(pages: tifffile.TiffPages) -> None:
    """Raise UnreadableError if the last directory that tifffile could read points to another."""
    file = pages.parent
    assert file
    file.filehandle.seek(pages.next_page_offset or 0)
    offset = int.from_bytes(file.filehandle.read(file.tiff.offsetsize), "little" if file.byteorder == "<" else "big")
    # Some writers of single pages omit the pointer, so its bytes are those of a tag value.
    is_next_page = file.filehandle.size <= offset <= _MAX_NEXT_PAGE_RATIO * file.filehandle.size
    if offset > pages[-1].offset and (len(pages) > 1 or is_next_page):
        raise UnreadableError(f"The TIFF file is truncated or damaged: it breaks off after page {len(pages)}.")


def open_pages(data: bytes) -> tifffile.TiffPages:
    """Return the pages of `data`, whose headers tifffile parses on demand."""
    import tifffile

    # These vendor extensions would make tifffile read every page's header at once.
    return tifffile.TiffFile(io.BytesIO(data), is_lsm=False, is_ndpi=False, is_scanimage=False).pages


def _open_raw(data: bytes) -> RawImage | None:
    """Return `data` as a RAW image if its first directory identifies camera RAW, or else None."""
    if data[2:4] not in (b"*\0", b"\0*"):
        return None
    tags, file = TiffImagePlugin.ImageFileDirectory_v2(data[:8]), ByteStream(data)
    file.seek(tags.next)
    tags.load(file)
    if _Tag.DNGVersion in tags:
        return RawImage(data, "image/x-adobe-dng")
    has_sensor_data = tags.get(_Tag.PhotometricInterpretation) in _RAW_PHOTOMETRICS
    is_preview = tags.get(_Tag.NewSubfileType) == 1 or _Tag.ImageWidth not in tags
    # A TIFF that was exported from a RAW file keeps `Make`, but its first directory is the image itself.
    is_camera_container = is_preview and _Tag.SubIFDs in tags
    return RawImage(data) if _Tag.Make in tags and (has_sensor_data or is_camera_container) else None


def _is_misread_by_pillow(tags: TiffImagePlugin.ImageFileDirectory_v2) -> bool:
    """Return whether Pillow decodes the sample layout in `tags` incorrectly or not at all."""
    bit_depth, sample_format = tags.get(_Tag.BitsPerSample, (1,))[0], tags.get(_Tag.SampleFormat, (1,))[0]
    photometric, sample_count = tags.get(_Tag.PhotometricInterpretation), tags.get(_Tag.SamplesPerPixel, 1)
    is_planar = sample_count > 1 and tags.get(_Tag.PlanarConfiguration) == 2
    is_gray = photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
    if tags.get(_Tag.Compression) == _WEBP_COMPRESSION or (is_gray and (sample_count > 2 or is_planar)):
        return True
    if bit_depth <= 8:
        has_extra_band = 0 in tags.get(_Tag.ExtraSamples, ())
        return bool(sample_format == 2 or (is_planar and has_extra_band))
    is_byte_swapped = tags.prefix == b"MM" and (bit_depth > 16 or sample_format != 1)
    is_uint32 = (bit_depth, sample_format) == (32, 1)
    return is_planar or is_byte_swapped or is_uint32 or photometric == _WHITE_IS_ZERO or _GDAL_NODATA in tags


class TiffArrayImage(ArrayImage):
    """One page. Of three or more measurement bands, the first three are displayed as red, green and blue."""

    format = "TIFF"
    media_type = "image/tiff"

    @classmethod
    def open(cls, data: bytes) -> Self:
        return cls(open_pages(data).first)

    def __init__(self, page: tifffile.TiffPage) -> None:
        is_jpeg_color = page.photometric == _YCBCR and page.compression in LOSSY_COMPRESSIONS
        photometric = _RGB if is_jpeg_color else page.photometric
        if page.dtype is None or page.dtype.kind not in "buif" or photometric not in (0, 1, _RGB, _PALETTE, _CMYK):
            raise UnreadableError(
                f"The TIFF file has PhotometricInterpretation {int(page.photometric)} with {page.bitspersample} bits "
                f"per sample and SampleFormat {int(page.sampleformat)}, which is not supported. Export it as RGB."
            )
        first_extra_index = page.samplesperpixel - len(page.extrasamples)
        alpha_indices = [
            index
            for index, kind in enumerate(page.extrasamples, first_extra_index)
            if kind in (_ASSOCIATED_ALPHA, _UNASSOCIATED_ALPHA)
        ]
        band_indices = [index for index in range(page.samplesperpixel) if index not in alpha_indices]
        mode = "CMYK" if photometric == _CMYK else "RGB" if len(band_indices) >= 3 else "L"
        self._sample_indices = band_indices[: len(mode)]
        if photometric == _PALETTE:
            mode = "RGB"
        elif alpha_indices and mode != "CMYK":
            mode += "A"
            self._sample_indices.append(alpha_indices[0])
        super().__init__((page.imagewidth, page.imagelength), mode)
        self._page, self._photometric = page, photometric
        self.decoded_byte_count = max(count_bytes(page.shaped, page.dtype), count_bytes(page.chunks, page.dtype))
        self.alpha_maximum = get_nominal_maximum(page.dtype, page.bitspersample)
        self.is_premultiplied = _ASSOCIATED_ALPHA in page.extrasamples
        self.is_lossless = page.compression not in LOSSY_COMPRESSIONS
        self.has_camera_metadata = _Tag.Make in page.tags or _Tag.Model in page.tags
        self.has_extra_data = (
            page.bitspersample > 8 or page.imagedepth > 1 or len(self._sample_indices) < page.samplesperpixel
        )
        self.info["icc_profile"] = page.iccprofile
        self.set_orientation(int(page.tags.valueof(_Tag.Orientation, 1)))

    @property
    def n_frames(self) -> int:  # type: ignore[override]
        return len(self._page.parent.pages)

    def open_frame(self, index: int) -> Self:
        return type(self)(self._page.parent.pages[index].aspage())

    def read_samples(self) -> Samples:
        planes = self._page.asarray(squeeze=False, maxworkers=1)[:, 0]
        samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        if self._photometric == _PALETTE:
            palette: Samples = (np.asarray(self._page.colormap).T >> 8).astype(np.uint8)
            palette_indices: Samples = samples[..., 0]
            return np.asarray(palette[palette_indices])
        if self._sample_indices == list(range(len(self._sample_indices))):
            return samples[..., : len(self._sample_indices)]
        return samples[..., self._sample_indices]

    def select_range(self, color_samples: Samples) -> SampleRange:
        is_unsigned, is_rgb = color_samples.dtype.kind in "bu", self._photometric == _RGB
        is_color_managed = self._photometric == _CMYK or (is_rgb and self.info["icc_profile"])
        if self._photometric == _PALETTE:
            return 0, 255
        if is_unsigned and (self._page.bitspersample < 16 or is_color_managed):
            black, white = 0.0, self.alpha_maximum
        else:
            black, white = select_sample_range(color_samples, is_rgb, self._read_nodata())
        return (white, black) if self._photometric == _WHITE_IS_ZERO else (black, white)

    def _read_nodata(self) -> float:
        """Return the GDAL no-data value in the precision of the samples, or NaN if there is none."""
        try:
            nodata = float(self._page.tags.valueof(_GDAL_NODATA, "nan"))
        except ValueError:
            return math.nan
        # The tag is decimal text, which can be rounded differently from the samples.
        with np.errstate(over="ignore"):
            return float(np.float32(nodata)) if self._page.dtype == np.float32 else nodata
