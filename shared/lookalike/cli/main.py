"""The `lookalike` command. Its modules import heavy libraries inside functions, so that `--help` is quick."""

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from lookalike.cli.commands import (
    access,
    add,
    backup,
    collections,
    duplicates,
    evaluate,
    export,
    images,
    neighbors,
    search,
    server,
    sources,
    status,
    watches,
)
from lookalike.cli.output import print_stderr
from lookalike.errors import LookalikeError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich's help takes longer to import than the rest of the CLI.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
)


def _print_version(is_requested: bool) -> None:
    """Print the version and exit if `is_requested`."""
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"lookalike {version('lookalike')}")
        raise typer.Exit


@app.callback()
def handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Self-hosted image search.

    \b
      lookalike up                       start a server, and in another terminal:
      lookalike add photos ~/Pictures
      lookalike search photos cat.jpg
      lookalike search photos --text 'a dog on a beach'

    Commands connect to the local server of `lookalike up`, or to LOOKALIKE_URL with LOOKALIKE_API_KEY.
    """


_COMMANDS: dict[str, Callable[..., None]] = {
    "up": server.start_stack,
    "add": add.add_images,
    "search": search.search_images,
    "search-many": search.search_many,
    "neighbors": neighbors.write_neighbors,
    "duplicates": duplicates.find_duplicates,
    "link": access.print_sign_in_link,
    "status": status.show_status,
    "job": status.show_job,
    "retry": status.retry_images,
    "reindex": collections.reindex_collection,
    "evaluate": evaluate.evaluate_methods,
    "export": export.export_collection,
    "backup": backup.back_up_data,
    "restore": backup.restore_data,
    "serve": server.run_service,
}
for command_name, command in _COMMANDS.items():
    app.command(name=command_name)(command)
app.add_typer(collections.app, name="collections")
app.add_typer(sources.app, name="sources")
app.add_typer(images.app, name="images")
app.add_typer(watches.app, name="watches")
app.add_typer(access.keys_app, name="keys")
app.add_typer(access.webhooks_app, name="webhooks")


def main() -> None:
    """Run the CLI. A `LookalikeError` or OSError is printed to standard error, with exit code 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="lookalike")
    except (LookalikeError, OSError) as error:
        first_line, *other_lines = str(error).split("\n")
        for line in (f"Error: {first_line}", *other_lines):
            print_stderr(line)
        sys.exit(1)
