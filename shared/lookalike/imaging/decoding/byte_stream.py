"""A file object over bytes that Pillow can read without a copy."""

import io
from typing import override


class ByteStream(io.BytesIO):
    """A `BytesIO` for reading only.

    Pillow calls `getbuffer` to get a file's length. In the base class that copies all bytes while it holds the GIL.
    """

    @override
    def getbuffer(self) -> memoryview:
        return memoryview(self.getvalue())
