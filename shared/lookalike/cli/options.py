"""Arguments and options that several commands share, and the client that they all use."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO, Literal

import typer

from lookalike.errors import InvalidError

if TYPE_CHECKING:
    from lookalike.client import Client

CollectionArgument = Annotated[str, typer.Argument(metavar="COLLECTION", help="The collection's name.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
WaitOption = Annotated[bool, typer.Option(help="Wait until the server has finished.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Skip the confirmation prompt.")]
FilterOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FILTER",
        help="""FIELD=VALUE, FIELD<VALUE (also <=, >, >=, !=), or JSON such as '{"tags": {"in": ["a", "b"]}}'. """
        "Repeatable; an image must match all.",
    ),
]
DescriptorsOption = Annotated[
    list[Literal["regions", "semantic", "sectors", "wavelet"]] | None,
    typer.Option(
        "--descriptor",
        metavar="NAME",
        help="regions, semantic, sectors or wavelet. Repeatable. A new collection gets all.",
    ),
]
ModelOption = Annotated[
    Literal["clip", "siglip2"] | None,
    typer.Option(
        help="The model for search by text. A new collection gets `clip`, which reads English. "
        "`siglip2` is multilingual and more accurate, but slower."
    ),
]
DetailOption = Annotated[
    Literal["normal", "high"] | None, typer.Option(help="`high` also indexes tiles, for small objects in large images.")
]


def create_client(context: typer.Context) -> Client:
    """Return a `Client` that is closed when the command ends."""
    from lookalike.client import Client

    return context.with_resource(Client())


def resolve_stdin(source: str) -> str | BinaryIO:
    """Return binary standard input if `source` is `-`, and otherwise `source`."""
    return typer.get_binary_stream("stdin") if source == "-" else source


def parse_json_object(text: str, subject: str) -> dict[str, Any]:
    """Parse `text` as a JSON object. `subject` names the value in error messages."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidError(
            f"""{subject} is not JSON ({error}). Quote it for the shell, like '{{"brand": "acme"}}'."""
        ) from None
    if not isinstance(value, dict):
        raise InvalidError(f"""{subject} must be a JSON object, like '{{"brand": "acme"}}'.""")
    return value


def confirm_action(question: str, skip_confirmation: bool, verb: str = "delete") -> None:
    """Prompt with `question` unless `skip_confirmation`. Raises InvalidError if the user does not confirm."""
    with suppress(typer.Abort):  # Standard input is closed, or the prompt was interrupted.
        if skip_confirmation or typer.confirm(question, err=True):
            return
    raise InvalidError(f"Nothing was {verb}d. To {verb} without confirmation, pass --yes.")


def set_default_list_command(group: typer.Typer, list_command: Callable[[typer.Context, bool], None]) -> None:
    """Make `lookalike GROUP` run `list_command`, and forward the group's `--json` option to subcommands."""

    @group.callback(invoke_without_command=True)
    def run_default_command(context: typer.Context, as_json: JsonOption = False) -> None:
        if context.invoked_subcommand is None:
            list_command(context, as_json)
        else:
            context.default_map = {context.invoked_subcommand: {"as_json": as_json}}
