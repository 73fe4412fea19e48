"""Recognizes the names that file managers and browsers give to copies."""

import re

_COPY_MARKER = re.compile(
    r"(?:^|/)copy (?:\(\d+\) )?of |(?:\((?:\w+ )?copy(?: \d+)?\)|[ _-]copy(?: \d+)?|\(\d{1,3}\))(?=(?:\.\w+)?$| ?[(-])",
    re.IGNORECASE,
)


def count_copy_markers(image_id: str) -> int:
    """Count markers such as those in `a (copy).jpg`, `Copy of a.jpg`, `a (1).jpg` and `a - Copy.jpg`."""
    return len(_COPY_MARKER.findall(image_id))
