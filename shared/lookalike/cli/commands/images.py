"""`lookalike images`."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lookalike.cli.options import (
    CollectionArgument,
    FilterOption,
    JsonOption,
    YesOption,
    confirm_action,
    create_client,
    resolve_stdin,
)
from lookalike.cli.output import (
    escape_controls,
    format_count,
    format_metadata,
    print_json,
    print_json_list,
    print_stderr,
    print_stdout,
    print_table,
)
from lookalike.cli.parsers import parse_filter_options, parse_metadata_options
from lookalike.errors import InvalidError

if TYPE_CHECKING:
    from lookalike.models import Image, ImageSort

ImageIdArgument = Annotated[str, typer.Argument(metavar="ID", help="The image's id.")]
PatchArgument = Annotated[
    list[str], typer.Argument(metavar="FIELD=VALUE", help="Or JSON. The value null removes the field.")
]
_SORT_VALUES: dict[str, tuple[ImageSort, ImageSort]] = {
    "id": ("id", "-id"),
    "taken_at": ("$taken_at", "-$taken_at"),
    "added_at": ("added_at", "-added_at"),
}

app = typer.Typer(help="List, show, put, edit, download and delete images.", no_args_is_help=True)


@app.command(name="list")
def list_images(
    context: typer.Context,
    collection: CollectionArgument,
    status: Annotated[
        Literal["queued", "ready", "failed"] | None, typer.Option(help="Only images with this status.")
    ] = None,
    replacement_failed: Annotated[
        bool, typer.Option("--replacement-failed", help="Only ready images whose latest replacement failed.")
    ] = False,
    filter: FilterOption = None,
    sort: Annotated[
        Literal["id", "taken_at", "added_at"], typer.Option(help="Order by id, capture time or time of arrival.")
    ] = "id",
    reverse: Annotated[bool, typer.Option("--reverse", "-r", help="Descending order: the latest first.")] = False,
    after: Annotated[str | None, typer.Option(metavar="ID", help="Start after this id. Needs --sort id.")] = None,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=1, max=10**9, metavar="N", help="The maximum number of images.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List images by id, capture time or time of arrival."""
    if after and sort != "id":
        raise typer.BadParameter("it needs --sort id.", param_hint="--after")
    matching_images = create_client(context).images(
        collection,
        status=status,
        filter=parse_filter_options(filter),
        after=after,
        replacement_failed=replacement_failed,
        sort=_SORT_VALUES[sort][reverse],
    )
    images = islice(matching_images, limit)
    if as_json:
        print_json_list("images", images)
    else:
        rows = (
            (
                image.id,
                image.status,
                _format_dimensions(image),
                image.file and image.file.taken_at,
                image.added_at and f"{image.added_at:%Y-%m-%dT%H:%M:%SZ}" if sort == "added_at" else None,
                format_metadata(image.metadata),
                image.error,
                image.replacement_error,
            )
            for image in images
        )
        headings = ["id", "status", "pixels", "taken", "added", "metadata", "error", "replacement error"]
        print_table(headings, rows, "No images.")


@app.command(name="show")
def show_image(
    context: typer.Context, collection: CollectionArgument, id: ImageIdArgument, as_json: JsonOption = False
) -> None:
    """Show one image's record."""
    _print_image(create_client(context).image(collection, id), as_json)


@app.command(name="put")
def put_image(
    context: typer.Context,
    collection: CollectionArgument,
    id: ImageIdArgument,
    source: Annotated[str, typer.Argument(metavar="FILE", help="A file, a URL, or - for standard input.")],
    as_json: JsonOption = False,
) -> None:
    """Add or replace one image, under an id that you choose.

    It keeps its metadata. This does not wait until it is searchable.
    """
    _print_image(create_client(context).put(collection, id, resolve_stdin(source)), as_json)


@app.command(name="patch")
def patch_metadata(
    context: typer.Context,
    collection: CollectionArgument,
    id: ImageIdArgument,
    metadata: PatchArgument,
    as_json: JsonOption = False,
) -> None:
    """Change an image's metadata."""
    _print_image(create_client(context).patch(collection, id, parse_metadata_options(metadata) or {}), as_json)


