"""Search results, as a list that a notebook renders as a grid of thumbnails."""

import base64
from html import escape

from lookalike.client.connection import Connection
from lookalike.errors import LookalikeError
from lookalike.models import Match, Results

_MAX_RENDERED_MATCHES = 60


class Matches(list[Match]):
    """The matches of a search, in rank order."""

    def __init__(self, response: Results, connection: Connection | None = None) -> None:
        super().__init__(response.results)
        self.skipped = response.skipped
        """The ids of labeled images that do not exist or are not ready."""
        self.facets = response.facets
        """For each requested field, the number of results with each value. None if no facets were requested."""
        self._connection = connection

    @property
    def ids(self) -> list[str]:
        return [match.id for match in self]

    def to_results(self) -> Results:
        """Return the API's response model."""
        return Results(results=self, skipped=self.skipped, facets=self.facets)

    def __reduce__(self) -> tuple[type[Matches], tuple[Results]]:
        # The connection contains the API key, which must not be pickled.
        return Matches, (self.to_results(),)

    def _repr_html_(self) -> str:
        if not self:
            return "<p>No matches.</p>"
        omitted_count = len(self) - _MAX_RENDERED_MATCHES
        overflow_html = f"<p>and {omitted_count:,} more</p>" if omitted_count > 0 else ""
        figures_html = "".join(
            _render_match(match, self._fetch_data_url(match)) for match in self[:_MAX_RENDERED_MATCHES]
        )
        style = "display:flex;flex-wrap:wrap;gap:12px;align-items:flex-end"
        return f'<div style="{style}">{figures_html}</div>{overflow_html}'

    def _fetch_data_url(self, match: Match) -> str:
        """Return the thumbnail of `match` as a data URL.

        The signed URL expires, and a notebook's browser may have no route to the server that its kernel uses.
        """
        try:
            data = self._connection.send_request("GET", match.thumbnail).content if self._connection else b""
        except LookalikeError:
            data = b""
        return f"data:image/jpeg;base64,{base64.b64encode(data).decode()}"


def _render_match(match: Match, thumbnail_url: str) -> str:
    """Return the HTML figure for `match`, with its box outlined unless it covers the full image."""
    width = round(160 * min(1, match.width / match.height)) or 1
    box, outline_html = match.box, ""
    if (box.width, box.height) != (match.width, match.height):
        outline_html = (
            '<span style="position:absolute;box-sizing:border-box;border:2px solid #f59e0b;'
            f"left:{box.x / match.width:.1%};top:{box.y / match.height:.1%};"
            f'width:{box.width / match.width:.1%};height:{box.height / match.height:.1%}"></span>'
        )
    # <code> keeps MathJax from reading an id's dollar signs as a formula.
    return (
        f'<figure style="margin:0;width:160px"><div style="position:relative;width:{width}px;margin:auto">'
        f'<img src="{thumbnail_url}" alt="" style="display:block;width:100%;margin:0">{outline_html}</div>'
        f'<figcaption title="{escape(match.id)}" style="font-size:12px;overflow:hidden;white-space:nowrap;'
        f'text-overflow:ellipsis"><b>{match.score:.3f}</b> <code>{escape(match.id)}</code></figcaption></figure>'
    )
