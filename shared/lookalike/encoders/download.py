"""Locates a model's published files, in LOOKALIKE_MODEL_FOLDER or on Hugging Face, and verifies them."""

import hashlib
import io
import logging
import os
import sys
from pathlib import Path
from typing import Any

from lookalike.encoders.base import ModelSpec
from lookalike.encoders.checkpoint import Checkpoint
from lookalike.errors import SetupError
from lookalike.settings import Settings

_LOG_INTERVAL_S = 5
_LOG_FORMAT = "{n_fmt}B of {total_fmt}B, {remaining} remaining"

logger = logging.getLogger(__name__)
# The root logger drops library messages below WARNING, and a download of minutes must not be silent.
logger.setLevel(logging.INFO)


def fetch_checkpoint(spec: ModelSpec, settings: Settings) -> Checkpoint:
    """Return the verified files of `spec`. They are downloaded only if `settings.model_folder` is unset.

    Raises:
        SetupError: A file is missing, cannot be downloaded, or does not have its pinned SHA-256.
    """
    location = settings.model_folder / spec.subdirectory if settings.model_folder else None
    remedy = (
        f"Put {' and '.join(spec.file_sha256)} from {spec.repository} (revision {spec.revision}) "
        f"in {Path('$LOOKALIKE_MODEL_FOLDER', spec.subdirectory)}"
    )
    if location:
        remedy += ", or unset that variable to download the model."
    elif os.environ.get("HF_HUB_OFFLINE") == "1":
        remedy += f", or unset HF_HUB_OFFLINE, or build the container image with EXTRA_MODELS={spec.id}."
    else:
        remedy += ", or allow access to Hugging Face."
    for file_name, expected_digest in spec.file_sha256.items():
        try:
            path = location / file_name if location else _download_file(spec, file_name, settings)
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        # The Hugging Face client raises exceptions from several libraries, with no common base class.
        except Exception as error:
            raise SetupError(f"The model `{spec.id}` is not available: {error}. {remedy}") from error
        # Other weights would give vectors that cannot be compared with those already stored.
        if digest != expected_digest:
            if location is None:
                path.resolve().unlink()
                path.unlink(missing_ok=True)
                remedy = "The download was discarded. Retry to download it again."
            raise SetupError(f"{path} is corrupt or belongs to another model: its SHA-256 is {digest}. {remedy}")
    return Checkpoint(path.parent)


def _download_file(spec: ModelSpec, file_name: str, settings: Settings) -> Path:
    """Download `file_name` unless it is cached. Progress is a bar on a terminal, and log records elsewhere."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    class LoggedProgress(tqdm):
        def __init__(self, **options: Any) -> None:
            options |= {"disable": False, "mininterval": _LOG_INTERVAL_S, "position": 0, "bar_format": _LOG_FORMAT}
            # tqdm writes a final newline directly to its file, which would add a blank line to the log.
            options["file"] = io.StringIO()
            super().__init__(**options)  # type: ignore[no-untyped-call]

        @staticmethod
        def status_printer(file: object) -> Any:
            return lambda status: logger.info("Downloading %s of the model `%s`: %s", file_name, spec.id, status)

    return Path(
        hf_hub_download(
            spec.repository,
            file_name,
            revision=spec.revision,
            cache_dir=settings.cache / "model" / "hub",
            tqdm_class=None if sys.stderr.isatty() else LoggedProgress,
        )
    )
