"""Printing of data to standard output and diagnostics to standard error, with control characters escaped."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import TYPE_CHECKING

import typer

from lookalike.domain.urls import strip_credentials

if TYPE_CHECKING:
    from pydantic import BaseModel

# Control characters, bidirectional overrides, and the surrogates of undecodable file names.
_UNSAFE_CHARACTERS = "\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff"
_TABLE_CHUNK_ROWS = 10_000  # A longer table is printed in chunks, so that output starts immediately.


def escape_controls(value: object, controls: str = "\x00-\x1f") -> str:
    """Return `value` as a string, with the `controls` range and `_UNSAFE_CHARACTERS` as Unicode escapes."""
    return re.sub(f"[{controls}{_UNSAFE_CHARACTERS}]", lambda match: f"\\u{ord(match[0]):04x}", str(value))


def print_stdout(text: str) -> None:
    typer.echo(escape_controls(text))


def print_stderr(text: str) -> None:
    """Print `text` to standard error, with controls escaped and URL credentials removed."""
    typer.echo(escape_controls(strip_credentials(text)), err=True)


def print_json(model: BaseModel) -> None:
    """Print `model` as indented UTF-8 JSON."""
    typer.echo(
        escape_controls(json.dumps(model.model_dump(mode="json"), ensure_ascii=False, indent=2), controls="").encode()
    )


def print_json_list(name: str, models: Iterable[BaseModel]) -> None:
    """Stream `models` as the JSON array `name`, one element per line, in constant memory."""
    prefix = f'{{"{name}": [\n'
    for model in models:
        typer.echo(f"{prefix}  {escape_controls(model.model_dump_json())}".encode(), nl=False)
        prefix = ",\n"
    typer.echo("\n]}" if prefix == ",\n" else f'{{"{name}": []}}')


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], empty_message: str = "", *, to_stderr: bool = False
) -> None:
    """Print aligned columns, or `empty_message` if there are no rows.

    Cells are never truncated or wrapped, so that an id can be copied.
    """
    has_rows = False
    for chunk in batched(rows, _TABLE_CHUNK_ROWS, strict=False):
        _print_aligned(
            headings, [[escape_controls("" if cell is None else cell) for cell in row] for row in chunk], to_stderr
        )
        has_rows = True
    if empty_message and not has_rows:
        print_stderr(empty_message)


def _print_aligned(headings: Sequence[str], lines: list[list[str]], to_stderr: bool) -> None:
    """Print `lines` padded to equal column widths, omitting the columns that have no values."""
    from rich.cells import cell_len

    if headings:
        lines.insert(0, [heading.upper() for heading in headings])
    columns = [column for column in zip(*lines, strict=True) if any(column[bool(headings) :])]
    widths = [max(map(cell_len, column)) for column in columns]
    for line_index, line in enumerate(zip(*columns, strict=True)):
        text = "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        typer.secho(text.rstrip(), bold=True if headings and line_index == 0 else None, err=to_stderr)


def format_metadata(metadata: object) -> str:
    return json.dumps(metadata, ensure_ascii=False) if metadata else ""


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
