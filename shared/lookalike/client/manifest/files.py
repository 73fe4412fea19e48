"""Selection of the parser for a manifest file."""

from pathlib import Path

from lookalike.client.manifest.readers import (
    HeadingRule,
    Record,
    Table,
    is_json_text,
    is_last_cell_complete,
    read_records,
    read_table,
)
from lookalike.client.manifest.xml_feed import read_xml_feed
from lookalike.client.upload.listings import Listing
from lookalike.errors import InvalidError

_JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
_WORKBOOK_SUFFIXES = {".xlsx", ".xlsm"}
_UNSUPPORTED_SUFFIXES = {".xls", ".xlsb", ".ods", ".numbers"}
MANIFEST_SUFFIXES = {".csv", ".tsv", ".xml", *_JSON_SUFFIXES, *_WORKBOOK_SUFFIXES, *_UNSUPPORTED_SUFFIXES}
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"


def read_manifest_file(listing: Listing, encoding: str, heading_rule: HeadingRule) -> Table | list[tuple[int, Record]]:
    """Return the table or the JSON records of the manifest `listing`, and record a sign of truncation in it."""
    path, suffix, signature = listing.path, listing.path.suffix.lower(), b""
    if path.is_file():  # A pipe can be read only once.
        with path.open("rb") as file:
            signature = file.read(5)
    if suffix in _UNSUPPORTED_SUFFIXES or signature.startswith(_OLE_SIGNATURE):
        raise InvalidError(
            "this spreadsheet format is not supported. Save it as .xlsx without a password, or as CSV UTF-8."
        )
    if signature.startswith(b"PK\x03\x04") or (suffix in _WORKBOOK_SUFFIXES and signature):
        # openpyxl takes a third of a second to import.
        from lookalike.client.manifest.workbook import read_workbook

        return read_workbook(path, listing.sheet, heading_rule)
    listing.sheet = None
    if suffix == ".xml" or signature == b"<?xml":
        return read_xml_feed(path)
    text = _read_text(path, encoding)
    if is_json_text(text) or suffix in _JSON_SUFFIXES:
        return read_records(text)
    if not is_last_cell_complete(text):
        listing.defects.append(f"{path} may be truncated, as its last line has no line break. Add one if it is whole.")
    return read_table(text, heading_rule)


def _read_text(path: Path, encoding: str) -> str:
    """Return the text of `path`. Raises InvalidError if `encoding` is unknown or does not match."""
    try:
        return path.read_text(encoding)
    except LookupError:
        raise InvalidError(f"the encoding {encoding!r} is unknown. Try utf-8, cp1252 or utf-16.") from None
    except UnicodeError:
        raise InvalidError(
            f'the file is not {encoding.removesuffix("-sig")} text. Save it as "CSV UTF-8", or name its encoding: '
            '--encoding cp1252 for Excel\'s plain "CSV" in the West, --encoding utf-16 for its "Unicode Text".'
        ) from None
