"""Rectangle types, in normalized and in pixel coordinates."""

type NormalizedBox = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the upright image's width and height."""


type PixelRect = tuple[int, int, int, int]
"""x, y, width and height, in pixels of the upright original."""


type PixelBounds = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""


FULL_IMAGE_BOX: NormalizedBox = (0, 0, 1, 1)
