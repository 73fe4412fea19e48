"""`lookalike neighbors`."""

import csv
import json
import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TextIO

import typer

from lookalike.cli.options import CollectionArgument, FilterOption, create_client
from lookalike.cli.output import escape_controls, format_count, print_stderr
from lookalike.cli.parsers import parse_filter_options
from lookalike.cli.spreadsheets import escape_spreadsheet_text
from lookalike.errors import ConflictError, InvalidError

if TYPE_CHECKING:
    from lookalike.client.neighbors import ProductNeighbors

COLUMNS = ("product", "rank", "neighbor", "score", "image_id")


def write_neighbors(
    context: typer.Context,
    collection: CollectionArgument,
    group_by: Annotated[
        str | None,
        typer.Option(metavar="FIELD", help="The field that identifies a product. By default, each image is one."),
    ] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, metavar="N", help="Neighbors for each product.")] = 10,
    filter: FilterOption = None,
    method: Annotated[
        Literal["hybrid", "regions", "semantic", "sectors", "wavelet"] | None,
        typer.Option(help="By default, the first that the collection supports."),
    ] = None,
    min_score: Annotated[float | None, typer.Option(help="Exclude neighbors with a lower score.")] = None,
    output_path: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", dir_okay=False, help="By default, standard output."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output file if it exists.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Write JSON Lines, with unescaped ids.")] = False,
) -> None:
    """Write the nearest products for every product, as CSV.

    --filter restricts the neighbors, not the products. The exit status is 1 if the search for any product failed.
    """
    products = create_client(context).find_neighbors(
        collection,
        group_by=group_by,
        filter=parse_filter_options(filter),
        method=method,
        limit=limit,
        min_score=min_score,
    )
    product_count = failure_count = 0

    def iterate_successes() -> Iterator[ProductNeighbors]:
        nonlocal product_count, failure_count
        for product in products:
            if product.error:
                failure_count += 1
                print_stderr(f"Failed: {product.product}: {product.error}")
            else:
                product_count += 1
                yield product
        if failure_count and not product_count:
            raise InvalidError("The search failed for every product, so no file was written.")

    # Without the byte-order mark, Excel does not read UTF-8.
    encoding = "utf-8" if as_json else "utf-8-sig"
    with _open_output(output_path, encoding, overwrite) if output_path else nullcontext(sys.stdout) as output:
        (_write_json_lines if as_json else _write_csv)(output, _iterate_rows(iterate_successes()))
    print_stderr(f"Wrote the neighbors of {format_count(product_count, 'product')}.")
    if failure_count:
        raise typer.Exit(1)


def _iterate_rows(products: Iterable[ProductNeighbors]) -> Iterator[dict[str, object]]:
    for product in products:
        for rank, neighbor in enumerate(product.neighbors, 1):
            values = (product.product, rank, neighbor.product, round(neighbor.match.score, 6), neighbor.match.id)
            yield dict(zip(COLUMNS, values, strict=True))


def _write_json_lines(output: TextIO, rows: Iterable[dict[str, object]]) -> None:
    output.writelines(f"{json.dumps(row)}\n" for row in rows)


def _write_csv(output: TextIO, rows: Iterable[dict[str, object]]) -> None:
    writer = csv.DictWriter(output, COLUMNS, quoting=csv.QUOTE_STRINGS, lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow(row | {name: _format_id(row[name]) for name in ("product", "neighbor", "image_id")})


def _format_id(value: object) -> str:
    """Return `value` as the text of a cell. A numeric id is text too, because a spreadsheet keeps only 15 digits."""
    return escape_spreadsheet_text(escape_controls(value if isinstance(value, str) else json.dumps(value)))


@contextmanager
def _open_output(path: Path, encoding: str, overwrite: bool) -> Iterator[TextIO]:
    """Yield a temporary file that becomes `path` on success. An existing `path` requires `overwrite`."""
    conflict = ConflictError(f"{path} exists. Choose another --output, or pass --overwrite.")
    if os.path.lexists(path) and not overwrite:
        raise conflict
    if path.exists() and not path.is_file():
        raise InvalidError(f"{path} is not a regular file. Omit --output to write to standard output.")
    temporary_path = path.resolve().with_name(f".neighbors-{secrets.token_hex(8)}.tmp")
    try:
        with temporary_path.open("x", encoding=encoding, newline="") as output:
            yield output
        try:
            path.touch(exist_ok=overwrite)
        except FileExistsError:
            raise conflict from None
        temporary_path.chmod(path.stat().st_mode)
        temporary_path.replace(path.resolve())
    finally:
        temporary_path.unlink(missing_ok=True)
