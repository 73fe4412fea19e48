"""`lookalike export`."""

from pathlib import Path
from typing import Annotated

import typer

from lookalike.cli.options import CollectionArgument, FilterOption, JsonOption, create_client
from lookalike.cli.output import format_count, print_json, print_stdout
from lookalike.cli.parsers import parse_filter_options


def export_collection(
    context: typer.Context,
    collection: CollectionArgument,
    output_directory: Annotated[Path, typer.Argument(metavar="DIRECTORY", help="A new or empty directory.")],
    descriptors: Annotated[
        list[str] | None,
        typer.Option("--descriptor", metavar="NAME", help="Export only this descriptor's vectors. Repeatable."),
    ] = None,
    vectors: Annotated[bool, typer.Option(help="Export vectors.")] = True,
    filter: FilterOption = None,
    as_json: JsonOption = False,
) -> None:
    """Save ids, metadata, file fields and vectors for NumPy and pandas.

    Writes images.jsonl, ids.npy, one .npy file for each descriptor, and manifest.json.
    """
    if descriptors and not vectors:
        raise typer.BadParameter("it cannot be combined with --no-vectors.", param_hint="--descriptor")
    manifest = create_client(context).export_collection(
        collection, output_directory, descriptors=descriptors if vectors else [], filter=parse_filter_options(filter)
    )
    if as_json:
        print_json(manifest)
    else:
        print_stdout(f"Exported {format_count(manifest.images, 'image')} to {output_directory}.")
