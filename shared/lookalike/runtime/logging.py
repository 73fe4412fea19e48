"""JSON logs on standard error. A bound request id appears on each line, in every service."""

import logging
import sys
import threading
import traceback
from contextlib import AbstractContextManager

import structlog

from lookalike.domain.urls import strip_credentials, strip_nested_credentials
from lookalike.settings import Service, Settings

log: structlog.stdlib.BoundLogger = structlog.get_logger("lookalike")


def configure_logging(settings: Settings, service: Service) -> None:
    """Send this process's logs, warnings and tracebacks to standard error, without the credentials of URLs."""
    enrichers: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        lambda _logger, _name, event: {"service": service, **event},
        structlog.processors.format_exc_info,
    ]
    renderers: list[structlog.typing.Processor] = [
        lambda _logger, _name, event: strip_nested_credentials(event),
        structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors=[*enrichers, *renderers],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    formatter = structlog.stdlib.ProcessorFormatter
    library_handler = logging.StreamHandler()
    library_handler.setFormatter(
        formatter(processors=[formatter.remove_processors_meta, *renderers], foreign_pre_chain=enrichers)
    )
    logging.basicConfig(handlers=[library_handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    sys.excepthook = lambda _type, error, _traceback: _print_traceback(error)
    threading.excepthook = lambda arguments: _print_traceback(arguments.exc_value)


def _print_traceback(error: BaseException | None) -> None:
    """Report an uncaught exception as the interpreter does, but without the credentials of URLs."""
    if error is not None and not isinstance(error, SystemExit):
        sys.stderr.write(strip_credentials("".join(traceback.format_exception(error))))


def bind_request_id(request_id: str) -> AbstractContextManager[None]:
    """Return a context manager within which log lines carry `request_id`."""
    return structlog.contextvars.bound_contextvars(request_id=request_id)


def get_request_id() -> str | None:
    """Return the request id that is bound in this context, if any."""
    return structlog.contextvars.get_contextvars().get("request_id")
