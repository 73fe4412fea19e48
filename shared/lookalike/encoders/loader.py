"""Builds each graph once in the cache directory, and loads encoders from there."""

import logging
import shutil
import subprocess
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
from filelock import FileLock

from lookalike.encoders.base import ImageEncoder, Modality, ModelSpec, Precision, TextEncoder, Tower
from lookalike.encoders.build import CHECK_FILE, EXPECTED_OUTPUT, GRAPH_FILE
from lookalike.encoders.dinov2.migration import find_released_graph, migrate_graph
from lookalike.encoders.download import fetch_checkpoint
from lookalike.encoders.preparation import Preparation
from lookalike.encoders.registry import DINOV2_SMALL, get_model_spec
from lookalike.encoders.session import Session
from lookalike.errors import InvalidError, SetupError, UnavailableError
from lookalike.imaging.arrays import l2_normalize
from lookalike.settings import Settings

_GRAPH_VERSION = 4
"""Increment with any change to the graphs or their assets, so that cached ones are rebuilt."""

logger = logging.getLogger(__name__)
logger.setLevel(logging.INFO)


class ModelCache:
    """Loads each encoder on first use, and keeps it. Thread-safe, but load no encoder before a fork.

    A slow load blocks only the callers that need the same encoder. A failed download is retried with backoff.
    The getters raise SetupError if the model is unavailable, and InvalidError if `model_id` is unknown.

    Args:
        settings: Supplies `cache` and `model_folder`.
        thread_count: Threads used by one inference.
        precision: With `int8`, an encoder falls back to `fp32` if this CPU's int8 kernels are inaccurate.
        timeout_s: If a download and build take longer, they continue in the background and the getters raise
            UnavailableError. None waits indefinitely.
    """

    def __init__(
        self, settings: Settings, thread_count: int = 1, precision: Precision = "int8", timeout_s: float | None = None
    ) -> None:
        self._timeout_s = timeout_s
        self._preparations: dict[Path, Preparation] = {}
        self._settings = settings
        self._thread_count = thread_count
        self._precision: Precision = precision
        self._encoders: dict[Tower[object], object] = {}
        self._locks: dict[Tower[object], threading.Lock] = {}

    def get_image_encoder(self, model_id: str) -> ImageEncoder:
        """Return the image encoder of the model `model_id`."""
        spec = get_model_spec(model_id)
        return self._get_encoder(spec, "image", spec.image_tower)

    def get_text_encoder(self, model_id: str) -> TextEncoder:
        """Return the text encoder of the model `model_id`. Raise InvalidError if it has none."""
        spec = get_model_spec(model_id)
        if spec.text_tower is None:
            raise InvalidError(f"The model `{model_id}` encodes only images, not text.")
        return self._get_encoder(spec, "text", spec.text_tower)

    def preload_model(self, model_id: str) -> None:
        """Load each encoder of the model `model_id` if it is available. A failure is logged, not raised."""
        spec = get_model_spec(model_id)
        with suppress(SetupError, UnavailableError):
            for modality, tower in spec.towers.items():
                self._get_encoder(spec, modality, tower)

    def _get_encoder[Encoder](self, spec: ModelSpec, modality: Modality, tower: Tower[Encoder]) -> Encoder:
        with self._locks.setdefault(tower, threading.Lock()):
            if tower not in self._encoders:
                self._encoders[tower] = self._load_encoder(spec, modality, tower, self._precision)
            return cast(Encoder, self._encoders[tower])

    def _load_encoder[Encoder](
        self, spec: ModelSpec, modality: Modality, tower: Tower[Encoder], precision: Precision
    ) -> Encoder:
        """Load the fastest accurate form of `tower`. Different CPUs may share a cache, so each load is checked."""
        directory = _get_tower_directory(spec, modality, precision, self._settings)
        if not directory.exists():
            prepare_tower = partial(_prepare_tower, spec, modality, precision, self._settings)
            self._preparations.setdefault(directory, Preparation(spec.id, prepare_tower, self._timeout_s)).run_attempt()
        if precision == "fp32":
            return tower.create_encoder(Session(directory / GRAPH_FILE, precision, self._thread_count), directory)
        for unsigned_weights in (False, True):
            session = Session(directory / GRAPH_FILE, precision, self._thread_count, unsigned_weights=unsigned_weights)
            if _measure_cosine(session, directory / CHECK_FILE) >= tower.min_int8_cosine:
                return tower.create_encoder(session, directory)
        logger.warning("The model `%s` is not accurate on this CPU in int8, so it runs in the slower fp32.", spec.id)
        return self._load_encoder(spec, modality, tower, "fp32")


