"""The startup that the query and watch services share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from lookalike.settings import Settings


@contextmanager
def configure_process(service: Literal["query", "watch"]) -> Iterator[Settings]:
    """Limit each native library to one thread, set up logging, and yield the settings. Exit on a SetupError.

    OpenMP reads its variables only at import, so the caller must import the service inside the block.
    """
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

    import cv2

    from lookalike.launcher.startup import exit_on_setup_error, require_linux
    from lookalike.runtime.logging import configure_logging
    from lookalike.settings import load_settings

    cv2.setNumThreads(1)
    with exit_on_setup_error():
        require_linux()
        settings = load_settings()
        configure_logging(settings, service)
        yield settings
