"""Divides a write to many images into transactions of bounded cost."""

from collections.abc import Callable, Iterable, Iterator

TRANSACTION_SIZE = 250
MAX_TRANSACTION_CHARACTERS = 1_000_000
MAX_TRANSACTION_VALUES = 10_000
"""Each value in an image's metadata has up to two index keys, whose updates dominate the time of a transaction."""


def batch_by_cost[T](items: Iterable[T], get_metadata: Callable[[T], Iterable[str | None]]) -> Iterator[list[T]]:
    """Yield `items` in lists that one short transaction can write.

    `get_metadata` returns the JSON texts that the write of one item removes or stores. None has no cost.
    """
    batch: list[T] = []
    character_count = value_count = 0
    for item in items:
        batch.append(item)
        for text in filter(None, get_metadata(item)):
            character_count += len(text)
            # An upper bound that needs no parsing: each value follows a comma or is the first in its container.
            value_count += sum(map(text.count, ",[{"))
        if (
            len(batch) == TRANSACTION_SIZE
            or character_count >= MAX_TRANSACTION_CHARACTERS
            or value_count >= MAX_TRANSACTION_VALUES
        ):
            yield batch
            batch, character_count, value_count = [], 0, 0
    if batch:
        yield batch
