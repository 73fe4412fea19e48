"""`lookalike keys`, `webhooks` and `link`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lookalike.cli.options import FilterOption, JsonOption, create_client, set_default_list_command
from lookalike.cli.output import format_metadata, print_json, print_json_list, print_stderr, print_stdout, print_table
from lookalike.cli.parsers import parse_filter_options

if TYPE_CHECKING:
    from lookalike.models import Key

keys_app = typer.Typer(help="List, create and revoke keys.")
webhooks_app = typer.Typer(help="List, create and delete webhooks.")


@keys_app.command(name="list")
def list_keys(context: typer.Context, as_json: JsonOption = False) -> None:
    """List the keys, without their secrets."""
    api_keys = create_client(context).keys.all()
    print_json_list("keys", api_keys) if as_json else _print_keys(api_keys)


@keys_app.command(name="create")
def create_key(
    context: typer.Context,
    role: Annotated[
        Literal["search", "read", "write", "admin"],
        typer.Argument(metavar="ROLE", help="search, read, write or admin. Each includes the preceding roles."),
    ],
    collection: Annotated[str | None, typer.Option(help="Restrict the key to this collection.")] = None,
    name: Annotated[str, typer.Option(help="A name that describes the key's purpose.", show_default=False)] = "",
    origins: Annotated[
        list[str] | None,
        typer.Option("--origin", metavar="ORIGIN", help="A browser origin that may use the key. Repeatable."),
    ] = None,
    filter: FilterOption = None,
    fields: Annotated[
        list[str] | None, typer.Option("--field", metavar="FIELD", help="A field that the key may see. Repeatable.")
    ] = None,
    hide_fields: Annotated[bool, typer.Option("--no-fields", help="Hide all metadata from the key.")] = False,
    allow_urls: Annotated[bool, typer.Option("--allow-urls", help="Let a search key search by URL.")] = False,
    requests_per_minute: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The rate limit. Only a search key has one by default.")
    ] = None,
    expires_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="An ISO 8601 date or time, in UTC unless it has an offset.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Create a key, and print its secret once.

    A search key sees only the images that pass --filter, and only the metadata in --field.
    """
    if fields and hide_fields:
        raise typer.BadParameter("it cannot be combined with --no-fields.", param_hint="--field")
    key = create_client(context).keys.create(
        role,
        collection=collection,
        name=name,
        origins=origins or None,
        filter=parse_filter_options(filter),
        fields=[] if hide_fields else fields or None,
        allow_urls=allow_urls or None,
        requests_per_minute=requests_per_minute,
        expires_at=expires_at,
    )
    if as_json:
        print_json(key)
    else:
        print_stderr(f"Created the {role} key {key.id}. Its secret is not shown again:")
        print_stdout(key.secret or "")


@keys_app.command(name="current")
def show_current_key(context: typer.Context, as_json: JsonOption = False) -> None:
    """Show the key in use."""
    key = create_client(context).keys.current()
    print_json(key) if as_json else _print_keys([key])


@keys_app.command(name="revoke")
def revoke_key(
    context: typer.Context, id: Annotated[str, typer.Argument(metavar="ID", help="From `lookalike keys list`.")]
) -> None:
    """Revoke a key."""
    create_client(context).keys.revoke(id)
    print_stderr(f"Revoked {id}.")


def _print_keys(api_keys: Iterable[Key]) -> None:
    rows = (
        (
            key.id,
            key.role,
            key.collection or "(all)",
            key.created_at and key.created_at.date(),
            key.expires_at and f"{key.expires_at:%Y-%m-%dT%H:%MZ}",
            key.requests_per_minute,
            "" if key.allow_urls else "denied",
            ", ".join(key.origins or ()),
            None if key.fields is None else ", ".join(key.fields) or "(none)",
            format_metadata(key.filter),
            key.name,
        )
        for key in api_keys
    )
    restriction_headings = ["expires", "per minute", "urls", "origins", "fields", "filter"]
    print_table(
        ["id", "role", "collection", "created", *restriction_headings, "name"],
        rows,
        "No keys yet, other than the admin key.",
    )


@webhooks_app.command(name="list")
def list_webhooks(context: typer.Context, as_json: JsonOption = False) -> None:
    """List the webhooks, without their secrets."""
    registered_webhooks = create_client(context).webhooks.all()
    if as_json:
        print_json_list("webhooks", registered_webhooks)
    else:
        rows = (
            (
                webhook.id,
                webhook.collection or "(all)",
                ", ".join(webhook.events),
                webhook.url,
                "disabled" if webhook.disabled else "active",
            )
            for webhook in registered_webhooks
        )
        print_table(["id", "collection", "events", "url", "state"], rows, "No webhooks.")


@webhooks_app.command(name="create")
def create_webhook(
    context: typer.Context,
    url: Annotated[str, typer.Argument(metavar="URL", help="The URL that receives the events.")],
    events: Annotated[
        list[Literal["image.ready", "image.failed", "image.matched", "job.finished"]] | None,
        typer.Option(
            "--event",
            metavar="EVENT",
            help="image.ready, image.failed, image.matched or job.finished. Repeatable. "
            "By default, all but image.matched.",
        ),
    ] = None,
    collection: Annotated[str | None, typer.Option(help="Only this collection's events.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Register a webhook, and print its signing secret once."""
    webhook = create_client(context).webhooks.create(url, events=events or None, collection=collection)
    if as_json:
        print_json(webhook)
    else:
        print_stderr(f"Created the webhook {webhook.id}. Its signing secret is not shown again:")
        print_stdout(webhook.secret or "")


@webhooks_app.command(name="delete")
def delete_webhook(
    context: typer.Context, id: Annotated[str, typer.Argument(metavar="ID", help="From `lookalike webhooks list`.")]
) -> None:
    """Delete a webhook."""
    create_client(context).webhooks.delete(id)
    print_stderr(f"Deleted {id}.")


set_default_list_command(keys_app, list_keys)
set_default_list_command(webhooks_app, list_webhooks)


def print_sign_in_link(context: typer.Context) -> None:
    """Print a link that opens the page, signed in.

    The link is single-use and expires after an hour.
    """
    print_stdout(create_client(context).keys.sign_in_link())
