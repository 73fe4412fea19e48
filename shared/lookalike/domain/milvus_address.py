"""The parts of `LOOKALIKE_MILVUS_URL`."""

from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote, urlsplit

from lookalike.errors import SetupError

_DEFAULT_PORTS = {"http": 19530, "https": 443}
_INVALID_URL = (
    "LOOKALIKE_MILVUS_URL is not of the form http[s]://[user:password@]host[:port][/database]. Percent-encode the "
    "special characters of a password."
)


@dataclass(frozen=True, slots=True)
class MilvusAddress:
    """Where and as whom to connect."""

    uri: str
    """The scheme, host and port."""
    database: str
    """Empty for the default database."""
    token: str = field(repr=False)
    """`user:password`, an API key, or empty."""

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Parse `url`. Raise a SetupError that does not quote it if it is malformed."""
        try:
            parts = urlsplit(url)
            default_port = _DEFAULT_PORTS[parts.scheme]
            port_suffix = "" if parts.port else f":{default_port}"
        except ValueError, KeyError:
            raise SetupError(_INVALID_URL) from None
        user_info, _, host = parts.netloc.rpartition("@")
        database = parts.path.strip("/")
        if not parts.hostname or parts.query or parts.fragment or (database and not database.isidentifier()):
            raise SetupError(_INVALID_URL)
        return cls(f"{parts.scheme}://{host}{port_suffix}", database, unquote(user_info))

    def redact_secret(self, text: str) -> str:
        """Return `text` without the password or API key."""
        secret = self.token.partition(":")[2] or self.token
        return text.replace(secret, "***") if secret else text
