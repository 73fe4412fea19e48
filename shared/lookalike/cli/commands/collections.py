"""`lookalike collections` and `lookalike reindex`."""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from lookalike.cli.options import (
    CollectionArgument,
    DescriptorsOption,
    DetailOption,
    JsonOption,
    ModelOption,
    WaitOption,
    YesOption,
    confirm_action,
    create_client,
    set_default_list_command,
)
from lookalike.cli.output import format_count, print_json, print_json_list, print_stderr, print_table
from lookalike.cli.progress import report_job, wait_with_progress

if TYPE_CHECKING:
    from lookalike.models import Collection

MAX_HINTS = 10

app = typer.Typer(help="List, create and delete collections.")


@app.command(name="list")
def list_collections(
    context: typer.Context,
    as_json: JsonOption = False,
    prefix: Annotated[str | None, typer.Option(help="List only the names that start with it.")] = None,
    after: Annotated[str | None, typer.Option(metavar="NAME", help="Start after this name.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="List at most this many. By default, all.")] = None,
) -> None:
    """List the collections by name, with their counts."""
    collections = list(islice(create_client(context).iterate_collections(prefix=prefix, after=after), limit))
    if not (collections or as_json) and (prefix or after):
        print_stderr("No collection matches.")
        return
    print_json_list("collections", collections) if as_json else print_collections(collections)


set_default_list_command(app, list_collections)


@app.command(name="show")
def show_collection(context: typer.Context, collection: CollectionArgument, as_json: JsonOption = False) -> None:
    """Show one collection."""
    record = create_client(context).collection(collection)
    print_json(record) if as_json else print_collections([record])


@app.command(name="create")
def create_collection(
    context: typer.Context,
    collection: CollectionArgument,
    descriptors: DescriptorsOption = None,
    detail: DetailOption = None,
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create an empty collection. The operation is idempotent."""
    record = create_client(context).create(collection, descriptors=descriptors or None, detail=detail, model=model)
    print_json(record) if as_json else print_collections([record])


@app.command(name="delete")
def delete_collection(
    context: typer.Context, collection: CollectionArgument, skip_confirmation: YesOption = False
) -> None:
    """Delete a collection with all its images."""
    client = create_client(context)
    counts = client.collection(collection).counts
    confirm_action(
        f"Delete {collection} and its {format_count(counts.ready + counts.queued + counts.failed, 'image')}?",
        skip_confirmation,
    )
    client.drop(collection)
    print_stderr(f"Deleted {collection}.")


def reindex_collection(
    context: typer.Context,
    collection: CollectionArgument,
    descriptors: DescriptorsOption = None,
    detail: DetailOption = None,
    model: ModelOption = None,
    wait: WaitOption = True,
    as_json: JsonOption = False,
) -> None:
    """Extract the features of every image again. Search stays available.

    Use it after an upgrade, or to change a collection's descriptors, model or detail. If it fails, the
    collection is unchanged, and the command exits with 1 and the reason.
    """
    client = create_client(context)
    job = client.reindex(collection, descriptors=descriptors or None, detail=detail, model=model)
    report_job(client, wait_with_progress(client, job, "Reindexing") if wait else job, as_json)


def print_collections(collections: Sequence[Collection]) -> None:
    """Print a table of `collections`, with their image counts and options, and how to add search by text."""
    rows = (
        (
            collection.name,
            *(f"{count:,}" for count in (collection.counts.ready, collection.counts.queued, collection.counts.failed)),
            f"{collection.failed_replacements:,}" if collection.failed_replacements else "",
            ", ".join(collection.descriptors),
            collection.model,
            collection.detail,
            "reindexing" if collection.reindexing else "",
        )
        for collection in collections
    )
    headings = [
        "collection",
        "ready",
        "queued",
        "failed",
        "failed replacements",
        "descriptors",
        "model",
        "detail",
        "state",
    ]
    print_table(headings, rows, "No collections yet. Create one with `lookalike add NAME DIRECTORY`.")
    names = [collection.name for collection in collections if collection.model is None and not collection.reindexing]
    for name in names[:MAX_HINTS]:
        print_stderr(format_reindex_hint(name))
    if len(names) > MAX_HINTS:
        print_stderr(f"The same applies to {format_count(len(names) - MAX_HINTS, 'other collection')}.")


def format_reindex_hint(collection_name: str) -> str:
    """Return the message that gives the command to add search by text to `collection_name`."""
    return (
        f"{collection_name} cannot be searched by text. "
        f"A reindex adds that: lookalike reindex {collection_name} --model clip"
    )
