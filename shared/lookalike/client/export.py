"""Writes a collection's ids, metadata, file fields and vectors to files that NumPy and pandas read."""

import base64
import json
import os
import shutil
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO

from pydantic import Field

from lookalike.client.connection import Connection
from lookalike.client.validation import build_path
from lookalike.errors import ConflictError, InvalidError
from lookalike.models import ExportedDescriptor, ExportPage, ExportQuery, Response

IMAGES_NAME, IDS_NAME, MANIFEST_NAME = "images.jsonl", "ids.npy", "manifest.json"
STAGING_NAME = "incomplete"
_NPY_MAGIC = b"\x93NUMPY\x01\x00"
_NPY_HEADER_SIZE = 128
_FLOAT32_BYTES = 4


class ExportManifest(Response):
    """The summary of a finished export, which is also saved as `manifest.json`."""

    collection: str
    generation: int
    images: int = Field(description="The number of rows in each file.")
    descriptors: dict[str, ExportedDescriptor] = Field(description="Each has a file `NAME.npy`.")


def export_collection(
    connection: Connection,
    collection: str,
    output_directory: Path,
    query: ExportQuery,
    progress: Callable[[int], object] | None,
) -> ExportManifest:
    """Export the images that `query` selects to the new or empty `output_directory`, holding one page in memory."""
    try:
        with _stage_files(output_directory) as directory:
            pages = _iterate_pages(connection, collection, query)
            first_page = next(pages)
            manifest = ExportManifest(
                collection=collection,
                generation=first_page.generation,
                images=_write_rows(directory, first_page.descriptors, chain([first_page], pages), progress),
                descriptors=first_page.descriptors,
            )
            _write_ids(directory)
            (directory / MANIFEST_NAME).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
    except OSError as error:
        raise InvalidError(f"Cannot export to {output_directory}: {error.strerror or error}.") from None
    return manifest


def _iterate_pages(connection: Connection, collection: str, query: ExportQuery) -> Iterator[ExportPage]:
    path, parameters = build_path(collection, "export"), query.model_dump(exclude_unset=True)
    while True:
        yield (page := connection.request_model(ExportPage, "GET", path, params=parameters))
        if page.next is None:
            return
        parameters["after"] = page.next


@contextmanager
def _stage_files(output_directory: Path) -> Iterator[Path]:
    """Yield a subdirectory whose files move to `output_directory` if the block succeeds, and are deleted otherwise.

    Creating the subdirectory excludes a concurrent export, and its name marks what a killed process leaves behind.
    """

    def check_contents(*expected_names: str) -> None:
        if name := next((path.name for path in output_directory.iterdir() if path.name not in expected_names), None):
            raise ConflictError(f"{output_directory} already contains {name!r}. Export to a new or empty directory.")

    is_new = not output_directory.exists()
    output_directory.mkdir(parents=True, exist_ok=True)
    check_contents()
    (staging_directory := output_directory / STAGING_NAME).mkdir()
    try:
        yield staging_directory
        paths = sorted(staging_directory.iterdir(), key=lambda path: path.name == MANIFEST_NAME)
        for path in paths:
            with path.open("r+b") as file:
                os.fsync(file)
        check_contents(STAGING_NAME)
        for path in paths:
            path.move_into(output_directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
        if is_new:
            with suppress(OSError):  # It is empty only after a failure.
                output_directory.rmdir()


def _write_rows(
    directory: Path, descriptors: Iterable[str], pages: Iterable[ExportPage], progress: Callable[[int], object] | None
) -> int:
    """Write one line and one row of each descriptor's array for every image, and return the number of images."""
    row_count = 0
    with ExitStack() as exit_stack:
        images_file = exit_stack.enter_context((directory / IMAGES_NAME).open("wb"))
        vector_files = {name: exit_stack.enter_context((directory / f"{name}.npy").open("wb")) for name in descriptors}
        dimensions = dict.fromkeys(vector_files, 0)
        for file in vector_files.values():
            file.seek(_NPY_HEADER_SIZE)
        for page in pages:
            for image in page.images:
                # ASCII escapes make the file readable in any locale, and keep U+2028 from ending a line.
                images_file.write(json.dumps(image.model_dump(mode="json", exclude={"vectors"})).encode() + b"\n")
                for name, file in vector_files.items():
                    dimensions[name] = file.write(base64.b64decode(image.vectors[name])) // _FLOAT32_BYTES
            row_count += len(page.images)
            if progress:
                progress(row_count)
        for name, file in vector_files.items():
            _write_npy_header(file, "<f4", (row_count, dimensions[name]))
    return row_count


def _write_ids(directory: Path) -> None:
    """Write the ids as an array of fixed-width strings, which needs no pickle. The width takes a pass of its own."""

    def iterate_ids() -> Iterator[str]:
        with (directory / IMAGES_NAME).open("rb") as images_file:
            yield from (json.loads(line)["id"] for line in images_file)

    width, row_count = max(map(len, iterate_ids()), default=1), 0
    with (directory / IDS_NAME).open("wb") as file:
        file.seek(_NPY_HEADER_SIZE)
        for image_id in iterate_ids():
            file.write(image_id.ljust(width, "\0").encode("utf-32-le"))
            row_count += 1
        _write_npy_header(file, f"<U{width}", (row_count,))


def _write_npy_header(file: IO[bytes], dtype: str, shape: tuple[int, ...]) -> None:
    """Fill the first `_NPY_HEADER_SIZE` bytes of `file`. The client does not import NumPy."""
    text_size = _NPY_HEADER_SIZE - len(_NPY_MAGIC) - 2
    text = repr({"descr": dtype, "fortran_order": False, "shape": shape}).ljust(text_size - 1) + "\n"
    file.seek(0)
    file.write(_NPY_MAGIC + struct.pack("<H", text_size) + text.encode())
