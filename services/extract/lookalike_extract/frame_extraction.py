"""Extracts and stores the frames of a document or an animation, in slices that resume from the stored frames."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from lookalike.descriptors.base import Features
from lookalike.domain.records import Generation, Upload, get_thumbnail_name, make_frame_token
from lookalike.encoders.base import EncoderProvider
from lookalike.errors import TooLargeError, UnreadableError
from lookalike.imaging.boxes import PixelRect
from lookalike.imaging.decoding.decoder import encode_thumbnail
from lookalike.imaging.decoding.sequences import FrameSequence
from lookalike.imaging.frame_selection import select_distinct_frames
from lookalike.imaging.page_layout import LAYOUT_DECODE_SIDE, analyze_page
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.base import FileStore
from lookalike.storage.leases import Lease
from lookalike.storage.repositories.frames import FramePart, StoredFrame
from lookalike_extract.extraction import extract_image, select_reusable_features

SLICE_DURATION_S = 1.0
SLICE_TO_SETUP_RATIO = 2
"""Each slice reads the file again. It then works for at least this multiple of that time, so the total stays linear."""
MIN_ANIMATION_FRAME_PIXELS = 50_000
"""A smaller frame counts as this size, because of the fixed cost of each frame."""


def count_frames(sequence: FrameSequence, settings: Settings) -> int:
    """Return the number of frames of `sequence`. Raise TooLargeError if it exceeds a limit in `settings`."""
    if not sequence.is_animation:
        if (page_count := sequence.count_frames(settings.max_pages)) > settings.max_pages:
            raise TooLargeError(
                f"The file has more than {settings.max_pages:,} pages (LOOKALIKE_MAX_PAGES). "
                "Split it, or raise the setting."
            )
        return page_count
    width, height = sequence.read_size(0)
    frame_pixels = max(width * height, MIN_ANIMATION_FRAME_PIXELS)
    max_count = max(int(settings.max_animation_megapixels * 1e6 / frame_pixels), 1)
    if (frame_count := sequence.count_frames(max_count)) > max_count:
        raise TooLargeError(
            f"The animation has more than {max_count:,} frames, the limit at {width} × {height} pixels "
            "(LOOKALIKE_MAX_ANIMATION_MEGAPIXELS). Shorten or downscale it, or raise the setting."
        )
    return frame_count


@dataclass(frozen=True, slots=True)
class FrameTask:
    """The `upload` of the image `key` in `lease`, whose frames are needed in each of `generations`."""

    lease: Lease
    key: str
    upload: Upload
    generations: Sequence[Generation]
    previous_generation: Generation | None
    """In a reindex, the generation whose features may be reused."""


@dataclass(frozen=True, slots=True)
class FrameExtractor:
    """Runs one slice of `task`, whose file is `sequence`. Frame 0's own features are left to the entry."""

    settings: Settings
    catalog: Catalog
    files: FileStore
    encoders: EncoderProvider
    task: FrameTask
    sequence: FrameSequence

    def run_slice(self, start_time: float, reset_timer: Callable[[], None]) -> bool:
        """Store missing frames for about `SLICE_DURATION_S`. Return whether all are stored in all generations.

        `start_time` is the monotonic time at which the file was read. `reset_timer` is called before each frame.
        """
        generations = self.task.generations
        stored_numbers = {generation.number: self._list_stored_frames(generation) for generation in generations}
        frames: Sequence[int] = range(self.task.upload.frame_count or 1)
        if self.sequence.is_animation:
            frames = select_distinct_frames(self.sequence, len(frames), self.settings.max_animation_frames)
        deadline = None
        for frame in frames:
            if not (missing := [item for item in generations if frame not in stored_numbers[item.number]]):
                continue
            if deadline is None:
                deadline = (now := time.monotonic()) + max(SLICE_DURATION_S, SLICE_TO_SETUP_RATIO * (now - start_time))
            elif time.monotonic() > deadline:
                return False
            reset_timer()
            if not self._store_frame(frame, missing):
                return False
        reset_timer()
        return True

    def _list_stored_frames(self, generation: Generation) -> set[int]:
        """Return the frames that earlier slices stored in `generation`, or discard them if the file has changed."""
        repository = self.catalog.frames
        if repository.has_other_content(self.task.upload, generation.number):
            repository.remove_frames({"token": self.task.upload.token, "generation": generation.number}, self.files)
        return repository.list_frame_numbers(self.task.upload, generation.number)

    def _store_frame(self, frame: int, generations: Sequence[Generation]) -> bool:
        """Extract `frame`, and store its thumbnail and then its features. Return False if the lease is lost."""
        try:
            stored_frames, thumbnail = self._extract_frame(frame, generations)
        except (UnreadableError, TooLargeError) as error:
            raise type(error)(f"Page {frame + 1} (frame {frame}) cannot be indexed. {error}") from error
        if frame:
            self.files.write(get_thumbnail_name(self.task.upload.token, frame), thumbnail)
        has_lease = self.catalog.frames.write_frame(self.task.lease, self.task.key, self.task.upload, stored_frames)
        if not has_lease:
            self.catalog.deletion_queue.enqueue_tokens({make_frame_token(self.task.upload.token, frame)})
        return has_lease

    def _extract_frame(self, frame: int, generations: Sequence[Generation]) -> tuple[dict[int, StoredFrame], bytes]:
        """Return `frame` by generation number, and its thumbnail. Frame 0 needs none, because its entry has one."""
        page = self.sequence.decode_frame(frame, LAYOUT_DECODE_SIDE)
        layout = analyze_page(page)
        rects: list[PixelRect | None] = [*([None] if frame and not layout.is_blank else []), *layout.figures]
        thumbnail = encode_thumbnail(page) if layout.is_blank else b""
        reusable_features = self._load_reusable_features(frame, generations[-1])
        parts: dict[int, list[FramePart]] = {generation.number: [] for generation in generations}
        for rect in rects:
            decode = partial(self.sequence.decode_frame, frame, box=rect)
            result = extract_image(decode, generations, self.encoders, reusable_features.get(rect))
            thumbnail = thumbnail if rect else result.thumbnail
            for number, features in result.features.items():
                parts[number].append(FramePart(list(rect) if rect else None, features))
        size = self.sequence.read_size(frame)
        return {number: StoredFrame(frame, *size, frame_parts) for number, frame_parts in parts.items()}, thumbnail

    def _load_reusable_features(
        self, frame: int, generation: Generation
    ) -> Mapping[tuple[int, ...] | None, Mapping[str, Features]]:
        """Return the features of `frame` that a reindex into `generation` need not extract again, by figure rect."""
        previous = self.task.previous_generation
        if not (
            previous and (stored_frame := self.catalog.frames.find_frame(self.task.upload, previous.number, frame))
        ):
            return {}
        return {
            tuple(part.rect) if part.rect else None: select_reusable_features(part.features, previous, generation)
            for part in stored_frame.parts
        }
