"""PDF pages, rendered by PDFium. PDFium is not thread-safe, so only one thread of a process may use this module.

No form environment is created, so a document's scripts and actions never run, and nothing outside it is read.
"""

import math
from contextlib import closing

import numpy as np
import pypdfium2
import pypdfium2.raw as pdfium

from lookalike.errors import UnreadableError
from lookalike.imaging.decoding.decoder import check_pixel_count
from lookalike.imaging.decoding.sample_arrays import ArrayImage, Samples

PIXELS_PER_POINT = 200 / 72
MIN_LONGER_SIDE, MAX_LONGER_SIDE = 1000, 5000
"""In pixels. A page's size in points is arbitrary, as when a scanner writes one point per pixel."""


def open_document(data: bytes) -> pypdfium2.PdfDocument:
    """Open the PDF file `data`. Raise UnreadableError if it is damaged, or needs a password to be read."""
    try:
        return pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY):
            raise UnreadableError(
                "The PDF file is encrypted, and cannot be opened without a password. Save a copy without one."
            ) from error
        raise UnreadableError("The PDF file is damaged or incomplete, or has no pages. Export it again.") from error


def compute_page_size(width_points: float, height_points: float) -> tuple[int, int]:
    """Return the width and height, in pixels, at which a page is rendered."""
    longer_side = max(width_points, height_points)
    if not (math.isfinite(longer_side) and longer_side > 0):
        raise ValueError(f"its page box is {width_points:g} × {height_points:g} points")
    scale = min(max(longer_side * PIXELS_PER_POINT, MIN_LONGER_SIDE), MAX_LONGER_SIDE) / longer_side
    return max(round(width_points * scale), 1), max(round(height_points * scale), 1)


class PdfPage(ArrayImage):
    """The crop box of one page, rotated as a viewer shows it, with its annotations, on white."""

    format = "PDF"
    media_type = "application/pdf"

    def __init__(self, document: pypdfium2.PdfDocument, index: int, max_pixels: int) -> None:
        super().__init__(compute_page_size(*document.get_page_size(index)), "RGB")
        self._document, self._index, self._max_pixels = document, index, max_pixels

    def read_samples(self) -> Samples:
        with (
            closing(self._document[self._index]) as page,
            closing(pypdfium2.PdfBitmap.new_native(*self.size, pdfium.FPDFBitmap_BGR, rev_byteorder=True)) as bitmap,
        ):
            for embedded_image in page.get_objects([pdfium.FPDF_PAGEOBJ_IMAGE]):
                width, height = embedded_image.get_px_size()
                check_pixel_count(width, height, self._max_pixels)
            bitmap.fill_rect((255, 255, 255, 255), 0, 0, *self.size)
            flags = pdfium.FPDF_ANNOT | pdfium.FPDF_REVERSE_BYTE_ORDER
            pdfium.FPDF_RenderPageBitmap(bitmap, page, 0, 0, *self.size, 0, flags)
            return np.array(bitmap.to_numpy())
