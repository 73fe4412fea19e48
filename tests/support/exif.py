"""Generation of images with EXIF capture tags."""

import io

import pillow_heif
from PIL import ExifTags, Image

from tests.support.images import create_image


def create_photo(seed, capture_time, image_format="JPEG"):
    """Return an encoded image with the camera model X100 and `capture_time` as its DateTimeOriginal."""
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = "X100"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = capture_time
    image, file = Image.open(io.BytesIO(create_image(seed))), io.BytesIO()
    if image_format == "HEIF":
        pillow_heif.from_pillow(image).save(file, exif=exif.tobytes())
    else:
        image.save(file, image_format, exif=exif.tobytes())
    return file.getvalue()
