"""Runs a model's download and build in the background, with a timeout for callers and backoff after a failure."""

import logging
import threading
import time
from collections.abc import Callable

from lookalike.errors import SetupError, UnavailableError

MIN_RETRY_DELAY_S = 10
MAX_RETRY_DELAY_S = 300

logger = logging.getLogger(__name__)


class Preparation:
    """The attempts of one process to call `prepare_tower` for the model `model_id`. Callers must hold a lock.

    `timeout_s` counts from the start of an attempt, so a slow attempt delays its callers only once.
    """

    def __init__(self, model_id: str, prepare_tower: Callable[[], None], timeout_s: float | None) -> None:
        self._model_id = model_id
        self._prepare_tower = prepare_tower
        self._timeout_s = timeout_s
        self._thread: threading.Thread | None = None
        self._error_message: str | None = None
        self._retry_delay_s = MIN_RETRY_DELAY_S
        self._retry_time = 0.0

    def run_attempt(self) -> None:
        """Start an attempt and wait for it, unless one is running or the retry delay has not elapsed.

        Raises:
            SetupError: The last completed attempt failed.
            UnavailableError: The first attempt is still running.
        """
        if self._thread is None or (not self._thread.is_alive() and time.monotonic() >= self._retry_time):
            self._thread = threading.Thread(target=self._record_outcome, name="prepare-model", daemon=True)
            self._thread.start()
            self._thread.join(self._timeout_s)
        is_running = self._thread.is_alive()
        if self._error_message is not None:
            raise SetupError(self._error_message)
        if is_running:
            raise UnavailableError(
                f"The model `{self._model_id}` is being downloaded and prepared. Try again in a few minutes."
            )

    def _record_outcome(self) -> None:
        try:
            self._prepare_tower()
        except Exception as error:
            logger.warning("%s The next attempt is in %d s at the earliest.", error, self._retry_delay_s)
            self._error_message = str(error)
            self._retry_time = time.monotonic() + self._retry_delay_s
            self._retry_delay_s = min(2 * self._retry_delay_s, MAX_RETRY_DELAY_S)
        else:
            self._error_message = None
