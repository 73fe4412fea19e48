"""`lookalike search` and `search-many`."""

import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lookalike.cli.options import (
    CollectionArgument,
    FilterOption,
    JsonOption,
    create_client,
    parse_json_object,
    resolve_stdin,
)
from lookalike.cli.output import format_metadata, print_json, print_json_list, print_stderr, print_table
from lookalike.cli.parsers import parse_box, parse_filter_options, parse_label, parse_metadata_options
from lookalike.errors import LookalikeError, NotFoundError

if TYPE_CHECKING:
    from lookalike.client import Matches
    from lookalike.models import GroupValue, Match

# A file extension at the end, or a directory separator in the first word.
_PATH_PATTERN = r"\.[A-Za-z][A-Za-z0-9]{1,3}$|^[^\s/\\]*[/\\]"


def search_images(
    context: typer.Context,
    collection: CollectionArgument,
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="FILE", help="The example: a file, a URL, or - for standard input.")
    ] = None,
    text: Annotated[
        str | None,
        typer.Option(
            "--text", metavar="TEXT", help="Describe the images to find, or how they differ from the example."
        ),
    ] = None,
    id: Annotated[
        str | None, typer.Option(metavar="ID", help="Use this image of the collection as the example.")
    ] = None,
    frame: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Search by this page or frame of the example, from 0.")
    ] = None,
    box: Annotated[
        str | None, typer.Option(metavar="X,Y,W,H", help="Search by this region of the example, in pixels.")
    ] = None,
    positive_labels: Annotated[
        list[str] | None,
        typer.Option(
            "--like",
            metavar="ID",
            help="A positive example: an id, followed by @frame=N for a page and @X,Y,W,H for a region. Repeatable.",
        ),
    ] = None,
    negative_labels: Annotated[
        list[str] | None, typer.Option("--unlike", metavar="ID", help="A negative example. Repeatable.")
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="ID", help="Exclude this image. Repeatable.")] = None,
    method: Annotated[
        Literal["hybrid", "regions", "semantic", "copies", "sectors", "wavelet"] | None,
        typer.Option(
            help="`regions` compares appearance, `semantic` meaning, and `hybrid` both; `copies` finds edited copies; "
            "`sectors` compares color layout, and `wavelet` color and texture. By default, the first that the "
            "collection supports."
        ),
    ] = None,
    filter: FilterOption = None,
    group_by: Annotated[str | None, typer.Option(metavar="FIELD", help="Keep the best image for each value.")] = None,
    group: Annotated[
        str | None, typer.Option(metavar="VALUE", help="Use the images with this value of --group-by as the example.")
    ] = None,
    facets: Annotated[
        list[str] | None,
        typer.Option("--facet", metavar="FIELD", help="Count its values among the first 1,000 results. Repeatable."),
    ] = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=1, metavar="N", help="The maximum number of results.")
    ] = 20,
    offset: Annotated[int, typer.Option(min=0, metavar="N", help="The number of results to skip.")] = 0,
    min_score: Annotated[float | None, typer.Option(help="Exclude results with a lower score.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Find images that match a text or look like an example.

    \b
    Examples:
      lookalike search photos --text 'a dog on a beach'
      lookalike search photos cat.jpg
      lookalike search shop --id shoes/red.jpg --box 40,10,200,120 --filter 'price<80'
      lookalike search photos cat.jpg --like a.jpg --like b.jpg --unlike c.jpg
      lookalike search photos screenshot.png --method copies
    """
    source = _validate_source(collection, sources) if sources else None
    if source is None and id is None and text is None and group is None and not positive_labels:
        raise typer.BadParameter(
            "specify an example (a file, a URL, --id, --group or --like) or --text.", param_hint="FILE"
        )
    run_search = partial(
        create_client(context).search,
        collection,
        None if source is None else resolve_stdin(source),
        text=text,
        id=id,
        frame=frame,
        box=parse_box(box),
        method=method,
        positive=list(map(parse_label, positive_labels or ())),
        negative=list(map(parse_label, negative_labels or ())),
        exclude=exclude or (),
        filter=parse_filter_options(filter),
        group_by=group_by,
        facets=facets or None,
        limit=limit,
        offset=offset,
        min_score=min_score,
    )
    matches = run_search() if group is None else _search_by_group(lambda value: run_search(group=value), group)
    if as_json:
        print_json(matches.to_results())
        return
    for skipped_id in matches.skipped:
        print_stderr(f"Skipped the label {skipped_id}: the image does not exist or is not ready.")
    rows = (
        (
            f"{match.score:.3f}",
            match.id,
            str(match.frame or ""),
            _format_box(match),
            _format_transform(match),
            format_metadata(match.metadata),
        )
        for match in matches
    )
    print_table(
        ["score", "id", "frame", "box", "copy", "metadata"], rows, "No copies." if method == "copies" else "No matches."
    )
    facet_rows = (
        (field, value, count) for field, counts in (matches.facets or {}).items() for value, count in counts.items()
    )
    print_table(["facet", "value", "count"], facet_rows)


def search_many(
    context: typer.Context,
    collection: CollectionArgument,
    file: Annotated[
        typer.FileBinaryRead,
        typer.Argument(metavar="FILE", help="One query of the HTTP API on each line, or - for standard input."),
    ],
) -> None:
    """Run many searches in batches, and print their results as JSON.

    The exit status is 1 if any search failed.
    """
    from lookalike.models import Problem, SearchFailure

    queries = [
        parse_json_object(line.decode("utf-8-sig", "surrogateescape"), f"Line {line_number}")
        for line_number, line in enumerate(file, 1)
        if line.strip()
    ]
    responses = [
        SearchFailure(error=Problem(**outcome.to_problem()))
        if isinstance(outcome, LookalikeError)
        else outcome.to_results()
        for outcome in create_client(context).search_many(collection, queries)
    ]
    print_json_list("responses", responses)
    if any(isinstance(response, SearchFailure) for response in responses):
        raise typer.Exit(1)


def _search_by_group(run_search: Callable[[GroupValue], Matches], text: str) -> Matches:
    """Search by the group `text`. A shell argument does not distinguish 42 from "42", so both are tried."""
    value = (parse_metadata_options([f"group={text}"]) or {})["group"]
    if isinstance(value, str):
        return run_search(value)
    if isinstance(value, int | float):
        with suppress(NotFoundError):
            return run_search(value)
    return run_search(text)


def _validate_source(collection: str, sources: list[str]) -> str:
    """Return the only item of `sources`, which must be an existing file, a URL or `-`.

    The error suggests `--text` if `sources` are words, quoted or not, without a file extension or a directory.
    """
    from lookalike.client.image_source import is_url, to_path

    is_missing = not any(source == "-" or is_url(source) or to_path(source).exists() for source in sources)
    if is_missing and not any(re.search(_PATH_PATTERN, source) for source in sources):
        text = " ".join(sources)
        command = shlex.join(["lookalike", "search", collection, "--text", text])
        raise NotFoundError(
            f"The file {text} does not exist. For an image of the collection, use --id. To search by text: {command}"
        )
    if len(sources) > 1:
        raise typer.BadParameter("specify only one example. For a description, use --text.", param_hint="FILE")
    if is_missing:
        raise NotFoundError(f"The file {sources[0]} does not exist. For an image of the collection, use --id.")
    return sources[0]


def _format_box(match: Match) -> str:
    """Return the box of `match` as X,Y,W,H, or an empty string if it covers the full image."""
    box = match.box
    return "" if (box.width, box.height) == (match.width, match.height) else f"{box.x},{box.y},{box.width},{box.height}"


def _format_transform(match: Match) -> str:
    """Return the overlap, mirroring, rotation and scale of a copy, or an empty string for another match."""
    if match.overlap is None:
        return ""
    mirrored = "mirrored, " if match.mirrored else ""
    return f"{match.overlap:.0%} shown, {mirrored}turned {round(match.angle or 0)}°, scaled {match.scale or 1:.2f}×"
