"""Decodes a large HEIF image one row of tiles at a time.

pillow-heif has no interface to tiles, so this calls the public C API of the libheif that it has loaded.
"""

import ctypes
import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from itertools import groupby, pairwise

import numpy as np
import pillow_heif
from PIL import Image

from lookalike.imaging.arrays import Pixels

_COLORSPACE_RGB, _CHROMA_INTERLEAVED_RGB, _CHANNEL_INTERLEAVED = 1, 10, 10


class _Error(ctypes.Structure):
    """`heif_error`."""

    _fields_ = (("code", ctypes.c_int), ("subcode", ctypes.c_int), ("message", ctypes.c_char_p))


class _Tiling(ctypes.Structure):
    """`heif_image_tiling`."""

    _fields_ = (
        ("version", ctypes.c_int),
        *((name, ctypes.c_uint32) for name in ("column_count", "row_count", "tile_width", "tile_height")),
        *((name, ctypes.c_uint32) for name in ("image_width", "image_height", "top_offset", "left_offset")),
        ("extra_dimension_count", ctypes.c_uint8),
        ("extra_dimension_sizes", ctypes.c_uint32 * 8),
    )


class _OptionsPrefix(ctypes.Structure):
    """The first fields of `heif_decoding_options`, which libheif allocates."""

    _fields_ = (("version", ctypes.c_uint8), ("ignore_transformations", ctypes.c_uint8))


def iterate_heif_bands(data: bytes, left: int, right: int, edges: Sequence[int]) -> Iterator[Image.Image]:
    """Yield columns `left` to `right` of the upright primary image as RGB, between consecutive rows of `edges`."""
    library = _load_library()
    with ExitStack() as resources, ExitStack() as row_resources:
        context, handle, tiling = ctypes.c_void_p(library.heif_context_alloc()), ctypes.c_void_p(), _Tiling(1)
        resources.callback(library.heif_context_free, context)
        library.heif_context_set_max_decoding_threads(context, 0)
        _call_checked("heif_context_read_from_memory_without_copy", context, data, ctypes.c_size_t(len(data)), None)
        _call_checked("heif_context_get_primary_image_handle", context, ctypes.byref(handle))
        resources.callback(library.heif_image_handle_release, handle)
        _call_checked("heif_image_handle_get_image_tiling", handle, 0, ctypes.byref(tiling))
        # libheif misplaces the tiles of a mirrored or rotated image whose size is not a multiple of the tile size.
        options = library.heif_decoding_options_alloc()
        resources.callback(library.heif_decoding_options_free, options)
        options.contents.ignore_transformations = 1
        rows, columns, is_transposed = _map_axes(data, tiling.image_width, tiling.image_height)
        tile_height, tile_width = (tiling.tile_height, tiling.tile_width)[:: -1 if is_transposed else 1]
        column_spans = _split_range(columns[left:right], tile_width)
        decoded_row = -1
        tiles: list[Pixels] = []
        for top, bottom in pairwise(edges):
            strips = []
            for row, row_slice in _split_range(rows[top:bottom], tile_height):
                if row != decoded_row:
                    row_resources.close()
                    decoded_row, tiles = row, []
                    for column, column_slice in column_spans:
                        tile_x, tile_y = (row, column) if is_transposed else (column, row)
                        tile = _decode_tile(handle, options, tile_x, tile_y, row_resources)
                        tiles.append((tile.swapaxes(0, 1) if is_transposed else tile)[:, column_slice])
                strips.append(np.hstack([tile[row_slice] for tile in tiles]))
            pixels = np.vstack(strips)
            if pixels.shape[:2] != (bottom - top, right - left):
                raise OSError("its tiles do not cover the size in its header")
            yield Image.fromarray(pixels)


def _map_axes(data: bytes, width: int, height: int) -> tuple[range, range, bool]:
    """Return the stored coordinate of each upright row and column, and whether upright rows are stored columns."""
    file = pillow_heif.open_heif(io.BytesIO(data))
    rows, columns, is_transposed = range(height), range(width), False
    for kind, *values in file[file.primary_index]._c_image.transformations:
        if kind == "clap":
            left, top, right_margin, bottom_margin = values[:4]
            rows, columns = rows[top : len(rows) - bottom_margin], columns[left : len(columns) - right_margin]
        elif kind == "imir":
            rows, columns = (rows, columns[::-1]) if values[0] else (rows[::-1], columns)
        elif kind == "irot":
            for _ in range(values[0] // 90):  # Counterclockwise.
                rows, columns, is_transposed = columns[::-1], rows, not is_transposed
    return rows, columns, is_transposed


def _split_range(coordinates: range, tile_length: int) -> list[tuple[int, slice]]:
    """Return the index of each tile that `coordinates` passes through, and the slice of that tile, in order."""
    spans = []
    for index, group in groupby(coordinates, lambda coordinate: coordinate // tile_length):
        offsets = [coordinate % tile_length for coordinate in group]
        stop = offsets[-1] + coordinates.step
        spans.append((index, slice(offsets[0], stop if stop >= 0 else None, coordinates.step)))
    return spans


def _decode_tile(handle: ctypes.c_void_p, options: object, column: int, row: int, resources: ExitStack) -> Pixels:
    """Return a view of libheif's memory, which is valid until `resources` is closed."""
    library, tile, stride = _load_library(), ctypes.c_void_p(), ctypes.c_int()
    arguments = handle, ctypes.byref(tile), _COLORSPACE_RGB, _CHROMA_INTERLEAVED_RGB, options, column, row
    _call_checked("heif_image_handle_decode_image_tile", *arguments)
    resources.callback(library.heif_image_release, tile)
    width = library.heif_image_get_width(tile, _CHANNEL_INTERLEAVED)
    height = library.heif_image_get_height(tile, _CHANNEL_INTERLEAVED)
    plane = library.heif_image_get_plane_readonly(tile, _CHANNEL_INTERLEAVED, ctypes.byref(stride))
    return np.ctypeslib.as_array(plane, (height, stride.value))[:, : width * 3].reshape(height, width, 3)


def _call_checked(function_name: str, *arguments: object) -> None:
    """Call the libheif function `function_name`, and raise OSError if it returns an error."""
    function = getattr(_load_library(), function_name)
    function.restype = _Error
    if (error := function(*arguments)).code:
        raise OSError(error.message.decode(errors="replace"))


@cache
def _load_library() -> ctypes.CDLL:
    """Return a handle to libheif, with the return types of its pointer functions declared."""
    # Symbol lookup in an extension module also searches the libraries that it links to.
    library = ctypes.CDLL(import_module("_pillow_heif").__file__)
    library.heif_context_alloc.restype = ctypes.c_void_p
    library.heif_decoding_options_alloc.restype = ctypes.POINTER(_OptionsPrefix)
    library.heif_image_get_plane_readonly.restype = ctypes.POINTER(ctypes.c_uint8)
    return library
