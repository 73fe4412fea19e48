"""Encoding of test images to file bytes, including synthetic camera RAW files."""

import io

import numpy as np
import tifffile
from PIL import Image


def encode_image(image, file_format="PNG", **options):
    """Encode `image`, an array or a Pillow image, with the save `options` of Pillow."""
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, file_format, **options)
    return file.getvalue()


def linearize_srgb(pixels):
    """Convert 8-bit sRGB `pixels` to linear light in [0, 1]."""
    return np.where(pixels <= 10, pixels / 255 / 12.92, ((pixels / 255 + 0.055) / 1.055) ** 2.4)


def encode_raw(pixels, orientation=1, is_dng=True):
    """Encode sRGB `pixels` as a 12-bit RGGB mosaic, after a preview at an eighth of the resolution."""
    rows, columns = np.indices(pixels.shape[:2])
    mosaic = np.rint(linearize_srgb(pixels)[rows, columns, rows % 2 + columns % 2] * 4095).astype(np.uint16)
    xyz_to_camera = [32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570]
    tags = [(271, "s", 0, "NIKON"), (272, "s", 0, "Test"), (274, "H", 1, orientation)]
    if is_dng:
        matrix = [number for value in xyz_to_camera for number in (value, 10_000)]
        tags += [(50706, "B", 4, (1, 4, 0, 0)), (50721, "2i", 9, matrix), (50728, "2I", 3, (1,) * 6)]
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(pixels[::8, ::8], photometric="rgb", subfiletype=1, subifds=1, extratags=tags)
        sensor_tags = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50717, "H", 1, 4095)]
        writer.write(mosaic, photometric="cfa", extratags=sensor_tags)
    return file.getvalue()
