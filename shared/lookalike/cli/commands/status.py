"""`lookalike status`, `job` and `retry`."""

from typing import Annotated

import typer

from lookalike.cli.commands.collections import print_collections
from lookalike.cli.options import CollectionArgument, JsonOption, WaitOption, create_client
from lookalike.cli.output import format_count, print_json, print_stdout, print_table
from lookalike.cli.progress import report_job, wait_with_progress

TABLE_LIMIT = 100


def show_status(
    context: typer.Context,
    metrics: Annotated[bool, typer.Option("--metrics", help="Print the Prometheus metrics instead.")] = False,
    limit: Annotated[
        int | None,
        typer.Option(min=0, help=f"The collections to show. By default {TABLE_LIMIT}, or all with --json."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the workers, the backlog and the collections.

    Exits with 1 unless the server is ready for searches.
    """
    client = create_client(context)
    if metrics:
        typer.echo(client.metrics(), nl=False)
        return
    server_status = client.status(limit=TABLE_LIMIT if limit is None and not as_json else limit)
    if as_json:
        print_json(server_status)
    else:
        print_stdout(
            f"Lookalike {server_status.version} at {client.url} is {'ready' if server_status.ready else 'not ready'}."
        )
        print_stdout("")
        print_table(
            ["service", "worker", "index lag"],
            ((worker.service, worker.name, worker.index_lag) for worker in server_status.workers),
            "No workers.",
        )
        print_stdout("")
        rows = (
            (backlog.stage, f"{backlog.waiting:,}", f"{backlog.oldest_s:,.0f} s" if backlog.waiting else "")
            for backlog in server_status.backlog
        )
        print_table(["stage", "waiting", "oldest"], rows, "No backlog.")
        print_stdout("")
        omitted_count = max((server_status.collection_count or 0) - len(server_status.collections), 0)
        if server_status.collections or not omitted_count:
            print_collections(server_status.collections)
        if omitted_count:
            print_stdout(f"Not shown: {format_count(omitted_count, 'collection')}. `lookalike collections` lists all.")
    if not server_status.ready:
        raise typer.Exit(1)


def show_job(
    context: typer.Context,
    id: Annotated[str, typer.Argument(metavar="JOB", help="The job's id.")],
    wait: WaitOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show a job's counts and errors."""
    client = create_client(context)
    current_job = client.job(id)
    report_job(client, wait_with_progress(client, current_job, "Working") if wait else current_job, as_json)


def retry_images(
    context: typer.Context,
    collection: CollectionArgument,
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help="By default, all of them.")] = None,
    wait: WaitOption = True,
    as_json: JsonOption = False,
) -> None:
    """Try failed images and failed replacements again."""
    client = create_client(context)
    retry_job = client.retry(collection, ids or None)
    report_job(client, wait_with_progress(client, retry_job, "Retrying") if wait else retry_job, as_json)
