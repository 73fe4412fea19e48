"""Decodes query images in subprocesses, so that a decoder crash or hang fails only its own search."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import partial
from queue import LifoQueue

from lookalike.errors import UnreadableError
from lookalike.imaging.arrays import DecodedImage
from lookalike.imaging.boxes import PixelRect
from lookalike.imaging.decoding import sequences


class DecoderPool:
    """Up to `process_count` single-process executors, because a crashed process breaks its entire executor.

    Processes start on demand and are reused in LIFO order, so a lightly loaded service runs only one.
    """

    def __init__(self, process_count: int, max_pixels: int, timeout_s: float) -> None:
        self._max_pixels = max_pixels
        self._timeout_s = timeout_s
        self._idle_executors: LifoQueue[ProcessPoolExecutor | None] = LifoQueue()
        for _ in range(process_count):
            self._idle_executors.put(None)

    def read_image_size(self, data: bytes, frame: int = 0) -> tuple[int, int]:
        """Return the upright width and height of `frame` of the image file `data`."""
        return self.run_in_process(partial(sequences.read_frame_size, data, frame, self._max_pixels))

    def decode_image(self, data: bytes, side: int, crop: PixelRect | None = None, frame: int = 0) -> DecodedImage:
        """Decode `frame` of the image file `data`, or only its `crop`, at a shorter side of `side` pixels."""
        return self.run_in_process(
            partial(sequences.decode_frame, data, frame, side=side, max_pixels=self._max_pixels, box=crop)
        )

    def run_in_process[T](self, function: Callable[[], T], *, can_retry: bool = True) -> T:
        """Return the result of the picklable `function`. Raise UnreadableError if its process crashes or times out."""
        executor = self._idle_executors.get()
        is_new = executor is None
        try:
            executor = executor or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _initialize_process)
            try:
                return executor.submit(function).result(self._timeout_s)
            except (BrokenExecutor, TimeoutError) as error:
                executor.kill_workers()
                executor, failure = None, error
        finally:
            self._idle_executors.put(executor)
        # A reused process may have been killed while it was idle.
        if can_retry and not is_new and isinstance(failure, BrokenExecutor):
            return self.run_in_process(function, can_retry=False)
        raise UnreadableError(
            f"The image crashed its decoder or took too long to decode (the limit is {self._timeout_s:g} s). "
            "It may be damaged: save it again as a JPEG."
        ) from failure

    def close(self) -> None:
        """Stop the idle processes."""
        while not self._idle_executors.empty():
            if executor := self._idle_executors.get():
                executor.shutdown()


def _initialize_process() -> None:
    """Make a decoder process ignore SIGINT and exit when its parent does."""

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
