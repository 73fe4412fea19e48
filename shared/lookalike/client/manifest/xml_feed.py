"""Parser for a Google Merchant Center product feed in XML, which is RSS 2.0 or Atom."""

from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

from lookalike.client.manifest.headings import is_image_heading
from lookalike.client.manifest.readers import Table
from lookalike.errors import InvalidError


def read_xml_feed(path: Path) -> Table:
    """Return a row for each `item` or `entry`, numbered from 1. Nested elements such as `shipping` are omitted."""
    columns: dict[str, dict[int, str]] = defaultdict(dict)
    row_count = 0
    try:
        with path.open("rb") as file:
            for _, element in ElementTree.iterparse(file):
                if _get_local_name(element) in {"item", "entry"}:
                    row_count += 1
                    for name, texts in _read_fields(element).items():
                        columns[name][row_count] = ("\n" if is_image_heading(name) else ", ").join(texts)
                    element.clear()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InvalidError(f"the XML is not valid ({error}). The file may be truncated.") from None
    if (root_name := _get_local_name(element)) not in {"rss", "RDF", "feed"} and not row_count:
        raise InvalidError(f"the XML is not an RSS or Atom product feed: its root element is {root_name!r}.")
    return Table(",", list(range(1, row_count + 1)), dict(columns))


def _read_fields(item: ElementTree.Element) -> dict[str, list[str]]:
    """Return the distinct texts of the children of `item`, by name."""
    fields: dict[str, list[str]] = defaultdict(list)
    for child in item:
        if text := (child.text or child.get("href", "")).strip():
            fields[_get_local_name(child)].append(text)
    return {name: list(dict.fromkeys(texts)) for name, texts in fields.items()}


def _get_local_name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
