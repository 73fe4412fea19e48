"""The commands that run services: `up` and `serve`."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import typer

if TYPE_CHECKING:
    from lookalike.settings import Settings


def start_stack(
    data: Annotated[
        Path | None, typer.Option(help="The directory for images, databases and logs.", show_default="LOOKALIKE_DATA")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The port of the page and the API.", show_default="8400")
    ] = None,
    extract_worker_count: Annotated[
        int | None,
        typer.Option(
            "--extract", min=1, help="The number of feature extraction processes.", show_default="one for each core"
        ),
    ] = None,
    query_replica_count: Annotated[
        int, typer.Option("--query", min=1, help="The number of query replicas. Each has the complete index.")
    ] = 1,
    watch_replica_count: Annotated[
        int, typer.Option("--watch", min=1, help="The number of processes that evaluate watches.")
    ] = 1,
) -> None:
    """Run all services, with a dedicated MongoDB and Redis.

    It stays in the foreground until Ctrl-C.
    """
    from lookalike.launcher.stack import run_stack
    from lookalike.settings import load_settings

    options = {"data": data, "port": port, "extract_workers": extract_worker_count}
    requested_settings = load_settings().model_copy(update={name: value for name, value in options.items() if value})
    with handle_stop_signals(), run_stack(requested_settings, query_replica_count, watch_replica_count) as settings:
        serve_until_signal(settings)


def serve_until_signal(settings: Settings) -> NoReturn:
    """Print the stack's URL, sign-in link and data directory, and block until a signal interrupts."""
    from lookalike.launcher.stack import create_sign_in_link

    typer.echo(f"Lookalike is running at {settings.url}")
    typer.echo(f"Sign in with this link, which works once: {create_sign_in_link(settings)}")
    typer.echo(f"Its data and logs are in {settings.data}. Press Ctrl-C to stop.")
    while True:
        time.sleep(1)  # A signal delivered to another thread does not interrupt a longer wait.


def handle_stop_signals() -> suppress:
    """Return a context manager whose block exits cleanly on SIGINT or SIGTERM.

    The SIGINT handler is set explicitly, because a background job inherits that signal as ignored.
    """
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    return suppress(KeyboardInterrupt)


def run_service(
    service: Annotated[
        Literal["gateway", "ingest", "extract", "query", "feedback", "watch"], typer.Argument(show_default=False)
    ],
) -> None:
    """Run one service, as each container does.

    LOOKALIKE_MONGODB_URL and LOOKALIKE_REDIS_URL must name its databases.
    """
    from lookalike.launcher.process_group import build_service_command
    from lookalike.launcher.startup import require_linux
    from lookalike.settings import load_settings

    require_linux()
    load_settings().get_secret("redis_url")
    command = build_service_command(service)
    os.execv(command[0], command)
