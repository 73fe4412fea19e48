"""`lookalike watches`."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lookalike.cli.options import CollectionArgument, FilterOption, JsonOption, YesOption, confirm_action, create_client
from lookalike.cli.output import format_count, format_metadata, print_json, print_json_list, print_stderr, print_table
from lookalike.cli.parsers import parse_filter_options, parse_label, parse_metadata_options
from lookalike.cli.progress import show_progress

if TYPE_CHECKING:
    from lookalike.models import MatchStatus, Watch, WatchMatch

app = typer.Typer(help="Check every image for copies of references, or for a concept.", no_args_is_help=True)

WatchArgument = Annotated[str, typer.Argument(metavar="WATCH", help="The watch's name.")]
MatchesArgument = Annotated[list[str], typer.Argument(metavar="MATCH...", help="From `lookalike watches matches`.")]
WatchWaitOption = Annotated[bool, typer.Option("--wait", help="Wait until every `ready` image has been checked.")]


@app.command(name="create")
def create_watch(
    context: typer.Context,
    collection: CollectionArgument,
    name: WatchArgument,
    reference_collection: Annotated[
        str | None, typer.Option("--references", metavar="COLLECTION", help="Match copies of this collection's images.")
    ] = None,
    text: Annotated[str | None, typer.Option("--text", metavar="TEXT", help="Describe the concept.")] = None,
    positive_labels: Annotated[
        list[str] | None,
        typer.Option("--like", metavar="ID", help="A positive example, as for `lookalike search`. Repeatable."),
    ] = None,
    negative_labels: Annotated[
        list[str] | None, typer.Option("--unlike", metavar="ID", help="A negative example. Repeatable.")
    ] = None,
    filter: FilterOption = None,
    method: Annotated[
        Literal["hybrid", "regions", "semantic", "sectors", "wavelet"] | None,
        typer.Option(help="The concept's method. By default, the first that the collection supports."),
    ] = None,
    min_score: Annotated[
        float | None, typer.Option(help="The concept's threshold. By default, it is chosen from the labels.")
    ] = None,
    metadata: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="FIELD=VALUE", help="Set this metadata on each matched image. Repeatable."),
    ] = None,
    wait: WatchWaitOption = False,
    as_json: JsonOption = False,
) -> None:
    """Create a watch, or replace its definition.

    \b
    Examples:
      lookalike watches create uploads banned --references banned --set blocked=true
      lookalike watches create photos dogs --text 'a dog' --like a.jpg --unlike b.jpg
    """
    has_concept = bool(text is not None or positive_labels)
    has_concept_options = bool(has_concept or negative_labels or filter or method or min_score is not None)
    if has_concept_options if reference_collection else not has_concept:
        raise typer.BadParameter("specify either --references alone, or a concept with --text or --like.")
    watch = create_client(context).watches.create(
        collection,
        name,
        reference_collection=reference_collection,
        text=text,
        positive=map(parse_label, positive_labels or ()),
        negative=map(parse_label, negative_labels or ()),
        filter=parse_filter_options(filter),
        method=method,
        min_score=min_score,
        set_metadata=parse_metadata_options(metadata),
    )
    _print_watch(_wait_for_watch(context, collection, name) if wait else watch, as_json)


@app.command(name="list")
def list_watches(context: typer.Context, collection: CollectionArgument, as_json: JsonOption = False) -> None:
    """List a collection's watches, with their counts."""
    watches = create_client(context).watches.list_all(collection)
    if as_json:
        print_json_list("watches", watches)
        return
    rows = (
        (watch.name, watch.method, watch.reference_collection, *watch.counts.model_dump().values(), watch.error)
        for watch in watches
    )
    headings = ["name", "method", "references", "pending", "unreviewed", "confirmed", "rejected", "failed", "error"]
    print_table(headings, rows, "No watches.")


