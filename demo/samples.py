"""Loads the openly licensed photos that are distributed with scikit-image."""

import io
from importlib.resources import files
from pathlib import Path

from PIL import Image

FILE_NAMES = [
    *["astronaut.png", "brick.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "grass.png", "gravel.png"],
    *["hubble_deep_field.jpg", "ihc.png", "motorcycle_left.png", "motorcycle_right.png", "retina.jpg", "rocket.jpg"],
]


def load_photos() -> dict[str, bytes]:
    """Return JPEG bytes by photo name, such as `coffee`. The two `motorcycle_*` photos are a stereo pair."""
    photos = {}
    for file_name in FILE_NAMES:
        with Image.open(str(files("skimage") / "data" / file_name)) as image:
            image.convert("RGB").save(buffer := io.BytesIO(), "JPEG", quality=90)
        photos[file_name.partition(".")[0]] = buffer.getvalue()
    return photos


def write_photos(output_directory: Path) -> Path:
    """Write each photo to `output_directory` as `NAME.jpg`, and return that directory."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, jpeg_bytes in load_photos().items():
        (output_directory / f"{name}.jpg").write_bytes(jpeg_bytes)
    return output_directory
