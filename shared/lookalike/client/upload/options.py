"""The options of one `Client.add` call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lookalike.errors import InvalidError


@dataclass(frozen=True, slots=True, kw_only=True)
class AddOptions:
    """See `Client.add`."""

    metadata: Mapping[str, Any] | None
    prefix: str
    in_place: bool
    force: bool
    origin_name: str | None
    replace_metadata: bool
    recheck: bool
    prune: bool
    confirm_deletions: int
    dry_run: bool
    parallel: int

    def __post_init__(self) -> None:
        if not isinstance(self.parallel, int) or self.parallel < 1:
            raise InvalidError(f"`parallel` must be an integer of at least 1, not {self.parallel!r}.")
        if self.origin_name is not None and not (isinstance(self.origin_name, str) and self.origin_name):
            raise InvalidError(f"`origin` must be a non-empty string, not {self.origin_name!r}.")
        if type(self.confirm_deletions) is not int or self.confirm_deletions < 0:
            raise InvalidError(f"`confirm_deletions` must be a number of images, not {self.confirm_deletions!r}.")
        if self.confirm_deletions and not self.prune:
            raise InvalidError("`confirm_deletions` (--confirm-deletions) applies only with `prune` (--prune).")