def prepare_model(settings: Settings, model_id: str, precision: Precision = "int8") -> None:
    """Download the model `model_id` and build its graphs in `precision`, unless they are cached. Load nothing.

    Raises:
        SetupError: The model is unavailable, or the cache is not writable.
    """
    spec = get_model_spec(model_id)
    for modality in spec.towers:
        _prepare_tower(spec, modality, precision, settings)


def _get_tower_directory(spec: ModelSpec, modality: Modality, precision: Precision, settings: Settings) -> Path:
    return settings.cache / "model" / f"{spec.id}-{spec.revision[:8]}-{_GRAPH_VERSION}" / f"{modality}-{precision}"


def _prepare_tower(spec: ModelSpec, modality: Modality, precision: Precision, settings: Settings) -> None:
    """Build the cache directory of a tower if it is absent. Of several concurrent processes, one builds it."""
    directory = _get_tower_directory(spec, modality, precision, settings)
    try:
        if not directory.exists():
            directory.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(directory.with_name("lock")):
                if not directory.exists():
                    with _stage_directory(directory) as staging_directory:
                        _write_tower(spec, modality, precision, settings, staging_directory)
    except OSError as error:
        raise SetupError(
            f"The model `{spec.id}` cannot be cached: {error}. Set LOOKALIKE_CACHE to a writable directory."
        ) from error


@contextmanager
def _stage_directory(directory: Path) -> Iterator[Path]:
    """Yield an empty directory, and rename it to `directory` on success. The caller holds the model's lock."""
    for stale_directory in directory.parent.glob("staging-*"):
        shutil.rmtree(stale_directory, ignore_errors=True)
    # The name is unique because the subprocess of a killed caller may still be writing to its own.
    staging_directory = directory.with_name(f"staging-{uuid.uuid4().hex}")
    staging_directory.mkdir()
    try:
        yield staging_directory
        staging_directory.rename(directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _write_tower(
    spec: ModelSpec, modality: Modality, precision: Precision, settings: Settings, output_directory: Path
) -> None:
    """Build a tower in a subprocess. If DINOv2's weights are unavailable, migrate the graph that 0.1.0 cached."""
    try:
        checkpoint = fetch_checkpoint(spec, settings)
    except SetupError:
        if spec is DINOV2_SMALL and (graph_path := find_released_graph(settings.cache, precision)):
            migrate_graph(graph_path, output_directory)
            return
        raise
    logger.info("Building the %s graph of the model `%s`. This is done once.", modality, spec.id)
    arguments = [spec.id, modality, precision, str(checkpoint.directory), str(output_directory)]
    # -P keeps the working directory off the module search path.
    command = [sys.executable, "-P", "-m", "lookalike.encoders.build", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        cause = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
        raise SetupError(
            f"The graph of the model `{spec.id}` could not be built: {cause}. "
            "A build needs up to 1 GB of memory, and as much free space in LOOKALIKE_CACHE."
        )


def _measure_cosine(session: Session, check_path: Path) -> float:
    """Return the cosine between the output of `session` and the fp32 output, for the inputs in `check_path`."""
    with np.load(check_path) as arrays:
        inputs = dict(arrays)
    expected = inputs.pop(EXPECTED_OUTPUT)
    (actual,) = session.run_graph(inputs)
    # The expected output of a migrated graph omits the leading class token.
    return float(l2_normalize(actual.ravel()[-expected.size :]) @ l2_normalize(expected.ravel()))
