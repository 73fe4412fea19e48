"""Reads request bodies, and enforces their declared length, size limit and timeout.

The memory for a body is reserved for `g.tenant`, and is held in `g.reservations` until the handler returns.
"""

import io
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from flask import g, request
from werkzeug.datastructures import FileStorage
from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.formparser import FormDataParser

from lookalike.domain.limits import check_query_json, check_size
from lookalike.errors import BadRequestError, InvalidError, UnavailableError
from lookalike.runtime.periodic import start_periodic
from lookalike.settings import Settings
from lookalike_gateway.admission import Admission, BufferReservation

MIN_BYTES_PER_S = 50_000
MAX_TEXT_FIELDS = 3
JSON_FIELDS = frozenset({"query", "images", "metadata"})


class _BodyStream(io.RawIOBase):
    """The current request's body stream, limited to the size in the setting `limit_name`.

    Werkzeug's stream is unsuitable: it accepts an incomplete body, and truncates a chunked body at the limit.
    `subject` names the body in error messages. `reservation` is for a body that is kept in memory.
    """

    def __init__(
        self, settings: Settings, subject: str, limit_name: str, reservation: BufferReservation | None
    ) -> None:
        self._size_limit, self._reservation = (subject, settings, limit_name), reservation
        self._stream: IO[bytes] = request.environ["wsgi.input"]
        self._content_length = request.content_length or 0
        self.received_bytes = 0
        self.socket: socket.socket = request.environ["gunicorn.socket"]
        check_size(self._content_length, *self._size_limit)
        if reservation:
            reservation.record_progress(0, self._content_length)
        self.deadline = time.monotonic() + settings.body_timeout_s

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        """Return up to `size` bytes, or all if `size` is negative. Each byte received extends the deadline."""
        if size < 0:
            # Unlike `join`, BytesIO returns its buffer without a copy.
            shutil.copyfileobj(self, content := io.BytesIO(), 2**18)
            return content.getvalue()
        try:
            chunk = self._stream.read(size)
        except Exception as error:
            raise self._create_incomplete_error() from error
        self.received_bytes += len(chunk)
        self.deadline += len(chunk) / MIN_BYTES_PER_S
        check_size(self.received_bytes, *self._size_limit)
        if not chunk and self.received_bytes < self._content_length:
            raise self._create_incomplete_error()
        if self._reservation:
            self._reservation.record_progress(self.received_bytes, self._content_length)
        g.is_body_read = not chunk
        return chunk

    def _create_incomplete_error(self) -> BadRequestError:
        """Return the error for a body that timed out or is shorter than its Content-Length."""
        is_timed_out = time.monotonic() > self.deadline
        cause = "arrived too slowly (LOOKALIKE_BODY_TIMEOUT_S)" if is_timed_out else "ended early"
        return BadRequestError(
            f"The body {cause}, after {self.received_bytes:,} bytes. Nothing was stored. Retry the request."
        )


class BodyReader:
    """Reads the current request's body. A background thread interrupts reads that exceed their deadline."""

    def __init__(self, settings: Settings, admission: Admission) -> None:
        self._settings, self._admission = settings, admission
        self._active_bodies: set[_BodyStream] = set()
        start_periodic(self._interrupt_expired_reads, 1)

    def _interrupt_expired_reads(self) -> None:
        """Shut down the socket of each body whose deadline has expired, which unblocks the thread that reads it."""
        for body in list(self._active_bodies):
            if time.monotonic() > body.deadline:
                with suppress(OSError):
                    body.socket.shutdown(socket.SHUT_RD)

    @contextmanager
    def _open_body(self, subject: str, limit_name: str, *, is_buffered: bool = True) -> Iterator[_BodyStream]:
        """Yield the request's body stream, monitored for its deadline. If `is_buffered`, reserve memory for it."""
        max_size = int(getattr(self._settings, limit_name) * 1e6)
        reservation = BufferReservation(self._admission, g.tenant, g.reservations, max_size) if is_buffered else None
        self._active_bodies.add(body := _BodyStream(self._settings, subject, limit_name, reservation))
        try:
            yield body
        finally:
            self._active_bodies.discard(body)

    def read_file(self) -> bytes:
        """Return the body, limited to `max_file_mb`."""
        with self._open_body("The file", "max_file_mb") as body:
            return body.read()

    def read_json(self) -> bytes:
        """Return the body, limited to `max_json_mb`, regardless of its Content-Type. An empty body is read as `{}`."""
        with self._open_body("The JSON", "max_json_mb") as body:
            return body.read() or b"{}"

    def read_query(self) -> bytes:
        """Like `read_json`, but with the lower limits of a body that holds a query or a filter."""
        limit_name = min("max_json_mb", "max_query_mb", key=lambda name: getattr(self._settings, name))
        with self._open_body("The query", limit_name) as body:
            content = body.read() or b"{}"
        check_query_json(content, self._settings)
        return content

    @property
    def is_form(self) -> bool:
        return request.mimetype == "multipart/form-data"

    @contextmanager
    def read_form(self, limit_name: str) -> Iterator[tuple[dict[str, str], list[FileStorage]]]:
        """Yield the text fields and the parts named `file` of a multipart body, limited by the setting `limit_name`.

        The parts' temporary files are closed on exit.
        """
        # An upload can exceed the whole pool and take minutes to arrive, so it reserves memory once it is on disk.
        is_upload = limit_name == "max_request_mb"
        with ExitStack() as exit_stack:
            parser = FormDataParser(
                lambda *_, **__: exit_stack.enter_context(tempfile.SpooledTemporaryFile(2**18)),
                max_form_memory_size=int(self._settings.max_json_mb * 1e6),
                max_form_parts=self._settings.max_batch + MAX_TEXT_FIELDS,
                silent=False,
            )
            try:
                with self._open_body("The request", limit_name, is_buffered=not is_upload) as body:
                    _, fields, parts = parser.parse(body, request.mimetype, None, request.mimetype_params)  # type: ignore[arg-type]
            except RequestEntityTooLarge:
                raise InvalidError(
                    f"The form has more than {self._settings.max_batch:,} files (LOOKALIKE_MAX_BATCH), or a field "
                    f"over {self._settings.max_json_mb:g} MB (LOOKALIKE_MAX_JSON_MB)."
                ) from None
            except ValueError as error:
                raise BadRequestError(f"The multipart body is malformed: {error}") from error
            except OSError as error:
                raise UnavailableError(f"The upload could not be buffered: {error.strerror}. Retry later.") from error
            if is_upload:
                size = min(body.received_bytes, int(self._settings.max_file_mb * 1e6))
                g.reservations.enter_context(self._admission.reserve_memory(g.tenant, size))
            # Browsers and `curl -F query=@file` send a field as a file when it is given a type or a name.
            json_fields = {
                name: part.read(parser.max_form_memory_size).decode(errors="replace")
                for name, part in parts.items()
                if name in JSON_FIELDS
            }
            if unknown_names := parts.keys() - json_fields.keys() - {"file"}:
                raise InvalidError(f"File parts must be named `file`, not `{min(unknown_names)}`.")
            yield fields.to_dict() | json_fields, parts.getlist("file")
