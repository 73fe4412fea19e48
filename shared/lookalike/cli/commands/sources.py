"""`lookalike sources`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lookalike.cli.options import CollectionArgument, JsonOption, WaitOption, create_client
from lookalike.cli.output import print_json, print_json_list, print_stderr, print_stdout, print_table
from lookalike.cli.progress import report_job, wait_with_progress

if TYPE_CHECKING:
    from lookalike.client import Client
    from lookalike.models import Job, Source

app = typer.Typer(help="Make a collection follow a directory or an S3 prefix.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(metavar="SOURCE", help="The source's name.")]


@app.command(name="put")
def put_source(
    context: typer.Context,
    collection: CollectionArgument,
    name: NameArgument,
    location: Annotated[
        str, typer.Argument(metavar="LOCATION", help="A directory on the server, or s3://bucket/prefix.")
    ],
    prefix: Annotated[str, typer.Option(help="Start each id with this text.", show_default=False)] = "",
    interval_s: Annotated[
        float, typer.Option("--interval", min=0, metavar="SECONDS", help="Between scans. With 0, only on request.")
    ] = 300,
    prune: Annotated[bool, typer.Option("--prune", help="Delete the images whose files are gone.")] = False,
    wait: WaitOption = True,
    as_json: JsonOption = False,
) -> None:
    """Create a source or replace all its options, and scan it.

    The collection is created if it does not exist.
    """
    client = create_client(context)
    client.create(collection)
    location = location if "://" in location else str(Path(location).absolute())
    source = client.sources.put(
        collection, name, location, id_prefix=prefix, interval_s=interval_s or None, prune=prune
    )
    job = source.running_scan or source.last_scan
    if job:
        _report_scan(client, job, wait, as_json)


@app.command(name="list")
def list_sources(context: typer.Context, collection: CollectionArgument, as_json: JsonOption = False) -> None:
    """List a collection's sources, with the result of each one's last scan."""
    sources = create_client(context).sources.list_all(collection)
    print_json_list("sources", sources) if as_json else _print_sources(sources)


@app.command(name="show")
def show_source(
    context: typer.Context, collection: CollectionArgument, name: NameArgument, as_json: JsonOption = False
) -> None:
    """Show one source."""
    source = create_client(context).sources.get(collection, name)
    print_json(source) if as_json else _print_sources([source])


@app.command(name="scan")
def scan_source(
    context: typer.Context,
    collection: CollectionArgument,
    name: NameArgument,
    confirm_prune: Annotated[
        int, typer.Option(min=0, metavar="N", help="Prune up to N images, even if they are most or all of the source.")
    ] = 0,
    wait: WaitOption = True,
    as_json: JsonOption = False,
) -> None:
    """Scan a source now.

    Exits with 1 if a file failed, or if the scan refused to prune.
    """
    client = create_client(context)
    _report_scan(client, client.sources.scan(collection, name, confirm_prune=confirm_prune), wait, as_json)


@app.command(name="delete")
def delete_source(context: typer.Context, collection: CollectionArgument, name: NameArgument) -> None:
    """Delete a source. Its images stay in the collection."""
    create_client(context).sources.delete(collection, name)
    print_stderr(f"Deleted the source {name}. Its images stay in {collection}.")


def _report_scan(client: Client, job: Job, wait: bool, as_json: bool) -> None:
    if wait:
        job = wait_with_progress(client, job, "Scanning")
    if not as_json and job.status == "finished":
        print_stdout(f"Scan: {_format_summary(job)}.")
    report_job(client, job, as_json)


def _format_summary(job: Job) -> str:
    """Return the counts of the scan `job` that are not 0."""
    counts = job.scan.model_dump(exclude={"source", "confirmable"}) if job.scan else {}
    parts = [f"{count:,} {'listed' if name == 'files' else name}" for name, count in counts.items() if count]
    return ", ".join(parts + [f"{job.counts.failed:,} failed"] * bool(job.counts.failed)) or "no files"


def _print_sources(sources: Iterable[Source]) -> None:
    rows = (
        (
            source.name,
            source.path or source.url,
            source.id_prefix,
            f"{source.interval_s:g} s" if source.interval_s else "on request",
            "yes" if source.prune else "no",
            source.running_scan and source.running_scan.id,
            source.last_scan and f"{source.last_scan.finished_at:%Y-%m-%d %H:%M %Z}",
            source.last_scan and (source.last_scan.error or _format_summary(source.last_scan)),
        )
        for source in sources
    )
    headings = ["name", "location", "prefix", "interval", "prune", "running job", "last scan", "result"]
    print_table(headings, rows, "No sources.")