@app.command(name="patch-many")
def patch_images(
    context: typer.Context,
    collection: CollectionArgument,
    metadata: PatchArgument,
    ids: Annotated[list[str] | None, typer.Option("--id", metavar="ID", help="An image's id. Repeatable.")] = None,
    filter: FilterOption = None,
    skip_confirmation: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Change the metadata of images by id, or of all that match a filter.

    Exits with 1 if an id does not exist, or if an image's metadata would exceed a limit.
    """
    patch, parsed_filter = parse_metadata_options(metadata) or {}, parse_filter_options(filter)
    if bool(ids) == bool(parsed_filter):
        raise typer.BadParameter("specify either --id or --filter.", param_hint="--id")
    if parsed_filter:
        question = f"Apply {format_metadata(patch)} to every image of {collection} that matches"
        confirm_action(escape_controls(f"{question} {format_metadata(parsed_filter)}?"), skip_confirmation, "change")
    result = create_client(context).patch_images(collection, patch, ids=ids or None, filter=parsed_filter)
    if as_json:
        print_json(result)
    else:
        print_stdout(f"Changed {result.patched:,} of {format_count(result.matched, 'matching image')}.")
        print_table(["id", "error"], ((error.id, error.error) for error in result.errors), to_stderr=True)
    _check_ids_exist(collection, ids, result.matched)
    if result.failed:
        raise typer.Exit(1)


@app.command(name="dismiss")
def dismiss_failed_replacement(context: typer.Context, collection: CollectionArgument, id: ImageIdArgument) -> None:
    """Discard an image's failed replacement. The image itself stays."""
    create_client(context).dismiss_failed_replacement(collection, id)
    print_stderr(f"Dismissed any failed replacement of {id}.")


@app.command(name="download")
def download_image(
    context: typer.Context,
    collection: CollectionArgument,
    id: ImageIdArgument,
    output_path: Annotated[Path, typer.Argument(metavar="FILE", help="The output path, or - for standard output.")],
    thumbnail: Annotated[bool, typer.Option("--thumbnail", help="Download the JPEG thumbnail instead.")] = False,
    frame: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Download the thumbnail of this page or frame, from 0.")
    ] = None,
) -> None:
    """Save an image's original file."""
    client = create_client(context)
    data = (
        client.thumbnail(collection, id, frame=frame) if thumbnail or frame is not None else client.file(collection, id)
    )
    _write_output(output_path, data)


@app.command(name="preview")
def save_preview(
    context: typer.Context,
    collection: CollectionArgument,
    input_path: Annotated[Path, typer.Argument(metavar="FILE", help="An image file. It is not added.")],
    output_path: Annotated[Path, typer.Argument(metavar="JPEG", help="The output path, or - for standard output.")],
    frame: Annotated[int, typer.Option(min=0, metavar="N", help="The page or frame, from 0.")] = 0,
) -> None:
    """Save a file as the upright JPEG that a search sees, and print the size to which --box refers."""
    if output_path.resolve() == input_path.resolve():
        raise InvalidError(f"The preview would overwrite {input_path}. Specify another output path.")
    preview = create_client(context).create_preview(collection, input_path, frame=frame)
    _write_output(output_path, preview.jpeg)
    print_stderr(f"{preview.width} × {preview.height} pixels, frame {frame} of 0 to {preview.frame_count - 1}.")


def _write_output(output_path: Path, data: bytes) -> None:
    """Write `data` to `output_path`, or to standard output if that is `-`."""
    if str(output_path) == "-":
        typer.echo(data, nl=False)
        return
    try:
        output_path.write_bytes(data)
    except OSError as error:
        raise InvalidError(f"Cannot write {output_path}: {error.strerror}.") from None
    print_stderr(f"Saved {output_path}.")


@app.command(name="delete")
def delete_images(
    context: typer.Context,
    collection: CollectionArgument,
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help="The images' ids.")] = None,
    filter: FilterOption = None,
    skip_confirmation: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Delete images by id, or all that match a filter.

    Exits with 1 if an id does not exist.
    """
    from lookalike.models import Deleted

    parsed_filter = parse_filter_options(filter)
    if bool(ids) == bool(parsed_filter):
        raise typer.BadParameter("specify either ids or --filter.", param_hint="ID")
    if parsed_filter:
        confirm_action(
            escape_controls(f"Delete every image of {collection} that matches {format_metadata(parsed_filter)}?"),
            skip_confirmation,
        )
    deleted_count = create_client(context).delete(collection, ids or None, filter=parsed_filter)
    print_json(Deleted(deleted=deleted_count)) if as_json else print_stdout(
        f"Deleted {format_count(deleted_count, 'image')}."
    )
    _check_ids_exist(collection, ids, deleted_count)


def _check_ids_exist(collection: str, ids: list[str] | None, found_count: int) -> None:
    """Exit with 1 if `found_count` is less than the number of distinct `ids`."""
    if (missing_count := len(set(ids or [])) - found_count) > 0:
        print_stderr(f"Not found: {format_count(missing_count, 'id')}. See `lookalike images list {collection}`.")
        raise typer.Exit(1)


def _format_dimensions(image: Image) -> str:
    return f"{image.width}×{image.height}" if image.width else ""


def _print_image(image: Image, as_json: bool) -> None:
    """Print the record of `image` as JSON, or as a table of its non-empty fields."""
    if as_json:
        print_json(image)
    else:
        record = image.model_dump(mode="json", exclude={"thumbnail", "file", "metadata"})
        record |= image.file.model_dump(include={"taken_at", "camera", "format"}) if image.file else {}
        record["metadata"] = format_metadata(image.metadata)
        print_table([], ((name, value) for name, value in record.items() if value not in {None, ""}))
