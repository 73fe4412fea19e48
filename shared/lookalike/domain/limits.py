"""Size and count limits that several services enforce. Each error names its setting."""

from lookalike.errors import InvalidError, TooLargeError
from lookalike.settings import Settings


def check_size(size: int, subject: str, settings: Settings, setting: str) -> None:
    """Raise TooLargeError if `size`, in bytes, exceeds `setting`, in megabytes. `subject` starts the message."""
    megabytes: float = getattr(settings, setting)
    if size > megabytes * 1e6:
        raise TooLargeError(f"{subject} is over the limit of {megabytes:,g} MB (LOOKALIKE_{setting.upper()}).")


def check_file_size(size: int, settings: Settings) -> None:
    """Raise TooLargeError if `size`, in bytes, exceeds `max_file_mb`."""
    check_size(size, "The file", settings, "max_file_mb")


def check_query_json(content: bytes, settings: Settings) -> None:
    """Raise TooLargeError if the JSON text of a search is too expensive to parse. The check does not parse it."""
    check_size(len(content), "The query", settings, "max_query_mb")
    if sum(map(content.count, b",[{")) > settings.max_query_values:
        raise TooLargeError(
            f"The query is over the limit of {settings.max_query_values:,} values, counted by commas and opening "
            "brackets (LOOKALIKE_MAX_QUERY_VALUES)."
        )


def check_count(count: int, subject: str, settings: Settings, setting: str) -> None:
    """Raise InvalidError if `count` exceeds the value of `setting`. `subject` starts the message."""
    limit: int = getattr(settings, setting)
    if count > limit:
        raise InvalidError(f"{subject} is {count:,}, over the limit of {limit:,} (LOOKALIKE_{setting.upper()}).")