@app.command(name="show")
def show_watch(
    context: typer.Context,
    collection: CollectionArgument,
    name: WatchArgument,
    wait: WatchWaitOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show a watch's definition, counts and failures."""
    watch = _wait_for_watch(context, collection, name) if wait else create_client(context).watches.get(collection, name)
    _print_watch(watch, as_json)


@app.command(name="matches")
def list_matches(
    context: typer.Context,
    collection: CollectionArgument,
    name: WatchArgument,
    status: Annotated[
        Literal["unreviewed", "confirmed", "rejected"] | None, typer.Option(help="List only these matches.")
    ] = None,
    wait: WatchWaitOption = False,
    as_json: JsonOption = False,
) -> None:
    """List a watch's matches, oldest first."""
    watch = _wait_for_watch(context, collection, name) if wait else create_client(context).watches.get(collection, name)
    _print_matches(
        create_client(context).watches.list_matches(collection, name, status=status), as_json, is_stored=True
    )
    if watch.error:
        print_stderr(f"Warning: {watch.error}")
    elif watch.counts.pending:
        print_stderr(f"The list may be incomplete. Checks that remain: about {watch.counts.pending:,}. Pass --wait.")
    _print_failures(watch)


@app.command(name="confirm")
def confirm_matches(
    context: typer.Context, collection: CollectionArgument, name: WatchArgument, ids: MatchesArgument
) -> None:
    """Confirm matches. In a concept watch, they become positive labels."""
    _review_matches(context, collection, name, ids, "confirmed")


@app.command(name="reject")
def reject_matches(
    context: typer.Context, collection: CollectionArgument, name: WatchArgument, ids: MatchesArgument
) -> None:
    """Reject matches, and undo their metadata. In a concept watch, they become negative labels."""
    _review_matches(context, collection, name, ids, "rejected")


@app.command(name="delete")
def delete_watch(
    context: typer.Context, collection: CollectionArgument, name: WatchArgument, skip_confirmation: YesOption = False
) -> None:
    """Delete a watch, with its matches, verdicts and labels. The metadata that it has set stays."""
    watches = create_client(context).watches
    counts = watches.get(collection, name).counts
    verdicts = format_count(counts.confirmed + counts.rejected, "verdict")
    confirm_action(f"Delete the watch {name!r}, with its matches and {verdicts}?", skip_confirmation)
    watches.delete(collection, name)
    print_stderr(f"Deleted {name}.")


@app.command(name="compare")
def compare_collections(
    context: typer.Context,
    collection: CollectionArgument,
    reference_collection: Annotated[str, typer.Argument(metavar="REFERENCES", help="The other collection's name.")],
    as_json: JsonOption = False,
) -> None:
    """Print the images of COLLECTION that are copies of images in REFERENCES.

    It waits for the result, and leaves no watch behind. The exit code is 1 if an image could not be checked.
    """
    client = create_client(context)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    for name in dict.fromkeys((collection, reference_collection)):
        if queued_count := client.collection(name).counts.queued:
            print_stderr(f"Warning: {name} has {format_count(queued_count, 'queued image')}, which may be left out.")
    with _show_watch_progress() as report_progress:
        matches, watch = client.watches.compare_collections(collection, reference_collection, progress=report_progress)
    _print_matches(sorted(matches, key=lambda match: (match.image_id, match.reference_id)), as_json, is_stored=False)
    _print_failures(watch)
    if watch.counts.failed:
        raise typer.Exit(1)


def _review_matches(context: typer.Context, collection: str, name: str, ids: list[str], status: MatchStatus) -> None:
    watches = create_client(context).watches
    for match_id in ids:
        match = watches.review_match(collection, name, match_id, status)
        print_stderr(f"{status.capitalize()} {match.id} ({match.image_id}).")


@contextmanager
def _show_watch_progress() -> Iterator[Callable[[Watch], None]]:
    """Yield a callback that shows a watch's progress, relative to the largest `pending` count so far."""
    total_count = 0
    with show_progress() as update_progress:

        def report_progress(watch: Watch) -> None:
            nonlocal total_count
            total_count = max(total_count, watch.counts.pending)
            update_progress("Checking", total_count - watch.counts.pending, total_count)

        yield report_progress


def _wait_for_watch(context: typer.Context, collection: str, name: str) -> Watch:
    with _show_watch_progress() as report_progress:
        return create_client(context).watches.wait_until_checked(collection, name, progress=report_progress)


def _print_watch(watch: Watch, as_json: bool) -> None:
    if as_json:
        print_json(watch)
        return
    fields = {
        "name": watch.name,
        "references": watch.reference_collection,
        "query": format_metadata(watch.query),
        "method": watch.method,
        "min score": None if watch.min_score is None else f"{watch.min_score:.3f}",
        "sets": format_metadata(watch.set_metadata),
        **watch.counts.model_dump(),
        "skipped labels": ", ".join(watch.skipped),
        "error": watch.error,
    }
    print_table([], [field for field in fields.items() if field[1] not in {None, ""}])
    _print_failures(watch)


def _print_failures(watch: Watch) -> None:
    for failure in watch.failures:
        print_stderr(f"Not checked: {'the reference ' * failure.is_reference}{failure.id}: {failure.error}")
    if unlisted_count := watch.counts.failed - len(watch.failures):
        print_stderr(f"Not checked: {unlisted_count:,} more.")


def _print_matches(matches: Iterable[WatchMatch], as_json: bool, *, is_stored: bool) -> None:
    """Print `matches`. Without `is_stored`, the table omits their ids and statuses."""
    if as_json:
        print_json_list("matches", matches)
        return
    rows = (
        (
            match.id if is_stored else None,
            match.status if is_stored else None,
            f"{match.score:.3f}",
            match.image_id,
            match.frame or None,
            match.reference_id,
            match.reference_frame or None,
            None if match.overlap is None else f"{match.overlap:.0%}",
            match.metadata_error,
        )
        for match in matches
    )
    headings = ["match", "status", "score", "image", "frame", "reference", "its frame", "shown", "metadata error"]
    print_table(headings, rows, "No matches.")
